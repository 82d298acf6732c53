//! Checkpoints, in which the sidecar states the latest hash of every stream and can sign it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The body of a `checkpoint`, and of the sidecar's `stop`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkpoint {
    /// The latest record of each other stream in the journal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub heads: Vec<Witnessed>,
    /// For each sink, the bytes that it had not taken yet.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub backlog: BTreeMap<String, u64>,
    /// Records that a sink will never get. A checkpoint that has these has no heads and no backlog.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
    /// The sidecar was given a signing key, but could not read it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub key_missing: bool,
    /// When the next checkpoint is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval_seconds: Option<u32>,
    /// The first 16 hex digits of the SHA-256 of the public key.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// Ed25519, in base64, over the record's canonical JSON without `hash` and this field.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signature: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Witnessed {
    pub stream: String,
    pub seq: u64,
    pub hash: String,
    /// The first record that this run of the sidecar delivers.
    pub from: u64,
    /// The stream's process was running, so the checkpoint also counts as its heartbeat.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
}

/// A range of records that the sidecar has given up delivering to one sink. It may be stated more than once.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub sink: String,
    pub stream: String,
    /// The position of the first of the records.
    pub from: u64,
    /// The position of the last of the records.
    pub to: u64,
    /// The hash of the record before `from`, which the sink's copy of the chain can no longer prove.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prev: String,
    pub cause: String,
}

impl Skipped {
    pub(crate) fn count(&self) -> u64 {
        self.to.saturating_add(1).saturating_sub(self.from)
    }

    /// Joins the ranges that touch or overlap, and are alike otherwise.
    pub(crate) fn merge(mut ranges: Vec<Self>) -> Vec<Self> {
        ranges.sort();
        ranges.dedup_by(|later, earlier| {
            let is_joined = (&later.sink, &later.stream, &later.cause)
                == (&earlier.sink, &earlier.stream, &earlier.cause)
                && later.from <= earlier.to.saturating_add(1);
            if is_joined {
                earlier.to = earlier.to.max(later.to);
            }
            is_joined
        });
        ranges
    }
}
