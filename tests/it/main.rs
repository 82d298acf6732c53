//! Every integration test, in one binary so that it is linked once.
//!
//! Tests that need a control plane are ignored by plain `cargo test`, which names them. `./dev
//! test` runs them all.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "helpers of tests may fail as tests do"
)]

#[path = "../testbed/mod.rs"]
mod testbed;

mod backport;
mod chart;
mod cli;
mod decision;
mod fixtures;
mod incident;
mod monitor;
mod project;
mod real_flux;
mod sidecar;
mod unlock;
mod webhook;
