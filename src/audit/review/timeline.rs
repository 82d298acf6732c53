//! Counts writes over time, in bars as narrow as the span of the data allows.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::policy::Verdict;

const MAX_BARS: i64 = 100;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// In seconds. Each is a multiple of the one before, so that bars merge without being split.
const WIDTHS: [i64; 11] = [
    1,
    5,
    15,
    60,
    300,
    900,
    HOUR,
    3 * HOUR,
    6 * HOUR,
    DAY,
    7 * DAY,
];

pub(crate) struct Timeline {
    pub bar_seconds: i64,
    /// By the number of bars since the epoch.
    pub bars: BTreeMap<i64, ActionCounts>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            bar_seconds: WIDTHS[0],
            bars: BTreeMap::new(),
        }
    }
}

impl Timeline {
    pub(crate) fn add(&mut self, time: Timestamp, counts: ActionCounts) {
        self.bars
            .entry(time.as_second().div_euclid(self.bar_seconds))
            .or_default()
            .add(counts);
        while self
            .extent()
            .is_some_and(|(first, last)| last - first >= MAX_BARS)
        {
            self.widen();
        }
    }

    /// The first and the last bar.
    pub(crate) fn extent(&self) -> Option<(i64, i64)> {
        Some((*self.bars.keys().next()?, *self.bars.keys().next_back()?))
    }

    fn widen(&mut self) {
        let wider = WIDTHS
            .into_iter()
            .find(|width| *width > self.bar_seconds)
            .unwrap_or(2 * self.bar_seconds);
        for (bar, counts) in std::mem::take(&mut self.bars) {
            self.bars
                .entry(bar.div_euclid(wider / self.bar_seconds))
                .or_default()
                .add(counts);
        }
        self.bar_seconds = wider;
    }
}

/// Numbers of writes, by the action taken.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ActionCounts {
    pub audited: u64,
    pub warned: u64,
    pub denied: u64,
}

impl ActionCounts {
    pub(crate) fn of(action: Verdict, writes: u64) -> Self {
        let count = |wanted| if action == wanted { writes } else { 0 };
        Self {
            audited: count(Verdict::Audit),
            warned: count(Verdict::Warn),
            denied: count(Verdict::Deny),
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.audited += other.audited;
        self.warned += other.warned;
        self.denied += other.denied;
    }

    pub(crate) fn total(self) -> u64 {
        self.audited + self.warned + self.denied
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bars_fit_any_span_and_lose_no_write() {
        for (span, bar_seconds) in [
            (40, 1),
            (300, 5),
            (HOUR, 60),
            (DAY, 900),
            (90 * DAY, DAY),
            (3650 * DAY, 56 * DAY),
        ] {
            let mut timeline = Timeline::default();
            for step in 0..=50 {
                let time = Timestamp::from_second(1_800_000_000 + span * step / 50).unwrap();
                timeline.add(
                    time,
                    ActionCounts {
                        warned: 1,
                        ..ActionCounts::default()
                    },
                );
            }
            let total: u64 = timeline.bars.values().map(|bar| bar.total()).sum();
            assert_eq!((timeline.bar_seconds, total), (bar_seconds, 51), "{span}");
        }
    }
}
