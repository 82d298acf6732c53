//! The resources of an incident: an `Unlock` allows hand edits, an `UnlockRequest` waits for approval, and a `Pause`
//! keeps managers from undoing the edits. Each has a cluster-scoped twin.
//!
//! The doc comments on [`Spec`] and [`Named`] become the descriptions in the CRDs.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::k8s::api_resources::Catalog;
use crate::k8s::json::Node;
use crate::k8s::object::{Kind, ObjectRef};

pub(crate) const GROUP: &str = "handsoff.dev";
pub(crate) const UNLOCK: Kind = Kind {
    group: GROUP,
    kind: "Unlock",
};
pub(crate) const CLUSTER_UNLOCK: Kind = Kind {
    group: GROUP,
    kind: "ClusterUnlock",
};
pub(crate) const REQUEST: Kind = Kind {
    group: GROUP,
    kind: "UnlockRequest",
};
pub(crate) const CLUSTER_REQUEST: Kind = Kind {
    group: GROUP,
    kind: "ClusterUnlockRequest",
};
pub(crate) const PAUSE: Kind = Kind {
    group: GROUP,
    kind: "Pause",
};
pub(crate) const CLUSTER_PAUSE: Kind = Kind {
    group: GROUP,
    kind: "ClusterPause",
};
pub const OWN_KINDS: [Kind; 6] = [
    UNLOCK,
    CLUSTER_UNLOCK,
    REQUEST,
    CLUSTER_REQUEST,
    PAUSE,
    CLUSTER_PAUSE,
];
/// The RBAC verb on unlocks that lets somebody ask for a pause.
pub(crate) const PAUSE_VERB: &str = "pause";
/// The RBAC verb on requests that lets somebody approve another person's.
pub(crate) const APPROVE: &str = "approve";
/// How long a request waits for approval.
pub(crate) const REQUEST_LIFETIME: SignedDuration = SignedDuration::from_hours(1);
/// The RBAC verb that lets somebody make an unlock for another person.
pub(crate) const GRANT: &str = "grant";
const MAX_REASON_LENGTH: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Resource {
    Unlock,
    Request,
    Pause,
}

impl Resource {
    pub(crate) const ALL: [Self; 3] = [Self::Unlock, Self::Request, Self::Pause];

    pub(crate) fn of(group: &str, kind: &str) -> Option<Self> {
        let has_kind = |resource: &Self| resource.kinds().iter().any(|own| own.kind == kind);
        Self::ALL
            .into_iter()
            .find(|resource| group == GROUP && has_kind(resource))
    }

    /// The namespaced kind, and the cluster-scoped one.
    pub(crate) fn kinds(self) -> [Kind; 2] {
        match self {
            Self::Unlock => [UNLOCK, CLUSTER_UNLOCK],
            Self::Request => [REQUEST, CLUSTER_REQUEST],
            Self::Pause => [PAUSE, CLUSTER_PAUSE],
        }
    }

    pub(crate) fn kind_in(self, namespace: &str) -> Kind {
        self.kinds()[usize::from(namespace.is_empty())]
    }
}

/// Lets one person edit by hand for a while. Give exactly one of `object`, `namespace` and `manager`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spec {
    /// The user, as `kubectl auth whoami` prints it. Naming another person requires the RBAC verb `grant`.
    #[schemars(length(min = 1, max = 512))]
    pub user: String,
    /// Why the unlock is needed. It is copied into the audit record of every edit.
    #[schemars(length(max = MAX_REASON_LENGTH), pattern(r"\S"))]
    pub reason: String,
    /// How long it lasts from its creation, such as 30m or 1h30m. The limit is the policy's `unlock.maxDuration`.
    #[schemars(length(max = 32), pattern("^([0-9]+h)?([0-9]+m)?([0-9]+s)?$"))]
    pub duration: String,
    /// Covers this object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Named>,
    /// Covers everything in this namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Covers this manager's members.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<Named>,
    /// Keeps the managers from undoing the edits, until Git has them. It requires the RBAC verb `pause`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<bool>,
    /// Lets the pause also stop deployments to other namespaces, and a parent manager. It requires the RBAC verb `pause` in all namespaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause_beyond_namespace: Option<bool>,
    /// Whoever created it for `user`. A request for another person must have this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub granted_by: Option<String>,
    /// The second person. They set it on a request, with the RBAC verb `approve`. Only the controller sets it on an unlock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub approved_by: Option<String>,
    /// A digest of `object` before any edit, by which `handsoff lock` knows an object that is as it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    pub baseline: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Named {
    /// The API group, or "" for the core group. If left out, any group matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    pub kind: String,
    /// If left out, the Unlock's own namespace is used.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Coverage {
    Object(Named),
    Namespace(String),
    Members(Named),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SpecError {
    #[error("its spec needs user, reason and duration")]
    Incomplete,
    #[error("it needs a reason, of at most 256 characters")]
    Reason,
    #[error("its duration must be positive, such as 30m or 1h30m")]
    Duration,
    #[error("it must name exactly one of object, namespace and manager")]
    Coverage,
    #[error("it reaches beyond its own namespace, which requires a ClusterUnlock")]
    Beyond,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unlock {
    pub reference: ObjectRef,
    pub uid: String,
    pub user: String,
    pub reason: String,
    /// The creation time comes from the API server's clock, so no client can set it.
    pub created: Timestamp,
    /// Whether deletion has begun. A finalizer must not keep an unlock open after somebody has ended it.
    pub is_deleted: bool,
    pub terms: Result<(Coverage, SignedDuration), SpecError>,
    pub(crate) spec: Box<Spec>,
    /// What the policy's `unlock.reasonPattern` matches in the reason. The policy fills it in.
    pub(crate) ticket: Option<String>,
}

impl From<&ObjectRef> for Named {
    fn from(object: &ObjectRef) -> Self {
        let ObjectRef {
            group,
            kind,
            namespace,
            name,
            ..
        } = object.clone();
        Self {
            group: Some(group),
            kind,
            namespace,
            name,
        }
    }
}

impl Named {
    /// A copy whose namespace is `default` if none was given.
    fn or_in_namespace(&self, default: &str) -> Self {
        let mut named = self.clone();
        if named.namespace.is_empty() {
            named.namespace = default.into();
        }
        named
    }

    /// The objects that it may name, since it may leave the group out and spell the kind in any case.
    pub(crate) fn among<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = ObjectRef> {
        let objects = catalog
            .kinds
            .iter()
            .map(|api| ObjectRef::new(&api.group, &api.kind, &self.namespace, &self.name));
        objects.filter(|object| self.is(object))
    }

    pub fn is(&self, object: &ObjectRef) -> bool {
        self.namespace == object.namespace
            && self.name == object.name
            && self.kind.eq_ignore_ascii_case(&object.kind)
            && self
                .group
                .as_ref()
                .is_none_or(|group| *group == object.group)
    }
}

impl Coverage {
    /// Whether an unlock in `home` covers this member of `manager`.
    pub(crate) fn covers_member(
        &self,
        home: &str,
        member: &ObjectRef,
        manager: &ObjectRef,
    ) -> bool {
        (home.is_empty() || member.namespace == home)
            && match self {
                Self::Object(named) => named.is(member),
                Self::Namespace(name) => name == member.home(),
                Self::Members(named) => named.is(manager),
            }
    }
}

impl std::fmt::Display for Coverage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let object = |named: &Named| ObjectRef::new("", &named.kind, &named.namespace, &named.name);
        match self {
            Self::Object(named) => write!(formatter, "{}", object(named)),
            Self::Namespace(name) => write!(formatter, "everything in namespace {name}"),
            Self::Members(named) => write!(formatter, "the members of {}", object(named)),
        }
    }
}

impl Spec {
    pub(crate) fn covering(self, coverage: Coverage) -> Self {
        match coverage {
            Coverage::Object(named) => Self {
                object: Some(named),
                ..self
            },
            Coverage::Namespace(name) => Self {
                namespace: Some(name),
                ..self
            },
            Coverage::Members(named) => Self {
                manager: Some(named),
                ..self
            },
        }
    }

    /// Validates the spec, and returns what it covers and for how long. `home` is the Unlock's namespace, and is empty
    /// for a ClusterUnlock.
    pub(crate) fn terms(&self, home: &str) -> Result<(Coverage, SignedDuration), SpecError> {
        if self.reason.trim().is_empty() || self.reason.chars().count() > MAX_REASON_LENGTH {
            return Err(SpecError::Reason);
        }
        let duration = self
            .duration
            .parse()
            .ok()
            .filter(SignedDuration::is_positive)
            .ok_or(SpecError::Duration)?;
        let coverage = match (&self.object, &self.namespace, &self.manager) {
            (Some(object), None, None) => Coverage::Object(object.or_in_namespace(home)),
            (None, Some(name), None) if !name.is_empty() => Coverage::Namespace(name.clone()),
            (None, None, Some(manager)) => Coverage::Members(manager.or_in_namespace(home)),
            _ => return Err(SpecError::Coverage),
        };
        match &coverage {
            Coverage::Object(Named { namespace, .. }) | Coverage::Namespace(namespace)
                if !home.is_empty() && namespace != home =>
            {
                Err(SpecError::Beyond)
            }
            _ => Ok((coverage, duration)),
        }
    }
}

pub(crate) fn kind_in(namespace: &str) -> Kind {
    Resource::Unlock.kind_in(namespace)
}

impl Unlock {
    /// Reads an unlock or a request, and never fails. An invalid unlock covers nothing, and counts as expired from the moment it was created.
    pub fn read(object: Node<'_>) -> Self {
        let metadata = object.get("metadata");
        let spec = object.get("spec");
        let home = metadata.get("namespace").text();
        let resource = Resource::of(GROUP, &object.get("kind").text()).unwrap_or(Resource::Unlock);
        let typed = serde_json::from_str::<Spec>(spec.raw()).ok();
        Self {
            reference: resource
                .kind_in(&home)
                .named(&home, &metadata.get("name").text()),
            uid: metadata.get("uid").to_text(),
            user: spec.get("user").to_text(),
            reason: spec.get("reason").to_text(),
            created: metadata
                .get("creationTimestamp")
                .text()
                .parse()
                .unwrap_or_default(),
            is_deleted: metadata.get("deletionTimestamp").is_present(),
            terms: typed
                .as_ref()
                .map_or(Err(SpecError::Incomplete), |spec| spec.terms(&home)),
            spec: Box::new(typed.unwrap_or_default()),
            ticket: None,
        }
    }

    /// What it covers, in words.
    pub(crate) fn target(&self) -> String {
        self.coverage().map(ToString::to_string).unwrap_or_default()
    }

    /// Its name, with enough of its UID that no namesake has the same.
    pub(crate) fn unique_name(&self) -> String {
        let name = format!("{:.200}", self.reference.name);
        format!("{}-{:.8}", name.trim_end_matches(['.', '-']), self.uid)
    }

    pub(crate) fn wants_pause(&self) -> bool {
        self.spec.pause == Some(true)
    }

    /// Whether this is a request that can still be approved.
    pub(crate) fn is_pending(&self, now: Timestamp) -> bool {
        self.spec.approved_by.is_none()
            && !self.is_deleted
            && now.duration_since(self.created) < REQUEST_LIFETIME
    }

    pub fn coverage(&self) -> Option<&Coverage> {
        self.terms.as_ref().ok().map(|(coverage, _)| coverage)
    }

    /// When the unlock expires. `cap` is applied at every use, so it also limits an unlock whose creation the webhook
    /// did not see.
    pub fn end(&self, cap: SignedDuration) -> Timestamp {
        let duration = self
            .terms
            .as_ref()
            .map_or(SignedDuration::ZERO, |(_, duration)| cap.min(*duration));
        self.created.checked_add(duration).unwrap_or(self.created)
    }

    pub fn is_open(&self, now: Timestamp, cap: SignedDuration) -> bool {
        self.terms.is_ok() && !self.is_deleted && now < self.end(cap)
    }
}

/// The command with which a second person opens the request of this name.
pub(crate) fn approve_command(namespace: &str, name: &str) -> String {
    if namespace.is_empty() {
        format!("handsoff approve {name} --cluster")
    } else {
        format!("handsoff approve {name} -n {namespace}")
    }
}
