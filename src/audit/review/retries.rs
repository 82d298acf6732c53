//! Recognizes retries. A write that meets a conflict is reviewed several times, and each review leaves a record.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use jiff::{SignedDuration, Timestamp};

use crate::audit::record::{DecisionRecord, Op, Record};
use crate::policy::Verdict;

pub(super) const WINDOW: SignedDuration = SignedDuration::from_secs(2);
const MAX_REMEMBERED: usize = 4096;

/// Identifies a write by the time and record id of its first review.
pub(super) type WriteId = (Timestamp, String);

/// The latest recorded write to an object.
struct Attempt {
    id: WriteId,
    /// A hash of who asked for what.
    content: u64,
    resource_version: String,
}

#[derive(Default)]
pub(super) struct Retries {
    /// By a hash of the object.
    newer: HashMap<u64, Attempt>,
    /// Replaced by `newer` whenever that is full, which bounds the memory used.
    older: HashMap<u64, Attempt>,
    hasher: RandomState,
}

impl Retries {
    /// Returns the write that this decision retries, if any. That takes proof that the earlier one was not stored: the
    /// object still has the same version, or the same old values. A denial is never retried.
    pub(super) fn original_of(
        &mut self,
        record: &Record,
        decision: &DecisionRecord,
    ) -> Option<WriteId> {
        if decision.action == Verdict::Deny || decision.count.is_some() {
            return None;
        }
        let changes = decision.changes.iter();
        let effects: Vec<_> = changes
            .clone()
            .map(|change| (change.op, change.label(), &change.old, &change.new))
            .collect();
        let who = (&decision.actor.username, &decision.request.field_manager);
        let content = self.hasher.hash_one((
            who,
            &decision.object.uid,
            decision.request.operation,
            decision.action,
            effects,
        ));
        let shows_old_values = !decision.changes_cut
            && changes.clone().all(|change| {
                !change.masked
                    || change.op == Op::Add
                    || change.field.is_some() && change.op == Op::Remove
            });
        let version = &decision.object.resource_version;

        let object = self
            .hasher
            .hash_one((&record.cluster, &decision.object.reference));
        if let Some(earlier) = self.newer.get(&object).or_else(|| self.older.get(&object))
            && earlier.content == content
            && record.time.duration_since(earlier.id.0).abs() <= WINDOW
            && (shows_old_values || !version.is_empty() && earlier.resource_version == *version)
        {
            return Some(earlier.id.clone());
        }
        if self.newer.len() == MAX_REMEMBERED {
            self.older = std::mem::take(&mut self.newer);
        }
        let id = (record.time, record.id.clone());
        self.newer.insert(
            object,
            Attempt {
                id,
                content,
                resource_version: version.clone(),
            },
        );
        None
    }
}
