//! The sidecar's own stream, which holds the checkpoints, and the key that signs them.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;

use crate::audit::journal::Journal;
use crate::audit::record::Body;
use crate::audit::record::checkpoint::{Checkpoint, Skipped};
use crate::audit::record::signing::SigningKey;

/// Keeps a checkpoint within the longest line allowed.
const MAX_SKIPPED: usize = 16;

/// It is asked again for as long as it fails.
pub(crate) type KeySource = Arc<dyn Fn() -> anyhow::Result<SigningKey> + Send + Sync>;

enum CheckpointKey {
    NotWanted,
    Loaded(Box<SigningKey>),
    Unreadable { source: KeySource, error: String },
}

impl CheckpointKey {
    fn read(source: &KeySource) -> Self {
        match source() {
            Ok(key) => Self::Loaded(Box::new(key)),
            Err(error) => Self::Unreadable {
                source: Arc::clone(source),
                error: format!("{error:#}"),
            },
        }
    }

    fn loaded(&self) -> Option<&SigningKey> {
        match self {
            Self::Loaded(key) => Some(key),
            _ => None,
        }
    }

    fn mark(&self, checkpoint: Checkpoint) -> Checkpoint {
        Checkpoint {
            key_missing: matches!(self, Self::Unreadable { .. }),
            ..checkpoint
        }
    }
}

pub(super) struct OwnStream {
    pub journal: Journal,
    key: Mutex<CheckpointKey>,
    /// Skipped records that could not be stated yet, because the disk is full.
    unstated: Mutex<Vec<Skipped>>,
}

impl OwnStream {
    pub(super) fn new(journal: Journal, source: Option<&KeySource>) -> Self {
        let key = source.map_or(CheckpointKey::NotWanted, CheckpointKey::read);
        if let CheckpointKey::Unreadable { error, .. } = &key {
            tracing::error!("checkpoints are not signed until the key can be read: {error}");
        }
        Self {
            journal,
            key: Mutex::new(key),
            unstated: Mutex::default(),
        }
    }

    pub(super) fn public_key(&self) -> Option<String> {
        Some(self.key.lock().loaded()?.public().to_pem())
    }

    pub(super) fn key_trouble(&self) -> Option<String> {
        match &*self.key.lock() {
            CheckpointKey::Unreadable { error, .. } => Some(error.clone()),
            _ => None,
        }
    }

    /// Tries again whatever failed before, and syncs to disk. Call it about once a second.
    pub(super) fn maintain(&self) {
        let mut key = self.key.lock();
        if let CheckpointKey::Unreadable { source, .. } = &*key {
            *key = CheckpointKey::read(source);
        }
        drop(key);
        self.state_eventually(Vec::new());
        self.journal.maintain();
    }

    /// Signs the checkpoint, and appends it as the kind of record that `body` makes of it.
    pub(super) fn append(&self, body: fn(Checkpoint) -> Body, checkpoint: Checkpoint) -> bool {
        let key = self.key.lock();
        self.journal
            .append_signed(body(key.mark(checkpoint)), key.loaded())
    }

    /// States that a sink will never get these records.
    pub(super) fn state(&self, skipped: &[Skipped]) -> io::Result<()> {
        let key = self.key.lock();
        skipped.chunks(MAX_SKIPPED).try_for_each(|skipped| {
            let checkpoint = key.mark(Checkpoint {
                skipped: skipped.to_vec(),
                ..Checkpoint::default()
            });
            self.journal
                .account(Body::Checkpoint(checkpoint), key.loaded())
        })
    }

    /// Like [`Self::state`], but if that fails it is tried again later.
    pub(super) fn state_eventually(&self, skipped: Vec<Skipped>) {
        let mut unstated = self.unstated.lock();
        unstated.extend(skipped);
        *unstated = Skipped::merge(std::mem::take(&mut unstated));
        if self.state(&unstated).is_ok() {
            unstated.clear();
        }
    }
}

/// The fields of a record that say where it stands in its chain.
#[derive(Deserialize)]
struct StreamPosition {
    stream: String,
    seq: u64,
    #[serde(default)]
    prev: String,
}

/// Describes consecutive lines of one stream as skipped. There is no range if none of them is a record.
pub(super) fn skipped_range(lines: &[u8], sink: &str, cause: &str) -> Option<Skipped> {
    let mut positions = lines
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<StreamPosition>(line).ok());
    let first = positions.next()?;
    Some(Skipped {
        sink: sink.into(),
        stream: first.stream,
        from: first.seq,
        to: positions.next_back().map_or(first.seq, |last| last.seq),
        prev: first.prev,
        cause: cause.into(),
    })
}
