//! Writes one stream's lines to segment files.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::segment::Segment;

/// In a burst, the open segment's path is checked this often. A `stat` before each write would double its cost, since
/// the kernel then also has to update the file's time.
const PATH_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct SegmentWriter {
    folder: PathBuf,
    stream: String,
    /// A segment that has reached this length is closed.
    max_length: u64,
    open: Option<OpenSegment>,
    /// Whether the open segment was written since the last sync to disk.
    is_dirty: bool,
    /// Closed segments and the folder, as far as they have changed since the last sync to disk.
    unsynced: Vec<File>,
}

struct OpenSegment {
    file: File,
    path: PathBuf,
    inode: u64,
    length: u64,
    path_checked_at: Instant,
}

/// Creates a file that is complete and locked before it gets its name, so that nobody mistakes it for one whose
/// writer has gone.
pub(super) fn create_locked(path: &Path, mut content: impl Read) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let draft = path.with_extension("new");
    let mut file = File::options()
        .read(true)
        .write(true)
        .create(true)
        .truncate(true)
        .open(&draft)?;
    file.lock()
        .and_then(|()| io::copy(&mut content, &mut file))
        .and_then(|_| std::fs::rename(&draft, path))
        .inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
    Ok(file)
}

impl OpenSegment {
    fn create(path: PathBuf, content: impl Read) -> io::Result<Self> {
        let file = create_locked(&path, content)?;
        let metadata = file.metadata()?;
        Ok(Self {
            file,
            path,
            inode: metadata.ino(),
            length: metadata.len(),
            path_checked_at: Instant::now(),
        })
    }

    /// Whether a line may be added without [`SegmentWriter::repair`]. If the file was removed meanwhile, the line is put
    /// back with the rest.
    fn is_ready(&self, max_length: u64) -> bool {
        self.length < max_length
            && self.path_checked_at.elapsed() < PATH_CHECK_INTERVAL
            && (&self.file).seek(SeekFrom::End(0)).ok() == Some(self.length)
    }
}

impl SegmentWriter {
    pub(super) fn new(folder: &Path, stream: &str, max_length: u64) -> Self {
        Self {
            folder: folder.into(),
            stream: stream.into(),
            max_length,
            open: None,
            is_dirty: false,
            unsynced: Vec::new(),
        }
    }

    pub(super) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Appends the line of the record at `seq`, whole or not at all.
    pub(super) fn append(&mut self, line: &[u8], seq: u64) -> io::Result<()> {
        let is_ready = |open: &OpenSegment| open.is_ready(self.max_length);
        if !self.open.as_ref().is_some_and(is_ready) {
            self.repair()?;
        }
        let Some(open) = self
            .open
            .as_mut()
            .filter(|open| open.length < self.max_length)
        else {
            let segment = Segment {
                stream: self.stream.clone(),
                first_seq: seq,
                size: 0,
            };
            let created = OpenSegment::create(segment.path(&self.folder), line);
            return self.switch_to(created);
        };
        if let Err(error) = open.file.write_all_at(line, open.length) {
            // Cut off what was partly written. If that fails too, readers skip the torn line.
            let _ = open.file.set_len(open.length);
            self.close();
            return Err(error);
        }
        open.length += line.len() as u64;
        self.is_dirty = true;
        Ok(())
    }

    /// Puts the open segment back if it was deleted or moved. Its content is still there for as long as it is open.
    pub(super) fn repair(&mut self) -> io::Result<()> {
        let Some(open) = &mut self.open else {
            return Ok(());
        };
        match open.path.metadata() {
            Ok(found) if found.ino() == open.inode => {
                open.path_checked_at = Instant::now();
                if found.len() != open.length {
                    tracing::warn!("something else has written to the journal's open segment");
                    self.close();
                }
                Ok(())
            }
            _ => {
                open.file.rewind()?;
                let restored = OpenSegment::create(open.path.clone(), &open.file)?;
                tracing::warn!("the journal's open segment was removed, and has been restored");
                self.switch_to(Ok(restored))
            }
        }
    }

    /// The old segment is closed even if there is no new one, so that the sidecar can free its space.
    fn switch_to(&mut self, created: io::Result<OpenSegment>) -> io::Result<()> {
        self.close();
        self.open = Some(created?);
        self.is_dirty = true;
        self.unsynced.extend(File::open(&self.folder).ok());
        Ok(())
    }

    /// The next line begins a new segment.
    pub(super) fn close(&mut self) {
        if let Some(OpenSegment { file, .. }) = self.open.take() {
            let _ = file.unlock();
            if std::mem::take(&mut self.is_dirty) {
                self.unsynced.push(file);
            }
        }
    }

    /// Returns the files that need a sync to disk, and marks them as synced.
    pub(super) fn take_unsynced(&mut self) -> Vec<File> {
        let mut files = std::mem::take(&mut self.unsynced);
        if std::mem::take(&mut self.is_dirty) {
            files.extend(self.open.iter().flat_map(|open| open.file.try_clone()));
        }
        files
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_segment_that_is_emptied_or_removed_in_a_burst_costs_no_later_line() {
        let empty: fn(&Path) = |path| std::fs::write(path, "").unwrap();
        let remove: fn(&Path) = |path| std::fs::remove_file(path).unwrap();
        for (damage, expected) in [(empty, "2\n3\n4\n"), (remove, "1\n2\n3\n4\n")] {
            let folder = tempfile::tempdir().unwrap();
            let folder = folder.path();
            let paths = || {
                Segment::list(folder)
                    .unwrap()
                    .into_iter()
                    .map(|it| it.path(folder))
            };
            let mut writer = SegmentWriter::new(folder, &crate::audit::journal::new_id(), 6);
            writer.append(b"1\n", 1).unwrap();
            paths().for_each(|path| damage(&path));
            for seq in 2..=4 {
                writer.append(format!("{seq}\n").as_bytes(), seq).unwrap();
            }
            let text: String = paths()
                .map(|path| std::fs::read_to_string(path).unwrap())
                .collect();
            assert_eq!(text, expected);
        }
    }

    #[test]
    fn closed_segments_and_the_folder_are_synced_as_well_as_the_open_segment() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        let mut writer = SegmentWriter::new(folder, &crate::audit::journal::new_id(), 4);
        for seq in 1..=5 {
            writer.append(b"{}\n", seq).unwrap();
        }
        let segments = Segment::list(folder).unwrap();
        let is_open = segments.iter().map(|it| it.is_being_written(folder));
        assert_eq!(is_open.collect::<Vec<_>>(), [false, false, true]);

        let paths = segments.iter().map(|segment| segment.path(folder));
        let expected: BTreeSet<_> = paths
            .chain([folder.into()])
            .map(|path| path.metadata().unwrap().ino())
            .collect();
        let unsynced = writer.take_unsynced().into_iter();
        let synced: BTreeSet<_> = unsynced.map(|it| it.metadata().unwrap().ino()).collect();
        assert_eq!(synced, expected);
        assert!(writer.take_unsynced().is_empty());
    }
}
