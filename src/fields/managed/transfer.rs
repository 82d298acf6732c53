//! Gives fields back to the manager that applied them.

use serde_json::{Map, Value, json};

use super::{MANAGED_FIELDS, Ownership, SetKey};
use crate::fields::field::{Field, Part};
use crate::k8s::json::Document;
use crate::k8s::manifest::items_of;

const SET: &str = "fieldsV1";

/// What becomes of a writer's fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Handback {
    /// It keeps them all.
    Nothing,
    /// It gives up those that are as the manager applied them.
    WhatWasApplied,
    /// It gives up all. What the manifest lacks is a default, which only a client-side apply owns.
    Everything,
}

struct Transfer<'a> {
    applied: &'a Value,
    live: &'a Value,
    handback: Handback,
    is_server_side: bool,
}

/// The managedFields of `live`, as if the writers that `handback` picks had left what was applied alone. Returns `None` if
/// the manager has no entry.
pub(crate) fn handed_back(
    live: &Value,
    applied: &Value,
    field_manager: &str,
    handback: impl Fn(Ownership<'_>) -> Handback,
) -> Option<Value> {
    let metadata = Document::from_value(&live["metadata"]);
    let read: Vec<_> = super::entries(metadata.root()).collect();
    let own = read
        .iter()
        .enumerate()
        .filter(|(_, entry)| entry.is_of(&[field_manager]) && entry.subresource().is_empty());
    let (own_at, own) =
        own.max_by_key(|(_, entry)| (entry.time(), entry.is_server_side_apply()))?;
    let mut entries = items_of(&live["metadata"][MANAGED_FIELDS]).to_vec();
    let mut own_set = entries[own_at][SET].take();
    for (entry, read) in entries
        .iter_mut()
        .zip(&read)
        .filter(|(_, entry)| handback(**entry) != Handback::Nothing)
    {
        let transfer = Transfer {
            applied,
            live,
            handback: handback(*read),
            is_server_side: own.is_server_side_apply(),
        };
        if let Some(moved) = entry[SET]
            .as_object_mut()
            .and_then(|set| transfer.take(set, &Field::default()))
        {
            json_patch::merge(&mut own_set, &moved);
        }
    }
    entries[own_at][SET] = own_set;
    entries.retain(|entry| entry[SET].as_object().is_some_and(|set| !set.is_empty()));
    Some(entries.into())
}

impl Transfer<'_> {
    /// Takes out of `set` what its writer gives up, and returns what the manager gets of that.
    fn take(&self, set: &mut Map<String, Value>, at: &Field) -> Option<Value> {
        let mut moved = Map::new();
        set.retain(|key, child| {
            let part = SetKey::parse(key).and_then(Part::of_set_key);
            let field = part
                .clone()
                .map_or_else(|| at.clone(), |part| at.child(part));
            if let Some(children) = child
                .as_object_mut()
                .filter(|children| !children.is_empty())
            {
                moved.extend(
                    self.take(children, &field)
                        .map(|taken| (key.clone(), taken)),
                );
                return !children.is_empty();
            }
            // `.` stands for a map or an item itself, whatever is in it.
            let is_itself = part.is_none();
            let was_applied = field.get(self.applied).is_some()
                && (is_itself || field.is_same_in(self.applied, self.live));
            let is_given_up = was_applied || self.handback == Handback::Everything;
            let is_noted = if self.is_server_side {
                was_applied && (!is_itself || field.is_item())
            } else {
                is_given_up
            };
            moved.extend(is_noted.then(|| (key.clone(), json!({}))));
            !is_given_up
        });
        (!moved.is_empty()).then(|| moved.into())
    }
}
