//! What the next `helm upgrade` will do about an edit of a plain release's member, if the release's values stay as they are.

use super::per_change::ChangeFate;
use super::standing::StandingEdit;
use super::{Fate, Forecast};
use crate::decision::evaluation::Evaluation;
use crate::decision::{Decision, Reason};
use crate::fields::declared::{self, Declared, Standing};
use crate::fields::diff::Change;
use crate::fields::managed::{self, Ownership};
use crate::gitops::Healing;
use crate::gitops::helm::{self, ApplyMethod};
use crate::k8s::admission::Operation;
use crate::k8s::object::{ObjectRef, is_built_in};

impl Forecast {
    pub(crate) fn of_helm(fate: Fate) -> Self {
        Self {
            product: "Helm",
            healing: Healing::HelmUpgrade,
            fate,
        }
    }
}

/// Client-side, Helm patches a custom resource only with what has changed between two revisions.
fn compares_with_live(method: ApplyMethod, object: &ObjectRef) -> bool {
    method == ApplyMethod::ServerSide || is_built_in(&object.group)
}

impl StandingEdit<'_> {
    pub(crate) fn forecast_under_helm(&self, method: ApplyMethod, object: &ObjectRef) -> Forecast {
        Forecast::of_helm(match self.is_set_in_git {
            Some(true) if method == ApplyMethod::ServerSide && self.writer.is_some() => {
                Fate::Conflict
            }
            Some(true) if compares_with_live(method, object) => Fate::Undone,
            Some(false) => Fate::Unnoticed,
            Some(true) | None => Fate::MaybeUndone,
        })
    }
}

impl Evaluation<'_> {
    pub(in crate::decision) fn forecast_under_helm(&self, decision: &Decision) -> Option<Forecast> {
        if decision.situation != Reason::Helm || decision.answer.via.is_some() {
            return None;
        }
        match self.edit.request.operation {
            Operation::Update => Some(Forecast::of_helm(self.fate_under_helm()?)),
            Operation::Delete => Some(Forecast::of_helm(Fate::Recreated)),
            Operation::Create | Operation::Connect => None,
        }
    }

    fn fate_under_helm(&self) -> Option<Fate> {
        let metadata = self.metadata();
        let own = [&*helm::field_manager(metadata)];
        let sets: Vec<_> = managed::entries_of(metadata, &own)
            .map(Ownership::set)
            .collect();
        let declared = (!sets.is_empty()).then_some(Declared::FieldSets(sets))?;
        let fates = self.fates_by_field_sets(&declared, &own, false);
        let method = if declared::is_applied_server_side(metadata, &own) {
            ApplyMethod::ServerSide
        } else {
            ApplyMethod::ClientSide
        };
        // What is removed has no owner to conflict with, unless it was a part of one value.
        let lookup = declared.lookup();
        let gets_an_owner = |change: &Change<'_>| {
            change.after().is_present()
                || matches!(lookup.standing(change), Standing::Enclosed { .. })
        };
        let mut changes = self.edit.leaves.list.iter().zip(&fates);
        if method == ApplyMethod::ServerSide
            && changes.any(|(change, fate)| *fate == ChangeFate::Undone && gets_an_owner(change))
        {
            return Some(Fate::Conflict);
        }
        Some(match self.fate_of_changes(&fates) {
            Fate::Undone | Fate::PartlyUndone if !compares_with_live(method, &self.object) => {
                Fate::MaybeUndone
            }
            fate => fate,
        })
    }
}
