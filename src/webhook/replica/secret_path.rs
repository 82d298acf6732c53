//! Keeps a secret path in the webhook configuration, and changes it often. The API server quotes it to whoever's call has
//! failed.
//!
//! The configuration is the only place that holds it, and each patch names the version that it read, so replicas may race.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use prometheus_client::metrics::counter::Counter;
use serde_json::json;

use super::status_map::StatusMap;
use crate::cluster::installation::webhook_configurations;
use crate::cluster::{ApiError, Cluster, Patch};
use crate::k8s::json::Node;
use crate::k8s::json::hash::sha256;
use crate::runtime::health::{Component, Health};
use crate::webhook::callers::{Callers, SECRET_PREFIX};

pub(crate) const COMPONENT: &str = "callers";
/// Whoever owns the configuration says with this that the path is ours to write.
const ANNOTATION: &str = "handsoff.dev/secret-path";
/// The only path that version 0.1.0 serves.
const FIXED_PATH: &str = "/validate";
const LIFETIME: SignedDuration = SignedDuration::from_mins(5);
const TICK: Duration = Duration::from_secs(10);
/// Any caller can set a round off.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(200);

/// The entries that send reviews, as against the probe's.
pub(super) fn is_guard(name: &str) -> bool {
    name.ends_with("guard.handsoff.dev")
}

fn guards(configuration: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    configuration
        .get("webhooks")
        .items()
        .filter(|webhook| is_guard(&webhook.get("name").text()))
}

fn paths_in(configuration: Node<'_>) -> Vec<String> {
    let path = |webhook: Node<'_>| match webhook.at("clientConfig.service.path").string() {
        Some(path) => path.into(),
        None => webhook
            .at("clientConfig.url")
            .text()
            .parse::<axum::http::Uri>()
            .unwrap_or_default()
            .path()
            .to_owned(),
    };
    configuration.get("webhooks").items().map(path).collect()
}

/// A replica that is starting gives the path that it finds no grace, since that one is the likeliest to be known.
pub(super) fn follow(callers: &Callers, health: &Health, configuration: Node<'_>) {
    if !health.awaited().iter().any(|name| name == COMPONENT) {
        callers.register(&paths_in(configuration), Instant::now());
    }
}

fn made_at(path: &str) -> Option<Timestamp> {
    let (second, _) = path.strip_prefix(SECRET_PREFIX)?.split_once('-')?;
    Timestamp::from_second(second.parse().ok()?).ok()
}

fn new_path() -> Option<String> {
    let mut random = [0; 32];
    aws_lc_rs::rand::fill(&mut random).ok()?;
    Some(format!(
        "{SECRET_PREFIX}{}-{:.32}",
        Timestamp::now().as_second(),
        sha256(&random)
    ))
}

pub(crate) struct SecretPath {
    pub cluster: Cluster,
    pub registration: String,
    pub status_map: Option<StatusMap>,
    pub callers: Arc<Callers>,
    pub health: Arc<Health>,
    /// The decisions that the API server did not wait for.
    pub late: Counter,
}

impl SecretPath {
    pub(crate) async fn run(self) {
        // Calls may have failed while no replica ran, so the first round changes the path too.
        let mut late_at_last_change = None;
        loop {
            let late = self.late.get();
            match self.reconcile(late_at_last_change != Some(late)).await {
                Ok(component) => {
                    late_at_last_change = Some(late);
                    self.health.report(component);
                    let _ = tokio::time::timeout(TICK, self.callers.doubted.notified()).await;
                }
                Err(ApiError::Conflict(_)) => {}
                Err(error) => {
                    let message = format!("the secret path cannot be kept: {error}");
                    self.health.report(Component::degraded(
                        COMPONENT,
                        message,
                        "check handsoff's RBAC",
                    ));
                    tokio::time::sleep(TICK / 10).await;
                }
            }
            tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
    }

    async fn reconcile(&self, may_have_leaked: bool) -> Result<Component, ApiError> {
        let api = webhook_configurations();
        let document = match self.cluster.get(&api, "", &self.registration).await {
            Err(ApiError::NotFound(_)) => {
                self.callers.register(&[], Instant::now());
                return Ok(Component::up(
                    COMPONENT,
                    "nobody is believed while there is no webhook configuration",
                ));
            }
            found => found?,
        };
        let configuration = document.root();
        let own: Vec<_> = guards(configuration)
            .map(|webhook| webhook.at("clientConfig.service.path").to_text())
            .collect();
        let is_ours = configuration
            .at("metadata.annotations")
            .get(ANNOTATION)
            .text()
            == "true";
        let is_due = |path: &String| {
            may_have_leaked
                || made_at(path)
                    .is_none_or(|made| Timestamp::now().duration_since(made).abs() > LIFETIME)
        };
        follow(&self.callers, &self.health, configuration);
        if !is_ours {
            self.callers
                .register(&paths_in(configuration), Instant::now());
            return Ok(self.exposed(format!("give the webhook configuration the annotation {ANNOTATION}=true, or use --client-ca")));
        }
        if own.iter().any(|path| path == FIXED_PATH) && self.has_older_replica().await? {
            self.callers
                .register(&paths_in(configuration), Instant::now());
            return Ok(self
                .exposed("this ends when the last replica of the older version has gone".into()));
        }
        if own.iter().any(is_due)
            && let Some(path) = new_path()
        {
            let entry = |webhook: Node<'_>| json!({"name": webhook.get("name").text(), "clientConfig": {"service": {"path": path}}});
            let patch = json!({
                "metadata": {"resourceVersion": configuration.at("metadata.resourceVersion").text()},
                "webhooks": guards(configuration).map(entry).collect::<Vec<_>>(),
            });
            let patched = self
                .cluster
                .patch(&api, "", &self.registration, &Patch::Strategic(patch))
                .await?;
            self.callers
                .register(&paths_in(patched.root()), Instant::now());
        }
        Ok(Component::up(COMPONENT, "only the API server is believed"))
    }

    fn exposed(&self, fix: String) -> Component {
        if !self.callers.is_path_checked() {
            return Component::up(
                COMPONENT,
                "a client certificate or a loopback address keeps others out",
            );
        }
        Component::degraded(
            COMPONENT,
            "the path is no secret, so whoever reaches the port can add records",
            fix,
        )
    }

    async fn has_older_replica(&self) -> Result<bool, ApiError> {
        let Some(map) = &self.status_map else {
            return Ok(false);
        };
        let running = map
            .read()
            .await?
            .into_iter()
            .filter(|posted| !posted.is_silent());
        Ok(running.into_iter().any(|posted| {
            posted
                .status
                .components
                .iter()
                .all(|component| component.name != COMPONENT)
        }))
    }
}
