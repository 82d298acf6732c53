//! Reads and writes the managers that an incident is about.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use serde_json::Value;

use super::Controller;
use crate::api::unlock::Unlock;
use crate::cluster::{ApiError, Patch};
use crate::gitops::APPLICATION;
use crate::gitops::cache::Cache;
use crate::gitops::live::{Live, Unread};
use crate::gitops::pause::mark::Mark;
use crate::gitops::pause::plan::{self, Pauser, Plan};
use crate::incident::covered_members;
use crate::k8s::object::ObjectRef;

impl Controller {
    pub(super) async fn with_live<T>(
        &self,
        live: &mut Live,
        core: impl Fn(&Cache, &Live) -> Result<T, Unread>,
    ) -> Result<T, ApiError> {
        self.cluster
            .with_live(|| self.reflector.cache(), live, core)
            .await
    }

    /// It is null if it does not exist.
    pub(super) async fn read(
        &self,
        object: &ObjectRef,
        live: &mut Live,
    ) -> Result<Value, ApiError> {
        self.with_live(live, |_, live| live.get(object).cloned())
            .await
    }

    pub(super) async fn write(
        &self,
        object: &ObjectRef,
        patch: Value,
        live: &mut Live,
    ) -> Result<(), ApiError> {
        let api = self
            .reflector
            .cache()
            .catalog
            .find(&object.group, &object.kind)
            .cloned();
        let api = api
            .ok_or_else(|| ApiError::NotFound(format!("the server has no kind {}", object.kind)))?;
        // After a failure the object is read again.
        live.0.remove(object);
        let written = self
            .cluster
            .patch(&api, &object.namespace, &object.name, &Patch::Merge(patch))
            .await?;
        live.0.insert(
            object.clone(),
            written.root().to_value().unwrap_or_default(),
        );
        Ok(())
    }

    /// The marks on managers and projects. What was read or written in this pass is newer than the cache.
    pub(super) fn marks(&self, live: &Live) -> BTreeMap<ObjectRef, Mark> {
        let cache = self.reflector.cache();
        let cached = cache
            .pause_marks()
            .filter(|(object, _)| !live.0.contains_key(object));
        let read = live
            .0
            .iter()
            .filter_map(|(object, value)| Some((object.clone(), Mark::of(value)?)));
        cached
            .map(|(object, mark)| (object.clone(), mark.clone()))
            .chain(read)
            .collect()
    }

    /// In words. A project that has a window is not paused itself.
    pub(super) fn paused_managers(&self, live: &Live) -> Vec<String> {
        let mut names = Vec::new();
        for (object, mark) in self.marks(live) {
            let applications = mark.applications();
            names.extend(applications.is_empty().then(|| object.to_string()));
            let in_window = |name| {
                format!(
                    "{} (by a sync window)",
                    APPLICATION.named(&object.namespace, name)
                )
            };
            names.extend(applications.into_iter().map(in_window));
        }
        names
    }

    /// The managers of the covered objects, and those that the pause of this UID held before and that may list nothing at
    /// present.
    pub(super) fn managers_of(
        &self,
        unlock: &Unlock,
        pause: &str,
        live: &Live,
    ) -> BTreeSet<ObjectRef> {
        let covered = unlock.coverage().map(|coverage| {
            covered_members(
                &self.reflector.cache(),
                &unlock.reference.namespace,
                coverage,
            )
        });
        let holders = self.marks(live).into_values().flat_map(|mark| mark.holders);
        let held = holders
            .filter(|holder| holder.pause == pause)
            .map(|holder| holder.manager);
        covered
            .unwrap_or_default()
            .into_keys()
            .chain(held)
            .collect()
    }

    pub(super) async fn plan(
        &self,
        manager: &ObjectRef,
        live: &mut Live,
    ) -> Result<Plan, ApiError> {
        let has_auto_sync_switch = !self.lacks_auto_sync_switch.load(Ordering::Relaxed);
        let plan = |cache: &Cache, live: &Live| {
            plan::plan(
                cache,
                Pauser::Controller {
                    live,
                    has_auto_sync_switch,
                },
                manager,
            )
        };
        self.with_live(live, plan).await
    }
}
