//! Collects the hand edits of one object, and checks that a patch can reproduce them.

use super::{Patch, omissions};
use crate::audit::record::{ChangeRecord, DecisionRecord, Op};
use crate::audit::review::retries;
use crate::decision::Reason;
use crate::decision::actor::Class;
use crate::k8s::admission::Operation;
use crate::k8s::object::{LAST_APPLIED, ObjectRef, api_version};
use crate::policy::Verdict;
use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;

const MAX_EDITS: usize = 2000;
/// How many objects [`PatchError::SeveralObjects`] names.
const MAX_NAMED_OBJECTS: usize = 6;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum PatchError {
    #[error("no hand edit that went through matches")]
    NoEdits,
    #[error(
        "the edits are of several objects, among them {0}; pick one with --object KIND/NAME, -n and --cluster"
    )]
    SeveralObjects(String),
    #[error("there are more than 2,000 edits; narrow them with --since")]
    TooMany,
    #[error("{0} was {1} by hand, which no patch can express; do the same in Git")]
    NotAnUpdate(String, &'static str),
    #[error("record {0} lists only some of its changes")]
    Cut(String),
    #[error(
        "{0} was removed twice, and its value is masked, so whether that was one item or two is not known"
    )]
    Ambiguous(String),
    #[error("the new value of {0} is sealed; give a key that opens it with --seal-keys")]
    Sealed(String),
    #[error(
        "the new value of {0} is masked. Take it from the live object; \
         with seal keys, later records keep such values (a Secret's never)"
    )]
    Masked(String),
    #[error(
        "the record of {0} does not say which numbers in that path are positions in a list; take the value from the live object"
    )]
    UnclearPath(String),
}

struct RecordedEdit {
    time: Timestamp,
    id: String,
    decision: DecisionRecord,
}

impl RecordedEdit {
    fn has_same_effect(&self, other: &Self) -> bool {
        self.decision.request.operation == other.decision.request.operation
            && self.effects().eq(other.effects())
    }

    /// The operation and path of each change, with the value that it writes or else the value that it removes.
    fn effects(&self) -> impl Iterator<Item = (Op, &str, Option<&Value>)> {
        self.decision.changes.iter().map(|change| {
            let value = change.new.as_ref().or(change.old.as_ref());
            (change.op, change.label(), value)
        })
    }

    /// Finds the removal of a list item that has neither a key nor a known value. Two such removals at the same
    /// position look alike, but may have removed two different items.
    fn unidentified_removal(&self) -> Option<&ChangeRecord> {
        self.decision
            .changes
            .iter()
            .find(|change| change.op == Op::Remove && change.masked && is_by_position(change))
    }

    fn check_reproducible(&self, object: &ObjectRef) -> Result<(), PatchError> {
        match self.decision.request.operation {
            Operation::Create => {
                return Err(PatchError::NotAnUpdate(object.to_string(), "created"));
            }
            Operation::Delete => {
                return Err(PatchError::NotAnUpdate(object.to_string(), "deleted"));
            }
            _ => {}
        }
        if self.decision.changes_cut {
            return Err(PatchError::Cut(self.id.clone()));
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Collector {
    objects: BTreeSet<String>,
    edits: Vec<RecordedEdit>,
    /// Whether writes by automation are collected too.
    pub takes_automation: bool,
}

/// A write to last-applied or managedFields alone has no counterpart in Git.
fn is_bookkeeping(decision: &DecisionRecord) -> bool {
    let [change] = &decision.changes[..] else {
        return false;
    };
    change.path == "/metadata/managedFields"
        || change
            .tokens()
            .last()
            .is_some_and(|key| key == LAST_APPLIED)
}

impl Collector {
    pub(crate) fn add(
        &mut self,
        time: Timestamp,
        id: &str,
        cluster: &str,
        decision: &DecisionRecord,
    ) {
        let belongs_in_git = !matches!(
            decision.situation(),
            Reason::Operation
                | Reason::Error
                | Reason::MemberList
                | Reason::ForeignSync
                | Reason::OtherRevision
                | Reason::PausedSync
                | Reason::Inherited
        );
        let is_by_hand = self.takes_automation || decision.actor.class != Class::Automation;
        if decision.action == Verdict::Deny
            || !belongs_in_git
            || !is_by_hand
            || is_bookkeeping(decision)
        {
            return;
        }
        if self.objects.len() < MAX_NAMED_OBJECTS {
            let object = &decision.object.reference;
            let name = if cluster.is_empty() {
                object.to_string()
            } else {
                format!("{object} in {cluster}")
            };
            self.objects.insert(name);
        }
        // One edit beyond the limit is kept, so that `finish` can tell that there were too many.
        if self.edits.len() <= MAX_EDITS {
            self.edits.push(RecordedEdit {
                time,
                id: id.into(),
                decision: decision.clone(),
            });
        }
    }

    /// Leaves out the changes that cannot be reproduced, and lists them in the patch's `omissions`.
    pub(crate) fn finish_in_part(self) -> Result<Patch, PatchError> {
        if self.objects.len() > 1 {
            let names: Vec<_> = self.objects.into_iter().collect();
            return Err(PatchError::SeveralObjects(names.join(", ")));
        }
        let mut edits = self.edits;
        if edits.len() > MAX_EDITS {
            return Err(PatchError::TooMany);
        }
        edits.sort_by(|left, right| (left.time, &left.id).cmp(&(right.time, &right.id)));
        let last = edits.last().ok_or(PatchError::NoEdits)?.decision.clone();
        let object = last.object.reference;
        // If the object was deleted and created again, the edits of the earlier one no longer apply.
        edits.retain(|edit| edit.decision.object.uid == last.object.uid);
        drop_repeats(&mut edits)?;
        for edit in &edits {
            edit.check_reproducible(&object)?;
        }

        let version = if last.request.version.is_empty() {
            "v1"
        } else {
            &last.request.version
        };
        let reasons = edits
            .iter()
            .filter_map(|edit| edit.decision.unlock.as_ref())
            .map(|unlock| unlock.reason.clone())
            .collect();
        let mut edits: Vec<_> = edits
            .into_iter()
            .map(|edit| edit.decision.changes)
            .collect();
        Ok(Patch {
            omissions: omissions::take_from(&mut edits)?,
            api_version: api_version(&object.group, version),
            object,
            place: last.place,
            reasons,
            edits,
        })
    }
}

/// When the same changes appear twice in a row, the second edit is a retry or the first was undone in between, so one
/// of them is enough. Fails if they might instead have removed two different list items.
fn drop_repeats(edits: &mut Vec<RecordedEdit>) -> Result<(), PatchError> {
    edits.dedup_by(|later, earlier| {
        let is_retry = later.time.duration_since(earlier.time) <= retries::WINDOW;
        later.has_same_effect(earlier) && (is_retry || later.unidentified_removal().is_none())
    });
    for (earlier, later) in edits.iter().zip(edits.iter().skip(1)) {
        if later.has_same_effect(earlier)
            && let Some(change) = later.unidentified_removal()
        {
            return Err(PatchError::Ambiguous(change.field_name()));
        }
    }
    Ok(())
}

/// Whether the change is to a list item that has no merge key.
fn is_by_position(change: &ChangeRecord) -> bool {
    change.keys.last().is_none_or(Value::is_null) && change.is_of_item()
}
