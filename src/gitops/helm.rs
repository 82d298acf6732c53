//! Helm itself, whichever manager runs it.

pub(crate) mod release_record;

use super::ownership::{Claim, Inheritance};
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;

pub(crate) const HOOK: &str = "helm.sh/hook";
const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

pub(super) fn claim(metadata: Node<'_>) -> Option<Claim> {
    let annotations = metadata.get("annotations");
    let name = annotations.get("meta.helm.sh/release-name").text();
    if name.is_empty() {
        return None;
    }
    let namespace = annotations.get("meta.helm.sh/release-namespace").text();
    Some(Claim {
        manager: ObjectRef::new("", "HelmRelease", &namespace, &name),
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
