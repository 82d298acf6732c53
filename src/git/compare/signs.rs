//! Tells the differences that may be somebody's edit from those that the manager's own write has left.

use serde_json::Value;

use super::differences::{self, Sort, children, is_declarable};
use super::writers::{FieldWriter, FieldWriters, WriterRole};
use crate::fields::field::Field;
use crate::fields::managed::field_set::Holding;
use crate::fields::same::{is_default, is_zero, keeps_zero};
use crate::fields::unknown::Unknown;

/// The maps whose keys are the user's own. They have no defaults, and an empty value is kept.
const FREE_FORM_MAPS: [&str; 6] = [
    "annotations",
    "binaryData",
    "data",
    "labels",
    "nodeSelector",
    "selector",
];

/// What is needed before a sign counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    Sure,
    /// It counts unless a dry run shows that the API server makes this difference itself.
    Likely,
    /// It counts only if a dry run shows that the API server does not.
    Unlikely,
    /// It counts only if the audit shows that a person wrote it.
    NeedsRecord,
}

#[derive(Debug, Clone)]
pub(super) struct Sign<'w> {
    pub field: Field,
    pub sort: Sort,
    pub writer: Option<&'w FieldWriter>,
    pub certainty: Certainty,
    /// The value that the writer owns as a whole, if the field is only a part of that, or if others have parts of it too.
    pub shared_value: Option<Field>,
}

pub(super) struct SignFinder<'a, 'w> {
    pub live: &'a Value,
    /// `None` if it is not known.
    pub applied: Option<&'a Value>,
    pub writers: &'w FieldWriters,
    pub is_built_in: bool,
    pub is_stamp: &'a dyn Fn(&Field) -> bool,
}

pub(super) fn is_in_free_form_map(field: &Field) -> bool {
    !field.is_item()
        && field
            .names()
            .rev()
            .nth(1)
            .is_some_and(|map| FREE_FORM_MAPS.contains(&map))
}

fn is_whole(holding: Holding<'_>) -> bool {
    match holding {
        Holding::Named(set) => set.is_leaf(),
        Holding::Enclosed(_) => true,
    }
}

fn holds_kept_zero(name: &str, value: &Value) -> bool {
    let inner = value.as_object().into_iter().flatten();
    (keeps_zero(name) && !value.is_null())
        || inner
            .into_iter()
            .any(|(name, value)| holds_kept_zero(name, value))
}

impl<'w> SignFinder<'_, 'w> {
    pub(super) fn find(&self) -> Vec<Sign<'w>> {
        let nothing = serde_json::json!({"metadata": {}});
        let applied = self.applied.unwrap_or(&nothing);
        let mut signs = Vec::new();
        for (field, sort) in differences::between(applied, self.live) {
            match sort {
                Sort::Added => self.additions(&field, &mut signs),
                Sort::Changed => signs.extend(self.change(field, applied)),
                Sort::Removed => signs.extend(self.removal(field, applied)),
                Sort::Reordered => signs.push(Sign {
                    field,
                    sort,
                    writer: None,
                    certainty: Certainty::Sure,
                    shared_value: None,
                }),
            }
        }
        signs
    }

    /// What the manager still owns is its own write, however the API server or a mutating webhook has respelled it.
    fn change(&self, field: Field, applied: &Value) -> Option<Sign<'w>> {
        let holders = self.writers.of_field(&field, self.live);
        let is_managers = holders.first().is_some_and(|(writer, holding)| {
            writer.role == WriterRole::Manager && is_whole(*holding)
        });
        let mut others = holders
            .iter()
            .filter(|(writer, _)| writer.role != WriterRole::Manager);
        let other = others.next();
        if other.is_none()
            && field
                .get(applied)
                .is_some_and(|value| Unknown::in_value(value).is_some())
        {
            return None;
        }
        let has_a_controllers_part = others
            .any(|(writer, holding)| writer.role != WriterRole::Person && !is_whole(*holding));
        Some(Sign {
            sort: Sort::Changed,
            writer: other.map(|(writer, _)| *writer),
            certainty: match other {
                _ if is_managers => Certainty::NeedsRecord,
                Some((writer, _)) if !writer.is_creation => Certainty::Sure,
                _ => Certainty::Likely,
            },
            shared_value: has_a_controllers_part.then(|| field.clone()),
            field,
        })
    }

    fn removal(&self, field: Field, applied: &Value) -> Option<Sign<'w>> {
        let value = field.get(applied)?;
        let holders = self.writers.of_field(&field, applied);
        // Removing a field takes it from its owners, so one that is still owned was dropped from the manager's own write.
        if holders.iter().any(|(writer, holding)| {
            writer.role == WriterRole::Manager && matches!(holding, Holding::Named(_))
        }) {
            return None;
        }
        let certainty = match value {
            _ if !is_zero(value) || !self.is_built_in || is_in_free_form_map(&field) => {
                Certainty::Likely
            }
            _ if holds_kept_zero(field.last_name(), value) => Certainty::Likely,
            Value::Bool(_) | Value::Number(_) => Certainty::Unlikely,
            _ => return None,
        };
        // An atomic value belongs to whoever changed any of it.
        let writer = holders
            .first()
            .map(|(writer, _)| *writer)
            .filter(|writer| writer.role != WriterRole::Manager);
        Some(Sign {
            field,
            sort: Sort::Removed,
            writer,
            certainty,
            shared_value: None,
        })
    }

    /// What nobody owns is a default, or a mutating webhook's.
    fn additions(&self, field: &Field, signs: &mut Vec<Sign<'w>>) {
        let holders = self.writers.of_field(field, self.live);
        let (Some(value), Some(&(writer, holding))) = (field.get(self.live), holders.first())
        else {
            return;
        };
        if !is_declarable(field)
            || (self.is_stamp)(field)
            || holders
                .iter()
                .all(|(writer, _)| writer.role == WriterRole::Manager)
        {
            return;
        }
        let was_made_whole = |(writer, holding): &(&FieldWriter, Holding<'_>)| {
            !writer.is_creation && matches!(holding, Holding::Named(set) if set.has_itself)
        };
        let is_one_addition = if field.is_item() {
            holders.iter().any(was_made_whole)
                && holders.iter().all(|(other, _)| other.role == writer.role)
        } else {
            let is_struct = value.is_object()
                && field.0.len() > 2
                && !FREE_FORM_MAPS.contains(&field.last_name())
                && field.last_name() != "metadata";
            is_struct && holders.len() == 1 && was_made_whole(&holders[0])
        };
        let is_split = !is_one_addition && !holders.iter().all(|(_, holding)| is_whole(*holding));
        if is_split && let Some(parts) = children(value, field) {
            for (part, _) in parts {
                self.additions(&field.child(part), signs);
            }
        } else if writer.role != WriterRole::Manager {
            signs.extend(self.addition(field, value, writer, holding));
        }
    }

    fn addition(
        &self,
        field: &Field,
        value: &Value,
        writer: &'w FieldWriter,
        holding: Holding<'_>,
    ) -> Option<Sign<'w>> {
        let shared_value = match holding {
            Holding::Enclosed(depth) => Some(field.start(depth)),
            Holding::Named(_) => None,
        };
        let comes_with_defaults = writer.is_creation || shared_value.is_some();
        let is_known_default = self.is_built_in && is_default(field.last_name(), value);
        if (writer.is_creation && self.applied.is_none())
            || (comes_with_defaults && is_known_default)
        {
            return None;
        }
        let certainty = match writer.role {
            WriterRole::Controller => Certainty::NeedsRecord,
            _ if field.is_item() || is_in_free_form_map(field) => Certainty::Sure,
            _ if writer.is_creation => Certainty::Unlikely,
            _ => Certainty::Likely,
        };
        Some(Sign {
            field: field.clone(),
            sort: Sort::Added,
            writer: Some(writer),
            certainty,
            shared_value,
        })
    }
}

/// The live object as it was before these signs. A field whose earlier value is not known is left out.
pub(super) fn undone<'a, 'w: 'a>(
    signs: impl IntoIterator<Item = &'a Sign<'w>>,
    live: &Value,
    applied: Option<&Value>,
) -> Value {
    let mut before = live.clone();
    for Sign { field, sort, .. } in signs {
        match (sort, applied) {
            (Sort::Reordered, Some(applied)) => {
                differences::restore_order(field, applied, &mut before);
            }
            (_, Some(applied)) => field.copy(applied, &mut before),
            (_, None) => field.set(&mut before, None, live),
        }
    }
    before
}
