//! Reads audit records from JSON that a log shipper may have reformatted or added to.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Body, Record};
use crate::audit::input::export::WantedJson;
use crate::k8s::json::hash::{canonical, sha256};
use crate::k8s::json::{Fidelity, Node};

const SCHEMA_PREFIX: &str = "handsoff.dev/audit/";
const RECORD_START: &str = r#"{"schema":"handsoff.dev/audit/"#;
const ENVELOPE_START: &str = r#"{"handsoffRecord":"#;
const AMBIGUOUS: &str = "ambiguous";

pub(crate) static RECORDS: WantedJson = WantedJson {
    // An escape could spell the name too.
    may_be_in: |text| text.contains("handsoff") || text.contains("\\u"),
    is: is_record,
    beginnings: &[RECORD_START, ENVELOPE_START],
    restored: with_its_time,
};

/// Google's Cloud Logging makes a record's `time` the `timestamp` of its own entry.
fn with_its_time(entry: Node<'_>, object: Node<'_>) -> Option<String> {
    if !object.is_object() || !is_record(object) || object.get("time").is_present() {
        return None;
    }
    let time: jiff::Timestamp = entry.get("timestamp").text().parse().ok()?;
    Some(format!(
        r#"{{"time":"{time:.3}",{}"#,
        object.raw().strip_prefix('{')?
    ))
}

/// If `schema` stands twice, either one makes it a record for some reader.
fn is_record(object: Node<'_>) -> bool {
    object
        .fields()
        .any(|(name, value)| name == "schema" && value.text().starts_with(SCHEMA_PREFIX))
}

/// A hash covers what was read, and not the text. So where another reader could read something else, the text is added
/// as the field `ambiguous`. The record then fits no hash, even after an export.
pub(crate) fn untyped(object: Node<'_>) -> Map<String, Value> {
    let (Value::Object(mut record), fidelity) = object.to_value_with_fidelity() else {
        return Map::new();
    };
    if fidelity != Fidelity::Exact {
        record.insert(AMBIGUOUS.into(), object.raw().into());
    }
    record
}

pub(crate) struct Reading {
    pub record: Record,
    /// What [`Node::is_plainly_exact`] says of the text.
    pub is_plainly_exact: bool,
}

/// Gives what [`typed`] would. Most records are plain decisions, and those are read straight from the text, which takes
/// a quarter of the time.
pub(crate) fn read(object: Node<'_>) -> Option<Reading> {
    let is_plainly_exact = object.is_plainly_exact();
    let plain = is_plainly_exact.then(|| plain_decision(object)).flatten();
    Some(Reading {
        record: plain.or_else(|| typed(&untyped(object)))?,
        is_plainly_exact,
    })
}

fn plain_decision(object: Node<'_>) -> Option<Record> {
    if object.get("type").text() != "decision" {
        return None;
    }
    let text = |key| object.get(key).string().map(Cow::into_owned);
    Some(Record {
        schema: text("schema")?,
        id: text("id")?,
        time: object.get("time").text().parse().ok()?,
        cluster: object.get("cluster").to_text(),
        stream: text("stream")?,
        seq: object.get("seq").raw().parse().ok()?,
        prev: object.get("prev").to_text(),
        body: Body::Decision(serde_json::from_str(object.raw()).ok()?),
        hash: object.get("hash").to_text(),
    })
}

/// Returns `None` for a record that only a later version understands.
pub(crate) fn typed(object: &Map<String, Value>) -> Option<Record> {
    // A record's own `source` is an object. Shippers add a string of that name.
    if object.get("source").is_some_and(Value::is_string) {
        let mut own = object.clone();
        own.remove("source");
        return typed(&own);
    }
    Record::deserialize(object).ok()
}

pub(crate) fn fits_its_hash(mut object: Map<String, Value>) -> bool {
    let hash = object.remove("hash").unwrap_or_default();
    fit_to_hash(&mut object, hash.as_str().unwrap_or_default()).is_some()
}

/// Checks a record, without its `hash` field, against that hash. If it fits only without the keys that a shipper has
/// added, takes those out and returns them.
///
/// A key that means something in a record is never taken for a shipper's, since a reader would believe it. The
/// exception is `cluster`, which many add where the policy names none.
pub(crate) fn fit_to_hash(record: &mut Map<String, Value>, hash: &str) -> Option<Vec<String>> {
    let fits = |record: &Map<String, Value>| sha256(&canonical(record)) == hash;
    if fits(record) {
        return Some(Vec::new());
    }
    let Ok(Value::Object(understood)) = serde_json::to_value(typed(record)?) else {
        return None;
    };
    // Go's readers ignore the letter case of keys.
    let is_own =
        |key: &str| key == AMBIGUOUS || understood.keys().any(|own| own.eq_ignore_ascii_case(key));
    let mut own = record.clone();
    own.retain(|key, _| is_own(key));
    if !fits(&own) && (own.remove("cluster").is_none() || !fits(&own)) {
        return None;
    }
    let added = record
        .keys()
        .filter(|key| !own.contains_key(*key))
        .cloned()
        .collect();
    *record = own;
    Some(added)
}

/// Recognizes records that were already seen, because a sink may receive a record more than once.
#[derive(Default)]
pub(crate) struct Deduplicator {
    seen: HashSet<u64>,
    hasher: RandomState,
}

impl Deduplicator {
    pub(crate) fn is_new(&mut self, record: &Record) -> bool {
        let key = self.hasher.hash_one((&record.id, &record.hash));
        self.seen.insert(key)
    }
}

#[cfg(test)]
mod tests;
