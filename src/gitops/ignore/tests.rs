use serde_json::{Value, json};

use super::*;
use crate::decision::tests::Scene;
use crate::gitops::{FACT_KINDS, Fact};
use crate::k8s::json::Document;

fn of_flux(rules: &Value) -> Ignores {
    Ignores::of_selected(Document::from_value(rules).root())
}

fn of_argocd_cm(data: &Value) -> Ignores {
    let kind = FACT_KINDS
        .iter()
        .find(|kind| kind.name == Some("argocd-cm"));
    let object = Document::from_value(&json!({"data": data}));
    let Fact::Ignores(ignores) = (kind.unwrap().read)(object.root()) else {
        panic!("argocd-cm holds ignore rules");
    };
    ignores
}

#[test]
fn keys_in_argocd_cm_are_read_in_any_letter_case() {
    const KEY: &str = "resource.customizations.ignoreDifferences.apps_Deployment";
    let usual = of_argocd_cm(
        &json!({KEY: "{jsonPointers: [/a], jqPathExpressions: [.b], managedFieldsManagers: [c]}"}),
    );
    assert_eq!(usual.rules[0].patterns.len(), 2);
    let lower = "{jsonpointers: [/a], jqpathexpressions: [.b], MANAGEDFIELDSMANAGERS: [c]}";
    for data in [
        json!({KEY: lower}),
        json!({KEY: lower.replace('}', ", jsonPointers: [/loses]}")}),
        json!({"resource.customizations": format!("apps/Deployment: {{ignoredifferences: '{lower}'}}")}),
    ] {
        assert_eq!(of_argocd_cm(&data), usual, "{data}");
    }
}

#[test]
fn what_is_over_a_limit_is_dropped_and_the_limit_is_named() {
    const MEMORY: &str = "(over the limit of 32 KiB for all the rules)";
    let many = |count, rule: Value| json!(vec![rule; count]);
    let long = "a".repeat(40_000);
    for (rules, limit) in [
        (
            many(
                256,
                json!({"target": {"name": "[a-z]{1000}"}, "paths": ["/spec"]}),
            ),
            MEMORY,
        ),
        (
            many(1, json!({"target": {"name": long}, "paths": ["/spec"]})),
            MEMORY,
        ),
        (
            many(
                1,
                json!({"target": {"labelSelector": "a,".repeat(1000)}, "paths": ["/spec"]}),
            ),
            MEMORY,
        ),
        (many(1, json!({"paths": [format!("/{long}")]})), MEMORY),
        (many(1, json!({"paths": ["/".repeat(2000)]})), MEMORY),
        (
            many(1, json!({"paths": vec!["/spec/replicas"; 257]})),
            "(over the limit of 256 patterns)",
        ),
    ] {
        let ignores = of_flux(&rules);
        assert!(ignores.rules.iter().map(IgnoreRule::bytes).sum::<usize>() <= MAX_MANAGER_BYTES);
        assert!(
            ignores.unsupported[0].ends_with(limit),
            "{:?}",
            ignores.unsupported
        );
    }
}

#[test]
fn a_rule_that_is_too_large_leaves_room_for_the_next() {
    let ignores = of_flux(&json!([{"paths": [format!("/{}", "a".repeat(40_000)), "/spec"]}]));
    assert_eq!(ignores.rules[0].patterns, [Pattern::fields(&["spec"])]);
}

#[test]
fn targets_match_whole_names_and_selectors() {
    let object = ObjectRef::new("apps", "Deployment", "shop", "web-1");
    let metadata =
        Document::from_value(&json!({"labels": {"tier": "web"}, "annotations": {"note": "x"}}));
    for (target, expected) in [
        (json!({}), true),
        (
            json!({"kind": "Deployment", "version": "v1", "name": "web-1"}),
            true,
        ),
        (json!({"name": "web"}), false),
        (
            json!({"kind": "(Deployment|StatefulSet)", "name": "web-.*"}),
            true,
        ),
        (json!({"name": "eb-.|we"}), false),
        (
            json!({"labelSelector": "tier=web", "annotationSelector": "note"}),
            true,
        ),
        (json!({"labelSelector": "note"}), false),
        (json!({"annotationSelector": "tier"}), false),
    ] {
        let parsed = IgnoreTarget::selected(Document::from_value(&target).root()).unwrap();
        assert_eq!(
            parsed.matches(&object, "v1", metadata.root()),
            expected,
            "{target}"
        );
    }
}

#[test]
fn costly_targets_stop_matching_when_the_work_is_used_up() {
    let target =
        IgnoreTarget::selected(Document::from_value(&json!({"name": "[a-z]{1000}|a+"})).root())
            .unwrap();
    let object = ObjectRef::new("", "ConfigMap", "shop", &"a".repeat(250));
    let candidate = Candidate::new(&object, "v1", Node::ABSENT);
    let work = Work::default();
    let matched = (0..256).filter(|_| target.matches_within(&candidate, &work));
    assert!((1..20).contains(&matched.count()));
}

#[test]
fn an_edit_is_denied_once_its_review_has_used_up_the_work() {
    let is_denied = |blob_bytes| {
        let old = json!({"spec": {"blob": "x".repeat(blob_bytes), "size": 1}});
        let mut scene = Scene::new("a.io", "Widget", &old, &json!({"spec": {"size": 2}}));
        let mut paths = vec![r#"select(.spec.blob | contains("m1")) | .spec"#; 80];
        paths.push(".spec.size");
        scene.cluster[0]["spec"]["ignoreDifferences"] =
            json!([{"group": "a.io", "kind": "Widget", "jqPathExpressions": paths}]);
        scene
            .hear()
            .is_some_and(|heard| json!(heard.record)["action"] == "deny")
    };
    assert_eq!([50_000, 1_000_000].map(is_denied), [false, true]);
}

impl IgnoreTarget {
    pub(crate) fn matches(&self, object: &ObjectRef, version: &str, metadata: Node<'_>) -> bool {
        self.matches_within(&Candidate::new(object, version, metadata), &Work::default())
    }
}
