//! Gives each differing field its state, its author and its forecast.

use serde_json::Value;

use super::differences::{self, Sort};
use super::signs::{Certainty, Sign};
use super::writers::WriterRole;
use super::{Author, Drift, EditState, HandEdit, Secrecy, Version, Versions, each_edit, scaling};
use crate::decision::{Evaluator, Fate, StandingEdit, is_dependent_field};
use crate::fields::diff::Change;
use crate::fields::field::{Field, Part};
use crate::fields::same::{holds_quantities, is_default, is_zero};
use crate::fields::sensitive::credential::is_credential_in;
use crate::fields::unknown::Unknown;
use crate::gitops::Manager;
use crate::k8s::json::Document;
use crate::k8s::object::{SECRET, is_built_in};

pub(super) fn add_edits(
    versions: &Versions<'_>,
    evaluator: Evaluator<'_>,
    signs: &[Sign<'_>],
    drift: &mut Drift,
) {
    let metadata = Document::from_value(&versions.live["metadata"]);
    let describer = Describer {
        versions,
        evaluator,
        manager: evaluator.cache.index.get(versions.manager),
        metadata: &metadata,
    };
    let mut all = Vec::new();
    drift.is_cut = each_edit(
        evaluator,
        versions.object,
        [&drift.before, versions.live],
        |field, label, change| {
            let sign = signs.iter().find(|sign| overlaps(&sign.field, &field));
            all.extend(sign.and_then(|sign| describer.describe(sign, field, label, change)));
        },
    );
    (drift.edits, drift.others) = all
        .into_iter()
        .partition(|edit| edit.author == Author::Person);
    let has_conflict = drift.edits.iter().chain(&drift.others).any(|edit| {
        edit.forecast
            .as_ref()
            .is_some_and(|it| it.fate == Fate::Conflict)
    });
    let may_fail = may_fail_to_apply(&drift.edits);
    for forecast in drift
        .edits
        .iter_mut()
        .filter_map(|edit| edit.forecast.as_mut())
    {
        forecast.fate = match forecast.fate {
            // None of the object is applied then.
            Fate::Undone | Fate::MaybeUndone | Fate::Conflict if has_conflict => Fate::Conflict,
            fate if may_fail && fate != Fate::Waits => Fate::MaybeUndone,
            fate => fate,
        };
    }
    describer.defer_to_the_manager(drift);
}

/// The diff may pair by position the items that were told apart by a key, and the other way round.
fn overlaps(one: &Field, other: &Field) -> bool {
    one.0.iter().zip(&other.0).all(|pair| match pair {
        (Part::Keyed(_), Part::Position(_)) | (Part::Position(_), Part::Keyed(_)) => true,
        (one, other) => one == other,
    })
}

/// Where one field was swapped for another, putting the first back can leave an object that the API server refuses.
fn may_fail_to_apply(edits: &[HandEdit]) -> bool {
    let parent = |edit: &HandEdit| edit.unit.start(edit.unit.0.len().saturating_sub(1));
    let mut added = edits.iter().filter(|edit| {
        edit.applied.value().is_none() && !edit.unit.is_item() && edit.state != EditState::InGit
    });
    added.any(|addition| {
        let is_its_place = |other: &HandEdit| {
            other.live.is_none() && !other.unit.is_item() && parent(other) == parent(addition)
        };
        is_dependent_field(addition.unit.last_name()) && addition.applied == Version::Absent
            || edits.iter().any(is_its_place)
    })
}

struct Describer<'a> {
    versions: &'a Versions<'a>,
    evaluator: Evaluator<'a>,
    manager: Option<&'a Manager>,
    metadata: &'a Document<'a>,
}

impl Describer<'_> {
    fn describe(
        &self,
        sign: &Sign<'_>,
        field: Field,
        label: String,
        change: &Change<'_>,
    ) -> Option<HandEdit> {
        let Versions {
            object,
            live,
            history,
            ..
        } = *self.versions;
        let value = field.get(live);
        let (applied, next) = (
            self.versions.applied.of_field(&field),
            self.versions.next.of_field(&field),
        );
        let is_part_of_more = field.0.len() > sign.field.0.len();
        // A struct that was added comes with defaults, and one that was removed had zeros that were never stored.
        let is_noise = match (value, applied.value()) {
            (Some(value), None) => is_default(field.last_name(), value),
            (None, Some(value)) => is_zero(value) && !value.is_boolean() && !value.is_number(),
            _ => false,
        };
        if is_part_of_more
            && is_noise
            && is_built_in(&object.group)
            && sign
                .field
                .get(live)
                .or(self.versions.applied.of_field(&sign.field).value())
                .is_some_and(has_substance)
        {
            return None;
        }
        let record = history.latest(object, live, &label, value);
        let role = sign.writer.map(|writer| writer.role);
        let is_unseen_scale = role.is_none() && field == scaling::replicas();
        let author = match role {
            _ if record.is_some() => Author::Person,
            _ if sign.certainty == Certainty::NeedsRecord => return None,
            Some(WriterRole::Controller) => Author::Controller,
            None if is_unseen_scale
                && self.versions.is_autoscaled
                && value.is_some_and(|count| count != 0) =>
            {
                Author::Controller
            }
            Some(WriterRole::Unknown) if sign.sort == Sort::Added => Author::UnknownWriter,
            _ if sign.certainty == Certainty::Unlikely => Author::UnknownWriter,
            _ => Author::Person,
        };
        let mut edit = HandEdit {
            unit: if is_part_of_more {
                sign.field.clone()
            } else {
                field.clone()
            },
            shared_value: sign.shared_value.clone(),
            state: EditState::Open,
            cause: None,
            live: value.cloned(),
            secrecy: self.secrecy(&field, [value, applied.value(), next.value()]),
            applied,
            next,
            author,
            user: record.map(|record| record.user.clone()),
            argo_user: record.and_then(|record| history.argo_user(record)),
            ticket: record.and_then(|record| record.ticket.clone()),
            since: record
                .map(|record| record.time)
                .or(sign.writer.and_then(|writer| writer.time)),
            tool: sign.writer.map(|writer| writer.name.clone()),
            forecast: None,
            outlives_an_apply: false,
            field,
            label,
        };
        (edit.state, edit.cause) = self.state(&edit, sign, is_unseen_scale && record.is_none());
        if edit.state == EditState::InGit {
            edit.next = edit.live.clone().map_or(Version::Absent, Version::Is);
        } else if let Some(method) = self.versions.helm_method {
            // Helm writes a list such as `args` as a whole.
            let written = self
                .versions
                .applied
                .of_field(sign.shared_value.as_ref().unwrap_or(&edit.field));
            let standing = StandingEdit {
                is_set_in_git: written.cause().is_none().then(|| written.value().is_some()),
                ..self.standing(&edit, sign, change)
            };
            edit.forecast = Some(standing.forecast_under_helm(method, object));
        } else {
            let standing = self.standing(&edit, sign, change);
            edit.forecast = self
                .manager
                .and_then(|manager| standing.forecast(self.evaluator.cache, manager));
            edit.outlives_an_apply = standing.outlives_an_apply_by(self.versions.manager);
        }
        Some(edit)
    }

    fn state(
        &self,
        edit: &HandEdit,
        sign: &Sign<'_>,
        is_anonymous_scale: bool,
    ) -> (EditState, Option<String>) {
        let is_in_next = match (self.versions.next, &edit.next) {
            (_, Version::Unknown(_)) => {
                edit.applied.value().is_some() && self.is_synced_at_a_later_revision(edit)
            }
            (Version::Is(next), _) => edit.field.is_same_in(next, self.versions.live),
            _ => false,
        };
        // No version of the manager's can have an item that it has no share in.
        let is_surely_added = sign.sort == Sort::Added
            && sign.field.is_item()
            && sign.shared_value.is_none()
            && self.versions.applied.value().is_none();
        match &edit.applied {
            _ if is_in_next => (EditState::InGit, None),
            Version::Absent | Version::Unknown(_) if is_anonymous_scale => {
                (EditState::Unknown, Some(scaling::CAUSE.into()))
            }
            Version::Unknown(cause) if !is_surely_added => {
                (EditState::Unknown, Some(cause.clone()))
            }
            _ => (EditState::Open, None),
        }
    }

    fn is_called_synced(&self) -> bool {
        let is_comparing = self.manager.is_some_and(|manager| !manager.profile.paused);
        is_comparing
            && self.versions.sync_status.is_some_and(|status| {
                status.compared_at.is_some() && !status.differing.contains(self.versions.object)
            })
    }

    fn has_unapplied_revision(&self) -> bool {
        self.manager
            .is_some_and(|manager| manager.profile.has_unapplied_revision)
    }

    /// Argo CD does not sync a commit that changes nothing in the cluster, such as one that adopts a hand edit.
    fn is_synced_at_a_later_revision(&self, edit: &HandEdit) -> bool {
        self.has_unapplied_revision()
            && self.is_called_synced()
            && self
                .versions
                .sync_status
                .is_some_and(|status| status.has_compared_since(edit.since))
    }

    fn standing<'s>(
        &'s self,
        edit: &HandEdit,
        sign: &Sign<'s>,
        change: &'s Change<'s>,
    ) -> StandingEdit<'s> {
        let may_be_in_git = edit.next.cause().is_some()
            && edit.applied.value().is_some()
            && self.has_unapplied_revision()
            && self.is_called_synced();
        StandingEdit {
            change,
            metadata: self.metadata.root(),
            is_set_in_git: match edit.git() {
                Version::Is(_) if !may_be_in_git => Some(true),
                // What the manager has applied and Git has since dropped is removed, unless somebody else owns it by then.
                Version::Absent if edit.applied.value().is_none() => Some(false),
                _ => None,
            },
            writer: sign
                .writer
                .map(|writer| (&*writer.name, &*writer.subresource)),
            is_in_atomic_value: sign.shared_value.is_some(),
        }
    }

    fn secrecy(&self, field: &Field, values: [Option<&Value>; 3]) -> Secrecy {
        let Versions {
            object,
            applied,
            next,
            may_hold_secrets,
            ..
        } = *self.versions;
        let is_marked = [applied, next]
            .iter()
            .any(|version| version.mark_at(field).is_some_and(Unknown::is_secret));
        let is_harmless = field.last_name() == "image" || field.names().any(holds_quantities);
        let mut values = values.into_iter().flatten();
        if object.is(SECRET)
            || is_marked
            || (may_hold_secrets
                && !is_harmless
                && values.any(|value| !value.is_number() && !value.is_boolean()))
        {
            Secrecy::Secret
        } else if [Some(self.versions.live), applied.value(), next.value()]
            .into_iter()
            .flatten()
            .any(|object| is_credential_in(field, object))
        {
            Secrecy::LookAlike
        } else {
            Secrecy::None
        }
    }

    /// Where Argo CD says that it would change the object, no rendering of ours overrules it.
    fn defer_to_the_manager(&self, drift: &mut Drift) {
        const CAUSE: &str = "Argo CD finds a difference from Git that handsoff does not";
        let Some(status) = self
            .versions
            .sync_status
            .filter(|status| status.differing.contains(self.versions.object))
        else {
            return;
        };
        let would_change = |edit: &HandEdit| {
            edit.state != EditState::InGit
                && edit
                    .forecast
                    .as_ref()
                    .is_none_or(|it| it.fate != Fate::Unnoticed)
        };
        let has_new_values = match (self.versions.applied, self.versions.next) {
            (Version::Is(applied), Version::Is(next)) => {
                let mut changed = differences::between(next, applied).into_iter();
                // A generated ConfigMap with new content has a new name, and Argo CD would prune the old one.
                next["metadata"]["name"] != applied["metadata"]["name"]
                    || changed.any(|(field, sort)| {
                        sort != Sort::Added && !field.is_same_in(next, self.versions.live)
                    })
            }
            _ => self.has_unapplied_revision(),
        };
        if has_new_values || drift.edits.iter().chain(&drift.others).any(would_change) {
            return;
        }
        let mut in_git = drift
            .edits
            .iter_mut()
            .filter(|edit| edit.state == EditState::InGit)
            .peekable();
        if in_git.peek().is_none() {
            drift.unseen.get_or_insert(CAUSE.into());
        }
        for edit in
            in_git.filter(|_| self.versions.is_next_compared && status.compared_at.is_some())
        {
            (edit.state, edit.next) = (EditState::Open, Version::Unknown(CAUSE.into()));
        }
    }
}

/// Whether a value is more than defaults and zeros, so that some part of it is listed.
fn has_substance(value: &Value) -> bool {
    value.as_object().is_none_or(|fields| {
        fields.iter().any(|(name, value)| {
            !is_zero(value) && !is_default(name, value) && has_substance(value)
        })
    })
}
