//! The commands that need no cluster.

use serde_json::json;

use crate::fixtures::handsoff;
use crate::testbed::sandbox::Sandbox;

#[test]
fn why_draws_the_chain() {
    let expected = "\
Pod shop/web-1-a: agree (managed by Argo CD Application argocd/shop, via Deployment shop/web)
├─ controlled by ReplicaSet shop/web-1
│  ├─ claims Argo CD Application shop by argo-tracking-id: unresolved (no manager of that name was seen to list it; copied from another object)
│  └─ controlled by Deployment shop/web
│     ├─ listed by Argo CD Application argocd/shop
│     └─ claims Argo CD Application shop by argo-tracking-id: recorded (its list agrees)
├─ change it in https://git.example.com/platform.git, apps/shop (main)
└─ an edit by you (person) would be allowed with a warning (reason: inherited)
";
    let sandbox = Sandbox::new();
    for script in [
        "handsoff why po/web-1-a --from $FIXTURES/shop.yaml",
        "handsoff -n shop why Pod web-1-a --from - < $FIXTURES/shop.yaml",
        "mkdir -p dump/a && cp $FIXTURES/shop.yaml dump/a/X.YML && echo stale \
         | tee dump/README > dump/X.yaml.1 && handsoff why pods/web-1-a --from dump",
    ] {
        assert_eq!(handsoff(&sandbox, script).ok(), expected, "{script}");
    }
}

#[test]
fn why_prints_the_answer_as_json() {
    let answer = handsoff(
        &Sandbox::new(),
        "handsoff why cm/stray --from $FIXTURES/shop.yaml -o json",
    )
    .json();
    let stray = json!({"group": "", "kind": "ConfigMap", "namespace": "shop", "name": "stray"});
    let gone = json!({
        "group": "kustomize.toolkit.fluxcd.io",
        "kind": "Kustomization",
        "namespace": "flux-system",
        "name": "gone",
    });
    let claim = json!({
        "manager": gone,
        "source": "flux-kustomize-labels",
        "check": "missing",
        "copied": false,
        "weak": true,
    });
    let expected = json!({
        "subject": stray,
        "state": "claimed",
        "lead": gone,
        "via": null,
        "between": [],
        "chainEnd": "unfollowed",
        "narrowed": false,
        "above": [],
        "direct": {
            "object": stray,
            "recorders": [],
            "claims": [claim],
            "unreadable": 0,
            "remote": 0,
            "gaps": [],
            "undecided": false,
        },
        "stop": {
            "at": stray,
            "reference": {
                "apiVersion": "example.com/v1",
                "kind": "Widget",
                "name": "w",
                "uid": "w1",
            },
            "owner": "gone",
        },
        "edit": {
            "class": "person",
            "verdict": "warn",
            "reason": "claimed",
            "mode": null,
            "action": null,
            "unguardable": false,
        },
    });
    assert_eq!(answer, expected);
}

#[test]
fn failures_exit_with_1_and_wrong_usage_with_2() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.yaml", "mode: deny\nrulez: []\n");
    for (script, code, text) in [
        ("handsoff", 2, "Usage"),
        ("handsoff why web", 2, "KIND/NAME"),
        ("handsoff why deploy/web -o wide", 2, "possible values"),
        ("handsoff why deploy/web", 1, "cannot use the kubeconfig"),
        (
            "handsoff why deploy/web -n other --from $FIXTURES/shop.yaml",
            1,
            "not found in the dump in namespace other",
        ),
        (
            "handsoff why deploy/web --from nothing.yaml",
            1,
            "nothing.yaml: No such file",
        ),
        (
            "handsoff why deploy/web --from bad.yaml",
            1,
            "bad.yaml: document 1 holds something that is not a Kubernetes object",
        ),
        (
            "handsoff policy check bad.yaml",
            1,
            "bad.yaml: line 2: unknown key `rulez`; did you mean `rules`?",
        ),
        (
            "handsoff serve --policy bad.yaml",
            1,
            "--policy bad.yaml: line 2",
        ),
        (
            "handsoff serve --listen 127.0.0.1:0 --tls-cert nothing.crt",
            1,
            "nothing.crt: No such file",
        ),
    ] {
        assert_eq!(handsoff(&sandbox, script).stdout, "", "{script}");
        handsoff(&sandbox, script).fails(code, text);
    }
}
