//! handsoff warns on or denies hand edits to objects that Argo CD or Flux manages.
//!
//! A pure core lies under a thin shell. `docs/architecture.md` gives the modules in the order in which they may import
//! each other, and a test holds the code to it.

pub mod actor;
pub mod audit;
pub mod auditor;
pub mod census;
pub mod cli;
pub mod cluster;
pub mod decision;
pub mod diff;
pub mod dump;
pub mod gitops;
pub mod health;
pub mod http;
pub mod inquiry;
pub mod json;
pub mod metrics;
pub mod mirror;
pub mod ownership;
pub mod policy;
pub mod policy_file;
pub mod record;
pub mod render;
pub mod replica;
pub mod resource;
pub mod review;
pub mod sidecar;
pub mod survey;
pub mod sync;
pub mod tls;
pub mod unlock;
pub mod webhook;
pub mod world;
pub mod yaml;
