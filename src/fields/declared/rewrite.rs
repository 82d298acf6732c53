//! Notices an update that changes what Git seems to declare, without changing the fields themselves.
//!
//! The last-applied annotation and managedFields change with most writes, so the diff leaves them out. But they
//! decide which fields automation may write without a record, so a write aimed at them is an edit.

use std::borrow::Cow;
use std::collections::HashMap;

use super::source::{DeclaredSource, last_applied};
use crate::fields::diff::{Change, Changes, Extent};
use crate::fields::managed::{self, MANAGED_FIELDS, Ownership, SetKey, entries_of};
use crate::fields::path::{Path, Segment, Step};
use crate::k8s::json::{Document, Node};
use crate::k8s::object::LAST_APPLIED;

/// The change to last-applied or to managedFields, if the update's `changes` do not account for it.
pub(crate) fn rewritten<'a>(
    old: Node<'a>,
    new: Node<'a>,
    changes: &Changes<'_>,
    field_managers: &[&str],
) -> Option<Change<'a>> {
    let old_metadata = old.get("metadata");
    let new_metadata = new.get("metadata");
    let source = DeclaredSource::of(old_metadata, field_managers);
    let new_source = DeclaredSource::of(new_metadata, field_managers);
    let old_manifest = last_applied(old_metadata);
    let new_manifest = last_applied(new_metadata);
    let is_applied = old_manifest.raw() != new_manifest.raw();
    let manifest_misleads = match source {
        DeclaredSource::LastApplied => {
            is_applied && drops_unchanged_field(old_manifest, new_manifest, changes)
        }
        DeclaredSource::FieldSets | DeclaredSource::Unknown => {
            is_applied && new_source == DeclaredSource::LastApplied
        }
    };
    if manifest_misleads {
        return Some(change_at(
            &["metadata", "annotations", LAST_APPLIED],
            old,
            new,
        ));
    }
    // A `kubectl apply` takes the annotation from the manager, whose field set then speaks for Git.
    let changes_source =
        source != new_source && !(is_applied && source == DeclaredSource::LastApplied);
    (changes_source
        || rewrites_field_sets(old, new, field_managers)
        || claims_unchanged_field(old, new))
    .then(|| change_at(&["metadata", MANAGED_FIELDS], old, new))
}

fn change_at<'a>(fields: &[&'static str], mut old: Node<'a>, mut new: Node<'a>) -> Change<'a> {
    let mut path = Path::default();
    for &field in fields {
        old = old.get(field);
        new = new.get(field);
        path.push(Step {
            segment: Segment::Field(field.into()),
            old,
            new,
        });
    }
    Change { path }
}

/// Whether the new manifest leaves out a field that the update does not remove or change.
fn drops_unchanged_field(old: Node<'_>, new: Node<'_>, changes: &Changes<'_>) -> bool {
    let Some(old) = old.string().and_then(Document::parse) else {
        return false;
    };
    let Some(new) = new.string().and_then(Document::parse) else {
        return true;
    };
    let labels: Vec<_> = changes
        .list
        .iter()
        .map(|change| change.path.label(usize::MAX))
        .collect();
    let is_accounted_for = |change: &Change<'_>| {
        if change.after().is_present() || change.before().is_empty() {
            return true;
        }
        let dropped = change.path.label(usize::MAX);
        labels
            .iter()
            .any(|field| lies_under(field, &dropped) || lies_under(&dropped, field))
    };
    !Changes::between(old.root(), new.root(), Extent::Object)
        .leaves()
        .all(is_accounted_for)
}

fn lies_under(label: &str, parent: &str) -> bool {
    label
        .strip_prefix(parent)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// Whether a manager loses a field that keeps its value, or seems to have applied the object for the first time.
fn rewrites_field_sets(old: Node<'_>, new: Node<'_>, field_managers: &[&str]) -> bool {
    let old_entries = || entries_of(old.get("metadata"), field_managers);
    let new_entries = || entries_of(new.get("metadata"), field_managers);
    let is_forged = |entry: Ownership<'_>| {
        entry.is_server_side_apply() && !old_entries().any(|before| before.is_same_writer(entry))
    };
    let loses_a_field = |before: Ownership<'_>| {
        let after = new_entries()
            .find(|after| after.is_same_writer(before))
            .unwrap_or_default();
        let sets = Versions {
            old: before.set(),
            new: after.set(),
        };
        loses_unchanged_field(sets, Versions { old, new }, 0)
    };
    new_entries().any(is_forged) || old_entries().any(loses_a_field)
}

/// Whether a hand tool gains a field that keeps its value. Anybody could then remove that as if it were a hand edit.
fn claims_unchanged_field(old: Node<'_>, new: Node<'_>) -> bool {
    let mut entries =
        managed::entries(new.get("metadata")).filter(|entry| entry.is_changed_by_hand());
    entries.any(|after| {
        let before = managed::entries(old.get("metadata"))
            .find(|before| before.is_same_writer(after))
            .unwrap_or_default();
        // A gain is a loss with the two versions swapped.
        let sets = Versions {
            old: after.set(),
            new: before.set(),
        };
        loses_unchanged_field(sets, Versions { old: new, new: old }, 0)
    })
}

#[derive(Clone, Copy)]
struct Versions<'a> {
    old: Node<'a>,
    new: Node<'a>,
}

fn loses_unchanged_field(sets: Versions<'_>, values: Versions<'_>, depth: usize) -> bool {
    if sets.old.raw() == sets.new.raw() || values.old.is_absent() || values.new.is_absent() {
        return false;
    }
    let is_unchanged = values.old.raw() == values.new.raw();
    if sets.new.is_absent() && is_unchanged {
        return true;
    }
    if depth == crate::fields::diff::MAX_PATH_DEPTH {
        return is_unchanged;
    }
    let new_sets: HashMap<_, _> = sets.new.fields().collect();
    let mut old_values = Children::of(values.old);
    let mut new_values = Children::of(values.new);
    sets.old.fields().any(|(key, old)| {
        let new = new_sets.get(&key).copied().unwrap_or_default();
        old.raw() != new.raw()
            && loses_unchanged_field(
                Versions { old, new },
                Versions {
                    old: old_values.get(&key),
                    new: new_values.get(&key),
                },
                depth + 1,
            )
    })
}

/// The fields or items of a value by their keys in a field set: `f:NAME`, `k:{"name":"web"}` or `v:"value"`.
///
/// They are indexed on first use, so that a change to many of them does not cost a search for each.
struct Children<'a> {
    parent: Node<'a>,
    index: Option<HashMap<Vec<Cow<'a, str>>, Node<'a>>>,
}

impl<'a> Children<'a> {
    fn of(parent: Node<'a>) -> Self {
        Self {
            parent,
            index: None,
        }
    }

    fn get(&mut self, key: &str) -> Node<'a> {
        let parent = self.parent;
        let key = SetKey::parse(key);
        if let Some(SetKey::Field(name)) = key {
            let index = self.index.get_or_insert_with(|| {
                parent
                    .fields()
                    .map(|(name, value)| (vec![name], value))
                    .collect()
            });
            return index
                .get(&vec![Cow::Owned(name.into())])
                .copied()
                .unwrap_or_default();
        }
        let Some(SetKey::Item(key)) = key else {
            return Node::ABSENT;
        };
        // All items of a list are identified by the same fields.
        let names: Vec<_> = key.root().fields().map(|(name, _)| name).collect();
        let index = self.index.get_or_insert_with(|| {
            parent
                .items()
                .map(|item| (identity(item, &names), item))
                .collect()
        });
        let wanted: Vec<_> = identity(key.root(), &names)
            .into_iter()
            .map(|part| Cow::Owned(part.into_owned()))
            .collect();
        index.get(&wanted).copied().unwrap_or_default()
    }
}

/// The values of an item's key fields. An item without any is its own key.
fn identity<'a>(item: Node<'a>, names: &[Cow<'_, str>]) -> Vec<Cow<'a, str>> {
    let scalar = |value: Node<'a>| value.string().unwrap_or(Cow::Borrowed(value.raw()));
    if names.is_empty() {
        return vec![scalar(item)];
    }
    names.iter().map(|name| scalar(item.get(name))).collect()
}
