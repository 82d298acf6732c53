//! What Flux's managers have in common: the inventory, the origin labels and the ignore rules.

mod artifact;
mod helm_release;
mod kustomization;
mod normal_form;
mod operator;
mod source;
pub(crate) mod source_settings;
pub(crate) mod variables;

pub(crate) use self::artifact::{ARTIFACT_GENERATORS, Artifact, EXTERNAL_ARTIFACTS, Generator};
pub(crate) use self::helm_release::{HELM_RELEASE, HelmRelease};
pub(crate) use self::kustomization::{KUSTOMIZATION, Kustomization};
pub(crate) use self::operator::{FLUX_INSTANCE, RECONCILE as OPERATOR_RECONCILE, RESOURCE_SET};
pub(crate) use self::source::{
    BUCKET_SOURCES, GIT_SOURCES, OCI_SOURCES, reference as source_reference,
};
use super::ownership::{
    Claim, Inheritance, ListState, MemberEntry, MemberList, Role, Spelling, Unreadable,
};
use super::{Healing, Identity, Ignores, Profile, Settings};
use crate::k8s::json::Node;
use crate::k8s::object::Kind;

pub(crate) const NAMESPACE: &str = "flux-system";
/// The names of its service accounts.
pub(crate) const CONTROLLERS: &[&str] = &[
    "kustomize-controller",
    "helm-controller",
    "source-controller",
    "source-watcher",
    "notification-controller",
    "image-reflector-controller",
    "image-automation-controller",
    "flux-operator",
];

const KUSTOMIZATION_PRUNE: &str = "kustomize.toolkit.fluxcd.io/prune";
pub(super) const OPERATOR_PRUNE: &str = "fluxcd.controlplane.io/prune";

/// Labels and annotations that change whether Flux deletes a member.
pub(super) const HANDLING_KEYS: [&str; 2] = [KUSTOMIZATION_PRUNE, OPERATOR_PRUNE];

/// The pair of labels by which a member names its manager.
struct OriginLabels {
    kind: Kind,
    source: &'static str,
    name: &'static str,
    namespace: &'static str,
}

impl OriginLabels {
    fn claim(&self, metadata: Node<'_>) -> Option<Claim> {
        let labels = metadata.get("labels");
        let namespace = labels.get(self.namespace).text();
        let name = labels.get(self.name).text();
        if namespace.is_empty() || name.is_empty() {
            return None;
        }
        Some(Claim {
            manager: self.kind.named(&namespace, &name),
            source: self.source,
            copied: false,
            inheritance: Inheritance::WhenDisowned,
            recording: true,
        })
    }

    fn has_key(&self, key: &str) -> bool {
        key == self.name || key == self.namespace
    }
}

fn members(object: Node<'_>, settings: &Settings) -> MemberList {
    let state = if is_local(object, settings) {
        ListState::Recorded
    } else {
        ListState::Remote
    };
    inventory(object, state)
}

/// Whether the manager deploys to this cluster. One in this cluster does if it has no kubeconfig. One on a hub does if
/// its kubeconfig, as `NAMESPACE/NAME`, is among the hub's destinations.
fn is_local(object: Node<'_>, settings: &Settings) -> bool {
    let kubeconfig = object.at("spec.kubeConfig");
    let Some((_, destinations)) = &settings.hub else {
        return kubeconfig.is_absent();
    };
    let namespace = object.at("metadata.namespace").text();
    ["secretRef.name", "configMapRef.name"]
        .into_iter()
        .filter_map(|path| kubeconfig.at(path).string())
        .any(|name| destinations.contains(&format!("{namespace}/{name}")))
}

fn inventory(object: Node<'_>, state: ListState) -> MemberList {
    let inventory = object.at("status.inventory");
    let entries = inventory.get("entries");
    if state == ListState::Recorded && !inventory.is_object() {
        return MemberList::unreadable(Unreadable::NoInventory);
    }
    let ids: Vec<_> = entries
        .items()
        .map(|entry| entry.get("id").text())
        .collect();
    let mut members: Vec<_> = ids.iter().map(|id| entry(id)).collect();
    if entries.is_present() && !entries.is_list() {
        // Anything other than a list counts as one unreadable entry.
        members.push(None);
    }
    MemberList::new(state, members).spelled(Spelling::EscapedColons)
}

fn rewrites_inventory(old: Node<'_>, new: Node<'_>) -> bool {
    inventory(old, ListState::Recorded) != inventory(new, ListState::Recorded)
}

/// Reads `NAMESPACE_NAME_GROUP_KIND`, in which only the name can contain underscores.
fn entry(id: &str) -> Option<MemberEntry<'_>> {
    let (namespace, rest) = id.split_once('_')?;
    let (rest, kind) = rest.rsplit_once('_')?;
    let (name, group) = rest.rsplit_once('_')?;
    Some(MemberEntry {
        group: group.into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
        role: Role::InGit,
    })
}

/// The parts of a profile that all of Flux's kinds write in the same way. It assumes that the manager corrects drift.
fn profile(object: Node<'_>, ignore_rules: Node<'_>) -> Profile {
    let spec = object.get("spec");
    let is_failing = object.at("status.conditions").items().any(|condition| {
        // Health checks run after the apply, so a manager that fails only those still corrects drift.
        condition.get("type").text() == "Ready"
            && condition.get("status").text() == "False"
            && condition.get("reason").text() != "HealthCheckFailed"
    });
    let ignores = Ignores::of_selected(ignore_rules);
    Profile {
        paused: spec.get("suspend").is_true(),
        healing: if is_failing {
            Healing::OnRecovery
        } else {
            Healing::Interval(spec.get("interval").to_text())
        },
        identity: Identity::ServiceAccount(spec.get("serviceAccountName").to_text()),
        ignores,
        ..Profile::default()
    }
}

/// Flux takes its switches as a label or an annotation, in any letter case.
pub(super) fn is_marked(metadata: Node<'_>, key: &str, value: &str) -> bool {
    ["labels", "annotations"].iter().any(|map| {
        metadata
            .get(map)
            .get(key)
            .text()
            .eq_ignore_ascii_case(value)
    })
}

/// A Kustomization removes this outdated annotation from a member, and applies the member whenever it has done so.
pub(crate) const FORCES_AN_APPLY: &str = "kustomize.toolkit.fluxcd.io/checksum";
/// A new value makes any of Flux's controllers reconcile the object now.
pub(crate) const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";
