//! The monitor: installed alone on a real kubelet, and as a process beside an API server that fails it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use crate::backport::plain_helm;
use crate::sidecar::refusals::Receiver;
use crate::testbed::argo::{Argo, deployment};
use crate::testbed::kubelet::{IMAGE, on_a_real_node};
use crate::testbed::node::CHART;
use crate::testbed::plane::{ADMIN, DEV, Plane};
use crate::testbed::sandbox::{Sandbox, eventually, free_port, run, until};
use crate::testbed::server::Server;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
const LAST_PASS: &str = "handsoff_monitor_last_pass_timestamp_seconds";
const FAILED_PASSES: &str = r#"handsoff_monitor_failures_total{step="pass"}"#;
const EVENTS: &str = "events -A --field-selector reason=HandEditsStand";

struct Metrics<'a> {
    plane: &'a Plane,
    address: String,
}

impl Metrics<'_> {
    fn text(&self) -> String {
        self.plane
            .client
            .get(&format!("http://{}/metrics", self.address))
            .unwrap_or_default()
    }

    fn value(&self, series: &str) -> Option<u64> {
        self.text()
            .lines()
            .find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    fn open_in(&self, namespace: &str) -> Option<u64> {
        self.value(&format!(
            r#"handsoff_drift_edits{{namespace="{namespace}",state="open"}}"#
        ))
    }

    /// Waits until the series has grown twice, so that a whole pass lies after the call.
    #[track_caller]
    fn await_a_whole(&self, series: &str) {
        for _ in 0..2 {
            let before = self.value(series).unwrap_or(0);
            until(&format!("{series} grows"), || {
                self.value(series) > Some(before)
            });
        }
    }
}

fn install_a_release(plane: &Plane) {
    for (file, text) in plain_helm::CHART {
        plane.sandbox.write(file, text);
    }
    plane.ok(DEV, "helm install web ./chart -n blog --create-namespace");
}

#[test]
#[ignore = "needs promtool: run ./dev test"]
fn the_alerts_fire_and_clear() {
    let script = format!(
        "promtool check rules {CHART}/files/*alerts.yaml && promtool test rules {PROJECT}/tests/fixtures/monitor-alerts-test.yaml"
    );
    assert!(
        run(&mut Sandbox::new().shell(&script), "")
            .ok()
            .contains("Unit Testing")
    );
}

mod real_node {
    use super::*;

    #[test]
    #[ignore = "needs root: run ./dev test"]
    fn alone_it_reports_edits_until_they_are_taken_back() {
        on_a_real_node(&json!([]), |node| {
            let plane = &node.plane;
            let argo = Argo::start(plane);
            let map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: blue}}";
            argo.commit(&[
                ("apps/shop/web.yaml", &deployment("web", "shop/web:1.0")),
                ("apps/shop/settings.yaml", map),
            ]);
            argo.deploy(
                "shop",
                "shop",
                &json!({"syncPolicy": {"automated": {"selfHeal": false}}}),
            );
            install_a_release(plane);
            let values = json!({
                "image": {"repository": IMAGE, "pullPolicy": "Never"},
                "monitor": {"interval": "2s", "rate": 200, "extraKinds": [{"apiGroups": [""], "resources": ["secrets"]}]},
            });
            let install = format!(
                "helm install handsoff {CHART} -n handsoff --create-namespace --skip-crds --wait -f {PROJECT}/examples/monitor-only.yaml -f -"
            );
            plane.pipe(ADMIN, &install, &values.to_string()).ok();
            assert_eq!(plane.ok(ADMIN, "kubectl get validatingwebhookconfigurations,validatingadmissionpolicies,statefulsets,pvc -A -o name"), "");
            let metrics = Metrics {
                plane,
                address: plane.field("pods -n handsoff", ".items[*].status.podIP") + ":8080",
            };
            metrics.await_a_whole(LAST_PASS);
            assert!(
                !metrics.text().contains("handsoff_drift_edits{"),
                "{}",
                metrics.text()
            );

            for namespace in ["shop", "blog"] {
                plane.ok(DEV, &format!("kubectl -n {namespace} set env deploy/web MORE=CANARY && kubectl -n {namespace} delete cm/settings"));
            }
            metrics.await_a_whole(LAST_PASS);
            assert_eq!(
                ["shop", "blog"].map(|namespace| metrics.open_in(namespace)),
                [Some(2); 2]
            );
            let uid = plane.field("application/shop -n argocd", ".metadata.uid");
            let on_the_application = plane.field(&format!("events -n argocd --field-selector reason=HandEditsStand,involvedObject.uid={uid}"), ".items[*].message");
            assert!(
                [
                    "shop/web: spec.template.spec.containers[web].env[MORE]",
                    "ConfigMap shop/settings: deleted"
                ]
                .iter()
                .all(|edit| on_the_application.contains(edit)),
                "{on_the_application}"
            );
            let told = plane.ok(
                ADMIN,
                &format!(
                    "kubectl get {EVENTS} && kubectl -n handsoff logs deploy/handsoff-monitor"
                ),
            ) + &metrics.text();
            assert!(
                told.contains("ConfigMap blog/settings: deleted") && !told.contains("CANARY"),
                "{told}"
            );

            for namespace in ["shop", "blog"] {
                plane.ok(DEV, &format!("for object in deploy/web cm/settings; do handsoff revert $object -n {namespace} --yes --repo platform.git || exit; done"));
            }
            metrics.await_a_whole(LAST_PASS);
            assert_eq!(
                ["shop", "blog"].map(|namespace| metrics.open_in(namespace)),
                [Some(0); 2]
            );
            assert_eq!(plane.field(EVENTS, ".items[*].message"), "");
        });
    }
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn hooks_hear_once_and_no_failure_turns_into_a_count_of_zero() {
    let plane = Plane::start();
    install_a_release(&plane);
    plane.add_account("default", "monitor", "cluster-admin");
    plane.ok(DEV, "kubectl -n blog set image deploy/web web=shop/web:CANARY && kubectl -n blog delete cm/settings");
    plane.sandbox.write("policy.yaml", "cluster: prod");
    let is_down = Arc::new(AtomicBool::new(true));
    let refuses = Arc::clone(&is_down);
    let hook = Receiver::start(move |_, _| {
        refuses
            .load(Ordering::Relaxed)
            .then(|| StatusCode::BAD_GATEWAY.into_response())
    });
    let metrics = Metrics {
        plane: &plane,
        address: format!("127.0.0.1:{}", free_port()),
    };
    let start = |too_long: &str| {
        let line = format!(
            "handsoff monitor -n default --policy policy.yaml --admin-listen {} --interval 1s --rate 500 --too-long {too_long} --notify http://127.0.0.1:{}/",
            metrics.address, hook.server.port
        );
        plane.sandbox.start(
            "monitor",
            &line,
            &[("KUBECONFIG", &plane.kubeconfig("monitor"))],
        )
    };
    let heard = || std::mem::take(&mut *hook.taken.lock());

    let mut monitor = start("1h");
    metrics.await_a_whole(r#"handsoff_monitor_failures_total{step="notify"}"#);
    is_down.store(false, Ordering::Relaxed);
    for (too_long, expected) in [
        ("1h", r#""counts":{"drift":2}"#),
        ("1s", r#""counts":{"drift-too-long":2}"#),
    ] {
        let message = eventually("the hook is told", || {
            Some(heard()).filter(|text| !text.is_empty())
        });
        assert!(
            message.contains(expected)
                && message.contains("containers[web].image")
                && !message.contains("CANARY"),
            "{message}"
        );
        metrics.await_a_whole(LAST_PASS);
        assert!(monitor.terminate().success());
        monitor = start(too_long);
        metrics.await_a_whole(LAST_PASS);
        assert_eq!(heard(), "");
        assert!(monitor.terminate().success());
        monitor = start("1s");
    }

    metrics.await_a_whole(LAST_PASS);
    plane.stop_api_server();
    metrics.await_a_whole(FAILED_PASSES);
    assert_eq!(metrics.open_in("blog"), Some(2));
    plane.start_api_server();
    metrics.await_a_whole(LAST_PASS);
    // Each pass reads the kubeconfig anew.
    let throttler = Server::start(
        axum::Router::new().fallback(async || StatusCode::TOO_MANY_REQUESTS),
        None,
    );
    let kubeconfig = plane.kubeconfig("monitor");
    plane.ok(ADMIN, &format!("cp {kubeconfig} kept && sed -E 's,https://127.0.0.1:[0-9]+,http://127.0.0.1:{},' kept > new && mv new {kubeconfig}", throttler.port));
    until("a pass has given up", || {
        plane.sandbox.read("monitor.log").contains("answered 429")
    });
    assert_eq!(metrics.open_in("blog"), Some(2));
    plane.ok(
        ADMIN,
        &format!(
            "kubectl delete clusterrolebinding testbed-default-monitor && mv kept {kubeconfig}"
        ),
    );
    until("a pass is forbidden", || {
        plane
            .sandbox
            .read("monitor.log")
            .contains("deployments.apps could not be listed: forbidden")
    });
    metrics.await_a_whole(FAILED_PASSES);
    assert_eq!(metrics.open_in("blog"), Some(2));
    plane.ok(ADMIN, "kubectl create clusterrolebinding monitor --clusterrole system:aggregate-to-view --serviceaccount default:monitor");
    metrics.await_a_whole(LAST_PASS);
    assert_eq!(
        metrics.value(r#"handsoff_drift_edits{namespace="blog",state="unknown"}"#),
        Some(1)
    );
    assert_eq!((metrics.open_in("blog"), heard()), (Some(1), String::new()));
    assert!(metrics.value(r#"handsoff_drift_uncompared{what="objects"}"#) > Some(0));
}
