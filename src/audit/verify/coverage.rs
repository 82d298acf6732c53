//! Works out from heartbeats when at least one replica was running, and when none was.

use jiff::{SignedDuration, Timestamp};

/// The heartbeat interval that is assumed where no checkpoint states one.
pub(super) const DEFAULT_INTERVAL_SECONDS: u32 = 60;

/// A moment at which a replica was alive.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Heartbeat {
    pub time: Timestamp,
    pub interval_seconds: u32,
}

impl Heartbeat {
    /// Whether the next one need not have come by `time`.
    pub(super) fn reaches(self, time: Timestamp) -> bool {
        time.duration_since(self.time) <= longest_pause(self.interval_seconds)
    }
}

fn longest_pause(interval_seconds: u32) -> SignedDuration {
    SignedDuration::from_secs(2 * i64::from(interval_seconds) + 2)
}

pub(super) type Interval = (Timestamp, Timestamp);

/// Returns the periods in which one replica's heartbeats came on time. One late or lost heartbeat does not end a period.
pub(super) fn alive(mut beats: Vec<Heartbeat>) -> Vec<Interval> {
    beats.sort_unstable();
    let follows = |earlier: &Heartbeat, later: &Heartbeat| {
        later.time.duration_since(earlier.time)
            <= longest_pause(earlier.interval_seconds.min(later.interval_seconds))
    };
    beats
        .chunk_by(follows)
        .map(|run| (run[0].time, run[run.len() - 1].time))
        .collect()
}

/// Returns the gaps between `periods`, which may overlap.
pub(super) fn silences(mut periods: Vec<Interval>) -> Vec<Interval> {
    periods.sort_unstable();
    let mut silences = Vec::new();
    let mut covered_until = None;
    for (from, to) in periods {
        if let Some(until) = covered_until
            && until < from
        {
            silences.push((until, from));
        }
        covered_until = covered_until.max(Some(to));
    }
    silences
}
