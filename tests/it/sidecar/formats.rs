//! Partial failures and repeats in each wire format, against receivers that answer as the format's specification says.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::http::{StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::losses::verify;
use super::refusals::finished_journal;
use crate::fixtures::handsoff;
use crate::testbed::guard::records;
use crate::testbed::sandbox::{Sandbox, until};
use crate::testbed::server::Server;

const FILLERS: u64 = 40;
/// The receivers object to the filler with this subject.
const UNWANTED: &str = r#""subject":"7""#;

/// Sends a journal to a receiver that keeps what `take` puts into the list, and verifies what it has kept.
fn round_trip(
    format: &str,
    path: &'static str,
    take: impl Fn(&str, &mut Vec<Value>) -> (StatusCode, Value) + Clone + Send + Sync + 'static,
) -> Value {
    let sandbox = finished_journal(FILLERS);
    let kept = Arc::new(Mutex::new(Vec::new()));
    let store = Arc::clone(&kept);
    let receive = async move |uri: Uri, body: String| {
        assert_eq!(uri.path(), path);
        let (status, answer) = take(&body, &mut store.lock());
        (status, answer.to_string())
    };
    let server = Server::start(axum::Router::new().fallback(receive), None);
    let line = format!(
        "handsoff sidecar --audit-dir audit --sink http://127.0.0.1:{}#format={format}",
        server.port
    );
    let mut sidecar = sandbox.start("sidecar", &line, &[]);
    until("the journal's end has arrived", || {
        json!(*kept.lock())
            .to_string()
            .contains(r#"\"type\":\"stop\""#)
    });
    assert!(sidecar.terminate().success());
    sandbox.write("export.json", &format!("{:#}", json!(*kept.lock())));
    verify(&sandbox, "export.json")
}

#[track_caller]
fn assert_lacks_only_the_unwanted_record(integrity: &Value) {
    assert_eq!(
        json!([
            integrity["verdict"],
            integrity["lost"],
            integrity["counts"]["gap"]
        ]),
        json!(["intact", 1, 1]),
        "{integrity:#}"
    );
}

fn is_wanted(line: &Value) -> bool {
    !line.as_str().unwrap().contains(UNWANTED)
}

#[test]
fn a_partial_success_of_otlp_is_stated_and_not_sent_again() {
    let integrity = round_trip("otlp", "/v1/logs", |body, kept| {
        let request: Value = serde_json::from_str(body).unwrap();
        let sent = request["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
            .as_array()
            .unwrap();
        let (taken, rejected): (Vec<_>, Vec<_>) = sent
            .iter()
            .cloned()
            .partition(|it| is_wanted(&it["body"]["stringValue"]));
        kept.extend(taken);
        (
            StatusCode::OK,
            json!({"partialSuccess": {"rejectedLogRecords": rejected.len().to_string()}}),
        )
    });
    assert_lacks_only_the_unwanted_record(&integrity);
    assert_eq!(integrity["repeats"], 0);
}

#[test]
fn loki_keeps_the_rest_of_a_batch_that_it_refuses() {
    assert_lacks_only_the_unwanted_record(&round_trip(
        "loki",
        "/loki/api/v1/push",
        |body, kept| {
            let request: Value = serde_json::from_str(body).unwrap();
            let entries = request["streams"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(|it| it["values"].as_array().unwrap());
            let (taken, rejected): (Vec<_>, Vec<_>) =
                entries.cloned().partition(|entry| is_wanted(&entry[1]));
            kept.extend(taken);
            (
                if rejected.is_empty() {
                    StatusCode::NO_CONTENT
                } else {
                    StatusCode::BAD_REQUEST
                },
                Value::Null,
            )
        },
    ));
}

#[test]
fn each_item_of_a_bulk_answer_counts() {
    let throttled = Arc::new(Mutex::new(BTreeSet::new()));
    let integrity = round_trip("elasticsearch", "/handsoff/_bulk", move |body, kept| {
        let mut status_of = |id: &Value, document: &Value| {
            if kept.iter().any(|hit| hit["_id"] == *id) {
                409
            } else if !is_wanted(&document["message"]) {
                400
            } else if kept.len() == 20 && throttled.lock().insert(id.to_string()) {
                429
            } else {
                kept.push(json!({"_id": id, "_source": document}));
                201
            }
        };
        let lines = records(body);
        let statuses: Vec<_> = lines
            .chunks(2)
            .map(|pair| status_of(&pair[0]["create"]["_id"], &pair[1]))
            .collect();
        let items: Value = statuses
            .iter()
            .map(|status| json!({"create": {"status": status}}))
            .collect();
        (
            StatusCode::OK,
            json!({"errors": statuses.iter().any(|status| *status != 201), "items": items}),
        )
    });
    assert_lacks_only_the_unwanted_record(&integrity);
    assert_eq!(integrity["repeats"], 0);
}

#[test]
fn splunk_keeps_the_events_before_an_invalid_one() {
    assert_lacks_only_the_unwanted_record(&round_trip(
        "splunk",
        "/services/collector/event",
        |body, kept| {
            for (number, event) in records(body).iter().enumerate() {
                if !is_wanted(&event["event"]) {
                    return (
                        StatusCode::BAD_REQUEST,
                        json!({"code": 6, "invalid-event-number": number}),
                    );
                }
                kept.push(json!({"result": {"_raw": event["event"]}}));
            }
            (StatusCode::OK, json!({"code": 0}))
        },
    ));
}

#[test]
fn an_envelope_survives_an_agent_that_overwrites_time_and_stream() {
    for (format, expected) in [("envelope", "not proven"), ("ndjson", "tampered")] {
        let sandbox: Sandbox = finished_journal(3);
        let mut sidecar = sandbox.start(
            "sidecar",
            &format!("handsoff sidecar --audit-dir audit --stdout-format {format}"),
            &[],
        );
        until("it has printed the journal", || {
            sandbox.read("sidecar.out").contains("stop")
        });
        assert!(sidecar.terminate().success());
        let mut shipped = records(&sandbox.read("sidecar.out"));
        for line in &mut shipped {
            json_patch::merge(
                line,
                &json!({"time": "2027-01-05T09:30:00Z", "stream": "stdout"}),
            );
        }
        sandbox.write("shipped.json", &json!(shipped).to_string());
        let said = handsoff(&sandbox, "handsoff audit verify shipped.json").stdout;
        assert!(said.to_lowercase().starts_with(expected), "{said}");
        assert_eq!(
            said.contains("--stdout-format envelope"),
            expected == "tampered"
        );
    }
}
