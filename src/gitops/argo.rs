//! Argo CD.

pub(crate) mod accounts;
mod application;
mod application_set;
mod configuration;
pub(crate) mod generators;
pub(crate) mod helm_charts;
pub(crate) mod own_writes;
mod place;
pub(crate) mod source_settings;
pub(crate) mod status;
pub(crate) mod sync;
mod tracking;
pub(crate) mod ui_events;
pub(crate) mod window;

pub(crate) use self::application::Application;
pub(crate) use self::application_set::{ApplicationSet, starts_syncs_itself};
pub(crate) use self::configuration::{PROJECTS, SETTINGS};
use crate::k8s::json::Node;
use crate::k8s::object::Kind;
use crate::k8s::object::ObjectRef;

pub(crate) const APPLICATION: Kind = Kind {
    group: "argoproj.io",
    kind: "Application",
};
pub(crate) const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
pub(super) const HOOK: &str = "argocd.argoproj.io/hook";
pub(super) const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

pub(super) const INSTANCE_LABEL: &str = "argocd.argoproj.io/instance";
pub(super) const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
/// A file with these words is not read as manifests.
pub(crate) const SKIP_FILE: &str = "+argocd:skip-file-rendering";
pub(crate) const REFRESH: &str = "argocd.argoproj.io/refresh";
pub(crate) const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
/// Annotations that change how Argo CD lists, applies or deletes a member.
pub(super) const HANDLING_KEYS: [&str; 5] = [
    HOOK,
    SYNC_OPTIONS,
    SKIP_RECONCILE,
    "argocd.argoproj.io/compare-options",
    INSTALLATION_ID,
];

/// Whether Argo CD is told to leave this manifest out, although Git holds it.
pub(crate) fn is_skipped_hook(metadata: Node<'_>) -> bool {
    has_option(metadata, HOOK, "Skip")
}

/// Whether an annotation that is a comma-separated list holds `option`.
fn has_option(metadata: Node<'_>, annotation: &str, option: &str) -> bool {
    let options = metadata.get("annotations").get(annotation).text();
    options.split(',').any(|given| given.trim() == option)
}

/// Whether a manifest is run as a hook, or left out, and so is no member.
pub(crate) fn is_hook(manifest: &serde_json::Value) -> bool {
    [HOOK, super::helm::HOOK]
        .iter()
        .any(|key| manifest["metadata"]["annotations"][key].is_string())
}

/// The value that `object` gets for a stamp which another member has. Only the tracking id differs between members.
pub(super) fn stamp_for(object: &ObjectRef, key: &str, of_other: &str) -> String {
    let ObjectRef {
        group,
        kind,
        namespace,
        name,
        ..
    } = object;
    match of_other.splitn(3, ':').collect::<Vec<_>>()[..] {
        [application, _, other] if key == tracking::TRACKING_ID => {
            // The id of a cluster-scoped object has the destination's namespace.
            let destination = other.split('/').next().unwrap_or_default();
            format!(
                "{application}:{group}/{kind}:{}/{name}",
                if namespace.is_empty() {
                    destination
                } else {
                    namespace
                }
            )
        }
        _ => of_other.into(),
    }
}
