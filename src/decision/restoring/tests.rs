use serde_json::{Value, json};

use crate::decision::Reason::{self, Managed, Reverted};
use crate::decision::tests::Scene;
use crate::k8s::object::LAST_APPLIED;

fn entry(manager: &str, operation: &str, spec: &Value) -> Value {
    json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}})
}

fn reason(scene: &Scene) -> Reason {
    scene.hear().unwrap().record.reason
}

/// Git has `image` and `size`. A person has changed the image and added `debug`, and an operator has added `token`.
fn client_side(change: &Value) -> Scene {
    let mut applied = entry("argocd-controller", "Update", &json!({"f:size": {}}));
    applied["fieldsV1"]["f:metadata"] = json!({"f:annotations": {format!("f:{LAST_APPLIED}"): {}}});
    let entries = [
        applied,
        entry(
            "kubectl-edit",
            "Update",
            &json!({"f:image": {}, "f:debug": {}}),
        ),
        entry("operator", "Update", &json!({"f:token": {}})),
    ];
    let manifest = json!({"spec": {"image": "web:1", "size": 1, "other": "web:0"}}).to_string();
    let stored = json!({
        "metadata": {"annotations": {LAST_APPLIED: manifest}, "managedFields": entries},
        "spec": {"image": "web:2", "size": 1, "debug": true, "token": "t", "other": "web:0"},
    });
    Scene::new("example.com", "Widget", &stored, &json!({"spec": change}))
}

#[test]
fn only_a_write_that_does_nothing_but_restore_passes() {
    for (change, expected) in [
        (json!({"image": "web:1"}), Reverted),
        (json!({"debug": null}), Reverted),
        (json!({"image": "web:1", "debug": null}), Reverted),
        (json!({"image": "web:0"}), Managed),
        (json!({"image": null}), Managed),
        (json!({"debug": false}), Managed),
        (json!({"token": null}), Managed),
        (json!({"image": "web:1", "size": 2}), Managed),
    ] {
        assert_eq!(reason(&client_side(&change)), expected, "{change}");
    }
}

#[test]
fn a_return_to_the_applied_version_passes_also_when_git_has_moved_on() {
    let status = |compared| json!({"status": {"history": [{"revision": "a"}], "sync": {"revision": compared}}});
    let restore = || client_side(&json!({"debug": null}));
    assert_eq!(reason(&restore().manager(&status("a"))), Reverted);
    assert_eq!(reason(&restore().manager(&status("b"))), Reverted);
}

#[test]
fn of_a_map_that_is_owned_as_a_whole_only_the_sole_addition_may_go() {
    let remove = |selector: Value, change: Value| {
        let mut scene = client_side(&json!({}));
        for side in ["oldObject", "object"] {
            let object = &mut scene.request[side];
            object["metadata"]["annotations"][LAST_APPLIED] =
                json!(r#"{"spec":{"selector":{"app":"web"}}}"#);
            object["metadata"]["managedFields"][1]["fieldsV1"]["f:spec"]["f:selector"] = json!({});
            object["spec"]["selector"] = selector.clone();
        }
        json_patch::merge(&mut scene.request["object"]["spec"]["selector"], &change);
        reason(&scene)
    };
    assert_eq!(
        remove(json!({"app": "web", "mine": "1"}), json!({"mine": null})),
        Reverted
    );
    assert_eq!(
        remove(
            json!({"app": "web", "hash": "a", "mine": "1"}),
            json!({"hash": null, "mine": null})
        ),
        Managed
    );
}

#[test]
fn the_inputs_cannot_be_forged() {
    let mut with_manifest = client_side(&json!({"image": "evil:1"}));
    with_manifest.request["object"]["metadata"]["annotations"][LAST_APPLIED] =
        json!(r#"{"spec":{"image":"evil:1","size":1,"other":"web:0"}}"#);
    assert_eq!(reason(&with_manifest), Managed);

    let mut claiming = client_side(&json!({}));
    claiming.request["object"]["metadata"]["managedFields"][2]["manager"] = json!("kubectl-patch");
    assert_eq!(reason(&claiming), Managed);
}

#[test]
fn under_server_side_apply_only_a_whole_added_item_may_go() {
    let item = |name: &str| json!({"name": name, "value": "1"});
    let whole = json!({".": {}, "f:name": {}, "f:value": {}});
    let entries = [
        entry(
            "argocd-controller",
            "Apply",
            &json!({"f:env": {r#"k:{"name":"git"}"#: {".": {}, "f:name": {}}}}),
        ),
        entry(
            "kubectl-edit",
            "Update",
            &json!({"f:size": {}, "f:list": {}, "f:env": {r#"k:{"name":"git"}"#: {"f:value": {}}, r#"k:{"name":"hand"}"#: whole}}),
        ),
    ];
    let both = json!([item("git"), item("hand")]);
    let stored = json!({"metadata": {"managedFields": entries}, "spec": {"size": 2, "env": both, "list": both}});
    for (change, expected) in [
        (json!({"env": [item("git")]}), Reverted),
        (json!({"env": [item("hand")]}), Managed),
        (json!({"list": [item("git")]}), Managed),
        (json!({"size": null}), Managed),
    ] {
        let scene = Scene::new("example.com", "Widget", &stored, &json!({"spec": change}));
        assert_eq!(reason(&scene), expected, "{change}");
    }
}

#[test]
fn a_value_that_the_manager_wrote_is_no_edit_to_take_back() {
    let mut scene = client_side(&json!({"size": 1}));
    scene.request["oldObject"]["spec"]["size"] = json!(2);
    assert_eq!(reason(&scene), Managed);
}
