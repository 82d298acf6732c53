//! The image and the chart on a real kubelet.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::fixtures::{await_denial, patched, with_one_member};
use crate::testbed::guard::records;
use crate::testbed::kubelet::{IMAGE, POD_NETWORK, RealNode, on_a_real_node};
use crate::testbed::node::CHART;
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};
use crate::testbed::sandbox::{SetOnDrop, eventually, until};

/// The commit of the last release.
const RELEASE: &str = "9387476";
const REPLICAS: &str = "pods -n handsoff -l app.kubernetes.io/name=handsoff";

/// Installs or upgrades, in deny mode and failing closed unless `values` says otherwise.
fn helm(plane: &Plane, chart: &str, values: &Value, flags: &str) -> String {
    let base = json!({
        "image": {"repository": IMAGE, "pullPolicy": "Never"},
        "policy": {"mode": "deny"},
        "webhook": {"failurePolicy": "Fail", "timeoutSeconds": 10},
    });
    let command = format!(
        "helm upgrade --install handsoff {chart} -n handsoff --create-namespace -f - {flags}"
    );
    plane
        .pipe(ADMIN, &command, &patched(base, values).to_string())
        .ok()
}

/// Waits until exactly `count` Pods are left, and all are ready.
fn await_pods(plane: &Plane, count: usize) {
    let ready = r#".items[*].status.conditions[?(@.type=="Ready")].status"#;
    plane.await_field(REPLICAS, ready, &vec!["True"; count].join(" "));
}

#[track_caller]
fn await_status(plane: &Plane, texts: &[&str]) -> String {
    eventually(&format!("the status says {texts:?}"), || {
        let status = plane.sh(DEV, "handsoff status").stdout;
        plane
            .sandbox
            .write("status.log", &status.replace('\n', " | "));
        texts
            .iter()
            .all(|text| status.contains(text))
            .then_some(status)
    })
}

/// Makes a hand edit, which must be denied. Returns the id of its record.
fn denied_edit(plane: &Plane) -> String {
    let patch = json!({"data": {"colour": fastrand::u32(..).to_string()}}).to_string();
    let reply = plane.api(
        DEV,
        "PATCH",
        "/api/v1/namespaces/shop/configmaps/settings",
        &patch,
    );
    assert_eq!(reply.status, 403, "{reply:?}");
    let (_, rest) = reply.body.split_once("record:").unwrap();
    rest.trim_start()[..36].into()
}

/// Makes hand edits for as long as `work` takes. Every one must be denied.
fn under_load(plane: &Plane, work: impl FnOnce()) {
    let done = AtomicBool::new(false);
    let calls = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let turns = (0..u32::MAX).take_while(|_| !done.load(Ordering::Relaxed));
            turns.fold(0, |calls, _| {
                denied_edit(plane);
                std::thread::sleep(Duration::from_millis(30));
                calls + 1
            })
        });
        let stop = SetOnDrop(&done);
        work();
        drop(stop);
        load.join().unwrap()
    });
    assert!(calls > 20, "{calls}");
    eprintln!("all {calls} calls were answered");
}

fn history(plane: &Plane, user: &str) -> BTreeSet<String> {
    let log = records(&plane.ok(user, "handsoff audit log -o json"));
    assert!(log.is_sorted_by_key(|record| record["time"].as_str()));
    log.iter()
        .map(|record| record["id"].as_str().unwrap().into())
        .collect()
}

#[test]
#[ignore = "needs root: run ./dev test"]
fn upgrades_fail_no_call_and_the_history_outlives_the_pods() {
    on_a_real_node(&json!([]), |node| {
        let plane = &node.plane;
        with_one_member(plane);
        let project = env!("CARGO_MANIFEST_DIR");
        plane.ok(ADMIN, &format!("mkdir released && git -c safe.directory='*' -C {project} archive {RELEASE}:charts/handsoff | tar -x -C released"));
        helm(
            plane,
            "./released",
            &json!({"image": {"tag": env!("CARGO_PKG_VERSION")}}),
            "--wait",
        );
        await_denial(plane);
        plane.ok(
            ADMIN,
            &format!("kubectl apply --server-side --force-conflicts -f {CHART}/crds"),
        );
        under_load(plane, || the_upgrade_waits_for_its_volumes(node));
        only_readers_get_at_the_journals(node);
        only_the_api_server_is_believed(plane);
        the_controller_pauses_and_resumes(plane);

        let answered: BTreeSet<_> = (0..30).map(|_| denied_edit(plane)).collect();
        under_load(plane, || {
            helm(plane, CHART, &json!({"audit": {"capMiB": 512}}), "");
            plane.ok(
                ADMIN,
                "kubectl -n handsoff rollout status statefulset/handsoff",
            );
            await_pods(plane, 2);
        });
        assert!(history(plane, TENANT).is_superset(&answered));
        until("a replica names the other", || {
            plane
                .ok(TENANT, "handsoff audit log --all-types -o json")
                .contains(r#""type":"peers""#)
        });
        let status = await_status(plane, &["is up: 2 of 2", "BEGIN PUBLIC KEY"]);
        plane.sandbox.write("kept.pub", &status);
        for (flags, is_installations) in [("", true), ("--key kept.pub", false)] {
            let verified = plane.ok(TENANT, &format!("handsoff audit verify {flags}"));
            assert!(
                verified.starts_with("Complete")
                    && verified.contains("installation's own") == is_installations,
                "{verified}"
            );
        }
        assert!(
            plane
                .sh(TENANT, "handsoff audit log --since 90d")
                .stderr
                .contains("the records begin at")
        );

        plane.ok(ADMIN, "helm uninstall handsoff -n handsoff --wait");
        await_pods(plane, 0);
        assert_eq!(
            plane.field("pvc -n handsoff", ".items[*].status.phase"),
            "Bound Bound"
        );
        plane.ok(DEV, "kubectl -n shop label cm/settings free=yes");
    });
}

fn the_controller_pauses_and_resumes(plane: &Plane) {
    let automated = r#"'{"spec":{"syncPolicy":{"automated":{}}}}'"#;
    plane.ok(
        DEV,
        &format!("kubectl -n argocd patch application/shop --type merge -p {automated}"),
    );
    let switch = || {
        plane.field(
            "application/shop -n argocd",
            ".spec.syncPolicy.automated.enabled",
        )
    };
    plane.ok(
        DEV,
        "handsoff unlock cm/settings -n shop --pause --reason INC-1",
    );
    assert_eq!(switch(), "false");
    plane.ok(DEV, "handsoff lock cm/settings -n shop --force");
    assert_eq!(switch(), "");
}

fn only_readers_get_at_the_journals(node: &RealNode) {
    let plane = &node.plane;
    let id = denied_edit(plane);
    plane
        .sh(TENANT, "handsoff audit log")
        .fails(1, "needs the Role handsoff-audit-reader");
    plane.ok(ADMIN, "kubectl -n handsoff create rolebinding readers --role handsoff-audit-reader --group tenants");
    until("the reader may read", || {
        plane.sh(TENANT, "handsoff audit log").code == 0
    });
    assert!(history(plane, TENANT).contains(&id));

    let address = plane.field(REPLICAS, ".items[0].status.podIP");
    let get = |port_and_path| {
        plane
            .client
            .get(&format!("http://{address}:{port_and_path}"))
    };
    assert!(get("8080/healthz").is_some());
    assert_eq!([get("8081/segments"), get("8080/segments")], [None, None]);
}

fn the_upgrade_waits_for_its_volumes(node: &RealNode) {
    let plane = &node.plane;
    let notes = helm(plane, CHART, &json!({}), "");
    assert!(
        notes.contains("no default StorageClass")
            && notes.contains("audit.persistence.enabled=false"),
        "{notes}"
    );
    await_status(
        plane,
        &[
            "is degraded",
            "0 ready, of 2 replicas wanted",
            "no default StorageClass",
        ],
    );
    for name in ["first", "second"] {
        node.add_volume(name, "1Gi", "321m");
    }
    // The third Pod is the one that took the old Deployment's place.
    await_pods(plane, 3);
    let status = await_status(
        plane,
        &[
            "is up: 2 of 2",
            "reaches a replica",
            "only the API server is believed",
        ],
    );
    assert!(!status.contains("history"), "{status}");
}

/// The node's address is on the Pods' network.
fn only_the_api_server_is_believed(plane: &Plane) {
    let object = |colour| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings", "namespace": "shop"}, "data": {"colour": colour}});
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "kind": {"group": "", "version": "v1", "kind": "ConfigMap"}, "resource": {"group": "", "version": "v1", "resource": "configmaps"},
        "name": "settings", "namespace": "shop", "operation": "UPDATE", "userInfo": {"username": "forged", "groups": ["system:masters"]},
        "object": object("red"), "oldObject": object("blue"),
    }});
    plane.sandbox.write("review.json", &review.to_string());
    let address = plane.field("pod/handsoff-0 -n handsoff", ".status.podIP");
    // kubectl itself also wants to get the Pod.
    plane.ok(ADMIN, "kubectl -n handsoff create role getter --verb get --resource pods && kubectl -n handsoff create rolebinding getter --role getter --group tenants");
    until("the reader may get it", || {
        plane
            .sh(TENANT, "kubectl -n handsoff get pod/handsoff-0")
            .code
            == 0
    });
    let forward = "kubectl -n handsoff port-forward pod/handsoff-0 18443:8443";
    let _forward = plane.sandbox.spawn(
        "port-forward",
        plane
            .sandbox
            .shell(&format!("exec {forward}"))
            .env("KUBECONFIG", plane.kubeconfig(TENANT)),
    );
    let post = |url: &str| {
        plane.sh(TENANT, &format!("curl -sk --noproxy '*' -H 'content-type: application/json' -d @review.json https://{url}")).stdout
    };
    for host in [&format!("{address}:8443"), "127.0.0.1:18443"] {
        for path in ["/validate", "/", "/validate/1-guess"] {
            // The path of the older version has a few seconds of grace, in which this would be believed.
            until("the path is refused", || {
                plane
                    .sh(
                        TENANT,
                        &format!("curl -sk --noproxy '*' -d '' https://{host}{path}"),
                    )
                    .stdout
                    .starts_with("only the API server")
            });
            assert_eq!(
                post(&format!("{host}{path}")),
                "only the API server may send reviews\n"
            );
        }
    }
    assert!(!plane.ok(TENANT, "handsoff audit log").contains("forged"));
    let admin = |path| {
        plane
            .client
            .get(&format!("http://{address}:8080/{path}"))
            .unwrap()
    };
    assert!(admin("metrics").contains(r#"handsoff_refused_requests_total{code="403"}"#));

    plane.sh(
        DEV,
        "kubectl -n shop label cm/settings by=flux --field-manager kustomize-controller",
    );
    await_status(plane, &["writes as the GitOps controller"]);
    for pod in plane.field(REPLICAS, ".items[*].status.podIP").split(' ') {
        assert!(
            !plane
                .client
                .get(&format!("http://{pod}:8080/status"))
                .unwrap_or_default()
                .contains(DEV)
        );
    }
}

/// GKE admits a Pod of a system priority class only into a namespace with a quota for that class.
fn limit_priority_classes_as_gke_does() -> Value {
    let classes = ["system-node-critical", "system-cluster-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
    let configuration = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
    });
    json!([{"name": "ResourceQuota", "configuration": configuration}])
}

#[test]
#[ignore = "needs root: run ./dev test"]
fn the_settings_for_other_platforms_work_and_the_status_tells_the_truth() {
    on_a_real_node(&limit_priority_classes_as_gke_does(), |node| {
        let plane = &node.plane;
        with_one_member(plane);
        // OpenShift picks an id of this size.
        let id = 1_000_680_000;
        let values = json!({
            "replicaCount": 1,
            "podSecurityContext": {"runAsUser": id, "runAsGroup": 0, "fsGroup": id},
            "extraEnv": [{"name": "HANDSOFF_FLUSH_TIMEOUT", "value": "1s"}],
            "webhook": {"failurePolicy": "Ignore", "timeoutSeconds": 3, "shutdownDelay": "1s"},
            "audit": {"sinks": [{"url": "htps://logs.example.com"}], "signingKey": {"secretName": "missing"}, "persistence": {"enabled": false}},
        });
        helm(plane, CHART, &values, "--wait");
        await_status(
            plane,
            &[
                "is degraded: 1 of 1",
                "reaches a replica",
                "must begin with http://",
                "checkpoints are not signed",
            ],
        );
        denied_edit(plane);

        // As in a private cluster, the control plane cannot open the webhook's port on a Pod.
        node.as_root(&format!(
            "iptables -I OUTPUT -d {POD_NETWORK} -p tcp --dport 8443 -j DROP"
        ));
        await_status(plane, &["is down", "reach no replica", "hostNetwork"]);
        let blind = plane.ok(DEV, "handsoff audit log --all-types -o json");
        assert!(blind.contains(r#""subject":"reachability""#), "{blind}");

        let values = patched(
            values,
            &json!({"hostNetwork": true, "audit": {"sinks": null, "signingKey": null}}),
        );
        helm(plane, CHART, &values, "--wait");
        await_status(plane, &["is up: 1 of 1", "reaches a replica"]);
        assert!(history(plane, DEV).is_empty());
        let id = denied_edit(plane);
        assert!(history(plane, DEV).contains(&id));
    });
}
