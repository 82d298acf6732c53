//! The admin port: `/healthz`, `/readyz`, `/metrics` and `/status`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;

use super::Webhook;
use super::metrics::Metrics;
use crate::audit::journal::{JournalStats, host_name};
use crate::audit::sidecar::sink_status::SinkStatuses;
use crate::gitops::cache::Cache;
use crate::gitops::ownership::ListState;
use crate::runtime::admin::{OPEN_METRICS, gauge_value, liveness, readiness};
use crate::runtime::health::{Component, Condition, Health, Hint, ReplicaStatus};
use crate::runtime::tls::ServingCertificate;
use crate::text::{count, word};

const MAX_HINTS_ON_RULES: usize = 20;

pub(crate) struct Admin {
    pub webhook: Arc<Webhook>,
    pub health: Arc<Health>,
    pub certificate: Arc<ServingCertificate>,
}

/// The port asks for no login. Hints name users and managers, and so may what is said of the policy or of a failed request.
fn without_names(mut status: ReplicaStatus) -> ReplicaStatus {
    const WHERE: &str = "`handsoff status` shows more";
    for component in &mut status.components {
        let end = component
            .message
            .find(": ")
            .into_iter()
            .chain(component.message.find("; "))
            .min();
        if let Some(end) = end {
            component.message = format!("{}; {WHERE}", &component.message[..end]);
        }
    }
    if !status.hints.is_empty() {
        status.hints = vec![Hint {
            message: format!("it has {}", count(status.hints.len(), "hint")),
            fix: WHERE.into(),
        }];
    }
    status
}

pub(crate) fn router(admin: Arc<Admin>, address: SocketAddr) -> axum::Router {
    let shown = if address.ip().is_loopback() {
        std::convert::identity
    } else {
        without_names
    };
    axum::Router::new()
        .route(
            "/healthz",
            get(async |State(admin): State<Arc<Admin>>| liveness(&admin.health)),
        )
        .route(
            "/readyz",
            get(async |State(admin): State<Arc<Admin>>| admin.readiness()),
        )
        .route(
            "/status",
            get(async move |State(admin): State<Arc<Admin>>| axum::Json(shown(admin.status()))),
        )
        .route(
            "/metrics",
            get(async |State(admin): State<Arc<Admin>>| {
                ([(header::CONTENT_TYPE, OPEN_METRICS)], admin.metrics())
            }),
        )
        .with_state(admin)
}

impl Admin {
    fn readiness(&self) -> (StatusCode, String) {
        if self.webhook.leaving.is_cancelled() {
            return (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n".into());
        }
        readiness(&self.health)
    }

    fn components(&self, sinks: Option<&SinkStatuses>) -> Vec<Component> {
        let journal = match self.webhook.journal.tally().trouble {
            None => Component::up("journal", "writing"),
            Some(error) => Component::down(
                "journal",
                format!("records are being lost: {error}"),
                "repair the sink that is behind, or give the journal more room",
            ),
        };
        self.health.report(journal);
        let mut components = self.health.components();
        if let Some(sinks) = sinks {
            components.extend(sinks.components(jiff::Timestamp::now()));
        }
        components
    }

    fn sink_statuses(&self) -> Option<SinkStatuses> {
        SinkStatuses::read(&self.webhook.journal.folder())
    }

    pub(crate) fn status(&self) -> ReplicaStatus {
        let sinks = self.sink_statuses();
        let components = self.components(sinks.as_ref());
        let worst = Condition::worst(components.iter().map(|component| component.state));
        ReplicaStatus {
            replica: host_name(),
            version: env!("CARGO_PKG_VERSION").into(),
            state: worst.unwrap_or(Condition::Up),
            ready: self.readiness().0.is_success(),
            components,
            hints: self.hints(),
            signing_keys: sinks.map(|sinks| sinks.public_keys).unwrap_or_default(),
        }
    }

    fn hints(&self) -> Vec<Hint> {
        let now = jiff::Timestamp::now();
        let mut hints = self.webhook.actor_hints.lock().hints(now);
        let cache = self.webhook.reflector.cache();
        for (owner, rule) in cache.unsupported_rules().take(MAX_HINTS_ON_RULES) {
            hints.push(Hint {
            message: format!("{owner} has an ignore rule that is not supported, and so ignores nothing: {rule}"),
            fix: "rewrite it with paths and select, or add the field to the policy's `ignore`".into(),
        });
        }
        hints
    }

    /// Updates the metrics that mirror the present state, and encodes all of them.
    fn metrics(&self) -> String {
        let metrics = &self.webhook.metrics;
        set_journal_metrics(metrics, &self.webhook.journal.tally());
        let expiry = self
            .certificate
            .expiry()
            .map_or(0, jiff::Timestamp::as_second);
        metrics.certificate_expiry.set(expiry);
        let sinks = self.sink_statuses();
        set_component_metrics(metrics, self.components(sinks.as_ref()));
        set_sink_metrics(metrics, sinks);
        let cache = self.webhook.reflector.cache();
        set_cache_metrics(metrics, &cache);
        let (loaded, now) = (self.webhook.policy.current.load(), jiff::Timestamp::now());
        let open = cache
            .unlocks()
            .filter(|unlock| loaded.policy.unlock.honours(unlock, now));
        metrics.unlocks_open.set(gauge_value(open.count()));
        metrics.encode()
    }
}

fn set_journal_metrics(metrics: &Metrics, stats: &JournalStats) {
    metrics
        .records
        .inner()
        .store(stats.written, Ordering::Relaxed);
    metrics
        .records_lost
        .inner()
        .store(stats.lost, Ordering::Relaxed);
    metrics.journal_bytes.set(stats.bytes_on_disk.cast_signed());
}

fn set_sink_metrics(metrics: &Metrics, statuses: Option<SinkStatuses>) {
    metrics.sink_backlog.clear();
    let Some(statuses) = statuses else {
        return;
    };
    for (name, status) in statuses.sinks {
        let backlog = status.backlog.cast_signed();
        let labels = vec![("sink", name)];
        metrics.sink_backlog.get_or_create(&labels).set(backlog);
    }
}

fn set_component_metrics(metrics: &Metrics, components: Vec<Component>) {
    metrics.components.clear();
    metrics.hubs.clear();
    for component in components {
        if let Some(phase) = component.phase
            && let Some(hub) = component.name.strip_prefix("hub/")
        {
            let labels = vec![("hub", hub.into()), ("phase", word(phase))];
            metrics.hubs.get_or_create(&labels).set(1);
        }
        let is_up = component.state == Condition::Up;
        let labels = vec![("component", component.name)];
        metrics.components.get_or_create(&labels).set(is_up.into());
    }
}

fn set_cache_metrics(metrics: &Metrics, cache: &Cache) {
    metrics.members.set(gauge_value(cache.index.member_count()));
    metrics.managers.clear();
    for manager in cache.index.managers() {
        let list = match manager.list.state {
            ListState::Recorded => "recorded",
            ListState::Remote => "remote",
            ListState::Partial | ListState::Unreadable(_) => "unreadable",
        };
        let labels = vec![
            ("kind", manager.reference.kind.clone()),
            ("list", list.into()),
        ];
        metrics.managers.get_or_create(&labels).inc();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::tasks::Tasks;

    #[tokio::test]
    async fn only_a_task_that_panics_fails_the_liveness_probe_and_the_status_names_it() {
        let health = Arc::new(Health::default());
        let tasks = Tasks::reporting_to(Arc::clone(&health));
        health.report(Component::down("policy", "rejected", "correct it"));
        tasks.spawn("finished", async {}).await.unwrap();
        let removed = tasks.spawn("hub/removed", std::future::pending());
        removed.abort();
        removed.await.unwrap_err();
        assert_eq!(liveness(&health).0, StatusCode::OK);

        let _ = tasks.spawn("reflector", async { panic!("a secret") }).await;
        assert_eq!(
            liveness(&health),
            (
                StatusCode::INTERNAL_SERVER_ERROR,
                "dead tasks: reflector\n".into()
            )
        );
        let task = health.components().pop().unwrap();
        assert_eq!(
            (&*task.name, task.state),
            ("task/reflector", Condition::Down)
        );
        assert!(!task.message.contains("secret"));
    }
}
