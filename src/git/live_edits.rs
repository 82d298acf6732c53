//! Finds the hand edits that stand on one live object. `drift`, `why` and `scan` share it.

use std::collections::{HashMap, HashSet};

use anyhow::Context;

use super::compare::{self, Drift, Evidence, Rendered, SyncStatus, Trail, scaling};
use crate::cluster::snapshot::Snapshot;
use crate::cluster::{Cluster, Query};
use crate::k8s::json::{Document, Node};
use crate::k8s::object::ObjectRef;
use crate::policy::file::LoadedPolicy;

pub(crate) struct Finder {
    cluster: Cluster,
    pub trail: Trail,
    /// `None` for a manager that cannot be read.
    progress: HashMap<ObjectRef, Option<SyncStatus>>,
    /// By namespace.
    autoscaled: HashMap<String, HashSet<ObjectRef>>,
}

impl Finder {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self {
            cluster,
            trail: Trail::default(),
            progress: HashMap::new(),
            autoscaled: HashMap::new(),
        }
    }

    pub(super) async fn fetch(
        &self,
        snapshot: &Snapshot,
        object: &ObjectRef,
    ) -> anyhow::Result<Document<'static>> {
        anyhow::ensure!(object.hub.is_empty(), "{object} is on a hub");
        let api = snapshot.cache.catalog.find(&object.group, &object.kind);
        let api = api.with_context(|| format!("the server has no kind {}", object.kind))?;
        Ok(self
            .cluster
            .get(api, &object.namespace, &object.name)
            .await?)
    }

    pub(super) async fn progress_of(
        &mut self,
        snapshot: &Snapshot,
        manager: &ObjectRef,
    ) -> Option<&SyncStatus> {
        if !self.progress.contains_key(manager) {
            let read = self
                .fetch(snapshot, manager)
                .await
                .ok()
                .map(|document| SyncStatus::read(document.root()));
            self.progress.insert(manager.clone(), read);
        }
        self.progress.get(manager)?.as_ref()
    }

    async fn is_autoscaled(&mut self, snapshot: &Snapshot, object: &ObjectRef) -> bool {
        let kind = scaling::AUTOSCALER;
        if !self.autoscaled.contains_key(&object.namespace)
            && let Some(api) = snapshot.cache.catalog.find(kind.group, kind.kind)
        {
            let targets = self.autoscaled.entry(object.namespace.clone()).or_default();
            let query = Query {
                namespace: &object.namespace,
                ..Query::default()
            };
            let add = |autoscaler: Node<'_>| targets.extend([scaling::target_of(autoscaler)]);
            // If they cannot be read, the scaling is listed, and as `unknown`.
            self.cluster.list(api, query, add).await.ok();
        }
        self.autoscaled
            .get(&object.namespace)
            .is_some_and(|targets| targets.contains(object))
    }

    pub(super) async fn find(
        &mut self,
        snapshot: &Snapshot,
        loaded: &LoadedPolicy,
        live: Node<'_>,
        manager: &ObjectRef,
        rendered: Option<&Rendered>,
    ) -> Drift {
        let object = ObjectRef::of(live);
        let is_autoscaled =
            scaling::is_scaled_unseen(&object, live) && self.is_autoscaled(snapshot, &object).await;
        self.progress_of(snapshot, manager).await;
        let progress = self.progress.get(manager).and_then(Option::as_ref);
        let evidence = Evidence {
            object: &object,
            is_autoscaled,
            live,
            manager,
            progress,
            rendered,
            trail: &self.trail,
        };
        snapshot
            .evaluate(loaded, |evaluator| compare::find(evaluator, &evidence))
            .await
    }

    /// The labels of the fields whose edits may be open. Returns `None` if the object cannot be read.
    pub(crate) async fn open_fields(
        &mut self,
        snapshot: &Snapshot,
        loaded: &LoadedPolicy,
        object: &ObjectRef,
        manager: &ObjectRef,
    ) -> Option<Vec<String>> {
        let live = self.fetch(snapshot, object).await.ok()?;
        let edits = self
            .find(snapshot, loaded, live.root(), manager, None)
            .await
            .edits
            .into_iter();
        Some(
            edits
                .filter(|edit| edit.state != compare::State::InGit)
                .map(|edit| edit.label)
                .collect(),
        )
    }
}
