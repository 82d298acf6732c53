//! Argo CD.

pub(crate) mod accounts;
mod application;
mod application_set;
mod configuration;
pub(crate) mod own_writes;
mod place;
pub(crate) mod source_settings;
pub(crate) mod sync;
mod tracking;
pub(crate) mod window;

pub(crate) use self::application::Application;
pub(crate) use self::application_set::ApplicationSet;
pub(crate) use self::configuration::{PROJECTS, SETTINGS};
use crate::k8s::json::Node;
use crate::k8s::object::Kind;

pub(crate) const APPLICATION: Kind = Kind {
    group: "argoproj.io",
    kind: "Application",
};
pub(crate) const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
pub(super) const HOOK: &str = "argocd.argoproj.io/hook";
pub(super) const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

pub(super) const INSTANCE_LABEL: &str = "argocd.argoproj.io/instance";
pub(crate) const REFRESH: &str = "argocd.argoproj.io/refresh";
pub(crate) const SYNC_WAVE: &str = "argocd.argoproj.io/sync-wave";
/// Annotations that change how Argo CD lists, applies or deletes a member.
pub(super) const HANDLING_KEYS: [&str; 5] = [
    HOOK,
    SYNC_OPTIONS,
    SKIP_RECONCILE,
    "argocd.argoproj.io/compare-options",
    "argocd.argoproj.io/installation-id",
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
