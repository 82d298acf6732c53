//! Checks that audit streams are as they were written, and reports what the input cannot prove.

mod check;
mod coverage;
mod findings;
mod ledger;
mod narrowing;
mod period;
mod signature;
mod skipped;
mod stream;
pub(crate) mod text;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};

use self::coverage::Heartbeat;
pub(crate) use self::findings::{Finding, FindingKind, Integrity, IntegrityVerdict};
use self::ledger::{HashLink, fingerprint};
pub(crate) use self::period::Period;
use self::signature::Signature;
use self::stream::{BlindEvent, Stream, WitnessedHash};
use super::record::checkpoint::Checkpoint;
use super::record::parse::fit_to_hash;
use super::record::signing::PublicKey;
use super::record::{Body, Component};

const MAX_ADDED_KEYS: usize = 12;
const ENVELOPE_HINT: &str = "if a log agent takes `time` or `stream` for its own, run the sidecar with --stdout-format envelope";

/// The fields that every record has, whatever its type and version.
#[derive(Deserialize)]
struct RecordEnvelope<'a> {
    stream: &'a str,
    seq: u64,
    time: Timestamp,
    #[serde(default)]
    cluster: &'a str,
    #[serde(default)]
    prev: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
}

impl RecordEnvelope<'_> {
    /// Makes a finding about this record's stream, at this record's time.
    fn finding(&self, kind: FindingKind, message: String) -> Finding {
        Finding::new(kind, self.stream, message).at(self.time)
    }
}

#[derive(Default)]
pub(crate) struct Verifier {
    keys: Vec<PublicKey>,
    streams: BTreeMap<String, Stream>,
    integrity: Integrity,
    damaged_lines: u64,
    reads_journal: bool,
    allows_unsigned: bool,
    /// The input was cut to this period by whoever read it, except for the records that report blindness or a loss.
    excerpt: Period,
    added_keys: BTreeSet<String>,
    /// Without it, no stream is taken to be running.
    now: Option<Timestamp>,
    lacks_a_replica: bool,
    /// The streams that a replica has seen running beside it in the period, each with its replica's name.
    peers: BTreeMap<String, String>,
}

impl Verifier {
    pub(crate) fn new(keys: Vec<PublicKey>, allows_unsigned: bool) -> Self {
        Self {
            keys,
            allows_unsigned,
            ..Self::default()
        }
    }

    pub(crate) fn at(self, now: Timestamp) -> Self {
        Self {
            now: Some(now),
            ..self
        }
    }

    pub(crate) fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    /// What an installation recorded before it had a key is unsigned, which is no sign of tampering.
    pub(crate) fn use_keys_of_the_installation(&mut self, keys: Vec<PublicKey>) {
        self.integrity.is_key_from_installation = !keys.is_empty();
        (self.keys, self.allows_unsigned) = (keys, true);
    }

    /// Call it before the first record.
    pub(crate) fn keep_to(&mut self, period: Period, excerpt: Period) {
        self.integrity.period = period;
        self.excerpt = excerpt;
    }

    pub(crate) fn note_unread_replica(&mut self, name: &str) {
        self.lacks_a_replica = true;
        self.integrity.add(Finding::new(
            FindingKind::Partial,
            "",
            format!("the journal of {name} could not be read"),
        ));
    }

    pub(crate) fn note_damaged_lines(&mut self, count: u64) {
        self.damaged_lines += count;
    }

    /// Notes a file of a journal. The sidecar prunes old files, so the names of those that remain say how far back
    /// each stream must reach.
    pub(crate) fn note_segment(&mut self, stream: &str, first_seq: u64) {
        self.reads_journal = true;
        self.stream(stream).expect_from(first_seq);
    }

    fn stream(&mut self, id: &str) -> &mut Stream {
        self.streams.entry(id.into()).or_default()
    }

    pub(crate) fn add(&mut self, mut record: Map<String, Value>) {
        let stated_hash = record.remove("hash").unwrap_or_default();
        let stated_hash = stated_hash.as_str().unwrap_or_default();
        let added_keys = fit_to_hash(&mut record, stated_hash);
        let Ok(envelope) = RecordEnvelope::deserialize(&record) else {
            let message = format!("a record lacks its stream, position or time; {ENVELOPE_HINT}");
            self.integrity
                .add(Finding::new(FindingKind::Altered, "", message));
            return;
        };
        let matches_hash = added_keys.is_some();
        let period = self.integrity.period;
        if let Some(keys) = added_keys {
            if !self.excerpt.includes(envelope.time) {
                return self.add_from_outside(&envelope, &record);
            }
            self.stream(envelope.stream)
                .bounds
                .note_record(period, envelope.seq, envelope.time);
            self.added_keys.extend(
                keys.into_iter()
                    .take(MAX_ADDED_KEYS - self.added_keys.len()),
            );
        } else {
            let mut message = format!("record {} does not match its hash", envelope.seq);
            if envelope.stream == "stdout" {
                message.extend(["; ", ENVELOPE_HINT]);
            }
            self.doubt(&envelope, FindingKind::Altered, message);
        }
        let is_new = self.add_link(&envelope, stated_hash);
        // Decisions are most of the input and their bodies add nothing here, so those are not parsed.
        if is_new && matches_hash && envelope.kind != "decision" {
            self.add_body(&envelope, &record);
        }
    }

    /// Reports a finding about one record.
    fn doubt(&mut self, envelope: &RecordEnvelope<'_>, kind: FindingKind, message: String) {
        let finding = envelope.finding(kind, message);
        if self.integrity.period.includes(envelope.time) {
            self.integrity.add(finding);
        } else {
            self.stream(envelope.stream)
                .doubts
                .push((envelope.seq, finding));
        }
    }

    /// The record's neighbours were not read, so it takes no place in its chain.
    fn add_from_outside(&mut self, envelope: &RecordEnvelope<'_>, record: &Map<String, Value>) {
        match Body::deserialize(record) {
            Ok(Body::Blind { .. } | Body::Gap { .. }) => self.add_body(envelope, record),
            Ok(Body::Checkpoint(checkpoint)) => {
                if matches!(
                    self.check_signature(&checkpoint, record),
                    Signature::Valid | Signature::Unchecked
                ) {
                    self.note_skipped(&checkpoint);
                }
            }
            _ => {}
        }
    }

    fn note_skipped(&mut self, checkpoint: &Checkpoint) {
        for skipped in &checkpoint.skipped {
            self.stream(&skipped.stream).skipped.push(skipped.clone());
        }
    }

    /// Enters the record in its stream's ledger. Returns false if its position was already taken.
    fn add_link(&mut self, envelope: &RecordEnvelope<'_>, hash: &str) -> bool {
        let link = HashLink {
            prev: fingerprint(envelope.prev),
            hash: fingerprint(hash),
        };
        let stream = self.stream(envelope.stream);
        let Some(earlier) = stream.ledger.claim(envelope.seq, link) else {
            stream.note_record(envelope.seq, envelope.time, envelope.cluster);
            self.integrity.records += u64::from(self.integrity.period.includes(envelope.time));
            return true;
        };
        if earlier.hash == link.hash {
            self.integrity.repeats += 1;
        } else {
            let message = format!(
                "record {} stands twice, with different contents",
                envelope.seq
            );
            self.doubt(envelope, FindingKind::Inserted, message);
        }
        false
    }

    fn add_body(&mut self, envelope: &RecordEnvelope<'_>, record: &Map<String, Value>) {
        let &RecordEnvelope {
            stream: id,
            seq,
            time,
            ..
        } = envelope;
        let Ok(body) = Body::deserialize(record) else {
            return;
        };
        match body {
            Body::Start {
                component, host, ..
            } => {
                let stream = self.stream(id);
                stream.is_sidecar = component == Component::Sidecar;
                stream.host = host;
            }
            Body::Checkpoint(checkpoint) => self.add_checkpoint(envelope, &checkpoint, record),
            Body::Stop(checkpoint) => {
                self.stream(id).stop = Some(seq);
                if checkpoint != Checkpoint::default() {
                    self.add_checkpoint(envelope, &checkpoint, record);
                }
            }
            Body::Gap { lost, since, cause } if self.integrity.period.overlaps((since, time)) => {
                self.integrity.lost = self.integrity.lost.saturating_add(lost);
                let message = format!("{lost} records were lost: {cause}");
                self.integrity
                    .add(Finding::new(FindingKind::Gap, id, message).during((since, time)));
            }
            Body::Blind {
                subject,
                phase,
                cause,
            } => {
                self.stream(id).blind_events.push(BlindEvent {
                    subject,
                    seq,
                    phase,
                    time,
                    cause,
                });
            }
            Body::Peers { streams } if self.integrity.period.includes(time) => {
                self.peers
                    .extend(streams.into_iter().map(|(name, stream)| (stream, name)));
            }
            Body::Decision(_)
            | Body::Peers { .. }
            | Body::Unlock(_)
            | Body::Attribution(_)
            | Body::Policy { .. }
            | Body::Gap { .. } => {}
        }
    }

    fn add_checkpoint(
        &mut self,
        envelope: &RecordEnvelope<'_>,
        checkpoint: &Checkpoint,
        record: &Map<String, Value>,
    ) {
        let period = self.integrity.period;
        self.integrity.checkpoints += 1;
        self.stream(envelope.stream).is_sidecar = true;
        let is_signed = match self.check_signature(checkpoint, record) {
            Signature::Valid => true,
            Signature::Unchecked => false,
            Signature::KeyMissing => {
                self.stream(envelope.stream).lacked_key |= period.includes(envelope.time);
                return;
            }
            Signature::Rejected(error) => {
                let message = format!("checkpoint {} {error}", envelope.seq);
                self.doubt(envelope, FindingKind::Forged, message);
                return;
            }
        };
        if is_signed {
            self.integrity.signatures += 1;
        }
        self.stream(envelope.stream)
            .note_checkpoint(envelope.seq, is_signed, checkpoint);
        self.note_skipped(checkpoint);
        let heartbeat = Heartbeat {
            time: envelope.time,
            interval_seconds: checkpoint
                .interval_seconds
                .unwrap_or(coverage::DEFAULT_INTERVAL_SECONDS),
        };
        let recent = (is_signed && self.now.is_some_and(|now| heartbeat.reaches(now)))
            .then_some(envelope.time);
        let own = self.stream(envelope.stream);
        own.recently_signed_at = own.recently_signed_at.max(recent);
        for head in &checkpoint.heads {
            let stream = self.stream(&head.stream);
            stream.recently_signed_at = stream.recently_signed_at.max(recent);
            stream.is_end_signed |= is_signed && !head.live;
            stream.witnessed_hashes.insert(WitnessedHash {
                seq: head.seq,
                hash: fingerprint(&head.hash),
                is_signed,
            });
            stream.bounds.note_head(period, head.seq, envelope.time);
            if stream.period.is_none() {
                envelope.cluster.clone_into(&mut stream.cluster);
            }
            if head.live {
                stream.heartbeats.push(heartbeat);
            }
        }
    }

    pub(crate) fn finish(mut self) -> Integrity {
        for (stream, name) in self
            .peers
            .iter()
            .filter(|(stream, _)| !self.streams.contains_key(*stream))
        {
            let message = format!(
                "the replica {name} ran beside another, but the input has none of its records"
            );
            self.integrity
                .add(Finding::new(FindingKind::Partial, stream, message));
        }
        if !self.reads_journal && self.excerpt.is_all_time() {
            self.expect_delivered_records();
        }
        let has_keys = !self.keys.is_empty();
        let period = self.integrity.period;
        if !period.is_all_time() {
            self.narrow_streams(has_keys);
        }
        let (mut integrity, mut has_hole) = (self.integrity, self.lacks_a_replica);
        for (id, stream) in &self.streams {
            check::stream(id, stream, has_keys, &mut integrity);
            has_hole |= stream.lacks_a_signed_end();
            if let Some((from, to)) = stream.period {
                let [from, to] = [from, to].map(|time| period.clip(time));
                integrity.streams += 1;
                integrity.from = Some(integrity.from.map_or(from, |known| known.min(from)));
                integrity.to = integrity.to.max(Some(to));
            }
        }
        let now = self.now.filter(|_| !period.is_all_time());
        let end = period.until.into_iter().chain(now).min();
        let is_pruned = self.reads_journal && period.is_all_time();
        has_hole |= check::heartbeats(self.streams.values(), end, is_pruned, &mut integrity);
        let has = |kind| integrity.counts.contains_key(&kind);
        // In a journal, each sidecar names the one before it. So a run that was removed leaves more than a silence.
        has_hole |= has(FindingKind::Unsigned)
            || (has(FindingKind::Partial) && !is_pruned)
            || (has(FindingKind::Silent) && (!self.reads_journal || has(FindingKind::Partial)));
        integrity.is_covered =
            has_keys.then_some(!has_hole && integrity.verdict != IntegrityVerdict::Tampered);
        if !has_keys {
            let message = "no key was given, so no signature was checked";
            integrity.add(Finding::new(FindingKind::Unsigned, "", message));
        }
        if self.damaged_lines > 0 {
            let message = format!(
                "records that are cut short, or inside broken JSON: {}",
                self.damaged_lines
            );
            integrity.add(Finding::new(FindingKind::Damaged, "", message));
        }
        if !self.added_keys.is_empty() {
            let keys = Vec::from_iter(self.added_keys).join(", ");
            let message = format!(
                "keys that a shipper has added are under no hash, and were ignored: {keys:.300}"
            );
            integrity.add(Finding::new(FindingKind::Added, "", message));
        }
        integrity.sorted()
    }

    fn narrow_streams(&mut self, has_keys: bool) {
        let period = self.integrity.period;
        self.streams
            .retain(|_, stream| stream.may_have_run_in(period));
        for stream in self.streams.values_mut() {
            let positions = stream.narrow(has_keys, self.reads_journal);
            for (_, finding) in stream
                .doubts
                .drain(..)
                .filter(|(seq, _)| positions.contains(seq))
            {
                self.integrity.add(finding);
            }
        }
    }

    /// If the input holds a sidecar's own stream from its first record, it must also hold every record that this
    /// sidecar delivered.
    fn expect_delivered_records(&mut self) {
        let heads: Vec<_> = self
            .streams
            .values()
            .filter(|stream| stream.ledger.get(1).is_some())
            .flat_map(Stream::delivered)
            .cloned()
            .collect();
        for head in heads {
            if head.from <= head.seq {
                self.stream(&head.stream).expect_from(head.from);
            }
        }
    }
}

#[cfg(test)]
mod tests;
