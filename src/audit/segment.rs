//! The journal's files: `STREAM_FIRSTSEQ.jsonl`. Stream ids sort by time, so names sort in the order of writing.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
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

    /// Oldest first. Other files are left alone.
    pub fn list(folder: &Path) -> io::Result<Vec<Self>> {
        let read = |entry: std::fs::DirEntry| {
            let name = entry.file_name();
            let (stream, first_seq) = name.to_str()?.strip_suffix(".jsonl")?.rsplit_once('_')?;
            Some(Self { stream: stream.into(), first_seq: first_seq.parse().ok()?, size: entry.metadata().ok()?.len() })
        };
        let mut segments: Vec<_> = std::fs::read_dir(folder)?.flatten().filter_map(read).collect();
        segments.sort();
        Ok(segments)
    }

    /// A writer holds a lock on its open segment, and the kernel drops that however the writer ends.
    pub fn is_being_written(&self, folder: &Path) -> bool {
        std::fs::File::open(self.path(folder)).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}
