//! Gets a batch into a sink that may refuse it, by finding a size that it takes and the records that it never will.

use std::sync::Arc;

use super::formats::Purpose;
use super::own_stream::{OwnStream, skipped_range};
use super::sink::{Sink, SinkFailure};
use crate::audit::journal::cursor::{Batch, MAX_BATCH_BYTES};
use crate::audit::record::MAX_LINE_BYTES;

pub(super) enum DeliveryOutcome {
    Delivered,
    /// The sink will never have this many of the batch's records. A checkpoint says so.
    Skipped(u64),
    /// The batch must be read again, at the new and smaller [`Delivery::batch_bytes`].
    Split,
}

pub(super) struct Delivery {
    pub sink: Sink,
    /// How large the next batch may be. It halves at a failure, and grows slowly with each success.
    pub batch_bytes: usize,
    own: Arc<OwnStream>,
}

impl Delivery {
    pub(super) fn new(sink: Sink, own: Arc<OwnStream>) -> Self {
        Self {
            sink,
            batch_bytes: MAX_BATCH_BYTES,
            own,
        }
    }

    /// The id of this sidecar's stream.
    pub(super) fn own_stream(&self) -> String {
        self.own.journal.head().stream
    }

    pub(super) fn deliver(&mut self, batch: &Batch) -> Result<DeliveryOutcome, SinkFailure> {
        let half = batch.lines.len() / 2;
        match self.sink.send(&batch.lines, Purpose::Delivery) {
            Ok(()) => {
                let grown = self.batch_bytes + self.batch_bytes / 8 + 1024;
                self.batch_bytes = grown.min(MAX_BATCH_BYTES);
                Ok(DeliveryOutcome::Delivered)
            }
            Err(SinkFailure::Refused(_)) if batch.records().nth(1).is_some() => {
                self.batch_bytes = half;
                Ok(DeliveryOutcome::Split)
            }
            Err(SinkFailure::Refused(cause)) => self.skip_if_hopeless(&batch.lines, cause),
            Err(failure @ SinkFailure::Dropped(count)) => {
                self.skip(&batch.lines, count, &failure.to_string())
            }
            // A server that finds a body too large may also just close the connection.
            Err(failure @ SinkFailure::Unavailable(_)) => {
                self.batch_bytes = self.batch_bytes.min(half.max(MAX_LINE_BYTES));
                Err(failure)
            }
            Err(failure) => Err(failure),
        }
    }

    /// A sink that refuses everything is misconfigured, and one that refuses now and then has a bad backend. Neither must
    /// lose anything. So a record is skipped only if it is refused every time, while the sidecar's latest is taken every time.
    /// The runs differ in length, so that no rotation of backends fits them.
    fn skip_if_hopeless(
        &mut self,
        line: &[u8],
        cause: String,
    ) -> Result<DeliveryOutcome, SinkFailure> {
        let probe = self.own.journal.last_line();
        if probe.is_empty() {
            return Err(SinkFailure::Refused(cause));
        }
        for attempts in 2..=5 {
            (0..2).try_for_each(|_| self.sink.send(&probe, Purpose::Probe))?;
            for _ in 0..attempts {
                match self.sink.send(line, Purpose::Delivery) {
                    Err(SinkFailure::Refused(_)) => {}
                    other => return other.map(|()| DeliveryOutcome::Delivered),
                }
            }
        }
        self.skip(line, 1, &cause)
    }

    /// States that the sink lacks `count` of the lines.
    fn skip(&self, lines: &[u8], count: u64, cause: &str) -> Result<DeliveryOutcome, SinkFailure> {
        // This is on disk before the cursor moves, so that no kill can leave the hole unexplained.
        let skipped = skipped_range(lines, &self.sink.name, cause);
        self.own
            .state(skipped.as_slice())
            .map_err(SinkFailure::unavailable)?;
        tracing::warn!(
            sink = self.sink.name,
            count,
            "a record was skipped: {cause}"
        );
        Ok(DeliveryOutcome::Skipped(count))
    }
}
