//! What the manager will do about an edit that was made earlier, and still stands.

use super::per_change::{ChangeFate, fate_by};
use super::{Fate, Forecast, is_taken_over};
use crate::fields::declared::{self, Declared};
use crate::fields::diff::Change;
use crate::gitops::cache::Cache;
use crate::gitops::{self, APPLICATION, Manager, ManagerKind};
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;

pub(crate) struct StandingEdit<'a> {
    /// From the object without the edit to the live one.
    pub change: &'a Change<'a>,
    /// Of the live object.
    pub metadata: Node<'a>,
    /// Whether Git sets the field, if that is known.
    pub is_set_in_git: Option<bool>,
    /// The field manager that owns the field, and the subresource through which it wrote.
    pub writer: Option<(&'a str, &'a str)>,
    /// Whether that writer owns a value around the field as a whole.
    pub is_in_atomic_value: bool,
}

impl StandingEdit<'_> {
    /// Returns `None` if the manager has been told to leave the object alone.
    pub(crate) fn forecast(&self, cache: &Cache, manager: &Manager) -> Option<Forecast> {
        let kind = gitops::kind_of(&manager.reference)?;
        let forecast = Forecast::of(cache, manager, self.fate(kind))?;
        let is_left_alone =
            manager.profile.leaves_edits || gitops::is_opted_out(kind, self.metadata);
        (forecast.fate == Fate::Waits || !is_left_alone).then_some(forecast)
    }

    pub(crate) fn outlives_an_apply_by(&self, manager: &ObjectRef) -> bool {
        gitops::kind_of(manager).is_some_and(|kind| {
            self.fate(kind) == Fate::Unnoticed || gitops::is_opted_out(kind, self.metadata)
        })
    }

    fn fate(&self, kind: &dyn ManagerKind) -> Fate {
        let is_taken_over = self.writer.is_some_and(|(name, subresource)| {
            is_taken_over(kind, self.metadata, name, subresource)
        });
        match self.is_set_in_git {
            _ if is_taken_over || kind.generates().is_some() => Fate::Undone,
            Some(true) => Fate::Undone,
            Some(false) => self.fate_of_addition(kind),
            None => Fate::MaybeUndone,
        }
    }

    /// A client-side apply removes what the annotation has and Git lacks, whoever wrote the annotation.
    fn fate_of_addition(&self, kind: &dyn ManagerKind) -> Fate {
        let applies_server_side =
            declared::is_applied_server_side(self.metadata, &[kind.field_manager()]);
        if kind.kind() != APPLICATION || applies_server_side {
            return if self.is_in_atomic_value {
                Fate::MaybeUndone
            } else {
                Fate::Unnoticed
            };
        }
        match Declared::by_anybody(self.metadata)
            .map(|applied| fate_by(applied.lookup().standing(self.change)))
        {
            Some(ChangeFate::Undone) => Fate::Undone,
            Some(ChangeFate::Stays) => Fate::Unnoticed,
            Some(ChangeFate::LostAtSync | ChangeFate::Unsure) | None => Fate::MaybeUndone,
        }
    }
}
