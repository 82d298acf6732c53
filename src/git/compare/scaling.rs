//! Scaling that leaves no trace.
//!
//! If nobody owns `spec.replicas`, as when a manifest that is applied server-side leaves it out, the API server notes no
//! owner for a write to the `scale` subresource. Only the value shows it, and it may as well be an autoscaler's.

use serde_json::Value;

use crate::fields::field::Field;
use crate::fields::managed;
use crate::k8s::json::Document;
use crate::k8s::json::Node;
use crate::k8s::object::group_of;
use crate::k8s::object::{Kind, ObjectRef};

pub(crate) const AUTOSCALER: Kind = Kind {
    group: "autoscaling",
    kind: "HorizontalPodAutoscaler",
};
pub(super) const CAUSE: &str = "it was scaled, and Kubernetes did not note by whom; --audit tells";
/// What the API server fills in.
const DEFAULT_REPLICAS: i64 = 1;

pub(crate) fn replicas() -> Field {
    Field::named(["spec", "replicas"])
}

/// Whether the workload has changed since it was created, and nobody owns its replicas.
pub(crate) fn may_be_scaled_unseen(object: &ObjectRef, metadata: Node<'_>) -> bool {
    let mut entries = managed::entries(metadata).peekable();
    object.group == "apps"
        && ["Deployment", "StatefulSet"].contains(&&*object.kind)
        && metadata.get("generation").raw() != "1"
        && entries.peek().is_some()
        && entries.all(|entry| !entry.owns(&["spec", "replicas"]))
}

pub(crate) fn is_scaled_unseen(object: &ObjectRef, live: &Value) -> bool {
    may_be_scaled_unseen(object, Document::from_value(&live["metadata"]).root())
        && live["spec"]["replicas"] != DEFAULT_REPLICAS
}

/// The workload that an autoscaler scales.
pub(crate) fn target_of(autoscaler: Node<'_>) -> ObjectRef {
    let target = autoscaler.at("spec.scaleTargetRef");
    let namespace = autoscaler.at("metadata.namespace").text();
    ObjectRef::new(
        group_of(&target.get("apiVersion").text()),
        &target.get("kind").text(),
        &namespace,
        &target.get("name").text(),
    )
}
