//! The audit record, version 1. Fields may be added; none may be renamed, removed or given another meaning.

pub(crate) mod attribution;
mod build;
pub(crate) mod chain;
pub(crate) mod checkpoint;
pub(crate) mod coalesce;
pub(crate) mod decision;
pub(crate) mod guidance;
pub(crate) mod parse;
pub(crate) mod redact;
pub(crate) mod seal;
pub(crate) mod signing;
mod unlock;

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::attribution::Attribution;
use self::checkpoint::Checkpoint;
pub(crate) use self::decision::{ChangeRecord, DecisionRecord, MAX_GROUPS, Op};
pub(crate) use self::unlock::{UnlockEvent, UnlockFacts, UnlockRecord};
use crate::policy::Mode;

pub(crate) const SCHEMA: &str = "handsoff.dev/audit/v1";
/// Container runtimes split longer log lines.
pub(crate) const MAX_LINE_BYTES: usize = 16 * 1024 - 1;

/// One line of the audit stream.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// Always `handsoff.dev/audit/v1`.
    pub schema: String,
    pub id: String,
    #[serde(with = "milliseconds")]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// One run of one process. Its records form a hash chain.
    pub stream: String,
    /// The position in the stream, from 1.
    pub seq: u64,
    /// The hash of the record before. The first record has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prev: String,
    #[serde(flatten)]
    pub body: Body,
    /// SHA-256, in hex, of the record's canonical JSON (RFC 8785) without this field.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hash: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Body {
    Decision(Box<DecisionRecord>),
    /// A process began a stream.
    Start {
        component: Component,
        version: String,
        host: String,
    },
    /// A process shut down cleanly and ended its stream.
    Stop(Checkpoint),
    /// The sidecar states how far each stream in the journal has come.
    Checkpoint(Checkpoint),
    Unlock(Box<UnlockRecord>),
    Attribution(Box<Attribution>),
    /// A policy came into force, or a reload was refused and the one before stayed.
    Policy {
        /// SHA-256 of the file in force.
        digest: String,
        mode: Mode,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        /// The digest of another policy that this one has replaced.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        previous: Option<String>,
        /// Who wrote it to the ConfigMap. Only the replica that admitted that write knows.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
    },
    /// The other replicas that were running, so that it shows if all records of one are missing.
    Peers {
        /// The stream of each, by its name.
        streams: BTreeMap<String, String>,
    },
    /// Records that could not be kept.
    Gap {
        lost: u64,
        #[serde(with = "milliseconds")]
        #[schemars(with = "String", extend("format" = "date-time"))]
        since: Timestamp,
        cause: String,
    },
    /// Edits may go unseen or be misjudged.
    Blind {
        subject: String,
        phase: Phase,
        cause: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Component {
    Serve,
    Sidecar,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Begin,
    End,
    /// A single event, such as a change to the webhook configuration.
    Change,
}

impl Record {
    pub fn json_schema() -> schemars::Schema {
        schemars::schema_for!(Self)
    }
}

impl Body {
    fn checkpoint_mut(&mut self) -> Option<&mut Checkpoint> {
        match self {
            Self::Stop(checkpoint) | Self::Checkpoint(checkpoint) => Some(checkpoint),
            _ => None,
        }
    }
}

/// Truncates `text` so that it takes at most about `max_bytes` as a JSON string. An ellipsis marks the cut.
pub(crate) fn bounded(text: &str, max_bytes: usize) -> String {
    /// The length of an escape such as `\u001f`.
    const MAX_ESCAPE_BYTES: usize = 6;
    if text.len() <= max_bytes / MAX_ESCAPE_BYTES {
        return text.into();
    }
    let mut length = 0;
    for (at, character) in text.char_indices() {
        length += match character {
            '\0'..' ' => MAX_ESCAPE_BYTES,
            '"' | '\\' => 2,
            _ => character.len_utf8(),
        };
        if length > max_bytes {
            return format!("{}…", &text[..at]);
        }
    }
    text.into()
}

/// Serializes a time with exactly three fractional digits, so that times sort as text.
pub(crate) mod milliseconds {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer};

    pub(crate) fn serialize<S: Serializer>(
        time: &Timestamp,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{time:.3}"))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Timestamp, D::Error> {
        Timestamp::deserialize(deserializer)
    }
}

#[cfg(test)]
mod tests;
