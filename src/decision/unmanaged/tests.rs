use serde_json::{Value, json};

use crate::audit::review::replay;
use crate::decision::tests::Scene;
use crate::policy::Policy;
use crate::text::word;

const DENY: &str = "rules: [{namespaces: [shop], mode: deny, unmanaged: deny}]";
const WARN: &str = "rules: [{namespaces: [shop], mode: deny, unmanaged: warn}]";

/// An edit of a Deployment that the Application does not list.
fn edit(change: &Value) -> Scene {
    let scene = Scene::new(
        "apps",
        "Deployment",
        &json!({"spec": {"replicas": 1}}),
        change,
    );
    scene
        .manager(&json!({"status": {"resources": [{"kind": "Service", "name": "other"}]}}))
        .under(DENY)
}

#[test]
fn only_peoples_edits_in_the_rules_namespaces_get_its_verdict() {
    let scaled = || edit(&json!({"spec": {"replicas": 2}}));
    let created = |metadata: Value| {
        scaled().asked(
            &json!({"operation": "CREATE", "oldObject": null, "object": {"metadata": metadata}}),
        )
    };
    let restart = json!({"spec": {"template": {"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}}}});
    let operator = json!({"userInfo": {"username": "system:serviceaccount:a:b"}, "options": {"fieldManager": "operator"}});
    let tracked =
        json!({"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/web"}});
    let by_helm = json!({"annotations": {"meta.helm.sh/release-name": "a", "meta.helm.sh/release-namespace": "shop"}});
    for (number, (scene, expected)) in [
        (scaled(), "deny unmanaged"),
        (scaled().under(WARN), "warn unmanaged"),
        (
            scaled().under("rules: [{namespaces: [shop], mode: audit, unmanaged: deny}]"),
            "audit unmanaged",
        ),
        (
            scaled().under("rules: [{namespaces: [other], mode: deny, unmanaged: deny}]"),
            "",
        ),
        (scaled().under("mode: deny"), ""),
        (
            scaled().under("{actors: {exempt: [dev]}, rules: [{mode: deny, unmanaged: deny}]}"),
            "audit exempt",
        ),
        (scaled().asked(&operator), ""),
        (
            scaled().asked(&json!({"operation": "DELETE", "object": null})),
            "audit unmanaged",
        ),
        (scaled().manager(&json!({"status": null})), "warn unmanaged"),
        (edit(&restart), ""),
        (created(json!({})), "deny unmanaged"),
        (created(tracked), "deny unmanaged"),
        (created(by_helm), "deny unmanaged"),
        (Scene::scaled().under(WARN), "deny managed"),
    ]
    .into_iter()
    .enumerate()
    {
        let record = scene.hear().map(|heard| heard.record);
        let outcome = record
            .as_ref()
            .map(|it| format!("{} {}", word(it.action), word(it.reason)));
        assert_eq!(outcome.unwrap_or_default(), expected, "row {number}");
        if let Some(record) = record {
            let replayed = replay::action(&record, &Policy::parse(scene.policy).unwrap());
            assert_eq!(replayed, Ok(record.action), "row {number}");
        }
    }
    let denial = scaled().hear().unwrap().denial;
    assert!(
        denial.contains("Deployment shop/web is not in Git, and everything in shop should be"),
        "{denial}"
    );
}
