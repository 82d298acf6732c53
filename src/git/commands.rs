//! The steps of `drift`, `revert` and `backport`, apart from their flags.

pub(crate) mod backport;
pub(crate) mod coverage;
mod dry_run_file;
pub(crate) mod open_edits;
pub(crate) mod revert;
pub(crate) mod selection;
pub(crate) mod survey;
mod walk;
