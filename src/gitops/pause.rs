//! How a manager is paused: which fields do that, and which of them hold.

pub(crate) mod mark;
pub(crate) mod pause_field;
pub(crate) mod plan;
pub(crate) mod progress;
