//! The hand edits that one live object shows by itself, for `why` and `scan`.

use std::collections::HashMap;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::snapshot::Snapshot;
use crate::fields::declared::Declared;
use crate::git::compare::audit_history::AuditHistory;
use crate::git::compare::{Version, Versions};
use crate::git::rendering::Rendering;
use crate::gitops::argo::status::SyncStatus;
use crate::gitops::{self, APPLICATION, helm};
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

    async fn in_release_record(
        &self,
        snapshot: &Snapshot,
        object: &ObjectRef,
        release: &ObjectRef,
    ) -> Option<Value> {
        let records = self
            .cluster
            .release_records(&release.namespace, &release.name)
            .await
            .ok()?;
        let record = Some(records.latest).filter(|record| record.is_deployed)?;
        Rendering::new(record.objects, &record.namespace, &snapshot.cache.catalog)
            .as_applied(object)
            .cloned()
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
        let recorded = if manager.is(helm::RELEASE) {
            self.in_release_record(snapshot, object, manager).await
        } else {
            let metadata = Document::from_value(&live["metadata"]);
            Declared::of_manager(
                metadata.root(),
                &[gitops::field_manager_of(manager)],
                &loaded.policy.actors.tools,
            )
            .map(as_stored)
        };
        let versions = Versions {
            object,
            manager,
            live: &live,
            applied: &recorded.map_or(unknown.clone(), Version::Is),
            next: &unknown,
            may_hold_secrets: false,
            sync_status: self.statuses.get(manager).and_then(Option::as_ref),
            is_next_compared: false,
            history: &AuditHistory::default(),
            is_autoscaled: false,
            helm_method: None,
        };
        let drift = snapshot
            .evaluate(loaded, |evaluator| versions.compare(evaluator, None))
            .await;
        Some(
            drift
                .edits
                .into_iter()
                .filter(|edit| !edit.label.is_empty() && edit.may_be_open())
                .map(|edit| edit.label)
                .collect(),
        )
    }
}
