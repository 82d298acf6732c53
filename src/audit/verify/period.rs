//! The period that a command is asked about, and where it lies in a stream.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::coverage::Interval;

/// How much is read on each side of a period, to find the checkpoints that enclose it.
const MARGIN: SignedDuration = SignedDuration::from_mins(30);
/// A checkpoint may miss a record that was being written while it was made.
const CHECKPOINT_LAG: SignedDuration = SignedDuration::from_millis(500);

/// From `since`, and before `until`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Period {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Period {
    pub(crate) fn is_all_time(&self) -> bool {
        *self == Self::default()
    }

    fn begins_after(self, time: Timestamp) -> bool {
        self.since.is_some_and(|since| time < since)
    }

    fn has_ended_by(self, time: Timestamp) -> bool {
        self.until.is_some_and(|until| time >= until)
    }

    pub(crate) fn includes(self, time: Timestamp) -> bool {
        self.overlaps((time, time))
    }

    pub(super) fn overlaps(self, (from, to): Interval) -> bool {
        !self.begins_after(to) && !self.has_ended_by(from)
    }

    pub(super) fn clip(self, time: Timestamp) -> Timestamp {
        let time = self.since.map_or(time, |since| time.max(since));
        self.until.map_or(time, |until| time.min(until))
    }

    pub(crate) fn with_margin(self) -> Self {
        Self {
            since: self.since.and_then(|since| since.checked_sub(MARGIN).ok()),
            until: self.until.and_then(|until| until.checked_add(MARGIN).ok()),
        }
    }
}

/// Where the period lies in one stream, by its own records and by the checkpoints that name it.
#[derive(Default)]
pub(crate) struct Bounds {
    pub last_record_before: u64,
    pub last_witnessed_before: u64,
    pub first_record_inside: Option<u64>,
    /// The stream had come at least this far when the period ended.
    pub reached: u64,
    /// And it had come no further than this.
    pub closing: Option<u64>,
    /// The first and the last time at which anything shows that the stream existed.
    pub signs: Option<Interval>,
}

pub(super) fn lowest(known: Option<u64>, seq: u64) -> u64 {
    known.map_or(seq, |known| known.min(seq))
}

impl Bounds {
    pub(super) fn note_record(&mut self, period: Period, seq: u64, time: Timestamp) {
        self.note(period, seq, time);
        if period.begins_after(time) {
            self.last_record_before = self.last_record_before.max(seq);
        } else if period.has_ended_by(time) {
            self.closing = Some(lowest(self.closing, seq));
        } else {
            self.first_record_inside = Some(lowest(self.first_record_inside, seq));
        }
    }

    /// A checkpoint of this time names `seq` as the stream's last record.
    pub(super) fn note_head(&mut self, period: Period, seq: u64, time: Timestamp) {
        self.note(period, seq, time);
        if period.begins_after(time) {
            self.last_witnessed_before = self.last_witnessed_before.max(seq);
        } else if time
            .checked_sub(CHECKPOINT_LAG)
            .is_ok_and(|time| period.has_ended_by(time))
        {
            self.closing = Some(lowest(self.closing, seq));
        }
    }

    fn note(&mut self, period: Period, seq: u64, time: Timestamp) {
        let (first, last) = self.signs.unwrap_or((time, time));
        self.signs = Some((first.min(time), last.max(time)));
        if !period.has_ended_by(time) {
            self.reached = self.reached.max(seq);
        }
    }
}
