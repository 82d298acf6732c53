//! The tracking annotation and the instance label.

use super::APPLICATION;
use crate::gitops::Settings;
use crate::gitops::ownership::{Claim, Inheritance};
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;

pub(crate) const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const MAX_LABEL_LENGTH: usize = 63;

pub(crate) fn claims(
    object: &ObjectRef,
    metadata: Node<'_>,
    settings: &Settings,
    claims: &mut Vec<Claim>,
) {
    let annotation = metadata.get("annotations").get(TRACKING_ID).text();
    let id = TrackingId::parse(&annotation);
    if let Some(id) = &id
        && let Some(manager) = application(id.instance)
    {
        claims.push(Claim {
            manager,
            source: "argo-tracking-id",
            copied: !id.names(object),
            inheritance: Inheritance::Never,
            recording: true,
        });
    }
    let label = metadata.get("labels").get(&settings.instance_label).text();
    // The label holds only the start of a long instance name, but the tracking id has all of it.
    let instance = match &id {
        Some(id) if !label.is_empty() && as_label(id.instance) == label => id.instance,
        _ => &label,
    };
    if let Some(manager) = application(instance) {
        claims.push(Claim {
            manager,
            source: "argo-instance-label",
            copied: false,
            inheritance: Inheritance::Always,
            recording: true,
        });
    }
}

/// The Application that deployed an object, and the object that the id was written for.
struct TrackingId<'a> {
    instance: &'a str,
    group: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> TrackingId<'a> {
    /// Reads `INSTANCE:GROUP/KIND:NAMESPACE/NAME`. The name may contain further colons.
    fn parse(id: &'a str) -> Option<Self> {
        let (instance, rest) = id.split_once(':')?;
        let (group_kind, location) = rest.split_once(':')?;
        let (group, kind) = group_kind.split_once('/')?;
        let (namespace, name) = location.split_once('/')?;
        if kind.contains('/') || name.contains('/') {
            return None;
        }
        Some(Self {
            instance,
            group,
            kind,
            namespace,
            name,
        })
    }

    fn names(&self, object: &ObjectRef) -> bool {
        // The id of a cluster-scoped object holds the Application's destination namespace, so that is not compared.
        self.group == object.group
            && self.kind == object.kind
            && self.name == object.name
            && (object.namespace.is_empty() || self.namespace == object.namespace)
    }
}

/// Reads an instance name, which is `NAME` or `NAMESPACE_NAME`.
fn application(instance: &str) -> Option<ObjectRef> {
    let (namespace, name) = instance.split_once('_').unwrap_or(("", instance));
    if name.is_empty() || name.contains('_') || instance.starts_with('_') {
        return None;
    }
    Some(APPLICATION.named(namespace, name))
}

/// Shortens an instance name as Argo CD does to make it a valid label value.
fn as_label(instance: &str) -> &str {
    match instance.get(..MAX_LABEL_LENGTH) {
        Some(start) if start.len() < instance.len() => {
            start.trim_end_matches(|last: char| !last.is_ascii_alphanumeric())
        }
        _ => instance,
    }
}
