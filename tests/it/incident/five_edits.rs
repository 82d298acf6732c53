//! An incident of five edits in a busy repository, ended by on-call alone with the runbook's three commands.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use super::{Installation, drawn, from_runbook, functions};
use crate::backport::drawn::setting;
use crate::backport::{BASE, clone};
use crate::testbed::argo::{Argo, CONTROLLER};
use crate::testbed::plane::{ADMIN, Plane, TENANT};

const OVERLAY: &str = "resources:
  - ../../web/base
configMapGenerator:
  - name: settings
    options: {labels: {app: web}}
    literals:
      - COLOUR=blue
patches:
  - patch: |
      {apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {template: {spec: {containers: [{name: web, envFrom: [{configMapRef: {name: settings}}]}]}}}}
";

const EDITS: &str = r#"set -e
k() { kubectl -n shop "$@"; }
k set resources deploy/web -c web --limits memory=1Gi
k set image deploy/web web=shop/web:0.9
k scale deploy/web --replicas 6
k patch $(k get cm -l app=web -o name) -p '{"data":{"COLOUR":"red"}}'
echo '{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: quiet}, spec: {podSelector: {}, policyTypes: [Ingress], ingress: [{ports: [{port: 80}]}]}}' | sed '1i ---' | k apply -f -"#;

/// The manager `store` deploys these to `shop`.
pub fn files() -> Vec<(&'static str, &'static str)> {
    [BASE, &[("apps/store/kustomization.yaml", OVERLAY)]].concat()
}

/// `account` is the manager's, and `sync` has the manager apply the head of its branch.
pub fn run(
    plane: &Plane,
    installation: &Installation<'_>,
    origin: &str,
    account: &str,
    sync: impl Fn(),
) {
    let sh = |script: &str| plane.ok(TENANT, &format!("{}; {script}", functions(plane, origin)));
    let in_checkout = |start: &str| {
        sh(&format!(
            "cd work && {}",
            from_runbook(start).replace("deploy/web -n shop", "namespace/shop")
        ))
    };
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let others = (0..60).take_while(|_| !is_over.load(Ordering::Relaxed));
            others.for_each(|number| {
                drop(sh(&format!(
                    "land 'echo {number} > other-team.txt'; sleep 1"
                )));
            });
        });
        in_checkout("handsoff unlock");
        sh(EDITS);
        let diff = in_checkout("handsoff backport");
        assert!(
            diff.contains("+  - networkpolicy-quiet.yaml") && !diff.contains("protocol"),
            "{diff}"
        );
        sh("merge");
        let locked = in_checkout("handsoff lock");
        is_over.store(true, Ordering::Relaxed);
        assert!(
            locked.contains("a checkout showed that Git has the edits"),
            "{locked}"
        );
    });
    // Git must be able to make it again.
    plane.ok(account, "kubectl -n shop delete networkpolicy/quiet");
    sync();
    let container = ".spec.template.spec.containers[0]";
    let fields =
        format!(".spec.replicas}} {{{container}.image}} {{{container}.resources.limits.memory");
    assert_eq!(
        plane.field("deploy/web -n shop", &fields),
        "6 shop/web:0.9 1Gi"
    );
    let settings = plane.field(
        "deploy/web -n shop",
        &format!("{container}.envFrom[0].configMapRef.name"),
    );
    assert_eq!(
        plane.field(&format!("cm/{settings} -n shop"), ".data.COLOUR"),
        "red"
    );
    assert_eq!(
        plane.field(
            "networkpolicy/quiet -n shop",
            ".spec.ingress[0].ports[0].port"
        ),
        "80"
    );

    assert_eq!(installation.await_outcome("INC-123", "in-git")["edits"], 5);
    let audit = format!("{}-audit.out", installation.pod.name);
    let table = plane.ok(
        ADMIN,
        &format!("handsoff audit changes {audit} --ticket INC-123 -o csv"),
    );
    let is_right =
        |row: &&str| row.contains(",tenant@example.com,INC-123,") && row.contains(",in-git,");
    assert_eq!(
        (
            table.lines().count(),
            table.lines().filter(is_right).count()
        ),
        (6, 5),
        "{table}"
    );
    let report = plane.ok(ADMIN, &format!("handsoff audit report {audit}"));
    assert_eq!(
        report.matches("in-git at").count(),
        6,
        "one for each change, and one for the incident"
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn five_edits_and_drawn_cases_end_cleanly_under_an_application_set() {
    let plane = Plane::start().with_controllers();
    let mut argo = Argo::start(&plane);
    argo.start_application_sets();
    let set = super::faults::application_set(&argo, "store", &json!({}));
    let other = super::faults::application_set(
        &argo,
        "drawn",
        &json!({"syncPolicy": {"syncOptions": [format!("ServerSideApply={}", setting("SEED", 1) % 2 == 1)]}}),
    );
    let sets = [
        ("apps/root/store.json", &*set.to_string()),
        ("apps/root/drawn.json", &*other.to_string()),
    ];
    argo.commit(&[&files()[..], &sets, &[(drawn::FILE, &drawn::manifests())]].concat());
    plane.ok(ADMIN, "kubectl create namespace shop");
    argo.deploy("root", "argocd", &json!({}));
    for name in ["store", "drawn"] {
        argo.await_synced(name);
    }
    let installation = Installation::start(&plane, &json!({}));
    clone(&plane, &argo.repository);
    let sync = |name: &str| {
        argo.await_revision(
            name,
            plane.ok(ADMIN, "git -C platform.git rev-parse HEAD").trim(),
        );
    };
    run(&plane, &installation, "platform.git", CONTROLLER, || {
        sync("store");
    });
    drawn::run(&plane, "platform.git", CONTROLLER, || sync("drawn"));
}
