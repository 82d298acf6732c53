//! The steps of `drift`, `revert`, `backport` and `edit`, apart from their flags.

pub(crate) mod backport;
pub(crate) mod coverage;
mod dry_run_file;
pub(crate) mod editing;
mod following;
pub(crate) mod open_edits;
pub(crate) mod pull_request;
pub(crate) mod revert;
pub(crate) mod selection;
pub(crate) mod survey;
mod walk;
