//! Rows of the verdict table that are awkward to provoke through an API server. The scenario table in
//! `tests/it/decision/scenarios.rs` drives every row with real kubectl.

mod scene;

use serde_json::{Value, json};

use self::scene::Heard;
pub(crate) use self::scene::Scene;
use super::Reason;
use crate::k8s::admission::{Request, Review};
use crate::policy::Verdict;

#[test]
fn verdicts_modes_and_what_lowers_them() {
    use Verdict::{Audit, Deny, Warn};
    let robot = json!({"userInfo": {"username": "system:serviceaccount:a:b"}, "options": null});
    let unlisted = || Scene::scaled().manager(&json!({"status": null}));
    let restarted = |annotations: Value, owners: Value| {
        let template = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}}, "spec": {"affinity": {}}});
        Scene::deployment(
            &json!({"metadata": {"annotations": annotations, "managedFields": owners}, "spec": {"template": template}}),
        )
    };
    let owning = |key: &str| json!([{"manager": "kubectl", "fieldsV1": {"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}}}]);
    let opt_out = json!({"kustomize.toolkit.fluxcd.io/reconcile": "disabled"});
    for (row, (scene, expected)) in [
        (Scene::scaled().under("mode: 'off'"), None),
        (
            Scene::scaled().under("mode: audit"),
            Some((Reason::Managed, Deny, Audit)),
        ),
        (
            Scene::scaled().under("{}"),
            Some((Reason::Managed, Deny, Warn)),
        ),
        (
            Scene::scaled().under("rules: [{managers: [shop], mode: deny}]"),
            Some((Reason::Managed, Deny, Deny)),
        ),
        (
            Scene::scaled().under("actors: {exempt: [dev]}"),
            Some((Reason::Exempt, Audit, Audit)),
        ),
        (
            Scene::scaled().asked(&robot),
            Some((Reason::Automation, Warn, Warn)),
        ),
        (
            Scene::scaled()
                .asked(&robot)
                .under("{mode: deny, verdicts: {automation: deny}}"),
            Some((Reason::Managed, Deny, Deny)),
        ),
        (
            Scene::scaled()
                .asked(&robot)
                .under("verdicts: {automation: allow}"),
            None,
        ),
        (unlisted(), None),
        (
            unlisted().under("verdicts: {unknown: warn}"),
            Some((Reason::Unknown, Warn, Warn)),
        ),
        (
            restarted(json!({"injected": "1"}), owning("other")),
            Some((Reason::Operation, Audit, Audit)),
        ),
        (
            restarted(json!({"mine": "1"}), owning("mine")),
            Some((Reason::Managed, Deny, Deny)),
        ),
        (
            restarted(json!({"mine": "1"}), Value::Null),
            Some((Reason::Managed, Deny, Deny)),
        ),
        (
            restarted(opt_out.clone(), owning("other")),
            Some((Reason::Managed, Deny, Deny)),
        ),
        (
            Scene::deployment(&json!({"spec": {"namespaceSelector": {}}})),
            Some((Reason::Managed, Deny, Deny)),
        ),
        (
            Scene::scaled().under("ignore: [{paths: [/spec/replicas]}]"),
            Some((Reason::IgnoredFields, Audit, Audit)),
        ),
        (
            Scene::deployment(&json!({"metadata": {"annotations": opt_out}}))
                .under("ignore: [{paths: [/metadata]}]"),
            Some((Reason::Managed, Deny, Warn)),
        ),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            scene
                .hear()
                .map(|Heard { record, .. }| (record.reason, record.verdict, record.action)),
            expected,
            "row {row}"
        );
    }
}

#[test]
fn the_condition_of_an_ignore_rule_reads_the_parent_of_a_scale() {
    let rule = json!({"group": "apps", "kind": "Deployment", "jqPathExpressions": [r#"select(.metadata.annotations.scaled == "yes") | .spec.replicas"#]});
    for (answer, expected) in [("yes", Reason::IgnoredFields), ("no", Reason::Managed)] {
        let kind = json!({"group": "autoscaling", "version": "v1", "kind": "Scale"});
        let mut scene = Scene::scaled().manager(&json!({"spec": {"ignoreDifferences": [rule]}})).asked(&json!({"kind": kind, "name": "web", "subResource": "scale", "resource": {"group": "apps", "version": "v1", "resource": "deployments"}}));
        scene.cluster.push(json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "namespace": "shop", "annotations": {"scaled": answer}}}));
        assert_eq!(scene.hear().unwrap().record.reason, expected);
    }
}

#[test]
fn a_damaged_review_is_judged_or_refused_without_an_echo() {
    let scene = Scene::new(
        "",
        "Secret",
        &json!({"data": {"key": "CANARY"}}),
        &json!({"data": {"key": "CANARY2"}}),
    );
    let mut random = fastrand::Rng::with_seed(9);
    let mut judged = 0;
    let mut refused = 0;
    for _ in 0..1500 {
        let mut request = scene.request.clone();
        let pointers = [
            "/uid",
            "/kind",
            "/operation",
            "/userInfo",
            "/options",
            "/object",
            "/oldObject",
            "/object/metadata",
            "/oldObject/data",
        ];
        *request
            .pointer_mut(random.choice(pointers).unwrap())
            .unwrap() = if random.bool() {
            json!([["CANARY"]])
        } else {
            crate::k8s::json::tests::random_value(&mut random, 3)
        };
        let body = json!({"request": request}).to_string();
        let error_in = |body: &[u8]| {
            Review::new(body)
                .and_then(|review| review.request().map(drop))
                .err()
        };
        assert!(error_in(&body.as_bytes()[..random.usize(..body.len())]).is_some());
        assert_eq!(
            error_in(body.as_bytes()),
            Request::parse(body.as_bytes()).err()
        );
        if let Some(error) = error_in(body.as_bytes()) {
            assert!(!error.to_string().contains("CANARY"), "{error}");
            refused += 1;
        } else if let Some(heard) = (Scene {
            request,
            cluster: scene.cluster.clone(),
            ring: None,
            ..scene
        })
        .hear()
        {
            assert!(!(heard.denial + &json!(heard.record).to_string()).contains("CANARY"));
            judged += 1;
        }
    }
    assert!(
        judged > 100 && refused > 100,
        "{judged} judged, {refused} refused"
    );
}

#[test]
fn no_unlock_reaches_further_than_it_says() {
    let unlocked = |mut scene: Scene, home: &str, covers: Value| {
        let mut spec = json!({"user": "dev", "reason": "INC-1", "duration": "1h"});
        json_patch::merge(&mut spec, &covers);
        let metadata =
            json!({"name": "u", "namespace": home, "creationTimestamp": "2027-01-01T11:30:00Z"});
        scene.cluster.push(json!({"apiVersion": "handsoff.dev/v1alpha1", "kind": crate::api::unlock::kind_in(home).kind, "metadata": metadata, "spec": spec}));
        let record = scene.hear().unwrap().record;
        (
            record.situation.unwrap_or(record.reason),
            record.reason == Reason::Unlocked,
        )
    };
    let listing = |id: &str| {
        let inventory = |ids: &[&str]| json!({"status": {"inventory": {"entries": ids.iter().map(|id| json!({"id": id})).collect::<Value>()}}});
        Scene::new(
            "kustomize.toolkit.fluxcd.io",
            "Kustomization",
            &inventory(&[]),
            &inventory(&[id]),
        )
    };
    let relabelled = || {
        Scene::new(
            "",
            "Namespace",
            &json!({"metadata": {"name": "shop", "namespace": null}}),
            &json!({"metadata": {"labels": {"a": "b"}}}),
        )
        .under("{mode: deny, rules: [{namespaceSelector: {matchLabels: {a: b}}, mode: warn}]}")
    };
    let shop = json!({"namespace": "shop"});
    let members =
        json!({"manager": {"kind": "application", "namespace": "argocd", "name": "shop"}});
    for (scene, home, covers, expected) in [
        (Scene::scaled(), "shop", &members, (Reason::Managed, true)),
        (
            Scene::scaled(),
            "argocd",
            &members,
            (Reason::Managed, false),
        ),
        (
            Scene::scaled(),
            "shop",
            &json!({"namespace": "shop", "duration": "30m"}),
            (Reason::Managed, false),
        ),
        (
            Scene::scaled(),
            "shop",
            &json!({"namespace": "shop", "user": "d*"}),
            (Reason::Managed, false),
        ),
        (
            listing("shop_own_apps_Deployment"),
            "shop",
            &shop,
            (Reason::MemberList, true),
        ),
        (
            listing("blog_web_apps_Deployment"),
            "shop",
            &shop,
            (Reason::MemberList, false),
        ),
        (relabelled(), "shop", &shop, (Reason::LowersMode, false)),
        (relabelled(), "", &members, (Reason::LowersMode, false)),
        (relabelled(), "", &shop, (Reason::LowersMode, true)),
    ] {
        assert_eq!(
            unlocked(scene, home, covers.clone()),
            expected,
            "{home} {covers}"
        );
    }
}
