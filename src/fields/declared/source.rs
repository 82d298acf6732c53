//! Which part of an object's metadata says what its manager last applied.

use crate::fields::managed::{Ownership, entries_of};
use crate::k8s::json::Node;
use crate::k8s::object::LAST_APPLIED;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DeclaredSource {
    LastApplied,
    FieldSets,
    Unknown,
}

impl DeclaredSource {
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
        let client_side = entries()
            .filter(|entry| entry.is_client_side_apply())
            .map(Ownership::time)
            .max();
        let server_side = entries()
            .filter(|entry| entry.is_server_side_apply())
            .map(Ownership::time)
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

/// The managers' field sets, without any that client-side apply left behind before a move to server-side apply.
pub(super) fn current_field_sets<'a>(metadata: Node<'a>, field_managers: &[&str]) -> Vec<Node<'a>> {
    let has_moved = entries_of(metadata, field_managers).any(Ownership::is_server_side_apply);
    entries_of(metadata, field_managers)
        .filter(|&entry| !(has_moved && entry.is_client_side_apply()))
        .map(Ownership::set)
        .collect()
}
