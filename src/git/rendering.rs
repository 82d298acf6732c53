//! The objects that a manager would apply.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::fields::unknown::Unknown;
use crate::k8s::api_resources::{Catalog, Scope};
use crate::k8s::manifest::{as_stored, reference};
use crate::k8s::object::{ObjectRef, SECRET};

/// How SOPS begins a value.
pub(super) const ENCRYPTED: &str = "ENC[";

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Rendering {
    /// Generated names lack their hashes here, so that a changed literal does not count as a change to all that uses it.
    objects: BTreeMap<ObjectRef, Value>,
    /// The objects that this has altered, as they were rendered.
    originals: BTreeMap<ObjectRef, Value>,
    /// The objects that SOPS has sealed. A change to any part of one breaks its checksum.
    encrypted: BTreeSet<ObjectRef>,
    /// Why the manager may have rendered something else. It is then believed only beside an exact record.
    pub doubt: Option<&'static str>,
}

/// The name of a generated ConfigMap or Secret, without the hash of its content.
fn without_hash(object: &ObjectRef) -> Option<&str> {
    let (stem, hash) = object.name.rsplit_once('-')?;
    let is_hash = hash.len() == 10 && hash.chars().all(|c| "2456789bcdfghkmt".contains(c));
    (is_hash && ["ConfigMap", "Secret"].contains(&&*object.kind)).then_some(stem)
}

fn rename(value: &mut Value, names: &BTreeMap<String, String>) {
    match value {
        Value::String(text) => {
            if let Some(stem) = names.get(text) {
                text.clone_from(stem);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, names)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rename(field, names)),
        _ => {}
    }
}

fn mark_encrypted(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(ENCRYPTED) => *text = Unknown::Encrypted.mark(),
        Value::Array(items) => items.iter_mut().for_each(mark_encrypted),
        Value::Object(fields) => fields.values_mut().for_each(mark_encrypted),
        _ => {}
    }
}

/// A Secret's base64 would hide a mark, or ciphertext.
fn surface_marks(secret: &mut Value) {
    for value in secret
        .get_mut("data")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|data| data.values_mut())
    {
        let bytes = BASE64_STANDARD
            .decode(value.as_str().unwrap_or_default())
            .unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        if let Some(unknown) =
            Unknown::in_text(&text).or(text.contains(ENCRYPTED).then_some(Unknown::Encrypted))
        {
            *value = unknown.mark().into();
        }
    }
}

impl Rendering {
    /// `namespace` is for the manifests that name none.
    pub(crate) fn new(manifests: Vec<Value>, namespace: &str, catalog: &Catalog) -> Self {
        let mut encrypted = BTreeSet::new();
        let stored = |manifest| {
            let mut object = as_stored(manifest);
            let own = reference(&object);
            match catalog.find(&own.group, &own.kind).map(|api| api.scope) {
                Some(Scope::Cluster) => json_patch::merge(
                    &mut object["metadata"],
                    &serde_json::json!({"namespace": null}),
                ),
                _ if own.namespace.is_empty() && !namespace.is_empty() => {
                    object["metadata"]["namespace"] = namespace.into();
                }
                _ => {}
            }
            if object
                .as_object_mut()
                .and_then(|fields| fields.remove("sops"))
                .is_some()
            {
                encrypted.insert(reference(&object));
            }
            mark_encrypted(&mut object);
            if own.is(SECRET) {
                surface_marks(&mut object);
            }
            object
        };
        let objects = manifests.into_iter().map(stored).collect();
        Self {
            encrypted,
            ..Self::of_stored(objects)
        }
    }

    fn of_stored(objects: Vec<Value>) -> Self {
        let stems = objects
            .iter()
            .map(reference)
            .filter_map(|object| Some((object.name.clone(), without_hash(&object)?.to_owned())));
        let stems = stems.collect();
        let mut rendering = Self::default();
        for original in objects {
            let mut object = original.clone();
            rename(&mut object, &stems);
            if object != original {
                rendering.originals.insert(reference(&object), original);
            }
            rendering.objects.insert(reference(&object), object);
        }
        rendering
    }

    /// This rendering, with a mark wherever an object that `other` has too differs there.
    pub(crate) fn marked_where_both_have(&self, other: &Self, unknown: Unknown) -> Self {
        let marked = |(key, object): (&ObjectRef, &Value)| {
            let mut object = self.originals.get(key).unwrap_or(object).clone();
            let name = object["metadata"]["name"].clone();
            if let Some(other) = other.as_applied(key) {
                unknown.mark_differences(&mut object, other);
            }
            object["metadata"]["name"] = name;
            object
        };
        Self {
            encrypted: self.encrypted.clone(),
            doubt: self.doubt,
            ..Self::of_stored(self.objects.iter().map(marked).collect())
        }
    }

    /// A manifest of a kind that is not installed may lack its namespace, or have one that it cannot have.
    pub(super) fn key_of(&self, object: &ObjectRef) -> Option<&ObjectRef> {
        let name = without_hash(object).unwrap_or(&object.name);
        let key_in = |namespace| {
            self.objects.get_key_value(&ObjectRef::new(
                &object.group,
                &object.kind,
                namespace,
                name,
            ))
        };
        key_in(&object.namespace)
            .or_else(|| key_in(""))
            .map(|(key, _)| key)
    }

    pub(crate) fn get(&self, object: &ObjectRef) -> Option<&Value> {
        self.objects.get(self.key_of(object)?)
    }

    pub(crate) fn as_applied(&self, object: &ObjectRef) -> Option<&Value> {
        let key = self.key_of(object)?;
        self.originals.get(key).or(self.objects.get(key))
    }

    pub(crate) fn is_encrypted(&self, object: &ObjectRef) -> bool {
        self.key_of(object)
            .is_some_and(|key| self.encrypted.contains(key))
    }

    /// The objects without the hashes in generated names.
    pub(super) fn objects(&self) -> &BTreeMap<ObjectRef, Value> {
        &self.objects
    }

    /// The manifests as they would be applied.
    pub(crate) fn manifests(&self) -> impl Iterator<Item = &Value> {
        self.objects
            .iter()
            .map(|(key, object)| self.originals.get(key).unwrap_or(object))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_form_of_ciphertext_passes_for_a_value() {
        let sealed = "ENC[AES256_GCM,data:abc,type:str]";
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "sops": {"mac": sealed},
            "stringData": {"a": sealed, "plain": "x"}, "data": {"b": sealed, "c": BASE64_STANDARD.encode(sealed)},
        });
        let rendering = Rendering::new(vec![secret], "shop", &Catalog::well_known());
        let (object, mark) = (SECRET.named("shop", "db"), Unknown::Encrypted.mark());
        assert_eq!(
            rendering.get(&object).unwrap()["data"],
            json!({"a": mark, "b": mark, "c": mark, "plain": "eA=="})
        );
        assert!(
            rendering.is_encrypted(&object) && rendering.get(&object).unwrap()["sops"].is_null()
        );
    }
}
