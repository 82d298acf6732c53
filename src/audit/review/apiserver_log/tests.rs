use serde_json::{Value, json};

use super::*;
use crate::audit::input::export::Unwrapper;

const TIME: &str = "2027-01-05T09:30:00.123Z";

fn read(text: &str) -> ApiAudit {
    let mut audit = ApiAudit::default();
    let mut unwrapper = Unwrapper::new(&EVENTS);
    for line in text.split_inclusive('\n') {
        unwrapper
            .add_line(line, &mut |found| audit.add_found(&found))
            .unwrap();
    }
    audit
}

/// One write that failed open, in each shape that an export has.
fn exports() -> Vec<Value> {
    let annotations =
        json!({format!("{FAILED_OPEN}round_0_index_0"): WEBHOOK, format!("{WEBHOOK}/id"): "r"});
    let event = json!({
        "auditID": "a", "stage": "ResponseComplete", "requestURI": "/", "verb": "patch", "user": {"username": "dev"},
        "sourceIPs": ["127.0.0.1"], "responseStatus": {"code": 200}, "requestReceivedTimestamp": TIME,
        "objectRef": {"apiGroup": "apps", "resource": "deployments", "namespace": "shop", "name": "web"},
        "annotations": annotations,
    });
    let aks_row = |cell: fn(&Value) -> Value| {
        json!([{
            "AuditId": "a", "Stage": "ResponseComplete", "RequestUri": "/", "Verb": "patch", "RequestReceivedTime": TIME,
            "User": cell(&event["user"]), "SourceIps": cell(&event["sourceIPs"]), "ObjectRef": cell(&event["objectRef"]),
            "ResponseStatus": cell(&event["responseStatus"]), "Annotations": cell(&annotations),
        }])
    };
    let gke = json!([{
        "insertId": "a", "timestamp": TIME, "labels": annotations,
        "protoPayload": {
            "serviceName": "k8s.io", "methodName": "io.k8s.apps.v1.deployments.scale.patch", "status": {},
            "resourceName": "apps/v1/namespaces/shop/deployments/web/scale",
            "authenticationInfo": {"principalEmail": "dev"}, "requestMetadata": {"callerIp": "127.0.0.1"},
        },
    }]);
    vec![
        json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "items": [event, event]}),
        json!({"events": [{"logStreamName": "kube-apiserver-audit-1", "message": event.to_string()}]}),
        json!({"results": [[{"field": "@message", "value": event.to_string()}]]}),
        json!({"records": [{"category": "kube-audit", "properties": {"log": event.to_string()}}]}),
        aks_row(Value::clone),
        aks_row(|cell| cell.to_string().into()),
        gke,
        event,
    ]
}

#[test]
fn every_export_gives_the_write_that_failed_open() {
    let expected = json!([{
        "type": "failed-open", "time": TIME, "username": "dev", "verb": "patch",
        "object": {"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web"},
        "apiAudit": {"auditId": "a", "sourceAddress": "127.0.0.1", "stored": true},
    }]);
    for export in exports() {
        for text in [format!("{export}"), format!("{export:#}")] {
            let audit = read(&text);
            assert_eq!(json!(audit.failed_open), expected, "{text}");
            assert!(audit.by_record["r"].stored, "{text}");
        }
    }
}

#[test]
fn a_gke_entry_with_an_error_was_not_stored() {
    let text = exports()[6]
        .to_string()
        .replace(r#""status":{}"#, r#""status":{"code":7}"#);
    assert!(read(&text).was_not_stored("r"));
}
