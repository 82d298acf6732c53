//! Keeps the reflector's catalog of kinds current.

use std::sync::Arc;
use std::time::Duration;

use super::Reflector;
use crate::audit::record::Phase;
use crate::cluster::{ApiError, Query, Watch, WatchEvent, built_in};
use crate::gitops::cache::WatchedKind;
use crate::gitops::ownership::GapReason;
use crate::k8s::api_resources::{ApiKind, Catalog, Scope};
use crate::k8s::object::CRD;
use crate::runtime::backoff::BackOff;
use crate::runtime::health::{Component, Condition};

const COMPONENT: &str = "discovery";
const INTERVAL: Duration = Duration::from_secs(30);
/// Used while a kind's removal is unconfirmed, and for hubs, where discovery also tests the connection.
const SHORT_INTERVAL: Duration = Duration::from_secs(8);
/// Discovery trails a new CRD by a moment, and CRDs come in bursts.
const DELAY_AFTER_CHANGE: Duration = Duration::from_millis(500);

impl Reflector {
    pub(super) async fn keep_discovering(&self) {
        let mut back_off = BackOff::default();
        let mut is_blind = false;
        loop {
            match self.cluster.read_catalog().await {
                Ok(mut catalog) => {
                    back_off.reset();
                    if std::mem::take(&mut is_blind) {
                        self.record_blindness(COMPONENT, Phase::End, "it has answered");
                    }
                    let unconfirmed = self.unconfirmed_removals(&catalog).await;
                    let interval = if self.is_hub() || !unconfirmed.is_empty() {
                        SHORT_INTERVAL
                    } else {
                        INTERVAL
                    };
                    catalog.kinds.extend(unconfirmed);
                    self.publish_catalog(catalog);
                    let request = tokio::time::timeout(interval, self.rediscover.notified());
                    if request.await.is_ok() {
                        tokio::time::sleep(DELAY_AFTER_CHANGE).await;
                    }
                }
                Err(setback) => {
                    self.report_discovery_error(&setback.error);
                    if !is_blind && self.is_overdue_to_start() {
                        is_blind = true;
                        self.record_blindness(COMPONENT, Phase::Begin, &setback.error.to_string());
                    }
                    tokio::time::sleep(setback.delay(&mut back_off)).await;
                }
            }
        }
    }

    /// Until discovery has answered there is no watch, so none can record that it is blind.
    fn is_overdue_to_start(&self) -> bool {
        self.catalog.borrow().is_none() && self.began.elapsed() >= self.cluster.timing().grace
    }

    fn publish_catalog(&self, catalog: Catalog) {
        let message = format!("{} kinds", catalog.kinds.len());
        self.health.report(Component::up(COMPONENT, message));
        if self.catalog.borrow().as_deref() == Some(&catalog) {
            return;
        }
        let catalog = Arc::new(catalog);
        if !self.is_hub() {
            self.cache.write().catalog = Arc::clone(&catalog);
        }
        self.catalog.send_replace(Some(catalog));
    }

    fn report_discovery_error(&self, error: &ApiError) {
        let fix = "check the network path to the API server, and the credentials";
        let before = self.report_down(COMPONENT.into(), error, fix);
        // The hub is now shown as down, so its lists must not count as current until they have been read again.
        if self.is_hub() && before == Some(Condition::Up) {
            self.cache
                .write()
                .set_hub_gaps(&self.hub, GapReason::WatchBroken);
            self.restart_watches.notify_waiters();
        }
    }

    /// Returns the watched kinds that `catalog` no longer has, but that may still exist.
    ///
    /// An API server that has just started leaves custom resources out of discovery, so a kind counts as removed only
    /// once its own URL answers 404.
    async fn unconfirmed_removals(&self, catalog: &Catalog) -> Vec<ApiKind> {
        let previous = self.catalog.borrow().clone().unwrap_or_default();
        let mut unconfirmed = Vec::new();
        for watched in WatchedKind::of_cluster(&self.hub) {
            // Several watches can share a kind.
            if let Some(api) = previous.get(watched.kind())
                && catalog.find(&api.group, &api.kind).is_none()
                && !unconfirmed.contains(api)
                && !self.is_removed(api).await
            {
                unconfirmed.push(api.clone());
            }
        }
        unconfirmed
    }

    async fn is_removed(&self, api: &ApiKind) -> bool {
        let probe = Query {
            name: Some("probe"),
            metadata_only: true,
            ..Query::default()
        };
        let outcome = self.cluster.list(api, probe, |_| {}).await;
        matches!(outcome, Err(ApiError::NotFound(_)))
    }

    /// Asks for discovery whenever a CRD changes. That only makes discovery prompt, so an error here is not a gap.
    pub(super) async fn watch_crds(&self) {
        let api = built_in(CRD.group, CRD.kind, Scope::Cluster);
        let query = Query {
            metadata_only: true,
            ..Query::default()
        };
        let mut watch = Watch::new(&self.cluster, &api, query);
        loop {
            let on_event = |event: WatchEvent<'_>| match event {
                WatchEvent::ListBegins | WatchEvent::Listed(_) => {}
                WatchEvent::ListEnds | WatchEvent::Applied(_) | WatchEvent::Deleted(_) => {
                    self.rediscover.notify_one();
                }
            };
            watch.run(on_event).await;
            self.rediscover.notify_one();
        }
    }
}
