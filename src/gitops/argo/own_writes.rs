//! What Argo CD's API server writes of its own accord, although its other writes are people's edits.

use super::{APPLICATION, accounts};
use crate::fields::diff::Change;
use crate::k8s::json::Node;
use crate::k8s::object::{ObjectRef, SECRET, service_account};

fn is_writing_its_own(username: &str, object: &ObjectRef, name: &str) -> bool {
    object.name == name
        && accounts::is_api_server(username)
        && service_account(username).is_some_and(|(namespace, _)| namespace == object.namespace)
}

/// It fills in `argocd-secret` when it starts, and exits if that is denied. It also keeps the accounts' tokens there.
pub(crate) fn is_writing_its_secret(username: &str, object: &ObjectRef) -> bool {
    object.is(SECRET) && is_writing_its_own(username, object, "argocd-secret")
}

/// To save an account's token, it also writes the account back to `argocd-cm`, without its spaces.
pub(crate) fn is_respelling_an_account(
    username: &str,
    object: &ObjectRef,
    change: &Change<'_>,
) -> bool {
    let Some(["data", key]) = change.path.fields() else {
        return false;
    };
    key.starts_with("accounts.")
        && is_writing_its_own(username, object, "argocd-cm")
        && change.before().text().replace(char::is_whitespace, "") == change.after().text()
}

/// It asks for a refresh whenever somebody opens an Application, or Git sends a webhook.
pub(crate) fn is_refresh_key(key: &str) -> bool {
    key.contains("refresh") || key.contains("hydrate")
}

/// A sync that is ended, or asked for twice, changes only the status. The client's side effects may be all else.
pub(crate) fn ends_a_sync(object: &ObjectRef, old: Node<'_>, new: Node<'_>) -> bool {
    const PHASE: &str = "status.operationState.phase";
    object.is(APPLICATION)
        && old.is_present()
        && new.is_present()
        && old.at(PHASE).raw() != new.at(PHASE).raw()
}
