//! The formats in which receivers take records, and what their answers mean.
//!
//! Every format carries the record's own line as one string, so that no receiver can change what the hash covers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::k8s::json::{Document, Node};

/// The only key of an envelope. No log agent gives it a meaning.
const ENVELOPE_KEY: &str = "handsoffRecord";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WireFormat {
    Ndjson,
    Otlp,
    Loki,
    #[serde(alias = "opensearch")]
    Elasticsearch,
    Splunk,
}

/// What a receiver's answer says about a batch. No text quotes the answer, which may quote a record.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Receipt {
    Taken,
    /// It kept all but this many records, does not say which, and must not be sent the batch again.
    Dropped(u64),
    /// It objects to the batch's size or content, and may take a part of it.
    Refused(String),
    Unavailable(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Delivery,
    /// A recent record is sent out of turn, to see whether the receiver takes any.
    Probe,
}

impl Purpose {
    /// Loki refuses an entry that is far behind the newest one with the same labels. So each hash chain is filed apart, and a
    /// backlog loses nothing to another replica or to a probe.
    fn chain(self, stream: String) -> String {
        if self == Self::Probe {
            stream + "-probe"
        } else {
            stream
        }
    }
}

/// A line of the journal, with the fields that receivers index.
#[derive(Deserialize)]
struct Line<'a> {
    id: String,
    time: Timestamp,
    #[serde(default)]
    cluster: String,
    stream: String,
    #[serde(rename = "type")]
    kind: String,
    action: Option<String>,
    #[serde(skip)]
    text: &'a str,
}

fn texts(batch: &[u8]) -> impl Iterator<Item = &str> {
    let lines = batch
        .split(|&byte| byte == b'\n')
        .filter(|line| !line.is_empty());
    lines.filter_map(|line| str::from_utf8(line).ok())
}

/// A line that is no record has no time or id to be filed under, and is left out.
fn records(batch: &[u8]) -> impl Iterator<Item = Line<'_>> {
    texts(batch).filter_map(|text| {
        Some(Line {
            text,
            ..serde_json::from_str(text).ok()?
        })
    })
}

fn ndjson(documents: impl Iterator<Item = Value>) -> Vec<u8> {
    documents
        .flat_map(|document| format!("{document}\n").into_bytes())
        .collect()
}

/// For standard output, where an agent that parses JSON may overwrite a record's `time` or `stream`.
pub(crate) fn in_envelopes(batch: &[u8]) -> Vec<u8> {
    ndjson(texts(batch).map(|text| json!({ENVELOPE_KEY: text})))
}

impl WireFormat {
    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Ndjson | Self::Elasticsearch => "application/x-ndjson",
            Self::Otlp | Self::Loki | Self::Splunk => "application/json",
        }
    }

    /// The path to post to, given the one in the sink's URL.
    pub(crate) fn path(self, given: &str) -> &str {
        match (self, given) {
            (Self::Otlp, "/") => "/v1/logs",
            (Self::Loki, "/") => "/loki/api/v1/push",
            (Self::Elasticsearch, "/" | "/_bulk") => "/handsoff/_bulk",
            (Self::Splunk, "/") => "/services/collector/event",
            _ => given,
        }
    }

    pub(crate) fn encode(self, batch: &[u8], purpose: Purpose) -> Vec<u8> {
        match self {
            Self::Ndjson => batch.into(),
            Self::Otlp => otlp_request(batch, purpose).to_string().into(),
            Self::Loki => loki_request(batch, purpose).to_string().into(),
            Self::Elasticsearch => ndjson(records(batch).flat_map(|line| bulk_lines(&line))),
            Self::Splunk => ndjson(records(batch).map(|line| splunk_event(&line))),
        }
    }

    pub(crate) fn receipt(self, status: u16, body: &str) -> Receipt {
        let document = Document::parse(body).unwrap_or_default();
        let answer = document.root();
        let answered = || format!("it answered {status}");
        let is_empty = body.trim().is_empty();
        let is_acknowledgement = match self {
            Self::Splunk => answer.get("code").raw().parse::<u32>().is_ok(),
            Self::Otlp => {
                is_empty
                    || (answer.is_object()
                        && answer.fields().all(|(name, _)| name == "partialSuccess"))
            }
            Self::Loki => is_empty,
            Self::Ndjson | Self::Elasticsearch => !is_a_page(body),
        };
        match (self, status) {
            (_, 200..300) if !is_acknowledgement => Receipt::Unavailable(format!(
                "{}, but not as such a receiver does; is a proxy or a login page in between?",
                answered()
            )),
            (Self::Splunk, _) if number(answer.get("code")) > 0 => {
                splunk_error(status, number(answer.get("code")))
            }
            // Loki answers 260 for records that it drops because the tenant is blocked.
            (Self::Loki, 205..) if status < 300 => Receipt::Unavailable(answered()),
            (Self::Elasticsearch, 200..300) => bulk_receipt(answer),
            (Self::Otlp, 200..300) => {
                match number(answer.at("partialSuccess.rejectedLogRecords")) {
                    0 => Receipt::Taken,
                    rejected => Receipt::Dropped(rejected),
                }
            }
            (_, 200..300) => Receipt::Taken,
            (_, 400 | 413 | 422) => Receipt::Refused(answered()),
            _ => Receipt::Unavailable(answered()),
        }
    }
}

/// A proxy that wants a login answers so, with the status 200.
pub(super) fn is_a_page(body: &str) -> bool {
    body.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n'])
        .starts_with('<')
}

/// OTLP writes large integers as strings.
fn number(node: Node<'_>) -> u64 {
    node.raw().trim_matches('"').parse().unwrap_or(0)
}

fn otlp_attributes<const N: usize>(pairs: [(&str, &str); N]) -> Value {
    let given = pairs.into_iter().filter(|(_, text)| !text.is_empty());
    given
        .map(|(key, text)| json!({"key": key, "value": {"stringValue": text}}))
        .collect()
}

fn otlp_request(batch: &[u8], purpose: Purpose) -> Value {
    const INFO: u8 = 9;
    let mut by_resource: BTreeMap<(String, String), Vec<Value>> = BTreeMap::new();
    for line in records(batch) {
        let attributes = otlp_attributes([
            ("log.record.uid", &line.id),
            ("handsoff.type", &line.kind),
            (
                "handsoff.action",
                line.action.as_deref().unwrap_or_default(),
            ),
        ]);
        by_resource
            .entry((line.cluster, purpose.chain(line.stream)))
            .or_default()
            .push(json!({
                "timeUnixNano": line.time.as_nanosecond().to_string(),
                "severityNumber": INFO,
                "attributes": attributes,
                "body": {"stringValue": line.text},
            }));
    }
    let resources = by_resource.into_iter().map(|((cluster, chain), records)| {
        json!({
            "resource": {"attributes": otlp_attributes([("service.name", "handsoff"), ("service.instance.id", &chain), ("k8s.cluster.name", &cluster)])},
            "scopeLogs": [{"scope": {"name": "handsoff"}, "logRecords": records}],
        })
    });
    json!({"resourceLogs": resources.collect::<Value>()})
}

fn loki_request(batch: &[u8], purpose: Purpose) -> Value {
    let mut by_labels: BTreeMap<(String, String), Vec<Value>> = BTreeMap::new();
    for line in records(batch) {
        let entry = json!([line.time.as_nanosecond().to_string(), line.text]);
        by_labels
            .entry((line.cluster, purpose.chain(line.stream)))
            .or_default()
            .push(entry);
    }
    let streams = by_labels.into_iter().map(|((cluster, chain), values)| {
        let mut labels = json!({"service_name": "handsoff", "chain": chain});
        if !cluster.is_empty() {
            labels["cluster"] = cluster.into();
        }
        json!({"stream": labels, "values": values})
    });
    json!({"streams": streams.collect::<Value>()})
}

/// `create` with the record's id stores a repeated record once, and is the only action that a data stream takes.
fn bulk_lines(line: &Line<'_>) -> [Value; 2] {
    let facts = json!({"cluster": line.cluster, "type": line.kind, "action": line.action});
    [
        json!({"create": {"_id": line.id}}),
        json!({"@timestamp": format!("{:.3}", line.time), "message": line.text, "handsoff": facts}),
    ]
}

/// A bulk request succeeds as a whole even if none of its items does.
fn bulk_receipt(answer: Node<'_>) -> Receipt {
    const ALREADY_STORED: u64 = 409;
    if answer.get("errors").is_false() {
        return Receipt::Taken;
    }
    let statuses: Vec<_> = answer
        .get("items")
        .items()
        .map(|item| number(item.at("create.status")))
        .collect();
    if statuses.is_empty() {
        return Receipt::Unavailable(
            "its answer is not that of the bulk API; the path must end in /_bulk".into(),
        );
    }
    let failed = statuses
        .into_iter()
        .filter(|status| !matches!(*status, 200..300 | ALREADY_STORED));
    match failed.max_by_key(|status| *status != 400) {
        None => Receipt::Taken,
        Some(400) => Receipt::Refused("it answered 400 for a record".into()),
        Some(status) => Receipt::Unavailable(format!("it answered {status} for a record")),
    }
}

fn splunk_event(line: &Line<'_>) -> Value {
    json!({
        "time": line.time.as_duration().as_secs_f64(),
        "source": "handsoff",
        "sourcetype": "handsoff:audit",
        "event": line.text,
    })
}

/// Splunk also answers 400 for mistakes in the token's setup, which no smaller batch would cure.
fn splunk_error(status: u16, code: u64) -> Receipt {
    let answered = format!("it answered {status} with code {code}");
    match code {
        5 | 6 | 12 | 13 | 15 | 27 if matches!(status, 400 | 413) => Receipt::Refused(answered),
        7 => Receipt::Unavailable(format!("{answered}: the token may not write to its index")),
        10 | 11 => Receipt::Unavailable(format!(
            "{answered}: switch the token's indexer acknowledgement off"
        )),
        // Its queue is nearly full, but the batch is in it.
        _ if status == 200 && matches!(code, 24 | 25) => Receipt::Taken,
        _ => Receipt::Unavailable(answered),
    }
}

#[cfg(test)]
mod tests {
    use super::WireFormat::{Elasticsearch, Loki, Ndjson, Otlp, Splunk};
    use super::*;

    #[test]
    fn only_the_receivers_own_answer_is_a_delivery() {
        use WireFormat::{Elasticsearch, Loki, Ndjson, Otlp, Splunk};
        let page = "\n<!DOCTYPE html><title>Sign in</title>";
        let foreign = [Ndjson, Otlp, Loki, Elasticsearch, Splunk].map(|format| (format, 200, page));
        let others = [
            (Splunk, 200, ""),
            (Splunk, 200, r#"{"code":"UNAUTHORIZED"}"#),
            (Splunk, 429, r#"{"code":27}"#),
            (Otlp, 200, r#"{"login":"/sso"}"#),
            (Loki, 200, "Sign in"),
        ];
        for (format, status, body) in foreign.into_iter().chain(others) {
            assert!(
                matches!(format.receipt(status, body), Receipt::Unavailable(_)),
                "{format:?} {body}"
            );
        }
    }

    #[test]
    fn each_chain_and_each_probe_is_filed_apart() {
        let line =
            br#"{"id":"1","time":"2027-01-01T00:00:00Z","stream":"replica-a","type":"start"}"#;
        for (format, pointer) in [
            (WireFormat::Loki, "/streams/0/stream/chain"),
            (
                WireFormat::Otlp,
                "/resourceLogs/0/resource/attributes/1/value/stringValue",
            ),
        ] {
            for (purpose, expected) in [
                (Purpose::Delivery, "replica-a"),
                (Purpose::Probe, "replica-a-probe"),
            ] {
                let request: Value = serde_json::from_slice(&format.encode(line, purpose)).unwrap();
                assert_eq!(request.pointer(pointer).unwrap(), expected);
            }
        }
    }

    #[test]
    fn each_answer_means_what_its_receiver_says() {
        let items = |statuses: &[u16]| {
            let items: Value = statuses
                .iter()
                .map(|status| json!({"create": {"status": status}}))
                .collect();
            json!({"errors": true, "items": items}).to_string()
        };
        for (format, status, body, expected) in [
            (Ndjson, 204, "", "Taken"),
            (Ndjson, 413, "", "Refused"),
            (Ndjson, 404, "", "Unavailable"),
            (Otlp, 200, r#"{"partialSuccess":{}}"#, "Taken"),
            (
                Otlp,
                200,
                r#"{"partialSuccess":{"errorMessage":"a warning"}}"#,
                "Taken",
            ),
            (
                Otlp,
                200,
                r#"{"partialSuccess":{"rejectedLogRecords":"2"}}"#,
                "Dropped(2)",
            ),
            (
                Otlp,
                200,
                r#"{"partialSuccess":{"rejectedLogRecords":3}}"#,
                "Dropped(3)",
            ),
            (Otlp, 400, r#"{"code":3}"#, "Refused"),
            (Otlp, 503, "", "Unavailable"),
            (Loki, 204, "", "Taken"),
            (Loki, 260, "", "Unavailable"),
            (Loki, 400, "entry too far behind", "Refused"),
            (Loki, 429, "", "Unavailable"),
            (Elasticsearch, 200, r#"{"errors":false}"#, "Taken"),
            (Elasticsearch, 200, &items(&[201, 409]), "Taken"),
            (Elasticsearch, 200, &items(&[201, 400]), "Refused"),
            (Elasticsearch, 200, &items(&[400, 429, 400]), "Unavailable"),
            (Elasticsearch, 200, "<html>Sign in</html>", "Unavailable"),
            (Splunk, 200, r#"{"text":"Success","code":0}"#, "Taken"),
            (
                Splunk,
                400,
                r#"{"code":6,"invalid-event-number":1}"#,
                "Refused",
            ),
            (Splunk, 400, r#"{"code":7}"#, "Unavailable"),
            (Splunk, 503, r#"{"code":9}"#, "Unavailable"),
            (Splunk, 413, "<html>", "Refused"),
        ] {
            let receipt = format!("{:?}", format.receipt(status, body));
            assert!(
                receipt.starts_with(expected),
                "{format:?} {status} {body}: {receipt}"
            );
        }
    }
}
