//! Tracks the head (the last record) of each stream in the journal, for checkpoints.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::audit::journal::cursor::{Cursor, replace_file};
use crate::audit::journal::listing::ListedSegment;
use crate::audit::journal::segment::Segment;
use crate::audit::record::checkpoint::Witnessed;

/// Keeps a checkpoint within the longest line allowed. Any further heads wait for a later checkpoint.
const MAX_HEADS: usize = 48;
/// Lists the ended streams that a checkpoint has named, so that a restart does not name every kept stream again. It is
/// a JSON object from each stream's id to the position of its last record.
const ENDS_FILE: &str = "checkpointed.ends";

#[derive(Deserialize)]
struct LastRecord {
    seq: u64,
    hash: String,
    #[serde(default)]
    cluster: String,
}

struct Followed {
    head: Witnessed,
    /// The stream's last segment when the head was read.
    read_from: Segment,
    /// The head as the last checkpoint stated it.
    checkpointed: Option<Witnessed>,
    is_on_disk: bool,
}

impl Followed {
    fn has_changed(&self) -> bool {
        self.checkpointed.as_ref() != Some(&self.head)
    }
}

pub(crate) struct HeadTracker {
    folder: PathBuf,
    streams: BTreeMap<String, Followed>,
    /// Whether an earlier sidecar has delivered some of the records in the folder, which this run's output may lack.
    is_resuming: bool,
    /// What [`ENDS_FILE`] holds.
    ends: BTreeMap<String, u64>,
    /// The cluster's name in the webhook's latest record.
    pub cluster: String,
}

impl HeadTracker {
    pub(crate) fn new(folder: &Path) -> std::io::Result<Self> {
        let is_resuming = Cursor::exists_in(folder)?;
        let ends = std::fs::read(folder.join(ENDS_FILE)).unwrap_or_default();
        Ok(Self {
            ends: serde_json::from_slice(&ends).unwrap_or_default(),
            folder: folder.into(),
            streams: BTreeMap::new(),
            is_resuming,
            cluster: String::new(),
        })
    }

    /// Reads the head of every stream in `entries`, except the sidecar's own.
    pub(crate) fn update(&mut self, entries: &[ListedSegment], own_stream: &str) {
        for followed in self.streams.values_mut() {
            followed.is_on_disk = false;
        }
        for stream in entries.chunk_by(ListedSegment::is_of_same_stream) {
            if stream[0].segment.stream != own_stream {
                self.update_stream(stream);
            }
        }
        for followed in self.streams.values_mut() {
            if !followed.is_on_disk {
                followed.head.live = false;
            }
        }
        self.is_resuming = false;
    }

    /// `entries` are those of one stream, oldest first, and there is at least one.
    fn update_stream(&mut self, entries: &[ListedSegment]) {
        let first = &entries[0].segment;
        let last = &entries[entries.len() - 1];
        if let Some(known) = self.streams.get_mut(&first.stream)
            && known.read_from == last.segment
        {
            known.is_on_disk = true;
            known.head.live = last.is_open;
            return;
        }
        let read = |entry: &ListedSegment| {
            serde_json::from_slice(&entry.segment.last_line(&self.folder)?).ok()
        };
        let Some(LastRecord { seq, hash, cluster }) = entries.iter().rev().find_map(read) else {
            return;
        };
        if !first.is_sidecars() {
            self.cluster = cluster;
        }
        let known = self.streams.remove(&first.stream);
        let from = match &known {
            Some(known) => known.head.from,
            None if self.is_resuming => seq + 1,
            None => first.first_seq,
        };
        let head = Witnessed {
            stream: first.stream.clone(),
            seq,
            hash,
            from,
            live: last.is_open,
        };
        let checkpointed = match known {
            Some(known) => known.checkpointed,
            None => (self.ends.get(&head.stream) == Some(&seq)).then(|| head.clone()),
        };
        let followed = Followed {
            head,
            read_from: last.segment.clone(),
            checkpointed,
            is_on_disk: true,
        };
        self.streams.insert(first.stream.clone(), followed);
    }

    /// Whether a stream has ended since the last checkpoint. Its end is signed at once, before its files are removed.
    pub(crate) fn has_unsigned_end(&self) -> bool {
        self.streams
            .values()
            .any(|followed| !followed.head.live && followed.has_changed())
    }

    /// A stream is signed as soon as it begins, so that a verifier can tell that it is running.
    pub(crate) fn has_new_stream(&self) -> bool {
        self.streams
            .values()
            .any(|followed| followed.checkpointed.is_none())
    }

    /// Returns the heads of the streams that are running or have changed, and notes them as checkpointed.
    pub(crate) fn heads_for_checkpoint(&mut self) -> Vec<Witnessed> {
        let mut due: Vec<_> = self
            .streams
            .values_mut()
            .rev()
            .filter(|followed| followed.head.live || followed.has_changed())
            .collect();
        // Ended streams come first, so that repeated calls get through them however many others are running.
        due.sort_by_key(|followed| followed.head.live);
        let mut heads = Vec::new();
        for followed in due.into_iter().take(MAX_HEADS) {
            followed.checkpointed = Some(followed.head.clone());
            heads.push(followed.head.clone());
        }
        self.streams
            .retain(|_, followed| followed.is_on_disk || followed.has_changed());
        heads
    }

    /// Saves which ends the checkpoints so far have named. If that fails, a restart merely names them again.
    pub(crate) fn save_ends(&mut self) {
        let ends: BTreeMap<_, _> = self
            .streams
            .values()
            .filter(|followed| !followed.head.live && !followed.has_changed())
            .map(|followed| (followed.head.stream.clone(), followed.head.seq))
            .collect();
        if ends != self.ends {
            let content = serde_json::to_vec(&ends).unwrap_or_default();
            let _ = replace_file(&self.folder.join(ENDS_FILE), &content);
            self.ends = ends;
        }
    }
}
