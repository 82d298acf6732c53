//! Delivers the journal to the sinks at least once, notifies people, signs checkpoints, and keeps the journal within its cap.
//!
//! Each sink has a thread and a cursor of its own, so one that hangs holds up nobody else.

mod checkpoints;
mod delivery;
mod endpoint;
pub(crate) mod formats;
pub(crate) mod hook;
pub(crate) mod notice;
mod notifier;
mod own_stream;
mod prune;
pub(crate) mod sink;
pub(crate) mod sink_status;
mod worker;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use self::checkpoints::HeadTracker;
use self::notifier::Notifier;
pub(crate) use self::own_stream::KeySource;
use self::own_stream::OwnStream;
use self::prune::Pruner;
use self::sink::Sink;
use self::sink_status::SinkStatuses;
use self::worker::SinkWorker;
use super::journal::Journal;
use super::journal::listing::Listing;
use super::record::checkpoint::Checkpoint;

use super::record::{Body, Component};

/// The records that arrive within this time are delivered as one batch.
const TICK: Duration = Duration::from_millis(100);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
/// How often an unchanged status is confirmed. Each time costs the disk a block.
const STATUS_INTERVAL: Duration = Duration::from_mins(1);

const LAST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct SidecarOptions {
    pub folder: PathBuf,
    pub cap: u64,
    pub retention: Duration,
    pub interval: Duration,
    pub flush_timeout: Duration,
    pub key: Option<KeySource>,
}

struct Sidecar {
    options: SidecarOptions,
    own: Arc<OwnStream>,
    listing: Listing,
    head_tracker: HeadTracker,
    pruner: Pruner,
    workers: Vec<SinkWorker>,
    notifiers: Vec<Notifier>,
    /// The public keys of the sidecars that had this journal before.
    earlier_keys: Vec<String>,
    last_checkpoint: Option<Instant>,
    last_maintenance: Option<Instant>,
    /// The status that is on disk, and when it was last written or confirmed.
    last_status: Option<(SinkStatuses, Instant)>,
}

fn is_due(last: Option<Instant>, interval: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= interval)
}

/// Follows the journal until `stop`, then delivers what is left and returns.
/// `hooks` are the arguments of `--notify`.
pub(crate) fn run(
    options: SidecarOptions,
    sinks: Vec<Sink>,
    hooks: &[String],
    stop: &CancellationToken,
) -> io::Result<()> {
    let folder = options.folder.clone();
    std::fs::create_dir_all(&folder)?;
    // The lock is on the folder itself, because a lock file would need room on a disk that may be full.
    let folder_lock = File::open(&folder)?;
    folder_lock
        .try_lock()
        .map_err(|_| io::Error::other("another sidecar is following this journal"))?;

    let mut head_tracker = HeadTracker::new(&folder)?;
    let mut listing = Listing::new(&folder);
    listing.refresh()?;
    head_tracker.update(listing.entries(), "");
    // The sidecar's cap is a little higher, so that heartbeats go on while `serve` is dropping records.
    let journal = Journal::begin(
        &folder,
        options.cap + options.cap / 8,
        &head_tracker.cluster,
        Component::Sidecar,
    )?;
    let own = Arc::new(OwnStream::new(journal, options.key.as_ref()));
    let workers = sinks
        .into_iter()
        .map(|sink| SinkWorker::start(&folder, sink, Arc::clone(&own)))
        .collect::<io::Result<_>>()?;
    let notifiers = hooks
        .iter()
        .zip(1..)
        .map(|(hook, number)| Notifier::start(&folder, hook, number))
        .collect::<io::Result<_>>()?;
    tracing::info!(signs = own.public_key().is_some(), "following the journal");
    let mut sidecar = Sidecar {
        pruner: Pruner::new(&options),
        options,
        own,
        // A new listing counts as changed, so the first tick offers everything to the sinks.
        listing: Listing::new(&folder),
        head_tracker,
        workers,
        notifiers,
        earlier_keys: SinkStatuses::read(&folder)
            .map(|status| status.public_keys)
            .unwrap_or_default(),
        last_checkpoint: None,
        last_maintenance: None,
        last_status: None,
    };
    let mut last_error = None;
    while !stop.is_cancelled() {
        // Exiting would make the Pod unready, and so stop admission. The status goes stale instead, which `serve` reports.
        let error = sidecar.tick().err().map(|error| error.to_string());
        if error.is_some() && error != last_error {
            tracing::error!(error, "the journal cannot be followed");
        }
        last_error = error;
        std::thread::sleep(TICK);
    }

    sidecar.shut_down()
}

impl Sidecar {
    /// Writes a last checkpoint and a `stop` record. Each follows a flush, so that it states the backlog that is left.
    fn shut_down(&mut self) -> io::Result<()> {
        self.own.maintain();
        self.flush()?;
        self.notifiers.iter().for_each(Notifier::end);
        self.append_checkpoints();
        self.flush()?;
        self.own.append(
            Body::Stop,
            Checkpoint {
                backlog: self.backlog(),
                ..Checkpoint::default()
            },
        );
        self.own.maintain();
        self.flush()?;
        self.workers.iter().for_each(SinkWorker::save);
        let began = Instant::now();
        while !self.notifiers.iter().all(Notifier::has_ended)
            && began.elapsed() < LAST_MESSAGE_TIMEOUT
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// Returns whether the journal has changed, and if so tells the sinks and brings the streams' heads up to date.
    ///
    /// Checkpoints name only listed records, and their segments sort last. So no checkpoint reaches a sink before a
    /// record that it names.
    fn refresh(&mut self) -> io::Result<bool> {
        if !self.listing.refresh()? {
            return Ok(false);
        }
        let journal = &self.own.journal;
        self.head_tracker
            .update(self.listing.entries(), &journal.head().stream);
        journal.set_cluster(&self.head_tracker.cluster);
        let segments = self.listing.segments();
        for worker in &self.workers {
            worker.offer(Arc::clone(&segments));
        }
        for notifier in &self.notifiers {
            notifier.offer(Arc::clone(&segments));
        }
        Ok(true)
    }

    fn tick(&mut self) -> io::Result<()> {
        let is_maintenance_due = is_due(self.last_maintenance, MAINTENANCE_INTERVAL);
        // This is taken first, so that what the sinks are only now being offered is no backlog.
        let status = is_maintenance_due.then(|| self.status());
        if is_maintenance_due {
            self.own.maintain();
            self.last_maintenance = Some(Instant::now());
        }
        let has_changed = self.refresh()?;
        if is_due(self.last_checkpoint, self.options.interval)
            || (has_changed
                && (self.head_tracker.has_unsigned_end() || self.head_tracker.has_new_stream()))
        {
            self.append_checkpoints();
        }
        if has_changed || is_maintenance_due {
            self.pruner.prune(&self.listing, &self.workers, &self.own)?;
        }
        if let Some(status) = status {
            self.publish(status);
        }
        Ok(())
    }

    fn status(&self) -> SinkStatuses {
        let sinks = self
            .workers
            .iter()
            .map(|worker| (worker.name.clone(), worker.status()));
        let hooks = self
            .notifiers
            .iter()
            .map(|notifier| (notifier.name.clone(), notifier.status()));
        SinkStatuses {
            time: Timestamp::now(),
            // If a hook has a sink's name, the sink's status is the one that counts.
            sinks: hooks.chain(sinks).collect(),
            key_trouble: self.own.key_trouble(),
            public_keys: self
                .earlier_keys
                .iter()
                .cloned()
                .chain(
                    self.own
                        .public_key()
                        .filter(|key| !self.earlier_keys.contains(key)),
                )
                .collect(),
        }
    }

    /// On a full disk the file goes stale, which `serve` reports.
    fn publish(&mut self, status: SinkStatuses) {
        let folder = &self.options.folder;
        let result = match &self.last_status {
            Some((last, at))
                if last.sinks == status.sinks && last.key_trouble == status.key_trouble =>
            {
                if at.elapsed() < STATUS_INTERVAL {
                    return;
                }
                SinkStatuses::touch(folder)
            }
            _ => status.write(folder),
        };
        self.last_status = result.ok().map(|()| (status, Instant::now()));
    }

    fn backlog(&self) -> BTreeMap<String, u64> {
        self.workers
            .iter()
            .map(|worker| (worker.name.clone(), worker.status().backlog))
            .collect()
    }

    /// Appends a checkpoint, and as many more as it takes to name every stream that has ended.
    fn append_checkpoints(&mut self) {
        let mut is_saved = true;
        loop {
            let checkpoint = Checkpoint {
                heads: self.head_tracker.heads_for_checkpoint(),
                backlog: self.backlog(),
                interval_seconds: self.options.interval.as_secs().max(1).try_into().ok(),
                ..Checkpoint::default()
            };
            is_saved &= self.own.append(Body::Checkpoint, checkpoint);
            if !self.head_tracker.has_unsigned_end() {
                break;
            }
        }
        if is_saved && self.own.key_trouble().is_none() {
            self.head_tracker.save_ends();
        }
        self.last_checkpoint = Some(Instant::now());
    }

    /// Waits until every sink has caught up, or the flush timeout is used up. All flushes share that timeout.
    fn flush(&mut self) -> io::Result<()> {
        const MIN_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
        let began = Instant::now();
        self.listing.invalidate();
        self.refresh()?;
        self.workers.iter().for_each(SinkWorker::hurry);
        while self.backlog().values().any(|&bytes| bytes > 0)
            && began.elapsed() < self.options.flush_timeout.max(MIN_FLUSH_TIMEOUT)
        {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.options.flush_timeout = self.options.flush_timeout.saturating_sub(began.elapsed());
        Ok(())
    }
}
