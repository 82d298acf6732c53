use serde_json::{Value, json};

use super::{Doubt, action};
use crate::audit::fixtures::scaled;
use crate::audit::record::DecisionRecord;
use crate::policy::{Policy, Verdict};

/// Replays the record of a scaled Deployment, after merging `patch` into it.
fn replay(policy: &str, patch: &Value) -> Result<Verdict, Doubt> {
    let mut record = json!(scaled());
    json_patch::merge(&mut record, patch);
    let record: DecisionRecord = serde_json::from_value(record).unwrap();
    action(&record, &Policy::parse(policy).unwrap())
}

#[test]
fn replay_judges_what_a_record_can_tell() {
    let operator = json!({"username": "system:serviceaccount:a:b", "class": "automation", "credential": "pod-bound"});
    let by_operator = json!({"actor": operator, "reason": "automation", "situation": "managed"});
    for (policy, patch, expected) in [
        ("{mode: deny}", json!({}), Ok(Verdict::Deny)),
        (
            "{mode: deny, rules: [{namespaces: [sh*], mode: audit}]}",
            json!({}),
            Ok(Verdict::Audit),
        ),
        (
            "{mode: deny, rules: [{managers: [argocd/shop], mode: 'off'}]}",
            json!({}),
            Ok(Verdict::Allow),
        ),
        (
            "{mode: deny, actors: {exempt: [dev]}}",
            json!({}),
            Ok(Verdict::Audit),
        ),
        (
            "{mode: deny, actors: {managers: [dev]}}",
            json!({}),
            Ok(Verdict::Allow),
        ),
        (
            "{mode: deny}",
            json!({"actor": {"class": "exempt"}, "reason": "exempt", "situation": "managed"}),
            Ok(Verdict::Deny),
        ),
        ("{mode: deny}", by_operator.clone(), Ok(Verdict::Warn)),
        (
            "{mode: deny, verdicts: {automation: deny}}",
            by_operator,
            Ok(Verdict::Deny),
        ),
        (
            "{mode: deny, verdicts: {claimed: deny}}",
            json!({"reason": "claimed"}),
            Ok(Verdict::Deny),
        ),
        (
            "{mode: deny, ignore: [{paths: [/spec/replicas]}]}",
            json!({}),
            Ok(Verdict::Audit),
        ),
        (
            "{mode: deny, operations: [{kinds: [deployments], paths: [/spec/replicas]}]}",
            json!({}),
            Ok(Verdict::Audit),
        ),
        (
            "{mode: deny, verdicts: {operation: warn}, operations: [{paths: [/spec/replicas]}]}",
            json!({}),
            Ok(Verdict::Warn),
        ),
        (
            "{mode: deny, operations: [{kinds: [StatefulSet], paths: [/spec/replicas]}]}",
            json!({}),
            Ok(Verdict::Deny),
        ),
        (
            "{mode: deny, operations: [{paths: [/spec/replicas]}]}",
            json!({"reason": "operation"}),
            Ok(Verdict::Audit),
        ),
        (
            "{mode: deny, ignore: [{paths: [/spec/paused]}]}",
            json!({}),
            Ok(Verdict::Deny),
        ),
    ] {
        assert_eq!(replay(policy, &patch), expected, "{policy}");
    }
}

#[test]
fn replay_names_its_doubt_where_the_outcome_depends_on_it() {
    let selector = "{namespaceSelector: {matchLabels: {a: b}}";
    for (policy, patch, expected) in [
        (
            format!("{{mode: deny, rules: [{selector}, mode: deny}}]}}").as_str(),
            json!({}),
            Ok(Verdict::Deny),
        ),
        (
            &format!("{{mode: deny, rules: [{selector}, mode: warn}}]}}"),
            json!({}),
            Err(Doubt::NamespaceLabels),
        ),
        (
            "{ignore: [{paths: ['select(.a) | .spec']}]}",
            json!({}),
            Err(Doubt::IgnoreRules),
        ),
        (
            "{}",
            json!({"reason": "ignored-fields"}),
            Err(Doubt::IgnoreRules),
        ),
        (
            "{rules: [{kinds: [Secret], mode: deny}]}",
            json!({"reason": "contains-managed"}),
            Err(Doubt::OtherObjects),
        ),
        (
            "{rules: [{managers: [x], mode: deny}]}",
            json!({"manager": null, "state": "shared"}),
            Err(Doubt::SeveralManagers),
        ),
        ("{}", json!({"reason": "operation"}), Err(Doubt::Operations)),
        ("{}", json!({"reason": "error"}), Err(Doubt::Error)),
    ] {
        assert_eq!(replay(policy, &patch), expected, "{policy}");
    }
}
