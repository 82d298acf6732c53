//! Repositories and edits on which a careless comparison gives a false all-clear, a wrong value or a wrong commit.

use serde_json::{Value, json};

use super::{clone, drift, sync};
use crate::testbed::argo::{Argo, CONTROLLER};
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};
use crate::testbed::{flux, git};

pub const WEB: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      volumes: [{name: keys, secret: {secretName: keys, defaultMode: 0400}}]
      containers:
        - name: web
          image: shop/web:1
          securityContext: {runAsUser: 0}
          ports: [{containerPort: 53, protocol: TCP}, {containerPort: 53, protocol: UDP}]
          env:
            - {name: LEVEL, value: info}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {clusterIP: None, selector: {app: web}}}
";

const FILES: &[(&str, &str)] = &[
    ("apps/client/web.yaml", WEB),
    (
        "apps/client/secret.yaml",
        "{apiVersion: v1, kind: Secret, metadata: {name: web}, data: {word: b2xk}}",
    ),
    ("apps/server/web.yaml", WEB),
    ("apps/pinned/web.yaml", WEB),
    ("common/web.yaml", WEB),
    ("elsewhere/web.yaml", WEB),
    ("apps/excluding/web.yaml", WEB),
    ("apps/excluding/dev/web.yaml", WEB),
    ("apps/sources/web.yaml", WEB),
    ("apps/overlay/web.yaml", WEB),
    (
        "apps/overlay/kustomization.yaml",
        "resources: [web.yaml]\nreplicas: [{name: web, count: 1}]\n",
    ),
    ("apps/parameters/web.yaml", WEB),
    (
        "apps/parameters/kustomization.yaml",
        "resources: [web.yaml]\n",
    ),
    (
        "apps/parameters/.argocd-source-parameters.yaml",
        "kustomize: {images: ['shop/web:3']}\n",
    ),
    (
        "chart/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    ),
    (
        "chart/values.yaml",
        "note: none\nprice: none\nsize: 1\nha: {enabled: true, size: 2}\n",
    ),
    ("chart/all.yaml", "ha: {enabled: no}\n"),
    (
        "chart/templates/all.yaml",
        "apiVersion: v1
kind: ConfigMap
metadata: {name: web}
data:
  note: {{ .Values.note | quote }}
  price: {{ .Values.price | quote }}
  size: '{{ if .Values.ha.enabled }}{{ .Values.ha.size }}{{ else }}{{ .Values.size }}{{ end }}'
---
apiVersion: v1
kind: Secret
metadata: {name: web}
stringData: {password: {{ randAlphaNum 12 | quote }} }
",
    ),
];

/// Each line is `EXIT STATUS | TEXT IN THE OUTPUT | SCRIPT`. A text after `!` must be missing. In a script, `k` is kubectl and
/// `h` is handsoff with the checkout, both in the namespace of the last `# NAMESPACE[: TITLE]` line, `pod` patches the pod's spec, and
/// `admit` gives the tenant the role `edit` there.
const ROWS: &str = r#"
# client
0 | No hand edit stands | h drift
1 | not found | handsoff drift -n clinet
1 | spec.replicas: open | k patch deploy/web --field-manager OpenAPI-Generator -p '{"spec":{"replicas":3}}' && handsoff drift -n client --fail-on open
0 | Took out 1 edit | h revert deploy/web --yes
0 | minter (1 field) | k annotate deploy/web --field-manager minter a=b && h drift
1 | may have a hand edit | h revert deploy/web --yes
0 | !has every edit | h backport deploy/web
1 | annotations.a: open | echo 'actors: {tools: [minter]}' > tools.yaml && h drift --policy tools.yaml --fail-on open
0 | "field": "metadata.annotations.a" | h revert deploy/web --policy tools.yaml --yes -o json
1 | valueFrom.fieldRef.fieldPath must go too | k patch deploy/web --field-manager minter -p '{"spec":{"template":{"spec":{"containers":[{"name":"web","env":[{"name":"LEVEL","value":null,"valueFrom":{"fieldRef":{"fieldPath":"metadata.name"}}}]}]}}}}' && h revert deploy/web --yes 2>&1 | tee said
0 | No hand edit stands | eval "h revert deploy/web --yes $(sed -n 's/.*too, add: //p' said)" && h drift
0 | "file": "apps/client/web.yaml" | pod '"op":"add","path":"~/livenessProbe","value":{"tcpSocket":{"port":1},"periodSeconds":3}' && h backport deploy/web --dry-run -o json
0 | !tcpSocket | h backport deploy/web --dry-run --field spec.replicas 2>/dev/null; h revert deploy/web --yes --field spec.template >/dev/null && k get deploy/web -o jsonpath={.spec}
1 | checkout is unchanged | k set env deploy/web A=1 && printf '#!/bin/sh\nexit 1' > work/.git/hooks/pre-commit && chmod +x work/.git/hooks/pre-commit && h backport deploy/web --commit
0 | Took out 1 edit | rm work/.git/hooks/pre-commit && git -C work diff --exit-code && h revert deploy/web --yes
1 | message is withheld | k patch secret/web -p '{"stringData":{"word":"CANARY"}}' && k patch secret/web --field-manager sealing-controller -p '{"immutable":true}' && h revert secret/web --yes
0 | gone | k delete secret/web && h revert secret/web --yes && echo gone
1 | runAsUser: open | pod '"op":"remove","path":"~/securityContext/runAsUser"' && h drift --fail-on open
0 | "runAsUser":0 | h revert deploy/web --yes && k get deploy/web -o jsonpath={.spec}
1 | open | pod '"op":"remove","path":"~/ports/1"' && h drift --fail-on open
0 | "protocol":"UDP" | h revert deploy/web --yes && k get deploy/web -o jsonpath={.spec}
1 | deleted: open | k delete deploy/web && handsoff drift -n client --fail-on open
1 | image: open | k create deploy web --image shop/web:9 && h drift --fail-on open
0 | shop/web:1 | k delete deploy/web && h revert deploy/web --yes && k get deploy/web -o wide
1 | does not differ | k scale deploy/web --replicas 4 --dry-run=server -o yaml | h backport -f -
1 | Warning: | (k set env deploy/web A=1 --dry-run=server -o yaml; echo 'Warning: x') | h backport -f -
1 | has changed since | k set env deploy/web A=1 --dry-run=server -o yaml > old && k set env deploy/web B=1 && h backport -f old
0 | env[B]: open | git -C work commit -q --allow-empty -m other && h drift
0 | M apps/client/web.yaml | cp work/apps/client/web.yaml work/apps/client/a.yaml && h backport deploy/web && git -C work status --porcelain && rm work/apps/client/a.yaml
0 | Committed 1 file | h backport deploy/web --commit && git -C work reset -q --hard HEAD~
1 | looks like a credential | k set env deploy/web DB_PASSWORD=CANARY DB=postgres://shop:CANARY@db/shop && h backport deploy/web
0 | !CANARY | h drift && handsoff drift -A -o json
0 | CANARY | h drift --show-values && h revert deploy/web --yes
2 | a value is required | h revert deploy/web --yes --field ''
0 | !CANARY | pod '"op":"add","path":"~/args","value":["--token","CANARY"]' >/dev/null && h drift && h revert deploy/web --yes
1 | may be a controller's | k patch svc/web --field-manager rollouts-controller -p '{"spec":{"selector":{"hash":"1"}}}' && k patch svc/web -p '{"spec":{"selector":{"mine":"1"}}}' && h revert svc/web --yes
0 | {"app":"web","hash":"1"} | h revert svc/web --yes --field spec.selector.mine && k get svc/web -o jsonpath={.spec.selector}
0 | !never notice | sed 's/.*LEVEL.*/&\n            - {name: MORE, value: x}/' work/apps/client/web.yaml | k apply -f - && h drift deploy/web
0 | # mine | sed -i '1i # mine' work/apps/client/web.yaml && h backport deploy/web --field spec.template >/dev/null && git -C work diff && git -C work checkout -q .
# server
1 | managedFields | k get deploy -o yaml > dump.yaml && handsoff scan --from dump.yaml --fail-on edited
0 | not-in-dump | k get all -o yaml --show-managed-fields > dump.yaml && handsoff scan --from dump.yaml --fail-on orphan -o json
0 | "defaultMode":256 | pod '"op":"replace","path":"/spec/template/spec/volumes/0/secret/defaultMode","value":511' && h revert deploy/web --yes && k get deploy/web -o jsonpath={.spec}
0 | !handsoff | k get deploy/web -o jsonpath='{.metadata.managedFields[*].manager}'
1 | argocd app sync | k set image deploy/web web=shop/web:9 && handsoff revert deploy/web -n server --yes
0 | shop/web:1 | sed -i s/web:1/web:7/ work/apps/server/web.yaml && h revert deploy/web --yes && git -C work checkout -q . && k get deploy/web -o wide
0 | -            - {name: LEVEL | k set env deploy/web LEVEL- && h backport deploy/web --dry-run && h revert deploy/web --yes
1 | autoscaler | k autoscale deploy/web --max 20 && k scale deploy/web --replicas 0 && h revert deploy/web --yes
0 | spec.replicas | handsoff drift -n server --fetch
# pinned
0 | shop/web:1 | sed -i s/web:1/web:2/ work/apps/pinned/web.yaml && git -C work commit -qam newer && k set image deploy/web web=shop/web:9 && h revert deploy/web --yes >&2 && k get deploy/web -o wide
1 | no new commit changes | k set env deploy/web A=1 && h backport deploy/web
# shared
1 | shared with another | k set env deploy/web A=1 && h backport deploy/web
1 | shared with another | admit && h backport deploy/web --as tenant@example.com
# unlisted
1 | --path | admit && k set env deploy/web A=1 && h backport deploy/web --as tenant@example.com
1 | cannot render | h backport deploy/web --as tenant@example.com --path apps/parameters/none
0 | +++ b/elsewhere/web.yaml | h backport deploy/web --as tenant@example.com --path elsewhere --dry-run
# excluding
0 | !dev/ | k set env deploy/web A=1 && h backport deploy/web --dry-run
# sources
1 | in another repository | k set env deploy/web A=1 && h backport deploy/web
# parameters
0 | shop/web:3 | k set image deploy/web web=shop/web:9 && h revert deploy/web --yes >/dev/null && k get deploy/web -o wide
0 | +++ b/apps/parameters/.argocd-source | k set image deploy/web web=shop/web:9 && h backport deploy/web --dry-run
# overlay
0 | +# saved meanwhile | mkdir slow && printf '#!/bin/sh\ngrep -q meanwhile $0.done || (echo meanwhile > $0.done; sed -i "1i # saved meanwhile" %s)\nexec %s "$@"' $PWD/work/apps/overlay/web.yaml $(command -v kustomize) > slow/kustomize && chmod +x slow/* && k set env deploy/web A=1 && PATH=$PWD/slow:$PATH h backport deploy/web >/dev/null && git -C work diff && git -C work diff | grep -q 'name: A' && git -C work checkout -q . && h revert deploy/web --yes
0 | shop/web:5 | k set image deploy/web web=shop/web:9 && h revert deploy/web --yes >/dev/null && k get deploy/web -o wide
1 | spec.replicas: open | k scale deploy/web --replicas 0 && h drift --fail-on open
1 | kustomize failed | mkdir bin tmp && printf '#!/bin/sh\nexit 1' > bin/kustomize && chmod +x bin/* && PATH=$PWD/bin:$PATH h drift
0 | 700 web.yaml left: end | echo CANARY > work/apps/overlay/.env && printf '#!/bin/sh\necho $(stat -c %%a $TMPDIR/*) $(find $TMPDIR -name web.yaml -printf %%f -o -name .env) > '$PWD'/seen; kill -INT $PPID; sleep 1' > bin/kustomize && (TMPDIR=$PWD/tmp PATH=$PWD/bin:$PATH h drift; echo $(cat seen) left: $(ls tmp) end)
1 | !CANARY | echo CANARY > outside && echo "configMapGenerator: [{name: c, files: [k=$PWD/outside]}]" >> work/apps/overlay/kustomization.yaml && git -C work commit -qam outside && h backport deploy/web
# chart
1 | Nothing was changed | k patch secret/web -p '{"stringData":{"password":"CANARY"}}' && h revert secret/web --yes
0 | +size: | k patch cm/web -p '{"data":{"size":"5"}}' && h backport cm/web --dry-run
0 | !all.yaml | h backport cm/web --dry-run && h revert cm/web --yes
0 | cost$$total | k patch cm/web -p '{"data":{"price":"cost$total"}}' && h backport cm/web --dry-run
0 | !$ARGOCD | h revert cm/web --yes >/dev/null && k get cm/web -o jsonpath={.data}
1 | is a template | k patch cm/web -p '{"data":{"size":"5"}}' && kubectl -n argocd patch application/chart --type merge -p '{"spec":{"source":{"helm":{"releaseName":"{{ env \"HOME\" | fail }}"}}}}' && h backport cm/web
1 | !CANARY | echo 'size: CANARY' > outside.yaml && kubectl -n argocd patch application/chart --type merge -p '{"spec":{"source":{"helm":{"releaseName":null,"ignoreMissingValueFiles":false,"valueFiles":["all.yaml,'$PWD'/outside.yaml"]}}}}' && h backport cm/web
"#;

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn ciphertext_never_reaches_the_cluster_nor_plain_text_git() {
    let plane = Plane::start();
    flux::install(&plane);
    plane.ok(
        ADMIN,
        "kubectl create namespace shop && git init -q -b main fleet.git",
    );
    let object = |kind: &str, value: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "db", "namespace": "shop"}, "data": {"word": value}});
    let sealed = ["Secret", "ConfigMap"].map(|kind| {
        let mut object = object(kind, "ENC[AES256_GCM,data:abc,type:str]");
        object["sops"] = json!({"mac": "ENC[AES256_GCM,data:def,type:str]"});
        object.to_string()
    });
    git::commit(
        &plane.sandbox,
        "fleet.git",
        &[("apps/shop/db.yaml", &sealed.join("\n---\n"))],
    );
    clone(&plane, "fleet.git");
    plane.ok(
        DEV,
        "git -C work remote add cluster https://git.example.com/fleet.git",
    );
    let manager = flux::kustomization(
        "flux-system",
        "shop",
        &json!({"decryption": {"provider": "sops"}}),
    );
    flux::reconcile(
        &plane,
        &manager,
        &[object("Secret", "b2xk"), object("ConfigMap", "old")],
    );
    check_rows(
        &plane,
        r#"
# shop
0 | "edits":[] | h drift -o json
1 | encrypted | k patch secret/db cm/db -p '{"data":{"word":"bmV3"}}' && h revert secret/db --yes
1 | encrypted | h revert cm/db --yes
1 | encrypted | h backport cm/db
0 | !bmV3 | h drift && git -C work diff --exit-code
0 | bmV3 bmV3 | k get secret/db cm/db -o jsonpath='{.items[*].data.word}'
"#,
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn each_known_pitfall_ends_in_the_right_value_or_a_refusal() {
    let plane = Plane::start();
    let argo = Argo::start(&plane);
    let application = |name: &str, source: Value| {
        let options = json!([
            "CreateNamespace=true",
            format!("ServerSideApply={}", name != "client")
        ]);
        argo.application(
            name,
            name,
            &json!({"source": source, "syncPolicy": {"automated": null, "syncOptions": options}}),
        )
    };
    let helm = json!({"valueFiles": ["all.yaml", "prod.yaml"], "ignoreMissingValueFiles": true, "parameters": [{"name": "note", "value": "$ARGOCD_APP_REVISION_SHORT"}, {"name": "price", "value": "free"}]});

    plane.ok(ADMIN, "git init -q -b main later.git");
    git::commit(
        &plane.sandbox,
        "later.git",
        &[("apps/sources/web.yaml", WEB)],
    );
    let mut with_two_sources = application("sources", json!({}));
    let first = with_two_sources["spec"]
        .as_object_mut()
        .unwrap()
        .remove("source")
        .unwrap();
    let mut later = first.clone();
    later["repoURL"] = format!("file://{}", plane.sandbox.path("later.git")).into();
    with_two_sources["spec"]["sources"] = json!([first, later]);
    let applications = [
        application("client", json!({})),
        application("server", json!({})),
        application("pinned", json!({"targetRevision": "v1"})),
        application(
            "excluding",
            json!({"directory": {"recurse": true, "exclude": "{dev,test}/*"}}),
        ),
        application("overlay", json!({})),
        application("parameters", json!({})),
        with_two_sources,
        application("shared", json!({"path": "common"})),
        application("chart", json!({"path": "chart", "helm": helm})),
    ];
    let name = |application: &Value| application["metadata"]["name"].as_str().unwrap().to_owned();
    for application in &applications {
        argo.commit(&[(
            &format!("apps/root/{}.yaml", name(application)),
            &serde_saphyr::to_string(application).unwrap(),
        )]);
    }
    argo.commit(FILES);
    argo.commit(&[(
        "clusters/staging/other.yaml",
        &application("other", json!({"path": "common"})).to_string(),
    )]);
    plane.ok(ADMIN, "git -C platform.git tag v1");
    plane.apply(
        CONTROLLER,
        &argo
            .application(
                "root",
                "argocd",
                &json!({"syncPolicy": {"automated": null}}),
            )
            .to_string(),
    );
    clone(&plane, &argo.repository);
    sync(&plane, &argo, "root");
    // As Image Updater does it.
    plane.ok(CONTROLLER, r#"kubectl -n argocd patch application/overlay --field-manager argocd-image-updater --type merge -p '{"spec":{"source":{"kustomize":{"images":["shop/web:5"]}}}}'"#);
    // Nothing in the repository defines this one.
    let unlisted = application("unlisted", json!({"path": "elsewhere"}));
    plane.apply(CONTROLLER, &unlisted.to_string());
    let applications = [&applications[..], &[unlisted]].concat();
    for application in &applications {
        let operation = json!({"operation": {"sync": {"syncOptions": application["spec"]["syncPolicy"]["syncOptions"]}}});
        plane.ok(
            CONTROLLER,
            &format!(
                "kubectl -n argocd patch application/{} --type merge -p '{operation}'",
                name(application)
            ),
        );
    }
    for application in &applications {
        argo.await_synced(&name(application));
    }
    assert_eq!(drift(&plane, "-A"), [""; 0]);
    plane
        .sh(TENANT, "handsoff drift -n client")
        .fails(1, "deployments.apps could not be listed");

    check_rows(&plane, ROWS);
}

/// See [`ROWS`] for their form.
pub fn check_rows(plane: &Plane, rows: &str) {
    check_rows_as(plane, DEV, ":", rows);
}

/// `more` defines further shell functions.
pub fn check_rows_as(plane: &Plane, user: &str, more: &str, rows: &str) {
    let (mut namespace, mut failures) = ("", Vec::new());
    for row in rows.trim().lines() {
        let [code, text, script] = row.splitn(3, " | ").collect::<Vec<_>>()[..] else {
            namespace = row.trim_start_matches("# ").split(':').next().unwrap();
            continue;
        };
        let functions = format!(
            r#"k() {{ kubectl -n {namespace} "$@"; }}; h() {{ handsoff "$@" -n {namespace} --repo work; }}
            admit() {{ for role in edit view; do k create rolebinding $role --clusterrole system:aggregate-to-$role --user {TENANT}; done; }}
            pod() {{ k patch deploy/web --type json -p "[{{${{1/\~//spec/template/spec/containers/0}}}}]"; }}"#
        );
        let output = plane.sh(user, &format!("{functions}; {more}; {script}"));
        let said = output.stdout + &output.stderr;
        let is_right = text
            .strip_prefix('!')
            .map_or_else(|| said.contains(text), |text| !said.contains(text));
        if output.code.to_string() != code || !is_right {
            failures.push(format!("{row}\nexit {}: {said}", output.code));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
