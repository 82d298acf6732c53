//! The writes that were made under an unlock. The webhook notes them in the status of the unlock and of its pause, where
//! on-call can read them without a right to the audit. They name fields, and hold no text of the object.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::k8s::json::Node;
use crate::k8s::json::hash::{canonical, sha256};
use crate::k8s::object::ObjectRef;

/// The key of a status under which they stand.
pub(crate) const WRITES: &str = "writes";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum WriteEffect {
    /// It changed or removed a part of a member, or the member as a whole.
    Changed,
    /// It only added fields to a member. Argo CD's comparison does not see those.
    Added,
    /// It changed some fields of a member, and added others.
    ChangedAndAdded,
    /// It created an object that no manager has.
    Created,
    /// It took earlier edits back.
    Reverted,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NotedWrite {
    pub object: ObjectRef,
    pub effect: WriteEffect,
    /// As `drift` prints them. There are none for the object as a whole.
    #[serde(default)]
    pub fields: Vec<String>,
    pub time: Timestamp,
    /// The UID of the unlock that covered it.
    #[serde(default)]
    pub unlock: String,
    /// The one value that is kept. It tells a person's count from an autoscaler's later one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i64>,
    /// For each field manager, the times that such writes gave it, each with the time that it had before. Kubernetes keeps
    /// one time for all of a field manager's fields, so only these show that its other fields are older.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub earlier_times: BTreeMap<String, BTreeMap<Timestamp, Timestamp>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NotedWrites {
    /// By a digest of what was written, so that replicas can add to it at the same time, and a repeat takes no room.
    by_digest: BTreeMap<String, NotedWrite>,
    /// There were more than an object can hold.
    is_cut: bool,
}

impl NotedWrite {
    /// The merge patch that adds this to an unlock or a pause.
    pub(crate) fn as_patch(&self) -> Value {
        let digest = sha256(&canonical(&json!([
            self.object,
            self.effect,
            self.fields,
            self.unlock
        ])));
        json!({"status": {WRITES: {"byDigest": {&digest[..16]: self}}}})
    }

    /// Whether Argo CD's own comparison shows it.
    pub(crate) fn is_compared(&self) -> bool {
        matches!(
            self.effect,
            WriteEffect::Changed | WriteEffect::ChangedAndAdded
        )
    }
}

impl NotedWrites {
    pub(crate) fn of(object: Node<'_>) -> Self {
        serde_json::from_str(object.get("status").get(WRITES).raw()).unwrap_or_default()
    }

    /// The merge patch that says that no more are noted.
    pub(crate) fn cut_patch() -> Value {
        json!({"status": {WRITES: {"isCut": true}}})
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &NotedWrite> + Clone {
        self.by_digest.values()
    }

    /// Whether the webhook is known to have noted writes, and left none out for lack of room.
    pub(crate) fn are_kept(&self) -> bool {
        !self.by_digest.is_empty() && !self.is_cut
    }

    /// The merge patch that adds those of `other` that these lack, if there are any.
    pub(crate) fn patch_to_include(&self, other: &Self) -> Option<Value> {
        let is_new = |(digest, write): &(&String, &NotedWrite)| {
            self.by_digest
                .get(*digest)
                .is_none_or(|known| known.time < write.time)
        };
        let new: BTreeMap<_, _> = other.by_digest.iter().filter(is_new).collect();
        if other.is_cut && !self.is_cut {
            return Some(Self::cut_patch());
        }
        (!new.is_empty() && !self.is_cut).then(|| json!({"status": {WRITES: {"byDigest": new}}}))
    }

    pub(crate) fn add_all(&mut self, other: &Self) {
        self.by_digest.extend(other.by_digest.clone());
        self.is_cut |= other.is_cut;
    }
}
