//! The hand edits that still stand on an object.
//!
//! managedFields say which fields a person's tool wrote last. Taking those out gives the object as it was before, and the
//! difference is sorted by the same rules as a live request, so that operations and ignored fields drop out.

mod audit_history;
pub(crate) mod scaling;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod writers;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::audit_history::Trail;
use self::writers::{Hand, Hands};
use crate::decision::{Edit, Evaluator, Forecast, Objects, StandingEdit, invented_update};
use crate::fields::declared::{self, Declared};
use crate::fields::diff::Change;
use crate::fields::field::{Field, Part};
use crate::fields::managed::{self, Ownership};
use crate::fields::path::Path;
use crate::fields::same::is_zero;
use crate::fields::sensitive::label;
use crate::fields::writers::is_kubectl;
use crate::gitops::cache::Cache;
use crate::gitops::ownership::{Answer, Check};
pub(crate) use crate::gitops::sync_status::SyncStatus;
use crate::gitops::{self, APPLICATION, HELM_RELEASE, Manager};
use crate::k8s::admission::User;
use crate::k8s::json::{Document, Node};
use crate::k8s::manifest::as_stored;
use crate::k8s::object::{ObjectRef, SECRET};
use crate::text::MASK;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum State {
    Open,
    /// Git has the value, but the manager has not applied it.
    InGit,
    Unknown,
}

/// What Git says of a field.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum InGit {
    Value(Value),
    NotSet,
    Unknown,
}

impl InGit {
    fn of(field: &Field, manifest: &Value) -> Self {
        field
            .get(manifest)
            .cloned()
            .map_or(Self::NotSet, Self::Value)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct HandEdit {
    pub field: Field,
    pub label: String,
    pub state: State,
    /// Why the state is unknown.
    pub cause: Option<&'static str>,
    /// `None` if the field was removed.
    pub live: Option<Value>,
    pub git: InGit,
    pub user: Option<String>,
    pub tool: Option<String>,
    pub since: Option<Timestamp>,
    pub ticket: Option<String>,
    pub forecast: Option<Forecast>,
}

#[derive(Debug, Clone)]
pub(crate) struct Drift {
    pub object: ObjectRef,
    pub manager: ObjectRef,
    pub live: Value,
    pub edits: Vec<HandEdit>,
    /// There were more edits than are listed.
    pub is_cut: bool,
    /// The maps and lists that only exist because of an edit, innermost first.
    created: Vec<Field>,
}

/// What a checkout renders for an object.
pub(crate) struct Rendered {
    pub manifest: Value,
    /// Whether the checkout is exactly what the manager last applied.
    pub is_applied: bool,
}

pub(crate) struct Evidence<'a> {
    pub object: &'a ObjectRef,
    pub live: Node<'a>,
    pub manager: &'a ObjectRef,
    /// `None` if the manager may not be read.
    pub progress: Option<&'a SyncStatus>,
    pub rendered: Option<&'a Rendered>,
    pub trail: &'a Trail,
    /// Whether an autoscaler is known to scale the object.
    pub is_autoscaled: bool,
}

/// The manager whose Git holds the object itself. An object that only has one through its controller has none.
pub(crate) fn manager_of(answer: &Answer) -> Option<&ObjectRef> {
    let evidence = &answer.direct;
    let is_unseen = |check| {
        matches!(check, Check::Withheld | Check::Unchecked)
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

/// Whether the metadata shows a write with a person's tool.
pub(crate) fn is_touched(metadata: Node<'_>) -> bool {
    managed::entries(metadata).any(Ownership::is_by_hand)
}

/// Calls `each` with the changes from `old` to `new` that are edits, once for each field. Returns whether there were
/// more than can be compared.
pub(crate) fn each_edit(
    evaluator: Evaluator<'_>,
    object: &ObjectRef,
    [old, new]: [Node<'_>; 2],
    mut each: impl FnMut(Field, String, &Change<'_>),
) -> bool {
    let request = invented_update(object, &User::default());
    let objects = Objects::of(&request, [old, new]);
    let edit = Edit::new(&request, &objects);
    let mut previous = None;
    for change in evaluator.edits_in(&edit) {
        let field = Field::of(&change.path);
        if previous.replace(field.clone()).as_ref() != Some(&field) {
            let mut path = Path::default();
            path.extend_from_slice(&change.path[..field.0.len()]);
            each(field, label(object, &Change { path }), change);
        }
    }
    edit.leaves.cut
}

pub(crate) fn find(evaluator: Evaluator<'_>, evidence: &Evidence<'_>) -> Drift {
    let live = evidence.live.to_value_with_fidelity().0;
    let declared = Declared::read(evidence.live.get("metadata"), &gitops::field_managers());
    let applied = match &declared {
        Declared::LastApplied(manifest) => manifest.root().to_value().map(as_stored),
        Declared::FieldSets(_) | Declared::Unknown => None,
    };
    let hands = Hands::of(evidence.live.get("metadata"), applied.as_ref(), |tool| {
        evidence.trail.shows_tool(evidence.object, tool)
    });
    let manager = evaluator.cache.index.get(evidence.manager);
    let inspection = Inspection {
        evidence,
        manager,
        cache: evaluator.cache,
        live: &live,
        applied: applied.as_ref(),
    };
    let before = Document::from_value(&inspection.before(&hands));
    let mut edits = Vec::new();
    let is_cut = each_edit(
        evaluator,
        evidence.object,
        [before.root(), evidence.live],
        |field, label, change| {
            edits.push(inspection.describe(hands.on(&field), field, label, change));
        },
    );
    Drift {
        object: evidence.object.clone(),
        manager: evidence.manager.clone(),
        created: hands.created,
        live,
        edits,
        is_cut,
    }
}

struct Inspection<'a> {
    evidence: &'a Evidence<'a>,
    manager: Option<&'a Manager>,
    cache: &'a Cache,
    live: &'a Value,
    /// The manifest of the manager's last client-side apply.
    applied: Option<&'a Value>,
}

impl Inspection<'_> {
    /// The object without its hand edits. A field whose earlier value is not known is left out.
    fn before(&self, hands: &Hands) -> Value {
        let rendered = self.evidence.rendered;
        let mut before = self.live.clone();
        let scaled = self.is_scaled_unseen().then(scaling::replicas);
        for field in hands.fields.iter().map(|hand| &hand.field).chain(&scaled) {
            let earlier = match (self.applied, rendered) {
                (Some(applied), _) if field.is_same_in(applied, self.live) => continue,
                (Some(applied), _) => field.get(applied),
                (None, Some(git)) if !field.is_same_in(&git.manifest, self.live) => {
                    field.get(&git.manifest)
                }
                (None, _) => None,
            };
            field.set(&mut before, earlier.cloned(), self.live);
        }
        // A removal leaves no trace in managedFields. The API server also drops fields, so Argo CD must agree that it is drift.
        let manifest = match self.applied {
            Some(applied) => (!self.is_synced()).then_some(applied),
            None => rendered
                .filter(|git| git.is_applied)
                .map(|git| &git.manifest),
        };
        if let Some(manifest) = manifest {
            let mut removed = Vec::new();
            find_removed(manifest, self.live, &Field::default(), &mut removed);
            for field in removed {
                field.copy(manifest, &mut before);
            }
        }
        before
    }

    fn is_scaled_unseen(&self) -> bool {
        !self.evidence.is_autoscaled
            && scaling::is_scaled_unseen(self.evidence.object, self.evidence.live)
    }

    /// Whether Argo CD is comparing the object with Git, and finds no difference.
    fn is_synced(&self) -> bool {
        let is_comparing = self
            .manager
            .is_some_and(|manager| manager.reference.is(APPLICATION) && !manager.profile.paused);
        is_comparing
            && self
                .evidence
                .progress
                .is_some_and(|progress| progress.is_synced(self.evidence.object))
    }

    fn describe(
        &self,
        hand: Option<&Hand>,
        field: Field,
        label: String,
        change: &Change<'_>,
    ) -> HandEdit {
        let live = field.get(self.live);
        let entry = self
            .evidence
            .trail
            .latest(self.evidence.object, self.live, &label, live);
        let since = entry
            .map(|entry| entry.time)
            .or(hand.and_then(|hand| hand.time));
        let (mut state, mut cause, git) = self.judge(&field, hand, since);
        if state == State::Open
            && entry.is_none()
            && field == scaling::replicas()
            && self.is_scaled_unseen()
        {
            (state, cause) = (State::Unknown, Some(scaling::CAUSE));
        }
        HandEdit {
            forecast: (state != State::InGit)
                .then(|| self.forecast(hand, &git, change))
                .flatten(),
            user: entry.map(|entry| entry.user.clone()),
            ticket: entry.and_then(|entry| entry.ticket.clone()),
            tool: hand.map(|hand| hand.tool.clone()),
            live: live.cloned(),
            field,
            label,
            state,
            cause,
            git,
            since,
        }
    }

    fn judge(
        &self,
        field: &Field,
        hand: Option<&Hand>,
        since: Option<Timestamp>,
    ) -> (State, Option<&'static str>, InGit) {
        let unknown = |cause, git| (State::Unknown, Some(cause), git);
        if let Some(Rendered { manifest, .. }) = self.evidence.rendered {
            return match InGit::of(field, manifest) {
                git if field.is_same_in(manifest, self.live) => (State::InGit, None, git),
                InGit::Value(Value::String(text)) if text.contains("${") => unknown(
                    "Git takes the value from a variable that was not read",
                    InGit::Unknown,
                ),
                git => (State::Open, None, git),
            };
        }
        let applied = self
            .applied
            .map_or(InGit::Unknown, |applied| InGit::of(field, applied));
        let Some(manager) = self.manager else {
            return unknown(
                "you may not read its manager, so Git may have the edit by now; --repo tells",
                applied,
            );
        };
        let moved_on = "Git has moved on since the last apply, and may have the edit; --repo tells";
        if manager.profile.has_unapplied_revision {
            return match applied {
                InGit::Value(_) if self.is_synced() => {
                    (State::InGit, None, InGit::of(field, self.live))
                }
                _ => unknown(moved_on, InGit::Unknown),
            };
        }
        if self.may_have_passed_over(manager, hand, since) {
            return unknown(moved_on, InGit::Unknown);
        }
        (State::Open, None, applied)
    }

    /// Flux leaves a field to its owner if a new revision brings the value that it has already.
    fn may_have_passed_over(
        &self,
        manager: &Manager,
        hand: Option<&Hand>,
        since: Option<Timestamp>,
    ) -> bool {
        let metadata = self.evidence.live.get("metadata");
        let would_share = manager.reference.is(HELM_RELEASE)
            && declared::is_applied_server_side(metadata, &gitops::field_managers());
        let has_applied_since = self
            .evidence
            .progress
            .is_some_and(|progress| progress.has_new_revision_since(since));
        has_applied_since && !would_share && !self.is_taken_over(hand)
    }

    fn is_taken_over(&self, hand: Option<&Hand>) -> bool {
        let metadata = self.evidence.live.get("metadata");
        hand.is_some_and(|hand| is_kubectl(&hand.tool) && !hand.is_of_subresource)
            && gitops::kind_of(self.evidence.manager)
                .is_some_and(|kind| kind.removes_kubectl_fields(metadata))
    }

    fn forecast(&self, hand: Option<&Hand>, git: &InGit, change: &Change<'_>) -> Option<Forecast> {
        let edit = StandingEdit {
            change,
            metadata: self.evidence.live.get("metadata"),
            is_set_in_git: (*git != InGit::Unknown).then(|| *git != InGit::NotSet),
            writer: hand.map(|hand| {
                (
                    &*hand.tool,
                    if hand.is_of_subresource { "scale" } else { "" },
                )
            }),
            is_in_atomic_value: hand.is_some_and(|hand| hand.field.0.len() < change.path.len()),
        };
        edit.forecast(self.cache, self.manager?)
    }
}

/// Adds the fields that `declared` has below `at`, and `stored` lacks.
fn find_removed(declared: &Value, stored: &Value, at: &Field, removed: &mut Vec<Field>) {
    let children: Vec<_> = match declared {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| (Part::Name(name.clone()), value))
            .collect(),
        Value::Array(items) => items
            .iter()
            .filter_map(|item| Some((Part::of_item(at.names().next_back()?, item)?, item)))
            .collect(),
        _ => return,
    };
    for (part, child) in children {
        let field = at.child(part.clone());
        match part.get(stored) {
            Some(kept) => find_removed(child, kept, &field, removed),
            // A manifest may give a namespace to an object that can have none.
            None if is_zero(child) || field.names().eq(["metadata", "namespace"]) => {}
            None => removed.push(field),
        }
    }
}

impl Drift {
    /// A value as it may be shown.
    pub(crate) fn shown(&self, value: &Value) -> Value {
        if self.object.is(SECRET) {
            MASK.into()
        } else {
            value.clone()
        }
    }

    /// The live object without these edits. One whose value in Git is unknown stays.
    pub(crate) fn without(&self, edits: &[&HandEdit]) -> Value {
        let mut object = self.live.clone();
        for edit in edits {
            match &edit.git {
                InGit::Value(value) => edit.field.set(&mut object, Some(value.clone()), &self.live),
                InGit::NotSet => edit.field.set(&mut object, None, &self.live),
                InGit::Unknown => {}
            }
        }
        for field in &self.created {
            let is_empty = |object| {
                field.get(object).is_some_and(|value| {
                    value.as_object().is_some_and(serde_json::Map::is_empty)
                        || value.as_array().is_some_and(Vec::is_empty)
                })
            };
            if is_empty(&object) && !is_empty(&self.live) {
                field.set(&mut object, None, &self.live);
            }
        }
        object
    }
}
