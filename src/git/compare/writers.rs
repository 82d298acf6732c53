//! Who has written each field of a live object, by its managedFields.

use jiff::Timestamp;
use serde_json::Value;

use crate::fields::field::Field;
use crate::fields::managed::field_set::{FieldSet, Holding};
use crate::fields::managed::{self, Ownership};
use crate::fields::writers::{HANDSOFF, Writer, is_helm};
use crate::k8s::json::Node;

/// The order is that in which a field with several writers is put down to one of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WriterRole {
    Controller,
    Unknown,
    Person,
    /// The object's own manager.
    Manager,
}

#[derive(Debug)]
pub(super) struct FieldWriter {
    pub name: String,
    pub role: WriterRole,
    /// When it last changed any of its fields. A scale leaves no time.
    pub time: Option<Timestamp>,
    pub subresource: String,
    pub is_server_side: bool,
    /// Whoever created the object owns all of its defaults.
    pub is_creation: bool,
    set: FieldSet,
}

pub(super) struct FieldWriters(Vec<FieldWriter>);

pub(crate) fn role_of(entry: Ownership<'_>, field_manager: &str, tools: &[String]) -> WriterRole {
    let name = entry.manager();
    match Writer::with_tools(&name, tools) {
        _ if name == field_manager || (is_helm(&name) && is_helm(field_manager)) => {
            WriterRole::Manager
        }
        _ if name == HANDSOFF || entry.subresource() == "status" => WriterRole::Controller,
        Writer::Tool => WriterRole::Person,
        Writer::Controller => WriterRole::Controller,
        Writer::Unknown => WriterRole::Unknown,
    }
}

impl FieldWriters {
    pub(super) fn of(metadata: Node<'_>, field_manager: &str, tools: &[String]) -> Self {
        let writer = |entry: Ownership<'_>| FieldWriter {
            name: entry.manager().into(),
            role: role_of(entry, field_manager, tools),
            time: entry.time().parse().ok(),
            subresource: entry.subresource().into(),
            is_server_side: entry.is_server_side_apply(),
            is_creation: entry.is_creation(metadata),
            set: FieldSet::read(entry.set()),
        };
        Self(
            managed::entries(metadata)
                .filter(|entry| entry.subresource() != "status")
                .map(writer)
                .collect(),
        )
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &FieldWriter> {
        self.0.iter()
    }

    pub(super) fn has_manager(&self) -> bool {
        self.all().any(|writer| writer.role == WriterRole::Manager)
    }

    /// Those that hold the field, which `object` must have. A writer that names it outranks one that holds a value around
    /// it, since that value may have been written empty.
    pub(super) fn of_field(
        &self,
        field: &Field,
        object: &Value,
    ) -> Vec<(&FieldWriter, Holding<'_>)> {
        let mut holders: Vec<_> = self
            .all()
            .filter_map(|writer| Some((writer, writer.set.holding(field, object)?)))
            .collect();
        let depth = |holding: &Holding<'_>| match holding {
            Holding::Named(_) => usize::MAX,
            Holding::Enclosed(depth) => *depth,
        };
        let deepest = holders.iter().map(|(_, holding)| depth(holding)).max();
        holders.retain(|(_, holding)| Some(depth(holding)) == deepest);
        holders.sort_by_key(|(writer, _)| std::cmp::Reverse((writer.role, writer.time)));
        holders
    }
}
