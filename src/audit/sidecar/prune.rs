//! Removes old segments, so that the webhook always has room for new records.
//!
//! Segments that every sink has taken go first, which is no loss. If that is not enough, segments go that only failing
//! sinks still need, and a checkpoint says what each of those sinks has lost.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::SidecarOptions;
use super::own_stream::{OwnStream, skipped_range};
use super::worker::SinkWorker;
use crate::audit::journal::listing::{ListedSegment, Listing};
use crate::audit::journal::segment::Segment;
use crate::audit::record::checkpoint::{Checkpoint, Skipped};

/// A quarter of the journal's room, but at most this, is kept free for what arrives before the next pruning.
const MAX_HEADROOM: u64 = 32 << 20;
const CAUSE: &str = "the journal filled up while the sink was behind";

pub(super) struct Pruner {
    folder: PathBuf,
    cap: u64,
    retention: Duration,
    /// Even a tiny file takes a whole block, and time to list, so a crash loop must not leave any number of them.
    max_segments: usize,
}

/// The segments that may go, in the order in which they should. Each stream loses its beginning first.
fn removable(
    entries: &[ListedSegment],
    may_go: impl Fn(&ListedSegment) -> bool,
) -> Vec<&ListedSegment> {
    let mut found = Vec::new();
    for stream in entries.chunk_by(ListedSegment::is_of_same_stream) {
        // This keeps a stream's segments in order even if the clock was set back.
        let mut latest = SystemTime::UNIX_EPOCH;
        for entry in stream.iter().take_while(|it| !it.is_open && may_go(it)) {
            latest = latest.max(entry.modified);
            found.push((latest, entry));
        }
    }
    // A copy that has a sidecar's first record must have all that this sidecar delivered, or `audit verify` calls it
    // tampered. So those go before anything else.
    found.sort_by_key(|(latest, entry)| (!entry.segment.begins_a_sidecar(), *latest));
    found.into_iter().map(|(_, entry)| entry).collect()
}

fn has_taken(worker: &SinkWorker, segment: &Segment) -> bool {
    worker.offset(segment) >= segment.size
}

impl Pruner {
    pub(super) fn new(options: &SidecarOptions) -> Self {
        Self {
            folder: options.folder.clone(),
            cap: options.cap,
            retention: options.retention,
            max_segments: (options.cap / (32 << 10)).clamp(64, 4096) as usize,
        }
    }

    pub(super) fn prune(
        &self,
        listing: &Listing,
        workers: &[SinkWorker],
        own: &OwnStream,
    ) -> io::Result<()> {
        let mut excess = self.excess_bytes(listing.bytes())?;
        let mut count = listing.entries().len();
        let now = SystemTime::now();
        let has_expired = |entry: &ListedSegment| {
            now.duration_since(entry.modified).unwrap_or_default() >= self.retention
        };
        let is_crowded = excess > 0 || count > self.max_segments;
        if !is_crowded && !listing.entries().iter().any(has_expired) {
            return Ok(());
        }

        let is_delivered =
            |entry: &ListedSegment| workers.iter().all(|it| has_taken(it, &entry.segment));
        let delivered = removable(listing.entries(), is_delivered);
        let expired = delivered.iter().rposition(|entry| has_expired(entry));
        for (at, entry) in delivered.into_iter().enumerate() {
            if excess == 0 && count <= self.max_segments && Some(at) > expired {
                break;
            }
            self.remove(&entry.segment)?;
            excess = excess.saturating_sub(entry.segment.size);
            count -= 1;
        }
        if excess > 0 {
            self.give_up_on_failing_sinks(listing, excess, workers, own)?;
        }
        Ok(())
    }

    /// How many bytes must go. The volume may well be smaller than the cap, or be shared.
    fn excess_bytes(&self, used: u64) -> io::Result<u64> {
        let volume = rustix::fs::statvfs(&self.folder)?;
        let free = volume.f_bavail.saturating_mul(volume.f_frsize);
        // Some file systems report no size at all.
        let room = match volume.f_blocks {
            0 => self.cap,
            _ => self.cap.min(used.saturating_add(free)),
        };
        Ok(used.saturating_sub(room - MAX_HEADROOM.min(room / 4)))
    }

    fn give_up_on_failing_sinks(
        &self,
        listing: &Listing,
        mut excess: u64,
        workers: &[SinkWorker],
        own: &OwnStream,
    ) -> io::Result<()> {
        // A record that no sink has is never removed.
        let may_go = |ListedSegment { segment, .. }: &ListedSegment| {
            workers.iter().any(|worker| has_taken(worker, segment))
                && workers
                    .iter()
                    .all(|worker| has_taken(worker, segment) || worker.is_holding_up())
        };
        let mut doomed = Vec::new();
        let mut skipped = Vec::new();
        for ListedSegment { segment, .. } in removable(listing.entries(), may_go) {
            if excess == 0 {
                break;
            }
            if !segment.path(&self.folder).exists() {
                continue;
            }
            for worker in workers.iter().filter(|it| !has_taken(it, segment)) {
                skipped.extend(self.skip(segment, worker)?);
            }
            excess = excess.saturating_sub(segment.size);
            doomed.push(segment);
        }
        // The loss is stated first, so that no kill can leave it unexplained.
        own.state_eventually(skipped);
        doomed.into_iter().try_for_each(|it| self.remove(it))
    }

    /// Returns what the sink loses with the segment. That includes the losses that the segment's own checkpoints
    /// state, since the sink would otherwise never hear of them.
    fn skip(&self, segment: &Segment, worker: &SinkWorker) -> io::Result<Vec<Skipped>> {
        let lines = segment.read(&self.folder, worker.offset(segment), segment.size)?;
        let mut skipped = Vec::from_iter(skipped_range(&lines, &worker.name, CAUSE));
        let records = skipped.iter().map(Skipped::count).sum();
        worker.count_skipped(records);
        tracing::warn!(sink = worker.name, records, "records were skipped: {CAUSE}");
        if segment.is_sidecars() {
            let stated = lines
                .split(|&byte| byte == b'\n')
                .filter_map(|line| serde_json::from_slice::<Checkpoint>(line).ok())
                .flat_map(|checkpoint| checkpoint.skipped);
            skipped.extend(stated.filter(|stated| stated.sink == worker.name));
        }
        Ok(skipped)
    }

    fn remove(&self, segment: &Segment) -> io::Result<()> {
        match std::fs::remove_file(segment.path(&self.folder)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}
