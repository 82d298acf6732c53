use serde_json::{Value, json};

use crate::decision::tests::Scene;
use crate::policy::Verdict;

fn application(name: &str, namespace: &str, members: Vec<Value>) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {
            "name": name,
            "namespace": "argocd",
            "finalizers": ["resources-finalizer.argocd.argoproj.io"],
        },
        "spec": {"destination": {"name": "in-cluster", "namespace": namespace}},
        "status": {"resources": Value::Array(members)},
    })
}

fn member(group: &str, kind: &str, namespace: &str, name: &str) -> Value {
    json!({"group": group, "kind": kind, "namespace": namespace, "name": name, "status": "Synced"})
}

fn config_maps(namespace: &str, count: usize) -> Vec<Value> {
    let config_map = |at| member("", "ConfigMap", namespace, &format!("settings-{at}"));
    (0..count).map(config_map).collect()
}

fn child(name: &str) -> Value {
    member("argoproj.io", "Application", "argocd", name)
}

fn deleting(object: &Value, cluster: Vec<Value>) -> Scene {
    let api_version = object["apiVersion"].as_str().unwrap();
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    let mut scene = Scene::new("", "ConfigMap", &json!({}), &json!({}));
    scene.policy = "{mode: warn, rules: [{namespaces: [payments], mode: deny}]}";
    scene.cluster = cluster;
    scene.request = json!({
        "uid": "u",
        "kind": {"group": group, "kind": object["kind"]},
        "namespace": object["metadata"]["namespace"].as_str().unwrap_or_default(),
        "operation": "DELETE",
        "userInfo": {"username": "dev"},
        "oldObject": object,
    });
    scene
}

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// What is done about the delete, and how many objects it is said to take.
fn outcome(scene: &Scene) -> Option<(Verdict, usize)> {
    let record = scene.hear()?.record;
    Some((record.action, record.contains?))
}

#[test]
fn a_cascade_is_followed_to_any_depth_and_round_a_circle() {
    for depth in [1, 10, 200] {
        let name = |level: usize| format!("level-{level}");
        let mut cluster: Vec<_> = (0..depth)
            .map(|level| application(&name(level), "argocd", vec![child(&name(level + 1))]))
            .collect();
        let mut members = config_maps("payments", 1);
        members.push(child(&name(0)));
        cluster.push(application(&name(depth), "payments", members));
        let scene = deleting(&cluster[0].clone(), cluster);
        assert_eq!(outcome(&scene), Some((Verdict::Deny, depth + 1)));
    }
}

#[test]
fn a_delete_reaches_members_by_namespace_by_default_namespace_and_by_kind() {
    let widget = member("example.com", "Widget", "payments", "w");
    let cluster = vec![
        application("owner", "", vec![member("", "Namespace", "", "shop")]),
        application("by-name", "", config_maps("shop", 3)),
        application("by-default", "shop", config_maps("", 5)),
        application("elsewhere", "", vec![widget]),
    ];
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "names": {"kind": "Widget"}},
    });
    for (deleted, expected) in [
        // Two managers list three of the five.
        (namespace("shop"), Some((Verdict::Warn, 5))),
        (cluster[0].clone(), Some((Verdict::Warn, 6))),
        (namespace("argocd"), Some((Verdict::Deny, 7))),
        (crd, Some((Verdict::Deny, 1))),
        (namespace("empty"), None),
    ] {
        let scene = deleting(&deleted, cluster.clone());
        assert_eq!(outcome(&scene), expected, "{deleted}");
    }
}

#[test]
fn the_work_follows_what_a_delete_reaches_and_not_the_cluster() {
    let mut cluster = vec![application("small", "", config_maps("small", 3))];
    for team in 0..100 {
        let team = format!("team-{team}");
        cluster.push(application(&team, "", config_maps(&team, 120)));
    }
    let hurried = |name| Scene {
        is_out_of_time: true,
        ..deleting(&namespace(name), cluster.clone())
    };
    assert_eq!(outcome(&hurried("empty")), None);
    assert_eq!(outcome(&hurried("small")), Some((Verdict::Warn, 3)));

    // Nothing in `payments` would be deleted, but there was no time to find that out.
    let heard = hurried("argocd").hear().unwrap();
    assert!(heard.record.over_budget && heard.record.action == Verdict::Deny);
    assert!(heard.denial.contains("than could be counted in time"));

    let heard = deleting(&namespace("argocd"), cluster).hear().unwrap();
    assert!(!heard.record.over_budget && heard.record.action == Verdict::Warn);
    assert!(
        heard.warnings[0].contains("also deletes up to 12003 objects"),
        "{:?}",
        heard.warnings
    );
}
