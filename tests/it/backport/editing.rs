//! `edit` and `--pr`, against a Git server on loopback that notes the push options.

use serde_json::json;

use super::faults::check_rows_as;
use super::{CHART, clone};
use crate::incident::{Installation, functions};
use crate::testbed::argo::{Argo, CONTROLLER, deployment};
use crate::testbed::git;
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};

/// `paste` runs a denial's `to commit it` line on a terminal, and agrees. `pushed` shows the latest pushed branch, and `gh`
/// stands in for GitHub's tool.
const FUNCTIONS: &str = r#"
    paste() { sed -n 's/.*to commit it: *//p' > line; echo y | (cd work/apps && script -qec "$(cat ../../line)" /dev/null); }
    branches() { git -C platform.git branch --list 'handsoff/*' | wc -l | sed 's/$/ branches/'; }
    pushed() { git -C platform.git show -U0 "$(cat platform.git/.git/pushed)"; }
    e() { h edit "$@" --pr --yes; }"#;

const ROWS: &str = r#"
# shop: one pasted command, in a checkout that is behind and has work of its own
0 | Pushed the branch handsoff/deployment-web- | (cd work && git switch -qc mine && echo mine > notes && echo '# mine' >> apps/shop/web.yaml) && land 'echo later > later' && { k scale deploy/web --replicas 5 2>&1 || :; } | paste
0 | +  replicas: 5 | pushed
0 | same | [ $(git -C platform.git rev-parse main) = $(git -C platform.git rev-parse $(cat platform.git/.git/pushed)^) ] && echo same
0 | merge_request.target=main | grep -x merge_request.create platform.git/.git/options && cat platform.git/.git/options
0 | @@ spec.replicas of Deployment shop/web @@\n- 2\n+ 5 | cat platform.git/.git/options
0 | mine M apps/shop/web.yaml ?? notes 2 | echo $(git -C work branch --show-current; git -C work status --short; k get deploy/web -o jsonpath='{.spec.replicas}')
0 | has this already | land 'echo more > later' && e deploy/web -p '{"spec":{"replicas":5}}'
0 | 1 branches | branches
0 | +          image: shop/web:2 | { k set image deploy/web web=shop/web:2 2>&1 || :; } | paste && pushed
0 | !CANARY | k set env deploy/web A=CANARY 2>&1 | grep 'to commit it:  handsoff edit deployment/web -n shop --pr$' || [ ${PIPESTATUS[1]} = 0 ]
# shop: a value that is wanted again after its branch was merged
0 | -2, to be merged | e deploy/web -p '{"spec":{"replicas":7}}' && land "git cherry-pick -n $(cat platform.git/.git/pushed)" && land 'sed -i s/s:.7/s:\ 2/ apps/shop/web.yaml' && e deploy/web -p '{"spec":{"replicas":7}}'
0 | -2, to be merged | e deploy/web -p '{"spec":{"replicas":11}}' && land "sed -i 's/^  replicas: 2/  replicas: 11\n  paused: false/' apps/shop/web.yaml" && land "sed -i '/paused/d; s/replicas: 11/replicas: 2/' apps/shop/web.yaml" && e deploy/web -p '{"spec":{"replicas":11}}'
0 | unpushed | git -C work tag unpushed && git -C work config fetch.prune true && git -C work config fetch.pruneTags true && e deploy/web -p '{"spec":{"replicas":11}}' && git -C work tag
# shop: the editor
1 | restartedAt | e deploy/web -p '{"spec":{"template":{"metadata":{"annotations":{"kubectl.kubernetes.io/restartedAt":"now"}}}}}'
0 | +  replicas: 3 | KUBE_EDITOR="sed -i 's/replicas: 2/replicas: 3/'" e deploy/web --ticket 'INC-1 @all' && pushed
0 | Ticket:\n```\nINC-1 @all\n``` | cat platform.git/.git/options
0 | Cancelled | KUBE_EDITOR=true e deploy/web
1 | unknown field "spec.replics" | KUBE_EDITOR="sed -i 's/replicas: 2/replics: 3/'" e deploy/web 2> said; cat said; false
0 | replics: 3 | cat $(sed -n 's/What you typed is kept in //p' said)
1 | cannot be changed | KUBE_EDITOR="sed -i 's/^  name: web/  name: other/'" e deploy/web
1 | Invalid value | e deploy/web -p '{"spec":{"replicas":-1}}'
1 | give --yes | h edit deploy/web --pr -p '{"spec":{"replicas":4}}'
0 | would change | git -C work pull -q --rebase --autostash origin main && h edit deploy/web --dry-run -p '[{"op":"replace","path":"/spec/replicas","value":4}]'
1 | To place the rest, give --field spec.replicas | e deploy/web -p '{"spec":{"replicas":4,"template":{"spec":{"containers":[{"name":"web","env":[{"name":"PASSWORD","value":"hunter2"}]}]}}}}'
0 | replicas: 4 | h edit deploy/web --yes -p 'spec: {replicas: 4}' && grep '# mine' work/apps/shop/web.yaml && cat work/apps/shop/web.yaml
1 | run this in a checkout of it | handsoff edit deploy/web -n shop --pr --yes -p '{"spec":{"replicas":6}}'
# shop: a clone of our own, and other servers
0 | +  replicas: 6 | admin handsoff edit deploy/web -n shop --pr --yes -p '{"spec":{"replicas":6}}' && pushed
0 | "url": "https://github.example.com/pull/1" | touch platform.git/.git/is-github && mkdir bin && printf '#!/bin/sh\necho "$@" > %s/asked; cat description >> %s/asked; echo https://github.example.com/pull/1' $PWD $PWD > bin/gh && chmod +x bin/gh && PATH=$PWD/bin:$PATH e deploy/web -p '{"spec":{"replicas":8}}' -o json
0 | --base=main --title=Change Deployment shop/web | rm platform.git/.git/is-github && grep '+ 8' asked && cat asked
0 | Pushed | git -C platform.git config receive.advertisePushOptions false && e deploy/web -p '{"spec":{"replicas":9}}'
# shop: on a schedule
0 | ConfigMap shop/settings | git -C platform.git branch --list 'handsoff/*' | xargs git -C platform.git branch -qD && handsoff unlock namespace/shop -n shop --reason INC-2 && k patch cm/settings -p '{"data":{"more":"1"}}' && h backport --pr --yes && pushed
0 | 2 branches | k set env deploy/web MORE=1 && h backport --pr --yes && h backport --pr --yes && branches
"#;

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn a_denied_edit_becomes_a_pull_request_with_one_pasted_command() {
    let plane = Plane::start().with_controllers();
    let mut argo = Argo::start(&plane);
    argo.start_application_sets();
    let (_server, url) = git::serve_for_pushes(&plane.sandbox, "platform.git");
    let mut template = argo.application("shop", "shop", &json!({"source": {"repoURL": url}}));
    json_patch::merge(&mut template, &json!({"apiVersion": null, "kind": null}));
    let set = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "metadata": {"name": "shop", "namespace": "argocd"},
        "spec": {"generators": [{"list": {"elements": [{"only": "one"}]}}], "template": template},
    });
    argo.commit(&[
        ("apps/root/set.json", &set.to_string()),
        ("apps/shop/web.yaml", &deployment("web", "shop/web:1.0")),
        (
            "apps/shop/settings.yaml",
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata:\n  colour: blue\n",
        ),
    ]);
    argo.deploy("root", "argocd", &json!({}));
    argo.await_synced("shop");
    let _installation = Installation::start(&plane, &json!({}));
    plane.ok(ADMIN, "kubectl -n shop auth can-i get applications --as tenant@example.com | grep -x no || [ ${PIPESTATUS[1]} = 0 ]");
    clone(&plane, &url);
    check_rows_as(
        &plane,
        TENANT,
        &format!("{}{FUNCTIONS}", functions(&plane, "platform.git")),
        ROWS,
    );
}

const GENERIC: &str = r"{{- range $name, $workload := .Values.workloads }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }} }
spec:
  replicas: {{ $workload.replicas | default 1 }}
  selector: {matchLabels: {app: {{ $name }} } }
  template:
    metadata: {labels: {app: {{ $name }} } }
    spec:
      tolerations: {{ ($workload.pod).tolerations | toJson }}
      containers:
      {{- range $box, $own := $workload.boxes }}
      - name: {{ $box }}
        image: shop/web:1.0
        resources: {{ $own.resources | default dict | toJson }}
        env:
        {{- range $key, $value := $own.env }}
        - {name: {{ $key }}, value: {{ $value | toString | quote }} }
        {{- end }}
      {{- end }}
{{- end }}
";

const NIGHTLY: &str = r#"apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: "0 0 1 1 *"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: job, image: "shop/web:{{ .Values.image.tag | default .Chart.AppVersion }}"}]}}}}
"#;

const CHOOSY: &str = r#"apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {{ (merge (.Values.pod | default dict) .Values.library.pod).nodeSelector | toJson }}
      containers:
      - name: web
        image: {{ .Values.image.repository | default "shop/web" }}:{{ .Values.image.tag | default "1.0" }}
        args: {{ concat (list "serve") .Values.usualArgs .Values.args | toJson }}
        resources: {{ toJson .Values.resources }}
        env:
        - {name: OWN, value: "1"}
        {{- with (.Values.resources.limits).memory }}
        - {name: GOMEMLIMIT, value: {{ . }}B}
        {{- end }}
        {{- range $name, $value := .Values.env.plain }}
        - {name: {{ $name }}, value: {{ quote $value }} }
        {{- end }}
"#;

/// `p` shows the diff for a patch of the Deployment, and `c` for one of its container.
const SHAPES: &str = r#"
# generic: a chart whose defaults name nothing
0 | +    replicas: 3 | p '{"spec":{"replicas":3}}'
0 | -          CACHE: "on" | c '"env":[{"name":"CACHE","$patch":"delete"}]'
0 | +          MORE: "1" | c '"env":[{"name":"MORE","value":"1"}]'
0 | +            memory: 1Gi | c '"resources":{"limits":{"memory":"1Gi"}}'
0 | +    pod: | p '{"spec":{"template":{"spec":{"tolerations":[{"key":"spot","operator":"Exists"}]}}}}'
1 | Argo CD cannot patch a Helm source | p '{"spec":{"minReadySeconds":3}}'
# choosy: a chart whose templates add to its values
0 | +  tag: "2" | c '"image":"shop/web:2"'
0 | env[GOMEMLIMIT] of Deployment choosy/web changes along with it | c '"resources":{"limits":{"memory":"1Gi"}}'
0 | +usualArgs: | c '"args":["serve","--one"]'
0 | +args: | c '"args":["serve","--one","--two","--three"]'
0 | +  plain: | p '[{"op":"add","path":"/spec/template/spec/containers/0/env/-","value":{"name":"MORE","value":"1"}}]'
0 | +pod: | p '{"spec":{"template":{"spec":{"nodeSelector":{"pool":"fast"}}}}}'
# missing: a values file that is listed and does not exist
0 | +++ b/values/prod.yaml | p '{"spec":{"replicas":3}}'
# twice: a key that stands twice
0 | replicaCount: 4\nreplicaCount: 3 | p '{"spec":{"replicas":3}}'
# umbrella: a wrapper with templates of its own
0 | +++ b/charts/umbrella/values.yaml | p '{"spec":{"replicas":3}}'
0 | +++ b/apps/root/all.yaml | mkdir work/charts/outer && echo '{apiVersion: v2, name: outer, version: 1.0.0, dependencies: [{name: umbrella, repository: "file://../umbrella"}]}' > work/charts/outer/Chart.yaml && grep charts/umbrella work/apps/root/all.yaml | sed 's/umbrella/outer/g' > work/apps/root/outer.json && git -C work add . && git -C work commit -qm outer && p '{"spec":{"replicas":3}}'; git -C work reset -q --hard origin/main
# follower: a CronJob with the same image
0 | image of CronJob follower/nightly changes along with it | c '"image":"shop/web:2"'
# twins: two workloads of a base that merely have the same image
0 | +patches: | c '"image":"shop/web:2"' 2>&1 | tee said
0 | !changes along | cat said
# tied: the same, with one entry in `images` for both
0 | image of Deployment tied/worker changes along with it | c '"image":"shop/web:2"'
0 | !changes along | c '"image":"shop/other:2"' 2>&1
# inflated: kustomize's helmCharts
0 | +++ b/apps/inflated/values.yaml | c '"resources":{"limits":{"memory":"1Gi"}}'
0 | so this is a patch of what it renders | p '{"spec":{"minReadySeconds":3}}'
1 | would run helm with --post-renderer | sed -i 's/releaseName: web/ReleaseName: --post-renderer=touch/' work/apps/inflated/kustomization.yaml && git -C work commit -qam flag && p '{"spec":{"replicas":3}}'; git -C work reset -q --hard origin/main; false
# named: an Application that names its cluster
0 | +++ b/apps/named/web.yaml | p '{"spec":{"replicas":3}}'
0 | !failureThreshold | c '"livenessProbe":{"tcpSocket":{"port":80}}'
0 | env[MORE]: open | k set env deploy/web MORE=1 && h drift
# lines: several lines in a base's ConfigMap, without kustomize on the PATH
0 | +++ b/apps/lines/kustomization.yaml | mkdir few && ln -s $(command -v git kubectl handsoff helm) few && PATH=$PWD/few h edit cm/lines --dry-run -p '{"data":{"file":"one\nthree\n"}}'
"#;

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_shapes_of_real_repositories_are_placed_where_their_owners_would() {
    let plane = Plane::start();
    let argo = Argo::start(&plane);
    plane.ok(ADMIN, r#"kubectl -n argocd patch cm/argocd-cm -p '{"data":{"kustomize.buildOptions":"--enable-helm --load-restrictor LoadRestrictionsNone"}}'"#);
    plane.ok(ADMIN, "kubectl -n argocd create secret generic this-one --from-literal name=this-one --from-literal server=https://kubernetes.default.svc && kubectl -n argocd label secret/this-one argocd.argoproj.io/secret-type=cluster");
    let chart = |name: &str, more: &str| {
        format!("{{apiVersion: v2, name: {name}, version: 1.0.0, appVersion: '1.0', {more}}}")
    };
    let copy = |to: &str| [1, 3].map(|at| (CHART[at].0.replace("charts/web", to), CHART[at].1));
    let copies = [copy("charts/umbrella/charts/web"), copy("charts/follower")].concat();
    argo.commit(
        &copies
            .iter()
            .map(|(file, text)| (&**file, *text))
            .collect::<Vec<_>>(),
    );
    let sources = [
        (
            "generic",
            json!({"path": "charts/generic", "helm": {"valueFiles": ["/values/generic.yaml"]}}),
        ),
        (
            "missing",
            json!({"path": "charts/web", "helm": {"valueFiles": ["/values/all.yaml", "/values/prod.yaml"], "ignoreMissingValueFiles": true}}),
        ),
        (
            "twice",
            json!({"path": "charts/web", "helm": {"values": "replicaCount: 4\nreplicaCount: 5\n"}}),
        ),
        (
            "choosy",
            json!({"path": "charts/choosy", "helm": {"valueFiles": ["/values/choosy.yaml"]}}),
        ),
        ("umbrella", json!({"path": "charts/umbrella"})),
        (
            "follower",
            json!({"path": "charts/follower", "helm": {"valueFiles": ["/values/follower.yaml"]}}),
        ),
        ("inflated", json!({})),
        ("twins", json!({})),
        ("tied", json!({})),
        ("lines", json!({})),
        ("named", json!({})),
    ];
    let applications = sources.each_ref().map(|(name, source)| {
        let by_name = json!({"server": null, "name": "this-one"});
        let destination = if *name == "named" { by_name } else { json!({}) };
        argo.application(
            name,
            name,
            &json!({"source": source, "destination": destination}),
        )
        .to_string()
    });
    argo.commit(&[CHART, &[
        ("apps/root/all.yaml", &applications.join("\n---\n")),
        ("charts/generic/Chart.yaml", &chart("generic", "")),
        ("charts/generic/templates/all.yaml", GENERIC),
        ("values/generic.yaml", "workloads:\n  web:\n    boxes:\n      web:\n        env:\n          CACHE: \"on\"\n          LEVEL: info\n"),
        ("charts/choosy/Chart.yaml", &chart("choosy", "dependencies: [{name: library, version: 1.0.0}]")),
        ("charts/choosy/charts/library/Chart.yaml", &chart("library", "type: library")),
        ("charts/choosy/charts/library/values.yaml", "pod: {nodeSelector: {}}"),
        ("charts/choosy/templates/web.yaml", CHOOSY),
        ("charts/choosy/values.yaml", "{image: {repository: null, tag: null}, usualArgs: [--one, --two], args: [], resources: {}, env: {plain: {}}}"),
        ("values/choosy.yaml", "unused: 1\n"),
        ("values/all.yaml", "logLevel: warn\n"),
        ("charts/umbrella/Chart.yaml", &chart("umbrella", "dependencies: [{name: web, version: 1.0.0}]")),
        ("charts/umbrella/charts/web/Chart.yaml", &chart("web", "")),
        ("charts/umbrella/values.yaml", "web:\n  logLevel: warn\n"),
        ("charts/umbrella/templates/more.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: more}}"),
        ("charts/follower/Chart.yaml", &chart("follower", "")),
        ("charts/follower/templates/nightly.yaml", NIGHTLY),
        ("values/follower.yaml", "logLevel: warn\n"),
        ("apps/inflated/kustomization.yaml", "helmGlobals: {chartHome: ../../charts}\nhelmCharts:\n  - {name: web, releaseName: web, valuesFile: values.yaml}\n"),
        ("apps/inflated/values.yaml", "logLevel: warn\n"),
        ("pair/kustomization.yaml", "resources: [web.yaml, worker.yaml]\n"),
        ("pair/web.yaml", &deployment("web", "shop/web:1.0")),
        ("pair/worker.yaml", &deployment("worker", "shop/web:1.0")),
        ("apps/twins/kustomization.yaml", "resources:\n  - ../../pair\n"),
        ("apps/tied/kustomization.yaml", "resources:\n  - ../../pair\nimages:\n  - name: shop/web\n    newTag: '1.1'\n"),
        ("apps/named/web.yaml", &deployment("web", "shop/web:1.0")),
        ("base/kustomization.yaml", "resources: [lines.yaml]\n"),
        ("base/lines.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: lines}\ndata:\n  file: |\n    one\n    two\n"),
        ("apps/lines/kustomization.yaml", "resources: [../../base]\n"),
        ("apps/other/kustomization.yaml", "resources: [../../base]\n"),
    ]].concat());
    plane.apply(
        CONTROLLER,
        &argo.application("root", "argocd", &json!({})).to_string(),
    );
    for (name, _) in &sources {
        argo.await_synced(name);
    }
    clone(&plane, &argo.repository);
    let functions = r#"p() { h edit deploy/web --dry-run -p "$1"; }; c() { p '{"spec":{"template":{"spec":{"containers":[{"name":"web",'"$1"'}]}}}}'; }"#;
    check_rows_as(&plane, DEV, functions, SHAPES);
}
