use serde_json::{Value, json};

use crate::decision::tests::Scene;
use crate::k8s::object::LAST_APPLIED;

fn assert_says(scene: &Scene, forecast: &str) {
    let warning = &scene.hear().unwrap().warnings[0];
    assert!(warning.contains(forecast), "{warning} lacks {forecast}");
}

fn applied_client_side(api_version: &str, spec: &Value, change: &Value) -> Scene {
    let manifest = json!({"apiVersion": api_version, "spec": spec}).to_string();
    let old = json!({"metadata": {"annotations": {LAST_APPLIED: manifest}}, "spec": spec});
    Scene::new("apps", "Deployment", &old, &json!({"spec": change}))
}

#[test]
fn the_forecast_follows_the_managers_settings_and_state() {
    let scaled = Scene::scaled;
    let added = || Scene::deployment(&json!({"spec": {"minReadySeconds": 5}}));
    let drift = json!({"interval": "5m", "driftDetection": {"mode": "enabled"}});
    for (scene, forecast) in [
        (
            scaled().manager(&json!({"spec": {"syncPolicy": {"automated": {"enabled": false}}}})),
            "the next sync will undo this edit",
        ),
        (
            scaled().manager(&json!({"status": {"sync": {"status": "Unknown"}}})),
            "will undo this edit once it recovers",
        ),
        (
            scaled().manager(
                &json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "T"}}}),
            ),
            "stays until it is resumed",
        ),
        (
            scaled().asked(&json!({"operation": "DELETE", "object": null})),
            "self-heal will recreate it",
        ),
        (added(), "Argo CD will never notice this edit"),
        (
            added().asked(&json!({"object": {"spec": {"replicas": 3}}})),
            "self-heal will undo only part of this edit",
        ),
        (
            added().asked(&json!({"object": {"metadata": {"annotations": {LAST_APPLIED: "{}"}}}})),
            "self-heal may undo",
        ),
        (
            scaled().in_helm_release(&json!({})),
            "the next upgrade may undo this edit",
        ),
        (
            scaled().in_helm_release(&drift),
            "Flux will undo this edit within 5m",
        ),
        (
            added().in_helm_release(&drift),
            "Flux will never notice this edit",
        ),
    ] {
        assert_says(&scene, forecast);
    }
}

#[test]
fn the_changes_of_one_edit_are_weighed_together() {
    let spec = json!({"size": 1, "env": [{"name": "a", "value": "1"}]});
    let extended = json!([{"name": "a", "value": "1", "more": 1}]);
    let swapped = json!([{"name": "a", "valueFrom": {"fieldRef": {"fieldPath": "a"}}}]);
    for (api_version, change, forecast) in [
        (
            "a.io/v1",
            json!({"env": extended}),
            "the next sync may undo",
        ),
        (
            "a.io/v1",
            json!({"env": extended, "size": 2}),
            "self-heal will undo this",
        ),
        (
            "a.io/v1",
            json!({"env": extended, "size": 2, "more": 1}),
            "will undo only part",
        ),
        ("v1", json!({"env": extended}), "will never notice"),
        ("v1", json!({"env": swapped}), "self-heal may undo"),
    ] {
        assert_says(&applied_client_side(api_version, &spec, &change), forecast);
    }
}

#[test]
fn an_ignored_field_is_not_certain_to_be_undone() {
    let mut scene = applied_client_side("v1", &json!({"size": 1}), &json!({"size": 2, "more": 1}));
    scene.cluster[0]["spec"]["ignoreDifferences"] =
        json!([{"group": "apps", "kind": "Deployment", "jsonPointers": ["/spec/size"]}]);
    assert_says(&scene, "self-heal may undo");
}

#[test]
fn owning_a_field_is_not_always_declaring_it() {
    let entry = |manager, operation, day, field: &str| {
        let time = format!("2026-01-0{day}T00:00:00Z");
        let fields = json!({"f:spec": {field: {}}});
        json!({"manager": manager, "operation": operation, "time": time, "fieldsV1": fields})
    };
    let argo = |operation, field| entry("argocd-controller", operation, 2, field);
    let person = |day| entry("kubectl-edit", "Update", day, "f:size");
    for (entries, forecast) in [
        (json!([argo("Apply", "f:size")]), "will undo"),
        (json!([argo("Apply", "f:other")]), "will never notice"),
        (
            json!([argo("Apply", "f:other"), person(1)]),
            "will never notice",
        ),
        (json!([argo("Apply", "f:other"), person(3)]), "may undo"),
        (json!([argo("Update", "f:size")]), "may undo"),
        (json!([argo("Update", "f:other")]), "may undo"),
    ] {
        let old = json!({"metadata": {"managedFields": entries}, "spec": {"size": 1}});
        let scene = Scene::new("apps", "Deployment", &old, &json!({"spec": {"size": 2}}));
        assert_says(&scene, forecast);
    }
}

#[test]
fn a_crd_from_a_charts_crds_is_only_replaced_at_an_upgrade() {
    let rendered = json!({
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": "web", "meta.helm.sh/release-namespace": "shop"},
    });
    for (mut metadata, forecast) in [
        (
            json!({}),
            "Flux never checks it for drift, but the next upgrade will replace it",
        ),
        (rendered, "within 5m"),
    ] {
        metadata["namespace"] = Value::Null;
        let mut scene = Scene::new(
            "apiextensions.k8s.io",
            "CustomResourceDefinition",
            &json!({"metadata": metadata}),
            &json!({"spec": {"scope": "Cluster"}}),
        );
        scene.request["namespace"] = json!("");
        scene.cluster = vec![json!({
            "apiVersion": "helm.toolkit.fluxcd.io/v2",
            "kind": "HelmRelease",
            "metadata": {"name": "web", "namespace": "shop"},
            "spec": {
                "interval": "5m",
                "driftDetection": {"mode": "enabled"},
                "upgrade": {"crds": "CreateReplace"},
            },
            "status": {"inventory": {"entries": [{"id": "_web_apiextensions.k8s.io_CustomResourceDefinition"}]}},
        })];
        assert_says(&scene, forecast);
    }
}

#[test]
fn thousands_of_changes_in_a_long_keyed_list_are_each_looked_up() {
    let items = |changed: std::ops::Range<usize>| -> Value {
        let item = |at| json!({"name": format!("n{at}"), "value": changed.contains(&at)});
        (0..9000).map(item).collect()
    };
    // Git declares all but the last 2,000 items.
    let set: Value = (0..7000)
        .map(|at| (format!(r#"k:{{"name":"n{at}"}}"#), json!({"f:value": {}})))
        .collect();
    let entry = json!({"manager": "argocd-controller", "operation": "Apply", "fieldsV1": {"f:spec": {"f:items": set}}});
    let old = json!({"metadata": {"managedFields": [entry]}, "spec": {"items": items(0..0)}});
    for (changed, forecast) in [
        (5000..7000, "self-heal will undo this"),
        (5001..7001, "will undo only part"),
        (7000..9000, "will never notice"),
    ] {
        let change = json!({"spec": {"items": items(changed)}});
        assert_says(&Scene::new("a.io", "Widget", &old, &change), forecast);
    }
}
