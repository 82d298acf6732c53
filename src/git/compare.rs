//! The one comparison of an object's three versions: applied, live and next.
//!
//! A difference from what was applied is an edit until shown otherwise. managedFields and the audit only say whose it is.
//! The differences are then sorted by the same rules as a live request, so that operations and ignored fields drop out.

pub(crate) mod audit_history;
pub(crate) mod check;
pub(crate) mod creation;
mod describe;
pub(crate) mod differences;
pub(crate) mod scaling;
mod signs;
pub(crate) mod suspects;
pub(crate) mod table;
pub(crate) mod text;
mod whole_object;
mod writers;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::audit_history::AuditHistory;
use self::differences::Sort;
use self::signs::{Certainty, Sign, SignFinder};
pub(crate) use self::whole_object::{deletion, overrides, suspension};
use self::writers::FieldWriters;
use crate::decision::{Edit, Evaluator, Forecast, Objects, invented_update};
use crate::fields::diff::Change;
use crate::fields::field::Field;
use crate::fields::path::Path;
use crate::fields::sensitive::label;
use crate::fields::unknown::Unknown;
use crate::gitops::argo::status::SyncStatus;
use crate::gitops::helm::{self, ApplyMethod};
use crate::gitops::ownership::{Answer, Check};
use crate::gitops::{self, Settings, stamps};
use crate::k8s::admission::User;
use crate::k8s::json::Document;
use crate::k8s::object::{ObjectRef, is_built_in};
use crate::policy::Policy;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum EditState {
    Open,
    /// Git has the value, but the manager has not applied it.
    InGit,
    Unknown,
}

/// What one version has, of an object or of a field.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Version {
    Is(Value),
    Absent,
    /// With the cause.
    Unknown(String),
}

impl Version {
    pub(crate) fn value(&self) -> Option<&Value> {
        match self {
            Self::Is(value) => Some(value),
            Self::Absent | Self::Unknown(_) => None,
        }
    }

    pub(crate) fn cause(&self) -> Option<&str> {
        match self {
            Self::Unknown(cause) => Some(cause),
            Self::Is(_) | Self::Absent => None,
        }
    }

    /// The mark that stands in the field, or in the place of a value around it.
    fn mark_at(&self, field: &Field) -> Option<Unknown> {
        let manifest = self.value()?;
        let reached = field.start(field.depth_in(manifest));
        reached
            .get(manifest)
            .filter(|value| reached == *field || value.is_string())
            .and_then(Unknown::in_value)
    }

    pub(crate) fn of_field(&self, field: &Field) -> Self {
        match (self, self.mark_at(field)) {
            (_, Some(unknown)) => Self::Unknown(unknown.cause().into()),
            (Self::Is(manifest), None) => {
                field.get(manifest).cloned().map_or(Self::Absent, Self::Is)
            }
            (other, None) => other.clone(),
        }
    }
}

/// Why a value may not be shown, or written to Git.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Secrecy {
    None,
    /// By its name or its content.
    LookAlike,
    /// It is encrypted in Git, or may come from a Secret.
    Secret,
}

/// Whose a difference is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Author {
    /// Or anybody at all, for a field that was changed or removed.
    Person,
    Controller,
    /// The field was added by a writer that is known neither as a person's tool nor as a controller.
    UnknownWriter,
}

#[derive(Debug, Clone)]
pub(crate) struct HandEdit {
    /// Empty for the object as a whole.
    pub field: Field,
    pub label: String,
    /// What was added or removed together with the field, such as all of a probe.
    pub unit: Field,
    /// A value around it whose parts may be several writers', although only the last one is noted.
    pub shared_value: Option<Field>,
    pub state: EditState,
    /// Why the state is unknown.
    pub cause: Option<String>,
    /// `None` if the field was removed.
    pub live: Option<Value>,
    pub applied: Version,
    pub next: Version,
    pub author: Author,
    pub secrecy: Secrecy,
    pub user: Option<String>,
    /// Whom Argo CD names for the last write through its API server. Others could have forged that.
    pub argo_user: Option<String>,
    pub tool: Option<String>,
    pub since: Option<Timestamp>,
    pub ticket: Option<String>,
    pub forecast: Option<Forecast>,
    /// Whether the manager is sure to leave it as it is when it applies Git, whether or not it is paused now.
    pub outlives_an_apply: bool,
}

impl HandEdit {
    /// What Git has now or, if that is not known, what it had at the last apply.
    pub(crate) fn git(&self) -> &Version {
        if self.next.cause().is_some() {
            &self.applied
        } else {
            &self.next
        }
    }

    /// Whether it is open, or would be if Git's value were known. A scale that nobody is noted for may be an autoscaler's.
    pub(crate) fn may_be_open(&self) -> bool {
        self.state == EditState::Open
            || (self.state == EditState::Unknown && (self.tool.is_some() || self.user.is_some()))
    }

    /// `selector` is a field as it is printed, or its beginning.
    pub(crate) fn is_picked_by(&self, selector: &str) -> bool {
        self.label.starts_with(selector)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Drift {
    pub object: ObjectRef,
    pub manager: ObjectRef,
    /// Null if the object was deleted.
    pub live: Value,
    pub applied: Version,
    pub next: Version,
    /// The live object without its differences from what was applied.
    pub before: Value,
    pub edits: Vec<HandEdit>,
    /// The differences that are not known to be a person's.
    pub others: Vec<HandEdit>,
    /// Why there may be more differences than are listed.
    pub unseen: Option<String>,
    /// There were more edits than are listed.
    pub is_cut: bool,
}

/// All that is known about one object.
pub(crate) struct Versions<'a> {
    pub object: &'a ObjectRef,
    pub manager: &'a ObjectRef,
    pub live: &'a Value,
    pub applied: &'a Version,
    pub next: &'a Version,
    /// Whether values may come from a Secret although `next` does not mark them.
    pub may_hold_secrets: bool,
    /// `None` unless the manager is an Application that may be read.
    pub sync_status: Option<&'a SyncStatus>,
    /// Whether `next` is of the very commit and settings that the manager has compared with.
    pub is_next_compared: bool,
    pub history: &'a AuditHistory,
    /// Whether an autoscaler is known to scale the object.
    pub is_autoscaled: bool,
    /// For a plain Helm release whose record is known.
    pub helm_method: Option<ApplyMethod>,
}

/// The manager whose Git holds the object itself. An object that only has one through its controller has none.
pub(crate) fn manager_of(answer: &Answer) -> Option<&ObjectRef> {
    let evidence = &answer.direct;
    // An Application that names its cluster counts as remote, but an object that carries its mark is here.
    let is_unseen = |check| {
        matches!(check, Check::Withheld | Check::Unchecked)
            || (check == Check::Remote && evidence.remote > 0)
            || (check == Check::Unresolved && !evidence.is_complete())
    };
    let mut unseen = evidence
        .claims
        .iter()
        .filter(|it| it.claim.recording && !it.weak && is_unseen(it.check));
    let lead = answer
        .lead
        .as_ref()
        .filter(|lead| evidence.recorders.contains(lead));
    lead.or(evidence.recorders.first())
        .or_else(|| Some(&unseen.next()?.claim.manager))
}

/// Like [`manager_of`], or else the plain Helm release whose marks the object itself has.
pub(crate) fn manager_or_release_of(answer: &Answer) -> Option<&ObjectRef> {
    let is_claimed = |lead: &&ObjectRef| {
        answer
            .direct
            .claims
            .iter()
            .any(|it| it.claim.manager == **lead && !it.weak)
    };
    manager_of(answer).or_else(|| {
        answer
            .lead
            .as_ref()
            .filter(|lead| lead.is(helm::RELEASE))
            .filter(is_claimed)
    })
}

/// Calls `each` with the changes from `old` to `new` that are edits, once for each field. Returns whether there were
/// more than can be compared.
pub(crate) fn each_edit(
    evaluator: Evaluator<'_>,
    object: &ObjectRef,
    [old, new]: [&Value; 2],
    mut each: impl FnMut(Field, String, &Change<'_>),
) -> bool {
    let request = invented_update(object, &User::default());
    let documents = [old, new].map(Document::from_value);
    let objects = Objects::of(&request, documents.each_ref().map(Document::root));
    let edit = Edit::new(&request, &objects);
    let mut previous = None;
    for change in evaluator.edits_in(&edit) {
        let field = Field::of(&change.path);
        if differences::is_declarable(&field)
            && previous.replace(field.clone()).as_ref() != Some(&field)
        {
            let mut path = Path::default();
            path.extend_from_slice(&change.path[..field.0.len()]);
            each(field, label(object, &Change { path }), change);
        }
    }
    edit.leaves.cut
}

impl Versions<'_> {
    fn writers(&self, policy: &Policy) -> FieldWriters {
        let metadata = Document::from_value(&self.live["metadata"]);
        FieldWriters::of(
            metadata.root(),
            &gitops::field_manager_on(self.manager, metadata.root()),
            &policy.actors.tools,
        )
    }

    fn signs<'w>(&self, writers: &'w FieldWriters, settings: &Settings) -> Vec<Sign<'w>> {
        let is_stamp =
            |field: &Field| stamps::is_stamp(field, field.get(self.live), self.manager, settings);
        let finder = SignFinder {
            live: self.live,
            applied: self.applied.value(),
            writers,
            is_built_in: is_built_in(&self.object.group),
            is_stamp: &is_stamp,
        };
        let mut signs = finder.find();
        let field = scaling::replicas();
        if scaling::is_scaled_unseen(self.object, self.live)
            && !signs.iter().any(|sign| sign.field == field)
            && self.applied.of_field(&field).value().is_none()
        {
            signs.push(Sign {
                field,
                sort: Sort::Added,
                writer: None,
                certainty: Certainty::Sure,
                shared_value: None,
            });
        }
        signs.retain(|sign| {
            sign.certainty != Certainty::NeedsRecord || self.history.has(self.object)
        });
        signs
    }

    /// The live object with its differences taken out, if the API server may have made some of them itself. What it
    /// would store for that, in a dry run, tells.
    pub(crate) fn trial(&self, policy: &Policy, settings: &Settings) -> Option<Value> {
        let (writers, applied) = (self.writers(policy), self.applied.value()?);
        let mut signs = self.signs(&writers, settings);
        signs.retain(|sign| {
            sign.certainty != Certainty::NeedsRecord && self.applied.mark_at(&sign.field).is_none()
        });
        let has_doubt = signs.iter().any(|sign| sign.certainty != Certainty::Sure);
        has_doubt.then(|| signs::undone(&signs, self.live, Some(applied)))
    }

    /// `stored` is what the API server would store for [`Self::trial`], if it could be asked.
    pub(crate) fn compare(&self, evaluator: Evaluator<'_>, stored: Option<&Value>) -> Drift {
        let writers = self.writers(evaluator.policy);
        let mut signs = self.signs(&writers, evaluator.settings);
        signs.retain_mut(|sign| match stored {
            _ if sign.certainty == Certainty::NeedsRecord
                || self.applied.mark_at(&sign.field).is_some() =>
            {
                true
            }
            Some(stored) => {
                sign.certainty = Certainty::Sure;
                sign.field.get(stored) != sign.field.get(self.live)
            }
            // For a field of a built-in kind, such a zero means the same as no value.
            None => sign.certainty != Certainty::Unlikely || sign.sort != Sort::Removed,
        });
        let mut drift = Drift {
            before: signs::undone(&signs, self.live, self.applied.value()),
            unseen: self
                .applied
                .cause()
                .map(|cause| format!("a removed field would not show, because {cause}")),
            ..self.no_drift()
        };
        describe::add_edits(self, evaluator, &signs, &mut drift);
        whole_object::add_creation(self, &writers, &mut drift);
        drift
    }

    fn no_drift(&self) -> Drift {
        Drift {
            applied: self.applied.clone(),
            next: self.next.clone(),
            ..Drift::without_edits(self.object, self.manager, self.live.clone())
        }
    }
}

impl Drift {
    pub(crate) fn without_edits(object: &ObjectRef, manager: &ObjectRef, live: Value) -> Self {
        Self {
            object: object.clone(),
            manager: manager.clone(),
            live,
            applied: Version::Absent,
            next: Version::Absent,
            before: Value::Null,
            edits: Vec::new(),
            others: Vec::new(),
            unseen: None,
            is_cut: false,
        }
    }

    /// For when no dry run has shown whether the API server keeps the fields that seem to be removed.
    pub(crate) fn doubt_removals(&mut self) {
        for edit in &mut self.edits {
            let is_sure = edit.live.is_some()
                || edit.tool.is_some()
                || edit.field.0.is_empty()
                || edit.unit.is_item()
                || signs::is_in_free_form_map(&edit.unit);
            if edit.state == EditState::Open && !is_sure {
                (edit.state, edit.cause) = (
                    EditState::Unknown,
                    Some("the API server may have dropped it".into()),
                );
            }
        }
    }

    /// Whether `row` names an edit that this has too.
    pub(crate) fn overlaps(&self, row: &Self) -> bool {
        self.edits
            .iter()
            .any(|edit| row.edits.iter().any(|own| own.field == edit.field))
    }

    /// Whether all that was added or removed together with `edit` is chosen, so that no empty shell of it need stay.
    pub(crate) fn is_unit_among(&self, edit: &HandEdit, chosen: &[&HandEdit]) -> bool {
        let mut of_unit = self
            .edits
            .iter()
            .chain(&self.others)
            .filter(|other| edit.unit.contains(&other.field));
        of_unit.all(|other| chosen.iter().any(|one| one.field == other.field))
    }

    /// Why the edit may be a controller's, although a person's tool is noted for it.
    pub(crate) fn doubt_of_author(&self, edit: &HandEdit) -> Option<String> {
        let differences = self
            .edits
            .iter()
            .chain(&self.others)
            .filter(|other| other.state != EditState::InGit);
        let has_company = |value: &Field| {
            *value == edit.field
                || differences
                    .clone()
                    .filter(|other| value.contains(&other.field))
                    .count()
                    > 1
        };
        let is_unattributed =
            edit.user.is_none() && edit.shared_value.as_ref().is_some_and(has_company);
        is_unattributed.then(|| "Kubernetes notes one writer for the whole value around it, so this part may be a controller's; --field names the parts that are yours".into())
    }
}

#[cfg(test)]
mod tests;
