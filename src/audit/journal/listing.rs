//! The segments in the journal's folder, kept up to date at a cost that follows the open ones, not all that are kept.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::segment::Segment;

/// The extension of the files in which writers count the records that they lose.
pub(crate) const LOSS_EXTENSION: &str = "lost";
/// A file system's clock is coarse, so a second change this soon after the first may leave the folder's time as it is.
const CLOCK_STEP: Duration = Duration::from_millis(50);
/// The folder is read this often even if its time has not changed, for file systems with a still coarser clock.
const FULL_READ_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ListedSegment {
    pub segment: Segment,
    /// Whether its writer may still append to it.
    pub is_open: bool,
    pub modified: SystemTime,
}

impl ListedSegment {
    fn measure(folder: &Path, segment: Segment) -> Option<Self> {
        // The lock is checked first, so that a closed segment is measured at its final size.
        let is_open = segment.is_being_written(folder);
        let metadata = segment.path(folder).metadata().ok()?;
        Some(Self {
            segment: Segment {
                size: metadata.len(),
                ..segment
            },
            is_open,
            modified: metadata.modified().ok()?,
        })
    }

    pub(crate) fn is_of_same_stream(&self, other: &Self) -> bool {
        self.segment.stream == other.segment.stream
    }
}

pub(crate) struct Listing {
    folder: PathBuf,
    entries: Vec<ListedSegment>,
    loss_files: Vec<PathBuf>,
    /// The folder's time of change at the last full read, and when that read was.
    last_read: Option<(SystemTime, Instant)>,
}

impl Listing {
    pub(crate) fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            entries: Vec::new(),
            loss_files: Vec::new(),
            last_read: None,
        }
    }

    /// Oldest first, with the sidecars' segments last.
    pub(crate) fn entries(&self) -> &[ListedSegment] {
        &self.entries
    }

    pub(crate) fn segments(&self) -> Arc<[Segment]> {
        let entries = self.entries.iter();
        entries.map(|entry| entry.segment.clone()).collect()
    }

    pub(crate) fn loss_files(&self) -> &[PathBuf] {
        &self.loss_files
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.segment.size).sum()
    }

    /// Makes the next refresh read the whole folder.
    pub(crate) fn invalidate(&mut self) {
        self.last_read = None;
    }

    /// Returns whether any segment has changed.
    pub(crate) fn refresh(&mut self) -> io::Result<bool> {
        let changed_at = self.folder.metadata()?.modified()?;
        let is_current = self.last_read.is_some_and(|(known, read_at)| {
            known == changed_at && read_at.elapsed() < FULL_READ_INTERVAL
        });
        if is_current {
            return Ok(self.measure_open_segments());
        }
        let is_settled = !changed_at.elapsed().is_ok_and(|age| age < CLOCK_STEP);
        let has_changed = self.read_folder()?;
        self.last_read = is_settled.then(|| (changed_at, Instant::now()));
        Ok(has_changed)
    }

    fn measure_open_segments(&mut self) -> bool {
        let mut has_changed = false;
        for entry in self.entries.iter_mut().filter(|entry| entry.is_open) {
            if let Some(measured) = ListedSegment::measure(&self.folder, entry.segment.clone()) {
                has_changed |= measured != *entry;
                *entry = measured;
            }
        }
        has_changed
    }

    fn read_folder(&mut self) -> io::Result<bool> {
        let measure = |segment: Segment| {
            let known = self
                .entries
                .binary_search_by(|entry| entry.segment.cmp(&segment));
            match known.map(|at| &self.entries[at]) {
                Ok(entry) if !entry.is_open && segment.size > 0 => Some(entry.clone()),
                _ => ListedSegment::measure(&self.folder, segment),
            }
        };
        let segments = Segment::list(&self.folder)?;
        let entries: Vec<_> = segments.into_iter().filter_map(measure).collect();
        self.loss_files = std::fs::read_dir(&self.folder)?
            .flatten()
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|it| it == LOSS_EXTENSION))
            .collect();
        let has_changed = entries != self.entries;
        self.entries = entries;
        Ok(has_changed)
    }
}
