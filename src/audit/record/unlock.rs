//! What records say about an unlock.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounded;
use crate::api::pause::Outcome;
use crate::api::unlock::Unlock;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UnlockFacts {
    /// Empty for a `ClusterUnlock`.
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The user whose edits it allows.
    pub user: String,
    /// What it covers, in words.
    pub covers: String,
    pub reason: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub from: Timestamp,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub until: Timestamp,
    /// What the policy's `unlock.reasonPattern` matched in the reason. Without it, the whole reason is the ticket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ticket: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted_by: Option<String>,
}

impl UnlockFacts {
    pub fn of(unlock: &Unlock, until: Timestamp) -> Self {
        Self {
            namespace: bounded(&unlock.reference.namespace, 63),
            name: bounded(&unlock.reference.name, 253),
            uid: bounded(&unlock.uid, 64),
            user: bounded(&unlock.user, 512),
            covers: bounded(&unlock.target(), 512),
            reason: bounded(&unlock.reason, 1024),
            from: unlock.created,
            until,
            ticket: unlock.ticket.as_deref().map(|ticket| bounded(ticket, 256)),
            approved_by: unlock
                .spec
                .approved_by
                .as_deref()
                .map(|name| bounded(name, 512)),
            granted_by: unlock
                .spec
                .granted_by
                .as_deref()
                .map(|name| bounded(name, 512)),
        }
    }

    pub(crate) fn ticket(&self) -> &str {
        self.ticket.as_deref().unwrap_or(&self.reason)
    }
}

/// The body of an `unlock` record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnlockRecord {
    pub event: UnlockEvent,
    /// The person who did it. Absent for what handsoff did by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    pub unlock: UnlockFacts,
    /// Why it was refused, or why a pause lasts or has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// For `resumed`, what became of the edits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// For `paused` and `outlasted`, the other namespaces to which the paused managers deploy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frozen: Vec<String>,
    /// For `in-git`, the revision that has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
}

impl UnlockRecord {
    pub(crate) fn new(event: UnlockEvent, unlock: UnlockFacts) -> Self {
        Self {
            event,
            by: None,
            unlock,
            cause: None,
            outcome: None,
            frozen: Vec::new(),
            revision: None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum UnlockEvent {
    Created,
    Refused,
    /// Deleted before its time.
    Ended,
    Expired,
    /// An `UnlockRequest` was made. In this event and the next two, `unlock` describes the request.
    Requested,
    Approved,
    /// The request was deleted before anybody approved it.
    Withdrawn,
    /// The managers were paused.
    Paused,
    /// The unlock is over, and the pause stays because Git is not known to have the edits.
    Outlasted,
    Resumed,
    /// A sync ran although the managers were paused.
    Undone,
}
