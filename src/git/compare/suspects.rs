//! Tells from its metadata alone whether an object must be read whole, so that a large cluster is compared quickly.

use serde_json::Value;

use super::differences::{children, is_declarable};
use super::scaling;
use super::writers::FieldWriter;
use super::writers::{FieldWriters, WriterRole, role_of};
use crate::fields::declared::Declared;
use crate::fields::field::Field;
use crate::fields::managed;
use crate::fields::managed::field_set::Holding;
use crate::fields::same::{is_zero, keeps_zero};
use crate::k8s::json::Node;
use crate::k8s::manifest::as_stored;
use crate::k8s::object::{ObjectRef, is_built_in};

pub(crate) enum Glance {
    /// The manager still owns all that it has applied, and only controllers have added to it.
    Unchanged,
    /// Nobody has written to it by hand, but nothing says what was applied, so a field may have been removed.
    Unverified,
    Suspect,
}

pub(crate) fn glance(
    object: &ObjectRef,
    metadata: Node<'_>,
    field_manager: &str,
    tools: &[String],
) -> Glance {
    let roles = || managed::entries(metadata).map(|entry| role_of(entry, field_manager, tools));
    let applied = Declared::of_manager(metadata, &[field_manager], tools);
    // An object with one writer that is not its manager has nothing that reading it could add.
    let may_be_edited = |role| {
        role == WriterRole::Person
            || (role == WriterRole::Unknown && (applied.is_some() || roles().count() > 1))
    };
    if roles().any(may_be_edited) || scaling::may_be_scaled_unseen(object, metadata) {
        return Glance::Suspect;
    }
    match applied.map(as_stored) {
        None => Glance::Unverified,
        Some(applied) => {
            let writers = FieldWriters::of(metadata, field_manager, tools);
            let owned = OwnedCheck {
                applied: &applied,
                writers: &writers,
                is_built_in: is_built_in(&object.group),
            };
            if owned.covers(&Field::default(), &applied) {
                Glance::Unchanged
            } else {
                Glance::Suspect
            }
        }
    }
}

struct OwnedCheck<'a> {
    applied: &'a Value,
    writers: &'a FieldWriters,
    is_built_in: bool,
}

impl OwnedCheck<'_> {
    fn covers(&self, field: &Field, value: &Value) -> bool {
        if let Some(parts) = children(value, field).filter(|parts| !parts.is_empty()) {
            return parts
                .into_iter()
                .all(|(part, value)| self.covers(&field.child(part), value));
        }
        let is_never_stored = value.is_null()
            || (self.is_built_in
                && is_zero(value)
                && !value.is_string()
                && !keeps_zero(field.last_name()));
        let is_managers = |(writer, holding): &(&FieldWriter, Holding<'_>)| {
            // A map whose last field was removed looks like an atomic one.
            writer.role == WriterRole::Manager
                && (matches!(holding, Holding::Named(_))
                    || field.names().any(|name| name == "selector"))
        };
        !is_declarable(field)
            || is_never_stored
            || self
                .writers
                .of_field(field, self.applied)
                .first()
                .is_some_and(is_managers)
    }
}
