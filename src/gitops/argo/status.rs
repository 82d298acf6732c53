//! What an Application's status says about its syncs, and about its last comparison.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

use crate::k8s::manifest::{items_of, text_of};
use crate::k8s::object::ObjectRef;

fn reference(entry: &Value) -> ObjectRef {
    let [group, kind, namespace, name] =
        ["group", "kind", "namespace", "name"].map(|field| text_of(&entry[field]));
    ObjectRef::new(group, kind, namespace, name)
}

fn with_status(entries: &Value, status: &str) -> BTreeSet<ObjectRef> {
    items_of(entries)
        .iter()
        .filter(|entry| entry["status"] == status)
        .map(reference)
        .collect()
}

/// The syncs whose results may be in the cluster, the latest first, each with the objects that it reached if not all. The
/// history lacks a sync that failed, is still running, or healed only some objects.
pub(super) fn applied_syncs(status: &Value) -> Vec<(&Value, Option<BTreeSet<ObjectRef>>)> {
    let operation = &status["operationState"];
    let reached = with_status(&operation["syncResult"]["resources"], "Synced");
    let is_real = !reached.is_empty() && operation["operation"]["sync"]["dryRun"] != true;
    let last = is_real.then_some((&operation["syncResult"], Some(reached)));
    last.into_iter()
        .chain(
            items_of(&status["history"])
                .last()
                .map(|entry| (entry, None)),
        )
        .collect()
}

/// Argo CD's own comparison of an Application's members with Git.
#[derive(Debug, Default)]
pub(crate) struct SyncStatus {
    /// When it last read Git and compared. It is `None` while that fails.
    pub compared_at: Option<Timestamp>,
    /// The members that it would change.
    pub differing: BTreeSet<ObjectRef>,
    /// The members that its last sync applied.
    pub synced: BTreeSet<ObjectRef>,
    /// `None` if that was a dry run.
    pub last_sync_began: Option<Timestamp>,
}

impl SyncStatus {
    pub(crate) fn read(application: &Value) -> Self {
        let status = &application["status"];
        let has_compared = matches!(text_of(&status["sync"]["status"]), "Synced" | "OutOfSync");
        Self {
            compared_at: text_of(&status["reconciledAt"])
                .parse()
                .ok()
                .filter(|_| has_compared),
            last_sync_began: text_of(&status["operationState"]["startedAt"])
                .parse()
                .ok()
                .filter(|_| status["operationState"]["operation"]["sync"]["dryRun"] != true),
            differing: with_status(&status["resources"], "OutOfSync"),
            synced: with_status(
                &status["operationState"]["syncResult"]["resources"],
                "Synced",
            ),
        }
    }

    /// Times have whole seconds, so a tie does not count.
    pub(crate) fn has_compared_since(&self, time: Option<Timestamp>) -> bool {
        self.compared_at
            .zip(time)
            .is_some_and(|(compared, time)| compared.as_second() > time.as_second())
    }
}
