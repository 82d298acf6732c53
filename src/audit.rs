//! The audit: the record, the journal on disk, the sidecar that delivers it, and the commands that read it back.

#[cfg(test)]
mod fixtures;
pub(crate) mod input;
pub(crate) mod journal;
mod postgres;
pub(crate) mod record;
pub(crate) mod review;
pub(crate) mod sidecar;
mod url;
pub(crate) mod verify;
