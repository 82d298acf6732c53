//! The way back to Git, with real Argo CD, kustomize and Helm: edit, `drift`, `backport --commit`, sync.

pub mod artifact;
pub mod drawn;
mod editing;
pub mod faults;
mod getting_started;
pub mod plain_helm;
mod repository;

use serde_json::{Value, json};

pub use self::repository::{BASE, CHART};
use self::repository::{OVERLAYS, PLAIN};
use crate::decision::table::check;
use crate::testbed::argo::{Argo, CONTROLLER};
use crate::testbed::guard::Guard;
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};
use crate::testbed::sandbox::until;
use crate::testbed::{flux, git};

/// Makes the checkout `work`.
pub fn clone(plane: &Plane, origin: &str) {
    plane.ok(DEV, &format!("git config --global user.name dev && git config --global user.email dev@example.com && git clone -q {origin} work"));
}

/// Changes an image, the replicas, an env var and a limit, and adds another env var.
pub fn edit_everything(plane: &Plane, namespace: &str, deployment: &str) {
    for edit in [
        "set image NAME web=shop/web:1.10",
        "scale NAME --replicas 5",
        "set env NAME -c web LEVEL=debug TRACE=on",
        "set resources NAME -c web --limits memory=1Gi",
    ] {
        plane.ok(
            DEV,
            &format!(
                "kubectl -n {namespace} {}",
                edit.replace("NAME", &format!("deploy/{deployment}"))
            ),
        );
    }
}

/// Each edit as its field's last step and its state.
pub fn drift(plane: &Plane, flags: &str) -> Vec<String> {
    let found = plane
        .sh(DEV, &format!("handsoff drift {flags} -o json"))
        .json();
    let line = |edit: &Value| {
        let field = edit["field"]
            .as_str()
            .unwrap()
            .trim_start_matches("spec.template.spec.containers[web].");
        format!("{field} {}", edit["state"].as_str().unwrap())
    };
    found["edits"]
        .as_array()
        .unwrap()
        .iter()
        .map(line)
        .collect()
}

pub fn all_five(state: &str) -> Vec<String> {
    let fields = [
        "spec.replicas",
        "env[LEVEL].value",
        "env[TRACE]",
        "image",
        "resources.limits.memory",
    ];
    fields
        .iter()
        .map(|field| format!("{field} {state}"))
        .collect()
}

/// Commits the edits, and returns the lines that the commit adds and removes, each after its file's name.
#[track_caller]
pub fn backport(plane: &Plane, arguments: &str) -> String {
    plane.ok(
        DEV,
        &format!("handsoff backport {arguments} --repo work --commit --ticket INC-7"),
    );
    assert!(
        plane
            .ok(DEV, "git -C work log -1 --format=%s")
            .contains("(INC-7)")
    );
    plane.ok(
        DEV,
        r"git -C work show --format= -U0 | grep -E '^[-+]' | grep -v '^--- ' | sed 's,^+++ b/,,'",
    )
}

/// Pushes the checkout, and has the Application sync its commit. Returns that.
fn request_sync(plane: &Plane, name: &str) -> String {
    let revision = plane.ok(
        DEV,
        "git -C platform.git pull -q ../work main && git -C work rev-parse HEAD",
    );
    let options = plane.field(
        &format!("application/{name} -n argocd"),
        ".spec.syncPolicy.syncOptions",
    );
    let request = json!({"revision": revision.trim(), "syncOptions": serde_json::from_str::<Value>(&options).unwrap()});
    let operation = json!({"operation": {"sync": request}});
    plane.ok(
        CONTROLLER,
        &format!("kubectl -n argocd patch application/{name} --type merge -p '{operation}'"),
    );
    plane.await_field(
        &format!("application/{name} -n argocd"),
        ".status.history[-1:].revision",
        revision.trim(),
    );
    plane.await_field(&format!("application/{name} -n argocd"), ".operation", "");
    revision.trim().into()
}

fn sync(plane: &Plane, argo: &Argo<'_>, name: &str) {
    argo.await_revision(name, &request_sync(plane, name));
}

fn start(plane: &Plane) -> Argo<'_> {
    let argo = Argo::start(plane);
    // An automated sync would race with the tests. It undoes a hand edit once it sees any later commit, and it can
    // answer a requested sync by going back to the commit that it last compared.
    let on_request = json!({"automated": null});
    let application = |name: &str, source: &Value| {
        let application = argo.application(
            name,
            name,
            &json!({"source": source, "syncPolicy": on_request}),
        );
        (
            format!("apps/root/{name}.yaml"),
            serde_saphyr::to_string(&application).unwrap(),
        )
    };
    let applications = [
        application("plain", &json!({})),
        application("prod", &json!({"path": "web/prod"})),
        application("bare", &json!({"path": "web/bare"})),
        application(
            "file",
            &json!({"path": "charts/web", "helm": {"valueFiles": ["values-file.yaml"]}}),
        ),
        application(
            "inline",
            &json!({"path": "charts/web", "helm": {"values": "# tuned in May\nreplicaCount: 3\n"}}),
        ),
    ];
    let defined: Vec<_> = applications
        .iter()
        .map(|(file, text)| (&**file, &**text))
        .collect();
    argo.commit(&[&defined[..], PLAIN, BASE, OVERLAYS, CHART].concat());
    let root = argo.application("root", "argocd", &json!({"syncPolicy": on_request}));
    plane.apply(CONTROLLER, &root.to_string());
    clone(plane, &argo.repository);
    for name in ["root", "plain", "prod", "bare", "file", "inline"] {
        sync(plane, &argo, name);
    }
    argo
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn an_edit_of_each_shape_goes_back_to_git_and_leaves_the_live_object_as_it_is() {
    let plane = Plane::start();
    let argo = start(&plane);
    assert_eq!(drift(&plane, "-A"), [""; 0]);
    for (name, deployment, expected) in repository::OUTCOMES {
        edit_everything(&plane, name, deployment);
        plane.ok(
            DEV,
            &format!("kubectl -n {name} rollout restart deploy/{deployment}"),
        );
        assert_eq!(
            drift(&plane, &format!("-n {name} --repo work")),
            all_five("open"),
            "{name}"
        );
        let spec = || plane.field(&format!("deploy/{deployment} -n {name}"), ".spec");
        let edited = spec();

        assert_eq!(
            backport(&plane, &format!("deploy/{deployment} -n {name}")).trim(),
            expected.trim(),
            "{name}"
        );
        assert_eq!(
            drift(&plane, &format!("-n {name} --repo work")),
            all_five("in-git"),
            "{name}"
        );
        sync(&plane, &argo, "root");
        sync(&plane, &argo, name);
        assert_eq!(spec(), edited, "{name}");
        assert_eq!(drift(&plane, &format!("-n {name}")), [""; 0], "{name}");
        plane.ok(DEV, &format!("handsoff scan -n {name} --fail-on edited"));
    }
    a_generated_config_map_gets_its_literal(&plane);
    what_cannot_be_proven_changes_nothing(&plane);
}

fn a_generated_config_map_gets_its_literal(plane: &Plane) {
    let name = plane.field("cm -n prod -l app=web", ".items[0].metadata.name");
    plane.ok(
        DEV,
        &format!(r#"kubectl -n prod patch cm/{name} -p '{{"data":{{"COLOUR":"red","NEW":"1"}}}}'"#),
    );
    let diff = plane.ok(DEV, "handsoff backport -n prod --repo work --dry-run");
    assert!(diff.contains("+      - NEW=1"), "{diff}");
    assert_eq!(
        backport(plane, &format!("cm/{name} -n prod")),
        "web/prod/kustomization.yaml\n-      - COLOUR=blue\n+      - COLOUR=red\n+      - NEW=1\n"
    );
}

fn what_cannot_be_proven_changes_nothing(plane: &Plane) {
    plane.ok(
        DEV,
        "git init -q other && mkdir tools && ln -s $(command -v git) $(command -v handsoff) tools",
    );
    for (edit, command, cause) in [
        (
            "-n file set env deploy/web -c web MORE=1 && kubectl -n file patch deploy/web -p '{\"spec\":{\"minReadySeconds\":3}}'",
            "handsoff backport deploy/web -n file --repo work",
            "cannot place spec.minReadySeconds of Deployment file/web: no value of the chart",
        ),
        (
            "-n inline label deploy/web --overwrite tier=back",
            "handsoff backport deploy/web -n inline --repo work",
            "would also change spec.template.metadata.labels.tier",
        ),
        (
            "-n plain patch secret/token -p '{\"stringData\":{\"token\":\"CANARY\"}}'",
            "handsoff backport secret/token -n plain --repo work",
            "never writes to a Secret",
        ),
        (
            "-n bare scale deploy/web --replicas 7",
            "handsoff backport deploy/web -n bare --repo other",
            "this is not a checkout of that",
        ),
        (
            "-n bare set env deploy/web A=1 --dry-run=server -o yaml > old.yaml && kubectl -n bare set env deploy/web B=1 && kubectl -n bare set env deploy/web C=1",
            "handsoff backport -f old.yaml --repo work",
            "has changed since this was made from it",
        ),
        (
            "version --client",
            "PATH=$PWD/tools handsoff backport deploy/web -n bare --repo work",
            "kustomize is needed, and is not on the PATH",
        ),
    ] {
        plane.ok(DEV, &format!("kubectl {edit}"));
        plane.sh(DEV, command).fails(1, cause);
        assert_eq!(plane.ok(DEV, "git -C work status --porcelain"), "");
    }
    let shown = plane.ok(
        DEV,
        "handsoff drift -n plain --repo work; handsoff drift -n plain -o json",
    );
    assert!(
        shown.contains("data.token") && !shown.contains("Q0FOQVJZ") && !shown.contains("c2FtcGxl"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn a_developer_turns_a_denial_into_a_commit_and_reverts_without_an_unlock() {
    let plane = Plane::start().with_controllers();
    let argo = start(&plane);
    plane.ok(
        ADMIN,
        "kubectl -n plain create rolebinding editors --clusterrole edit --group tenants",
    );
    let guard = Guard::start(&plane, "mode: warn");
    until("the developer may edit", || {
        plane
            .sh(
                TENANT,
                "kubectl -n plain set env deploy/web -c web TRACE=on --dry-run=server",
            )
            .code
            == 0
    });
    plane.ok(
        TENANT,
        "kubectl -n plain set env deploy/web -c web TRACE=on",
    );
    // This client names no field manager, so its record has none.
    let level = json!({"spec": {"template": {"spec": {"containers": [{"name": "web", "env": [{"name": "LEVEL", "value": "debug"}]}]}}}});
    plane.ok(
        TENANT,
        &format!("kubectl -n plain patch deploy/web --field-manager '' -p '{level}'"),
    );
    plane.ok(TENANT, r#"kubectl -n plain patch deploy/web --type json -p '[{"op":"remove","path":"/spec/template/spec/containers/0/resources"}]'"#);
    plane.await_field(
        "application/plain -n argocd",
        ".status.sync.status",
        "OutOfSync",
    );

    let found = plane
        .sh(
            DEV,
            "handsoff drift deploy/web -n plain --audit guard-audit -o json",
        )
        .json();
    let facts = |edit: &Value| json!([edit["state"], edit["git"], edit["user"], edit["fate"]]);
    assert_eq!(
        found["edits"]
            .as_array()
            .unwrap()
            .iter()
            .map(facts)
            .collect::<Value>(),
        json!([
            ["open", "info", TENANT, "undone"],
            ["open", null, TENANT, "unnoticed"],
            ["open", "256Mi", TENANT, "undone"]
        ])
    );
    assert!(
        plane
            .ok(DEV, "handsoff why deploy/web -n plain")
            .contains("It has 3 open hand edits")
    );
    assert_eq!(
        plane.sh(DEV, "handsoff drift -n plain --fail-on open").code,
        1
    );
    assert!(
        plane
            .ok(TENANT, "handsoff drift -n plain")
            .contains("3 open")
    );

    guard.set_policy("mode: deny");
    plane
        .sh(TENANT, "handsoff revert deploy/web -n plain --repo work")
        .fails(2, "give --yes");
    check(
        &plane,
        &guard,
        "tenant | deny managed | kubectl -n plain set env deploy/web -c web LEVEL=info TRACE=off => handsoff edit deployment/web -n plain --pr
         tenant | audit reverted | kubectl -n plain set env deploy/web -c web TRACE-
         tenant | audit reverted | handsoff revert deploy/web -n plain --repo work --yes",
    );
    argo.await_synced("plain");
    assert_eq!(drift(&plane, "-n plain"), [""; 0]);

    let commit = "kubectl -n plain set env deploy/web -c web DEBUG=1 --dry-run=server -o yaml | handsoff backport -f - --repo work";
    let diff = plane.ok(
        TENANT,
        &format!("{commit} --dry-run && git -C work diff --exit-code"),
    );
    assert!(diff.contains("+            - name: DEBUG"), "{diff}");
    plane.ok(TENANT, &format!("{commit} --commit"));
    sync(&plane, &argo, "plain");
    assert_eq!(
        plane.field(
            "deploy/web -n plain",
            ".spec.template.spec.containers[0].env[*].name"
        ),
        "LEVEL DEBUG"
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn scaling_that_kubernetes_notes_no_owner_for_is_found_unless_an_autoscaler_may_have_done_it() {
    let plane = Plane::start();
    flux::install(&plane);
    plane.ok(
        ADMIN,
        "kubectl create namespace shop && git init -q -b main fleet.git",
    );
    let manifest = BASE[0].1.replace(
        "spec:\n  replicas: 2 # one for each zone\n",
        "  namespace: shop\nspec:\n",
    );
    git::commit(
        &plane.sandbox,
        "fleet.git",
        &[("apps/shop/web.yaml", &manifest)],
    );
    clone(&plane, "fleet.git");
    plane.ok(
        DEV,
        "git -C work remote add cluster https://git.example.com/fleet.git",
    );
    let manager = flux::kustomization("flux-system", "shop", &json!({}));
    flux::reconcile(
        &plane,
        &manager,
        &[serde_saphyr::from_str(&manifest).unwrap()],
    );

    plane.ok(DEV, "kubectl -n shop scale deploy/web --replicas 7");
    assert_eq!(drift(&plane, "-n shop"), ["spec.replicas unknown"]);
    plane.ok(DEV, "kubectl -n shop autoscale deploy/web --max 9");
    assert_eq!(drift(&plane, "-n shop"), [""; 0]);
    plane.ok(DEV, "kubectl -n shop delete hpa/web");
    assert_eq!(
        backport(&plane, "deploy/web -n shop"),
        "apps/shop/web.yaml\n+  replicas: 7\n"
    );
}
