//! Holds the recorded changes against a policy's operations and ignore rules.

use serde_json::Value;

use super::Doubt;
use crate::audit::record::{ChangeRecord, DecisionRecord};
use crate::decision::{Reason, TEMPLATE_GENERATION, is_guarded_input};
use crate::gitops::{self, APPLICATION};
use crate::k8s::object::ObjectRef;
use crate::policy::{Ignore, Policy};

/// Whether some rows cover a change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Covered {
    No,
    /// It depends on something that the record does not hold.
    Unknown,
    Yes,
}

/// What a policy makes of one changed field.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Judged {
    Operation,
    Ignored,
    Unknown,
    Edit,
}

/// Returns the row of the verdict table that would match under the policy's operations and ignore rules.
pub(super) fn situation(record: &DecisionRecord, policy: &Policy) -> Result<Reason, Doubt> {
    let recorded = record.situation();
    if recorded == Reason::Operation && lost_its_row(record, policy) {
        return Err(Doubt::Operations);
    }
    if precedes_exceptions(recorded) || own_changes(record).is_empty() {
        return Ok(recorded);
    }
    let mut answers: Vec<_> = changed_fields(record)
        .iter()
        .map(|field| judge(field, &record.object.reference, policy))
        .collect();
    if record.changes_cut {
        answers.push(Judged::Unknown);
    }
    if answers.contains(&Judged::Edit) && recorded != Reason::IgnoredFields {
        Ok(recorded)
    } else if answers.contains(&Judged::Edit) || answers.contains(&Judged::Unknown) {
        Err(Doubt::IgnoreRules)
    } else if answers.contains(&Judged::Operation) {
        Ok(Reason::Operation)
    } else {
        Ok(Reason::IgnoredFields)
    }
}

/// Whether a recorded operation was one by a row that this policy lacks. What it would be instead is not recorded.
fn lost_its_row(record: &DecisionRecord, policy: &Policy) -> bool {
    let object = &record.object.reference;
    // Some of Argo CD's operations need no row.
    if object.is(APPLICATION) || gitops::is_argo_api_server(&record.actor.username) {
        return false;
    }
    let has_no_row =
        |field: &Vec<String>| covered(policy.all_operations(), object, field) == Covered::No;
    let fields = changed_fields(record);
    !fields.is_empty() && !record.changes_cut && fields.iter().all(has_no_row)
}

/// Whether the verdict table settles on this reason whatever the operations and ignore rules are.
pub(crate) fn precedes_exceptions(reason: Reason) -> bool {
    match reason {
        Reason::MemberList
        | Reason::ContainsManaged
        | Reason::LowersMode
        | Reason::ForeignSync
        | Reason::OtherRevision
        | Reason::PausedSync
        | Reason::ForgedClaim
        | Reason::ManagerChanged
        | Reason::Unknown
        | Reason::Helm
        | Reason::Reverted
        | Reason::Operation => true,
        Reason::IgnoredFields
        | Reason::Unmanaged
        | Reason::NotInGit
        | Reason::Inherited
        | Reason::Uninventoried
        | Reason::Shared
        | Reason::Disagree
        | Reason::Claimed
        | Reason::OptedOut
        | Reason::Suspended
        | Reason::Managed
        | Reason::LikelyOperation
        | Reason::Exempt
        | Reason::Automation
        | Reason::Unlocked
        | Reason::Error => false,
    }
}

/// The changes, without the one that the API server adds when a DaemonSet's template changes.
pub(crate) fn own_changes(record: &DecisionRecord) -> Vec<&ChangeRecord> {
    let is_from_the_server = |change: &&ChangeRecord| {
        record.object.reference.kind == "DaemonSet"
            && change.tokens() == ["metadata", "annotations", TEMPLATE_GENERATION]
    };
    let changes = record.changes.iter();
    changes
        .filter(|change| !is_from_the_server(change))
        .collect()
}

/// The path of each changed field. A map that was added or removed is split into its fields, if the record holds them.
fn changed_fields(record: &DecisionRecord) -> Vec<Vec<String>> {
    let mut fields = Vec::new();
    for change in own_changes(record) {
        match (&change.old, &change.new) {
            (Some(value), None) | (None, Some(value)) => {
                add_leaves(change.tokens(), value, &mut fields);
            }
            _ => fields.push(change.tokens()),
        }
    }
    fields
}

fn add_leaves(path: Vec<String>, value: &Value, leaves: &mut Vec<Vec<String>>) {
    let Some(map) = value.as_object().filter(|map| !map.is_empty()) else {
        leaves.push(path);
        return;
    };
    for (name, value) in map {
        let mut below = path.clone();
        below.push(name.clone());
        add_leaves(below, value, leaves);
    }
}

fn judge(field: &[String], object: &ObjectRef, policy: &Policy) -> Judged {
    let start: Vec<_> = field.iter().take(3).map(String::as_str).collect();
    if is_guarded_input(&start, &policy.settings()) {
        return Judged::Edit;
    }
    if covered(policy.all_operations(), object, field) == Covered::Yes {
        return Judged::Operation;
    }
    // A built-in row that needs the whole object raises no doubt: the webhook had the object, and saw an edit.
    match covered(
        policy.ignore.iter().chain(&policy.operations),
        object,
        field,
    ) {
        Covered::Yes => Judged::Ignored,
        Covered::Unknown => Judged::Unknown,
        Covered::No => Judged::Edit,
    }
}

fn covered<'a>(
    rows: impl Iterator<Item = &'a Ignore>,
    object: &ObjectRef,
    field: &[String],
) -> Covered {
    let answers = rows.filter_map(|row| {
        let patterns = row.paths.iter().flat_map(|path| &path.0);
        let answers = patterns.map(|pattern| match pattern.covers_pointer(field) {
            Some(true) => Covered::Yes,
            Some(false) => Covered::No,
            None => Covered::Unknown,
        });
        // The paths come first, because they rule a row out more cheaply than its kinds do.
        answers
            .max()
            .filter(|&answer| answer != Covered::No && row.applies_to(object))
    });
    answers.max().unwrap_or(Covered::No)
}
