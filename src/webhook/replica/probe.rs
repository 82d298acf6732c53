//! Proves that the API server reaches a replica. A firewall can stop that while every Pod is healthy, and a webhook
//! that fails open then lets each edit through in silence.
//!
//! The replica makes a dry run, which the API server sends to the Service as it would any review. The answer comes back
//! as a warning.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde_json::json;

use super::status_map::StatusMap;
use crate::audit::journal::Journal;
use crate::audit::record::{Body, Phase};
use crate::cluster::{Patch, built_in};
use crate::k8s::admission::{Request, Response};
use crate::k8s::api_resources::Scope;
use crate::runtime::health::{Component, Condition, Health};

const COMPONENT: &str = "reachability";
const ANSWER: &str = "the probe has reached handsoff";
const INTERVAL: Duration = Duration::from_secs(15);
const RETRY_DELAY: Duration = Duration::from_secs(2);
/// A new Service or certificate takes a moment to work.
const GRACE: Duration = Duration::from_secs(20);

pub(crate) fn router() -> axum::Router {
    let answer = async |body: Bytes| match Request::parse(&body) {
        Ok(request) => {
            let mut response = Response::allow(&request.uid);
            response.warnings = vec![ANSWER.into()];
            (
                [(header::CONTENT_TYPE, "application/json")],
                response.to_body(),
            )
                .into_response()
        }
        Err(_) => StatusCode::BAD_REQUEST.into_response(),
    };
    let limit = axum::extract::DefaultBodyLimit::max(MAX_REVIEW_BYTES);
    axum::Router::new().route("/probe", axum::routing::post(answer).layer(limit))
}

/// The review holds the status ConfigMap twice.
const MAX_REVIEW_BYTES: usize = 1 << 20;

pub(crate) struct Probe {
    /// The object of the dry run.
    pub map: StatusMap,
    pub health: Arc<Health>,
    pub journal: Arc<Journal>,
}

impl Probe {
    pub(crate) async fn run(self) {
        self.health.report(Component::new(
            COMPONENT,
            Condition::Provisioning,
            "not tried yet",
        ));
        let mut failing_since = None;
        loop {
            let mut delay = RETRY_DELAY;
            match self.is_answered().await {
                Some(true) => {
                    failing_since = None;
                    delay = INTERVAL;
                    self.report(Component::up(COMPONENT, "the API server reaches a replica"));
                }
                Some(false)
                    if failing_since.get_or_insert_with(Instant::now).elapsed() >= GRACE =>
                {
                    self.report(Component::down(
                        COMPONENT,
                        "the API server's calls reach no replica, so nothing is guarded",
                        "open the webhook's port to the control plane, or set hostNetwork; see docs/install.md",
                    ));
                }
                Some(false) => {}
                None => failing_since = None,
            }
            tokio::time::sleep(delay).await;
        }
    }

    /// Returns `None` if no answer can be expected, for a cause that another component reports.
    async fn is_answered(&self) -> Option<bool> {
        if !self.health.awaited().is_empty()
            || self.health.is_down(super::webhook_config::COMPONENT)
        {
            return None;
        }
        let StatusMap {
            cluster,
            namespace,
            name,
        } = &self.map;
        let api = built_in("", "ConfigMap", Scope::Namespaced);
        let warnings = cluster
            .dry_run_patch(&api, namespace, name, &Patch::Merge(json!({})))
            .await
            .ok()?;
        Some(warnings.iter().any(|warning| warning.contains(ANSWER)))
    }

    fn report(&self, component: Component) {
        let is_down = component.state == Condition::Down;
        let cause = component.message.clone();
        let was_down = self.health.report(component) == Some(Condition::Down);
        if is_down != was_down {
            let phase = if is_down { Phase::Begin } else { Phase::End };
            self.journal.append(Body::Blind {
                subject: COMPONENT.into(),
                phase,
                cause,
            });
        }
    }
}
