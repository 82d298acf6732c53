//! The audit stream at rest: the journal that `serve` appends to and the sidecar follows, and the shared store.

pub mod address;
pub mod deliveries;
pub mod journal;
pub mod segment;
pub mod store;
pub mod tail;
