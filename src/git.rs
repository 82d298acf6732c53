//! The way back to Git: `drift`, `revert` and `backport`.

pub(crate) mod checkout;
pub(crate) mod compare;
pub(crate) mod live_edits;
pub(crate) mod place;
pub(crate) mod workbench;
