//! What the verifier gathers about one stream while it reads the input.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::coverage::{self, Heartbeat, Interval};
use super::findings::Finding;
use super::ledger::{Fingerprint, Ledger};
use super::period::Bounds;
use crate::audit::record::Phase;
use crate::audit::record::checkpoint::{Checkpoint, Skipped, Witnessed};

/// The hash of a record according to a checkpoint. These sort by position.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WitnessedHash {
    pub seq: u64,
    pub hash: Fingerprint,
    pub is_signed: bool,
}

/// The contents of a `blind` record.
pub(crate) struct BlindEvent {
    pub subject: String,
    pub seq: u64,
    pub phase: Phase,
    pub time: Timestamp,
    pub cause: String,
}

/// What a sidecar's checkpoint says about another stream.
struct DeliveredHead {
    checkpoint_seq: u64,
    head: Witnessed,
}

#[expect(
    clippy::struct_excessive_bools,
    reason = "these facts are independent of each other"
)]
#[derive(Default)]
pub(crate) struct Stream {
    pub ledger: Ledger,
    /// The times of the earliest and the latest record.
    pub period: Option<Interval>,
    pub cluster: String,
    pub host: String,
    pub is_sidecar: bool,
    /// The position of the `stop` record.
    pub stop: Option<u64>,
    pub blind_events: Vec<BlindEvent>,
    pub witnessed_hashes: BTreeSet<WitnessedHash>,
    pub heartbeats: Vec<Heartbeat>,
    /// The time of the latest signed checkpoint that is in it or names it, if the next one is not yet overdue.
    pub recently_signed_at: Option<Timestamp>,
    /// The last position of each minute's records.
    last_by_minute: BTreeMap<i64, u64>,
    /// Whether a signed checkpoint says that it has ended.
    pub is_end_signed: bool,
    /// The position of the first record that the input is known to have held.
    pub expected_from: Option<u64>,
    /// The records of this stream that, according to checkpoints, a sink never got.
    pub skipped: Vec<Skipped>,

    // These fields serve the verification of a period.
    pub bounds: Bounds,
    /// Findings about single records, by position. Whether they concern the period shows only at the end.
    pub doubts: Vec<(u64, Finding)>,
    /// The records before this position are from before the period.
    pub needed_from: u64,
    pub has_outlived_period: bool,

    // The remaining fields come from checkpoints, so only a sidecar's stream has them.
    /// The latest head of each other stream, keyed by that stream's id.
    delivered: BTreeMap<String, DeliveredHead>,
    /// How many bytes each sink was behind at the checkpoint whose position is `backlog_seq`.
    pub backlog: BTreeMap<String, u64>,
    backlog_seq: u64,
    pub signed_checkpoints: BTreeSet<u64>,
    pub last_unsigned_checkpoint: Option<u64>,
    /// Whether checkpoints were ignored because they say that the signing key could not be read.
    pub lacked_key: bool,
}

impl Stream {
    /// Widens the stream's period. The latest record decides which cluster the stream belongs to.
    pub(crate) fn note_record(&mut self, seq: u64, time: Timestamp, cluster: &str) {
        let last = self
            .last_by_minute
            .entry(time.as_second() / 60)
            .or_default();
        *last = seq.max(*last);
        let (from, to) = self.period.unwrap_or((time, time));
        self.period = Some((from.min(time), to.max(time)));
        if time >= to && self.cluster != cluster {
            cluster.clone_into(&mut self.cluster);
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        self.recently_signed_at.is_some() && self.stop.is_none() && !self.is_end_signed
    }

    /// Whether no record after this position claims to be much older than the last signature.
    pub(crate) fn are_new_after(&self, seq: u64) -> bool {
        let minute = self
            .recently_signed_at
            .map_or(i64::MAX, |time| time.as_second() / 60 - 1);
        self.last_by_minute
            .range(..minute)
            .all(|(_, last)| *last <= seq)
    }

    /// Whether records could have been cut off its end without a trace.
    pub(crate) fn lacks_a_signed_end(&self) -> bool {
        self.period.is_some()
            && self.stop.is_none()
            && !self.has_outlived_period
            && !self.is_end_signed
            && !self.is_running()
    }

    pub(crate) fn expect_from(&mut self, seq: u64) {
        self.expected_from = Some(self.expected_from.map_or(seq, |known| known.min(seq)));
    }

    pub(crate) fn note_checkpoint(&mut self, seq: u64, is_signed: bool, checkpoint: &Checkpoint) {
        if is_signed {
            self.signed_checkpoints.insert(seq);
        } else if !checkpoint.key_missing {
            self.last_unsigned_checkpoint = self.last_unsigned_checkpoint.max(Some(seq));
        }
        if seq > self.backlog_seq && checkpoint.skipped.is_empty() {
            self.backlog_seq = seq;
            self.backlog.clone_from(&checkpoint.backlog);
        }
        for head in &checkpoint.heads {
            let known = self.delivered.get(&head.stream);
            if known.is_none_or(|known| known.checkpoint_seq < seq) {
                let latest = DeliveredHead {
                    checkpoint_seq: seq,
                    head: head.clone(),
                };
                self.delivered.insert(head.stream.clone(), latest);
            }
        }
    }

    /// The latest head that this stream's checkpoints give for each other stream.
    pub(crate) fn delivered(&self) -> impl Iterator<Item = &Witnessed> {
        self.delivered.values().map(|latest| &latest.head)
    }

    /// The position of the last record that a checkpoint names, or 0 if there is none.
    pub(crate) fn last_witnessed(&self) -> u64 {
        self.witnessed_hashes
            .last()
            .map_or(0, |witnessed| witnessed.seq)
    }

    /// Returns the periods in which this stream shows that the webhook was running. A sidecar's stream has none,
    /// because the sidecar can run while the webhook is down.
    ///
    /// In a journal that `is_pruned`, a quiet stream's start outlasts the checkpoints that followed it.
    pub(crate) fn alive(&self, is_pruned: bool, end: Option<Timestamp>) -> Vec<Interval> {
        if self.is_sidecar {
            return Vec::new();
        }
        let mut heartbeats = self.heartbeats.clone();
        // The earliest and the latest record count as heartbeats too.
        if let Some((from, to)) = self.period {
            let interval_seconds = match self.heartbeats.first() {
                Some(first) => first.interval_seconds,
                None => coverage::DEFAULT_INTERVAL_SECONDS,
            };
            let first_beat = self
                .heartbeats
                .iter()
                .map(|beat| beat.time)
                .min()
                .filter(|_| is_pruned)
                .unwrap_or(Timestamp::MIN);
            let still = end.filter(|end| self.is_running() && *end > to);
            for time in [from, to]
                .into_iter()
                .chain(still)
                .filter(|time| *time >= first_beat)
            {
                heartbeats.push(Heartbeat {
                    time,
                    interval_seconds,
                });
            }
        }
        coverage::alive(heartbeats)
    }
}
