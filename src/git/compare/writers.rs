//! The fields that, by managedFields, only a person's tool has written.

use jiff::Timestamp;
use serde_json::Value;

use crate::fields::diff::MAX_CHANGES;
use crate::fields::field::{Field, Part};
use crate::fields::managed::{self, Ownership};
use crate::k8s::json::Node;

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
    entry: Ownership<'a>,
    applied: Option<&'a Value>,
    found: &'a mut Hands,
}

impl Hands {
    /// `is_known_tool` adds field managers that the audit shows people to have used.
    pub(super) fn of(
        metadata: Node<'_>,
        applied: Option<&Value>,
        is_known_tool: impl Fn(&str) -> bool,
    ) -> Self {
        let is_by_hand = |entry: &Ownership<'_>| {
            (entry.is_by_hand()
                || (is_known_tool(&entry.manager()) && entry.subresource() != "status"))
                && !entry.is_creation(metadata)
        };
        let (hands, others): (Vec<_>, Vec<_>) = managed::entries(metadata).partition(is_by_hand);
        let others: Vec<_> = others.into_iter().map(Ownership::set).collect();
        let mut found = Self::default();
        for entry in hands {
            Descent {
                entry,
                applied,
                found: &mut found,
            }
            .visit(entry.set(), &others, &Field::default());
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
    fn visit(&mut self, set: Node<'_>, others: &[Node<'_>], at: &Field) {
        for (key, child) in set.fields() {
            let Some(part) = Part::of_set_key(&key) else {
                continue;
            };
            let is_item = !matches!(part, Part::Name(_));
            let field = at.child(part);
            let others: Vec<_> = others
                .iter()
                .map(|set| set.get(&key))
                .filter(|set| set.is_present())
                .collect();
            let is_new = child.get(".").is_present()
                && others.is_empty()
                && self
                    .applied
                    .is_none_or(|applied| field.get(applied).is_none());
            if child.is_empty() {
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
                tool: self.entry.manager().into(),
                time: self.entry.time().parse().ok(),
                is_of_subresource: !self.entry.subresource().is_empty(),
            });
        }
    }
}
