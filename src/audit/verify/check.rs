//! The checks that can run only once the whole input has been read.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::coverage::{self, Interval};
use super::findings::{Finding, FindingKind, Integrity};
use super::ledger::fingerprint;

use super::skipped::SkippedRanges;
use super::stream::{BlindEvent, Stream};
use crate::audit::record::Phase;
use crate::audit::record::checkpoint::Skipped;

/// Adds the findings about one stream to `integrity`.
pub(super) fn stream(id: &str, stream: &Stream, has_keys: bool, integrity: &mut Integrity) {
    let mut checker = Checker {
        id,
        stream,
        skipped: SkippedRanges::new(&stream.skipped),
        integrity,
    };
    checker.check_skipped();
    if let Some((first, last)) = stream.ledger.extent() {
        checker.check_beginning(first);
        checker.check_chain();
        checker.check_against_checkpoints(last);
        checker.check_records_after_stop(last);
        checker.check_mixed_signing();
        if has_keys {
            checker.check_unsigned_end(first, last);
        }
        checker.check_backlog();
    } else {
        checker.check_absent_stream();
    }
    if let Some((start, last_record)) = stream.period {
        let heartbeats = stream.heartbeats.iter().map(|heartbeat| heartbeat.time);
        let end = heartbeats.fold(last_record, Timestamp::max);
        checker.check_stopped(end);
        checker.check_blind_periods((start, end));
    }
}

/// Adds a finding for each period in which no replica of a cluster gave a heartbeat.
/// `end` is that of the period, which lies no later than now. Returns whether the period begins or ends in silence.
pub(super) fn heartbeats<'a>(
    streams: impl Iterator<Item = &'a Stream>,
    end: Option<Timestamp>,
    is_pruned: bool,
    integrity: &mut Integrity,
) -> bool {
    let mut alive_by_cluster: BTreeMap<&str, Vec<Interval>> = BTreeMap::new();
    for stream in streams {
        alive_by_cluster
            .entry(&stream.cluster)
            .or_default()
            .extend(stream.alive(is_pruned, end));
    }
    // A sidecar does not know its cluster until the webhook has written a record.
    alive_by_cluster.retain(|cluster, alive| !cluster.is_empty() || !alive.is_empty());
    if alive_by_cluster.is_empty() {
        alive_by_cluster.insert("", Vec::new());
    }
    let (since, mut has_silent_edge) = (integrity.period.since, false);
    for (cluster, mut alive) in alive_by_cluster {
        alive.extend(since.into_iter().chain(end).map(|edge| (edge, edge)));
        if !integrity.period.is_all_time() && alive.len() == 1 {
            has_silent_edge = true;
            integrity.add(Finding::new(
                FindingKind::Silent,
                "",
                "no replica gave a heartbeat in the period",
            ));
        }
        let of_cluster = if cluster.is_empty() {
            String::new()
        } else {
            format!(" of {cluster}")
        };
        for period in coverage::silences(alive) {
            has_silent_edge |= since.is_some_and(|since| period.0 <= since && since < period.1)
                || end.is_some_and(|end| period.0 < end && end <= period.1);
            let message = format!("no replica{of_cluster} gave a heartbeat");
            integrity.add(Finding::new(FindingKind::Silent, "", message).during(period));
        }
    }
    has_silent_edge
}

/// Begins a sentence about a range of records.
fn records_are(first: u64, last: u64) -> String {
    if first == last {
        format!("record {first} is")
    } else {
        format!("records {first} to {last} are")
    }
}

struct Checker<'a> {
    id: &'a str,
    stream: &'a Stream,
    skipped: SkippedRanges,
    integrity: &'a mut Integrity,
}

impl Checker<'_> {
    fn report(&mut self, kind: FindingKind, message: impl Into<String>) {
        self.integrity.add(Finding::new(kind, self.id, message));
    }

    /// Reports the records as removed, except those that were skipped for a sink.
    fn report_missing(&mut self, first: u64, last: u64, remark: &str) {
        for (first, last) in self.skipped.outside(first, last) {
            let message = format!("{} missing{remark}", records_are(first, last));
            self.report(FindingKind::Removed, message);
        }
    }

    /// The input does not say which sink it came from. So skipped records are a gap if it lacks them, and otherwise
    /// only worth a mention.
    fn check_skipped(&mut self) {
        let ledger = &self.stream.ledger;
        let lost = self.skipped.absent_from(ledger);
        self.integrity.lost = self.integrity.lost.saturating_add(lost);
        for skipped in Skipped::merge(self.stream.skipped.clone()) {
            let Skipped { sink, cause, .. } = &skipped;
            let records = records_are(skipped.from, skipped.to);
            let (kind, outcome) = match skipped
                .count()
                .saturating_sub(ledger.count(skipped.from, skipped.to))
            {
                0 => (FindingKind::Skipped, "none".into()),
                absent => (FindingKind::Gap, absent.to_string()),
            };
            let message = format!(
                "{records} lost to the sink {sink} ({cause}); this input lacks {outcome} of them"
            );
            self.report(kind, message);
        }
        for skipped in &self.stream.skipped {
            let before = skipped.from.saturating_sub(1);
            let link = ledger.get(before);
            if link.is_some_and(|link| link.hash != fingerprint(&skipped.prev)) {
                self.report_rewritten(before);
            }
        }
    }

    fn report_rewritten(&mut self, seq: u64) {
        let message =
            format!("a checkpoint saw another record {seq}: it, or one before it, was rewritten");
        self.report(FindingKind::Altered, message);
    }

    /// Checks a stream of which the input holds no record at all.
    fn check_absent_stream(&mut self) {
        let witnessed = self.stream.last_witnessed();
        if witnessed == 0 {
            return;
        }
        if let Some(from) = self.stream.expected_from
            && from <= witnessed
        {
            self.report_missing(from, witnessed, "");
        } else {
            let message = "checkpoints name it, but the input lacks it";
            self.report(FindingKind::Partial, message);
        }
    }

    fn check_beginning(&mut self, first: u64) {
        let needed = self.stream.needed_from.max(1);
        if let Some(from) = self.stream.expected_from
            && from < first
        {
            self.report_missing(from, first - 1, "");
        } else if first > needed && !self.skipped.outside(needed, first - 1).is_empty() {
            let message = format!("the input begins at record {first}");
            self.report(FindingKind::Partial, message);
        }
    }

    fn check_chain(&mut self) {
        let ledger = &self.stream.ledger;
        for ((previous_seq, previous), (seq, link)) in ledger.links().zip(ledger.links().skip(1)) {
            if previous_seq + 1 < seq {
                self.report_missing(previous_seq + 1, seq - 1, "");
            } else if link.prev != previous.hash {
                let message = format!("record {seq} does not follow from record {previous_seq}");
                self.report(FindingKind::Altered, message);
            }
        }
    }

    /// A chain that was cut short or rewritten is consistent in itself, so only the checkpoints can reveal it.
    fn check_against_checkpoints(&mut self, last: u64) {
        let last_witnessed = self.stream.last_witnessed();
        if last_witnessed > last {
            self.report_missing(last + 1, last_witnessed, ", though a checkpoint names them");
        }
        let contradicted = self.stream.witnessed_hashes.iter().find(|witnessed| {
            let link = self.stream.ledger.get(witnessed.seq);
            link.is_some_and(|link| link.hash != witnessed.hash)
        });
        if let Some(witnessed) = contradicted {
            self.report_rewritten(witnessed.seq);
        }
    }

    fn check_records_after_stop(&mut self, last: u64) {
        if let Some(stop) = self.stream.stop
            && stop < last
        {
            let message = format!("{} after the stream's stop", records_are(stop + 1, last));
            self.report(FindingKind::Inserted, message);
        }
    }

    /// A sidecar signs either all of its checkpoints or none, unless it says that it could not read its key.
    fn check_mixed_signing(&mut self) {
        // Once the key has come, its signatures cover the chains from their start.
        if self.stream.lacked_key && self.stream.signed_checkpoints.is_empty() {
            let message =
                "checkpoints that say that the signing key could not be read were ignored";
            self.report(FindingKind::Unsigned, message);
        }
        if !self.stream.signed_checkpoints.is_empty()
            && let Some(seq) = self.stream.last_unsigned_checkpoint
        {
            let message =
                format!("checkpoint {seq} is not signed, though others of its stream are");
            self.report(FindingKind::Forged, message);
        }
    }

    /// Reports the records after the last one that a signed checkpoint covers, from this stream or another.
    fn check_unsigned_end(&mut self, first: u64, last: u64) {
        let signed_by_others = self
            .stream
            .witnessed_hashes
            .iter()
            .rfind(|witnessed| witnessed.is_signed)
            .map(|witnessed| witnessed.seq);
        let last_signed = signed_by_others
            .max(self.stream.signed_checkpoints.last().copied())
            .unwrap_or(0);
        if last_signed < last {
            let records = records_are(first.max(last_signed + 1), last);
            if self.stream.is_running() && self.stream.are_new_after(last_signed) {
                self.report(
                    FindingKind::Running,
                    format!("{records} too new to be signed"),
                );
            } else {
                self.report(
                    FindingKind::Unsigned,
                    format!("{records} under no signature"),
                );
            }
        }
    }

    fn check_backlog(&mut self) {
        for (sink, &bytes) in &self.stream.backlog {
            if bytes > 0 {
                let message =
                    format!("the sink {sink} was {bytes} bytes behind at the last checkpoint");
                self.report(FindingKind::Backlog, message);
            }
        }
    }

    fn check_stopped(&mut self, end: Timestamp) {
        if self.stream.stop.is_some() || self.stream.has_outlived_period || self.stream.is_running()
        {
            return;
        }
        let process = if self.stream.is_sidecar {
            "the sidecar"
        } else {
            "the webhook"
        };
        let on_host = if self.stream.host.is_empty() {
            String::new()
        } else {
            format!(" on {}", self.stream.host)
        };
        let message =
            format!("it ends without stop: {process}{on_host} is still running, or was killed");
        self.integrity
            .add(Finding::new(FindingKind::Unstopped, self.id, message).at(end));
    }

    /// Pairs the beginning of each blind period with its end. Where one is missing, the period reaches to the start or
    /// the end of the stream.
    fn check_blind_periods(&mut self, (start, end): Interval) {
        let finding = |subject: &str, cause: &str| {
            Finding::new(FindingKind::Blind, self.id, format!("{subject}: {cause}"))
        };
        let mut events: Vec<_> = self.stream.blind_events.iter().collect();
        events.sort_by_key(|event| event.seq);
        let mut open: BTreeMap<&str, &BlindEvent> = BTreeMap::new();
        for event in events {
            let subject = event.subject.as_str();
            match event.phase {
                Phase::Change => self
                    .integrity
                    .add(finding(subject, &event.cause).at(event.time)),
                Phase::Begin => {
                    open.entry(subject).or_insert(event);
                }
                Phase::End => {
                    let (from, cause) = match open.remove(subject) {
                        Some(begin) => (begin.time, begin.cause.as_str()),
                        None => (start, "since before the input"),
                    };
                    self.integrity
                        .add(finding(subject, cause).during((from, event.time)));
                }
            }
        }
        for (subject, begin) in open {
            self.integrity
                .add(finding(subject, &begin.cause).during((begin.time, end)));
        }
    }
}
