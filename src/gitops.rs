//! The formats of Argo CD, Flux and Helm: how to read claims from an object's metadata, and a digest from a manager.
//!
//! Each kind of manager is one implementation of [`ManagerKind`], named in [`KINDS`]. Its reader reduces the object
//! to a member list and a [`Profile`], and everything downstream works on those alone.

pub(crate) mod argo;
pub(crate) mod cache;
pub(crate) mod flux;
pub(crate) mod helm;
mod ignore;
pub(crate) mod live;
pub(crate) mod ownership;
pub(crate) mod paths;
pub(crate) mod pause;
mod profile;
pub(crate) mod source_settings;
pub(crate) mod stamps;

pub(crate) use self::argo::accounts::is_api_server as is_argo_api_server;
pub(crate) use self::argo::sync::SyncRequest;
pub(crate) use self::argo::{APPLICATION, PROJECTS, SKIP_RECONCILE, is_skipped_hook, window};
pub(crate) use self::flux::{
    ARTIFACT_GENERATORS, Artifact, EXTERNAL_ARTIFACTS, HELM_RELEASE, KUSTOMIZATION,
    OPERATOR_RECONCILE, source_reference,
};
pub(crate) use self::ignore::{Candidate, IgnoreRule, IgnoreTarget, Ignores};
use self::ownership::{Claim, Lineage, MemberList, Subject};
use self::pause::pause_field::PauseField;
pub(crate) use self::profile::{
    Cascade, CreatedNamespace, Fact, Healing, Identity, Place, Profile, Project, Repository,
    ValuesPlaces,
};
use crate::k8s::json::Node;
use crate::k8s::object::{Kind, ObjectRef, OwnerReference};

/// The annotation in which the controller notes, on each object that it has paused, for whom and what it changed.
pub(crate) const PAUSE_MARK: &str = "handsoff.dev/pause";

pub(crate) type Manager = ownership::Manager<Profile>;

/// Every kind of manager. An object's claims are listed in this order.
pub(crate) const KINDS: &[&dyn ManagerKind] = &[
    &flux::HelmRelease,
    &flux::Kustomization,
    &argo::Application,
    &argo::ApplicationSet,
    &flux::RESOURCE_SET,
    &flux::FLUX_INSTANCE,
];

/// Objects that say how managers behave, though they manage nothing themselves.
pub(crate) const FACT_KINDS: &[FactKind] = &[
    argo::PROJECTS,
    argo::SETTINGS,
    flux::GIT_SOURCES,
    flux::OCI_SOURCES,
    flux::BUCKET_SOURCES,
    EXTERNAL_ARTIFACTS,
    ARTIFACT_GENERATORS,
];

/// The part of the policy that changes how objects are read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    pub local_destinations: Vec<String>,
    pub instance_label: String,
    /// The hub that the objects are read from, and the names by which it knows this cluster.
    pub hub: Option<(String, Vec<String>)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            local_destinations: Vec::new(),
            instance_label: argo::INSTANCE_LABEL.into(),
            hub: None,
        }
    }
}

impl Settings {
    pub fn on_hub(&self, name: &str, destinations: &[String]) -> Self {
        Self {
            hub: Some((name.into(), destinations.into())),
            ..self.clone()
        }
    }

    /// The name of the hub, or an empty string for this cluster.
    pub fn hub_name(&self) -> &str {
        self.hub.as_ref().map_or("", |(name, _)| name)
    }
}

pub(crate) trait ManagerKind: Sync {
    fn kind(&self) -> Kind;

    /// The product, as people call it.
    fn product(&self) -> &'static str;

    /// The field manager under which it applies its members.
    fn field_manager(&self) -> &'static str;

    /// Reads a manager. This cannot fail: anything that is not understood makes the member list unreadable.
    fn read(&self, object: Node<'_>, settings: &Settings) -> (MemberList, Profile);

    /// Appends the claims that `metadata` makes on managers of this kind.
    fn claims(
        &self,
        _object: &ObjectRef,
        _metadata: Node<'_>,
        _settings: &Settings,
        _claims: &mut Vec<Claim>,
    ) {
    }

    /// Whether a label or annotation with this key is part of a claim on a manager of this kind.
    fn is_claim_key(&self, _key: &str, _settings: &Settings) -> bool {
        false
    }

    /// The field with which a person pauses it.
    fn pause_field(&self) -> PauseField;

    /// The command that makes the manager apply Git to `member` now.
    fn reapply_command(&self, _manager: &ObjectRef, _member: &ObjectRef) -> Option<String> {
        None
    }

    /// Adds what it adds to every manifest before it applies it, apart from its labels.
    fn fill_in(&self, _manifest: &mut serde_json::Value) {}

    /// The account that it impersonates in its own namespace if the manager names none, without being configured to.
    fn default_account(&self) -> Option<&'static str> {
        None
    }

    /// Whether a member with this metadata stays when deleting the manager deletes the others.
    fn keeps_on_delete(&self, _member: &ObjectRef, _metadata: Node<'_>) -> bool {
        false
    }

    /// Whether it can apply to another cluster, and so is watched on hubs.
    fn reaches_other_clusters(&self) -> bool {
        false
    }

    /// The kind of manager that this one generates. Those are its members through their controller reference.
    fn generates(&self) -> Option<Kind> {
        None
    }

    /// For [`Place::Values`], the name of the part of the manager that its members are made from.
    fn definition(&self) -> &'static str {
        "values"
    }

    /// Label or annotation keys, each with a value that takes a member out of this manager's reconciling.
    fn opt_outs(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Whether an update changes the member list that the controller wrote.
    fn rewrites_list(&self, _old: Node<'_>, _new: Node<'_>) -> bool {
        false
    }

    /// Whether a write asks the controller to apply something other than the manager's own source.
    fn syncs_foreign_content(&self, _old: Node<'_>, _new: Node<'_>) -> bool {
        false
    }

    /// Whether it removes fields that Git does not declare when kubectl added them to this member.
    fn removes_kubectl_fields(&self, _member_metadata: Node<'_>) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub(crate) struct FactKind {
    pub kind: Kind,
    /// If this is set, only objects with this name matter.
    pub name: Option<&'static str>,
    pub read: fn(Node<'_>) -> Fact,
}

/// The field managers under which the managers apply their members.
pub(crate) fn field_managers() -> Vec<&'static str> {
    KINDS.iter().map(|kind| kind.field_manager()).collect()
}

pub(crate) fn kind_of(object: &ObjectRef) -> Option<&'static dyn ManagerKind> {
    KINDS.iter().copied().find(|kind| object.is(kind.kind()))
}

/// The field manager under which `manager` applies its members. It is empty for an object that is no manager.
pub(crate) fn field_manager_of(manager: &ObjectRef) -> &'static str {
    kind_of(manager).map_or("", ManagerKind::field_manager)
}

/// Like [`field_manager_of`], and also for a plain Helm release, of which only the member's `metadata` tells.
pub(crate) fn field_manager_on(manager: &ObjectRef, metadata: Node<'_>) -> String {
    if manager.is(helm::RELEASE) {
        helm::field_manager(metadata)
    } else {
        field_manager_of(manager).into()
    }
}

/// Whether Helm keeps a record of what this manager has applied.
pub(crate) fn has_release_record(manager: &ObjectRef) -> bool {
    manager.is(HELM_RELEASE) || manager.is(helm::RELEASE)
}

pub(crate) fn read_manager(
    kind: &dyn ManagerKind,
    object: Node<'_>,
    settings: &Settings,
) -> Manager {
    let metadata = object.get("metadata");
    let (list, mut profile) = kind.read(object, settings);
    profile.origin = origin_file(metadata);
    profile.pause_mark = pause::mark::Mark::in_metadata(metadata);
    let mut reference = kind.kind().named(
        &metadata.get("namespace").text(),
        &metadata.get("name").text(),
    );
    let mut lineage = Lineage {
        uid: Box::default(),
        generator: generator(kind, metadata, settings).map(Box::new),
    };
    if kind.generates().is_some() {
        lineage.uid = metadata.get("uid").text().into();
    }
    reference.hub = settings.hub_name().into();
    for related in profile.references() {
        related.hub.clone_from(&reference.hub);
    }
    Manager {
        reference,
        list,
        profile,
        lineage,
    }
}

/// The manager that generated the one with this `metadata`, and the UID that the owner reference gives for it.
fn generator(
    kind: &dyn ManagerKind,
    metadata: Node<'_>,
    settings: &Settings,
) -> Option<(ObjectRef, String)> {
    let owner = OwnerReference::controller_in(metadata)?;
    let namespace = metadata.get("namespace").text();
    let mut generator = ObjectRef::new(owner.group(), &owner.kind, &namespace, &owner.name);
    generator.hub = settings.hub_name().into();
    if kind_of(&generator)?.generates() != Some(kind.kind()) {
        return None;
    }
    Some((generator, owner.uid))
}

pub(crate) fn subject(reference: ObjectRef, metadata: Node<'_>, settings: &Settings) -> Subject {
    let mut claims = Vec::new();
    for kind in KINDS {
        kind.claims(&reference, metadata, settings, &mut claims);
    }
    claims.extend(helm::claim(metadata));
    Subject {
        reference,
        uid: metadata.get("uid").to_text(),
        claims,
        controller: OwnerReference::controller_in(metadata),
    }
}

/// Whether a label or annotation of this key ties an object to a manager, or frees it from one.
pub(crate) fn is_ownership_key(key: &str, settings: &Settings) -> bool {
    let has_key = |kind: &&dyn ManagerKind| {
        kind.is_claim_key(key, settings)
            || kind.opt_outs().iter().any(|(opt_out, _)| *opt_out == key)
    };
    helm::is_ownership_key(key)
        || argo::HANDLING_KEYS.contains(&key)
        || flux::HANDLING_KEYS.contains(&key)
        || KINDS.iter().any(has_key)
}

pub(crate) fn is_opted_out(kind: &dyn ManagerKind, metadata: Node<'_>) -> bool {
    kind.opt_outs()
        .iter()
        .any(|(key, value)| flux::is_marked(metadata, key, value))
}

/// The file that kustomize says an object came from, relative to the kustomization. Returns `None` for a remote base,
/// because that file is in somebody else's repository.
pub(crate) fn origin_file(metadata: Node<'_>) -> Option<String> {
    let origin = metadata
        .get("annotations")
        .get("config.kubernetes.io/origin")
        .string()?;
    let field = |name| {
        origin
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .map(|value| value.trim().to_owned())
    };
    if field("repo:").is_some() {
        return None;
    }
    field("path:")
        .or_else(|| field("configuredIn:"))
        .filter(|file| !file.starts_with('/'))
}

/// Names a manager with its product, as in `Argo CD Application argocd/shop`.
pub(crate) fn manager_title(manager: &ObjectRef) -> String {
    match kind_of(manager) {
        Some(kind) => format!("{} {manager}", kind.product()),
        None => format!("Helm release {}", manager.qualified_name()),
    }
}

/// Each kind of manager, and whether it is watched on hubs.
pub fn manager_kinds() -> impl Iterator<Item = (Kind, bool)> {
    KINDS
        .iter()
        .map(|kind| (kind.kind(), kind.reaches_other_clusters()))
}
#[cfg(test)]
mod tests;
