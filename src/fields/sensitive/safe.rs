//! The values that may be shown anywhere: numbers, booleans, images and resource quantities.

use serde_json::Value;

use super::{FieldNames, Location, locate};
use crate::fields::diff::Change;
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;

/// No safe value that a person sets in one step lies deeper.
const MAX_DEPTH: usize = 4;

/// Whether the text is an image or a resource quantity. Those are useful to a reviewer and hold no secrets.
pub(crate) fn is_safe(names: FieldNames<'_>, text: &str) -> bool {
    match names.parent {
        "data" | "binaryData" | "annotations" | "labels" | "env" => false,
        "limits" | "requests" | "hard" | "capacity" | "overhead" | "default" | "defaultRequest"
        | "max" | "min" => is_quantity(text),
        _ => match names.field {
            "image" => is_image(text),
            "sizeLimit" => is_quantity(text),
            _ => false,
        },
    }
}

fn is_image(text: &str) -> bool {
    let (repository, digest) = text.split_once('@').unwrap_or((text, "sha256:"));
    digest.starts_with("sha256:")
        && !repository.contains("//")
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c))
}

fn is_quantity(text: &str) -> bool {
    let number = text.trim_end_matches(['i', 'n', 'u', 'm', 'k', 'K', 'M', 'G', 'T', 'P', 'E']);
    text.len() <= 20
        && number.starts_with(|first: char| first.is_ascii_digit())
        && number.parse::<f64>().is_ok()
}

fn is_all_safe(object: &ObjectRef, names: FieldNames<'_>, node: Node<'_>, depth: usize) -> bool {
    depth <= MAX_DEPTH
        && !node.is_list()
        && !names.embeds(object, node)
        && node.string().is_none_or(|text| is_safe(names, &text))
        && node
            .fields()
            .all(|(name, value)| is_all_safe(object, names.child(&name), value, depth + 1))
}

/// The change's new value, or null for a removal, if all of it is safe.
pub(crate) fn safe_copy(object: &ObjectRef, change: &Change<'_>) -> Option<Value> {
    let Location::Ordinary(names) = locate(object, change) else {
        return None;
    };
    is_all_safe(object, names, change.after(), 0)
        .then(|| change.after().to_value().unwrap_or_default())
}
