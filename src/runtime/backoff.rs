//! Growing delays between retries, with jitter so that replicas do not all retry at the same moment.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// The first and the longest delay of the default back-off, which is for calls to the API server.
const FIRST_API_DELAY: Duration = Duration::from_millis(250);
const MAX_API_DELAY: Duration = Duration::from_secs(8);

pub(crate) struct BackOff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
    max_delay: Duration,
    retries: u32,
}

impl Default for BackOff {
    fn default() -> Self {
        Self::new(FIRST_API_DELAY, MAX_API_DELAY)
    }
}

impl BackOff {
    /// Delays double from `first_delay`, and never exceed `max_delay`.
    pub(crate) fn new(first_delay: Duration, max_delay: Duration) -> Self {
        // Jitter adds up to the whole delay again, so the doubling stops at half of the maximum. Cutting the sum off
        // at the maximum instead would leave no jitter in a long outage.
        let builder = ExponentialBuilder::new()
            .with_min_delay(first_delay)
            .with_max_delay(max_delay / 2)
            .with_jitter()
            .without_max_times();
        Self {
            builder,
            delays: builder.build(),
            max_delay,
            retries: 0,
        }
    }

    pub(crate) fn next_delay(&mut self) -> Duration {
        self.retries = self.retries.saturating_add(1);
        self.delays.next().unwrap_or(self.max_delay)
    }

    /// The number of delays since the last reset.
    pub(crate) fn retries(&self) -> u32 {
        self.retries
    }

    pub(crate) fn reset(&mut self) {
        self.delays = self.builder.build();
        self.retries = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_the_maximum_and_keep_their_jitter() {
        let mut back_off = BackOff::default();
        let delays: Vec<_> = (0..1000).map(|_| back_off.next_delay()).collect();
        assert!((FIRST_API_DELAY..=FIRST_API_DELAY * 2).contains(&delays[0]));
        let late = &delays[4..];
        assert!(
            late.iter()
                .all(|delay| (MAX_API_DELAY / 2..=MAX_API_DELAY).contains(delay))
        );
        assert!(late.iter().any(|delay| *delay != late[0]));
    }

    #[test]
    fn a_reset_returns_to_the_first_delay() {
        let mut back_off = BackOff::default();
        for _ in 0..5 {
            back_off.next_delay();
        }
        assert_eq!(back_off.retries(), 5);
        back_off.reset();
        assert_eq!(back_off.retries(), 0);
        assert!(back_off.next_delay() <= FIRST_API_DELAY * 2);
    }
}
