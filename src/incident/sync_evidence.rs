//! What managers' statuses say about whether Git has an edit.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::gitops::APPLICATION;
use crate::gitops::argo::status::SyncStatus;
use crate::gitops::pause::progress::{refreshed_at, revisions_of};
use crate::k8s::json::hash::{canonical, sha256};
use crate::k8s::object::{ObjectRef, SECRET};

/// How the covered objects compare with Git. The order is that of how little they allow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Likeness {
    #[default]
    Same,
    /// Argo CD cannot compare at present.
    Failing,
    /// A suspended Flux does not compare.
    Uncompared,
    Different,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ManagersVerdict {
    pub likeness: Likeness,
    /// When the least recent of the Applications last read Git.
    pub time: Option<Timestamp>,
    pub revisions: Vec<String>,
    /// Changes whenever a revision or a source's parameters do.
    pub fingerprint: String,
    /// The covered objects that the last syncs applied, each with when its sync began.
    pub synced: Vec<(ObjectRef, Timestamp)>,
}

impl ManagersVerdict {
    /// `is_covered` is asked about a member and its manager.
    pub(crate) fn of<'a>(
        managers: impl IntoIterator<Item = (&'a ObjectRef, &'a Value)>,
        is_covered: impl Fn(&ObjectRef, &ObjectRef) -> bool,
    ) -> Self {
        let mut all = Self::default();
        let mut sources = Vec::new();
        for (manager, object) in managers.into_iter().filter(|(_, object)| !object.is_null()) {
            if !manager.is(APPLICATION) {
                all.likeness = all.likeness.max(Likeness::Uncompared);
                continue;
            }
            let sync = &object["status"]["sync"];
            let status = SyncStatus::read(object);
            let likeness = if status.compared_at.is_none() {
                Likeness::Failing
            } else if status
                .differing
                .iter()
                .any(|member| is_covered(member, manager))
            {
                Likeness::Different
            } else {
                Likeness::Same
            };
            if let Some(time) = status.last_sync_began {
                let covered = status
                    .synced
                    .into_iter()
                    .filter(|member| is_covered(member, manager));
                all.synced.extend(covered.map(|member| (member, time)));
            }
            all.likeness = all.likeness.max(likeness);
            all.time = all.time.into_iter().chain([refreshed_at(object)]).min();
            all.revisions.extend(revisions_of(sync).map(str::to_owned));
            sources.push(&sync["comparedTo"]);
        }
        all.fingerprint = sha256(&canonical(&json!([all.revisions, sources])))[..16].into();
        all
    }
}

/// Stays the same for as long as nobody changes what the object declares. A Secret's values take no part in it.
pub(crate) fn baseline(reference: &ObjectRef, mut object: Value) -> String {
    let metadata = object["metadata"].take();
    if reference.is(SECRET) {
        return sha256(&canonical(&[
            &metadata["uid"],
            &metadata["resourceVersion"],
        ]));
    }
    let mut annotations = metadata["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    annotations.remove("deployment.kubernetes.io/revision");
    object["status"] = Value::Null;
    sha256(&canonical(&json!([
        metadata["uid"],
        metadata["labels"],
        annotations,
        object
    ])))
}
