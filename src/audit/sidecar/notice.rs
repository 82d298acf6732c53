//! Which records people are told about, and how a burst of them is gathered into one digest.

pub(crate) mod text;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::text::Notice;
use crate::api::pause::Outcome;
use crate::audit::record::attribution::Attribution;
use crate::audit::record::{Body, Phase, Record, UnlockEvent};
use crate::k8s::object::glob;
use crate::policy::{Verdict, any_or_empty};

const MAX_SHOWN: usize = 10;

/// In the order in which a digest keeps them: first what waits for a person.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Event {
    Request,
    PausedTooLong,
    Blind,
    Policy,
    Unlock,
    Denied,
    Warned,
    /// This and the next come from the monitor.
    DriftTooLong,
    Drift,
}

impl Event {
    pub(crate) const DEFAULT: [Self; 6] = [
        Self::Drift,
        Self::DriftTooLong,
        Self::Request,
        Self::PausedTooLong,
        Self::Blind,
        Self::Unlock,
    ];

    fn of(record: &Record) -> Option<Self> {
        match &record.body {
            Body::Decision(decision) => match decision.action {
                Verdict::Deny => Some(Self::Denied),
                Verdict::Warn => Some(Self::Warned),
                Verdict::Allow | Verdict::Audit => None,
            },
            Body::Unlock(unlock) => match unlock.event {
                UnlockEvent::Requested => Some(Self::Request),
                UnlockEvent::Outlasted => Some(Self::PausedTooLong),
                UnlockEvent::Created | UnlockEvent::Undone => Some(Self::Unlock),
                UnlockEvent::Paused if !unlock.frozen.is_empty() => Some(Self::Unlock),
                UnlockEvent::Resumed if unlock.outcome == Some(Outcome::Forced) => {
                    Some(Self::Unlock)
                }
                _ => None,
            },
            Body::Blind {
                phase: Phase::Begin | Phase::Change,
                ..
            }
            | Body::Gap { .. } => Some(Self::Blind),
            Body::Policy {
                previous: Some(_), ..
            } => Some(Self::Policy),
            _ => None,
        }
    }
}

/// Empty for what concerns the whole cluster.
pub(crate) fn namespace_of(record: &Record) -> &str {
    match &record.body {
        Body::Decision(decision) => decision.object.reference.home(),
        Body::Unlock(unlock) => &unlock.unlock.namespace,
        _ => "",
    }
}

/// What one hook wants to hear.
pub(crate) struct Interest {
    pub events: Vec<Event>,
    /// Globs. A hook that has any is a team's, and hears nothing about the whole cluster.
    pub namespaces: Vec<String>,
}

impl Interest {
    pub(crate) fn event_in(&self, record: &Record) -> Option<Event> {
        let frozen = match &record.body {
            Body::Unlock(unlock) => &unlock.frozen[..],
            _ => &[],
        };
        let mut concerned = frozen
            .iter()
            .map(String::as_str)
            .chain([namespace_of(record)]);
        Event::of(record)
            .filter(|event| concerned.any(|namespace| self.includes(*event, namespace)))
    }

    pub(crate) fn includes(&self, event: Event, namespace: &str) -> bool {
        self.events.contains(&event)
            && any_or_empty(&self.namespaces, |pattern| {
                !namespace.is_empty() && glob(pattern, namespace)
            })
    }
}

/// The events for one message, in memory that does not grow with their number.
#[derive(Default)]
pub(crate) struct NoticeDigest {
    pub shown: Vec<Notice>,
    pub counts: BTreeMap<Event, u64>,
    pub latest: Timestamp,
}

impl NoticeDigest {
    pub(crate) fn add(&mut self, notice: Notice) {
        *self.counts.entry(notice.event).or_default() += 1;
        self.latest = self.latest.max(notice.time);
        let place = self
            .shown
            .partition_point(|other| other.event <= notice.event);
        self.shown.insert(place, notice);
        self.shown.truncate(MAX_SHOWN);
    }

    pub(crate) fn attribute(&mut self, named: &Attribution) {
        for notice in self
            .shown
            .iter_mut()
            .filter(|notice| notice.id == named.decision)
        {
            notice.story.argo_user = Some(named.user.clone());
        }
    }

    pub(crate) fn total(&self) -> u64 {
        self.counts.values().sum()
    }
}
