//! The thread that tells one hook about new records.
//!
//! It is best effort. The pruner does not know its position, so a hook that fails or hangs never holds the journal.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::hook::Hook;
use super::notice::NoticeDigest;
use super::notice::text::Notice;
use super::sink_status::SinkStatus;
use crate::audit::journal::cursor::{Cursor, MAX_BATCH_BYTES};
use crate::audit::journal::segment::Segment;
use crate::audit::record::{Body, Record};
use crate::runtime::backoff::BackOff;

/// What arrives within this time of an event shares its message.
const GATHERING: Duration = Duration::from_secs(1);
/// The record that names the person behind a write of Argo CD's API server comes within this time.
const WAIT_FOR_ARGO_CD: Duration = Duration::from_secs(4);
const MIN_PAUSE_BETWEEN_MESSAGES: Duration = Duration::from_secs(10);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(5);
/// Older events are no news. This is also how long a request waits for its approval.
const MAX_AGE: SignedDuration = SignedDuration::from_hours(1);

#[derive(Default)]
struct NotifierState {
    /// The journal as it was last listed.
    segments: Arc<[Segment]>,
    is_ending: bool,
    trouble: Option<String>,
}

pub(super) struct Notifier {
    pub name: String,
    shared: Arc<Mutex<NotifierState>>,
    thread: JoinHandle<()>,
}

impl Notifier {
    /// A bad argument gives a notifier that says why, because a sidecar that exits would stop admission.
    pub(super) fn start(folder: &Path, argument: &str, number: usize) -> io::Result<Self> {
        let hook = Hook::parse(argument).ok();
        let name = hook.as_ref().and_then(|hook| hook.name.clone());
        let name = name.unwrap_or_else(|| format!("notify-{number}"));
        let shared = Arc::<Mutex<NotifierState>>::default();
        let teller = Teller {
            argument: argument.into(),
            name: name.clone(),
            hook,
            // No sink's name has an underscore.
            cursor: Cursor::load(folder, &format!("notify_{number}_{name}")),
            digest: NoticeDigest::default(),
            due: Instant::now(),
            back_off: BackOff::new(GATHERING, MAX_RETRY_DELAY),
            shared: Arc::clone(&shared),
        };
        let thread = std::thread::Builder::new().spawn(move || teller.run())?;
        Ok(Self {
            name,
            shared,
            thread,
        })
    }

    pub(super) fn offer(&self, segments: Arc<[Segment]>) {
        self.shared.lock().segments = segments;
        self.thread.thread().unpark();
    }

    /// Has the thread send what it holds, and end.
    pub(super) fn end(&self) {
        self.shared.lock().is_ending = true;
        self.thread.thread().unpark();
    }

    pub(super) fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    pub(super) fn status(&self) -> SinkStatus {
        SinkStatus {
            backlog: 0,
            trouble: self.shared.lock().trouble.clone(),
            skipped: 0,
        }
    }
}

struct Teller {
    argument: String,
    name: String,
    /// Read again after each failure, since the argument may name a file that gets a new URL.
    hook: Option<Hook>,
    cursor: Cursor,
    digest: NoticeDigest,
    /// The earliest time for the next message.
    due: Instant,
    back_off: BackOff,
    shared: Arc<Mutex<NotifierState>>,
}

impl Teller {
    fn run(mut self) {
        loop {
            let shared = self.shared.lock();
            let (segments, is_ending) = (Arc::clone(&shared.segments), shared.is_ending);
            drop(shared);
            if self.hook.is_none() {
                match Hook::parse(&self.argument) {
                    Ok(hook) => {
                        self.hook = Some(hook);
                        // With a message waiting, the trouble was in sending it, and lasts until that works.
                        if self.digest.total() == 0 {
                            self.report(None);
                        }
                    }
                    Err(error) => self.report(Some(error.to_string())),
                }
            }
            self.gather(&segments);
            if self.digest.total() > 0 && (is_ending || self.due <= Instant::now()) {
                self.tell();
            }
            // The next sidecar then finds a message that is still waiting.
            if self.digest.total() == 0 {
                self.cursor.save();
            }
            if is_ending {
                return;
            }
            if self.digest.total() > 0 {
                std::thread::park_timeout(
                    self.due
                        .saturating_duration_since(Instant::now())
                        .max(GATHERING / 10),
                );
            } else {
                std::thread::park();
            }
        }
    }

    fn gather(&mut self, segments: &[Segment]) {
        let Some(hook) = self.hook.as_ref().filter(|_| !segments.is_empty()) else {
            return;
        };
        let now = Timestamp::now();
        self.cursor.retain(segments);
        for segment in segments.iter().filter(|segment| !segment.is_sidecars()) {
            // A segment that cannot be read has been pruned.
            while let Ok(Some(batch)) = self.cursor.read(segment, MAX_BATCH_BYTES) {
                let records = batch
                    .records()
                    .filter_map(|line| serde_json::from_slice::<Record>(line).ok());
                for record in records.filter(|record| now.duration_since(record.time) < MAX_AGE) {
                    if let Body::Attribution(named) = &record.body {
                        self.digest.attribute(named);
                    }
                    let Some(event) = hook.interest.event_in(&record) else {
                        continue;
                    };
                    if self.digest.total() == 0 {
                        let awaits_a_name = matches!(&record.body, Body::Decision(decision) if decision.may_be_attributed());
                        let gathering = if awaits_a_name {
                            WAIT_FOR_ARGO_CD
                        } else {
                            GATHERING
                        };
                        self.due = self.due.max(Instant::now() + gathering);
                    }
                    self.digest.add(Notice::of(event, &record));
                }
                self.cursor.pass(&batch);
            }
        }
    }

    fn tell(&mut self) {
        let Some(mut hook) = self
            .hook
            .take()
            .filter(|_| Timestamp::now().duration_since(self.digest.latest) < MAX_AGE)
        else {
            self.digest = NoticeDigest::default();
            return;
        };
        let pause = match hook.tell(&self.digest) {
            Ok(()) => {
                self.digest = NoticeDigest::default();
                self.hook = Some(hook);
                self.back_off.reset();
                self.report(None);
                MIN_PAUSE_BETWEEN_MESSAGES
            }
            Err(failure) => {
                self.report(Some(failure.cause));
                failure
                    .retry_after
                    .unwrap_or_default()
                    .max(self.back_off.next_delay())
            }
        };
        self.due = Instant::now() + pause;
    }

    fn report(&self, trouble: Option<String>) {
        let previous = std::mem::replace(&mut self.shared.lock().trouble, trouble.clone());
        if let Some(trouble) = trouble.filter(|trouble| previous.as_ref() != Some(trouble)) {
            tracing::warn!(hook = self.name, "nobody can be notified: {trouble}");
        }
    }
}
