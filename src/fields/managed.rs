//! Reads `managedFields`: who wrote which fields of an object, and how.

pub(crate) mod field_set;
pub(crate) mod transfer;

use std::borrow::Cow;

use super::writers::{self, Writer};
use crate::k8s::json::{Document, Node};
use crate::k8s::object::LAST_APPLIED;

pub(crate) const MANAGED_FIELDS: &str = "managedFields";

/// The fields that one field manager owns through one sort of write.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ownership<'a>(Node<'a>);

pub(crate) fn entries(metadata: Node<'_>) -> impl Iterator<Item = Ownership<'_>> + Clone {
    metadata.get(MANAGED_FIELDS).items().map(Ownership)
}

/// The entries that `field_managers` have for the object itself, and not for its status or its scale.
pub(crate) fn entries_of<'a>(
    metadata: Node<'a>,
    field_managers: &[&str],
) -> impl Iterator<Item = Ownership<'a>> {
    entries(metadata).filter(|entry| entry.is_of(field_managers) && entry.subresource().is_empty())
}

/// The field sets of the field managers that `is_wanted` accepts.
pub(crate) fn field_sets(
    metadata: Node<'_>,
    is_wanted: impl Fn(&str) -> bool,
) -> impl Iterator<Item = Node<'_>> {
    entries(metadata)
        .filter(move |entry| is_wanted(&entry.manager()))
        .map(Ownership::set)
}

impl<'a> Ownership<'a> {
    pub(crate) fn manager(self) -> Cow<'a, str> {
        self.0.get("manager").text()
    }

    pub(crate) fn is_of(self, field_managers: &[&str]) -> bool {
        field_managers.contains(&&*self.manager())
    }

    /// When any of its fields last changed. It is in UTC with whole seconds, so it sorts as text. A scale leaves none.
    pub(crate) fn time(self) -> Cow<'a, str> {
        self.0.get("time").text()
    }

    pub(crate) fn subresource(self) -> Cow<'a, str> {
        self.0.get("subresource").text()
    }

    pub(crate) fn set(self) -> Node<'a> {
        self.0.get("fieldsV1")
    }

    /// The part of the field set below these names.
    pub(crate) fn set_at(self, names: &[&str]) -> Node<'a> {
        names
            .iter()
            .fold(self.set(), |set, name| set.get(&field_key(name)))
    }

    pub(crate) fn owns(self, names: &[&str]) -> bool {
        self.set_at(names).is_present()
    }

    pub(crate) fn is_server_side_apply(self) -> bool {
        self.0.get("operation").text() == "Apply"
    }

    /// Whether this writer also wrote the last-applied annotation.
    pub(crate) fn is_client_side_apply(self) -> bool {
        !self.is_server_side_apply() && self.owns(&["metadata", "annotations", LAST_APPLIED])
    }

    /// Whether the API server would note both writes in one entry.
    pub(crate) fn is_same_writer(self, other: Ownership<'_>) -> bool {
        ["manager", "operation", "apiVersion", "subresource"]
            .iter()
            .all(|field| self.0.get(field).raw() == other.0.get(field).raw())
    }

    /// Whether a person's tool wrote it, to a part of the object that Git can hold.
    pub(crate) fn is_by_hand(self) -> bool {
        Writer::of(&self.manager()) == Writer::Tool && self.subresource() != "status"
    }

    /// Like [`Self::is_by_hand`], and the person changed each of these fields. An apply also claims those that it leaves
    /// as they are.
    pub(crate) fn is_changed_by_hand(self) -> bool {
        self.is_by_hand() && !self.is_server_side_apply()
    }

    /// Whether kubectl wrote it when it created the object, and so owns all of the defaults too.
    pub(crate) fn is_creation(self, metadata: Node<'_>) -> bool {
        self.time() == metadata.get("creationTimestamp").text()
            && self.is_of(&["kubectl-create", writers::CLIENT_SIDE_APPLY])
    }
}

/// A key of a field set: `f:NAME`, `k:{"name":"web"}`, `v:"value"` or `i:3`.
pub(crate) enum SetKey<'a> {
    Field(&'a str),
    /// An item's key fields or, in a list of scalars, the item.
    Item(Document<'a>),
    Position(usize),
}

impl<'a> SetKey<'a> {
    /// Returns `None` for `.`, which stands for the map or item itself.
    pub(crate) fn parse(key: &'a str) -> Option<Self> {
        match key.split_once(':')? {
            ("f", name) => Some(Self::Field(name)),
            ("k" | "v", item) => Document::parse(item).map(Self::Item),
            ("i", position) => position.parse().ok().map(Self::Position),
            _ => None,
        }
    }
}

pub(crate) fn field_key(name: &str) -> String {
    format!("f:{name}")
}
