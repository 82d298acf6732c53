//! Flux's usual layout for a monorepo: a HelmRelease of a remote chart, patched by an overlay that comes through an
//! `ExternalArtifact`.

use axum::http::Uri;
use serde_json::json;

use super::{CHART, backport, clone, edit_everything};
use crate::testbed::flux::{self, KUSTOMIZE_CONTROLLER};
use crate::testbed::git;
use crate::testbed::plane::{ADMIN, DEV, Plane, open_crd};
use crate::testbed::server::Server;

const OVERLAY: &[(&str, &str)] = &[
    ("apps/base/kustomization.yaml", "resources: [web.yaml]\n"),
    (
        "apps/prod/kustomization.yaml",
        "resources: [../base]\npatches:\n  - path: values.yaml\n    target: {kind: HelmRelease}\n",
    ),
    (
        "apps/prod/values.yaml",
        "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata:\n  name: web\nspec:\n  values:\n    replicaCount: 3\n",
    ),
];

const COMMIT: &str = r#"apps/prod/values.yaml
-    replicaCount: 3
+    replicaCount: 5
+    logLevel: debug
+    extraEnv:
+      - name: TRACE
+        value: "on"
+    image:
+      tag: "1.10"
+    resources:
+      limits:
+        memory: 1Gi
"#;

pub fn serve_chart(plane: &Plane) -> Server {
    plane.ok(ADMIN, "git init -q chart");
    git::commit(&plane.sandbox, "chart", CHART);
    plane.ok(
        ADMIN,
        "helm package chart/charts/web -d served && helm repo index served",
    );
    let folder = plane.sandbox.path("served");
    let file = async move |uri: Uri| std::fs::read(format!("{folder}{}", uri.path())).unwrap();
    Server::start(axum::Router::new().fallback(file), None)
}

fn generate_artifact(plane: &Plane, base_lands_in: &str) {
    let copy = |from: &str, to: &str| json!({"from": format!("@fleet/apps/{from}/**"), "to": format!("@artifact/{to}/")});
    let generator = json!({
        "apiVersion": "source.extensions.fluxcd.io/v1beta1", "kind": "ArtifactGenerator",
        "metadata": {"name": "split", "namespace": "flux-system"},
        "spec": {
            "sources": [{"alias": "fleet", "kind": "GitRepository", "name": "fleet"}],
            "artifacts": [{"name": "apps", "copy": [copy("base", base_lands_in), copy("prod", "prod")]}],
        },
    });
    let artifact = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "ExternalArtifact",
        "metadata": {"name": "apps", "namespace": "flux-system"},
        "spec": {"sourceRef": {"kind": "ArtifactGenerator", "name": "split"}},
    });
    plane.apply(KUSTOMIZE_CONTROLLER, &format!("{generator}{artifact}"));
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn values_of_a_remote_chart_go_to_the_overlay_behind_an_artifact() {
    let plane = Plane::start();
    flux::install(&plane);
    plane.install_crds(&open_crd(
        "source.extensions.fluxcd.io",
        "v1beta1",
        "ArtifactGenerator",
        &json!({}),
    ));
    plane.ok(
        ADMIN,
        "kubectl create namespace web && git init -q -b main fleet.git",
    );
    let charts = serve_chart(&plane);
    let repository = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "HelmRepository",
        "metadata": {"name": "charts", "namespace": "web"},
        "spec": {"url": format!("http://127.0.0.1:{}", charts.port)},
    });
    let chart = json!({"spec": {"version": "1.0.0"}});
    let base = flux::helm_release("web", "web", &json!({"chart": chart})).to_string();
    git::commit(
        &plane.sandbox,
        "fleet.git",
        &[OVERLAY, &[("apps/base/web.yaml", &base)]].concat(),
    );
    clone(&plane, "fleet.git");
    plane.ok(
        DEV,
        "git -C work remote add cluster https://git.example.com/fleet.git",
    );

    generate_artifact(&plane, "base");
    let source =
        json!({"path": "./prod", "sourceRef": {"kind": "ExternalArtifact", "name": "apps"}});
    let release = flux::helm_release(
        "web",
        "web",
        &json!({"chart": chart, "values": {"replicaCount": 3}}),
    );
    flux::reconcile(
        &plane,
        &flux::kustomization("flux-system", "apps", &source),
        &[repository, release.clone()],
    );
    let render = "helm template chart/charts/web --set replicaCount=3 | kubectl create -n web -f - --dry-run=client -o json";
    flux::reconcile(&plane, &release, &[plane.sh(ADMIN, render).json()]);
    edit_everything(&plane, "web", "web");

    // The checkout would not render as such an artifact does.
    generate_artifact(&plane, "prod/inner");
    plane
        .sh(DEV, "handsoff backport deploy/web -n web --repo work")
        .fails(1, "cannot place");
    assert_eq!(plane.ok(DEV, "git -C work status --porcelain"), "");

    generate_artifact(&plane, "base");
    assert_eq!(backport(&plane, "deploy/web -n web"), COMMIT);
}
