//! Whole incidents under real Argo CD.

use serde_json::{Value, json};

use super::faults::application_set;
use super::{COLLEAGUE, Installation, await_no_pause, from_runbook, settings};
use crate::backport::clone;

use crate::testbed::argo::{Argo, CONTROLLER, deployment};
use crate::testbed::plane::{ADMIN, Plane, TENANT};

const MANAGERS: &str = "applications,appprojects -n argocd";

/// Gives Argo CD the chance to heal the Deployment, and returns its image then.
fn image_after_a_comparison(
    plane: &Plane,
    argo: &Argo<'_>,
    application: &str,
    name: &str,
) -> String {
    argo.refresh("root");
    argo.refresh(application);
    std::thread::sleep(std::time::Duration::from_secs(2));
    plane.field(
        &format!("deploy/{name} -n shop"),
        ".spec.template.spec.containers[0].image",
    )
}

/// `shop` is a child of `root`. So is `spelled`, which spells out that it syncs, in a project whose windows are in Git too.
fn commit_apps(argo: &Argo<'_>) {
    let window = json!({"kind": "deny", "schedule": "0 0 1 1 *", "duration": "1m", "applications": ["other"]});
    let project = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "windows", "namespace": "argocd"},
        "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}], "syncWindows": [window]},
    });
    let spelled = json!({"project": "windows", "syncPolicy": {"automated": {"enabled": true}}});
    argo.commit(&[
        (
            "apps/root/shop.json",
            &argo.application("shop", "shop", &json!({})).to_string(),
        ),
        (
            "apps/root/spelled.json",
            &argo.application("spelled", "shop", &spelled).to_string(),
        ),
        ("apps/root/project.json", &project.to_string()),
        ("apps/shop/web.yaml", &deployment("web", "shop/web:1.0")),
        ("apps/shop/api.yaml", &deployment("api", "shop/api:1.0")),
        (
            "apps/spelled/cart.yaml",
            &deployment("cart", "shop/cart:1.0"),
        ),
        (
            "apps/generated/search.yaml",
            &deployment("search", "shop/search:1.0"),
        ),
    ]);
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_runbook_works_as_written_and_no_fix_is_undone() {
    let plane = Plane::start().with_controllers();
    let mut argo = Argo::start(&plane);
    argo.start_application_sets();
    commit_apps(&argo);
    plane.apply(
        CONTROLLER,
        &application_set(&argo, "generated", &json!({})).to_string(),
    );
    argo.deploy("root", "argocd", &json!({}));
    for name in ["shop", "spelled", "generated"] {
        argo.refresh(name);
        argo.await_synced(name);
    }
    let mut installation = Installation::start(&plane, &json!({}));
    clone(&plane, &argo.repository);
    let before = settings(&plane, MANAGERS);

    under_an_app_of_apps(&plane, &argo, &installation);
    assert_eq!(settings(&plane, MANAGERS), before);
    with_a_window_that_outlasts_its_unlock(&plane, &argo, &mut installation);
    assert_eq!(settings(&plane, MANAGERS), before);
    two_people_at_once(&plane, &argo, &installation);
    assert_eq!(settings(&plane, MANAGERS), before);
    where_the_parent_must_be_paused_too(&plane, &argo, &installation);
    assert_eq!(settings(&plane, MANAGERS), before);
}

fn push(plane: &Plane) -> String {
    plane
        .ok(
            TENANT,
            "git -C platform.git pull -q ../work main && git -C work rev-parse HEAD",
        )
        .trim()
        .into()
}

fn under_an_app_of_apps(plane: &Plane, argo: &Argo<'_>, installation: &Installation<'_>) {
    let (edit, lock) = (
        from_runbook("kubectl set image"),
        from_runbook("handsoff lock"),
    );
    plane.sh(TENANT, &edit).fails(1, "in emergency:");
    let said = plane.ok(TENANT, &from_runbook("handsoff unlock"));
    assert!(
        said.contains("is paused until Git has the edits") && !said.contains("argocd"),
        "{said}"
    );
    plane.ok(TENANT, &edit);
    assert_eq!(
        image_after_a_comparison(plane, argo, "shop", "web"),
        "shop/web:1.1"
    );
    let enabled = plane.field(
        "application/root application/shop -n argocd",
        ".items[*].spec.syncPolicy.automated.enabled",
    );
    assert_eq!(enabled, "false", "only the child is paused");
    everybody_can_see_it(plane, installation);

    let locked = plane.sh(
        TENANT,
        &format!("cd work && {}", lock.replace(" --repo .", "")),
    );
    assert!(
        locked.code == 1
            && locked
                .stdout
                .contains(r#"it is "shop/web:1.1", and Git had "shop/web:1.0""#),
        "{locked:?}"
    );
    plane
        .sh(TENANT, &edit.replace("1.1", "1.2"))
        .fails(1, "denied");
    assert_eq!(
        image_after_a_comparison(plane, argo, "shop", "web"),
        "shop/web:1.1"
    );
    installation
        .controller
        .await_metric(plane, r#"handsoff_pauses{phase="outlasting"} 1"#);
    installation.await_outcome("INC-123", "open");

    plane.ok(
        TENANT,
        &format!("cd work && {}", from_runbook("handsoff backport")),
    );
    let revision = push(plane);
    argo.await_revision("shop", &revision);
    await_no_pause(plane);
    assert!(
        plane
            .ok(TENANT, &format!("cd work && {lock}"))
            .contains("The pause has ended")
    );
    assert_eq!(
        image_after_a_comparison(plane, argo, "shop", "web"),
        "shop/web:1.1"
    );
    let row = installation.await_outcome("INC-123", "in-git");
    assert_eq!(
        json!([row["users"], row["objects"][0]["name"], row["revision"]]),
        json!([[TENANT], "web", revision])
    );
}

fn everybody_can_see_it(plane: &Plane, installation: &Installation<'_>) {
    let until = plane.field("pauses -n shop", ".items[0].spec.unlock.until");
    let listing = plane.ok(TENANT, "kubectl get handsoff -n shop || true");
    assert_eq!(
        (
            listing.matches("Deployment shop/web").count(),
            listing.matches(&until).count()
        ),
        (2, 2),
        "{listing}"
    );
    let events = plane.ok(TENANT, "kubectl get events -n shop");
    assert!(
        events.contains("Unlocked") && events.contains("Paused"),
        "{events}"
    );
    let status = plane.sh(ADMIN, "handsoff status -o json").stdout;
    let status: Value = serde_json::from_str(&status).unwrap();
    assert_eq!(
        [&status["unlocks"][0]["user"], &status["pauses"][0]["state"]],
        [TENANT, "holding"]
    );
    installation
        .controller
        .await_metric(plane, "handsoff_unlocks_open 1");
}

/// An ApplicationSet's child. The unlock expires, and the controller is killed while the pause lasts.
fn with_a_window_that_outlasts_its_unlock(
    plane: &Plane,
    argo: &Argo<'_>,
    installation: &mut Installation<'_>,
) {
    plane.ok(
        TENANT,
        "handsoff unlock deploy/search -n shop --pause --for 10s --reason INC-2",
    );
    plane.ok(
        TENANT,
        "kubectl set image deploy/search search=shop/search:2 -n shop",
    );
    assert_eq!(
        plane.field(
            "appproject/default -n argocd",
            ".spec.syncWindows[*].applications[*]"
        ),
        "generated"
    );
    installation.controller.process.kill();
    installation.restart_controller();
    installation
        .controller
        .await_metric(plane, r#"handsoff_pauses{phase="outlasting"} 1"#);
    plane
        .sh(TENANT, "kubectl scale deploy/search --replicas 9 -n shop")
        .fails(1, "denied");
    assert_eq!(
        image_after_a_comparison(plane, argo, "generated", "search"),
        "shop/search:2"
    );

    argo.push(
        "generated",
        &[(
            "apps/generated/search.yaml",
            &deployment("search", "shop/search:2"),
        )],
    );
    await_no_pause(plane);
    assert_eq!(
        image_after_a_comparison(plane, argo, "generated", "search"),
        "shop/search:2"
    );
    installation.await_outcome("INC-2", "in-git");
}

fn two_people_at_once(plane: &Plane, argo: &Argo<'_>, installation: &Installation<'_>) {
    plane.ok(
        TENANT,
        "handsoff unlock deploy/web -n shop --pause --reason INC-3",
    );
    plane.ok(
        COLLEAGUE,
        "handsoff unlock deploy/api -n shop --pause --reason INC-4",
    );
    plane.ok(COLLEAGUE, "handsoff unlock ns/shop --reason INC-5");
    plane.ok(
        COLLEAGUE,
        "kubectl set image deploy/api api=shop/api:2 -n shop",
    );

    let said = plane.ok(TENANT, "handsoff lock deploy/web -n shop");
    assert!(
        said.contains("The pause has ended")
            && said.contains("lets colleague@example.com edit everything in namespace shop"),
        "{said}"
    );
    assert_eq!(
        image_after_a_comparison(plane, argo, "shop", "api"),
        "shop/api:2"
    );

    let said = plane.ok(COLLEAGUE, "handsoff lock --all -n shop --force");
    assert_eq!(said.matches("Locked").count(), 2, "{said}");
    plane.await_field(
        "deploy/api -n shop",
        ".spec.template.spec.containers[0].image",
        "shop/api:1.0",
    );
    installation.await_outcome("INC-4", "forced");
    let resumed = installation
        .pod
        .stream()
        .into_iter()
        .find(|record| record["outcome"] == "forced");
    assert_eq!(resumed.unwrap()["by"], COLLEAGUE);
}

/// An added variable does not show in Argo CD's comparison, so the checkout has the last word.
fn where_the_parent_must_be_paused_too(
    plane: &Plane,
    argo: &Argo<'_>,
    installation: &Installation<'_>,
) {
    plane.ok(ADMIN, "kubectl create clusterrolebinding unlockers --clusterrole handsoff-unlocker --group tenants");
    plane.ok(TENANT, "git -C work pull -q origin main && handsoff unlock deploy/cart -n shop --pause --reason INC-6");
    plane.ok(TENANT, "kubectl set image deploy/cart cart=shop/cart:2 -n shop && kubectl set env deploy/cart DEBUG=1 -n shop");
    assert_eq!(
        image_after_a_comparison(plane, argo, "spelled", "cart"),
        "shop/cart:2"
    );
    assert_eq!(
        plane.field(
            "application/root -n argocd",
            ".spec.syncPolicy.automated.enabled"
        ),
        "false"
    );

    let lock = "handsoff lock deploy/cart -n shop --repo work";
    let lacking = plane.sh(TENANT, lock);
    assert!(
        lacking.code == 1 && lacking.stdout.contains("resuming would undo"),
        "{lacking:?}"
    );
    plane.ok(
        TENANT,
        "handsoff backport deploy/cart -n shop --repo work --commit",
    );
    let unpushed = plane.sh(TENANT, lock);
    assert!(
        unpushed.code == 1 && unpushed.stdout.contains("has not fetched the commit"),
        "{unpushed:?}"
    );
    let revision = push(plane);
    argo.refresh("root");
    argo.await_revision("spelled", &revision);
    await_no_pause(plane);
    assert_eq!(
        image_after_a_comparison(plane, argo, "spelled", "cart"),
        "shop/cart:2"
    );
    assert_eq!(
        installation.await_outcome("INC-6", "in-git")["revision"],
        revision
    );
}
