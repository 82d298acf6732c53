//! Which field managers own a changed field.

use std::borrow::Cow;
use std::cell::RefCell;

use super::in_field_set;
use super::index::LookupTables;
use crate::fields::diff::Change;
use crate::fields::managed;
use crate::fields::pattern::work::{STEP, Work};
use crate::k8s::json::Node;

/// An object's managedFields. Each long map or list in them is read once, however many changes lie in it.
pub(crate) struct Owners<'a> {
    /// Each entry's field manager and field set.
    entries: Vec<(Cow<'a, str>, Node<'a>)>,
    index: RefCell<LookupTables<'a>>,
}

impl<'a> Owners<'a> {
    pub(crate) fn of(metadata: Node<'a>) -> Self {
        let entries = managed::entries(metadata).map(|entry| (entry.manager(), entry.set()));
        Self {
            entries: entries.collect(),
            index: RefCell::default(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether a field manager that `is_wanted` accepts owns the changed field.
    pub(crate) fn any(&self, change: &Change<'_>, is_wanted: impl Fn(&str) -> bool) -> bool {
        let index = &mut *self.index.borrow_mut();
        self.entries.iter().any(|(manager, set)| {
            is_wanted(manager) && in_field_set(*set, &change.path, index).is_held()
        })
    }

    /// Like [`Self::any`], for the names in an ignore rule. It is false once `work` is used up.
    pub(crate) fn any_within(&self, change: &Change<'_>, names: &[String], work: &Work) -> bool {
        work.spend(self.entries.len() * (STEP + names.len()))
            .is_ok()
            && self.any(change, |manager| names.iter().any(|name| name == manager))
    }
}
