//! The time that one call may take, and how it is divided.

use std::cell::Cell;
use std::time::Duration;

use axum::http::Uri;
use cpu_time::ThreadTime;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::policy::Span;

/// Assumed for a call that does not state its timeout. It is the API server's default.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// Look-ups get half of the call's timeout, and no more than this.
const MAX_LOOKUP_TIME: Duration = Duration::from_millis(1500);
/// The API server's clock starts before ours, and the answer has yet to reach it.
const TRANSIT_TIME: Duration = Duration::from_millis(100);
/// How long a run of the core may go on in the fast lane, where it holds up the thread's other work.
const FAST_LANE_TIME: Duration = Duration::from_millis(2);
/// The CPU time of a run in the slow lane. It holds the cache's lock, so a watch may wait for it.
const SLOW_LANE_TIME: Duration = Duration::from_millis(40);

/// Where a review is judged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    /// On the thread that serves the connection.
    Fast,
    /// On a thread of its own, a few at a time.
    Slow,
}

pub(super) struct TimeBudget {
    began: Instant,
    timeout: Duration,
    /// The time spent on judging so far, without the waits.
    spent: Duration,
    /// Cancelled if the API server hangs up.
    abandoned: CancellationToken,
}

impl TimeBudget {
    pub(super) fn new(uri: &Uri, began: Instant, abandoned: CancellationToken) -> Self {
        let mut pairs = uri.query().unwrap_or_default().split('&');
        let stated = pairs.find_map(|pair| pair.strip_prefix("timeout=")?.parse::<Span>().ok());
        Self {
            began,
            timeout: stated.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0.unsigned_abs()),
            spent: Duration::ZERO,
            abandoned,
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn lookup_deadline(&self) -> Instant {
        self.began + MAX_LOOKUP_TIME.min(self.timeout / 2)
    }

    pub(super) fn spend(&mut self, time: Duration) {
        self.spent += time;
    }

    /// Whether the next round must give the answer. That keeps all rounds together within a third of the timeout.
    pub(super) fn is_in_last_round(&self) -> bool {
        self.spent >= self.timeout / 8 || Instant::now() >= self.lookup_deadline()
    }

    /// Whether the API server has stopped waiting for the answer.
    pub(super) fn is_late(&self) -> bool {
        self.elapsed() + TRANSIT_TIME >= self.timeout || self.abandoned.is_cancelled()
    }

    pub(super) fn timer(&self, lane: Lane) -> Timer {
        // A review that has queued for this long gets only what the core never cuts short.
        let is_pressed = self.elapsed() >= self.timeout / 2 + self.timeout / 8;
        let allowance = match lane {
            Lane::Fast => FAST_LANE_TIME,
            Lane::Slow if is_pressed => Duration::ZERO,
            Lane::Slow => SLOW_LANE_TIME,
        };
        Timer {
            allowance,
            end: Cell::new(None),
            has_run_out: Cell::new(false),
        }
    }
}

/// Times one run of the core from its first question about time, which most runs never ask.
///
/// It counts the thread's CPU time, so that a busy or throttled machine does not change a verdict.
pub(super) struct Timer {
    allowance: Duration,
    end: Cell<Option<Duration>>,
    has_run_out: Cell<bool>,
}

impl Timer {
    pub(super) fn is_out_of_time(&self) -> bool {
        let Ok(now) = ThreadTime::try_now().map(|now| now.as_duration()) else {
            return false;
        };
        let end = self.end.get().unwrap_or(now + self.allowance);
        self.end.set(Some(end));
        self.has_run_out.set(now >= end);
        now >= end
    }

    pub(super) fn run_out(&self) {
        self.has_run_out.set(true);
    }

    pub(super) fn has_run_out(&self) -> bool {
        self.has_run_out.get()
    }
}
