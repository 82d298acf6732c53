//! A field set, read once so that many fields can be looked up in it.

use std::collections::HashMap;

use serde_json::Value;

use super::SetKey;
use crate::fields::field::{Field, Part};
use crate::k8s::json::Node;

#[derive(Debug, Default)]
pub(crate) struct FieldSet {
    /// Whether the writer created this map or item, beside owning parts of it.
    pub has_itself: bool,
    fields: HashMap<String, FieldSet>,
    items: Vec<(Part, FieldSet)>,
}

/// How a field set holds a field.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Holding<'a> {
    /// It names the field, or parts of it.
    Named(&'a FieldSet),
    /// It names a value this many parts down, and nothing in it. Either that value is atomic, or it was written empty.
    Enclosed(usize),
}

impl FieldSet {
    pub(crate) fn read(set: Node<'_>) -> Self {
        let mut read = Self::default();
        for (key, child) in set.fields() {
            match SetKey::parse(&key).and_then(Part::of_set_key) {
                Some(Part::Name(name)) => drop(read.fields.insert(name, Self::read(child))),
                Some(item) => read.items.push((item, Self::read(child))),
                None => read.has_itself = true,
            }
        }
        read
    }

    pub(crate) fn is_leaf(&self) -> bool {
        self.fields.is_empty() && self.items.is_empty()
    }

    /// `object` must have the field. A set may key an item by other fields than `field` does, so the item itself is needed.
    pub(crate) fn holding(&self, field: &Field, object: &Value) -> Option<Holding<'_>> {
        let (mut set, mut value) = (self, object);
        for (depth, part) in field.0.iter().enumerate() {
            if depth > 0 && set.is_leaf() && !set.has_itself {
                return Some(Holding::Enclosed(depth));
            }
            value = part.get(value).unwrap_or(&Value::Null);
            set = match part {
                Part::Name(name) => set.fields.get(name)?,
                _ => {
                    &set.items
                        .iter()
                        .find(|(key, _)| key == part || key.names_item(value))?
                        .1
                }
            };
        }
        Some(Holding::Named(set))
    }
}
