//! Managers on a hub, and managers that generate managers.

use serde_json::{Value, json};

use crate::decision::table::check;
use crate::fixtures::{install_chart, patched, synced};
use crate::testbed::argo::{self, Argo, CONTROLLER, deployment};
use crate::testbed::flux::{self, config_map, kustomization};
use crate::testbed::guard::{Guard, of_type};
use crate::testbed::node::Node;
use crate::testbed::plane::{ADMIN, DEV, Plane, open_crd};
use crate::testbed::sandbox::until;

/// A kubeconfig with only the rights that the shipped example gives.
fn reader_of(hub: &Plane) -> String {
    hub.apply(ADMIN, &crate::project::read("examples/hub-rbac.yaml"));
    hub.add_token("handsoff-spokes", "spoke", None);
    hub.sandbox.read(&hub.kubeconfig("spoke"))
}

fn policy(more: &Value) -> String {
    let hub = json!({
        "name": "mgmt",
        "kubeconfig": "hubs/mgmt/kubeconfig",
        "destinations": ["prod-eu", "flux-system/prod-eu"],
        "identities": ["system:serviceaccount:fleet:deployer"],
    });
    json!({"mode": "deny", "hubs": [patched(hub, more)]}).to_string()
}

/// Adds a Kustomization that deploys to this spoke, and managers that list the same names for other
/// clusters. No controller runs for them, so their statuses are written here.
fn add_bystanders(hub: &Plane, spoke: &Plane) {
    flux::install(hub);
    hub.ok(ADMIN, "kubectl create ns shop");
    spoke.ok(
        ADMIN,
        "for name in fluxed namesake; do kubectl -n shop create cm $name; done",
    );
    for (name, kubeconfig, member) in [
        ("ours", json!("prod-eu"), "fluxed"),
        ("theirs", json!("prod-us"), "namesake"),
        ("own", Value::Null, "namesake"),
    ] {
        let spec = if kubeconfig.is_null() {
            json!({})
        } else {
            json!({"kubeConfig": {"secretRef": {"name": kubeconfig}}})
        };
        flux::reconcile(
            hub,
            &kustomization("flux-system", name, &spec),
            &[config_map("shop", member)],
        );
    }
    let elsewhere = json!({
        "metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}},
        "spec": {"destination": {"server": null, "name": "prod-us"}},
    });
    hub.apply(
        CONTROLLER,
        &synced(
            hub,
            "shop-us",
            &[config_map("shop", "namesake")],
            &elsewhere,
        )
        .to_string(),
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn argo_cd_on_a_hub_guards_a_spoke_through_an_outage() {
    let hub = Plane::start();
    let spoke = Plane::start();
    let argo = Argo::start(&hub);
    register_the_spoke_with_argo_cd(&hub, &spoke);
    let mut guard = Guard::start(&spoke, "mode: deny");

    guard.set_policy(&policy(&json!({})));
    await_hub_phase(&guard, "ConfigError");
    let kubeconfig = reader_of(&hub);
    spoke.sandbox.write("hubs/mgmt/kubeconfig", &kubeconfig);
    await_hub_phase(&guard, "Running");
    the_hub_deploys_to_the_spoke_unhindered(&hub, &spoke, &argo, &guard);
    members_of_the_hubs_managers_are_guarded(&spoke, &guard);
    guarding_goes_on_while_the_hub_is_down(&hub, &spoke, &guard);
    guarding_goes_on_while_the_token_is_wrong(&hub, &spoke, &guard, &kubeconfig);
    the_hub_can_be_paused_and_removed(&spoke, &guard);
    each_outage_is_recorded_without_the_token(&spoke, &mut guard);
}

fn register_the_spoke_with_argo_cd(hub: &Plane, spoke: &Plane) {
    spoke.add_account("fleet", "deployer", "cluster-admin");
    let authority =
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, spoke.authority.pem());
    let config =
        json!({"bearerToken": spoke.token("deployer"), "tlsClientConfig": {"caData": authority}});
    let metadata =
        json!({"name": "prod-eu", "labels": {"argocd.argoproj.io/secret-type": "cluster"}});
    let data = json!({"name": "prod-eu", "server": spoke.url, "config": config.to_string()});
    hub.apply(
        CONTROLLER,
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})
            .to_string(),
    );
}

/// Waits for the phase, in which the replica must be ready and its metric must agree.
fn await_hub_phase(guard: &Guard<'_>, phase: &str) {
    until(&format!("the hub is {phase}"), || {
        guard.component("hub/mgmt")["phase"] == phase
    });
    let series = format!(r#"handsoff_hub_phase{{hub="mgmt",phase="{phase}"}}"#);
    assert!(guard.admin("/readyz").is_some() && guard.metric(&series) == 1);
}

fn check_edit(spoke: &Plane, guard: &Guard<'_>, outcome: &str, shown: &str) {
    let row = format!(
        "dev | {outcome} | kubectl -n shop label --overwrite deploy/web a=$RANDOM => {shown}"
    );
    check(spoke, guard, &row);
}

fn the_hub_deploys_to_the_spoke_unhindered(
    hub: &Plane,
    spoke: &Plane,
    argo: &Argo<'_>,
    guard: &Guard<'_>,
) {
    argo.commit(&[("apps/shop/web.yaml", &deployment("web", "web:1"))]);
    argo.deploy(
        "shop",
        "shop",
        &json!({"destination": {"server": null, "name": "prod-eu"}}),
    );
    argo.push(
        "shop",
        &[("apps/shop/web.yaml", &deployment("web", "web:2"))],
    );
    add_bystanders(hub, spoke);
    guard.await_members(2);
    assert_eq!(
        (guard.metric("handsoff_managers"), guard.decisions().len()),
        (2, 0)
    );
}

fn members_of_the_hubs_managers_are_guarded(spoke: &Plane, guard: &Guard<'_>) {
    let table = "
        dev | deny managed | kubectl -n shop scale deploy/web --replicas 0 => managed by Argo CD Application argocd/shop on hub mgmt.
        dev | deny managed | kubectl -n shop label cm/fluxed a=b => Flux Kustomization flux-system/ours on hub mgmt
        dev | allow | kubectl -n shop label cm/namesake a=b
        dev | deny contains-managed | kubectl delete ns shop => 2 objects
        dev | allow | kubectl create ns argocd && kubectl delete ns argocd --wait=false";
    check(spoke, guard, table);
    assert!(
        !spoke
            .sh(DEV, "kubectl -n shop delete deploy/web")
            .stderr
            .contains("platform.git")
    );
    guard.set_policy(&policy(&json!({"showRepository": true})));
    check_edit(
        spoke,
        guard,
        "deny managed",
        "platform.git, apps/shop (main)",
    );
    let why = spoke
        .sh(
            DEV,
            "handsoff why deploy/web -n shop --policy guard.yaml -o json",
        )
        .json();
    assert_eq!([&why["state"], &why["lead"]["hub"]], ["agree", "mgmt"]);
    assert_eq!(
        spoke
            .sh(DEV, "handsoff scan -n shop --policy guard.yaml -o json")
            .json()["summary"]["guarded"],
        2
    );
}

fn guarding_goes_on_while_the_hub_is_down(hub: &Plane, spoke: &Plane, guard: &Guard<'_>) {
    hub.stop_api_server();
    await_hub_phase(guard, "ConnectionError");
    until("the lists are marked", || {
        spoke
            .sh(DEV, "kubectl -n shop delete deploy/web --dry-run=server")
            .stderr
            .contains("stale")
    });
    check_edit(spoke, guard, "deny managed", "(stale: as last seen)");
    assert_eq!(guard.decisions().pop().unwrap()["stale"], true);
    spoke
        .sh(DEV, "handsoff why deploy/web -n shop --policy guard.yaml")
        .fails(0, "hub mgmt could not be read");
    hub.start_api_server();
    await_hub_phase(guard, "Running");
    check_edit(spoke, guard, "deny managed", "on hub mgmt.");
}

fn guarding_goes_on_while_the_token_is_wrong(
    hub: &Plane,
    spoke: &Plane,
    guard: &Guard<'_>,
    kubeconfig: &str,
) {
    spoke.sandbox.write(
        "hubs/mgmt/kubeconfig",
        &kubeconfig.replace(&hub.token("spoke"), "CANARY"),
    );
    await_hub_phase(guard, "ConfigError");
    check_edit(spoke, guard, "deny managed", "stale");
    spoke.sandbox.write("hubs/mgmt/kubeconfig", &reader_of(hub));
    await_hub_phase(guard, "Running");
}

fn the_hub_can_be_paused_and_removed(spoke: &Plane, guard: &Guard<'_>) {
    guard.set_policy(&policy(
        &json!({"paused": true, "pauseReason": "moving house"}),
    ));
    await_hub_phase(guard, "Paused");
    assert_eq!(
        guard.component("hub/mgmt")["message"],
        "paused: moving house"
    );
    check_edit(spoke, guard, "warn claimed", "says that it belongs to");
    guard.set_policy("mode: deny");
    until("the hub is gone", || guard.component("hub/mgmt").is_null());
}

fn each_outage_is_recorded_without_the_token(spoke: &Plane, guard: &mut Guard<'_>) {
    let mut blind = of_type(guard.stop(), "blind");
    blind.retain(|record| record["subject"] == "hub/mgmt");
    assert!(
        blind.len() >= 8
            && blind
                .chunks(2)
                .all(|pair| pair[0]["phase"] == "begin" && pair[1]["phase"] == "end"),
        "{blind:#?}"
    );
    assert!(
        !spoke
            .ok(DEV, "cat guard*.log guard*.out")
            .contains("CANARY")
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_chart_mounts_a_hubs_kubeconfig_and_status_shows_its_phase() {
    // The cluster is its own hub.
    let plane = Plane::start().with_controllers();
    argo::install(&plane);
    plane.sandbox.write("hub-kubeconfig", &reader_of(&plane));
    plane.ok(
        ADMIN,
        "kubectl create ns handsoff \
         && kubectl -n handsoff create secret generic mgmt --from-file kubeconfig=hub-kubeconfig",
    );
    let policy: Value = serde_json::from_str(&policy(&json!({}))).unwrap();
    install_chart(
        &plane,
        &json!({"policy": policy, "hubSecrets": [{"hub": "mgmt", "secretName": "mgmt"}]}),
    );
    let _pods = Node::start(&plane).run::<1>();
    until("the hub is running", || {
        plane
            .sh(DEV, "handsoff status")
            .stdout
            .contains("up (Running)")
    });
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn an_application_set_generates_and_updates_what_a_person_may_not_edit() {
    let plane = Plane::start();
    let mut argo = Argo::start(&plane);
    let guard = Guard::start(&plane, "mode: deny");
    argo.start_application_sets();

    argo.commit(&[
        ("apps/shop/web.yaml", &deployment("web", "web:1")),
        ("apps/root/set.json", &application_set(&argo, 3, "sync")),
    ]);
    argo.deploy("root", "argocd", &json!({}));
    argo.await_synced("shop");
    argo.push(
        "root",
        &[("apps/root/set.json", &application_set(&argo, 4, "sync"))],
    );
    plane.await_field(
        "application/shop -n argocd",
        ".spec.revisionHistoryLimit",
        "4",
    );
    assert_eq!(guard.decisions(), [] as [Value; 0]);

    only_ignored_fields_of_a_generated_application_may_be_edited(&plane, &guard);
    why_and_unlock_name_the_application_set(&plane);
    argo.push(
        "root",
        &[("apps/root/set.json", &application_set(&argo, 5, "sync"))],
    );
    plane.await_field(
        "application/shop -n argocd",
        ".spec.revisionHistoryLimit}{.metadata.annotations.note}{.spec.info[0].name",
        "5minea",
    );
    argo.push(
        "root",
        &[(
            "apps/root/set.json",
            &application_set(&argo, 5, "create-only"),
        )],
    );
    check(
        &plane,
        &guard,
        "dev | audit ignored-fields | kubectl -n argocd label application/shop a=b",
    );
}

fn application_set(argo: &Argo<'_>, history: u8, sync: &str) -> String {
    let template = argo.application(
        "{{name}}",
        "shop",
        &json!({"revisionHistoryLimit": history}),
    );
    let spec = json!({
        "generators": [{"list": {"elements": [{"name": "shop"}]}}],
        "template": {"metadata": {"name": "{{name}}"}, "spec": template["spec"]},
        "preservedFields": {"annotations": ["note"]}, "syncPolicy": {"applicationsSync": sync},
        "ignoreApplicationDifferences": [{"name": "shop", "jsonPointers": ["/spec/info"]}],
    });
    json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "ApplicationSet",
        "metadata": {"name": "fleet"},
        "spec": spec,
    })
    .to_string()
}

fn only_ignored_fields_of_a_generated_application_may_be_edited(plane: &Plane, guard: &Guard<'_>) {
    let table = r#"
        dev | deny managed | kubectl -n argocd label application/shop a=b => it will undo this edit at once
        dev | deny managed | kubectl -n argocd annotate application/shop a=b => the template of ApplicationSet argocd/fleet, defined in file://
        dev | deny managed | kubectl -n argocd patch application/shop --type merge -p '{"metadata":{"ownerReferences":null}}'
        dev | audit ignored-fields | kubectl -n argocd annotate application/shop note=mine
        dev | audit ignored-fields | kubectl -n argocd patch application/shop --type merge -p '{"spec":{"info":[{"name":"a","value":"b"}]}}'
        dev | audit operation | kubectl -n argocd annotate application/shop argocd.argoproj.io/refresh=normal
        dev | deny contains-managed | kubectl -n argocd delete applicationset/fleet => 2 objects
        dev | deny managed | kubectl -n argocd delete applicationset/fleet --cascade=orphan"#;
    check(plane, guard, table);
}

fn why_and_unlock_name_the_application_set(plane: &Plane) {
    let why = plane.ok(DEV, "handsoff why deploy/web -n shop");
    assert!(
        why.contains("─ itself managed by Argo CD ApplicationSet argocd/fleet")
            && why.contains("by Argo CD Application argocd/root"),
        "{why}"
    );
    let said = plane.ok(DEV, "handsoff unlock deploy/web -n shop --reason INC-1");
    assert!(
        said.contains("--pause") && !said.contains("skip-reconcile"),
        "the set would take that annotation off at once: {said}"
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_flux_operators_kinds_guard_their_members() {
    const OPERATOR: &str = "flux-operator";
    let plane = Plane::start();
    let crd = |kind| open_crd("fluxcd.controlplane.io", "v1", kind, &json!({"status": {}}));
    plane.install_crds(&["ResourceSet", "FluxInstance"].map(crd).concat());
    plane.add_account("flux-system", OPERATOR, "cluster-admin");
    plane.add_account("flux-system", "tenant", "cluster-admin");
    for (kind, name, prefix) in [
        ("ResourceSet", "apps", "resourceset."),
        ("FluxInstance", "flux", ""),
    ] {
        let manager = json!({
            "apiVersion": "fluxcd.controlplane.io/v1",
            "kind": kind,
            "metadata": {"name": name},
            "spec": {"serviceAccountName": "tenant"},
        });
        let labels = json!({
            format!("{prefix}fluxcd.controlplane.io/name"): name,
            format!("{prefix}fluxcd.controlplane.io/namespace"): "flux-system",
        });
        let metadata =
            json!({"labels": labels, "annotations": {"kustomize.toolkit.fluxcd.io/ssa": "Ignore"}});
        plane.apply(
            OPERATOR,
            &format!(
                "{manager}{}",
                patched(config_map("default", name), &json!({"metadata": metadata}))
            ),
        );
        let status = json!({
            "status": {
                "inventory": {"entries": [{"id": format!("default_{name}__ConfigMap"), "v": "v1"}]},
            },
        });
        plane.ok(
            OPERATOR,
            &format!("kubectl patch {kind}/{name} --subresource status --type merge -p '{status}'"),
        );
    }
    let guard = Guard::start(&plane, "mode: deny");
    let as_tenant = "--as system:serviceaccount:flux-system:tenant --field-manager flux-operator";
    let table = format!(
        r#"
        dev | deny managed | kubectl label cm/apps a=b => Flux Operator will undo this edit within 1h
        dev | deny managed | kubectl delete cm/flux => the spec of FluxInstance flux-system/flux
        dev | deny contains-managed | kubectl -n flux-system delete resourceset/apps
        dev | deny member-list | kubectl -n flux-system patch resourceset/apps --subresource status --type merge -p '{{"status":null}}'
        flux-operator | allow | kubectl -n default label cm/flux a=b
        dev | allow | kubectl patch cm/apps -p '{{"data":{{"colour":"red"}}}}' {as_tenant}
        dev | warn automation | kubectl patch cm/flux -p '{{"data":{{"colour":"red"}}}}' {as_tenant}
        dev | audit manager-changed | handsoff unlock cm/apps --reason INC-1 | grep '^  kubectl annotate' | sh && handsoff lock cm/apps && sleep 1
        dev | deny suspended | kubectl label cm/apps a=b"#
    );
    check(&plane, &guard, &table);
    assert_eq!(
        plane.sh(DEV, "handsoff why cm/flux -o json").json()["direct"]["claims"][0]["source"],
        "flux-instance-labels"
    );
}
