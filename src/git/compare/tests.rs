use serde_json::json;

use super::*;
use crate::decision::tests::Scene;
use crate::git::restore::Restoration;
use crate::gitops::cache::dump::Dump;
use crate::k8s::object::LAST_APPLIED;
use crate::policy::Policy;

const TIME: &str = "2027-01-01T10:00:00Z";

fn entry(manager: &str, operation: &str, spec: &Value) -> Value {
    json!({"manager": manager, "operation": operation, "time": TIME, "fieldsV1": {"f:spec": spec}})
}

/// Git has `image`, `size` and `gone`. A person has changed the image, set the size to what it was, added `debug`, and
/// restarted it. A program called `minter` has added `token`.
fn widget(operation: &str) -> Value {
    let mut applied = entry("argocd-controller", operation, &json!({"f:kept": {}}));
    let mut metadata = json!({"name": "web", "namespace": "shop"});
    if operation == "Update" {
        applied["fieldsV1"]["f:metadata"] =
            json!({"f:annotations": {format!("f:{LAST_APPLIED}"): {}}});
        let manifest = json!({"spec": {"image": "web:1", "size": 1, "kept": 1, "gone": "x"}});
        metadata["annotations"] = json!({LAST_APPLIED: manifest.to_string()});
    } else {
        applied["fieldsV1"]["f:spec"]["f:size"] = json!({});
    }
    let restart =
        json!({"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}}});
    let by_hand = json!({"f:image": {}, "f:size": {}, "f:debug": {".": {}, "f:level": {}}, "f:template": restart});
    metadata["managedFields"] = json!([
        applied,
        entry("kubectl-edit", "Update", &by_hand),
        entry("minter", "Update", &json!({"f:token": {}}))
    ]);
    let template =
        json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": TIME}}});
    let spec = json!({"image": "web:2", "size": 1, "kept": 1, "debug": {"level": 3}, "token": "t", "template": template});
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec})
}

fn drift(live: &Value, manager: &Value, rendered: Option<[Value; 2]>) -> Drift {
    let application = Scene::new("example.com", "Widget", &json!({}), &json!({}))
        .manager(manager)
        .cluster
        .remove(0);
    let policy = Policy::default();
    let settings = policy.settings();
    let mut dump = Dump::new(settings.clone());
    dump.add(&application.to_string()).unwrap();
    let evaluator = Evaluator {
        cache: &dump.cache,
        policy: &policy,
        settings: &settings,
        lookups: &dump,
        now: TIME.parse().unwrap(),
    };
    let unknown = || Version::Unknown("no repository".into());
    let recorded = live["metadata"]["annotations"][LAST_APPLIED]
        .as_str()
        .map(|text| serde_json::from_str(text).unwrap());
    let [applied, next] = rendered.map_or([None, None], |both| both.map(Some));
    let versions = Versions {
        object: &crate::k8s::manifest::reference(live),
        manager: &gitops::APPLICATION.named("argocd", "shop"),
        live,
        applied: &recorded.or(applied).map_or_else(unknown, Version::Is),
        next: &next.map_or_else(unknown, Version::Is),
        may_hold_secrets: false,
        sync_status: Some(&SyncStatus::read(&application)),
        is_next_compared: false,
        history: &AuditHistory::default(),
        is_autoscaled: false,
        helm_method: None,
    };
    versions.compare(evaluator, None)
}

fn summary(drift: &Drift) -> Vec<String> {
    let line = |edit: &HandEdit| {
        let git = match edit.git() {
            Version::Is(value) => value.to_string(),
            Version::Absent => "absent".into(),
            Version::Unknown(_) => "unknown".into(),
        };
        format!(
            "{} {:?} {git} {:?}",
            edit.label,
            edit.state,
            edit.forecast.as_ref().map(|forecast| forecast.fate)
        )
    };
    drift.edits.iter().map(line).collect()
}

fn status(sync: &str, revision: &str) -> Value {
    let entry = json!({"group": "example.com", "kind": "Widget", "namespace": "shop", "name": "web", "status": sync});
    json!({"status": {"reconciledAt": "2027-01-01T10:00:05Z", "sync": {"status": sync, "revision": revision}, "history": [{"revision": "a"}], "resources": [entry]}})
}

#[test]
fn changed_added_and_removed_fields_are_found_and_an_unknown_writer_is_kept_apart() {
    let drift = drift(&widget("Update"), &status("OutOfSync", "a"), None);
    assert_eq!(
        summary(&drift),
        [
            "spec.debug.level Open absent Some(Unnoticed)",
            r#"spec.gone Open "x" Some(Undone)"#,
            r#"spec.image Open "web:1" Some(Undone)"#
        ]
    );
    let others: Vec<_> = drift
        .others
        .iter()
        .map(|other| (&*other.label, other.author, other.tool.as_deref()))
        .collect();
    assert_eq!(
        others,
        [("spec.token", Author::UnknownWriter, Some("minter"))]
    );
    let restoration = Restoration {
        drift: &drift,
        edits: &Vec::from_iter(&drift.edits),
        are_named: false,
        is_autoscaled: None,
        settings: &Policy::default().settings(),
    };
    let mut restored = restoration.target().unwrap()["spec"].take();
    assert!(restored["template"].take().is_object());
    assert_eq!(
        restored,
        json!({"image": "web:1", "size": 1, "kept": 1, "gone": "x", "token": "t", "template": null})
    );
}

#[test]
fn a_commit_elsewhere_leaves_an_added_field_open() {
    let found = summary(&drift(&widget("Update"), &status("OutOfSync", "b"), None));
    assert!(
        found[0].starts_with("spec.debug.level Open absent"),
        "{found:?}"
    );
}

#[test]
fn a_change_that_argo_cd_finds_in_a_later_commit_is_in_git() {
    let found = summary(&drift(&widget("Update"), &status("Synced", "b"), None));
    assert_eq!(found.last().unwrap(), r#"spec.image InGit "web:2" None"#);
}

#[test]
fn under_server_side_apply_gits_value_needs_a_rendering() {
    let status = status("OutOfSync", "a");
    let blind = drift(&widget("Apply"), &status, None);
    assert!(blind.unseen.is_some());
    assert_eq!(
        summary(&blind),
        [
            "spec.debug.level Unknown unknown Some(MaybeUndone)",
            "spec.image Unknown unknown Some(MaybeUndone)"
        ]
    );
    let applied = json!({"spec": {"image": "web:1", "size": 1, "kept": 1}});
    let next = json!({"spec": {"image": "web:1", "size": 1, "kept": 1, "debug": {"level": 3}}});
    assert_eq!(
        summary(&drift(&widget("Apply"), &status, Some([applied, next]))),
        [
            "spec.debug.level InGit 3 None",
            r#"spec.image Open "web:1" Some(Undone)"#
        ]
    );
}

#[test]
fn a_field_that_the_manager_ignores_is_left_out() {
    let mut manager = status("Synced", "a");
    manager["spec"] = json!({"ignoreDifferences": [{"group": "example.com", "kind": "Widget", "jsonPointers": ["/spec/image", "/spec/gone"]}]});
    assert_eq!(
        summary(&drift(&widget("Update"), &manager, None)),
        ["spec.debug.level Open absent Some(Unnoticed)"]
    );
}

#[test]
fn a_value_that_cannot_be_reproduced_is_never_restored() {
    for unknown in [Unknown::Encrypted, Unknown::Revision] {
        let applied = json!({"spec": {"image": unknown.mark(), "size": 1, "kept": 1}});
        let drift = drift(
            &widget("Apply"),
            &status("OutOfSync", "a"),
            Some([applied.clone(), applied]),
        );
        let image = drift
            .edits
            .iter()
            .find(|edit| edit.label == "spec.image")
            .unwrap();
        let restoration = Restoration {
            drift: &drift,
            edits: &[image],
            are_named: true,
            is_autoscaled: None,
            settings: &Policy::default().settings(),
        };
        assert_eq!(
            restoration.obstacle(image).as_deref(),
            Some(unknown.cause())
        );
    }
}
