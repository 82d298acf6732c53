//! Releases that only `helm` makes, under Helm 3 and 4. Each forecast is held against a real upgrade.

use super::clone;
use super::faults::check_rows_as;
use crate::testbed::git;
use crate::testbed::guard::Guard;
use crate::testbed::plane::{ADMIN, Plane, TENANT, open_crd};

pub const CHART: [(&str, &str); 3] = [
    (
        "chart/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    ),
    (
        "chart/values.yaml",
        "{replicas: 1, tag: '1.0', colour: blue, widget: false}",
    ),
    (
        "chart/templates/all.yaml",
        r#"apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: "shop/web:{{ .Values.tag }}", args: [serve], env: [{name: LEVEL, value: info}]}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: {{ .Values.colour }} } }
{{- if .Values.widget }}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: one}, spec: {size: 1}}
{{- end }}
"#,
    ),
];

/// `up` installs or upgrades, `d` is `drift` without a checkout, and `v` runs a command with the values file.
const FUNCTIONS: &str = r#"
    up() { helm upgrade --install web work/chart -n NAMESPACE -f work/NAMESPACE.yaml --set colour=red "$@"; }
    d() { handsoff drift -n NAMESPACE "$@"; }; r() { handsoff revert -n NAMESPACE --yes "$@"; }
    v() { h "$@" --values NAMESPACE.yaml; }
    shown() { k get deploy/web -o jsonpath='{.spec.replicas} {..image} {..args[*]} {..env[*].name}.'; }"#;

/// `CHANGED` is the forecast for a changed field, and `UPGRADE` what an upgrade then says.
const ROWS: &str = r#"
# NAMESPACE: drift and revert
0 | No hand edit | up --set widget=true && d
0 | CHANGED | k scale deploy/web --replicas 5 && d
0 | managed by Helm release NAMESPACE/web | d deploy/web
0 | It has 1 open hand edit: spec.replicas | handsoff why deploy/web -n NAMESPACE
0 | 2 shop/web:1.0 | r deploy/web && shown && up --set widget=true
0 | CHANGED | k patch deploy/web --type json -p '[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"-v"}]' && d
0 | UPGRADE | up --set widget=true,tag=2 2>&1 || :
0 | serve LEVEL. | r deploy/web && up --set widget=true && shown
0 | helm upgrade will leave this edit | k set env deploy/web MORE=1 && d
0 | MORE | up --set widget=true && shown && r deploy/web
0 | the next helm upgrade will undo this edit | k set env deploy/web LEVEL- && d
0 | serve LEVEL. | up --set widget=true && shown
0 | the next helm upgrade will recreate it | k delete cm/settings && d
0 | red | r cm/settings && k get cm/settings -o jsonpath='{.data.colour}' && up --set widget=true,colour=green && d --fail-on open
0 | CUSTOM | k patch widget/one --type merge -p '{"spec":{"size":2}}' && d
0 | 2 hand edits | r widget/one && up && k delete deploy/web cm/settings && d --table
0 | No hand edit | up && d
# NAMESPACE: backport and edit
1 | name its values file with --values | k set image deploy/web web=shop/web:3 && h backport deploy/web
0 | Nothing to write | h backport
1 | has values that the release has not | h backport deploy/web --values other.yaml
0 | +tag: "3" | v backport deploy/web --commit
0 | in-git | v drift
0 | 2 shop/web:3 | up && shown && d --fail-on open,in-git,unknown
0 | +replicas: 4 | v edit deploy/web --dry-run -p '{"spec":{"replicas":4}}'
0 | Pushed the branch | git -C platform.git pull -q ../work main && v edit deploy/web --path chart --pr --yes -p '{"spec":{"replicas":4}}'
1 | does not take that from this file | v edit cm/settings --dry-run -p '{"data":{"colour":"pink"}}'
"#;

const GUARDED_ROWS: &str = r"
# NAMESPACE: under `verdicts.helm`
1 | if allowed:    CHANGED | up --set tag=5 --force-conflicts 2> /dev/null || up --set tag=5; k set image deploy/web web=shop/web:9
1 | if allowed:    helm upgrade will leave this edit | k set env deploy/web MORE=1
1 | if allowed:    the next helm upgrade will undo this edit | k set env deploy/web LEVEL-
0 | restarted | k rollout restart deploy/web
0 | !managed by | up --set tag=4,widget=true
0 | uninstalled | up && helm uninstall web -n NAMESPACE
";

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_edits_of_a_plain_release_are_found_forecast_and_taken_out_or_to_git() {
    let plane = Plane::start();
    plane.install_crds(&open_crd(
        "example.com",
        "v1",
        "Widget",
        &serde_json::json!({}),
    ));
    plane.ok(ADMIN, "git init -q -b main platform.git && kubectl create clusterrole widgets --verb '*' --resource widgets.example.com");
    let values = [
        ("three.yaml", "replicas: 2\n"),
        ("four.yaml", "# Production\r\nreplicas: 2\r\n"),
        ("other.yaml", "replicas: 7\n"),
    ];
    git::commit(&plane.sandbox, "platform.git", &[CHART, values].concat());
    clone(&plane, "platform.git");
    let conflict = "the next helm upgrade will fail on a conflict";
    let helm_3 = format!("PATH={}:$PATH", std::env::var("HANDSOFF_HELM_3").unwrap());
    let helms = [
        (
            "three",
            &*helm_3,
            "the next helm upgrade will undo this edit",
            "has been upgraded",
            "the next helm upgrade may undo this edit",
        ),
        ("four", ":", conflict, "conflict", conflict),
    ];
    let check = |rows: &str| {
        for (namespace, path, changed, upgrade, custom) in helms {
            let filled = |text: &str| {
                text.replace("NAMESPACE", namespace)
                    .replace("CHANGED", changed)
                    .replace("UPGRADE", upgrade)
                    .replace("CUSTOM", custom)
            };
            check_rows_as(
                &plane,
                TENANT,
                &format!("{path}{}", filled(FUNCTIONS)),
                &filled(rows),
            );
        }
    };
    for (namespace, ..) in helms {
        plane.ok(ADMIN, &format!("kubectl create namespace {namespace} && for role in system:aggregate-to-edit system:aggregate-to-view widgets; do kubectl -n {namespace} create rolebinding $role --clusterrole $role --user {TENANT}; done"));
    }
    check(ROWS);
    let _guard = Guard::start(&plane, "{mode: deny, verdicts: {helm: deny}}");
    check(GUARDED_ROWS);
}
