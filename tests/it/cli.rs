//! The commands that people run.

pub mod audit;
mod files;
pub mod kubeconfigs;
pub mod output;
pub mod places;
pub mod policy;
pub mod report;
mod scan;
pub mod why;
