//! Reads the journal as it grows, and saves each reader's position so that it survives a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::segment::{SIDECAR_PREFIX, Segment};
use crate::audit::record::MAX_LINE_BYTES;

pub(crate) const MAX_BATCH_BYTES: usize = 512 << 10;
/// After this many updates, the cursor's file is written anew.
const MAX_UPDATES: u32 = 4096;
/// Progress through mere checkpoints is saved this rarely, so that an idle sidecar leaves the disk alone.
const IDLE_SAVE_INTERVAL: Duration = Duration::from_mins(15);

type Offsets = BTreeMap<String, u64>;

/// Whole lines of one segment.
pub(crate) struct Batch {
    pub lines: Vec<u8>,
    segment: String,
    end: u64,
}

impl Batch {
    pub(crate) fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.lines
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty())
    }

    /// Keeps the lines that fit in `max_bytes`, and at least one.
    pub(crate) fn truncate(&mut self, max_bytes: usize) {
        let ends = memchr::memchr_iter(b'\n', &self.lines).map(|at| at + 1);
        let length = ends.reduce(|kept, end| if end <= max_bytes { end } else { kept });
        let length = length.unwrap_or_default();
        self.end -= (self.lines.len() - length) as u64;
        self.lines.truncate(length);
    }
}

/// How far one reader has come in each segment.
///
/// Its file is a series of JSON objects: all offsets, and then updates to them. The cost of saving thus does not grow
/// with the number of segments.
#[derive(Clone)]
pub(crate) struct Cursor {
    pub(crate) folder: PathBuf,
    file: PathBuf,
    offsets: Offsets,
    unsaved: Offsets,
    /// How many more updates may be appended to the file.
    updates_left: u32,
    saved_at: Option<Instant>,
}

impl Cursor {
    /// A missing or damaged cursor starts from an earlier position, because delivering a record twice
    /// is harmless and skipping one is not.
    pub(crate) fn load(folder: &Path, reader: &str) -> Self {
        let file = folder.join(format!("{reader}.cursor"));
        let text = std::fs::read(&file).unwrap_or_default();
        let updates = serde_json::Deserializer::from_slice(&text).into_iter::<Offsets>();
        Self {
            folder: folder.into(),
            file,
            offsets: updates.map_while(Result::ok).flatten().collect(),
            unsaved: Offsets::new(),
            updates_left: 0,
            saved_at: None,
        }
    }

    pub(crate) fn exists_in(folder: &Path) -> io::Result<bool> {
        Ok(std::fs::read_dir(folder)?
            .flatten()
            .any(|entry| entry.path().extension().is_some_and(|it| it == "cursor")))
    }

    pub(crate) fn offset(&self, segment: &Segment) -> u64 {
        self.offsets.get(&segment.name()).copied().unwrap_or(0)
    }

    /// Whether the reader has reached the end of the segment.
    pub(crate) fn has_taken(&self, segment: &Segment) -> bool {
        self.offset(segment) >= segment.size
    }

    pub(crate) fn bytes_behind(&self, segments: &[Segment]) -> u64 {
        segments
            .iter()
            .map(|segment| segment.size.saturating_sub(self.offset(segment)))
            .sum()
    }

    /// Forgets the segments that are not among `segments`.
    pub(crate) fn retain(&mut self, segments: &[Segment]) {
        let names: BTreeSet<_> = segments.iter().map(Segment::name).collect();
        self.offsets.retain(|name, _| names.contains(name));
    }

    /// Reads about `max_bytes`, but at least one line if there is one.
    pub(crate) fn read(&self, segment: &Segment, max_bytes: usize) -> io::Result<Option<Batch>> {
        if self.has_taken(segment) {
            return Ok(None);
        }
        // This is checked before reading. Otherwise the writer could complete a partial line and
        // close the segment in between, and that line would be skipped as torn.
        let is_closed = !segment.is_being_written(&self.folder);
        let is_finished = is_closed && segment.path(&self.folder).metadata()?.len() == segment.size;
        let offset = self.offset(segment);
        let length = max_bytes.max(2 * MAX_LINE_BYTES) as u64;
        let mut lines = segment.read(&self.folder, offset, length)?;
        if !lines.contains(&b'\n') {
            lines = segment.read(&self.folder, offset, MAX_BATCH_BYTES as u64)?;
        }
        let read = lines.len();
        let last_line_end = lines.iter().rposition(|&byte| byte == b'\n');
        lines.truncate(last_line_end.map_or(0, |at| at + 1));
        // A torn line at the end of a finished segment is skipped. Nothing is lost, because the
        // writer stopped before it answered that request.
        let consumed = if lines.is_empty() && is_finished {
            read
        } else {
            lines.len()
        };
        if consumed == 0 {
            return Ok(None);
        }
        let mut batch = Batch {
            lines,
            segment: segment.name(),
            end: offset + consumed as u64,
        };
        batch.truncate(max_bytes);
        Ok(Some(batch))
    }

    /// Moves past the batch and saves the cursor. On a full disk it still moves in memory, so that
    /// delivered segments can be removed.
    pub(crate) fn advance(&mut self, batch: &Batch) {
        let previous = self.pass(batch);
        let can_wait = batch.segment.starts_with(SIDECAR_PREFIX)
            && previous.is_some()
            && self
                .saved_at
                .is_some_and(|at| at.elapsed() < IDLE_SAVE_INTERVAL);
        if !can_wait {
            self.save();
        }
    }

    /// Moves past the batch, but only until a restart, unless the cursor is saved. Returns the offset that it had.
    pub(crate) fn pass(&mut self, batch: &Batch) -> Option<u64> {
        self.unsaved.insert(batch.segment.clone(), batch.end);
        self.offsets.insert(batch.segment.clone(), batch.end)
    }

    pub(crate) fn save(&mut self) {
        if self.unsaved.is_empty() {
            return;
        }
        if self.updates_left > 0 && self.append_update().is_ok() {
            self.updates_left -= 1;
        } else if let Err(error) = self.rewrite() {
            tracing::warn!(%error, "a cursor could not be saved; a restart would repeat records");
        }
        self.unsaved.clear();
        self.saved_at = Some(Instant::now());
    }

    fn append_update(&self) -> io::Result<()> {
        let mut file = File::options().append(true).open(&self.file)?;
        file.write_all(&serde_json::to_vec(&self.unsaved)?)
    }

    fn rewrite(&mut self) -> io::Result<()> {
        self.updates_left = 0;
        replace_file(&self.file, &serde_json::to_vec(&self.offsets)?)?;
        self.updates_left = MAX_UPDATES;
        Ok(())
    }
}

/// Replaces the file by a rename, so that a reader never sees half of it.
pub(crate) fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("draft");
    std::fs::write(&draft, content)?;
    std::fs::rename(draft, path)
}
