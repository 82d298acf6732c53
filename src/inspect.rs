//! The commands that only look: `why`, `scan` and `status`.

pub(crate) mod dump;
pub(crate) mod scan;
pub(crate) mod status;
pub(crate) mod why;
