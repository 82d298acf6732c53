//! The positions of one stream that were skipped for any sink. An input may lack those without having been tampered with.

use super::ledger::Ledger;
use crate::audit::record::checkpoint::Skipped;

/// The first and the last position.
type Range = (u64, u64);

/// Sorted, and without overlaps.
pub(super) struct SkippedRanges(Vec<Range>);

impl SkippedRanges {
    pub(super) fn new(skipped: &[Skipped]) -> Self {
        let mut ranges: Vec<_> = skipped.iter().map(|it| (it.from, it.to)).collect();
        ranges.retain(|(first, last)| 0 < *first && first <= last);
        ranges.sort_unstable();
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.0 <= earlier.1;
            if overlaps {
                earlier.1 = earlier.1.max(later.1);
            }
            overlaps
        });
        Self(ranges)
    }

    /// The parts of the range from `first` to `last` that were not skipped.
    pub(super) fn outside(&self, mut first: u64, last: u64) -> Vec<Range> {
        let start = self.0.partition_point(|range| range.1 < first);
        let mut parts = Vec::new();
        for &(from, to) in self.0[start..].iter().take_while(|range| range.0 <= last) {
            if first < from {
                parts.push((first, from - 1));
            }
            if to >= last {
                return parts;
            }
            first = to + 1;
        }
        parts.push((first, last));
        parts
    }

    /// How many of the skipped records the ledger lacks.
    pub(super) fn absent_from(&self, ledger: &Ledger) -> u64 {
        self.0
            .iter()
            .map(|&(first, last)| last - first + 1 - ledger.count(first, last))
            .sum()
    }
}
