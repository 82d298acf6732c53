//! The hash chain that ties a stream's records together.

use jiff::Timestamp;
use serde::Serialize;

use super::{Body, Record, SCHEMA, bounded};

/// Where a stream stands.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Head {
    pub stream: String,
    pub seq: u64,
    pub hash: String,
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

/// Over canonical JSON, so that it survives a shipper that reorders keys.
pub fn hash_of(unhashed: &impl Serialize) -> String {
    sha256(&serde_json_canonicalizer::to_vec(unhashed).unwrap_or_default())
}

impl Head {
    pub fn begin(stream: String) -> Self {
        Self { stream, seq: 0, hash: String::new() }
    }

    /// The next record as a line, and the head after it. The caller moves on only once the line is stored.
    pub fn extend(&self, id: String, time: Timestamp, cluster: &str, body: Body) -> (Vec<u8>, Self) {
        let mut record = Record {
            schema: SCHEMA.into(),
            id,
            time,
            cluster: bounded(cluster, 253),
            stream: self.stream.clone(),
            seq: self.seq + 1,
            prev: self.hash.clone(),
            body,
            hash: String::new(),
        };
        record.hash = hash_of(&record);
        let mut line = serde_json::to_vec(&record).unwrap_or_default();
        line.push(b'\n');
        (line, Self { stream: record.stream, seq: record.seq, hash: record.hash })
    }
}
