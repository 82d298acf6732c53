//! Manifests as people and tools write them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::json::transcode::JsonText;
use super::object::{ObjectRef, group_of};
use super::yaml::{self, YamlError};

/// Like the managers, this goes by the extension in lower case only.
pub(crate) fn is_yaml_file(name: &str) -> bool {
    matches!(name.rsplit_once('.'), Some((_, "yaml" | "yml")))
}

pub(crate) fn is_manifest_file(name: &str) -> bool {
    is_yaml_file(name) || matches!(name.rsplit_once('.'), Some((_, "json")))
}

/// The documents of a YAML or JSON text.
pub fn documents(text: &str) -> Result<Vec<Value>, YamlError> {
    let documents = yaml::manifest_documents::<JsonText>(text)?;
    Ok(documents.into_iter().map(JsonText::into_value).collect())
}

/// The objects of a YAML or JSON text, with lists unpacked. Anything else in it is passed over.
pub(crate) fn objects(text: &str) -> Result<Vec<Value>, YamlError> {
    let unpacked = documents(text)?.into_iter().flat_map(|mut document| {
        match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) if text_of(&document["kind"]).ends_with("List") => items,
            Some(other) => {
                document["items"] = other;
                vec![document]
            }
            None => vec![document],
        }
    });
    Ok(unpacked
        .filter(|object| object["kind"].is_string() && object["metadata"]["name"].is_string())
        .collect())
}

/// The text of a string, and nothing for any other value.
pub(crate) fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a list, and none for any other value.
pub(crate) fn items_of(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn reference(object: &Value) -> ObjectRef {
    let [namespace, name] = ["namespace", "name"].map(|field| text_of(&object["metadata"][field]));
    ObjectRef::new(
        group_of(text_of(&object["apiVersion"])),
        text_of(&object["kind"]),
        namespace,
        name,
    )
}

/// Moves a Secret's `stringData` to `data`, as the API server does.
pub(crate) fn as_stored(mut manifest: Value) -> Value {
    if manifest["kind"] == "Secret"
        && let Some(Value::Object(texts)) = manifest
            .as_object_mut()
            .and_then(|fields| fields.remove("stringData"))
    {
        let data: Value = texts
            .iter()
            .map(|(key, text)| (key, BASE64_STANDARD.encode(text_of(text))))
            .collect();
        json_patch::merge(&mut manifest, &serde_json::json!({"data": data}));
    }
    manifest
}
