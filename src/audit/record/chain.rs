//! The hash chain that ties a stream's records together.

use jiff::Timestamp;

use super::signing::SigningKey;
use super::{Body, Record, SCHEMA, bounded};
use crate::k8s::json::hash::{canonical, canonical_text, sha256};

/// The position and hash of a stream's latest record.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    pub stream: String,
    pub seq: u64,
    pub hash: String,
}

impl Head {
    pub fn begin(stream: String) -> Self {
        Self {
            stream,
            seq: 0,
            hash: String::new(),
        }
    }

    pub fn next(&self, id: String, time: Timestamp, cluster: &str, body: Body) -> Record {
        Record {
            schema: SCHEMA.into(),
            id,
            time,
            cluster: bounded(cluster, 253),
            stream: self.stream.clone(),
            seq: self.seq + 1,
            prev: self.hash.clone(),
            body,
            hash: String::new(),
        }
    }
}

impl Record {
    /// Signs a `checkpoint` or `stop` record. Other records are left as they are.
    pub fn sign(&mut self, key: &SigningKey) {
        let Some(checkpoint) = self.body.checkpoint_mut() else {
            return;
        };
        checkpoint.key = key.public().id();
        let signature = key.sign(&canonical(self));
        if let Some(checkpoint) = self.body.checkpoint_mut() {
            checkpoint.signature = signature;
        }
    }

    /// Returns the record as a line with its hash, and the stream's new head. The caller must adopt that head only once
    /// the line is stored.
    pub fn finish(self) -> (Vec<u8>, Head) {
        let mut line = Vec::with_capacity(2048);
        let _ = serde_json::to_writer(&mut line, &self);
        let hash = sha256(&canonical_text(str::from_utf8(&line).unwrap_or_default()));
        // Replace the closing brace with the `hash` field, which saves serializing the record again.
        line.pop();
        for part in [r#","hash":""#, &hash, "\"}\n"] {
            line.extend_from_slice(part.as_bytes());
        }
        let head = Head {
            stream: self.stream,
            seq: self.seq,
            hash,
        };
        (line, head)
    }
}
