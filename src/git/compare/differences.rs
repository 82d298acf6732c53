//! Where a stored object is not as a manifest has it, whoever or whatever made it so.

use std::collections::HashMap;

use serde_json::Value;

use crate::fields::field::{Field, Part};
use crate::fields::same::{holds_quantities, is_same};
use crate::k8s::object::LAST_APPLIED;

/// The keyed lists whose order means something: a variable can use an earlier one, and these containers run in turn.
const ORDERED_LISTS: [&str; 2] = ["env", "initContainers"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sort {
    Changed,
    /// Only the manifest has it.
    Removed,
    /// Only the stored object has it.
    Added,
    Reordered,
}

/// Each is the outermost field that only one side has, or a value that is not told apart any further.
pub(crate) fn between(manifest: &Value, stored: &Value) -> Vec<(Field, Sort)> {
    let mut found = Vec::new();
    compare(Some(manifest), Some(stored), &Field::default(), &mut found);
    found
}

/// Whether the field is a part of the object that Git can hold.
pub(super) fn is_declarable(field: &Field) -> bool {
    match field.names().take(3).collect::<Vec<_>>()[..] {
        ["status" | "apiVersion" | "kind", ..] | ["metadata", "annotations", LAST_APPLIED] => false,
        ["metadata", name, ..] => ["labels", "annotations", "finalizers"].contains(&name),
        _ => true,
    }
}

/// The fields of a map, or the items of a list by their keys. It is `None` for any other value.
pub(super) fn children<'a>(value: &'a Value, at: &Field) -> Option<Vec<(Part, &'a Value)>> {
    match value {
        Value::Object(fields) => Some(
            fields
                .iter()
                .map(|(name, field)| (Part::Name(name.clone()), field))
                .collect(),
        ),
        Value::Array(items) => {
            let keyed: Vec<_> = items
                .iter()
                .map(|item| Some((Part::of_item(at.last_name(), item)?, item)))
                .collect::<Option<_>>()?;
            (positions(&keyed).len() == keyed.len()).then_some(keyed)
        }
        _ => None,
    }
}

fn positions(children: &[(Part, &Value)]) -> HashMap<String, usize> {
    children
        .iter()
        .map(|(part, _)| format!("{part:?}"))
        .zip(0..)
        .collect()
}

fn compare(
    declared: Option<&Value>,
    stored: Option<&Value>,
    at: &Field,
    found: &mut Vec<(Field, Sort)>,
) {
    if declared == stored || !is_declarable(at) {
        return;
    }
    let sort = match [declared, stored].map(|side| side.filter(|value| !value.is_null())) {
        [None, None] => return,
        [Some(_), None] => Sort::Removed,
        [None, Some(_)] => Sort::Added,
        [Some(declared), Some(stored)] => match (
            declared,
            stored,
            children(declared, at).zip(children(stored, at)),
        ) {
            (Value::Object(_), Value::Object(_), Some(both))
            | (Value::Array(_), Value::Array(_), Some(both)) => {
                return compare_children(&both.0, &both.1, at, found);
            }
            (Value::Array(declared), Value::Array(stored), _)
                if declared.len() == stored.len() && declared.iter().all(Value::is_object) =>
            {
                for (position, (declared, stored)) in declared.iter().zip(stored).enumerate() {
                    compare(
                        Some(declared),
                        Some(stored),
                        &at.child(Part::Position(position)),
                        found,
                    );
                }
                return;
            }
            _ if is_same(declared, stored, at.names().any(holds_quantities)) => return,
            _ => Sort::Changed,
        },
    };
    found.push((at.clone(), sort));
}

fn compare_children(
    declared: &[(Part, &Value)],
    stored: &[(Part, &Value)],
    at: &Field,
    found: &mut Vec<(Field, Sort)>,
) {
    let mut unpaired = positions(stored);
    let mut paired = Vec::new();
    for (part, value) in declared {
        let position = unpaired.remove(&format!("{part:?}"));
        paired.extend(position);
        compare(
            Some(value),
            position.map(|at| stored[at].1),
            &at.child(part.clone()),
            found,
        );
    }
    let mut added: Vec<_> = unpaired.into_values().collect();
    added.sort_unstable();
    for (part, value) in added.into_iter().map(|position| &stored[position]) {
        compare(None, Some(value), &at.child(part.clone()), found);
    }
    if !paired.is_sorted() && !at.is_item() && ORDERED_LISTS.contains(&at.last_name()) {
        found.push((at.clone(), Sort::Reordered));
    }
}

/// Puts the items of the list at `field` in the manifest's order. Others go last.
pub(super) fn restore_order(field: &Field, manifest: &Value, object: &mut Value) {
    let order = field
        .get(manifest)
        .and_then(|list| children(list, field))
        .map(|items| positions(&items))
        .unwrap_or_default();
    let mut items = field
        .get(object)
        .and_then(|list| children(list, field))
        .unwrap_or_default();
    items.sort_by_key(|(part, _)| {
        order
            .get(&format!("{part:?}"))
            .copied()
            .unwrap_or(usize::MAX)
    });
    let list = items.into_iter().map(|(_, item)| item.clone()).collect();
    field.set(object, Some(list), manifest);
}
