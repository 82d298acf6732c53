//! Whether Git declares a field, as far as the object itself can tell.

mod index;
mod manifest;
mod owners;
mod rewrite;
mod source;
mod strategy;

use std::cell::RefCell;

use self::index::LookupTables;
pub(crate) use self::owners::Owners;
pub(crate) use self::rewrite::rewritten;
use self::source::DeclaredSource;
use self::strategy::Strategies;
use super::diff::Change;
use super::managed::{self, Ownership, field_key};
use super::path::{Segment, Step};
use super::writers::Writer;
use crate::k8s::json::{Document, Node};

/// What a manager last applied to an object.
pub(crate) enum Declared<'a> {
    /// This is preferred to field sets, because under client-side apply the manager's field set also holds every
    /// defaulted field.
    LastApplied(Document<'a>),
    FieldSets(Vec<Node<'a>>),
    Unknown,
}

impl<'a> Declared<'a> {
    pub(crate) fn read(metadata: Node<'a>, field_managers: &[&str]) -> Self {
        if DeclaredSource::of(metadata, field_managers) == DeclaredSource::LastApplied
            && let Some(document) = source::last_applied(metadata)
                .string()
                .and_then(Document::parse)
        {
            return Self::LastApplied(document);
        }
        let sets = source::current_field_sets(metadata, field_managers);
        if sets.is_empty() {
            Self::Unknown
        } else {
            Self::FieldSets(sets)
        }
    }

    /// The last-applied annotation, if no person wrote it and the manager has not moved on to server-side apply.
    pub(crate) fn of_manager(
        metadata: Node<'_>,
        field_managers: &[&str],
        tools: &[String],
    ) -> Option<serde_json::Value> {
        let is_persons = |entry: Ownership<'_>| {
            entry.is_client_side_apply()
                && Writer::with_tools(&entry.manager(), tools) == Writer::Tool
        };
        let has_managers_entry = managed::entries_of(metadata, field_managers)
            .next()
            .is_some();
        match Declared::read(metadata, field_managers) {
            Declared::LastApplied(manifest)
                if has_managers_entry || !managed::entries(metadata).any(is_persons) =>
            {
                manifest.root().to_value()
            }
            _ => None,
        }
    }

    /// The last-applied annotation, whether the manager wrote it or a person did.
    pub(crate) fn by_anybody(metadata: Node<'a>) -> Option<Self> {
        source::last_applied(metadata)
            .string()
            .and_then(Document::parse)
            .map(Self::LastApplied)
    }

    /// Whether Git declares the changed field. If that is unknown, every field except the finalizers counts as
    /// declared.
    pub(crate) fn holds(&self, change: &Change<'_>) -> bool {
        self.lookup().holds(change)
    }

    /// For asking about many changes.
    pub(crate) fn lookup(&self) -> Lookup<'_> {
        let manifest = match self {
            Self::LastApplied(document) => document.root(),
            Self::FieldSets(_) | Self::Unknown => Node::ABSENT,
        };
        Lookup {
            declared: self,
            strategies: Strategies::of(manifest),
            index: RefCell::default(),
        }
    }
}

/// How a changed field relates to what was applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Git sets the field, or a value around it that is applied as a whole.
    Declared,
    /// Git sets it, but the change need not be drift.
    DeclaredInDoubt,
    /// It lies in a list that Git sets. The comparison skips it, and an apply replaces the list.
    Uncompared,
    /// It lies in a value that a field set names without any of its parts. Either the value is atomic, or Git sets it
    /// to `{}`.
    Enclosed {
        was_empty: bool,
    },
    /// Git does not set it, but an apply drops it all the same.
    Displaced,
    /// Git does not set it, but the change may be drift.
    UndeclaredInDoubt,
    Undeclared,
}

impl Standing {
    fn is_held(self) -> bool {
        match self {
            Self::Declared | Self::DeclaredInDoubt | Self::Uncompared => true,
            Self::Enclosed { was_empty } => !was_empty,
            Self::Displaced | Self::UndeclaredInDoubt | Self::Undeclared => false,
        }
    }
}

/// A [`Declared`] that reads each long map or list once, however many changes lie in it.
pub(crate) struct Lookup<'a> {
    declared: &'a Declared<'a>,
    strategies: Strategies,
    index: RefCell<LookupTables<'a>>,
}

impl Lookup<'_> {
    pub(crate) fn holds(&self, change: &Change<'_>) -> bool {
        self.standing(change).is_held()
    }

    pub(crate) fn standing(&self, change: &Change<'_>) -> Standing {
        let index = &mut *self.index.borrow_mut();
        let path = &change.path;
        match self.declared {
            Declared::LastApplied(document) => manifest::ManifestSearch {
                manifest: document.root(),
                strategies: &self.strategies,
                index,
                path,
            }
            .standing(),
            Declared::FieldSets(sets) => sets
                .iter()
                .map(|&set| in_applied_set(set, change, index))
                .filter(|&standing| standing != Standing::Undeclared)
                .max_by_key(|standing| standing.is_held())
                .unwrap_or(Standing::Undeclared),
            Declared::Unknown if path.starts_with(&["metadata", "finalizers"]) => {
                Standing::UndeclaredInDoubt
            }
            Declared::Unknown => Standing::DeclaredInDoubt,
        }
    }
}

/// The entries of managedFields for whatever wrote to the object since `field_managers` last changed it, other than
/// themselves. Those writers may have taken fields that Git declares.
pub(crate) fn later_field_sets<'a>(metadata: Node<'a>, field_managers: &[&str]) -> Vec<Node<'a>> {
    let applied = managed::entries_of(metadata, field_managers)
        .map(Ownership::time)
        .max();
    managed::entries(metadata)
        .filter(|entry| !entry.is_of(field_managers))
        .filter(|entry| entry.time().is_empty() || Some(entry.time()) >= applied)
        .map(Ownership::set)
        .collect()
}

pub(crate) fn is_applied_server_side(metadata: Node<'_>, field_managers: &[&str]) -> bool {
    managed::entries_of(metadata, field_managers).any(Ownership::is_server_side_apply)
}

fn in_applied_set<'a>(
    set: Node<'a>,
    change: &Change<'_>,
    index: &mut LookupTables<'a>,
) -> Standing {
    // A Secret's `stringData` is stored as `data`, but keeps its own name in the field set.
    if let Some(["data", key]) = change.path.fields()
        && let Some(keys) = index.field(set, &field_key("stringData"))
        && index.field(keys, &field_key(key)).is_some()
    {
        return Standing::Declared;
    }
    in_field_set(set, &change.path, index)
}

fn in_field_set<'a>(set: Node<'a>, steps: &[Step<'_>], index: &mut LookupTables<'a>) -> Standing {
    if set.is_empty() {
        return Standing::Undeclared;
    }
    let mut here = set;
    let mut was_empty = true;
    for step in steps {
        if here.is_empty() {
            return Standing::Enclosed { was_empty };
        }
        let next = match &step.segment {
            Segment::Field(name) => index.field(here, &field_key(name)),
            Segment::Item { .. } => index.item_set(here, step.either()),
        };
        match next {
            Some(next) if next.is_present() => here = next,
            _ => return Standing::Undeclared,
        }
        was_empty = step.old.is_empty();
    }
    // A keyed list is one change if it was reordered, and the items that moved need not be Git's.
    let is_reordered = |step: &Step<'_>| step.old.is_list() && step.new.is_list();
    if !here.is_empty() && steps.last().is_some_and(is_reordered) {
        Standing::DeclaredInDoubt
    } else {
        Standing::Declared
    }
}

#[cfg(test)]
mod tests;
