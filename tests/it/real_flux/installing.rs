//! Flux installs handsoff.

use serde_json::json;

use super::namespace;
use crate::testbed::flux::{Flux, config_map, kustomization, release_from_git};
use crate::testbed::node::{CHART, Node};
use crate::testbed::plane::{ADMIN, DEV, Plane};
use crate::testbed::sandbox::{free_port, until};

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn locked_down_flux_installs_the_chart_and_goes_on_when_every_replica_is_dead() {
    let plane = Plane::start().with_controllers();
    let mut flux = Flux::start(&plane);
    flux.restart_with("--default-service-account=default");
    plane.ok(
        ADMIN,
        &format!("mkdir -p fleet.git/charts && cp -r {CHART} fleet.git/charts"),
    );
    let root = kustomization(
        "flux-system",
        "root",
        &json!({"serviceAccountName": "kustomize-controller"}),
    );
    let port = free_port();
    let define = |mode: &str| {
        let values = json!({"policy": {"mode": mode}, "webhook": {"failurePolicy": "Fail"}, "service": {"port": port}});
        let spec = json!({
            "serviceAccountName": "helm-controller",
            "targetNamespace": "handsoff",
            "driftDetection": {"mode": "enabled"},
            "values": values,
        });
        let release = release_from_git("flux-system", "handsoff", &spec);
        flux.write(
            "apps/root",
            &[
                namespace("handsoff"),
                config_map("default", mode),
                release.clone(),
            ],
        );
        flux.sync(&root, &[]);
        flux.await_ready(&release, "True");
        release
    };
    flux.apply(&root);
    let release = define("deny");
    let pods = Node::start(&plane).run::<2>();
    until("the guard is up", || {
        plane.sh(DEV, "handsoff status").code == 0
    });
    plane
        .sh(
            DEV,
            "kubectl -n handsoff scale statefulset/handsoff --replicas 0",
        )
        .fails(1, "HelmRelease flux-system/handsoff");

    let version = || {
        plane.field(
            "validatingwebhookconfiguration handsoff",
            ".metadata.resourceVersion",
        )
    };
    let before = version();
    flux.reconcile(&release);
    assert_eq!(version(), before, "the CA bundle is no drift");

    drop(pods);
    plane
        .sh(DEV, "kubectl create cm mine")
        .fails(1, "failed calling webhook");
    define("warn");
    flux.await_gone(&config_map("default", "deny"));
    assert!(
        plane
            .field("cm/handsoff-policy -n handsoff", ".data")
            .contains("mode: warn")
    );
}
