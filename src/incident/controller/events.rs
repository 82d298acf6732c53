//! Events on unlocks, requests and pauses, and on the namespaces that a pause freezes.

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

use super::Controller;
use crate::k8s::object::{ObjectRef, api_version};
use crate::text::{printable, shortened};

#[derive(Debug, Clone, Copy)]
pub(super) enum Severity {
    Normal,
    Warning,
}

impl Controller {
    /// An Event that cannot be made is only logged, since the resource itself says the same.
    pub(super) async fn emit(
        &self,
        object: &ObjectRef,
        uid: &str,
        severity: Severity,
        reason: &str,
        message: &str,
    ) {
        tracing::info!(%object, reason, "{message}");
        // Kubernetes keeps the Events of cluster-scoped objects in the default namespace.
        let namespace = if object.namespace.is_empty() {
            "default"
        } else {
            &object.namespace
        };
        let now = Time(jiff::Timestamp::now());
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some("handsoff-".into()),
                namespace: Some(namespace.into()),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some(api_version(
                    &object.group,
                    if object.group.is_empty() {
                        "v1"
                    } else {
                        "v1alpha1"
                    },
                )),
                kind: Some(object.kind.clone()),
                namespace: Some(object.namespace.clone()),
                name: Some(object.name.clone()),
                uid: Some(uid.into()),
                ..ObjectReference::default()
            },
            type_: Some(format!("{severity:?}")),
            reason: Some(reason.into()),
            source: Some(EventSource {
                component: Some("handsoff-controller".into()),
                host: None,
            }),
            message: Some(shortened(&printable(message), 1024)),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Event::default()
        };
        if let Err(error) = self.cluster.create_typed(&event).await {
            tracing::warn!("an Event could not be created: {error}");
        }
    }
}
