//! handsoff warns on or denies hand edits to objects that Argo CD or Flux manages.
//!
//! **The supported interface is the command line.** This library exists for the binary and its tests.
//!
//! There is one module for each subject. `docs/architecture.md` lists them in the order in which they may import each
//! other, and a test checks that order.

#![cfg_attr(not(test), warn(unreachable_pub))]

mod api;
mod audit;
mod cli;
mod cluster;
mod decision;
mod fields;
#[cfg(test)]
mod fuzz;
mod git;
mod gitops;
mod incident;
mod inspect;
mod k8s;
mod monitor;
mod policy;
mod runtime;
mod text;
mod watches;
mod webhook;

pub use crate::cli::main;

/// What the integration tests, the demo and the benchmarks need. It is not a supported interface, and may
/// change at any time.
#[doc(hidden)]
pub mod testing {
    pub use crate::api::crd::definition as unlock_crd;
    pub use crate::api::unlock::OWN_KINDS;
    pub use crate::audit::journal::Journal;
    pub use crate::audit::journal::segment::Segment;
    pub use crate::audit::record::chain::Head;
    pub use crate::audit::record::signing::SigningKey;
    pub use crate::audit::record::{Body, Component, Phase, Record};
    pub use crate::decision::actor::{Class, built_in_globs, classify};
    pub use crate::git::place::text::rewrite as rewrite_yaml;
    pub use crate::gitops::manager_kinds;
    pub use crate::k8s::admission::{Response, User};
    pub use crate::k8s::json::hash::sha256;
    pub use crate::k8s::manifest::documents as yaml_values;
    pub use crate::k8s::object::group_of;
    pub use crate::k8s::yaml::documents as yaml_documents;
    pub use crate::policy::{Policy, built_in_operations};
    pub use crate::runtime::http::serve;
    pub use crate::runtime::tls::{ServingCertificate, client_config, provider as crypto_provider};
    pub use crate::text::table::table;
}
