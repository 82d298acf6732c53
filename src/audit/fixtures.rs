//! Decision records for the tests of several modules.

use serde_json::Map;
use serde_json::{Value, json};

use super::input::export::{FoundJson, Unwrapper};
use super::record::DecisionRecord;
use super::record::parse::{RECORDS, untyped};
use crate::decision::tests::Scene;

pub(super) fn decision(old: &Value, change: &Value) -> DecisionRecord {
    let mut scene = Scene::new("apps", "Deployment", old, change);
    scene.policy = "audit: {values: all}";
    scene.hear().unwrap().record
}

pub(super) fn scaled() -> DecisionRecord {
    decision(
        &json!({"spec": {"replicas": 2}}),
        &json!({"spec": {"replicas": 5}}),
    )
}

pub(crate) enum Find {
    /// The record as untyped JSON, because its hash also covers fields that this version does not know.
    Record(Map<String, Value>),
    /// Text that begins like a record but is incomplete, such as the line that a killed sidecar was writing.
    Damaged,
}

/// Calls `each` for every record in the line. Text before a record, such as the prefix of `kubectl logs`, is skipped.
pub(crate) fn find(line: &str, mut each: impl FnMut(Find)) {
    let mut each = |found: FoundJson<'_>| {
        each(match found {
            FoundJson::Object(record) => Find::Record(untyped(record)),
            FoundJson::Damaged => Find::Damaged,
        });
    };
    let mut unwrapper = Unwrapper::new(&RECORDS);
    unwrapper.search_text(line, 0, &mut each);
    unwrapper.finish(&mut each);
}
