//! What reviewers ask of the records: the log, incidents, the report, replay, suggestions and patches.
//!
//! Each takes one record at a time, in any order, and keeps little of each, so that large inputs fit in memory.

pub(crate) mod apiserver_log;
pub(crate) mod filter;
pub(crate) mod incidents;
pub(crate) mod log;
pub(crate) mod machines;
pub(crate) mod patch;
pub(crate) mod replay;
pub(crate) mod report;
mod retries;
pub(crate) mod suggest;
pub(crate) mod summary;
mod timeline;
