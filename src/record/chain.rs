//! The hash chain that ties a stream's records together.

use jiff::Timestamp;
use serde::Serialize;

use super::signing::SigningKey;
use super::{Body, Record, SCHEMA, bounded};

/// Where a stream stands.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Head {
    pub stream: String,
    pub seq: u64,
    pub hash: String,
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

/// RFC 8785. Hashes and signatures cover this form, so that they survive a shipper that reorders keys.
pub fn canonical(value: &impl Serialize) -> Vec<u8> {
    serde_json_canonicalizer::to_vec(value).unwrap_or_default()
}

impl Head {
    pub fn begin(stream: String) -> Self {
        Self { stream, seq: 0, hash: String::new() }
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
    /// Only a `checkpoint` or a `stop` takes a signature.
    pub fn sign(&mut self, key: &SigningKey) {
        let Some(checkpoint) = self.body.checkpoint_mut() else { return };
        checkpoint.key = key.public().id();
        let signature = key.sign(&canonical(self));
        if let Some(checkpoint) = self.body.checkpoint_mut() {
            checkpoint.signature = signature;
        }
    }

    /// The record as a line, and the head after it. The caller moves on only once the line is stored.
    pub fn finish(mut self) -> (Vec<u8>, Head) {
        self.hash = sha256(&canonical(&self));
        let mut line = serde_json::to_vec(&self).unwrap_or_default();
        line.push(b'\n');
        (line, Head { stream: self.stream, seq: self.seq, hash: self.hash })
    }
}
