//! The monitor's admin port: `/healthz`, `/readyz` and `/metrics`. No metric names a user, an object or a field.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::routing::get;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::ledger::Ledger;
use crate::git::commands::coverage::SurveyCoverage;
use crate::git::compare::EditState;
use crate::runtime::admin::{Gauges, OPEN_METRICS, gauge_value, registered};
use crate::text::word;

#[derive(Default)]
struct Tally {
    edits: usize,
    oldest: Option<Timestamp>,
}

#[derive(Default)]
struct Findings {
    /// By namespace and state. One that has had edits stays, with none.
    tallies: BTreeMap<(String, EditState), Tally>,
    /// It is empty before the first pass, when a zero would be false.
    uncompared: Vec<(&'static str, usize)>,
}

#[derive(Default)]
pub(crate) struct MonitorMetrics {
    findings: Mutex<Findings>,
    interval: Gauge,
    last_pass: Gauge,
    failures: Family<Vec<(&'static str, String)>, Counter>,
}

impl MonitorMetrics {
    pub(crate) fn new(interval: SignedDuration) -> Self {
        let metrics = Self::default();
        metrics.interval.set(interval.as_secs());
        metrics
    }

    pub(super) fn observe(&self, ledger: &Ledger, coverage: &SurveyCoverage) {
        let mut findings = self.findings.lock();
        for tally in findings.tallies.values_mut() {
            *tally = Tally::default();
        }
        for edit in ledger.edits() {
            let tally = findings
                .tallies
                .entry((edit.object.home().into(), edit.state))
                .or_default();
            tally.edits += 1;
            // A mere sign, such as a member that may be new in Git, must raise no alert.
            if edit.may_be_open || edit.state == EditState::InGit {
                tally.oldest.get_or_insert(edit.since);
            }
        }
        findings.uncompared = vec![
            (
                "objects",
                coverage.uncompared.values().sum::<usize>() + coverage.unread.len(),
            ),
            ("kinds", coverage.gaps.len()),
            ("fields", coverage.unknown_writers.values().sum()),
        ];
    }

    pub(super) fn finish_pass(&self, time: Timestamp) {
        self.last_pass.set(time.as_second());
    }

    pub(super) fn count_failure(&self, step: &str) {
        self.failures
            .get_or_create(&vec![("step", step.into())])
            .inc();
    }

    fn text(&self, now: Timestamp) -> String {
        let mut registry = Registry::with_prefix("handsoff");
        let mut gauges = |name, help| registered(&mut registry, name, help, Gauges::default());
        let edits = gauges("drift_edits", "Hand edits that stand");
        let ages = gauges(
            "drift_oldest_edit_age_seconds",
            "How long the oldest of them has stood",
        );
        let uncompared = gauges(
            "drift_uncompared",
            "Objects that may hide an edit, kinds that were not listed, and fields of unknown writers",
        );
        let findings = self.findings.lock();
        for ((namespace, state), tally) in &findings.tallies {
            let labels = vec![("namespace", namespace.clone()), ("state", word(state))];
            edits.get_or_create(&labels).set(gauge_value(tally.edits));
            ages.get_or_create(&labels).set(
                tally
                    .oldest
                    .map_or(0, |since| now.duration_since(since).as_secs().max(0)),
            );
        }
        for (what, number) in &findings.uncompared {
            uncompared
                .get_or_create(&vec![("what", (*what).into())])
                .set(gauge_value(*number));
        }
        registry.register(
            "monitor_last_pass_timestamp_seconds",
            "When the last complete pass ended, or 0",
            self.last_pass.clone(),
        );
        registry.register(
            "monitor_interval_seconds",
            "From one pass to the next",
            self.interval.clone(),
        );
        registry.register(
            "monitor_failures",
            "Failures, by step",
            self.failures.clone(),
        );
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

/// It is ready at once, so that it is scraped also while its passes fail.
pub(crate) fn router(metrics: Arc<MonitorMetrics>) -> axum::Router {
    let text = async |State(metrics): State<Arc<MonitorMetrics>>| {
        (
            [(header::CONTENT_TYPE, OPEN_METRICS)],
            metrics.text(Timestamp::now()),
        )
    };
    axum::Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async || "ok\n"))
        .route("/metrics", get(text))
        .with_state(metrics)
}
