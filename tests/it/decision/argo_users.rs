//! The person behind an edit through a real argocd-server.

use serde_json::json;

use crate::sidecar::refusals::Receiver;
use crate::testbed::argo::{Argo, deployment};
use crate::testbed::guard::{Guard, of_type};
use crate::testbed::plane::{DEV, Plane};
use crate::testbed::sandbox::{eventually, until};

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn an_edit_through_argo_cds_api_shows_its_user_everywhere() {
    let plane = Plane::start();
    let mut argo = Argo::start(&plane);
    argo.commit(&[
        ("apps/shop/web.yaml", &deployment("web", "shop/web:1.0")),
        ("apps/shop/kustomization.yaml", "resources: [web.yaml]"),
    ]);
    argo.deploy(
        "shop",
        "shop",
        &json!({"syncPolicy": {"automated": {"selfHeal": false}}}),
    );
    argo.sign_in();
    let hook = Receiver::start(|_, _| None);
    let mut guard = Guard::replica(&plane, "guard", "mode: warn", "");
    guard.start_sidecar(&format!(
        "--notify http://127.0.0.1:{}/#on=warned",
        hook.server.port
    ));
    guard.register();
    guard.await_members(1);

    let resource = "applications/shop/resource?namespace=shop&resourceName=web&group=apps&version=v1&kind=Deployment&patchType=application/merge-patch%2Bjson";
    let patch = json!(json!({"spec": {"replicas": 4}}).to_string()).to_string();
    until("Argo CD has patched it", || {
        argo.api("POST", resource, &patch).status == 200
    });
    let named = eventually("the person is recorded", || {
        of_type(guard.stream(), "attribution").pop()
    });
    let decision = guard.decisions().pop().unwrap();
    assert_eq!(
        [&named["user"], &named["accordingTo"], &named["decision"]],
        [&json!("admin"), &json!("argo-cd"), &decision["id"]]
    );
    until("the hook is told", || {
        hook.taken.lock().contains("By: admin, says Argo CD")
    });

    let records = "guard-sidecar.out";
    let shows = |command: &str, expected: &str| {
        let said = plane.ok(DEV, &format!("handsoff {command}"));
        assert!(said.contains(expected), "{command}: {said}");
    };
    shows("drift -n shop", "last admin, says Argo CD");
    shows(&format!("audit log {records} --action warn"), "admin  ");
    shows(&format!("audit log {records} --user admin"), "says Argo CD");
    shows(&format!("audit log {records} -o json | grep -c ."), "1");
    shows(&format!("audit changes {records}"), "admin, says Argo CD");
    shows(&format!("audit report {records}"), "admin, says Argo CD");
    plane.ok(DEV, "kubectl -n argocd delete events --all");
    shows(
        &format!("drift -A --table --audit {records}"),
        "admin, says Argo CD",
    );

    let mut spec = plane
        .sh(DEV, "kubectl -n argocd get application/shop -o json")
        .json()["spec"]
        .take();
    spec["source"]["kustomize"] = json!({"images": ["shop/web:9"]});
    argo.api("PUT", "applications/shop/spec", &spec.to_string())
        .json();
    shows("drift -A --table", "spec.source.kustomize.images");
    shows(
        "drift application/shop -n argocd",
        "spec.source.kustomize.images: open",
    );
}
