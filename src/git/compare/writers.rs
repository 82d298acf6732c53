//! The fields that, by managedFields, only a person's tool has written.

use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::fields::declared::is_hand_tool;
use crate::fields::diff::MAX_CHANGES;
use crate::fields::field::{Field, Part};
use crate::k8s::json::Document;
use crate::k8s::manifest::{items_of, text_of};

pub(super) struct Hand {
    pub field: Field,
    pub tool: String,
    /// When the tool last changed any of its fields. A scale leaves no time.
    pub time: Option<Timestamp>,
    pub is_of_subresource: bool,
}

#[derive(Default)]
pub(super) struct Hands {
    pub fields: Vec<Hand>,
    /// The maps and lists that a hand tool created, innermost first.
    pub created: Vec<Field>,
}

/// One entry of managedFields, on the way down its field set.
struct Descent<'a> {
    entry: &'a Value,
    applied: Option<&'a Value>,
    found: &'a mut Hands,
}

impl Hands {
    /// `is_known_tool` adds field managers that the audit shows people to have used.
    pub(super) fn of(
        live: &Value,
        applied: Option<&Value>,
        is_known_tool: impl Fn(&str) -> bool,
    ) -> Self {
        let metadata = &live["metadata"];
        let is_by_hand = |entry: &&Value| {
            let tool = text_of(&entry["manager"]);
            // Whoever created the object owns all of its defaults, which are no edits.
            let is_creation = entry["time"] == metadata["creationTimestamp"]
                && ["kubectl-create", "kubectl-client-side-apply"].contains(&tool);
            (is_hand_tool(tool) || is_known_tool(tool))
                && entry["subresource"] != "status"
                && !is_creation
        };
        let (hands, others): (Vec<_>, Vec<_>) = items_of(&metadata["managedFields"])
            .iter()
            .partition(is_by_hand);
        let others: Vec<_> = others.iter().map(|entry| &entry["fieldsV1"]).collect();
        let mut found = Self::default();
        for entry in hands {
            Descent {
                entry,
                applied,
                found: &mut found,
            }
            .visit(&entry["fieldsV1"], &others, &Field::default());
        }
        found
    }

    /// The hand that wrote the field, a value around it, or a part of it.
    pub(super) fn on(&self, field: &Field) -> Option<&Hand> {
        let overlaps = |hand: &&Hand| {
            hand.field
                .0
                .iter()
                .zip(&field.0)
                .all(|(one, other)| is_same_step(one, other))
        };
        self.fields
            .iter()
            .filter(overlaps)
            .max_by_key(|hand| hand.time)
    }
}

/// A field set and the diff may key the same item by different fields.
fn is_same_step(one: &Part, other: &Part) -> bool {
    match (one, other) {
        (Part::Keyed(one), Part::Keyed(other)) => one
            .iter()
            .all(|(name, value)| other.get(name).is_none_or(|own| own == value)),
        (Part::Keyed(_), Part::Position(_)) => true,
        _ => one == other,
    }
}

impl Descent<'_> {
    /// `others` are the other writers' sets for the same place.
    fn visit(&mut self, set: &Value, others: &[&Value], at: &Field) {
        for (key, child) in set.as_object().into_iter().flatten() {
            let Some(part) = part_of(key) else {
                continue;
            };
            let is_item = !matches!(part, Part::Name(_));
            let field = at.child(part);
            let others: Vec<_> = others.iter().filter_map(|set| set.get(key)).collect();
            let is_new = child.get(".").is_some()
                && others.is_empty()
                && self
                    .applied
                    .is_none_or(|applied| field.get(applied).is_none());
            if child.as_object().is_none_or(Map::is_empty) {
                if others.is_empty() {
                    self.add(field);
                }
            } else if is_item && is_new {
                self.add(field);
            } else {
                self.visit(child, &others, &field);
                self.found.created.extend(is_new.then_some(field));
            }
        }
    }

    fn add(&mut self, field: Field) {
        // One more than can be listed, so that the list shows as cut.
        if self.found.fields.len() <= MAX_CHANGES {
            self.found.fields.push(Hand {
                field,
                tool: text_of(&self.entry["manager"]).into(),
                time: text_of(&self.entry["time"]).parse().ok(),
                is_of_subresource: self.entry["subresource"].is_string(),
            });
        }
    }
}

fn part_of(key: &str) -> Option<Part> {
    let value = |text| Document::parse(text)?.root().to_value();
    match key.split_once(':')? {
        ("f", name) => Some(Part::Name(name.into())),
        ("k", fields) => Some(Part::Keyed(value(fields)?.as_object()?.clone())),
        ("v", scalar) => Some(Part::Scalar(value(scalar)?)),
        ("i", position) => Some(Part::Position(position.parse().ok()?)),
        _ => None,
    }
}
