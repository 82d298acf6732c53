//! Helm itself, whichever manager runs it.

pub(crate) mod release_record;
pub(crate) mod source_settings;

use super::ownership::{Claim, Inheritance};
use crate::fields::managed;
use crate::fields::writers::{is_helm, is_interactive};
use crate::k8s::json::Node;
use crate::k8s::object::Kind;

/// A release that no GitOps manager makes. No object is of this kind.
pub(crate) const RELEASE: Kind = Kind {
    group: "",
    kind: "HelmRelease",
};
const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const FIELD_MANAGER: &str = "helm";

pub(crate) const HOOK: &str = "helm.sh/hook";
const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

pub(super) fn claim(metadata: Node<'_>) -> Option<Claim> {
    let annotations = metadata.get("annotations");
    let name = annotations.get(RELEASE_NAME).text();
    if name.is_empty() {
        return None;
    }
    let namespace = annotations.get("meta.helm.sh/release-namespace").text();
    Some(Claim {
        manager: RELEASE.named(&namespace, &name),
        source: "helm-release",
        copied: false,
        inheritance: Inheritance::Always,
        recording: false,
    })
}

/// Whether an object carries the annotations that Helm puts on what a chart's templates render.
pub(crate) fn is_rendered(metadata: Node<'_>) -> bool {
    claim(metadata).is_some()
}

pub(super) fn is_kept(metadata: Node<'_>) -> bool {
    metadata.get("annotations").get(RESOURCE_POLICY).text() == "keep"
}

/// Whether an annotation with this key ties an object to a release, or changes how Helm handles it.
pub(super) fn is_ownership_key(key: &str) -> bool {
    is_release_key(key) || [HOOK, RESOURCE_POLICY].contains(&key)
}

pub(super) fn is_release_key(key: &str) -> bool {
    key.starts_with("meta.helm.sh/release-")
}

/// The release's name, if this update of a Secret marks its record as being uninstalled.
pub(crate) fn release_being_uninstalled(old: Node<'_>, new: Node<'_>) -> Option<String> {
    let [before, after] = [old, new].map(|secret| secret.at("metadata.labels"));
    let is_marked = |labels: Node<'_>| labels.get("status").text() == "uninstalling";
    (before.get("owner").text() == "helm" && is_marked(after) && !is_marked(before))
        .then(|| before.get("name").to_text())
}

/// The label that Helm puts on all that it applies.
pub(crate) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// The namespace and name of the release that an object's annotations name.
pub(crate) fn release_of(metadata: Node<'_>) -> Option<(String, String)> {
    claim(metadata).map(|claim| (claim.manager.namespace, claim.manager.name))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ApplyMethod {
    ClientSide,
    /// It is Helm 4's default, and does not force.
    ServerSide,
}

/// The name under which a release writes this member. Programs that embed Helm use their own.
pub(crate) fn field_manager(metadata: Node<'_>) -> String {
    managed::entries(metadata)
        .filter(|entry| entry.owns(&["metadata", "annotations", RELEASE_NAME]))
        .filter(|entry| !is_interactive(&entry.manager()))
        .max_by_key(|entry| entry.time())
        .map_or(FIELD_MANAGER.into(), |entry| entry.manager().into())
}

/// Whether a write under this field manager says that it is the release's own.
pub(crate) fn is_own_write(writer: &str, metadata: Node<'_>) -> bool {
    is_helm(writer) || writer == field_manager(metadata)
}
