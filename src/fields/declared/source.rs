//! Which part of an object's metadata says what its manager last applied.

use crate::k8s::json::Node;
use crate::k8s::object::LAST_APPLIED;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    LastApplied,
    FieldSets,
    Unknown,
}

impl Source {
    /// The last-applied annotation outlives client-side apply. It is stale once a manager has applied the
    /// object server-side, or has taken over an object that somebody else applied.
    pub(super) fn of(metadata: Node<'_>, field_managers: &[&str]) -> Self {
        let entries = || entries_of(metadata, field_managers);
        let has_last_applied = last_applied(metadata).is_present();
        if entries().next().is_none() {
            return if has_last_applied {
                Self::LastApplied
            } else {
                Self::Unknown
            };
        }
        // The times are in UTC with whole seconds, so they sort as text.
        let time = |entry| Node::get(entry, "time").text();
        let client_side = entries()
            .filter(|&entry| is_client_side(entry))
            .map(time)
            .max();
        let server_side = entries()
            .filter(|&entry| is_server_side(entry))
            .map(time)
            .max();
        if has_last_applied && client_side > server_side {
            Self::LastApplied
        } else {
            Self::FieldSets
        }
    }
}

pub(super) fn last_applied(metadata: Node<'_>) -> Node<'_> {
    metadata.get("annotations").get(LAST_APPLIED)
}

/// The entries of managedFields that `field_managers` have for the object itself, and not for its status.
pub(super) fn entries_of<'a>(
    metadata: Node<'a>,
    field_managers: &[&str],
) -> impl Iterator<Item = Node<'a>> {
    metadata.get("managedFields").items().filter(|entry| {
        field_managers.contains(&&*entry.get("manager").text())
            && entry.get("subresource").is_empty()
    })
}

/// The managers' field sets, without any that client-side apply left behind before a move to server-side apply.
pub(super) fn current_field_sets<'a>(metadata: Node<'a>, field_managers: &[&str]) -> Vec<Node<'a>> {
    let has_moved = entries_of(metadata, field_managers).any(is_server_side);
    entries_of(metadata, field_managers)
        .filter(|&entry| !(has_moved && is_client_side(entry)))
        .map(|entry| entry.get("fieldsV1"))
        .collect()
}

pub(super) fn is_server_side(entry: Node<'_>) -> bool {
    entry.get("operation").text() == "Apply"
}

fn is_client_side(entry: Node<'_>) -> bool {
    let mut annotations = entry.at("fieldsV1.f:metadata.f:annotations").fields();
    !is_server_side(entry)
        && annotations.any(|(key, _)| key.strip_prefix("f:") == Some(LAST_APPLIED))
}

/// Whether a field manager is a tool that people edit with. Anybody can pass any name, so this proves nothing.
pub(crate) fn is_hand_tool(field_manager: &str) -> bool {
    const TOOLS: [&str; 9] = [
        "kubectl",
        "k9s",
        "oc",
        "argocd-server",
        "headlamp",
        "dashboard",
        "Mozilla",
        "node-fetch",
        "flux-operator-web",
    ];
    let mut rests = TOOLS
        .iter()
        .filter_map(|tool| field_manager.strip_prefix(tool));
    field_manager != "kubectl-last-applied"
        && rests.any(|rest| rest.is_empty() || rest.starts_with('-'))
}
