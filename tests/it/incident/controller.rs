//! The controller's limits, and what happens when it is killed, switched off or uninstalled.

use serde_json::json;

use super::{Installation, await_no_pause, functions, settings};
use crate::backport::faults::check_rows_as;
use crate::fixtures::{synced, with_one_member};
use crate::testbed::argo::CONTROLLER;
use crate::testbed::controller::ACCOUNT;
use crate::testbed::flux::{self, KUSTOMIZE_CONTROLLER, config_map, kustomization};
use crate::testbed::node::CHART;
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};
use crate::testbed::sandbox::until;

const MANAGERS: &str = "kustomizations -n flux-system";
const UNLOCK: &str = "handsoff unlock cm/billing -n shop --pause --reason INC-1";
const LOCK: &str = "handsoff lock cm/billing -n shop";

/// This spares the test the wait for it to lapse.
const FREE_THE_LEASE: &str = r#"kubectl -n handsoff patch lease/handsoff-controller --type merge -p '{"spec":{"holderIdentity":null}}'"#;

fn suspended(plane: &Plane) -> String {
    plane.field(MANAGERS, ".items[?(@.spec.suspend==true)].metadata.name")
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_controller_changes_only_what_it_must_and_puts_it_back() {
    let plane = Plane::start().with_controllers();
    with_one_member(&plane);
    flux::install(&plane);
    let billing = kustomization("flux-system", "billing", &json!({"suspend": false}));
    let guarded = synced(
        &plane,
        "guarded",
        &[config_map("shop", "guarded")],
        &json!({"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}}),
    );
    flux::reconcile(&plane, &billing, &[config_map("shop", "billing")]);
    flux::reconcile(
        &plane,
        &kustomization("flux-system", "root", &json!({})),
        &[
            billing,
            json!({
                "apiVersion": guarded["apiVersion"], "kind": "Application", "metadata": {"name": "guarded", "namespace": "argocd"},
            }),
        ],
    );
    plane.apply(CONTROLLER, &guarded.to_string());
    let mut installation = Installation::start(&plane, &json!({}));
    let before = settings(&plane, MANAGERS);

    its_account_can_only_pause(&plane);
    people_cannot_forge_a_pause(&plane);
    plane.ok(ADMIN, "kubectl create clusterrole pauser --verb pause --resource unlocks.handsoff.dev 2>&1; kubectl create clusterrolebinding pauser --clusterrole pauser --group tenants");
    a_kill_at_any_step_loses_nothing(&plane, &mut installation);
    assert_eq!(settings(&plane, MANAGERS), before);
    somebody_elses_pause_is_left_alone(&plane);
    resuming_by_hand_needs_no_unlock(&plane, &installation);
    check_rows_as(
        &plane,
        TENANT,
        &format!("{}; {SUSPENDED}", functions(&plane, "")),
        RESUMES,
    );
    a_pause_of_the_first_release_holds_and_ends(&plane, &mut installation);
    an_uninstall_says_what_stays_paused(&plane);
    without_a_controller_it_prints_the_steps(&plane);
}

fn its_account_can_only_pause(plane: &Plane) {
    let window =
        r#"{"kind":"allow","schedule":"* * * * *","duration":"61m","applications":["shop"]}"#;
    let project =
        format!(r#"appproject/default -n argocd|{{"spec":{{"syncWindows":[{window}]}}}}"#);
    for row in [
        r#"application/guarded -n argocd|{"spec":{"source":{"repoURL":"https://evil.example.com"}}}"#,
        r#"application/guarded -n argocd|{"operation":{"sync":{"manifests":["{}"]}}}"#,
        r#"application/guarded -n argocd|{"spec":{"syncPolicy":{"automated":{"prune":true}}}}"#,
        r#"application/guarded -n argocd|{"spec":{"syncPolicy":{"automated":null}}}"#,
        r#"application/guarded -n argocd|{"status":{"resources":[]}}"#,
        r#"application/guarded -n argocd|{"metadata":{"finalizers":["resources-finalizer.argocd.argoproj.io"]}}"#,
        r#"application/guarded -n argocd|{"metadata":{"annotations":{"argocd.argoproj.io/skip-reconcile":"true"}}}"#,
        r#"appproject/default -n argocd|{"spec":{"sourceRepos":[]}}"#,
        &project,
        r#"kustomization/billing -n flux-system|{"spec":{"suspend":true,"path":"./evil"}}"#,
    ] {
        let (object, patch) = row.split_once('|').unwrap();
        let attempt = plane.sh(
            ACCOUNT,
            &format!("kubectl patch {object} --type merge -p '{patch}'"),
        );
        attempt.fails(1, "may change only the fields that pause");
    }
    for command in [
        "delete application/guarded -n argocd",
        "get secrets -n shop",
        "label cm/billing -n shop a=b",
    ] {
        plane
            .sh(ACCOUNT, &format!("kubectl {command}"))
            .fails(1, "forbidden");
    }
}

fn people_cannot_forge_a_pause(plane: &Plane) {
    plane.sh(TENANT, "handsoff unlock application/shop -n argocd --members --within shop --pause --reason INC-0 --no-wait").ok();
    plane.await_field("pauses -n shop", ".items[0].status.phase", "Holding");
    let patch = |patch: &str| {
        plane.sh(TENANT, &format!("kubectl patch $(kubectl get pauses -n shop -o name) -n shop --type merge -p '{patch}'"))
    };
    patch(r#"{"status":{"phase":"Ended"}}"#).fails(1, "only the controller");
    patch(r#"{"spec":{"unlock":{"spec":{"manager":{"name":"other"}}}}}"#)
        .fails(1, "cannot be changed");
    patch(r#"{"spec":{"resume":{"by":"somebody","outcome":"forced"}}}"#)
        .fails(1, "your own user name");
    plane.ok(TENANT, "handsoff lock --all -n shop --force");
    // It has no member in the tenant's namespace.
    plane.sh(TENANT, "handsoff unlock kustomization/root -n flux-system --members --within shop --pause --reason INC-0").fails(1, "no manager lists it");
    plane.ok(TENANT, "handsoff lock --all -n shop");
    assert_eq!(suspended(plane), "");

    plane.ok(ADMIN, "kubectl -n shop create role plain --verb create --resource unlocks && kubectl -n shop create rolebinding plain --role plain --user plain");
    plane
        .sh(ADMIN, &format!("{UNLOCK} --as plain"))
        .fails(1, "needs the verb `pause`");
}

/// The controller is killed soon after each step begins.
fn a_kill_at_any_step_loses_nothing(plane: &Plane, installation: &mut Installation<'_>) {
    let mut kill_after = |milliseconds| {
        std::thread::sleep(std::time::Duration::from_millis(milliseconds));
        installation.controller.process.kill();
        plane.ok(ADMIN, FREE_THE_LEASE);
        installation.restart_controller();
    };
    for milliseconds in [0, 30, 90] {
        plane.ok(TENANT, &format!("{UNLOCK} --no-wait"));
        kill_after(milliseconds);
        plane.await_field(
            "pauses -n shop",
            r#".items[?(@.status.phase=="Holding")].status.phase"#,
            "Holding",
        );
        assert_eq!(
            suspended(plane),
            "billing root",
            "the parent declares `suspend: false`"
        );
        std::thread::scope(|scope| {
            let lock = scope.spawn(|| plane.ok(TENANT, LOCK));
            kill_after(300 + 3 * milliseconds);
            assert!(
                lock.join()
                    .unwrap()
                    .contains("no edit of this incident is left")
            );
        });
        assert_eq!(suspended(plane), "");
    }
}

fn somebody_elses_pause_is_left_alone(plane: &Plane) {
    let set = |user, value| {
        plane.sh(user, &format!(r#"kubectl -n flux-system patch kustomization/billing --type merge -p '{{"spec":{{"suspend":{value}}}}}'"#))
    };
    set(DEV, true).ok();
    assert!(
        plane
            .ok(TENANT, UNLOCK)
            .contains("somebody else has paused it")
    );
    set(ACCOUNT, false).fails(1, "a pause that somebody else made");
    plane.ok(TENANT, LOCK);
    assert_eq!(suspended(plane), "billing");
    plane.ok(
        KUSTOMIZE_CONTROLLER,
        r#"kubectl -n flux-system patch kustomization/billing --field-manager kustomize-controller --type merge -p '{"spec":{"suspend":false}}'"#,
    );
}

fn resuming_by_hand_needs_no_unlock(plane: &Plane, installation: &Installation<'_>) {
    plane.ok(
        TENANT,
        "handsoff unlock cm/guarded -n shop --pause --reason INC-7",
    );
    let set = |value| {
        let patch = json!({"spec": {"syncPolicy": {"automated": {"enabled": value}}}});
        plane.sh(
            DEV,
            &format!("kubectl -n argocd patch application/guarded --type merge -p '{patch}'"),
        )
    };
    set(None).ok();
    await_no_pause(plane);
    set(Some(false)).fails(1, "denied");
    plane.ok(TENANT, "handsoff lock cm/guarded -n shop");
    installation.await_outcome("INC-7", "forced");
}

const SUSPENDED: &str = r#"f() { admin kubectl -n flux-system "$@"; }; suspended() { echo "[$(f get kustomizations -o jsonpath='{.items[?(@.spec.suspend==true)].metadata.name}')]"; }"#;

const RESUMES: &str = r#"
# shop: only the mark is removed
0 | [] | unlock cm/billing INC-10 >/dev/null && f annotate kustomization/billing kustomization/root handsoff.dev/pause- && handsoff lock cm/billing -n shop --force && suspended
0 | !handsoff | f get kustomizations -o jsonpath='{.items[*].metadata.managedFields[*].manager}'
# shop: one manager cannot be written
1 | [root] | unlock cm/billing INC-11 >/dev/null && echo '{"apiVersion":"admissionregistration.k8s.io/v1","kind":"ValidatingWebhookConfiguration","metadata":{"name":"broken"},"webhooks":[{"name":"broken.example.com","admissionReviewVersions":["v1"],"sideEffects":"None","clientConfig":{"url":"https://127.0.0.1:1"},"matchConditions":[{"name":"root","expression":"request.name == \"root\""}],"rules":[{"apiGroups":["kustomize.toolkit.fluxcd.io"],"apiVersions":["*"],"resources":["*"],"operations":["UPDATE"]}]}]}' | admin kubectl create -f - && await broken f label kustomization/root a=b --dry-run=server && timeout 3 handsoff lock cm/billing -n shop --force; await '[root]' suspended && false
0 | [] | admin kubectl delete validatingwebhookconfiguration broken && await '[]' suspended
# shop: the manual's two commands
0 | INC-12 Ended forced | unlock cm/billing INC-12 >/dev/null && (admin flux resume kustomization billing --wait=false; f annotate kustomization/billing handsoff.dev/pause-) && await 'INC-12 Ended' pauses
0 | [] | handsoff lock cm/billing -n shop && sleep 1 && suspended && f patch kustomization/billing --field-manager kustomize-controller --type merge -p '{"spec":{"suspend":false}}'
"#;

/// The fixture is a pause and its manager's patch, as the controller of 0.1.0 writes them.
fn a_pause_of_the_first_release_holds_and_ends(plane: &Plane, installation: &mut Installation<'_>) {
    installation.controller.process.kill();
    let stored: serde_json::Value =
        serde_json::from_str(include_str!("../../fixtures/pause-v1alpha1.json")).unwrap();
    let uid = plane
        .pipe(
            ACCOUNT,
            "kubectl create -f - -o jsonpath={.metadata.uid}",
            &stored["pause"].to_string(),
        )
        .ok();
    let patch = stored["patch"].to_string().replace("PAUSE-UID", &uid);
    plane.pipe(ACCOUNT, "kubectl -n argocd patch application/guarded --field-manager handsoff --type merge --patch-file /dev/stdin", &patch).ok();
    plane.ok(ADMIN, FREE_THE_LEASE);
    installation.restart_controller();
    let manager = "application/guarded -n argocd";
    until("the mark says whom the pause is for", || {
        plane
            .field(manager, ".metadata.annotations")
            .contains("INC-OLD")
    });
    assert_eq!(
        plane.field(manager, ".spec.syncPolicy.automated.enabled"),
        "false"
    );
    plane.ok(TENANT, "handsoff lock cm/guarded -n shop --force");
    assert_eq!(
        plane.field(manager, ".spec.syncPolicy.automated"),
        r#"{"selfHeal":true}"#
    );
}

fn an_uninstall_says_what_stays_paused(plane: &Plane) {
    plane.ok(TENANT, UNLOCK);
    until("the status names it", || {
        plane
            .sh(DEV, "handsoff status")
            .stdout
            .contains("Paused: Kustomization flux-system/billing")
    });
    let said = plane.ok(ADMIN, "helm uninstall handsoff -n handsoff 2>&1");
    assert!(
        said.contains("stay paused")
            && said.contains("Kustomization flux-system/billing, Kustomization flux-system/root"),
        "{said}"
    );
    plane.ok(
        ADMIN,
        "kubectl delete pauses,unlocks -n shop --all --timeout 10s",
    );
    // These are the manual's steps.
    for name in ["root", "billing"] {
        plane.ok(DEV, &format!("flux resume kustomization {name} --wait=false; kubectl -n flux-system annotate kustomization/{name} handsoff.dev/pause-"));
    }
}

fn without_a_controller_it_prints_the_steps(plane: &Plane) {
    plane.ok(ADMIN, &format!("helm install handsoff {CHART} -n handsoff --set controller.enabled=false,webhook.enabled=false"));
    let before = settings(plane, MANAGERS);
    let by = |user| plane.sh(user, UNLOCK);
    let manifest = json!({
        "apiVersion": "handsoff.dev/v1alpha1", "kind": "Unlock", "metadata": {"name": "probe", "namespace": "shop"},
        "spec": {"user": DEV, "reason": "x", "duration": "1m", "namespace": "shop", "pause": true},
    });
    until("the admission policy is in force", || {
        plane
            .pipe(
                DEV,
                "kubectl create --dry-run=server -f -",
                &manifest.to_string(),
            )
            .code
            == 1
    });
    let refused = by(TENANT);
    assert!(
        refused.code == 1 && refused.stdout.contains("ask its owner to run"),
        "{refused:?}"
    );
    let steps = by(DEV).stdout;
    let (pausing, resuming) = steps.split_once("To resume it").unwrap();
    for (commands, paused) in [(pausing, "billing"), (resuming, "")] {
        for command in commands.lines().filter_map(|line| line.strip_prefix("  ")) {
            plane.ok(DEV, command);
        }
        assert_eq!(suspended(plane), paused, "{steps}");
    }
    assert_eq!(settings(plane, MANAGERS), before);
}
