//! Reads the audit stream back: finds the records among other lines, checks them, and answers a reviewer's questions.
//!
//! Everything here takes one record at a time, in any order, and keeps little of each.

pub mod api_audit;
pub mod coverage;
pub mod filter;
mod ledger;
pub mod lines;
pub mod patch;
pub mod replay;
pub mod retries;
pub mod summary;
pub mod verify;

#[cfg(test)]
mod tests;
