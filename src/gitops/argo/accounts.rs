//! The namespaces and service accounts that Argo CD runs under.

use crate::k8s::object::service_account;

pub(crate) const NAMESPACE: &str = "argocd";
pub(crate) const OPENSHIFT_NAMESPACE: &str = "openshift-gitops";
/// The name of the API server's account, and of its field manager.
pub(crate) const API_SERVER: &str = "argocd-server";
/// The controller's field manager when it does not apply.
pub(crate) const APPLICATION_CONTROLLER: &str = "argocd-application-controller";

pub(crate) const CONTROLLERS: &[&str] = &[
    "*argocd-application-controller",
    "*applicationset-controller",
    "*argocd-notifications-controller",
    "*argocd-image-updater",
    "*argocd-image-updater-controller",
    "argocd-agent-agent",
];

/// The account that `argocd cluster add` creates. Its token is a legacy one.
pub(crate) const REMOTE_MANAGER: (&str, &str) = ("kube-system", "argocd-manager");

/// Whether this is Argo CD's API server, which makes the edits that people request through its UI and CLI. The Argo CD
/// operator adds a prefix to the account's name.
pub(crate) fn is_api_server(username: &str) -> bool {
    service_account(username).is_some_and(|(_, name)| name.ends_with(API_SERVER))
}
