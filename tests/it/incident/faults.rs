//! The ways in which a careless end loses a fix, never comes, hits others, or leaves a false record. Argo CD is real.

use serde_json::{Value, json};

use super::{Installation, functions};
use crate::backport::clone;
use crate::backport::faults::check_rows_as;
use crate::fixtures::patched;
use crate::testbed::argo::{Argo, CONTROLLER, deployment};
use crate::testbed::plane::{ADMIN, Plane, TENANT};

/// A set that generates the one Application `name`, which deploys to `shop`.
pub fn application_set(argo: &Argo<'_>, name: &str, spec: &Value) -> Value {
    let template = patched(
        argo.application(name, "shop", spec),
        &json!({"apiVersion": null, "kind": null}),
    );
    json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": name, "namespace": "argocd"},
        "spec": {"generators": [{"list": {"elements": [{"only": "one"}]}}], "template": template},
    })
}

fn config_map(namespace: &str, name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": {"colour": "blue"}}).to_string()
}

/// `argo` runs a command as Argo CD's controller, `look` has an Application read Git, and `app` prints a field of one.
fn check(plane: &Plane, installation: &Installation<'_>, rows: &str) {
    let more = format!(
        r#"{}
        argo() {{ KUBECONFIG={} kubectl -n argocd "$@"; }}; app() {{ argo get application/$1 -o jsonpath="{{$2}}"; }}
        look() {{ argo annotate application/$1 argocd.argoproj.io/refresh=hard --overwrite; }}
        audit() {{ admin handsoff audit $1 {}-audit.out "${{@:2}}"; }}; SYNC='{{"operation":{{"sync":{{}}}}}}'"#,
        functions(plane, "platform.git"),
        plane.kubeconfig(CONTROLLER),
        installation.pod.name
    );
    check_rows_as(plane, TENANT, &more, rows);
}

const ENDS: &str = r#"
# shop: a fix that a careless comparison does not see
0 | --pause | line=$(k scale deploy/web --replicas 9 2>&1 | sed -n 's/.*in emergency: *//p'); eval "${line/.../INC-1}" && echo $line
0 | !--pause | k patch deploy/web --field-manager nameless -p '{"spec":{"replicas":9}}' && pod '"op":"remove","path":"/spec/template/spec/automountServiceAccountToken"'
1 | would undo spec.replicas of Deployment shop/web: it is 9, and Git has 2 | h lock deploy/web | tee said
0 | automountServiceAccountToken of Deployment shop/web: it is removed, and Git has false | cat said
0 | "outcome": "forced" | handsoff lock deploy/web -n shop --force -o json && await 2 k get deploy/web -o 'jsonpath={.spec.replicas}'
1 | it is "shop/api:9", and Git has "shop/api:1.0" | unlock deploy/api INC-2 && k delete deploy/api && sed s/api:1.0/api:9/ work/apps/shop/api.yaml | k create -f - && h lock deploy/api
0 | shop/api:1.0 | handsoff lock deploy/api -n shop --force && await api:1.0 image api
0 | Took out 1 edit | unlock deploy/api INC-20 && k set env deploy/api --field-manager nameless DEBUG=1 && await DEBUG k get pauses -o yaml && h revert deploy/api --yes
0 | no edit of this incident is left | h lock deploy/api
# shop: a sync while it holds
1 | is paused by tenant@example.com for INC-3 | unlock deploy/web INC-3 && k set image deploy/web web=shop/web:3 && admin kubectl -n argocd patch application/shop --type merge -p $SYNC
0 | INC-3 Holding : a sync ran | sleep 1 && argo patch application/shop --type merge -p $SYNC && await 'has undone the edits' pauses
0 | undone | await '"event":"undone"' audit log --all-types -o json >/dev/null && h lock deploy/web && await undone audit changes --ticket INC-3
# shop: older edits, and a later release
0 | Pause: | handsoff unlock deploy/web -n shop --reason OLD && k annotate deploy/web note=old && k set env deploy/web OLD=1 && handsoff lock deploy/web -n shop && sleep 1 && unlock deploy/web INC-4
0 | !OLD | k set resources deploy/web --limits memory=1Gi >/dev/null 2>&1 && sleep 0.5 && h backport deploy/web --ticket INC-4 --commit | tee said
0 | !note | grep 'memory: 1Gi' said && cat said
0 | "outcome": "in-git" | merge && land 'sed -i s/web:1.0/web:2.0/ apps/shop/web.yaml' && h lock deploy/web -o json && await web:2.0 image web
# shop: a rollback, and then a real fix
1 | it is "shop/web:1.0", and Git has "shop/web:2.1" | fresh && unlock deploy/web INC-5 && k set image deploy/web web=shop/web:1.0 && land 'sed -i s/web:2.0/web:2.1/ apps/shop/web.yaml' && h lock deploy/web
0 | superseded | h lock deploy/web --yes && await web:2.1 image web && await superseded audit incidents --ticket INC-5
# shop: what was added, and is not in Git
0 | was created by hand, and Git lacks it | fresh && unlock namespace/shop INC-6 && k create cm extra --from-literal a=b && sleep 0.5 && h lock namespace/shop
0 | ConfigMap shop/extra | await 'open: when the pause ended' audit changes --ticket INC-6
0 | +++ b/apps/shop/configmap-extra.yaml | h backport --ticket INC-6 --dry-run
0 | +++ /dev/null | unlock namespace/shop INC-7 >/dev/null && k delete deploy/api && sleep 0.5 && h backport --ticket INC-7 --commit
0 | Git has the edits | merge && h lock namespace/shop
# shop: the edit comes first, and the pause afterwards
1 | would undo | fresh && colleague unlock deploy/web INC-69 && handsoff unlock deploy/web -n shop --reason INC-70 && k set image deploy/web web=shop/web:70 && unlock deploy/web INC-70 && colleague handsoff lock deploy/web -n shop --force && h lock deploy/web
1 | would undo | h lock deploy/web
0 | by force | handsoff lock deploy/web -n shop --force && await web:2.1 image web
# shop: an edit that was not noted lies between two that were
1 | would undo metadata.labels.between | land "sed -i '0,/^metadata:/s//metadata:\n  labels: {between: git}/' apps/shop/web.yaml" && fresh && admin kubectl -n argocd annotate application/shop argocd.argoproj.io/refresh=normal && await between k get deploy/web --show-labels && unlock deploy/web INC-71 && k label deploy/web one=1 && sleep 1 && admin handsoff unlock deploy/web -n shop --reason INC-72 && admin k label deploy/web between=hand --overwrite && sleep 1 && k label deploy/web two=2 && h lock deploy/web
0 | by force | admin k label deploy/web one- two- && admin handsoff lock deploy/web -n shop --all --force && await between=git k get deploy/web --show-labels
# shop: somebody who was granted an unlock
0 | granted | fresh && admin kubectl -n shop create rolebinding guest --clusterrole edit --user guest && admin handsoff unlock deploy/web -n shop --pause --user guest --reason INC-8 && echo granted
0 | Committed | guest() { admin "$@" --as guest; }; guest k scale deploy/web --replicas 4 && sleep 0.5 && guest h backport --ticket INC-8 --commit
1 | only your own | unlock deploy/web INC-9 >/dev/null && admin k patch $(k get pauses | awk '/INC-9/ {print "pause/" $1}') --as guest --type merge -p '{"spec":{"check":7}}'
0 | Git has the edits | merge && admin h lock deploy/web --as guest
0 | INC-9 Holding | k patch $(k get pauses | awk '/INC-9/ {print "pause/" $1}') --type merge -p '{"spec":{"check":4294967296}}' && sleep 2 && pauses && app shop .spec.syncPolicy.automated.enabled | grep false
1 | Give -n | handsoff lock --all
0 | (forced) | k patch $(k get pauses | awk '/INC-9/ {print "pause/" $1}') --type merge -p '{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"ConfigMap","name":"gone","uid":"1"}]}}' && await resumed audit log --all-types --ticket INC-9
"#;

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn a_pause_ends_when_git_has_this_incidents_changes_and_not_before() {
    let plane = Plane::start().with_controllers();
    let argo = Argo::start(&plane);
    let web = deployment("web", "shop/web:1.0") + "      automountServiceAccountToken: false\n";
    argo.commit(&[
        (
            "apps/root/shop.json",
            &argo.application("shop", "shop", &json!({})).to_string(),
        ),
        ("apps/shop/web.yaml", &web),
        ("apps/shop/api.yaml", &deployment("api", "shop/api:1.0")),
    ]);
    argo.deploy("root", "argocd", &json!({}));
    argo.await_synced("shop");
    let installation = Installation::start(&plane, &json!({}));
    clone(&plane, &argo.repository);
    check(&plane, &installation, ENDS);
}

const HOLDS: &str = r#"
# shop: an ApplicationSet that starts the syncs itself
0 | is paused until | unlock cm/rolling INC-1 && k patch cm/rolling -p '{"data":{"colour":"red"}}'
0 | red | land 'sed -i s/blue/green/ apps/rolling/cm.json' && look rolling && await 'blocked by sync window' app rolling .status.operationState.message && k get cm/rolling -o jsonpath={.data.colour}
0 | Paused: Application argocd/rolling (by a sync window) | await Paused: admin handsoff status
0 | green | h lock cm/rolling --yes && await green k get cm/rolling -o 'jsonpath={.data.colour}'
# shop: a sync that waits for a wave's health
0 | was terminated | await 'waiting for healthy' app waves .status.operationState.message && unlock deploy/first INC-2
0 | !cm/second | land 'rm apps/waves/second.json' && handsoff lock deploy/first -n shop --force && await Synced app waves .status.sync.status && sleep 1 && k get cm -o name | sed s/configmap/cm/
# shop: a project that Helm has installed
0 | kind | unlock cm/charted INC-3 && argo get appproject/charted -o jsonpath={.spec.syncWindows} | grep 61m && handsoff lock cm/charted -n shop >/dev/null
0 | !handsoff | argo get appproject/charted -o 'jsonpath={.metadata.managedFields[*].manager} {.metadata.annotations}'
0 | upgraded | sed -i s/other/another/ project/templates/project.json && admin helm upgrade project project -n argocd
# shop: other namespaces
1 | also freeze what the manager deploys to payments, which needs an approval | unlock cm/wide INC-4 -o json > said
0 | !false | app wide .spec.syncPolicy.automated
1 | needs the verb `approve` in each namespace that it stops | admin k create rolebinding approvers --clusterrole handsoff-approver --group tenants && colleague $(sed -n 's/.*approveCommand": "\(.*\)".*/\1/p' said)
0 | The pause also freezes what the manager deploys to payments | admin $(sed -n 's/.*approveCommand": "\(.*\)".*/\1/p' said)
0 | this also freezes | await 'INC-4 Holding' pauses
0 | for tenant@example.com | await DeploymentsPaused admin kubectl -n payments get events
0 | "frozen":["payments"] | await '"event":"paused"' audit log --all-types --ticket INC-4 -o json && handsoff lock cm/wide -n shop
1 | as every unlock in payments does | admin handsoff unlock cm/wide -n shop --pause --reason INC-5
# shop: a parent
1 | also freeze the manager's parent | admin handsoff lock --all && unlock cm/declared INC-6
0 | this also freezes the manager's parent | handsoff lock --all -n shop && admin handsoff unlock cm/declared -n shop --pause --reason INC-7
"#;

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn a_pause_holds_stays_within_reach_and_leaves_nothing_behind() {
    let plane = Plane::start().with_controllers();
    let mut argo = Argo::start(&plane);
    argo.start_application_sets();
    let project = |name: &str| {
        let window = json!({"kind": "deny", "schedule": "0 0 1 6 *", "duration": "1m", "applications": ["other"]});
        json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": name, "namespace": "argocd"},
            "spec": {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}], "syncWindows": [window]},
        }).to_string()
    };
    plane.sandbox.write(
        "project/Chart.yaml",
        "{apiVersion: v2, name: project, version: 1.0.0}",
    );
    plane
        .sandbox
        .write("project/templates/project.json", &project("charted"));
    plane.ok(ADMIN, "kubectl create namespace shop && kubectl create namespace payments && helm install project project -n argocd");
    let steps =
        json!({"type": "RollingSync", "rollingSync": {"steps": [{"matchExpressions": []}]}});
    let late = patched(
        serde_json::from_str(&config_map("shop", "second")).unwrap(),
        &json!({"metadata": {"annotations": {"argocd.argoproj.io/sync-wave": "1"}}}),
    );
    let managers = [
        patched(
            application_set(&argo, "rolling", &json!({})),
            &json!({"spec": {"strategy": steps}}),
        ),
        application_set(&argo, "waves", &json!({})),
        application_set(&argo, "charted", &json!({"project": "charted"})),
        application_set(&argo, "declared", &json!({"project": "declared"})),
        argo.application("wide", "shop", &json!({})),
    ];
    for name in ["rolling", "charted", "declared", "wide"] {
        argo.commit(&[(&format!("apps/{name}/cm.json"), &config_map("shop", name))]);
    }
    argo.commit(&[
        (
            "apps/root/all.yaml",
            &managers.map(|manager| format!("---\n{manager}\n")).concat(),
        ),
        ("apps/root/project.json", &project("declared")),
        ("apps/wide/other.json", &config_map("payments", "wide")),
        (
            "apps/waves/first.yaml",
            &deployment("first", "shop/first:1.0"),
        ),
        ("apps/waves/second.json", &late.to_string()),
    ]);
    // A set waits for minutes if its project is missing.
    plane.apply(CONTROLLER, &project("declared"));
    argo.deploy("root", "argocd", &json!({}));
    for name in ["rolling", "charted", "declared", "wide"] {
        argo.refresh(name);
        argo.await_synced(name);
    }
    let installation = Installation::start(
        &plane,
        &json!({"policy": {"unlock": {"approval": {"namespaces": ["payments"]}}}}),
    );
    clone(&plane, &argo.repository);
    check(&plane, &installation, HOLDS);
}
