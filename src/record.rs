//! The audit record, version 1. Fields may be added; none may be renamed, removed or given another meaning.

pub mod chain;
pub mod fold;
pub mod values;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::actor::Class;
use crate::decision::{Decision, Edit, Reason};
use crate::ownership::State;
use crate::policy::{Mode, Values, Verdict};
use crate::resource::ObjectRef;
use crate::review::{Operation, Request};

pub const SCHEMA: &str = "handsoff.dev/audit/v1";
/// Container runtimes split longer log lines.
pub const LONGEST_LINE: usize = 16 * 1024 - 1;
/// What the envelope of a record may take: its ids, time, cluster and hashes.
const ENVELOPE_ROOM: usize = 1024;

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
    /// A process ended its stream in good order.
    Stop {},
    /// A policy came into force, or a reload was refused and the one before stayed.
    Policy {
        /// SHA-256 of the file in force.
        digest: String,
        mode: Mode,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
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

/// A decision, not proof that the write was stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionRecord {
    pub request: RequestFacts,
    pub actor: Actor,
    pub object: Object,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<ObjectRef>,
    /// The ancestor whose evidence gave the state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<ObjectRef>,
    pub mode: Mode,
    /// What deny mode would do.
    pub verdict: Verdict,
    /// What was done.
    pub action: Verdict,
    pub reason: Reason,
    /// The reason before `exempt`, `automation` or `unlocked` replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub situation: Option<Reason>,
    /// How many guarded objects a delete would take with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contains: Option<usize>,
    /// Where in Git the change belongs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<ChangeRecord>,
    /// There were more changes than fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes_cut: bool,
    /// How many repeats of an `automation` decision this record stands for. The first had a record of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestFacts {
    pub uid: String,
    pub operation: Operation,
    #[serde(default)]
    pub subresource: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field_manager: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    pub username: String,
    #[serde(default)]
    pub groups: Vec<String>,
    pub class: Class,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Object {
    #[serde(flatten)]
    pub reference: ObjectRef,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeRecord {
    pub op: Op,
    /// A JSON pointer.
    pub path: String,
    /// The path with list items named by their key, where it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// For each list on the path, the item's merge key, or null.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Value>,
    /// The outermost map or list on the path that did not exist before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub creates: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new: Option<Value>,
    /// Values were left out, or have `***` in place of text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Add,
    Remove,
    Replace,
}

impl DecisionRecord {
    pub fn new(edit: &Edit<'_>, decision: &Decision, place: Option<&str>, keep: Values) -> Self {
        let mut record = Self {
            state: decision.answer.state,
            manager: decision.manager.as_ref().map(bounded_ref),
            via: decision.answer.via.as_ref().map(|via| bounded_ref(&via.object)),
            mode: decision.mode,
            verdict: decision.verdict,
            action: decision.action(),
            reason: decision.reason,
            situation: Some(decision.situation).filter(|&situation| situation != decision.reason),
            contains: decision.contents.as_ref().map(crate::decision::Contents::total),
            place: place.map(|place| bounded(place, 512)),
            changes_cut: edit.changes.cut,
            ..Self::failed(edit.request, &decision.object, decision.class, decision.mode)
        };
        record.object.uid = bounded(&edit.uid(), 64);
        let mut room = LONGEST_LINE.saturating_sub(ENVELOPE_ROOM + json_length(&record));
        for change in &edit.changes.list {
            let fitting =
                values::renditions(&decision.object, change, keep).map(|change| (json_length(&change) + 1, change));
            let Some((length, change)) = { fitting }.find(|(length, _)| *length <= room) else {
                record.changes_cut = true;
                break;
            };
            room -= length;
            record.changes.push(change);
        }
        record
    }

    /// For a request that was let through because judging it failed.
    pub fn failed(request: &Request<'_>, object: &ObjectRef, class: Class, mode: Mode) -> Self {
        let user = &request.user_info;
        Self {
            request: RequestFacts {
                uid: bounded(&request.uid, 64),
                operation: request.operation,
                subresource: bounded(&request.sub_resource, 64),
                field_manager: bounded(request.field_manager(), 128),
            },
            actor: Actor {
                username: bounded(&user.username, 512),
                groups: user.groups.iter().take(24).map(|group| bounded(group, 160)).collect(),
                class,
            },
            object: Object { reference: bounded_ref(object), uid: String::new() },
            state: State::Unknown,
            manager: None,
            via: None,
            mode,
            verdict: Verdict::Audit,
            action: Verdict::Audit,
            reason: Reason::Error,
            situation: None,
            contains: None,
            place: None,
            changes: Vec::new(),
            changes_cut: false,
            count: None,
        }
    }
}

/// `text`, cut so that it takes at most about `most` bytes as a JSON string.
pub fn bounded(text: &str, most: usize) -> String {
    let mut length = 0;
    let overflow = text.char_indices().find(|&(_, character)| {
        length += match character {
            '\0'..' ' => 6,
            '"' | '\\' => 2,
            _ => character.len_utf8(),
        };
        length > most
    });
    overflow.map_or_else(|| text.into(), |(at, _)| format!("{}…", &text[..at]))
}

fn bounded_ref(ObjectRef { group, kind, namespace, name }: &ObjectRef) -> ObjectRef {
    ObjectRef {
        group: bounded(group, 253),
        kind: bounded(kind, 63),
        namespace: bounded(namespace, 63),
        name: bounded(name, 512),
    }
}

fn json_length(value: &impl Serialize) -> usize {
    struct Counter(usize);
    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(usize::MAX / 2, |()| counter.0)
}

/// Always three digits, so that times sort as text.
pub mod milliseconds {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{time:.3}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        Timestamp::deserialize(deserializer)
    }
}

#[cfg(test)]
mod tests;
