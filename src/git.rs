//! The way back to Git: `drift`, `revert`, `backport` and `edit`.
//!
//! All of them ask [`compare`], which holds three versions of an object against each other: what the manager last applied,
//! what is live, and what it would apply next.

pub(crate) mod checkout;
pub(crate) mod cluster_reader;
pub(crate) mod commands;
pub(crate) mod compare;
pub(crate) mod place;
mod release;
mod render;
mod rendering;
mod restore;
