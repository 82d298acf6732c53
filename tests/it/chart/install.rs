//! Installing, upgrading and removing the chart, with Helm and with Argo CD.

use serde_json::{Value, json};

use crate::fixtures::{HAND_EDIT, await_denial, install_chart, with_one_member};
use crate::testbed::argo::{Argo, deployment};
use crate::testbed::guard::of_type;
use crate::testbed::node::{CHART, Node, Pod};
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};
use crate::testbed::sandbox::{eventually, free_port, until};
use crate::testbed::sinks::Collector;

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn helm_installs_upgrades_and_uninstalls_a_working_guard() {
    let plane = Plane::start().with_controllers();
    with_one_member(&plane);
    let collector = Collector::start(&plane.sandbox, &plane.authority);
    install_with_keys_and_a_sink(&plane, &collector);
    let pods = Node::start(&plane).run::<2>();
    await_denial(&plane);
    exactly_one_replica_makes_the_ca(&pods);
    repeated_denials_leave_one_event_per_replica(&plane);
    status_reports_both_replicas(&plane, &pods);
    why_finds_the_installed_policy_despite_a_decoy(&plane);
    why_asks_the_webhook_what_a_tenant_cannot_see(&plane);
    the_service_account_has_only_the_rights_it_needs(&plane, &pods);
    an_upgrade_switches_to_warn_mode(&plane, &pods);
    an_upgrade_changes_the_actors(&plane);
    an_upgrade_restores_a_deleted_webhook_configuration(&plane, &pods);
    an_off_switch_that_is_left_on_shows(&plane, &pods);
    uninstalling_leaves_nothing_behind(&plane);
    drop(pods.map(Pod::delete));
    the_collected_stream_verifies(&plane, &collector);
}

fn install_with_keys_and_a_sink(plane: &Plane, collector: &Collector) {
    let url = collector.url();
    plane.sandbox.write("collector", &url);
    let keys = "handsoff audit keygen --out audit.key \
        && handsoff audit keygen --seal --out seal.keys && kubectl create ns handsoff";
    plane.ok(
        ADMIN,
        &format!(
            "{keys} && kubectl -n handsoff create secret generic keys \
             --from-file audit.key,seal.keys,collector"
        ),
    );
    let secret = json!({"secretName": "keys"});
    let audit = json!({
        "signingKey": secret,
        "sealKeys": secret,
        "sinkSecretName": "keys",
        "sinks": [{"urlFile": "collector"}],
    });
    install_chart(
        plane,
        &json!({"networkPolicy": {"enabled": true}, "audit": audit}),
    );
}

fn exactly_one_replica_makes_the_ca(pods: &[Pod<'_>]) {
    let made: usize = pods
        .iter()
        .map(|pod| {
            pod.log()
                .matches("made a new certificate authority")
                .count()
        })
        .sum();
    assert_eq!(made, 1, "the replicas raced, and exactly one won");
}

fn repeated_denials_leave_one_event_per_replica(plane: &Plane) {
    for _ in 0..3 {
        plane.sh(DEV, HAND_EDIT).fails(1, "change it in:");
    }
    let events = || {
        plane.field(
            "events -n shop --field-selector involvedObject.name=settings",
            ".items[*].reason",
        )
    };
    until("there is an Event", || !events().is_empty());
    assert!(
        ["HandEditDenied", "HandEditDenied HandEditDenied"].contains(&&*events()),
        "at most one from each replica"
    );
}

fn status_reports_both_replicas(plane: &Plane, pods: &[Pod<'_>]) {
    let status = eventually("both replicas report", || {
        Some(plane.sh(DEV, "handsoff status")).filter(|status| status.stdout.contains("up: 2 of 2"))
    });
    assert!(status.ok().contains("registration"));
    assert_eq!(
        plane
            .sh(
                DEV,
                &format!("handsoff status --url {} -o json", pods[0].admin_url())
            )
            .json()["state"],
        "up"
    );
}

fn why_finds_the_installed_policy_despite_a_decoy(plane: &Plane) {
    let labels = "app.kubernetes.io/name=handsoff app.kubernetes.io/component=policy";
    plane.ok(
        DEV,
        &format!(
            "kubectl -n shop create cm decoy --from-literal policy.yaml='mode: audit' \
             && kubectl -n shop label cm/decoy {labels}"
        ),
    );
    assert!(
        plane
            .ok(DEV, "handsoff why cm/settings -n shop")
            .contains("denied in deny mode (reason"),
        "it found the installed policy"
    );
}

fn why_asks_the_webhook_what_a_tenant_cannot_see(plane: &Plane) {
    plane.ok(
        ADMIN,
        "kubectl -n shop create rolebinding why --clusterrole edit --group tenants",
    );
    until("the tenant hears the webhook's answer", || {
        plane
            .sh(TENANT, "handsoff why cm/settings -n shop")
            .stdout
            .contains("would be denied, as the webhook has answered")
    });
}

fn the_service_account_has_only_the_rights_it_needs(plane: &Plane, pods: &[Pod<'_>]) {
    for (request, allowed) in [
        ("get secret/handsoff-ca -n handsoff", true),
        ("list secrets -n handsoff", false),
        ("get secret/argocd-secret -n argocd", false),
        ("get cm/settings -n shop", false),
        ("patch deployments -n shop", false),
        ("patch validatingwebhookconfigurations/other", false),
    ] {
        assert_eq!(
            plane
                .sh(&pods[0].name, &format!("kubectl auth can-i {request}"))
                .code
                == 0,
            allowed,
            "{request}"
        );
    }
}

fn an_upgrade_switches_to_warn_mode(plane: &Plane, pods: &[Pod<'_>]) {
    plane.ok(
        DEV,
        &format!(
            "helm upgrade handsoff {CHART} -n handsoff -f values.json \
             --set policy.mode=warn,webhook.timeoutSeconds=19"
        ),
    );
    // The mounted files are left as they were, as they are for a minute under a kubelet.
    for pod in pods {
        until("the replica has the policy", || {
            pod.admin("/status").unwrap().contains("mode warn")
        });
    }
    until("edits are warned about", || {
        plane
            .sh(DEV, HAND_EDIT)
            .stderr
            .starts_with("Warning: ConfigMap shop/settings is managed")
    });
}

/// That changes the match conditions, which the next step must not find among the `blind` records.
fn an_upgrade_changes_the_actors(plane: &Plane) {
    plane.ok(DEV, &format!("helm upgrade handsoff {CHART} -n handsoff --reuse-values --set 'policy.actors.automation={{terraform}}'"));
    assert!(
        plane
            .field("validatingwebhookconfiguration handsoff", ".webhooks")
            .contains("terraform")
    );
}

fn an_upgrade_restores_a_deleted_webhook_configuration(plane: &Plane, pods: &[Pod<'_>]) {
    plane.ok(
        DEV,
        "kubectl delete validatingwebhookconfiguration handsoff",
    );
    until("the off switch shows", || {
        plane
            .sh(DEV, "handsoff status")
            .stdout
            .contains("restore it with `helm upgrade`")
    });
    assert_eq!(plane.sh(DEV, "handsoff status").code, 1);
    plane.ok(
        DEV,
        &format!("helm upgrade handsoff {CHART} -n handsoff --reuse-values"),
    );
    until("the guard is back", || {
        plane
            .sh(DEV, HAND_EDIT)
            .stderr
            .starts_with("Warning: ConfigMap shop/settings is managed")
    });
    let phases = || {
        of_type(pods[0].stream(), "blind")
            .iter()
            .map(|record| record["phase"].clone())
            .collect::<Value>()
    };
    until("each change is on the stream", || {
        phases() == json!(["change", "begin", "end"])
    });
}

fn an_off_switch_that_is_left_on_shows(plane: &Plane, pods: &[Pod<'_>]) {
    for (selector, said, phase) in [
        (
            json!({"matchLabels": {"handsoff.dev/off": "true"}}),
            "switched off by an objectSelector",
            "begin",
        ),
        (Value::Null, "handsoff is up", "end"),
    ] {
        let patch =
            json!({"webhooks": [{"name": "guard.handsoff.dev", "objectSelector": selector}]});
        plane.ok(
            DEV,
            &format!("kubectl patch validatingwebhookconfiguration handsoff -p '{patch}'"),
        );
        until(said, || {
            plane.sh(DEV, "handsoff status").stdout.contains(said)
        });
        until("it is on the stream", || {
            of_type(pods[0].stream(), "blind").pop().unwrap()["phase"] == phase
        });
    }
}

fn uninstalling_leaves_nothing_behind(plane: &Plane) {
    plane.ok(
        DEV,
        "helm uninstall handsoff -n handsoff && kubectl -n shop delete cm/decoy",
    );
    assert_eq!(
        plane.ok(
            DEV,
            "kubectl get validatingwebhookconfigurations,clusterroles,secrets,cm -A \
             -l app.kubernetes.io/name=handsoff -o name"
        ),
        ""
    );
    until("edits pass in silence", || {
        plane.sh(DEV, HAND_EDIT).stderr.is_empty()
    });
}

fn the_collected_stream_verifies(plane: &Plane, collector: &Collector) {
    let collected = collector.received.lock().unwrap().clone();
    let integrity = plane
        .pipe(
            DEV,
            "handsoff audit verify - --key audit.key.pub -o json",
            &collected,
        )
        .json();
    assert!(
        integrity["counts"]
            .as_object()
            .unwrap()
            .keys()
            .eq(["blind"])
            && collected.contains(r#""sealed":"#),
        "{integrity:#}"
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn argo_cd_installs_the_chart_stays_synced_and_goes_on_when_every_replica_is_dead() {
    let plane = Plane::start().with_controllers();
    let argo = Argo::start(&plane);
    plane.add_operator("default", "operator");
    deploy_an_app_and_the_chart(&plane, &argo);
    let pods = Node::start(&plane).run::<2>();
    argo.await_synced("handsoff");
    the_chart_is_guarded_and_stays_synced(&plane, &argo);
    a_change_of_the_policy_names_its_author(&plane, &argo, &pods);
    drop(pods);
    only_people_are_blocked_while_no_replica_runs(&plane, &argo);

    the_documented_off_switch_survives_self_heal(&plane, &argo);
}

fn deploy_an_app_and_the_chart(plane: &Plane, argo: &Argo<'_>) {
    plane.ok(
        ADMIN,
        &format!("mkdir platform.git/apps && cp -r {CHART} platform.git/apps/handsoff"),
    );
    argo.commit(&[("apps/shop/web.yaml", &deployment("web", "web:1"))]);
    argo.deploy("shop", "shop", &json!({}));
    let values = json!({
        "policy": {"mode": "deny"},
        "webhook": {"failurePolicy": "Fail"},
        "service": {"port": free_port()},
    });
    let application = argo.application(
        "handsoff",
        "handsoff",
        &json!({"source": {"helm": {"valuesObject": values}}}),
    );
    plane.ok(ADMIN, "kubectl create ns handsoff");
    plane.apply(ADMIN, &application.to_string());
}

fn the_chart_is_guarded_and_stays_synced(plane: &Plane, argo: &Argo<'_>) {
    until("our own objects are guarded too", || {
        plane
            .sh(
                DEV,
                "kubectl -n handsoff scale statefulset/handsoff --replicas 0 --dry-run=server",
            )
            .stderr
            .contains("denied")
    });
    until("the status is posted", || {
        plane.sh(DEV, "handsoff status").code == 0
    });
    until("the path is secret", || {
        plane
            .field(
                "validatingwebhookconfiguration handsoff",
                ".webhooks[0].clientConfig.service.path",
            )
            .starts_with("/validate/")
    });
    let synced_at = || {
        plane.field(
            "application/handsoff -n argocd",
            ".status.sync.status}{.status.operationState.finishedAt",
        )
    };
    let before = synced_at();
    argo.refresh("handsoff");
    assert!(
        before.starts_with("Synced") && synced_at() == before,
        "the keys, caBundle and the path are no drift"
    );
}

fn a_change_of_the_policy_names_its_author(plane: &Plane, argo: &Argo<'_>, pods: &[Pod<'_>]) {
    for mode in ["off", "deny"] {
        let patch =
            json!({"spec": {"source": {"helm": {"valuesObject": {"policy": {"mode": mode}}}}}});
        plane.ok(
            ADMIN,
            &format!("kubectl -n argocd patch application/handsoff --type merge -p '{patch}'"),
        );
        until("a replica names who wrote the policy", || {
            let records = pods.iter().flat_map(|pod| of_type(pod.stream(), "policy"));
            records.into_iter().any(|record| {
                record["mode"] == mode
                    && record["by"] == "system:serviceaccount:argocd:argocd-application-controller"
            })
        });
        argo.await_synced("handsoff");
    }
    let verified = plane.sh(
        DEV,
        &format!("handsoff audit verify {}-audit.out", pods[0].name),
    );
    assert!(verified.stdout.contains("the mode is off"), "{verified:?}");
}

fn only_people_are_blocked_while_no_replica_runs(plane: &Plane, argo: &Argo<'_>) {
    plane
        .sh(DEV, "kubectl -n shop create cm mine")
        .fails(1, "failed calling webhook \"guard.handsoff.dev\"");
    argo.push(
        "shop",
        &[("apps/shop/new.yaml", &deployment("new", "new:1"))],
    );
    plane.await_field(
        "pods -n shop -l app=new",
        ".items[*].spec.containers[0].image",
        "new:1 new:1",
    );
    plane.ok(
        "operator",
        "kubectl -n shop scale deploy/web --replicas 1 && kubectl -n shop create cm operators",
    );
    plane.ok(
        DEV,
        "kubectl -n shop create cm tenants --as system:serviceaccount:default:operator \
         --field-manager kustomize-controller",
    );
    plane.ok(
        DEV,
        "kubectl -n handsoff rollout restart statefulset/handsoff && kubectl auth can-i get pods",
    );
}

fn the_documented_off_switch_survives_self_heal(plane: &Plane, argo: &Argo<'_>) {
    plane.ok(
        DEV,
        "kubectl delete validatingwebhookconfiguration handsoff",
    );
    plane.await_field(
        "validatingwebhookconfiguration handsoff",
        ".metadata.name",
        "handsoff",
    );
    let off = r#"kubectl patch validatingwebhookconfiguration handsoff -p '{"webhooks":[
      {"name":"guard.handsoff.dev","objectSelector":{"matchLabels":{"handsoff.dev/off":"true"}}},
      {"name":"machines.guard.handsoff.dev","objectSelector":{"matchLabels":{"handsoff.dev/off":"true"}}}]}'"#;
    assert!(crate::project::read("docs/operating.md").contains(&off.replace("\n      ", "\n  ")));
    plane.ok(DEV, off);
    argo.refresh("handsoff");
    argo.await_synced("handsoff");
    until("people can write again", || {
        plane.sh(DEV, "kubectl -n shop create cm mine").code == 0
    });
}
