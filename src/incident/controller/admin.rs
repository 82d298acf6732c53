//! The controller's admin port: `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use jiff::Timestamp;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Controller;
use crate::api::pause::Phase;
use crate::api::unlock::Unlock;
use crate::cluster::own_resources::OwnResources;
use crate::runtime::admin::{Gauges, OPEN_METRICS, gauge_value, liveness, readiness, registered};
use crate::text::word;

/// Only the leader counts. A replica that stands by reports zeros.
pub(crate) struct ControllerMetrics {
    registry: Registry,
    unlocks: Gauge,
    requests: Gauge,
    pauses: Gauges,
    leader: Gauge,
}

impl Default for ControllerMetrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("handsoff");
        let mut gauge = |name, help| registered(&mut registry, name, help, Gauge::default());
        Self {
            unlocks: gauge("unlocks_open", "Unlocks that are in force"),
            requests: gauge("unlock_requests_pending", "Requests that wait for approval"),
            leader: gauge("controller_leader", "1 on the replica that leads"),
            pauses: registered(
                &mut registry,
                "pauses",
                "Pauses that are not over, by phase",
                Gauges::default(),
            ),
            registry,
        }
    }
}

impl ControllerMetrics {
    pub(super) fn observe(&self, incidents: &OwnResources, is_open: impl Fn(&Unlock) -> bool) {
        let open = incidents
            .unlocks
            .iter()
            .filter(|listed| is_open(&listed.unlock));
        self.unlocks.set(gauge_value(open.count()));
        let pending = incidents
            .requests
            .iter()
            .filter(|listed| listed.unlock.is_pending(Timestamp::now()));
        self.requests.set(gauge_value(pending.count()));
        for phase in Phase::ACTIVE {
            let pauses = incidents
                .pauses
                .iter()
                .filter(|pause| pause.status.phase == phase);
            let labels = vec![("phase", word(phase).to_lowercase())];
            self.pauses
                .get_or_create(&labels)
                .set(gauge_value(pauses.count()));
        }
    }
}

pub(crate) fn router(controller: Arc<Controller>) -> axum::Router {
    type Shared = State<Arc<Controller>>;
    let metrics = async |State(controller): Shared| {
        controller
            .metrics
            .leader
            .set(controller.lease.is_held().into());
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &controller.metrics.registry);
        ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
    };
    axum::Router::new()
        .route(
            "/healthz",
            get(async |State(controller): Shared| liveness(&controller.health)),
        )
        .route(
            "/readyz",
            get(async |State(controller): Shared| readiness(&controller.health)),
        )
        .route("/metrics", get(metrics))
        .with_state(controller)
}
