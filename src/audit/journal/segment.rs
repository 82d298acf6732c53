//! The journal's files: `STREAM_FIRSTSEQ.jsonl`. Stream ids sort by time, so names sort in the order of writing.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::audit::record::MAX_LINE_BYTES;

/// The prefix of the ids of the sidecar's own streams. It makes them sort after the streams that
/// their checkpoints cover.
pub(crate) const SIDECAR_PREFIX: &str = "sidecar-";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment {
    pub stream: String,
    pub first_seq: u64,
    pub size: u64,
}

impl Segment {
    pub fn name(&self) -> String {
        format!("{}_{:012}.jsonl", self.stream, self.first_seq)
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(self.name())
    }

    /// Whether the segment belongs to a sidecar's stream, which holds the checkpoints.
    pub fn is_sidecars(&self) -> bool {
        self.stream.starts_with(SIDECAR_PREFIX)
    }

    /// Whether the segment holds a sidecar's `start`.
    pub(crate) fn begins_a_sidecar(&self) -> bool {
        self.is_sidecars() && self.first_seq == 1
    }

    /// Parses a segment's file name. The size is left at 0.
    pub fn named(name: &std::ffi::OsStr) -> Option<Self> {
        let (stream, first_seq) = name.to_str()?.strip_suffix(".jsonl")?.rsplit_once('_')?;
        uuid::Uuid::try_parse(stream.trim_start_matches(SIDECAR_PREFIX)).ok()?;
        Some(Self {
            stream: stream.into(),
            first_seq: first_seq.parse().ok()?,
            size: 0,
        })
    }

    fn from_entry(entry: &std::fs::DirEntry) -> Option<Self> {
        let size = entry.metadata().ok()?.len();
        let segment = Self::named(&entry.file_name())?;
        Some(Self { size, ..segment })
    }

    /// Lists the folder's segments, oldest first. Other files are ignored.
    pub fn list(folder: &Path) -> io::Result<Vec<Self>> {
        // All names are read before any size. A segment whose successor is in the list was thus
        // already closed when it was measured, and is listed at its final size.
        let entries: Vec<_> = std::fs::read_dir(folder)?.flatten().collect();
        let mut segments: Vec<_> = entries.iter().filter_map(Self::from_entry).collect();
        segments.sort();
        Ok(segments)
    }

    /// A writer holds a lock on its open segment, and the kernel releases it even if the writer
    /// is killed.
    pub fn is_being_written(&self, folder: &Path) -> bool {
        File::open(self.path(folder)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Reads at most `max_bytes` from `offset`, and not past the size at which the segment was listed.
    pub(crate) fn read(&self, folder: &Path, offset: u64, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(self.path(folder))?;
        file.seek(SeekFrom::Start(offset))?;
        let mut bytes = Vec::new();
        file.take(max_bytes.min(self.size.saturating_sub(offset)))
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The last whole line, if there is one.
    pub fn last_line(&self, folder: &Path) -> Option<Vec<u8>> {
        // This is enough for a torn line and the whole line before it.
        let length = self.size.min(2 * (MAX_LINE_BYTES as u64 + 1));
        let tail = self.read(folder, self.size - length, length).ok()?;
        // The first piece is what follows the last line end: nothing, or a torn line.
        tail.rsplit(|&byte| byte == b'\n')
            .nth(1)
            .map(<[u8]>::to_vec)
    }
}
