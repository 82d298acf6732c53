//! What an update changes, with lists aligned by their merge key.

mod align;
mod walk;

use self::walk::{Detail, DiffWalk};
use super::path::{Path, Segment};
use crate::k8s::json::Node;

/// The most changes that are listed. With more, the list is marked as cut, and no exception can cover the update.
pub(crate) const MAX_CHANGES: usize = 2048;
/// The list is also cut once its paths take this much memory. Each change holds its whole path, so deep or long keys
/// would otherwise take hundreds of times the size of the review.
const MAX_PATH_BYTES: usize = 3 << 19;
/// A difference below this depth is reported as one change at this depth.
pub(crate) const MAX_PATH_DEPTH: usize = 48;

#[derive(Debug, Clone)]
pub struct Change<'a> {
    pub path: Path<'a>,
}

#[derive(Debug, Default)]
pub struct Changes<'a> {
    pub list: Vec<Change<'a>>,
    pub cut: bool,
}

/// Which part of an object a request is judged on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Object,
    LabelsAndAnnotations,
    Metadata,
}

impl<'a> Change<'a> {
    pub fn before(&self) -> Node<'a> {
        self.path.last().map_or(Node::ABSENT, |step| step.old)
    }

    pub fn after(&self) -> Node<'a> {
        self.path.last().map_or(Node::ABSENT, |step| step.new)
    }

    /// Whether one empty value replaces another. Typed clients do that when they write back what they read.
    pub fn is_between_empties(&self) -> bool {
        self.before().is_empty() && self.after().is_empty()
    }

    /// The key, if this changes one of the object's own labels or annotations.
    pub fn metadata_key(&self) -> Option<&str> {
        match self.path.fields()? {
            ["metadata", "labels" | "annotations", key] => Some(key),
            _ => None,
        }
    }

    /// Whether this changes an annotation at any depth, such as one in a Pod template.
    pub fn is_annotation(&self) -> bool {
        let [.., grandparent, parent, _] = self.path.as_slice() else {
            return false;
        };
        grandparent.field() == Some("metadata") && parent.field() == Some("annotations")
    }
}

impl<'a> Changes<'a> {
    /// The changes as a patch would state them: a map that is added or removed is one change.
    pub fn between(old: Node<'a>, new: Node<'a>, extent: Extent) -> Self {
        let mut walk = DiffWalk::new(extent, Detail::WholeMaps);
        walk.compare_fields(old, new);
        walk.changes
    }

    /// The same changes, with each added or removed map split into its fields, so that a rule about one field can be
    /// matched against them.
    pub fn leaves(&self) -> Self {
        let mut walk = DiffWalk::new(Extent::Object, Detail::Leaves);
        walk.changes.cut = self.cut;
        for change in &self.list {
            walk.expand(change);
        }
        walk.changes
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether every change passes `test`. It is false for a list that was cut, because the missing changes could be
    /// anything.
    pub fn all(&self, test: impl FnMut(&Change<'a>) -> bool) -> bool {
        !self.cut && self.list.iter().all(test)
    }
}

/// Whether two values differ by nothing but empty fields.
pub(crate) fn equivalent(old: Node<'_>, new: Node<'_>) -> bool {
    let mut walk = DiffWalk::new(Extent::Object, Detail::Leaves);
    walk.step(Segment::Field("".into()), old, new);
    walk.changes.all(Change::is_between_empties)
}

pub(crate) fn same_scalar(old: Node<'_>, new: Node<'_>) -> bool {
    if let Some((old, new)) = old.string().zip(new.string()) {
        return old == new;
    }
    if old.raw() == new.raw() {
        return true;
    }
    // `1` and `1.0` are the same number, but two long integers that round to the same float are not.
    let is_integer = |node: Node<'_>| !node.raw().contains(['.', 'e', 'E']);
    if is_integer(old) && is_integer(new) {
        return false;
    }
    match (old.raw().parse::<f64>(), new.raw().parse::<f64>()) {
        (Ok(old), Ok(new)) => old.to_bits() == new.to_bits(),
        _ => false,
    }
}

#[cfg(test)]
mod tests;
