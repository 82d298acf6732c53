//! Replays the reviews and the statuses that real Flux controllers sent. `tests/it/real_flux` records them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::tests::Scene;
use crate::policy::Verdict;

const RECORDINGS: [&str; 4] = [
    include_str!("../../tests/fixtures/flux/kustomization.jsonl"),
    include_str!("../../tests/fixtures/flux/lockdown.jsonl"),
    include_str!("../../tests/fixtures/flux/helm-release.jsonl"),
    include_str!("../../tests/fixtures/flux/operator.jsonl"),
];

#[test]
fn what_real_flux_sent_gets_the_answers_that_it_got() {
    for recording in RECORDINGS {
        let mut scene = Scene::scaled();
        let mut stored = BTreeMap::new();
        let mut reviews = 0;
        for line in recording.lines() {
            let line: Value = serde_json::from_str(line).unwrap();
            if let Some(policy) = line["policy"].as_str() {
                scene.policy = policy.to_owned().leak();
            } else if let Some(manager) = line.get("stored") {
                let name = json!([
                    manager["kind"],
                    manager["metadata"]["namespace"],
                    manager["metadata"]["name"]
                ]);
                stored.insert(name.to_string(), manager.clone());
            } else {
                scene.cluster = stored.values().cloned().collect();
                scene.request = line["request"].clone();
                let answer = match scene.hear().map(|heard| heard.record.action) {
                    Some(Verdict::Deny) => "deny",
                    Some(Verdict::Warn) => "warn",
                    _ => "allow",
                };
                assert_eq!(answer, line["answer"], "{:#}", line["request"]);
                reviews += 1;
            }
        }
        assert!(reviews > 10);
    }
}
