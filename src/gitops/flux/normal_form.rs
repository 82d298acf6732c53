//! What a Kustomization adds to a manifest of a built-in kind, and so owns although Git lacks it.
//!
//! Flux reads such a manifest into its Go type and writes it out again. That spells out each struct that is no pointer.

use serde_json::{Value, json};

use crate::k8s::manifest::reference;
use crate::k8s::object::is_built_in;

fn set_default(map: &mut Value, name: &str, value: Value) {
    if let Some(fields) = map.as_object_mut() {
        fields.entry(name).or_insert(value);
    }
}

fn items_at<'a>(value: &'a mut Value, name: &str) -> impl Iterator<Item = &'a mut Value> {
    let list = value.get_mut(name).and_then(Value::as_array_mut);
    list.into_iter().flatten()
}

fn name_protocols(holder: &mut Value) {
    for port in items_at(holder, "ports") {
        set_default(port, "protocol", "TCP".into());
    }
}

pub(super) fn fill_in(manifest: &mut Value) {
    let object = reference(manifest);
    let Some(spec) = manifest
        .get_mut("spec")
        .filter(|_| is_built_in(&object.group))
    else {
        return;
    };
    match &*object.kind {
        "Deployment" => set_default(spec, "strategy", json!({})),
        "StatefulSet" | "DaemonSet" => set_default(spec, "updateStrategy", json!({})),
        "Service" => {
            name_protocols(spec);
            items_at(spec, "ports").for_each(|port| set_default(port, "targetPort", 0.into()));
        }
        _ => {}
    }
    let path = match &*object.kind {
        "Pod" => "",
        "CronJob" => "/jobTemplate/spec/template/spec",
        _ => "/template/spec",
    };
    if let Some(pod) = spec.pointer_mut(path) {
        for list in ["containers", "initContainers"] {
            for container in items_at(pod, list) {
                set_default(container, "resources", json!({}));
                name_protocols(container);
            }
        }
    }
}
