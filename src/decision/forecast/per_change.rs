//! What the manager will do about each single change of an update.

use crate::decision::budget::Task;
use crate::decision::evaluation::Evaluation;
use crate::fields::declared::{self, Declared, Standing};
use crate::fields::diff::Change;
use crate::fields::path::Step;
use crate::gitops::{self, APPLICATION, ManagerKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ChangeFate {
    Undone,
    /// It is no drift, but it does not survive when the object is applied for another reason.
    LostAtSync,
    Stays,
    Unsure,
}

impl Evaluation<'_> {
    /// The fate of each of the edit's leaves.
    pub(super) fn fates(&self, kind: &dyn ManagerKind) -> Vec<ChangeFate> {
        let mut fates = match self.declared() {
            declared @ Declared::FieldSets(_) => {
                // Argo CD leaves only a field set that is not an apply's when it replaces the object, which drops every addition.
                self.fates_by_field_sets(
                    &declared,
                    &gitops::field_managers(),
                    kind.kind() == APPLICATION,
                )
            }
            declared => {
                let lookup = declared.lookup();
                let leaves = self.edit.leaves.list.iter();
                leaves
                    .map(|change| fate_by(lookup.standing(change)))
                    .collect()
            }
        };

        for (fate, change) in fates.iter_mut().zip(&self.edit.leaves.list) {
            let may_be_ignored =
                || !self.budget.allows(Task::Change) || self.is_ignored(change, None);
            if *fate == ChangeFate::Undone && may_be_ignored() {
                *fate = ChangeFate::Unsure;
            }
        }
        fates
    }

    /// Field sets say who owns a field, which is not always who declares it.
    pub(super) fn fates_by_field_sets(
        &self,
        declared: &Declared<'_>,
        field_managers: &[&str],
        may_replace: bool,
    ) -> Vec<ChangeFate> {
        let is_applied = declared::is_applied_server_side(self.metadata(), field_managers);
        let may_be_replaced = !is_applied && may_replace;
        let taken =
            Declared::FieldSets(declared::later_field_sets(self.metadata(), field_managers));
        let left = Declared::read(self.edit.new.get("metadata"), field_managers);
        let [before, taken, left] = [declared, &taken, &left].map(Declared::lookup);
        let fate = |change: &Change<'_>| match before.standing(change) {
            Standing::Declared if !is_applied && may_be_a_default(change) => ChangeFate::Unsure,
            // An edit inside an atomic value takes the whole value from the manager.
            enclosed @ Standing::Enclosed { .. } if left.standing(change) != enclosed => {
                ChangeFate::Undone
            }
            Standing::Undeclared if may_be_replaced || taken.holds(change) => ChangeFate::Unsure,
            standing => fate_by(standing),
        };
        self.edit.leaves.list.iter().map(fate).collect()
    }
}

pub(super) fn fate_by(standing: Standing) -> ChangeFate {
    match standing {
        Standing::Declared | Standing::Displaced => ChangeFate::Undone,
        Standing::Uncompared => ChangeFate::LostAtSync,
        Standing::Undeclared | Standing::Enclosed { was_empty: true } => ChangeFate::Stays,
        Standing::DeclaredInDoubt
        | Standing::UndeclaredInDoubt
        | Standing::Enclosed { was_empty: false } => ChangeFate::Unsure,
    }
}

/// A writer that does not apply server-side owns the defaults too. These fields never have one.
fn may_be_a_default(change: &Change<'_>) -> bool {
    let mut names = change.path.iter().filter_map(Step::field);
    !names.any(|name| {
        matches!(
            name,
            "annotations" | "labels" | "data" | "image" | "env" | "args" | "command"
        )
    })
}
