//! Appends records to the journal. Each record is one unbuffered `write`, so that it survives if
//! the process is killed.

pub(crate) mod cursor;
pub(crate) mod listing;
mod losses;
pub(crate) mod port;
pub(crate) mod segment;
mod writer;

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parking_lot::Mutex;

use self::listing::Listing;
use self::losses::{Abandoned, Losses};
use self::segment::SIDECAR_PREFIX;
use self::writer::SegmentWriter;
use super::record::chain::Head;
use super::record::checkpoint::Checkpoint;
use super::record::signing::SigningKey;
use super::record::{Body, Component, MAX_LINE_BYTES};

const MAX_SEGMENT_BYTES: u64 = 8 << 20;
const NO_LIMIT: u64 = u64::MAX;

pub(crate) fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

pub(crate) fn host_name() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| "localhost".into())
}

pub struct Journal {
    writer: Mutex<JournalWriter>,
    /// This has a lock of its own, so that listing a large folder does not hold up admission.
    listing: Mutex<Listing>,
}

#[derive(Debug, Clone, Default)]
pub struct JournalStats {
    pub written: u64,
    pub lost: u64,
    pub bytes_on_disk: u64,
    /// The error that is causing records to be lost now, if there is one.
    pub trouble: Option<String>,
}

struct JournalWriter {
    cap: u64,
    cluster: String,
    head: Head,
    last_line: Vec<u8>,
    segments: SegmentWriter,
    losses: Losses,
    has_stopped: bool,
    stats: JournalStats,
}

fn is_out_of_space(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

impl Journal {
    /// Begins a new stream. The folder's segments may take `cap` bytes in all.
    pub fn begin(folder: &Path, cap: u64, cluster: &str, component: Component) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let stream = if component == Component::Sidecar {
            SIDECAR_PREFIX.to_owned() + &new_id()
        } else {
            new_id()
        };
        let mut listing = Listing::new(folder);
        listing.refresh()?;
        let mut writer = JournalWriter {
            cap,
            cluster: cluster.into(),
            last_line: Vec::new(),
            segments: SegmentWriter::new(folder, &stream, MAX_SEGMENT_BYTES.min(cap / 8)),
            losses: Losses::new(folder, &stream),
            head: Head::begin(stream),
            has_stopped: false,
            stats: JournalStats {
                bytes_on_disk: listing.bytes(),
                ..JournalStats::default()
            },
        };
        let start = Body::Start {
            component,
            version: env!("CARGO_PKG_VERSION").into(),
            host: host_name(),
        };
        // A full disk may get space again, but a folder that cannot be written is a mistake in the
        // setup, and is reported now.
        if let Err(error) = writer.append(new_id(), start, None)
            && !is_out_of_space(&error)
        {
            return Err(error);
        }
        // A sidecar's `start` has a segment to itself, so that it can be pruned before the records of its run.
        if component == Component::Sidecar {
            writer.segments.close();
        }
        Ok(Self {
            writer: Mutex::new(writer),
            listing: Mutex::new(listing),
        })
    }

    /// Returns whether the record was written. This never waits for space: a record that cannot be
    /// written is counted, and a later `gap` record reports the count.
    pub fn append_as(&self, id: String, body: Body) -> bool {
        self.writer.lock().append(id, body, None).is_ok()
    }

    pub fn append(&self, body: Body) -> bool {
        self.append_as(new_id(), body)
    }

    pub fn append_signed(&self, body: Body, key: Option<&SigningKey>) -> bool {
        self.writer.lock().append(new_id(), body, key).is_ok()
    }

    /// Appends a record that accounts for a loss, even past the cap. A failure is not counted, because the caller
    /// tries again.
    pub(crate) fn account(&self, body: Body, key: Option<&SigningKey>) -> io::Result<()> {
        self.writer.lock().write(new_id(), body, key, NO_LIMIT)
    }

    /// Ends the stream. Whatever is appended afterwards is refused.
    pub fn finish(&self) {
        self.append(Body::Stop(Checkpoint::default()));
        let lost = self.maintain().lost;
        if lost > 0 {
            tracing::warn!(lost, "this run could not keep every record");
        }
    }

    /// Notices freed space and a deleted segment, writes `gap` records, and syncs to disk. Call it
    /// about once a second.
    pub fn maintain(&self) -> JournalStats {
        self.measure();
        self.report_abandoned_losses();
        let mut writer = self.writer.lock();
        let _ = writer.recover();
        let mut unsynced = writer.segments.take_unsynced();
        unsynced.extend(writer.losses.take_unsynced());
        let stats = writer.stats.clone();
        // The lock is released before the sync, so that a slow disk does not hold up admission.
        drop(writer);
        for file in unsynced {
            if let Err(error) = file.sync_data() {
                tracing::warn!(%error, "the journal could not be synced to disk");
            }
        }
        stats
    }

    fn measure(&self) {
        let mut listing = self.listing.lock();
        let before = self.writer.lock().stats.bytes_on_disk;
        if listing.refresh().is_ok() {
            let stats = &mut self.writer.lock().stats;
            let written_meanwhile = stats.bytes_on_disk - before;
            stats.bytes_on_disk = listing.bytes() + written_meanwhile;
        }
    }

    /// Writes a `gap` record for each process that was killed while it was losing records.
    fn report_abandoned_losses(&self) {
        let listing = self.listing.lock();
        let files = listing.loss_files().iter();
        for abandoned in files.filter_map(|path| Abandoned::claim(path)) {
            let gap = abandoned.gap();
            if gap.is_none_or(|gap| self.account(gap, None).is_ok()) {
                abandoned.remove();
            }
        }
    }

    pub fn folder(&self) -> PathBuf {
        self.writer.lock().segments.folder().into()
    }

    pub fn tally(&self) -> JournalStats {
        self.writer.lock().stats.clone()
    }

    pub fn head(&self) -> Head {
        self.writer.lock().head.clone()
    }

    /// The stream's latest record, as it was written.
    pub(crate) fn last_line(&self) -> Vec<u8> {
        self.writer.lock().last_line.clone()
    }

    pub fn set_cluster(&self, cluster: &str) {
        cluster.clone_into(&mut self.writer.lock().cluster);
    }
}

impl JournalWriter {
    fn append(&mut self, id: String, body: Body, key: Option<&SigningKey>) -> io::Result<()> {
        let is_stop = matches!(body, Body::Stop(_));
        // Without these two, a run that met a full journal would look as if it had been killed or cut out.
        let limit = if is_stop || matches!(body, Body::Start { .. }) {
            NO_LIMIT
        } else {
            self.cap
        };
        let result = self
            .end_trouble(limit)
            .and_then(|()| self.write(id, body, key, limit))
            .inspect_err(|error| self.count_loss(error));
        if is_stop {
            self.has_stopped = true;
            self.losses.finish();
        }
        result
    }

    fn count_loss(&mut self, error: &io::Error) {
        self.stats.lost += 1;
        if self.has_stopped {
            tracing::warn!("a record came after the stream's stop, and was dropped");
            return;
        }
        if self.stats.trouble.replace(error.to_string()).is_none() {
            tracing::warn!(%error, "records are being lost, and counted");
        }
        self.losses.count(error);
    }

    /// Repairs what was deleted, and reports the records that were lost since the last call.
    fn recover(&mut self) -> io::Result<()> {
        self.segments.repair()?;
        if self.has_stopped {
            return Ok(());
        }
        self.losses.repair();
        // A `gap` may exceed the cap a little, so that a loss shows in the stream while it lasts.
        self.write_gap(self.cap.saturating_add(self.cap / 16))?;
        self.end_trouble(self.cap)
    }

    /// After a loss, writing resumes only once a record of any size fits again. Otherwise the last
    /// free bytes would fill up with `gap` records.
    fn end_trouble(&mut self, limit: u64) -> io::Result<()> {
        if self.stats.trouble.is_some() {
            self.require_room(MAX_LINE_BYTES, limit)?;
            self.write_gap(limit)?;
            self.stats.trouble = None;
        }
        Ok(())
    }

    fn write_gap(&mut self, limit: u64) -> io::Result<()> {
        if let Some(gap) = self.losses.gap() {
            self.write(new_id(), gap, None, limit)?;
            self.losses.clear();
        }
        Ok(())
    }

    fn require_room(&self, length: usize, limit: u64) -> io::Result<()> {
        if self.stats.bytes_on_disk + length as u64 <= limit {
            return Ok(());
        }
        Err(io::Error::new(
            io::ErrorKind::QuotaExceeded,
            "the journal has reached its cap",
        ))
    }

    /// `limit` is the size that the journal may have afterwards.
    fn write(
        &mut self,
        id: String,
        body: Body,
        key: Option<&SigningKey>,
        limit: u64,
    ) -> io::Result<()> {
        if self.has_stopped {
            return Err(io::Error::other("the stream has stopped"));
        }
        let mut record = self.head.next(id, Timestamp::now(), &self.cluster, body);
        if let Some(key) = key {
            record.sign(key);
        }
        let (line, head) = record.finish();
        self.require_room(line.len(), limit)?;
        self.segments.append(&line, head.seq)?;
        self.head = head;
        self.stats.written += 1;
        self.stats.bytes_on_disk += line.len() as u64;
        self.last_line = line;
        Ok(())
    }
}
