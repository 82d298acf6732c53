//! What the manager will do about each single change of an update.

use std::cell::LazyCell;

use crate::decision::actor::Class;
use crate::decision::budget::Task;
use crate::decision::evaluation::Evaluation;
use crate::fields::declared::{self, Declared, Standing};
use crate::fields::diff::Change;
use crate::fields::path::Step;
use crate::gitops::{self, APPLICATION, ManagerKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Prospect {
    Undone,
    /// It is no drift, but it does not survive when the object is applied for another reason.
    LostAtSync,
    Stays,
    Unsure,
}

impl Evaluation<'_> {
    /// The prospect of each of the edit's leaves.
    pub(super) fn prospects(&self, kind: &dyn ManagerKind) -> Vec<Prospect> {
        let mut prospects = match self.declared() {
            declared @ Declared::FieldSets(_) => self.prospects_by_field_sets(&declared, kind),
            declared => {
                let lookup = declared.lookup();
                let leaves = self.edit.leaves.list.iter();
                leaves
                    .map(|change| plain(lookup.standing(change)))
                    .collect()
            }
        };
        let ignores = LazyCell::new(|| self.ignore_rules(Class::Person));
        for (prospect, change) in prospects.iter_mut().zip(&self.edit.leaves.list) {
            let may_be_ignored =
                || !self.budget.allows(Task::Change) || self.is_ignored(change, &ignores);
            if *prospect == Prospect::Undone && may_be_ignored() {
                *prospect = Prospect::Unsure;
            }
        }
        prospects
    }

    /// Field sets say who owns a field, which is not always who declares it.
    fn prospects_by_field_sets(
        &self,
        declared: &Declared<'_>,
        kind: &dyn ManagerKind,
    ) -> Vec<Prospect> {
        let field_managers = gitops::field_managers();
        let is_applied = declared::is_applied_server_side(self.metadata(), &field_managers);
        // Argo CD leaves only a field set of that sort when it replaces the object, which drops every addition.
        let may_be_replaced = !is_applied && kind.kind() == APPLICATION;
        let taken =
            Declared::FieldSets(declared::later_field_sets(self.metadata(), &field_managers));
        let left = Declared::read(self.edit.new.get("metadata"), &field_managers);
        let [before, taken, left] = [declared, &taken, &left].map(Declared::lookup);
        let prospect = |change: &Change<'_>| match before.standing(change) {
            Standing::Declared if !is_applied && may_be_a_default(change) => Prospect::Unsure,
            // An edit inside an atomic value takes the whole value from the manager.
            enclosed @ Standing::Enclosed { .. } if left.standing(change) != enclosed => {
                Prospect::Undone
            }
            Standing::Undeclared if may_be_replaced || taken.holds(change) => Prospect::Unsure,
            standing => plain(standing),
        };
        self.edit.leaves.list.iter().map(prospect).collect()
    }
}

fn plain(standing: Standing) -> Prospect {
    match standing {
        Standing::Declared | Standing::Displaced => Prospect::Undone,
        Standing::Uncompared => Prospect::LostAtSync,
        Standing::Undeclared | Standing::Enclosed { was_empty: true } => Prospect::Stays,
        Standing::DeclaredInDoubt
        | Standing::UndeclaredInDoubt
        | Standing::Enclosed { was_empty: false } => Prospect::Unsure,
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
