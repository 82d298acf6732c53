//! Walks two versions of an object side by side, and collects the places where they differ.

use std::borrow::Cow;

use super::{
    Change, Changes, Extent, MAX_CHANGES, MAX_PATH_BYTES, MAX_PATH_DEPTH, align, same_scalar,
};
use crate::fields::path::{Path, Segment, Step};
use crate::k8s::json::Node;
use crate::k8s::object::LAST_APPLIED;

/// How a map that is added or removed is reported.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    /// As one change.
    WholeMaps,
    /// As one change for each of its fields.
    Leaves,
}

pub(super) struct DiffWalk<'a> {
    pub changes: Changes<'a>,
    /// The path to the values that are being compared.
    path: Path<'a>,
    /// The memory that the paths of `changes` take.
    path_bytes: usize,
    extent: Extent,
    detail: Detail,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Old,
    New,
}

/// A field of the old or the new map.
struct SidedField<'a> {
    name: Cow<'a, str>,
    side: Side,
    value: Node<'a>,
}

impl<'a> DiffWalk<'a> {
    pub(super) fn new(extent: Extent, detail: Detail) -> Self {
        Self {
            changes: Changes::default(),
            path: Path::default(),
            path_bytes: 0,
            extent,
            detail,
        }
    }

    /// Reports a change from an earlier walk again, split into its contents if this walk asks for more detail.
    pub(super) fn expand(&mut self, change: &Change<'a>) {
        self.path.clone_from(&change.path);
        let reported = self.changes.list.len();
        if self.reports_contents(change.before(), change.after()) {
            self.compare(change.before(), change.after());
        }
        // A map that holds only nulls has no contents to report, but it still came or went.
        if self.changes.list.len() == reported {
            self.report();
        }
    }

    /// Compares the values one `segment` further down.
    pub(super) fn step(&mut self, segment: Segment<'a>, old: Node<'a>, new: Node<'a>) {
        if old.raw() == new.raw() || self.changes.cut {
            return;
        }
        self.path.push(Step { segment, old, new });
        if !self.is_left_out() {
            self.compare(old, new);
        }
        self.path.pop();
    }

    /// Whether the current path is outside the extent, or is the status or other bookkeeping that is never an edit.
    fn is_left_out(&self) -> bool {
        let only_metadata = self.extent != Extent::Object;
        if let Some([top]) = self.path.fields() {
            return top == "status" || (only_metadata && top != "metadata");
        }
        if let Some(["metadata", field]) = self.path.fields() {
            return match field {
                "managedFields" | "generation" | "resourceVersion" => true,
                "labels" | "annotations" => false,
                _ => self.extent == Extent::LabelsAndAnnotations,
            };
        }
        self.path.fields() == Some(["metadata", "annotations", LAST_APPLIED])
    }

    fn compare(&mut self, old: Node<'a>, new: Node<'a>) {
        if self.path.len() >= MAX_PATH_DEPTH {
            return self.report();
        }
        if self.reports_contents(old, new) {
            if old.is_object() || new.is_object() {
                self.compare_fields(old, new);
            } else {
                self.compare_items(old, new);
            }
        } else if old.is_object() && new.is_object() {
            self.compare_fields(old, new);
        } else if old.is_list() && new.is_list() {
            self.compare_items(old, new);
        } else if !same_scalar(old, new) {
            self.report();
        }
    }

    /// Whether this is an added or removed map or list that is reported by its contents, and not as one change.
    fn reports_contents(&self, old: Node<'a>, new: Node<'a>) -> bool {
        if old.is_present() && new.is_present() {
            return false;
        }
        let Some(name) = self.path.last().and_then(Step::field) else {
            return false;
        };
        let value = if old.is_absent() { new } else { old };
        let parent = self.path.iter().rev().nth(1).and_then(Step::field);
        if parent == Some("metadata") && matches!(name, "labels" | "annotations" | "finalizers") {
            value.is_object() || value.is_list()
        } else if value.is_list() {
            !value.is_empty() && align::has_merge_key(name, value)
        } else {
            value.is_object()
                && !value.is_empty()
                && (self.detail == Detail::Leaves || name == "metadata")
        }
    }

    pub(super) fn compare_fields(&mut self, old: Node<'a>, new: Node<'a>) {
        let mut fields = unmatched_fields(old, new);
        fields.sort_by(|left, right| left.name.cmp(&right.name));
        for same_name in fields.chunk_by(|left, right| left.name == right.name) {
            let value_on = |side| {
                same_name
                    .iter()
                    .find(|field| field.side == side)
                    .map_or(Node::ABSENT, |field| field.value)
            };
            let segment = Segment::Field(same_name[0].name.clone());
            self.step(segment, value_on(Side::Old), value_on(Side::New));
        }
    }

    fn compare_items(&mut self, old: Node<'a>, new: Node<'a>) {
        let list_name = self.path.last().and_then(Step::field).unwrap_or_default();
        let Some(pairs) = align::align(list_name, old, new) else {
            return self.report();
        };
        for Step { segment, old, new } in pairs {
            let is_added_or_removed = matches!(
                segment,
                Segment::Item { old: None, .. } | Segment::Item { new: None, .. }
            );
            if is_added_or_removed {
                self.path.push(Step { segment, old, new });
                self.report();
                self.path.pop();
            } else {
                self.step(segment, old, new);
            }
        }
    }

    /// Notes a change at the current path.
    fn report(&mut self) {
        if self.changes.list.len() < MAX_CHANGES && self.path_bytes < MAX_PATH_BYTES {
            self.path_bytes += self.path.bytes();
            self.changes.list.push(Change {
                path: self.path.clone(),
            });
        } else {
            self.changes.cut = true;
        }
    }
}

/// The fields of both maps, except those that have the same text at the same position. Two versions of a map usually
/// have the same fields in the same order, so few are left to be matched by name.
fn unmatched_fields<'a>(old: Node<'a>, new: Node<'a>) -> Vec<SidedField<'a>> {
    let field = |side, (key, value): (Node<'a>, Node<'a>)| SidedField {
        name: key.text(),
        side,
        value,
    };
    let mut old_entries = old.entries();
    let mut new_entries = new.entries();
    let mut fields = Vec::new();
    loop {
        match (old_entries.next(), new_entries.next()) {
            (None, None) => return fields,
            (Some((old_key, old_value)), Some((new_key, new_value)))
                if old_value.raw() == new_value.raw() && old_key.raw() == new_key.raw() => {}
            (old_entry, new_entry) => {
                if let Some(entry) = old_entry {
                    fields.push(field(Side::Old, entry));
                }
                if let Some(entry) = new_entry {
                    fields.push(field(Side::New, entry));
                }
            }
        }
    }
}
