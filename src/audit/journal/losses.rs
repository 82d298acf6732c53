//! Counts the lost records that no `gap` record reports yet, in a file that outlives a kill.
//!
//! The file is made at its full size beforehand and overwritten in place, so that a full disk does not stop the count.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::listing::LOSS_EXTENSION;
use super::writer::create_locked;
use crate::audit::record::{Body, bounded};

/// One sector, which a disk writes whole.
const FILE_BYTES: usize = 512;
const MAX_CAUSE_BYTES: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
struct Loss {
    lost: u64,
    /// When the first of the records was lost.
    since: Timestamp,
    cause: String,
}

impl From<Loss> for Body {
    fn from(Loss { lost, since, cause }: Loss) -> Self {
        Self::Gap { lost, since, cause }
    }
}

pub(super) struct Losses {
    path: PathBuf,
    /// Its lock tells other processes that this one is still running.
    file: Option<File>,
    unreported: Option<Loss>,
    is_dirty: bool,
}

impl Losses {
    pub(super) fn new(folder: &Path, stream: &str) -> Self {
        let mut losses = Self {
            path: folder.join(format!("{stream}.{LOSS_EXTENSION}")),
            file: None,
            unreported: None,
            is_dirty: false,
        };
        losses.repair();
        losses
    }

    /// Creates the file if there is none. Until that works, the count is kept in memory.
    pub(super) fn repair(&mut self) {
        if !self.path.exists() {
            self.file = create_locked(&self.path, &*self.content()).ok();
        }
    }

    pub(super) fn count(&mut self, error: &io::Error) {
        let loss = self.unreported.get_or_insert_with(|| Loss {
            lost: 0,
            since: Timestamp::now(),
            cause: bounded(&error.to_string(), MAX_CAUSE_BYTES),
        });
        loss.lost += 1;
        self.save();
    }

    /// The record that would report the count.
    pub(super) fn gap(&self) -> Option<Body> {
        self.unreported.clone().map(Body::from)
    }

    /// Call this once the `gap` record is written.
    pub(super) fn clear(&mut self) {
        self.unreported = None;
        self.save();
    }

    /// Removes the file, unless it holds a count that another process must report.
    pub(super) fn finish(&mut self) {
        if self.unreported.is_none() {
            let _ = std::fs::remove_file(&self.path);
        }
    }

    pub(super) fn take_unsynced(&mut self) -> Option<File> {
        let is_dirty = std::mem::take(&mut self.is_dirty);
        self.file.as_ref().filter(|_| is_dirty)?.try_clone().ok()
    }

    fn content(&self) -> Vec<u8> {
        let mut content = serde_json::to_vec(&self.unreported).unwrap_or_default();
        content.resize(FILE_BYTES, b' ');
        content
    }

    fn save(&mut self) {
        if let Some(file) = &self.file {
            self.is_dirty |= file.write_all_at(&self.content(), 0).is_ok();
        }
    }
}

/// The file of a process that has ended.
pub(super) struct Abandoned<'a> {
    path: &'a Path,
    /// Keeps any other process from reporting the same count.
    _lock: File,
    loss: Option<Loss>,
}

impl<'a> Abandoned<'a> {
    pub(super) fn claim(path: &'a Path) -> Option<Self> {
        let lock = File::options().write(true).open(path).ok()?;
        lock.try_lock().ok()?;
        // Reading by name fails if another process has just reported the count.
        let content = std::fs::read(path).ok()?;
        Some(Self {
            path,
            _lock: lock,
            loss: serde_json::from_slice(&content).unwrap_or_default(),
        })
    }

    pub(super) fn gap(&self) -> Option<Body> {
        let mut loss = self.loss.clone()?;
        let stream = self.path.file_stem()?.display();
        loss.cause = format!("{}, at the end of the stream {stream}", loss.cause);
        Some(loss.into())
    }

    pub(super) fn remove(self) {
        let _ = std::fs::remove_file(self.path);
    }
}
