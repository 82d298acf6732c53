//! The outcome of a verification.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::coverage::Interval;
use super::period::Period;

/// How many findings of each kind are listed. The rest are only counted.
const MAX_LISTED: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum FindingKind {
    Altered,
    Removed,
    Inserted,
    Forged,
    Gap,
    Blind,
    Silent,
    Unsigned,
    Unstopped,
    /// The input lacks a stream's beginning, or all of it.
    Partial,
    Backlog,
    Damaged,
    /// A sink never got records that this input has.
    Skipped,
    /// A log shipper has added keys to records.
    Added,
    /// The newest records of a stream that is still being written and signed.
    Running,
}

impl FindingKind {
    pub(crate) fn is_tampering(self) -> bool {
        self.verdict() == IntegrityVerdict::Tampered
    }

    /// The best verdict that an input with such a finding can get.
    fn verdict(self) -> IntegrityVerdict {
        match self {
            Self::Altered | Self::Removed | Self::Inserted | Self::Forged => {
                IntegrityVerdict::Tampered
            }
            Self::Gap
            | Self::Blind
            | Self::Silent
            | Self::Unsigned
            | Self::Unstopped
            | Self::Partial => IntegrityVerdict::Intact,
            // If a damaged line or a lagging sink had lost a record of this input, another finding would report it.
            Self::Backlog | Self::Damaged | Self::Skipped | Self::Added | Self::Running => {
                IntegrityVerdict::Complete
            }
        }
    }
}

/// A severity scale, from the best verdict to the worst.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum IntegrityVerdict {
    /// The input is unchanged, signed to its end, and has no gaps.
    #[default]
    Complete,
    /// No sign of tampering, but something is not proven.
    Intact,
    Tampered,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Finding {
    #[serde(rename = "type")]
    pub sort: FindingKind,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stream: String,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub message: String,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, stream: &str, message: impl Into<String>) -> Self {
        Self {
            sort: kind,
            stream: stream.into(),
            from: None,
            to: None,
            message: message.into(),
        }
    }

    pub(super) fn at(self, time: Timestamp) -> Self {
        Self {
            from: Some(time),
            ..self
        }
    }

    pub(super) fn during(self, (from, to): Interval) -> Self {
        Self {
            from: Some(from),
            to: Some(to),
            ..self
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Integrity {
    pub verdict: IntegrityVerdict,
    /// Whether signatures cover the whole period. It is absent if there was no key.
    #[serde(rename = "covered", skip_serializing_if = "Option::is_none")]
    pub is_covered: Option<bool>,
    #[serde(rename = "keyFromInstallation")]
    pub is_key_from_installation: bool,
    pub records: u64,
    pub repeats: u64,
    pub streams: usize,
    pub checkpoints: u64,
    pub signatures: u64,
    /// How many records were lost, according to `gap` records, or were skipped for a sink and are not in the input.
    pub lost: u64,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub counts: BTreeMap<FindingKind, u64>,
    pub findings: Vec<Finding>,
    /// The period that was asked for.
    #[serde(skip_serializing_if = "Period::is_all_time")]
    pub(crate) period: Period,
}

impl Integrity {
    pub(super) fn add(&mut self, finding: Finding) {
        let is_outside = finding
            .from
            .is_some_and(|from| match (finding.sort, finding.to) {
                // A silence ends at the very moment of a heartbeat.
                (FindingKind::Silent, Some(to)) => self.period.clip(from) == self.period.clip(to),
                (FindingKind::Gap | FindingKind::Blind, to) => {
                    !self.period.overlaps((from, to.unwrap_or(from)))
                }
                _ => false,
            });
        if is_outside {
            return;
        }
        self.verdict = self.verdict.max(finding.sort.verdict());
        let count = self.counts.entry(finding.sort).or_default();
        *count += 1;
        if *count <= MAX_LISTED {
            self.findings.push(finding);
        }
    }

    pub(super) fn sorted(mut self) -> Self {
        self.findings
            .sort_by_key(|finding| (finding.sort, finding.from));
        self
    }

    pub(crate) fn unlisted(&self) -> u64 {
        self.counts
            .values()
            .map(|count| count.saturating_sub(MAX_LISTED))
            .sum()
    }
}
