//! The way back to Git under Flux.

use serde_json::json;

use super::namespace;
use crate::backport::artifact::serve_chart;
use crate::backport::drawn::{self, Shape};
use crate::backport::faults::{WEB, check_rows};
use crate::backport::{BASE, CHART, all_five, backport, clone, drift, edit_everything};
use crate::fixtures::patched;
use crate::testbed::flux::{Flux, git_repository, kustomization, release_from_git};
use crate::testbed::git;
use crate::testbed::plane::{ADMIN, DEV, Plane};
use crate::testbed::server::Server;

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn an_edit_of_each_shape_goes_back_to_git_and_leaves_the_live_object_as_it_is() {
    let plane = Plane::start();
    let flux = Flux::start(&plane);
    let folder = |name: &str| kustomization("flux-system", name, &json!({"targetNamespace": name}));
    let release = |name: &str| {
        let chart = json!({"chart": {"spec": {"chart": "./charts/web"}}, "targetNamespace": name});
        release_from_git("flux-system", name, &chart)
    };
    let mut with_variable = folder("plain");
    with_variable["spec"]["postBuild"] = json!({"substitute": {"TAG": "v1"}});
    let root = kustomization("flux-system", "root", &json!({}));
    let releases = kustomization("flux-system", "releases", &json!({}));
    let namespaces = ["plain", "overlay", "own", "patched"].map(namespace);
    flux.write(
        "apps/root",
        &[
            &namespaces[..],
            &[
                with_variable,
                folder("overlay"),
                release("own"),
                releases.clone(),
            ],
        ]
        .concat(),
    );
    let (plain, shared) = (
        BASE[0].1.replace("'shop/web:1.0'", "shop/web:${TAG}"),
        release("patched").to_string(),
    );
    let more = [
        ("apps/plain/web.yaml", &*plain),
        (
            "apps/overlay/kustomization.yaml",
            "resources: [../../web/base]\n",
        ),
        (
            "apps/releases/kustomization.yaml",
            "resources: [../../releases]\n",
        ),
        ("releases/kustomization.yaml", "resources: [web.yaml]\n"),
        ("releases/web.yaml", &shared),
    ];
    flux.push(&[BASE, CHART, &more].concat());
    flux.deploy(&root);
    clone(&plane, "fleet.git");
    plane.ok(DEV, &format!("git -C work remote add cluster {}", flux.url));

    for (name, manager, files) in [
        ("plain", folder("plain"), "apps/plain/web.yaml apps/root/"),
        (
            "overlay",
            folder("overlay"),
            "apps/overlay/kustomization.yaml",
        ),
        ("own", release("own"), "apps/root/"),
        (
            "patched",
            release("patched"),
            "apps/releases/kustomization.yaml",
        ),
    ] {
        flux.await_ready(&manager, "True");
        // A commit for an earlier shape must not have its reconcile still ahead.
        flux.reconcile(&manager);
        edit_everything(&plane, name, "web");
        assert_eq!(
            drift(&plane, &format!("-n {name} --repo work")),
            all_five("open"),
            "{name}"
        );
        let spec = || plane.field(&format!("deploy/web -n {name}"), ".spec");
        let edited = spec();

        let commit = backport(&plane, &format!("deploy/web -n {name}"));
        let changed: Vec<_> = commit
            .lines()
            .filter(|line| !line.starts_with(['+', '-']))
            .collect();
        let expected: Vec<_> = files.split(' ').collect();
        assert!(
            changed.len() == expected.len()
                && changed
                    .iter()
                    .zip(expected)
                    .all(|(file, start)| file.starts_with(start)),
            "{commit}"
        );
        plane.ok(DEV, "git -C fleet.git pull -q ../work main");
        flux.sync(&root, &[]);
        flux.reconcile(&releases);
        flux.await_ready(&manager, "True");
        flux.reconcile(&manager);
        plane.ok(DEV, "git -C work pull -q origin main");
        assert_eq!(spec(), edited, "{name}");
        assert_eq!(drift(&plane, &format!("-n {name}")), [""; 0], "{name}");
    }
}

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn drawn_cases_hold_when_flux_syncs() {
    let plane = Plane::start();
    let flux = Flux::start(&plane);
    let root = kustomization("flux-system", "root", &json!({}));
    flux.write("apps/root", &[namespace("first")]);
    flux.push(drawn::SHARED_FILES);
    flux.deploy(&root);
    clone(&plane, "fleet.git");
    plane.ok(DEV, &format!("git -C work remote add cluster {}", flux.url));
    let manager = |name: &str, shape: Shape| match shape {
        Shape::Chart => release_from_git(
            "flux-system",
            name,
            &json!({"chart": {"spec": {"chart": "./charts/many"}}, "targetNamespace": name, "values": drawn::values()}),
        ),
        _ => kustomization("flux-system", name, &json!({"targetNamespace": name})),
    };
    let define = |name: &str, shape| {
        format!(
            "{}\n---\n{}",
            namespace(name),
            serde_saphyr::to_string(&manager(name, shape)).unwrap()
        )
    };
    let sync = |managers: &[(String, Shape)]| {
        plane.ok(DEV, "git -C fleet.git pull -q ../work main");
        flux.sync(&root, &[]);
        for (name, shape) in managers {
            flux.reconcile(&manager(name, *shape));
            flux.await_ready(&manager(name, *shape), "True");
        }
        plane.ok(DEV, "git -C work pull -q origin main");
    };
    drawn::run(
        &plane,
        &[Shape::Plain, Shape::Overlay, Shape::Chart],
        define,
        sync,
    );
}

const ROWS: &str = r#"
# plain
1 | env[LEVEL]: open | k set env deploy/web LEVEL- && h drift --fail-on open
1 | env[LEVEL]: open | h drift deploy/web --fail-on open
0 | Took out 1 edit | h revert deploy/web --yes
0 | other/web:2 | k set image deploy/web web=shop/web:9 && h revert deploy/web --yes >/dev/null && k get deploy/web -o wide
# variables
1 | Secret | k patch cm/web -p '{"data":{"db":"elsewhere"}}' && h revert cm/web --yes
1 | Secret | h backport cm/web
0 | !CANARY | h drift --show-values
# ignoring
0 | +++ b/apps/ignoring/web.yaml | k set image deploy/web web=shop/web:9 && h backport deploy/web --dry-run
# shared
1 | shared with another | k set env deploy/web A=1 && h backport deploy/web
# locked
0 | in Git:  2 | k scale deploy/web --replicas 5 && h drift
0 | replicas=2 | h revert deploy/web --yes && k get deploy/web -o jsonpath=replicas={.spec.replicas}
# release
1 | env[LEVEL]: open | k set env deploy/web LEVEL- && handsoff drift -n release --fail-on open
0 | "value":"CANARY" | handsoff revert deploy/web -n release --yes >/dev/null && k get deploy/web -o jsonpath={.spec}
1 | Secret | k set env deploy/web LEVEL=debug && h backport deploy/web
0 | !CANARY | h drift && h revert deploy/web --yes
0 | replicas=3 | k scale deploy/web --replicas 8 && h revert deploy/web --yes && k get deploy/web -o jsonpath=replicas={.spec.replicas}
0 | !values-all.yaml | k scale deploy/web --replicas 8 && h backport deploy/web --dry-run
0 | replicas=3 | git -C work reset -q --hard HEAD~ && h revert deploy/web --yes && k get deploy/web -o jsonpath=replicas={.spec.replicas} && git -C work pull -q
1 | spec.suspend: open | flux suspend helmrelease release && handsoff drift -n release --fail-on open
"#;

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn each_known_pitfall_ends_in_the_right_value_or_a_refusal() {
    let plane = Plane::start();
    let flux = Flux::start(&plane);
    plane.ok(DEV, "kubectl -n flux-system create secret generic inputs --from-literal DB=CANARY && kubectl -n flux-system create secret generic values --from-literal 'values.yaml=logLevel: CANARY'");
    let folder = |name: &str, mut spec: serde_json::Value| {
        spec["targetNamespace"] = name.into();
        kustomization("flux-system", name, &spec)
    };
    let inputs = json!([{"kind": "Secret", "name": "inputs"}]);
    let chart =
        json!({"spec": {"chart": "./charts/web", "valuesFiles": ["./charts/web/values-all.yaml"]}});
    let _charts = lock_a_dependency(&plane);
    let managers = [
        release_from_git(
            "flux-system",
            "locked",
            &json!({"targetNamespace": "locked"}),
        ),
        folder(
            "plain",
            json!({"images": [{"name": "shop/web", "newName": "other/web"}]}),
        ),
        folder(
            "variables",
            json!({"postBuild": {"substituteFrom": inputs}}),
        ),
        folder("shared", json!({"path": "./common"})),
        folder("ignoring", json!({})),
        release_from_git(
            "flux-system",
            "release",
            &json!({"chart": chart, "targetNamespace": "release", "valuesFrom": [{"kind": "Secret", "name": "values"}]}),
        ),
    ];
    flux.write(
        "apps/root",
        &[
            &[
                "plain",
                "variables",
                "shared",
                "release",
                "locked",
                "ignoring",
            ]
            .map(namespace)[..],
            &managers,
        ]
        .concat(),
    );
    flux.write("clusters/staging", &managers[3..4]);
    flux.push(&[CHART, &[
("apps/ignoring/web.yaml", WEB), ("apps/ignoring/drafts/web.yaml", WEB), ("apps/.sourceignore", "drafts/\n"),
("apps/plain/web.yaml", WEB), ("common/web.yaml", WEB),
("apps/plain/kustomization.yaml", "resources: [web.yaml]\nimages: [{name: shop/web, newTag: '2'}]\n"),
("apps/variables/web.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {db: '${DB:=localhost}'}}"),
("charts/web/values-all.yaml", &CHART[1].1.replace("Count: 2", "Count: 3")),
]].concat());
    flux.deploy(&kustomization("flux-system", "root", &json!({})));
    for manager in &managers {
        flux.await_ready(manager, "True");
    }
    clone(&plane, "fleet.git");
    plane.ok(DEV, &format!("git -C work remote add cluster {}", flux.url));
    assert_eq!(drift(&plane, "-A --repo work"), [""; 0]);
    check_rows(&plane, ROWS);
}

const SHAPES: &str = r#"
# far: a chart in another repository
0 | "replicaCount":4 | h edit deploy/web --dry-run -p '{"spec":{"replicas":4}}'
# far: a field that the chart has no value for
0 | so this is a patch of what it renders | h edit deploy/web --yes -p '{"spec":{"minReadySeconds":3}}' && git -C work commit -qam patch && git -C fleet.git pull -q ../work main
"#;

#[test]
#[ignore = "needs Flux's controllers: see docs/contributing.md"]
fn a_release_of_another_repositorys_chart_gets_a_value_or_a_post_renderer() {
    let plane = Plane::start();
    let flux = Flux::start(&plane);
    let charts = git::serve(&plane.sandbox, "charts.git");
    git::commit(&plane.sandbox, "charts.git", CHART);
    let url = format!("http://127.0.0.1:{}/charts.git", charts.port);
    let source = patched(
        git_repository("flux-system", &url),
        &json!({"metadata": {"name": "charts"}}),
    );
    let release = release_from_git(
        "flux-system",
        "web",
        &json!({"targetNamespace": "far", "chart": {"spec": {"sourceRef": {"name": "charts"}}}}),
    );
    let root = kustomization("flux-system", "root", &json!({}));
    flux.write("apps/root", &[namespace("far"), source, release.clone()]);
    flux.push(&[]);
    flux.deploy(&root);
    flux.await_ready(&release, "True");
    clone(&plane, &flux.url);
    check_rows(&plane, SHAPES);
    flux.sync(&root, &[]);
    plane.await_field("deploy/web -n far", ".spec.minReadySeconds", "3");
}

/// Makes a chart whose lock has the version 1.0.0 of a dependency, while its range also takes a newer one.
fn lock_a_dependency(plane: &Plane) -> Server {
    let server = serve_chart(plane);
    let dependency = json!({"name": "web", "version": "^1.0.0", "repository": format!("http://127.0.0.1:{}", server.port)});
    let chart = json!({"apiVersion": "v2", "name": "locked", "version": "1.0.0", "dependencies": [dependency]});
    plane
        .sandbox
        .write("fleet.git/charts/locked/Chart.yaml", &chart.to_string());
    plane.ok(ADMIN, "helm dependency update fleet.git/charts/locked && rm -r fleet.git/charts/locked/charts && sed -i 's/Count: 2/Count: 9/' chart/charts/web/values.yaml && helm package chart/charts/web --version 1.9.0 -d served && helm repo index served");
    server
}
