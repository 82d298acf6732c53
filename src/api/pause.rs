//! The `Pause` resource. The controller makes one for each unlock that asks for it, and it outlasts the unlock.
//!
//! It names no manager, because whoever may read it may not be allowed to know those.

use std::collections::BTreeSet;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::unlock::{Coverage, Resource, Spec, Unlock, kind_in};
use super::writes::NotedWrites;
use crate::k8s::json::Node;
use crate::k8s::json::hash::sha256;
use crate::k8s::object::ObjectRef;
use crate::text::shortened;

/// Keeps managers from undoing the edits that were made under an unlock. Deleting it resumes them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PauseSpec {
    pub unlock: Origin,
    /// Changing this number has the controller look again at whether Git has the edits.
    #[serde(default)]
    pub check: u64,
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
    /// The commit that was compared with. The managers stay paused until they have fetched it.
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
    Superseded,
    Unknown,
    Forced,
    Undone,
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
    pub checked: u64,
    /// Set while the managers are asked to read Git again.
    pub refresh: Option<Refresh>,
    /// What the managers had fetched at each refresh, the latest first.
    pub commits: Vec<FetchedCommit>,
    pub frozen: Frozen,
    /// What the marks on the managers say, in case somebody removes one.
    pub held: Vec<HeldField>,
    pub has_ended_a_sync: bool,
    /// The last sync that ran although the managers were paused.
    pub stray_sync: Option<StraySync>,
    /// What Argo CD was comparing with when the pause began to hold.
    pub began_at: Option<String>,
    /// What Argo CD was comparing with when it last found a covered object different.
    pub differed_from: Option<String>,
    /// Whether the objects have since been found the same without a change in Git.
    pub was_taken_back: bool,
    pub outcome: Option<Outcome>,
    pub revision: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Refresh {
    pub since: Timestamp,
    /// The `spec.check` that it will answer.
    pub check: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FetchedCommit {
    /// See [`manager_digest`].
    pub manager: String,
    pub commit: String,
}

/// Stands for a manager whose name the reader knows already, from a member's metadata. That may lack its namespace.
pub(crate) fn manager_digest(manager: &ObjectRef) -> String {
    sha256(format!("{}/{}", manager.kind, manager.name).as_bytes())[..16].into()
}

/// What a pause stops beside the deployments to its own namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Frozen {
    pub namespaces: Vec<String>,
    pub has_parent: bool,
}

impl Frozen {
    /// From the status of a request or of a pause.
    pub(crate) fn of(object: Node<'_>) -> Self {
        serde_json::from_str(object.at("status.frozen").raw()).unwrap_or_default()
    }

    pub(crate) fn with(&self, more: &Self) -> Self {
        let namespaces: BTreeSet<_> = self
            .namespaces
            .iter()
            .chain(&more.namespaces)
            .cloned()
            .collect();
        Self {
            namespaces: namespaces.into_iter().collect(),
            has_parent: self.has_parent || more.has_parent,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.namespaces.is_empty() && !self.has_parent
    }
}

impl std::fmt::Display for Frozen {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const MAX_LIST_BYTES: usize = 300;
        let names = shortened(&self.namespaces.join(", "), MAX_LIST_BYTES);
        match (self.has_parent, self.namespaces.is_empty()) {
            (true, true) => write!(formatter, "the manager's parent"),
            (true, false) => write!(
                formatter,
                "the manager's parent, and what is deployed to {names}"
            ),
            (false, _) => write!(formatter, "what the manager deploys to {names}"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HeldField {
    /// Of the object that has the field, and of the Application that a window is for.
    pub digest: String,
    #[serde(default)]
    pub was: serde_json::Value,
    pub is_declared: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StraySync {
    pub time: Timestamp,
    /// Otherwise Git has changed meanwhile, and may have had the edits.
    pub has_undone: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Pause {
    pub reference: ObjectRef,
    pub uid: String,
    pub version: String,
    pub spec: PauseSpec,
    pub status: PauseStatus,
    pub writes: NotedWrites,
    pub is_deleted: bool,
}

impl Pause {
    pub(crate) fn read(object: Node<'_>) -> Option<Self> {
        let metadata = object.get("metadata");
        let home = metadata.get("namespace").text();
        let mut status: PauseStatus =
            serde_json::from_str(object.get("status").raw()).unwrap_or_default();
        // A finalizer must not keep a manager paused after somebody has deleted the pause.
        let is_deleted = metadata.get("deletionTimestamp").is_present();
        if is_deleted {
            status.phase = Phase::Ended;
        }
        Some(Self {
            reference: Resource::Pause
                .kind_in(&home)
                .named(&home, &metadata.get("name").text()),
            uid: metadata.get("uid").to_text(),
            version: metadata.get("resourceVersion").to_text(),
            spec: PauseSpec {
                unlock: serde_json::from_str(object.at("spec.unlock").raw()).ok()?,
                // People write these two. A pause that could not be read would look deleted, and its managers would resume.
                check: object.at("spec.check").raw().parse().unwrap_or_default(),
                resume: serde_json::from_str(object.at("spec.resume").raw()).ok(),
            },
            status,
            writes: NotedWrites::of(object),
            is_deleted,
        })
    }

    /// An unlock's name can be used again while the pause of an earlier one lasts.
    pub(crate) fn reference_for(unlock: &Unlock) -> ObjectRef {
        let namespace = &unlock.reference.namespace;
        Resource::Pause
            .kind_in(namespace)
            .named(namespace, &unlock.unique_name())
    }

    /// The stray sync, unless the edits were made again after it.
    pub(crate) fn standing_stray_sync(&self, status: &PauseStatus) -> Option<StraySync> {
        status.stray_sync.filter(|sync| {
            !self
                .writes
                .iter()
                .any(|write| write.is_compared() && write.time > sync.time)
        })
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
