//! The hand edits that one live object shows by itself, for `why` and `scan`.

use std::collections::HashMap;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::snapshot::Snapshot;
use crate::fields::declared::Declared;
use crate::git::compare::audit_history::AuditHistory;
use crate::git::compare::{EditState, HandEdit, Version, Versions};
use crate::gitops::argo::status::SyncStatus;
use crate::gitops::{self, APPLICATION};
use crate::k8s::json::Document;
use crate::k8s::manifest::as_stored;
use crate::k8s::object::ObjectRef;
use crate::policy::file::LoadedPolicy;

pub(crate) struct OpenEdits {
    cluster: Cluster,
    /// `None` for an Application that cannot be read.
    statuses: HashMap<ObjectRef, Option<SyncStatus>>,
}

impl OpenEdits {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            statuses: HashMap::new(),
        }
    }

    async fn read(&self, snapshot: &Snapshot, object: &ObjectRef) -> Option<Value> {
        let api = snapshot
            .cache
            .catalog
            .find(&object.group, &object.kind)
            .filter(|_| object.hub.is_empty())?;
        self.cluster
            .get(api, &object.namespace, &object.name)
            .await
            .ok()?
            .root()
            .to_value()
    }

    /// The labels of the fields whose edits may be open. Returns `None` if the object cannot be read.
    pub(crate) async fn open_fields(
        &mut self,
        snapshot: &Snapshot,
        loaded: &LoadedPolicy,
        object: &ObjectRef,
        manager: &ObjectRef,
    ) -> Option<Vec<String>> {
        let live = self.read(snapshot, object).await?;
        if manager.is(APPLICATION) && !self.statuses.contains_key(manager) {
            let status = self
                .read(snapshot, manager)
                .await
                .as_ref()
                .map(SyncStatus::read);
            self.statuses.insert(manager.clone(), status);
        }
        let unknown = Version::Unknown("it was not rendered".into());
        let field_manager = gitops::kind_of(manager)?.field_manager();
        let recorded = Declared::of_manager(
            Document::from_value(&live["metadata"]).root(),
            &[field_manager],
            &loaded.policy.actors.tools,
        );
        let versions = Versions {
            object,
            manager,
            live: &live,
            applied: &recorded.map(as_stored).map_or(unknown.clone(), Version::Is),
            next: &unknown,
            may_hold_secrets: false,
            sync_status: self.statuses.get(manager).and_then(Option::as_ref),
            is_next_compared: false,
            history: &AuditHistory::default(),
            is_autoscaled: false,
        };
        let drift = snapshot
            .evaluate(loaded, |evaluator| versions.compare(evaluator, None))
            .await;
        // A scale that nobody is noted for may as well be an autoscaler's.
        let may_be_open = |edit: &HandEdit| {
            edit.state == EditState::Open
                || (edit.state == EditState::Unknown && edit.tool.is_some())
        };
        Some(
            drift
                .edits
                .into_iter()
                .filter(|edit| !edit.label.is_empty() && may_be_open(edit))
                .map(|edit| edit.label)
                .collect(),
        )
    }
}
