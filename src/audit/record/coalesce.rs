//! Merges the repeats of an `automation` decision into one record, so that a controller in a loop cannot flood the stream.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use jiff::{SignedDuration, Timestamp};

use super::DecisionRecord;

const WINDOW: SignedDuration = SignedDuration::from_secs(60);
/// Beyond this many different decisions at once, each gets its own record.
const MAX_OPEN: usize = 512;

/// The time during which the repeats of one decision are counted instead of written.
struct Window {
    /// The id of the record that opened the window.
    id: String,
    since: Timestamp,
    repeats: u64,
    /// The latest repeat. As JSON it is no longer than a line, whereas its values could take megabytes once parsed.
    latest: Box<[u8]>,
}

#[derive(Default)]
pub(crate) struct Coalescer {
    windows: HashMap<u64, Window>,
    hasher: RandomState,
}

impl Coalescer {
    /// Decisions with the same key are repeats of each other. Only the hash is kept, because the paths may be long.
    fn key(&self, record: &DecisionRecord) -> u64 {
        let paths: Vec<_> = record.changes.iter().map(|change| &change.path).collect();
        self.hasher.hash_one((
            &record.actor.username,
            &record.object.reference,
            record.request.operation,
            record.reason,
            record.action,
            record.late,
            paths,
        ))
    }

    /// If `record` is a repeat within an open window, counts it and returns the id of the first record. Otherwise opens
    /// a window under `id` and returns `None`, and the caller must write the record.
    pub(crate) fn fold(
        &mut self,
        record: &DecisionRecord,
        id: &str,
        now: Timestamp,
    ) -> Option<String> {
        let key = self.key(record);
        if let Some(window) = self.windows.get_mut(&key) {
            window.latest = serde_json::to_vec(record).ok()?.into();
            window.repeats += 1;
            return Some(window.id.clone());
        }
        if self.windows.len() < MAX_OPEN {
            let window = Window {
                id: id.into(),
                since: now,
                repeats: 0,
                latest: Box::default(),
            };
            self.windows.insert(key, window);
        }
        None
    }

    /// Closes the windows that have run out by `now`, and returns a record for each that saw repeats. The records are
    /// parsed one at a time, as they are taken.
    pub(crate) fn close(
        &mut self,
        now: Timestamp,
    ) -> impl Iterator<Item = Box<DecisionRecord>> + use<> {
        let closed: Vec<_> = self
            .windows
            .extract_if(move |_, window| now.duration_since(window.since) >= WINDOW)
            .map(|(_, window)| window)
            .filter(|window| window.repeats > 0)
            .collect();
        closed.into_iter().filter_map(|window| {
            Some(Box::new(DecisionRecord {
                count: Some(window.repeats),
                ..serde_json::from_slice(&window.latest).ok()?
            }))
        })
    }
}

#[cfg(test)]
mod tests;
