//! The YAML documents in a file, and those inside its strings, such as inline patches and Helm values.

use std::ops::Range;

use serde_json::Value;

use super::{Edits, Files, text};
use crate::k8s::manifest::{documents, is_manifest_file};

pub(crate) struct SourceDocument<'a> {
    pub file: &'a str,
    file_text: &'a str,
    /// Where the document lies in the file.
    span: Range<usize>,
    /// For a source inside a string: the document, and the string's JSON pointer.
    holder: Option<(Value, String)>,
    pub value: Value,
}

/// Leaves out what is not YAML, and what SOPS has sealed.
pub(crate) fn source_documents(files: &Files) -> Vec<SourceDocument<'_>> {
    let mut all = Vec::new();
    let is_yaml = |file: &str| is_manifest_file(file) || file.ends_with("Kustomization");
    for (file, file_text) in files.iter().filter(|(file, _)| is_yaml(file)) {
        for span in document_spans(file_text) {
            let Ok(value) =
                documents(&file_text[span.clone()]).map(|mut read| read.pop().unwrap_or_default())
            else {
                continue;
            };
            if value["sops"].is_object() {
                continue;
            }
            let source = |holder, value| SourceDocument {
                file,
                file_text,
                span: span.clone(),
                holder,
                value,
            };
            let inner = scalars(&value).into_iter().filter_map(|(pointer, scalar)| {
                let [inner] = <[Value; 1]>::try_from(
                    documents(scalar.as_str().filter(|text| text.contains(": "))?).ok()?,
                )
                .ok()?;
                (inner.is_object() || inner.is_array())
                    .then(|| source(Some((value.clone(), pointer)), inner))
            });
            let inner: Vec<_> = inner.filter(|_| value["kind"] != "Secret").collect();
            all.push(source(None, value));
            all.extend(inner);
        }
    }
    all
}

/// Each document but the first begins at its `---`.
fn document_spans(text: &str) -> Vec<Range<usize>> {
    let is_marker = |at: &usize| {
        text[at + 3..]
            .chars()
            .next()
            .is_none_or(char::is_whitespace)
    };
    let markers = text
        .match_indices("\n---")
        .map(|(at, _)| at + 1)
        .filter(is_marker);
    let starts: Vec<_> = [0].into_iter().chain(markers).chain([text.len()]).collect();
    starts.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// Every scalar, with its JSON pointer.
pub(crate) fn scalars(value: &Value) -> Vec<(String, &Value)> {
    let below = |step: String, child| {
        scalars(child)
            .into_iter()
            .map(move |(rest, scalar)| (format!("/{step}{rest}"), scalar))
    };
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(name, child)| below(escaped(name), child))
            .collect(),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(at, child)| below(at.to_string(), child))
            .collect(),
        Value::Null => Vec::new(),
        scalar => vec![(String::new(), scalar)],
    }
}

pub(super) fn escaped(name: &str) -> String {
    json_patch::jsonptr::Token::new(name).encoded().into()
}

impl SourceDocument<'_> {
    pub(crate) fn is_embedded(&self) -> bool {
        self.holder.is_some()
    }

    /// Whether this looks like Helm values: a map that is neither a manifest nor a kustomization.
    pub(crate) fn may_hold_values(&self) -> bool {
        let is_values = (self.value.is_object() || self.value.is_null())
            && self.value["kind"].is_null()
            && self.value["resources"].as_array().is_none();
        is_values
            && self
                .holder
                .as_ref()
                .is_none_or(|(_, pointer)| pointer.contains("values"))
    }

    /// The file without this document, or `None` if no other would be left.
    pub(super) fn file_without(&self) -> Option<String> {
        let mut text = self.file_text.to_owned();
        text.replace_range(self.span.clone(), "");
        Some(text).filter(|text| !documents(text).is_ok_and(|left| left.is_empty()))
    }

    /// Returns `None` if nothing changes, or the change cannot be written.
    pub(crate) fn propose(&self, change: impl FnOnce(&mut Value)) -> Option<Edits> {
        let mut new = self.value.clone();
        change(&mut new);
        if new == self.value {
            return None;
        }
        let document = &self.file_text[self.span.clone()];
        let rewritten = match &self.holder {
            None => text::rewrite(document, &self.value, &new)?,
            Some((holder, pointer)) => {
                let mut changed = holder.clone();
                let string = changed.pointer_mut(pointer)?;
                *string = text::rewrite(string.as_str()?, &self.value, &new)?.into();
                text::rewrite(document, holder, &changed)?
            }
        };
        let mut text = self.file_text.to_owned();
        text.replace_range(self.span.clone(), &rewritten);
        Some(super::edit_of(self.file, text))
    }
}
