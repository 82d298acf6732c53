//! The labels and annotations that a manager adds to a manifest when it applies it.

use serde_json::{Value, json};

use super::{APPLICATION, KINDS, Settings, argo, has_release_record, helm, kind_of};
use crate::fields::field::Field;
use crate::k8s::manifest::{reference, text_of};
use crate::k8s::object::ObjectRef;

/// Argo CD tracks by this label unless it is configured otherwise, and many charts set it themselves.
const USUAL_INSTANCE_LABEL: &str = "app.kubernetes.io/instance";

fn is_stamp_key(key: &str, manager: &ObjectRef, settings: &Settings) -> bool {
    KINDS.iter().any(|kind| kind.is_claim_key(key, settings))
        || helm::is_release_key(key)
        || key == argo::INSTALLATION_ID
        || (key == helm::MANAGED_BY && has_release_record(manager))
}

/// Whether the manager may set this field itself, whatever Git says.
pub(crate) fn is_stamp(
    field: &Field,
    value: Option<&Value>,
    manager: &ObjectRef,
    settings: &Settings,
) -> bool {
    let names: Vec<_> = field.names().collect();
    let names_application = || value.is_some_and(|value| text_of(value).ends_with(&manager.name));
    matches!(names[..], ["metadata", "labels" | "annotations", key]
        if is_stamp_key(key, manager, settings) || (key == USUAL_INSTANCE_LABEL && manager.is(APPLICATION) && names_application()))
}

/// The manifest with the stamps that `model`, another member or the live object itself, has. Returns `None` if that has none.
pub(crate) fn stamped(
    manifest: &Value,
    model: &Value,
    manager: &ObjectRef,
    settings: &Settings,
) -> Option<Value> {
    let (kind, object) = (kind_of(manager), reference(manifest));
    let mut stamped = manifest.clone();
    let mut has_claim = false;
    for map in ["labels", "annotations"] {
        let entries = model["metadata"][map].as_object().into_iter().flatten();
        for (key, value) in entries.filter(|(key, _)| is_stamp_key(key, manager, settings)) {
            has_claim |= kind.map_or(helm::is_release_key(key), |kind| {
                kind.is_claim_key(key, settings)
            });
            let value = argo::stamp_for(&object, key, text_of(value));
            json_patch::merge(&mut stamped, &json!({"metadata": {map: {key: value}}}));
        }
    }
    has_claim.then_some(stamped)
}
