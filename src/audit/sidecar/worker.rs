//! The thread that delivers the journal to one sink.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::delivery::{Delivery, DeliveryOutcome};
use super::own_stream::OwnStream;
use super::sink::{Sink, SinkFailure};
use super::sink_status::SinkStatus;
use crate::audit::journal::cursor::Cursor;
use crate::audit::journal::segment::Segment;
use crate::runtime::backoff::BackOff;

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
/// A write to a pipe that nobody reads never fails, so a batch that takes this long counts as a failure.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// A sink that works, but needs longer than this for what it was offered, is not keeping up.
const LAGGING_AFTER: Duration = Duration::from_secs(30);

struct DeliveryProgress {
    cursor: Cursor,
    /// The journal as it was last listed.
    segments: Arc<[Segment]>,
    is_caught_up: bool,
    /// When the thread began its present pass over the segments, and its present batch.
    pass_began: Option<Instant>,
    batch_began: Option<Instant>,
    /// Why the last delivery failed, if it did.
    error: Option<String>,
    skipped: u64,
}

impl DeliveryProgress {
    fn trouble(&self) -> Option<String> {
        let is_stalled = has_lasted(self.batch_began, STALLED_AFTER);
        let stalled = || format!("it has taken nothing for {STALLED_AFTER:?} or more");
        self.error.clone().or_else(|| is_stalled.then(stalled))
    }
}

fn has_lasted(began: Option<Instant>, duration: Duration) -> bool {
    began.is_some_and(|began| began.elapsed() >= duration)
}

struct WorkerState {
    progress: Mutex<DeliveryProgress>,
    offered: Condvar,
}

pub(super) struct SinkWorker {
    pub name: String,
    shared: Arc<WorkerState>,
    thread: std::thread::Thread,
}

impl SinkWorker {
    /// The thread ends with the process.
    pub(super) fn start(folder: &Path, sink: Sink, own: Arc<OwnStream>) -> io::Result<Self> {
        let name = sink.name.clone();
        let shared = Arc::new(WorkerState {
            progress: Mutex::new(DeliveryProgress {
                cursor: Cursor::load(folder, &sink.cursor),
                segments: Arc::default(),
                is_caught_up: true,
                pass_began: None,
                batch_began: None,
                error: None,
                skipped: 0,
            }),
            offered: Condvar::new(),
        });
        let for_thread = Arc::clone(&shared);
        let thread = std::thread::Builder::new()
            .spawn(move || keep_delivering(Delivery::new(sink, own), &for_thread))?;
        Ok(Self {
            name,
            shared,
            thread: thread.thread().clone(),
        })
    }

    /// Tells the thread what the journal holds now.
    pub(super) fn offer(&self, segments: Arc<[Segment]>) {
        let mut progress = self.shared.progress.lock();
        // Usually only sizes have changed, and the cursor has nothing to forget.
        let mut places = progress.segments.iter().zip(segments.iter());
        let is_same = |(old, new): (&Segment, &Segment)| {
            (&old.stream, old.first_seq) == (&new.stream, new.first_seq)
        };
        if progress.segments.len() != segments.len() || !places.all(is_same) {
            progress.cursor.retain(&segments);
        }
        progress.segments = segments;
        progress.is_caught_up = false;
        self.shared.offered.notify_one();
    }

    /// Cuts a back-off short, but not a pause that the sink has asked for.
    pub(super) fn hurry(&self) {
        self.thread.unpark();
    }

    pub(super) fn save(&self) {
        self.shared.progress.lock().cursor.save();
    }

    /// How many bytes of the segment the sink has taken.
    pub(super) fn offset(&self, segment: &Segment) -> u64 {
        self.shared.progress.lock().cursor.offset(segment)
    }

    /// Whether the sink is failing or too slow, so that waiting for it would cost the other sinks records.
    pub(super) fn is_holding_up(&self) -> bool {
        let progress = self.shared.progress.lock();
        progress.trouble().is_some() || has_lasted(progress.pass_began, LAGGING_AFTER)
    }

    pub(super) fn count_skipped(&self, count: u64) {
        self.shared.progress.lock().skipped += count;
    }

    pub(super) fn status(&self) -> SinkStatus {
        let progress = self.shared.progress.lock();
        SinkStatus {
            backlog: if progress.is_caught_up {
                0
            } else {
                progress.cursor.bytes_behind(&progress.segments)
            },
            trouble: progress.trouble(),
            skipped: progress.skipped,
        }
    }
}

fn keep_delivering(mut delivery: Delivery, shared: &WorkerState) {
    let mut back_off = BackOff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
    let own_stream = delivery.own_stream();
    loop {
        let mut progress = shared.progress.lock();
        shared
            .offered
            .wait_while(&mut progress, |progress| progress.is_caught_up);
        let segments = Arc::clone(&progress.segments);
        // This sidecar's `start` must be pruned before whatever it delivers, and so must be delivered first.
        let start = segments.iter().find(|segment| {
            segment.stream == own_stream
                && segment.begins_a_sidecar()
                && progress.cursor.offset(segment) == 0
        });
        progress.pass_began = Some(Instant::now());
        drop(progress);

        let result = start
            .into_iter()
            .chain(segments.iter())
            .try_for_each(|segment| {
                deliver_segment(&mut delivery, segment, &shared.progress, &mut back_off)
            });

        let mut progress = shared.progress.lock();
        progress.pass_began = None;
        progress.batch_began = None;
        progress.is_caught_up = progress.cursor.bytes_behind(&progress.segments) == 0;
        let is_stuck = !progress.is_caught_up && Arc::ptr_eq(&segments, &progress.segments);
        let error = result.as_ref().err().map(SinkFailure::to_string);
        let previous = std::mem::replace(&mut progress.error, error.clone());
        drop(progress);
        if let Some(error) = error.filter(|error| previous.as_ref() != Some(error)) {
            let sink = &delivery.sink.name;
            tracing::warn!(sink, "delivery failed, and is retried: {error}");
        }
        match result {
            Err(SinkFailure::Throttled(_, pause)) => {
                std::thread::sleep(pause.max(FIRST_RETRY_DELAY));
            }
            Err(_) => std::thread::park_timeout(back_off.next_delay()),
            // A line is only half written, or a segment has vanished.
            Ok(()) if is_stuck => std::thread::park_timeout(FIRST_RETRY_DELAY),
            Ok(()) => {}
        }
    }
}

fn deliver_segment(
    delivery: &mut Delivery,
    segment: &Segment,
    progress: &Mutex<DeliveryProgress>,
    back_off: &mut BackOff,
) -> Result<(), SinkFailure> {
    loop {
        let next = progress.lock().cursor.read(segment, delivery.batch_bytes);
        let batch = match next {
            Ok(Some(batch)) => batch,
            Ok(None) => return Ok(()),
            // It was pruned after it was listed.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Err(error) => return Err(SinkFailure::unavailable(error)),
        };
        progress.lock().batch_began = Some(Instant::now());
        let skipped = match delivery.deliver(&batch)? {
            DeliveryOutcome::Split => continue,
            DeliveryOutcome::Delivered => 0,
            DeliveryOutcome::Skipped(count) => count,
        };
        back_off.reset();
        let mut progress = progress.lock();
        progress.cursor.advance(&batch);
        progress.skipped += skipped;
        if progress.error.take().is_some() {
            drop(progress);
            tracing::info!(sink = delivery.sink.name, "delivering again");
        }
    }
}
