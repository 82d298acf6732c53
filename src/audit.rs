//! The audit stream on disk: `serve` appends to a journal, and the sidecar follows it.

pub mod journal;
pub mod segment;
pub mod tail;
