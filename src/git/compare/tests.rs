use serde_json::json;

use super::*;
use crate::decision::tests::Scene;
use crate::gitops::cache::dump::Dump;
use crate::k8s::object::LAST_APPLIED;
use crate::policy::Policy;

const TIME: &str = "2027-01-01T10:00:00Z";

fn entry(manager: &str, operation: &str, spec: &Value) -> Value {
    json!({"manager": manager, "operation": operation, "time": TIME, "fieldsV1": {"f:spec": spec}})
}

/// Git has `image`, `size` and `gone`. A person has changed the image, set the size to what it was, added `debug`, and
/// restarted it. An operator has added `token`.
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
        entry("operator", "Update", &json!({"f:token": {}}))
    ]);
    let template =
        json!({"metadata": {"annotations": {"kubectl.kubernetes.io/restartedAt": TIME}}});
    let spec = json!({"image": "web:2", "size": 1, "kept": 1, "debug": {"level": 3}, "token": "t", "template": template});
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": spec})
}

fn drift(live: &Value, manager: &Value, rendered: Option<Value>) -> Drift {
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
    let live = Document::from_value(live);
    let rendered = rendered.map(|manifest| Rendered {
        manifest,
        is_applied: false,
    });
    let evidence = Evidence {
        object: &ObjectRef::of(live.root()),
        live: live.root(),
        manager: &APPLICATION.named("argocd", "shop"),
        progress: Some(&SyncStatus::read(Document::from_value(&application).root())),
        rendered: rendered.as_ref(),
        trail: &Trail::default(),
        is_autoscaled: false,
    };
    find(evaluator, &evidence)
}

fn summary(drift: &Drift) -> Vec<String> {
    let line = |edit: &HandEdit| {
        let fate = edit.forecast.as_ref().map(|forecast| forecast.fate);
        format!("{} {:?} {:?} {fate:?}", edit.label, edit.state, edit.git)
    };
    drift.edits.iter().map(line).collect()
}

fn status(sync: &str, revision: &str) -> Value {
    let entry = json!({"group": "example.com", "kind": "Widget", "namespace": "shop", "name": "web", "status": sync});
    json!({"status": {"sync": {"status": sync, "revision": revision}, "history": [{"revision": "a"}], "resources": [entry]}})
}

#[test]
fn changed_added_and_removed_fields_are_found_and_nothing_else() {
    let drift = drift(&widget("Update"), &status("OutOfSync", "a"), None);
    assert_eq!(
        summary(&drift),
        [
            "spec.debug.level Open NotSet Some(Unnoticed)",
            r#"spec.gone Open Value(String("x")) Some(Undone)"#,
            r#"spec.image Open Value(String("web:1")) Some(Undone)"#,
        ]
    );
    let mut restored = drift.without(&drift.edits.iter().collect::<Vec<_>>())["spec"].take();
    restored["template"].take();
    assert_eq!(
        restored,
        json!({"image": "web:1", "size": 1, "kept": 1, "gone": "x", "token": "t", "template": null})
    );
}

#[test]
fn after_a_commit_without_a_sync_only_a_rendering_tells_of_an_added_field() {
    let moved_on = status("Synced", "b");
    assert_eq!(
        summary(&drift(&widget("Update"), &moved_on, None)),
        [
            "spec.debug.level Unknown Unknown Some(MaybeUndone)",
            r#"spec.image InGit Value(String("web:2")) None"#
        ]
    );
    let rendered = json!({"spec": {"image": "web:2", "size": 1}});
    assert_eq!(
        summary(&drift(&widget("Update"), &moved_on, Some(rendered)))[0],
        "spec.debug.level Open NotSet Some(Unnoticed)"
    );
}

#[test]
fn under_server_side_apply_gits_value_needs_a_rendering() {
    let status = status("OutOfSync", "a");
    assert_eq!(
        summary(&drift(&widget("Apply"), &status, None)),
        [
            "spec.debug.level Open Unknown Some(MaybeUndone)",
            "spec.image Open Unknown Some(MaybeUndone)"
        ]
    );
    let rendered = json!({"spec": {"image": "web:1", "debug": {"level": 3}}});
    assert_eq!(
        summary(&drift(&widget("Apply"), &status, Some(rendered))),
        [
            "spec.debug.level InGit Value(Number(3)) None",
            r#"spec.image Open Value(String("web:1")) Some(Undone)"#
        ]
    );
}

#[test]
fn a_field_that_the_manager_ignores_is_left_out() {
    let mut manager = status("Synced", "a");
    manager["spec"] = json!({"ignoreDifferences": [{"group": "example.com", "kind": "Widget", "jsonPointers": ["/spec/image"]}]});
    assert_eq!(
        summary(&drift(&widget("Update"), &manager, None)),
        ["spec.debug.level Open NotSet Some(Unnoticed)"]
    );
}
