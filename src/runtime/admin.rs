//! What every admin port has: the two probes, and metrics.

use axum::http::StatusCode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::health::Health;

pub(crate) const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Labelled gauges that are set anew at each scrape.
pub(crate) type Gauges = Family<Vec<(&'static str, String)>, Gauge>;

pub(crate) fn readiness(health: &Health) -> (StatusCode, String) {
    let awaited = health.awaited();
    if awaited.is_empty() {
        return (StatusCode::OK, "ok\n".into());
    }
    let message = format!("waiting for {}\n", awaited.join(", "));
    (StatusCode::SERVICE_UNAVAILABLE, message)
}

pub(crate) fn liveness(health: &Health) -> (StatusCode, String) {
    let dead = health.dead_tasks();
    if dead.is_empty() {
        return (StatusCode::OK, "ok\n".into());
    }
    let message = format!("dead tasks: {}\n", dead.join(", "));
    (StatusCode::INTERNAL_SERVER_ERROR, message)
}

pub(crate) fn gauge_value(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

pub(crate) fn registered<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}
