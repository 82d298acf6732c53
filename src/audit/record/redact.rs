//! Decides which changed values a record may keep, and masks or seals the rest.

use serde_json::Value;

use super::decision::is_number;
use super::seal::KeyRing;
use super::{ChangeRecord, Op, bounded};
use crate::fields::diff::Change;
use crate::fields::path::{ItemKey, MAX_KEY_CHARS, Segment};
use crate::fields::sensitive::safe::is_safe;
use crate::fields::sensitive::{FieldNames, Location, label, locate};
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;
use crate::policy::Values;
use crate::text::MASK;

/// A longer value could never fit a record.
const MAX_VALUE_BYTES: usize = 12 * 1024;
/// Deeper values would put a record past what JSON readers accept.
const MAX_VALUE_DEPTH: usize = 32;
const MAX_PATH_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub struct Redaction<'a> {
    pub values: Values,
    /// With a key ring, the values that `safe` would mask are encrypted, and never written in clear text.
    pub ring: Option<&'a KeyRing>,
}

struct Masker<'a> {
    object: &'a ObjectRef,
    values: Values,
    /// Whether anything has been masked so far.
    masked: bool,
}

impl Masker<'_> {
    /// A list item's key is in the path, so masking it would hide nothing.
    fn copy_with_key(
        &mut self,
        node: Node<'_>,
        names: FieldNames<'_>,
        key: Option<ItemKey>,
    ) -> Value {
        match (key, node.string()) {
            (Some(ItemKey([])), Some(text)) if text.chars().count() <= MAX_KEY_CHARS => text.into(),
            (Some(ItemKey(key)), _) if node.is_object() => node
                .fields()
                .map(|(name, value)| {
                    let names = names.child(&name);
                    let shown = value
                        .string()
                        .filter(|_| key.contains(&&*name) && !names.embeds(self.object, value));
                    (
                        name.to_string(),
                        shown.map_or_else(|| self.copy(value, names, 1), Value::from),
                    )
                })
                .collect(),
            _ => self.copy(node, names, 0),
        }
    }

    /// Copies the value, with [`MASK`] in place of each part that may not be kept.
    fn copy(&mut self, node: Node<'_>, names: FieldNames<'_>, depth: usize) -> Value {
        let is_hidden = |text: &str| self.values != Values::All && !is_safe(names, text);
        if depth > MAX_VALUE_DEPTH
            || names.embeds(self.object, node)
            || node.string().is_some_and(|text| is_hidden(&text))
        {
            self.mask()
        } else if node.is_object() {
            node.fields()
                .map(|(name, value)| {
                    let copy = self.copy(value, names.child(&name), depth + 1);
                    (name.to_string(), copy)
                })
                .collect()
        } else if node.is_list() {
            node.items()
                .map(|item| self.copy(item, names, depth + 1))
                .collect()
        } else {
            node.to_value().unwrap_or_else(|| self.mask())
        }
    }

    fn mask(&mut self) -> Value {
        self.masked = true;
        MASK.into()
    }
}

/// Returns the forms in which a change may be recorded, from the longest to the shortest: with sealed values, with
/// masked values, and with its path only. The caller takes the first that fits.
pub(super) fn forms(
    object: &ObjectRef,
    change: &Change<'_>,
    redaction: Redaction<'_>,
) -> impl Iterator<Item = ChangeRecord> {
    let path_only = path_only(object, change);
    let mut masked = None;
    let mut sealed = None;
    let value_bytes = change.before().raw().len() + change.after().raw().len();
    if redaction.values != Values::None
        && value_bytes <= MAX_VALUE_BYTES
        && let Location::Ordinary(names) = locate(object, change)
    {
        let keeping = |values| with_values(&path_only, object, change, names, values);
        if let Some(ring) = redaction.ring {
            let safe = keeping(Values::Safe);
            sealed = with_seal(&safe, keeping(Values::All), ring);
            masked = Some(safe);
        } else {
            masked = Some(keeping(redaction.values));
        }
    }
    [sealed, masked, Some(path_only)].into_iter().flatten()
}

fn op(change: &Change<'_>) -> Op {
    match change.path.last().map(|step| &step.segment) {
        Some(Segment::Item { old: None, .. }) => Op::Add,
        Some(Segment::Item { new: None, .. }) => Op::Remove,
        Some(Segment::Field(_)) if change.before().is_absent() => Op::Add,
        Some(Segment::Field(_)) if change.after().is_absent() => Op::Remove,
        _ => Op::Replace,
    }
}

fn path_only(object: &ObjectRef, change: &Change<'_>) -> ChangeRecord {
    let path = &change.path;
    let has_keyed_item = path
        .iter()
        .any(|step| matches!(step.segment, Segment::Item { key: Some(_), .. }));
    let first_new_parent = path
        .iter()
        .position(|step| step.old.is_absent() || step.old.raw() == "{}")
        .filter(|at| at + 1 < path.len());
    ChangeRecord {
        op: op(change),
        path: bounded(&path.pointer(), MAX_PATH_BYTES),
        field: has_keyed_item.then(|| bounded(&label(object, change), MAX_PATH_BYTES)),
        keys: Vec::new(),
        numeric_keys: (0..path.len())
            .filter(|&at| path[at].field().is_some_and(is_number))
            .collect(),
        creates: first_new_parent.map(|at| bounded(&path.pointer_to(at + 1), MAX_PATH_BYTES)),
        old: None,
        new: None,
        masked: true,
        sealed: None,
    }
}

/// Adds the merge keys to `path_only`, and as much of the old and new values as `values` allows.
fn with_values(
    path_only: &ChangeRecord,
    object: &ObjectRef,
    change: &Change<'_>,
    names: FieldNames<'_>,
    values: Values,
) -> ChangeRecord {
    let mut masker = Masker {
        object,
        values,
        masked: false,
    };
    let mut record = ChangeRecord {
        keys: merge_keys(change),
        ..path_only.clone()
    };
    let key = match change.path.last().map(|step| &step.segment) {
        Some(Segment::Item { key, .. }) => *key,
        _ => None,
    };
    let mut copy = |node: Node<'_>| {
        node.is_present()
            .then(|| masker.copy_with_key(node, names, key))
    };
    record.old = copy(change.before());
    record.new = copy(change.after());
    record.masked = masker.masked;
    record
}

/// Returns the merge key of each list item on the path, or null for an item that has none.
fn merge_keys(change: &Change<'_>) -> Vec<Value> {
    let mut keys = Vec::new();
    for step in change.path.iter() {
        if let Segment::Item { key, .. } = step.segment {
            let mut key = key.and_then(|key| key.to_value(step.either()));
            // In a custom resource, the second part of a key can hold anything, at any depth.
            if let Some(Value::Object(parts)) = &mut key {
                parts.retain(|_, part| !part.is_object() && !part.is_array());
            }
            keys.push(key.unwrap_or_default());
        }
    }
    keys
}

/// Adds the encrypted values of `unmasked` to `masked`. Returns `None` if they are the same, or if encryption fails.
fn with_seal(
    masked: &ChangeRecord,
    unmasked: ChangeRecord,
    ring: &KeyRing,
) -> Option<ChangeRecord> {
    if unmasked == *masked {
        return None;
    }
    let sealed = ring.seal(unmasked)?;
    Some(ChangeRecord {
        sealed: Some(sealed),
        ..masked.clone()
    })
}
