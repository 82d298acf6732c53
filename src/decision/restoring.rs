//! Recognizes a change that takes a hand edit back.
//!
//! It rests on the stored object's last-applied annotation and managedFields, and on the manager's status. A write to
//! any of those is itself judged, so the writer cannot have forged them unseen.

use std::cell::OnceCell;

use serde_json::Value;

use super::evaluation::Evaluation;
use crate::fields::declared::{Declared, Standing};
use crate::fields::diff::Change;
use crate::fields::field::Field;
use crate::fields::managed::{self, field_sets};
use crate::fields::path::Segment;
use crate::fields::same::{holds_quantities, is_same};
use crate::gitops;
use crate::k8s::object::{LAST_APPLIED, SECRET};

/// What is read once for all the changes of a request.
#[derive(Default)]
pub(super) struct Restoration<'a> {
    /// What was last applied client-side.
    manifest: OnceCell<Option<Value>>,
    /// The field sets of hand tools, and those of everybody else.
    owners: OnceCell<[Declared<'a>; 2]>,
    /// The field sets of Argo CD and Flux.
    managers: OnceCell<Declared<'a>>,
}

impl Evaluation<'_> {
    pub(super) fn restores<'s>(&'s self, change: &Change<'_>, known: &Restoration<'s>) -> bool {
        if !self.may_restore(change)
            || self.touches_guarded_input(change)
            || !(self.is_listed() && self.managers().len() == 1)
            || self.is_the_managers_value(change, known)
        {
            return false;
        }
        let manifest = known.manifest.get_or_init(|| match self.declared() {
            Declared::LastApplied(manifest) => manifest.root().to_value(),
            Declared::FieldSets(_) | Declared::Unknown => None,
        });
        let field = Field::of(&change.path);
        let result = change.path[field.0.len() - 1].new;
        match manifest.as_ref().map(|manifest| field.get(manifest)) {
            Some(Some(declared)) => result.to_value().is_some_and(|result| {
                is_same(declared, &result, field.names().any(holds_quantities))
            }),
            Some(None) => {
                result.is_absent()
                    && !self.is_secret_data(change)
                    && self.is_only_by_hand(change, known)
                    && manifest
                        .as_ref()
                        .is_some_and(|manifest| self.is_the_persons_part(change, manifest))
            }
            // A field that a person owns may have been taken from Git. A whole item that nobody else has a part of was not.
            None => {
                let is_keyed_item = matches!(
                    change.path.last().map(|step| &step.segment),
                    Some(Segment::Item { key: Some(_), .. })
                );
                is_keyed_item
                    && result.is_absent()
                    && self.is_only_by_hand(change, known)
                    && self.owns_item_itself(change, known)
            }
        }
    }

    /// Rules out most edits without parsing anything: a text that is put back must stand in the manifest.
    fn may_restore(&self, change: &Change<'_>) -> bool {
        let manifest = self.metadata().get("annotations").get(LAST_APPLIED).raw();
        let is_plain = |text: &str| {
            text.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_./:@".contains(&byte))
        };
        let is_quantity = || {
            change
                .path
                .iter()
                .filter_map(|step| step.field())
                .any(holds_quantities)
        };
        match change.after().string() {
            Some(text) if is_plain(&text) && !is_quantity() => manifest.contains(&*text),
            _ => change.after().is_absent() || !manifest.is_empty(),
        }
    }

    /// What the manager wrote itself is no hand edit, even if an outdated last-applied annotation has another value.
    fn is_the_managers_value<'s>(&'s self, change: &Change<'_>, known: &Restoration<'s>) -> bool {
        let sets = || {
            let names = gitops::field_managers();
            Declared::FieldSets(field_sets(self.metadata(), |name| names.contains(&name)).collect())
        };
        change.before().is_present()
            && change.after().is_present()
            && known.managers.get_or_init(sets).lookup().standing(change) == Standing::Declared
    }

    /// A manifest may give a Secret's `data` as `stringData`.
    fn is_secret_data(&self, change: &Change<'_>) -> bool {
        self.object.is(SECRET) && change.path.starts_with(&["data"])
    }

    /// An apply can claim a field without changing it, so only updates count as hand edits.
    fn is_only_by_hand<'s>(&'s self, change: &Change<'_>, known: &Restoration<'s>) -> bool {
        let [hands, others] = self.owners(known);
        hands.holds(change) && !others.holds(change)
    }

    /// A map that is owned as a whole, such as a Service's selector, belongs to its last writer. If it has two keys that the
    /// manifest lacks, one may be a controller's.
    fn is_the_persons_part(&self, change: &Change<'_>, manifest: &Value) -> bool {
        let field = Field::of(&change.path);
        let Some(parent) = field.0.len().checked_sub(2).filter(|_| !field.is_item()) else {
            return true;
        };
        let names: Vec<_> = field.names().collect();
        let is_named = field.0.len() != names.len()
            || managed::entries(self.metadata()).any(|entry| entry.owns(&names));
        let declared = field.start(parent + 1).get(manifest);
        let stored = change.path[parent].old.to_value().unwrap_or_default();
        let added = stored
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| declared.is_none_or(|map| map.get(key).is_none()));
        is_named
            || !stored
                .as_object()
                .is_some_and(|map| map.values().all(Value::is_string))
            || added.count() <= 1
    }

    /// Whether the list merges item by item. A list that is owned as a whole may hold Git's items too.
    fn owns_item_itself<'s>(&'s self, change: &Change<'_>, known: &Restoration<'s>) -> bool {
        let [hands, _] = self.owners(known);
        hands.lookup().standing(change) == Standing::Declared
    }

    fn owners<'s, 'k>(&'s self, known: &'k Restoration<'s>) -> &'k [Declared<'s>; 2] {
        known.owners.get_or_init(|| {
            let (hands, others): (Vec<_>, Vec<_>) =
                managed::entries(self.metadata()).partition(|entry| entry.is_changed_by_hand());
            [hands, others].map(|entries| {
                Declared::FieldSets(entries.iter().map(|entry| entry.set()).collect())
            })
        })
    }
}

#[cfg(test)]
mod tests;
