//! What a manager's status says about how far it has come with Git.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;

pub(crate) struct SyncStatus {
    /// Whether Argo CD's last comparison worked.
    has_compared: bool,
    /// The members that Argo CD does not call Synced.
    differing: HashSet<ObjectRef>,
    /// When Flux first applied its latest revision, if there was one before that.
    latest_revision: Option<Timestamp>,
}

impl SyncStatus {
    pub(crate) fn read(manager: Node<'_>) -> Self {
        let status = manager.get("status");
        let differing = status
            .get("resources")
            .items()
            .filter(|entry| entry.get("status").text() == "OutOfSync");
        let reference = |entry: Node<'_>| {
            let [group, kind, namespace, name] =
                ["group", "kind", "namespace", "name"].map(|field| entry.get(field).text());
            ObjectRef::new(&group, &kind, &namespace, &name)
        };
        let times = status.get("history").items().filter_map(|entry| {
            let time = entry
                .get("firstReconciled")
                .string()
                .or(entry.get("lastDeployed").string());
            time?.parse::<Timestamp>().ok()
        });
        let times: Vec<_> = times.collect();
        Self {
            has_compared: matches!(&*status.at("sync.status").text(), "Synced" | "OutOfSync"),
            differing: differing.map(reference).collect(),
            latest_revision: times.iter().copied().max().filter(|_| times.len() > 1),
        }
    }

    pub(crate) fn differs(&self, object: &ObjectRef) -> bool {
        self.differing.contains(object)
    }

    pub(crate) fn is_synced(&self, object: &ObjectRef) -> bool {
        self.has_compared && !self.differs(object)
    }

    /// An edit without a time may be older than any revision. Times have whole seconds, so a tie counts as later.
    pub(crate) fn has_new_revision_since(&self, edit: Option<Timestamp>) -> bool {
        self.latest_revision.is_some_and(|revision| {
            edit.is_none_or(|edit| revision.as_second() >= edit.as_second())
        })
    }
}
