//! Which fields hold secrets, or manifests and values that may.

pub(crate) mod credential;
pub(crate) mod safe;
mod secret_text;

use self::secret_text::may_hold_secret;
use super::diff::Change;
use crate::k8s::json::Node;
use crate::k8s::object::{ObjectRef, SECRET};

/// Fields of custom resources that hold manifests, Helm values or what is substituted into them.
const EMBEDDING_FIELDS: [&str; 20] = [
    "defaultValues",
    "generators",
    "helm",
    "inputs",
    "jsonnet",
    "manifest",
    "manifests",
    "patches",
    "patchesJson6902",
    "patchesStrategicMerge",
    "plugin",
    "postBuild",
    "postRenderers",
    "resourcesTemplate",
    "set",
    "stringData",
    "templatePatch",
    "values",
    "valuesContent",
    "valuesObject",
];

/// The name of the field that holds a value, and of the field above it. List items add no name.
#[derive(Clone, Copy, Default)]
pub(crate) struct FieldNames<'a> {
    pub field: &'a str,
    pub parent: &'a str,
}

impl<'a> FieldNames<'a> {
    pub(crate) fn child(self, field: &'a str) -> Self {
        Self {
            field,
            parent: self.field,
        }
    }

    /// Whether the value under these names embeds manifests, Helm values or a credential.
    pub(crate) fn embeds(self, object: &ObjectRef, value: Node<'_>) -> bool {
        if is_secret(value) || value.string().is_some_and(|text| may_hold_secret(&text)) {
            return true;
        }
        let Self { field, parent } = self;
        let is_custom = object.group.contains('.') && !object.group.ends_with(".k8s.io");
        match parent {
            "annotations" => {
                let holds_json =
                    value.raw().starts_with("\"{") && value.raw().contains("apiVersion");
                field.contains("applied") || field.ends_with("/original") || holds_json
            }
            "data" | "binaryData" if !is_custom => field.contains("values"),
            // Field sets spell out the values of some list items.
            "metadata" if field == "managedFields" => true,
            // A selector's `values` are not Helm values.
            "matchExpressions" | "matchFields" => false,
            _ => is_custom && (EMBEDDING_FIELDS.contains(&field) || is_manifest(value)),
        }
    }
}

/// A reference to a Secret has the same `kind`, but no data.
fn is_secret(value: Node<'_>) -> bool {
    value.get("kind").text() == "Secret"
        && (value.get("data").is_present() || value.get("stringData").is_present())
}

fn is_manifest(value: Node<'_>) -> bool {
    ["apiVersion", "kind", "metadata"]
        .iter()
        .all(|field| value.get(field).is_present())
}

/// Where in an object a change lies.
pub(crate) enum Location<'a> {
    /// In an ordinary field, whose values may be kept.
    Ordinary(FieldNames<'a>),
    /// In a Secret, or in embedded manifests or Helm values that begin at this step of the path. Only the path may be
    /// kept.
    Sensitive { from_step: usize },
}

pub(crate) fn locate<'a>(object: &ObjectRef, change: &'a Change<'_>) -> Location<'a> {
    if object.is(SECRET) {
        return Location::Sensitive { from_step: 0 };
    }
    let mut names = FieldNames::default();
    for (depth, step) in change.path.iter().enumerate() {
        if let Some(field) = step.field() {
            names = names.child(field);
        }
        if names.embeds(object, step.old) || names.embeds(object, step.new) {
            return Location::Sensitive { from_step: depth };
        }
    }
    Location::Ordinary(names)
}

/// Returns the path as it is shown to people. Inside a Secret or embedded values, list items are named by position,
/// because their keys would reveal values.
pub(crate) fn label(object: &ObjectRef, change: &Change<'_>) -> String {
    let keyed_steps = match locate(object, change) {
        Location::Ordinary(_) => usize::MAX,
        Location::Sensitive { from_step } => from_step,
    };
    change.path.label(keyed_steps)
}
