//! What the way back reads from the cluster, and tries there in dry runs, with the caller's own rights.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use serde_json::Value;

use super::compare::scaling;
use crate::cluster::helm_records::{RecordError, ReleaseRecords};
use crate::cluster::snapshot::Snapshot;
use crate::cluster::{ApiError, Cluster, Patch, Query};
use crate::decision::Evaluator;
use crate::fields::writers::HANDSOFF;
use crate::gitops;
use crate::gitops::cache::{Cache, WatchedKind};

use crate::gitops::source_settings::{Related, Surroundings};
use crate::k8s::api_resources::ApiKind;
use crate::k8s::json::{Document, Node};
use crate::k8s::manifest::{reference, text_of};
use crate::k8s::object::ObjectRef;
use crate::policy::file::LoadedPolicy;

pub(super) const READS_AT_ONCE: usize = 16;

pub(crate) struct ClusterReader {
    pub runtime: tokio::runtime::Handle,
    pub cluster: Cluster,
    pub loaded: LoadedPolicy,
    pub snapshot: Snapshot,
    /// Sources, ConfigMaps and Secrets, which many managers share.
    related: RefCell<HashMap<ObjectRef, Related>>,
    /// By namespace. It is `None` where the autoscalers cannot be listed.
    autoscaled: RefCell<HashMap<String, Option<HashSet<ObjectRef>>>>,
}

pub(super) fn is_our_denial(error: &ApiError) -> bool {
    matches!(error, ApiError::Forbidden(message) if message.contains("admission webhook") && message.contains("handsoff"))
}

impl ClusterReader {
    pub(super) fn new(
        runtime: tokio::runtime::Handle,
        cluster: Cluster,
        loaded: LoadedPolicy,
        snapshot: Snapshot,
    ) -> Self {
        Self {
            runtime,
            cluster,
            loaded,
            snapshot,
            related: RefCell::default(),
            autoscaled: RefCell::default(),
        }
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.snapshot.cache
    }

    pub(super) fn evaluate<T>(&self, core: impl Fn(Evaluator<'_>) -> T) -> T {
        self.runtime
            .block_on(self.snapshot.evaluate(&self.loaded, core))
    }

    /// The API of the object's kind, in the version that `api_version` names if it names one.
    pub(super) fn api(&self, object: &ObjectRef, api_version: &str) -> Result<ApiKind, ApiError> {
        let catalog = &self.cache().catalog;
        let mut api = match catalog.find(&object.group, &object.kind) {
            _ if !object.hub.is_empty() => {
                return Err(ApiError::Forbidden(format!(
                    "{object} is not read from here"
                )));
            }
            Some(api) => api.clone(),
            None if catalog.is_partial(&object.group) => {
                return Err(ApiError::Refused(
                    503,
                    format!("it does not serve {} now", object.group),
                ));
            }
            None => {
                return Err(ApiError::NotFound(format!(
                    "the server has no kind {}",
                    object.kind
                )));
            }
        };
        let version = api_version
            .rsplit('/')
            .next()
            .filter(|version| version.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        api.version = version
            .filter(|version| !version.is_empty())
            .map_or(api.version, str::to_owned);
        Ok(api)
    }

    async fn read(&self, object: &ObjectRef, api_version: &str) -> Result<Option<Value>, ApiError> {
        let read = async {
            self.cluster
                .get(
                    &self.api(object, api_version)?,
                    &object.namespace,
                    &object.name,
                )
                .await
        };
        match read.await {
            Err(ApiError::NotFound(_)) => Ok(None),
            document => Ok(Some(document?.root().to_value_with_fidelity().0)),
        }
    }

    pub(crate) fn get(&self, object: &ObjectRef) -> Result<Option<Value>, ApiError> {
        self.runtime.block_on(self.read(object, ""))
    }

    pub(super) fn get_many(&self, objects: &[ObjectRef]) -> Vec<Result<Option<Value>, ApiError>> {
        let reads = futures::stream::iter(objects).map(|object| self.read(object, ""));
        self.runtime
            .block_on(reads.buffered(READS_AT_ONCE).collect())
    }

    /// The same object in the API version of a manifest, whose fields may lie elsewhere.
    pub(super) fn in_version_of(&self, live: Value, manifest: &Value) -> Value {
        let version = text_of(&manifest["apiVersion"]);
        if version.is_empty() || live["apiVersion"] == version {
            return live;
        }
        self.runtime
            .block_on(self.read(&reference(&live), version))
            .ok()
            .flatten()
            .unwrap_or(live)
    }

    /// Turns `live` into `target`. With `dry_run`, it only returns what the API server would store.
    pub(super) fn update(
        &self,
        live: &Value,
        target: &Value,
        dry_run: bool,
    ) -> Result<Value, ApiError> {
        let object = reference(live);
        let mut patch = json_patch::diff(live, target);
        // The version makes the patch fail if the object has changed since it was read.
        let version = serde_json::json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]});
        patch
            .0
            .extend(serde_json::from_value(version).ok().filter(|_| !dry_run));
        let api = self.api(&object, text_of(&live["apiVersion"]))?;
        let stored = self.runtime.block_on(self.cluster.patch_as(
            HANDSOFF,
            &api,
            &object,
            &Patch::Json(patch),
            dry_run,
        ))?;
        Ok(stored.root().to_value_with_fidelity().0)
    }

    pub(super) fn try_out(&self, live: &Value, patch: &Patch<Value>) -> Result<Value, ApiError> {
        let object = reference(live);
        let api = self.api(&object, text_of(&live["apiVersion"]))?;
        Ok(self
            .runtime
            .block_on(self.cluster.try_out(&api, &object, patch))?
            .root()
            .to_value_with_fidelity()
            .0)
    }

    /// Returns `None` if the autoscalers cannot be listed.
    pub(super) fn is_autoscaled(&self, object: &ObjectRef) -> Option<bool> {
        let list = || {
            let api = self.cache().catalog.get(scaling::AUTOSCALER)?;
            let mut targets = HashSet::new();
            let query = Query {
                namespace: &object.namespace,
                ..Query::default()
            };
            let add = |autoscaler: Node<'_>| targets.extend([scaling::target_of(autoscaler)]);
            self.runtime
                .block_on(self.cluster.list(api, query, add))
                .ok()
                .map(|()| targets)
        };
        let mut known = self.autoscaled.borrow_mut();
        Some(
            known
                .entry(object.namespace.clone())
                .or_insert_with(list)
                .as_ref()?
                .contains(object),
        )
    }

    /// What the manager lists now, which may be less than when the snapshot was taken.
    pub(super) fn members_now(&self, manager: &ObjectRef) -> Option<HashSet<ObjectRef>> {
        let mut cache = Cache::default();
        cache.catalog = Arc::clone(&self.cache().catalog);
        if let Some(live) = self.get(manager).ok()? {
            cache.upsert(
                WatchedKind::of(manager)?
                    .digest(Document::from_value(&live).root(), &self.loaded.settings),
            );
        }
        Some(
            cache
                .index
                .managers()
                .flat_map(|manager| cache.members_of(manager))
                .map(|(member, _)| member)
                .collect(),
        )
    }

    pub(super) fn release_records(
        &self,
        namespace: &str,
        release: &str,
    ) -> Result<ReleaseRecords, RecordError> {
        self.runtime
            .block_on(self.cluster.release_records(namespace, release))
    }
}

impl Surroundings for ClusterReader {
    fn related(&self, object: &ObjectRef) -> Related {
        let read = || match self.get(object) {
            Ok(Some(found)) => Related::Found(found),
            Ok(None) => Related::Missing,
            Err(_) => Related::Unreadable,
        };
        if gitops::kind_of(object).is_some() {
            return read();
        }
        self.related
            .borrow_mut()
            .entry(object.clone())
            .or_insert_with(read)
            .clone()
    }

    fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String) {
        self.cache().origin_of(source)
    }
}
