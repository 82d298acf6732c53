//! Prometheus metrics. Every label comes from an enum or from configuration, never from a request.

use std::sync::Arc;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::decision::Reason;
use crate::policy::Verdict;
use crate::runtime::admin::{Gauges, registered};
use crate::text::word;

/// An enum, labelled with its name on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct EnumLabel<T>(pub T);

impl<T: serde::Serialize> prometheus_client::encoding::EncodeLabelValue for EnumLabel<T> {
    fn encode(
        &self,
        encoder: &mut prometheus_client::encoding::LabelValueEncoder<'_>,
    ) -> std::fmt::Result {
        std::fmt::Write::write_str(encoder, &word(&self.0))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
pub(crate) struct DecisionLabels {
    pub action: EnumLabel<Verdict>,
    pub verdict: EnumLabel<Verdict>,
    pub reason: EnumLabel<Reason>,
}

#[derive(Clone)]
pub(crate) struct Metrics {
    registry: Arc<Registry>,
    pub review_seconds: Histogram,
    pub reviews: Counter,
    pub decisions: Family<DecisionLabels, Counter>,
    pub refused: Family<[(&'static str, u16); 1], Counter>,
    pub over_budget: Counter,
    pub late: Counter,
    pub records: Counter,
    pub records_lost: Counter,
    pub journal_bytes: Gauge,
    pub members: Gauge,
    pub unlocks_open: Gauge,
    pub certificate_expiry: Gauge,
    pub managers: Gauges,
    pub components: Gauges,
    pub sink_backlog: Gauges,
    pub hubs: Gauges,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("handsoff");
        macro_rules! metric {
            ($name:literal, $help:literal) => {
                metric!($name, $help, Default::default())
            };
            ($name:literal, $help:literal, $metric:expr) => {
                registered(&mut registry, $name, $help, $metric)
            };
        }
        Self {
            review_seconds: metric!(
                "review_duration_seconds",
                "Time to judge a review that is not a manager's or the system's",
                Histogram::new(exponential_buckets(0.0001, 4.0, 9))
            ),
            reviews: metric!("reviews", "Reviews answered"),
            decisions: metric!("decisions", "Verdicts above allow, without dry runs"),
            refused: metric!(
                "refused_requests",
                "Requests that were malformed, past a limit or not the API server's, by HTTP status"
            ),
            over_budget: metric!(
                "decisions_over_budget",
                "Decisions that ran out of time, and took the stricter answer"
            ),
            late: metric!(
                "decisions_late",
                "Decisions that came after the API server had given up"
            ),
            records: metric!("audit_records", "Records written to the journal"),
            records_lost: metric!("audit_records_lost", "Records that could not be written"),
            journal_bytes: metric!("journal_bytes", "Size of the journal on disk"),
            members: metric!("members", "Entries in all member lists"),
            unlocks_open: metric!("unlocks_open", "Unlocks that are in force"),
            certificate_expiry: metric!(
                "certificate_expiry_timestamp_seconds",
                "When the serving certificate ends"
            ),
            managers: metric!(
                "managers",
                "Managers by kind and by the state of their list"
            ),
            components: metric!("component_up", "1 for a component that is up, else 0"),
            hubs: metric!("hub_phase", "1 for the phase that a hub is in"),
            sink_backlog: metric!(
                "sink_backlog_bytes",
                "Journal bytes that a sink has not taken"
            ),
            registry: Arc::new(registry),
        }
    }
}

impl Metrics {
    pub(crate) fn encode(&self) -> String {
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
