//! The paths of `ignore` and `operations`, and the fields that no path can cover.

use schemars::JsonSchema;

use super::notation::{Notation, deserialize_as_notation};
use crate::fields::pattern::Pattern;
use crate::gitops::{self, Settings};
use crate::k8s::object::LAST_APPLIED;

const SPELLING: &str =
    "a path is a JSON pointer such as /spec/replicas, or a path in the supported subset of jq";

/// Whether the path that begins with these fields leads to something that later verdicts are read from. No operation
/// and no ignore rule covers such a field.
pub(crate) fn is_guarded_input(fields: &[&str], settings: &Settings) -> bool {
    match fields {
        ["metadata", "ownerReferences" | "managedFields", ..] => true,
        ["metadata", "labels" | "annotations", key] => {
            *key == LAST_APPLIED || gitops::is_ownership_key(key, settings)
        }
        _ => false,
    }
}

/// A JSON pointer in which `*` stands for any field, item or part of a name, or a jq path that starts with a dot.
#[derive(Debug, Clone, PartialEq, JsonSchema)]
#[schemars(with = "String")]
pub struct FieldPath(pub Vec<Pattern>);

deserialize_as_notation!(FieldPath);

impl Notation for FieldPath {
    fn read(text: &str) -> Result<Self, String> {
        let patterns = match text.strip_prefix('/') {
            Some(rest) => read_pointer(rest),
            None => Pattern::jq(text),
        };
        Ok(Self(patterns.ok_or(SPELLING)?))
    }

    fn literally(text: &str) -> Option<Self> {
        let pointer = Pattern::wildcard_pointer(text).filter(|_| text.starts_with('/'))?;
        Some(Self(vec![pointer]))
    }
}

impl std::str::FromStr for FieldPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::read_leniently(text).map_err(|_| SPELLING)
    }
}

/// Reads a pointer that has lost its first slash.
fn read_pointer(text: &str) -> Option<Vec<Pattern>> {
    let tokens: Vec<_> = text.trim_end_matches('/').split('/').collect();
    let is_dotted = ["spec.", "metadata.", "data."]
        .iter()
        .any(|start| text.starts_with(start));
    let is_indexed = |token: &&str| token.ends_with("[*]") || token.ends_with("[0]");
    if is_dotted || tokens.contains(&"") || tokens.iter().any(is_indexed) {
        return None;
    }
    let as_written = format!("/{}", tokens.join("/"));
    let with_slash_in_key = as_written
        .rsplit_once('/')
        .map(|(start, name)| format!("{start}~1{name}"))?;
    let pointers = match tokens[..] {
        // Nothing lies below a label or an annotation, so the slash can only be a part of its key.
        [.., "metadata", "labels" | "annotations", _, _] => vec![with_slash_in_key],
        // It looks like a key with a domain in front, such as `nvidia.com/gpu`.
        [.., _, domain, _] if domain.contains('.') => vec![as_written, with_slash_in_key],
        _ => vec![as_written],
    };
    pointers
        .iter()
        .map(|pointer| Pattern::wildcard_pointer(pointer))
        .collect()
}
