//! An object that a person has created, and that no manager has applied yet.

use serde_json::{Map, Value, json};

use super::differences::{self, Sort, children, is_declarable};
use super::writers::{FieldWriters, WriterRole};
use crate::fields::field::{Field, Part};
use crate::fields::same::{is_default, is_zero};
use crate::k8s::json::Document;
use crate::k8s::manifest::text_of;
use crate::k8s::object::LAST_APPLIED;

/// The manifest that the person would have written: the live object without what the cluster has added.
pub(crate) fn manifest_of(live: &Value) -> Value {
    let extraction = Extraction {
        live,
        writers: FieldWriters::of(Document::from_value(&live["metadata"]).root(), "", &[]),
        written: serde_json::from_str(text_of(&live["metadata"]["annotations"][LAST_APPLIED])).ok(),
    };
    let mut manifest = extraction
        .kept(&Field::default(), live)
        .unwrap_or_else(|| json!({}));
    let metadata =
        json!({"name": live["metadata"]["name"], "namespace": live["metadata"]["namespace"]});
    json_patch::merge(
        &mut manifest,
        &json!({"apiVersion": live["apiVersion"], "kind": live["kind"], "metadata": metadata}),
    );
    manifest
}

struct Extraction<'a> {
    live: &'a Value,
    writers: FieldWriters,
    /// The file that was given to `kubectl apply`. Without it, a default cannot be told from a choice, and stays.
    written: Option<Value>,
}

impl Extraction<'_> {
    fn kept(&self, field: &Field, value: &Value) -> Option<Value> {
        if value.is_null() || !is_declarable(field) {
            return None;
        }
        let is_left_out = self
            .written
            .as_ref()
            .is_some_and(|written| field.get(written).is_none());
        let by_position = || {
            Some(
                value
                    .as_array()?
                    .iter()
                    .enumerate()
                    .map(|(at, item)| (Part::Position(at), item))
                    .collect(),
            )
        };
        let Some(parts) = children(value, field)
            .or_else(by_position)
            .filter(|parts: &Vec<_>| !parts.is_empty())
        else {
            let holders = self.writers.of_field(field, self.live);
            let is_the_persons = self.writers.all().next().is_none()
                || holders
                    .iter()
                    .any(|(writer, _)| writer.role != WriterRole::Controller);
            return (is_the_persons && !(is_left_out && is_default(field.last_name(), value)))
                .then(|| value.clone());
        };
        let (mut fields, mut items) = (Map::new(), Vec::new());
        for (part, child) in parts {
            match (self.kept(&field.child(part.clone()), child), part) {
                (Some(kept), Part::Name(name)) => drop(fields.insert(name, kept)),
                (Some(kept), _) => items.push(kept),
                (None, _) => {}
            }
        }
        match (fields.is_empty(), items.is_empty()) {
            (false, _) => Some(fields.into()),
            (_, false) => Some(items.into()),
            _ => None,
        }
    }
}

/// Whether applying `rendered` would keep the live object as it is, and would make it anew if it were gone. A manager's
/// labels may come on top.
pub(crate) fn is_yielded_by(rendered: &Value, live: &Value) -> bool {
    let is_metadata = |field: &Field| field.names().next() == Some("metadata");
    let changes_nothing =
        differences::between(rendered, live)
            .iter()
            .all(|(field, sort)| match sort {
                Sort::Added => true,
                Sort::Removed => is_metadata(field) || field.get(rendered).is_some_and(is_zero),
                Sort::Changed | Sort::Reordered => false,
            });
    let manifest = manifest_of(live);
    let is_missing = |(field, sort): &(Field, Sort)| {
        *sort == Sort::Removed
            && field
                .get(&manifest)
                .is_some_and(|value| !is_default(field.last_name(), value))
    };
    changes_nothing
        && !differences::between(&manifest, rendered)
            .iter()
            .any(is_missing)
}
