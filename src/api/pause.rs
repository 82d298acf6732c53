//! The `Pause` resource. The controller makes one for each unlock that asks for it, and it outlasts the unlock.
//!
//! It names no manager, because whoever may read it may not be allowed to know those.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::unlock::{Coverage, Resource, Spec, Unlock, kind_in};
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;

/// Keeps managers from undoing the edits that were made under an unlock. Deleting it resumes them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PauseSpec {
    pub unlock: Origin,
    /// Raising this number has the controller look again at whether Git has the edits.
    #[serde(default)]
    pub check: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume: Option<Resume>,
}

/// The unlock that asked for the pause.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Origin {
    pub name: String,
    pub uid: String,
    pub target: String,
    #[schemars(with = "String")]
    pub from: Timestamp,
    #[schemars(with = "String")]
    pub until: Timestamp,
    pub spec: Spec,
}

/// A person's word that the managers can be resumed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Resume {
    /// Whoever writes this.
    pub by: String,
    pub outcome: Outcome,
    /// For `in-git`, the commit that has the edits. The managers stay paused until they have fetched it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9a-f]{40,64}$"))]
    pub revision: Option<String>,
}

// The order is that of how much attention each needs.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Reverted,
    InGit,
    Unknown,
    Forced,
    Open,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    #[default]
    Pausing,
    /// The managers are paused, and the unlock is open.
    Holding,
    /// The unlock is over, and the managers are being asked whether Git has the edits.
    Checking,
    /// The unlock is over, and resuming would or might undo the edits.
    Outlasting,
    Resuming,
    Ended,
    /// There is no pause that would hold.
    Refused,
}

impl Phase {
    pub(crate) const ACTIVE: [Self; 5] = [
        Self::Pausing,
        Self::Holding,
        Self::Checking,
        Self::Outlasting,
        Self::Resuming,
    ];

    pub(crate) fn is_over(self) -> bool {
        matches!(self, Self::Ended | Self::Refused)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PauseStatus {
    pub phase: Phase,
    /// When the phase began.
    pub since: Timestamp,
    pub message: String,
    /// The `spec.check` that the phase answers.
    pub checked: u32,
    /// What Argo CD was comparing with when it last found a covered object different.
    pub differed_from: Option<String>,
    pub outcome: Option<Outcome>,
    pub revision: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Pause {
    pub reference: ObjectRef,
    pub uid: String,
    pub version: String,
    pub spec: PauseSpec,
    pub status: PauseStatus,
}

impl Pause {
    pub(crate) fn read(object: Node<'_>) -> Option<Self> {
        let metadata = object.get("metadata");
        let home = metadata.get("namespace").text();
        let mut status: PauseStatus =
            serde_json::from_str(object.get("status").raw()).unwrap_or_default();
        // A finalizer must not keep a manager paused after somebody has deleted the pause.
        if metadata.get("deletionTimestamp").is_present() {
            status.phase = Phase::Ended;
        }
        Some(Self {
            reference: Resource::Pause
                .kind_in(&home)
                .named(&home, &metadata.get("name").text()),
            uid: metadata.get("uid").to_text(),
            version: metadata.get("resourceVersion").to_text(),
            spec: serde_json::from_str(object.get("spec").raw()).ok()?,
            status,
        })
    }

    /// An unlock's name can be used again while the pause of an earlier one lasts.
    pub(crate) fn name_for(unlock: &Unlock) -> String {
        let name = format!("{:.200}", unlock.reference.name);
        format!("{}-{:.8}", name.trim_end_matches(['.', '-']), unlock.uid)
    }

    pub(crate) fn coverage(&self) -> Option<Coverage> {
        Some(self.unlock().terms.ok()?.0)
    }

    pub(crate) fn unlock(&self) -> Unlock {
        let Origin {
            name,
            uid,
            from,
            spec,
            ..
        } = self.spec.unlock.clone();
        let home = &self.reference.namespace;
        Unlock {
            reference: kind_in(home).named(home, &name),
            uid,
            user: spec.user.clone(),
            reason: spec.reason.clone(),
            created: from,
            is_deleted: false,
            terms: spec.terms(home),
            spec: Box::new(spec),
            ticket: None,
        }
    }
}

impl PauseSpec {
    pub(crate) fn of(unlock: &Unlock, until: Timestamp) -> Self {
        Self {
            unlock: Origin {
                name: unlock.reference.name.clone(),
                uid: unlock.uid.clone(),
                target: unlock.target(),
                from: unlock.created,
                until,
                spec: (*unlock.spec).clone(),
            },
            check: 0,
            resume: None,
        }
    }
}
