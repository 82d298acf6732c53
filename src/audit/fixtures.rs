//! Decision records for the tests of several modules.

use serde_json::{Value, json};

use super::record::DecisionRecord;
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
