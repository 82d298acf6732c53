//! Argo CD.

mod application;
mod application_set;
mod configuration;
mod place;
pub(crate) mod source_settings;
pub(crate) mod sync;
mod tracking;
pub(crate) mod window;

pub(crate) use self::application::Application;
pub(crate) use self::application_set::ApplicationSet;
pub(crate) use self::configuration::{PROJECTS, SETTINGS};
use crate::k8s::json::Node;
use crate::k8s::object::{Kind, service_account};

pub(crate) const APPLICATION: Kind = Kind {
    group: "argoproj.io",
    kind: "Application",
};
pub(crate) const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
pub(super) const HOOK: &str = "argocd.argoproj.io/hook";
pub(super) const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
pub(crate) const API_SERVER_FIELD_MANAGER: &str = "argocd-server";

/// Whether this is Argo CD's API server, which makes the edits that people request through its UI and CLI. The Argo CD
/// operator adds a prefix to the account's name.
pub(crate) fn is_api_server(username: &str) -> bool {
    service_account(username).is_some_and(|(_, name)| name.ends_with("argocd-server"))
}

/// Whether Argo CD is told to leave this manifest out, although Git holds it.
pub(crate) fn is_skipped_hook(metadata: Node<'_>) -> bool {
    has_option(metadata, HOOK, "Skip")
}

/// Whether an annotation that is a comma-separated list holds `option`.
fn has_option(metadata: Node<'_>, annotation: &str, option: &str) -> bool {
    let options = metadata.get("annotations").get(annotation).text();
    options.split(',').any(|given| given.trim() == option)
}
