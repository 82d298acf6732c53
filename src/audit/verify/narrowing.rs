//! Narrows a stream to a period, so that a store that is still being written can be proven complete up to a time.
//!
//! The period is turned into a range of positions. The range reaches back to a record or a checkpoint from before the
//! period, and on to the first signature after it. So no time is believed that a signature does not cover, and a record
//! cannot be hidden by giving it another time.

use std::ops::RangeInclusive;

use jiff::SignedDuration;

use super::coverage::DEFAULT_INTERVAL_SECONDS;
use super::period::{Bounds, Period, lowest};
use super::stream::Stream;

impl Stream {
    /// A process that was killed may have run for a while after its last sign of life.
    pub(super) fn may_have_run_in(&self, period: Period) -> bool {
        let interval = self
            .heartbeats
            .first()
            .map_or(DEFAULT_INTERVAL_SECONDS, |beat| beat.interval_seconds);
        let grace = SignedDuration::from_secs(if self.stop.is_some() {
            0
        } else {
            2 * i64::from(interval)
        });
        self.bounds.signs.is_some_and(|(first, last)| {
            period.overlaps((first, last.checked_add(grace).unwrap_or(last)))
        })
    }

    /// Forgets what lies outside the positions that prove the period, and returns those.
    pub(super) fn narrow(&mut self, has_keys: bool, is_from_journal: bool) -> RangeInclusive<u64> {
        let end = self
            .bounds
            .closing
            .into_iter()
            .chain(self.stop)
            .min()
            .map(|end| end.max(self.bounds.reached));
        let positions = self.first_needed(end)
            ..=end
                .and_then(|end| self.anchor(end, has_keys))
                .unwrap_or(u64::MAX);
        let (&first, &last) = (positions.start(), positions.end());

        self.has_outlived_period = self.bounds.closing.is_some();
        self.period = self.period.or(self.bounds.signs);
        self.needed_from = first;
        self.expected_from = match self.expected_from {
            Some(from) if is_from_journal || self.bounds.last_witnessed_before == 0 => {
                Some(from.max(first))
            }
            // A sink gets records in order, so an input that has the earlier checkpoint must have what followed it.
            _ => (!is_from_journal && self.bounds.last_witnessed_before > 0).then_some(first),
        };
        self.ledger.retain(&positions);
        self.witnessed_hashes
            .retain(|witnessed| positions.contains(&witnessed.seq));
        self.last_unsigned_checkpoint = self
            .last_unsigned_checkpoint
            .filter(|seq| positions.contains(seq));
        self.skipped.retain_mut(|skipped| {
            (skipped.from, skipped.to) = (skipped.from.max(first), skipped.to.min(last));
            skipped.from <= skipped.to
        });
        if self.has_outlived_period {
            self.backlog.clear();
        }
        positions
    }

    fn first_needed(&self, end: Option<u64>) -> u64 {
        let Bounds {
            last_record_before,
            last_witnessed_before,
            first_record_inside,
            ..
        } = self.bounds;
        let by_record = Some(last_record_before).filter(|seq| end.is_none_or(|end| *seq <= end));
        lowest(
            first_record_inside,
            by_record
                .unwrap_or(0)
                .max(last_witnessed_before.saturating_add(1)),
        )
    }

    /// The first position from `end` on that a checkpoint vouches for.
    fn anchor(&self, end: u64, has_keys: bool) -> Option<u64> {
        let witnessed = self
            .witnessed_hashes
            .iter()
            .filter(|witnessed| witnessed.is_signed || !has_keys);
        let vouched = witnessed
            .map(|witnessed| witnessed.seq)
            .chain(self.signed_checkpoints.iter().copied());
        vouched
            .filter(|seq| *seq >= end)
            .min()
            .or((!has_keys).then_some(end))
    }
}
