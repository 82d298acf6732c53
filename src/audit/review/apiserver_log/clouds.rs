//! The two exports that rewrite an audit event instead of wrapping it: GKE's log entries, and the rows of AKS's tables.

use serde_json::{Value, json};

use crate::k8s::json::{Document, Node};

fn is_of_gke(object: Node<'_>) -> bool {
    object.at("protoPayload.serviceName").text() == "k8s.io"
}

fn is_of_aks(object: Node<'_>) -> bool {
    object.get("AuditId").is_present() && object.get("Stage").is_present()
}

pub(super) fn is_event(object: Node<'_>) -> bool {
    is_of_gke(object) || is_of_aks(object)
}

/// The entry in the API server's own format, as far as handsoff reads that.
pub(super) fn as_event(object: Node<'_>) -> Option<Value> {
    if is_of_gke(object) {
        Some(from_gke(object))
    } else {
        is_of_aks(object).then(|| from_aks(object))
    }
}

fn from_gke(entry: Node<'_>) -> Value {
    let payload = entry.get("protoPayload");
    let method = payload.get("methodName").text();
    // The status is gRPC's, in which 0 is success, and is left out as a default.
    let is_stored = matches!(payload.at("status.code").raw(), "0" | "null");
    let id = [entry.at("operation.id"), entry.get("insertId")]
        .into_iter()
        .find_map(Node::string);
    json!({
        "auditID": id,
        "stage": "ResponseComplete",
        "verb": method.rsplit('.').next(),
        "user": {"username": payload.at("authenticationInfo.principalEmail").text()},
        "impersonatedUser": {"username": payload.at("authenticationInfo.authoritySelector").string()},
        "sourceIPs": [payload.at("requestMetadata.callerIp").text()],
        "objectRef": gke_reference(&payload.get("resourceName").text()),
        "responseStatus": {"code": if is_stored { 200 } else { 400 }},
        "requestReceivedTimestamp": entry.get("timestamp").text(),
        "annotations": entry.get("labels").to_value(),
    })
}

/// Reads `GROUP/VERSION/[namespaces/NAMESPACE/]RESOURCE/NAME[/SUBRESOURCE]`.
fn gke_reference(path: &str) -> Value {
    let steps: Vec<_> = path.split('/').collect();
    let group = steps.first().filter(|group| **group != "core");
    let (namespace, rest) = match steps.get(2..).unwrap_or_default() {
        ["namespaces", namespace, rest @ ..] if !matches!(rest, [] | ["status" | "finalize"]) => {
            (*namespace, rest)
        }
        rest => ("", rest),
    };
    json!({"apiGroup": group, "namespace": namespace, "resource": rest.first(), "name": rest.get(1)})
}

fn from_aks(row: Node<'_>) -> Value {
    // Azure's command-line tool gives a column that holds JSON as a string.
    let column = |name| {
        let cell = row.get(name);
        let inner = cell.string().and_then(Document::parse);
        inner.as_ref().map_or(cell, Document::root).to_value()
    };
    json!({
        "auditID": row.get("AuditId").text(),
        "stage": row.get("Stage").text(),
        "requestURI": row.get("RequestUri").text(),
        "verb": row.get("Verb").text(),
        "user": column("User"),
        "impersonatedUser": column("ImpersonatedUser"),
        "sourceIPs": column("SourceIps"),
        "objectRef": column("ObjectRef"),
        "responseStatus": column("ResponseStatus"),
        "requestReceivedTimestamp": row.get("RequestReceivedTime").text(),
        "annotations": column("Annotations"),
    })
}
