//! `handsoff controller`: opens approved requests, and pauses and resumes managers.
//!
//! Each pass starts from what the API server has, and every write is safe to repeat. So a kill at any step loses nothing.

pub(crate) mod admin;
mod events;
pub(crate) mod lease;
mod managers;
mod observing;
mod pausing;
mod resuming;
mod unlocks;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Notify;

use self::admin::ControllerMetrics;
use self::lease::Lease;
use crate::api::unlock::Resource;
use crate::cluster::own_resources::{OwnResources, apis};
use crate::cluster::{ApiError, Cluster, Query, Watch};
use crate::gitops::live::Live;
use crate::k8s::api_resources::ApiKind;
use crate::runtime::health::{Component, Health};
use crate::runtime::tasks::Tasks;
use crate::watches::policy::PolicyFile;
use crate::watches::reflector::Reflector;

/// The time between passes while something is about to change, while an incident merely lasts, and with none.
const HURRIED: Duration = Duration::from_millis(400);
const ACTIVE: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_mins(1);
const COMPONENT: &str = "incidents";

pub(crate) struct Controller {
    pub cluster: Cluster,
    pub policy: Arc<PolicyFile>,
    pub reflector: Arc<Reflector>,
    pub health: Arc<Health>,
    pub lease: Arc<Lease>,
    pub metrics: ControllerMetrics,
    /// Set once the API server has dropped `automated.enabled` from an Application, as it does before Argo CD 3.1.
    pub lacks_auto_sync_switch: AtomicBool,
}

impl Controller {
    pub(crate) fn spawn(self: &Arc<Self>, tasks: &Tasks) {
        let changed = Arc::new(Notify::new());
        for api in Resource::ALL.into_iter().flat_map(apis) {
            tasks.spawn(
                "incident-watch",
                notify_of_changes(self.cluster.clone(), api, Arc::clone(&changed)),
            );
        }
        tasks.spawn(COMPONENT, Arc::clone(self).run(changed));
    }

    async fn run(self: Arc<Self>, changed: Arc<Notify>) {
        loop {
            if !self.lease.is_held() || !self.health.awaited().is_empty() {
                self.metrics.observe(&OwnResources::default(), |_| false);
                tokio::time::sleep(HURRIED).await;
                continue;
            }
            let interval = match self.pass().await {
                Ok(interval) => {
                    self.health.report(Component::up(COMPONENT, "leading"));
                    interval
                }
                Err(ApiError::Conflict(_)) => HURRIED,
                Err(error) => {
                    let fix =
                        "it is retried; check the controller's RBAC, and that the CRDs are current";
                    self.health
                        .report(Component::degraded(COMPONENT, error.to_string(), fix));
                    ACTIVE
                }
            };
            let _ = tokio::time::timeout(interval, changed.notified()).await;
        }
    }

    /// One incident's error does not hold up the others. Returns how soon the next pass is due.
    async fn pass(&self) -> Result<Duration, ApiError> {
        let incidents = OwnResources::read(&self.cluster, "").await?;
        // A pause that could not be listed would look ended, and its manager would be resumed.
        if let Some(error) = incidents.forbidden {
            return Err(error);
        }
        let loaded = self.policy.current.load_full();
        let (policy, now) = (&loaded.policy.unlock, Timestamp::now());
        self.metrics
            .observe(&incidents, |unlock| policy.honours(unlock, now));

        let (mut result, mut live) = (Ok(()), Live::default());
        for request in &incidents.requests {
            result = result.and(
                self.settle_request(request, &incidents.unlocks, &mut live)
                    .await,
            );
        }
        for unlock in &incidents.unlocks {
            result = result.and(self.announce_unlock(unlock, policy, now).await);
        }
        let mut is_hurried = false;
        for pause in &incidents.pauses {
            let mut unlocks = incidents.unlocks.iter().map(|listed| &listed.unlock);
            let is_open = unlocks
                .any(|unlock| unlock.uid == pause.spec.unlock.uid && policy.honours(unlock, now));
            let status = self.advance(pause, is_open, &mut live).await;
            result = result.and(self.keep_notes(pause, &incidents).await);
            is_hurried |= status.as_ref().is_ok_and(pausing::is_passing);
            result = result.and(status.map(drop));
        }
        result = result.and(self.release_orphans(&incidents.pauses, &mut live).await);
        let paused = self.paused_managers(&live);
        let is_active = !paused.is_empty()
            || incidents
                .pauses
                .iter()
                .any(|pause| !pause.status.phase.is_over())
            || incidents.unlocks.len() + incidents.requests.len() > 0;
        self.lease.note_paused(&paused);
        result.map(|()| match (is_hurried, is_active) {
            (true, _) => HURRIED,
            (false, true) => ACTIVE,
            (false, false) => IDLE,
        })
    }
}

async fn notify_of_changes(cluster: Cluster, api: ApiKind, changed: Arc<Notify>) {
    let mut watch = Watch::new(&cluster, &api, Query::default());
    loop {
        // The pass that follows meets the same error, and reports it.
        watch.run(|_| changed.notify_one()).await;
        changed.notify_one();
    }
}
