//! helm-controller.

use serde_json::{Value, json};

use super::recorder::Recorder;
use super::{assert_flux_was_left_alone, hold_forecasts, namespace};
use crate::decision::table::check;
use crate::fixtures::{patched, workload};
use crate::testbed::flux::{Flux, config_map, kustomization, release_from_git};
use crate::testbed::guard::Guard;
use crate::testbed::plane::DEV;
use crate::testbed::plane::{Plane, open_crd};

const WITH_DRIFT_CORRECTION: &str = r#"
    undone | undone | cm/settings | .data.colour | patch cm/settings -p '{"data":{"colour":"red"}}'
    unnoticed | stays | cm/settings | .data.extra | patch cm/settings -p '{"data":{"extra":"1"}}'
    undone | undone | deploy/web | .spec.replicas | scale deploy/web --replicas 5
    undone | undone | deploy/web | .spec.template.spec.containers[0].image | set image deploy/web main=app:2
    unnoticed | stays | deploy/web | .spec.template.spec.containers[0].env | set env deploy/web DEBUG=1
    recreated | undone | cm/settings | .data.colour | delete cm/settings
"#;
/// The forecast is for the next upgrade.
const WITHOUT: &str = r#"
    undone | undone | cm/settings | .data.colour | patch cm/settings -p '{"data":{"colour":"red"}}'
    unnoticed | stays | cm/settings | .data.later | patch cm/settings -p '{"data":{"later":"1"}}'
    recreated | undone | cm/settings | .data.colour | delete cm/settings
"#;

fn write_chart(flux: &Flux<'_>) {
    let settings = patched(
        config_map("shop", "settings"),
        &json!({"data": {"colour": "{{ .Values.colour }}", "{{ .Values.key }}": "x"}}),
    );
    let hook = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install,pre-upgrade"}}});
    let hook = patched(config_map("shop", "hook"), &hook);
    flux.write(
        "charts/web/templates",
        &[settings, hook, workload("Deployment", "shop", "web")],
    );
    flux.push(&[
        (
            "charts/web/Chart.yaml",
            "{apiVersion: v2, name: web, version: 1.0.0}",
        ),
        ("charts/web/values.yaml", "{colour: blue, key: good}"),
        (
            "charts/web/crds/widgets.yaml",
            &open_crd("example.com", "v1", "Widget", &json!({})),
        ),
    ]);
}

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn a_helm_release_is_never_hindered_and_does_what_was_forecast() {
    let plane = Plane::start().with_controllers();
    let flux = Flux::start(&plane);
    let guard = Guard::replica(&plane, "guard", "mode: deny", "");
    let recorder = Recorder::start(&guard);
    write_chart(&flux);
    let root = kustomization("flux-system", "root", &json!({}));
    let release = |spec: &Value| {
        let usual = json!({
            "serviceAccountName": "helm-controller",
            "targetNamespace": "shop",
            "install": {"createNamespace": true},
            "upgrade": {"remediation": {"retries": 0, "remediateLastFailure": true}},
        });
        let release = release_from_git("flux-system", "web", &patched(usual, spec));
        flux.write("apps/root", &[namespace("shop"), release.clone()]);
        flux.sync(&root, &[]);
        release
    };
    flux.apply(&root);
    let web = release(&json!({}));
    flux.await_ready(&web, "True");
    release(&json!({"values": {"colour": "green"}}));
    plane.await_field("cm/settings -n shop", ".data.colour", "green");
    release(&json!({"values": {"colour": "black", "key": "not a key"}}));
    flux.await_ready(&web, "RollbackSucceeded");
    check(
        &plane,
        &guard,
        "dev | deny managed | kubectl -n shop label cm/settings a=b => apps/root (main)
         dev | audit not-in-git | kubectl label crd/widgets.example.com a=b",
    );
    let statuses = || {
        plane.field(
            "secrets -n flux-system -l owner=helm",
            ".items[*].metadata.labels.status",
        )
    };
    let before = statuses();
    plane
        .sh(DEV, "helm uninstall web -n flux-system")
        .fails(1, "Uninstalling this release deletes");
    assert_eq!(statuses(), before);

    release(&json!({"driftDetection": {"mode": "enabled"}}));
    flux.await_ready(&web, "True");
    check(
        &plane,
        &guard,
        "dev | audit operation | flux suspend helmrelease web
         dev | deny suspended | kubectl -n shop label cm/settings a=b
         dev | audit operation | flux resume helmrelease web
         dev | audit operation | flux reconcile helmrelease web --force --reset",
    );
    recorder.set_policy(&guard, "mode: warn");
    hold_forecasts(&plane, &guard, WITH_DRIFT_CORRECTION, || {
        flux.reconcile(&web);
    });
    release(&json!({}));
    flux.await_ready(&web, "True");
    hold_forecasts(&plane, &guard, WITHOUT, || {
        let edited = plane.try_field("cm/settings -n shop", ".data");
        flux.reconcile(&web);
        assert_eq!(plane.try_field("cm/settings -n shop", ".data"), edited);
        release(&json!({"values": {"unused": fastrand::u32(..)}}));
        flux.await_ready(&web, "True");
    });

    recorder.set_policy(&guard, "mode: deny");
    flux.write("apps/root", &[namespace("shop")]);
    flux.sync(&root, &[]);
    flux.await_gone(&config_map("shop", "settings"));
    assert_flux_was_left_alone(&guard);
    recorder.save("helm-release");
}
