use crate::gitops::APPLICATION;
use crate::policy::{FieldPath, KindPattern, ManagerPattern, Notation, Policy};

/// Every policy here parses, since the webhook must start with it.
fn mistake_in(text: &str) -> Option<String> {
    let policy = Policy::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    policy
        .check_entries(text)
        .err()
        .map(|error| error.to_string())
}

#[test]
fn a_kind_matches_under_the_names_that_people_know_it_by() {
    for (text, group, kind, matches) in [
        ("deployments", "apps", "Deployment", true),
        ("deploy", "apps", "Deployment", true),
        ("deployments.apps", "apps", "Deployment", true),
        ("deployments.v1.apps", "apps", "Deployment", true),
        ("core/Deployment", "apps", "Deployment", true),
        (
            "networkpolicies",
            "networking.k8s.io",
            "NetworkPolicy",
            true,
        ),
        ("ingresses", "networking.k8s.io", "Ingress", true),
        ("rbac/Role", "rbac.authorization.k8s.io", "Role", true),
        (
            "certificates.cert-manager.io",
            "cert-manager.io",
            "Certificate",
            true,
        ),
        (
            "serving.knative.dev/Service",
            "serving.knative.dev",
            "Service",
            true,
        ),
        ("serving.knative.dev/Service", "", "Service", false),
        ("deployments", "apps", "DaemonSet", false),
        ("*s", "apps", "Deployment", false),
        ("App", "argoproj.io", "Application", false),
    ] {
        let pattern = KindPattern::read(text).unwrap();
        assert_eq!(pattern.matches(group, kind), matches, "{text} on {kind}");
    }
}

#[test]
fn other_slips_with_one_meaning_work() {
    let manager = ManagerPattern::read("applications/argocd/Shop").unwrap();
    assert!(manager.matches(&APPLICATION.named("argocd", "shop")));
    for (slip, meant) in [
        ("/spec/replicas/", "/spec/replicas"),
        (
            "/metadata/labels/example.com/tier",
            "/metadata/labels/example.com~1tier",
        ),
    ] {
        assert_eq!(FieldPath::read(slip), Ok(FieldPath::read(meant).unwrap()));
    }
    let policy = Policy::parse("rules: [{namespaces: [Shop], mode: deny}]").unwrap();
    assert_eq!(policy.rules[0].namespaces, ["shop"]);
}

#[test]
fn an_entry_that_can_never_match_loads_and_is_reported_with_its_line_and_spelling() {
    let rule = |condition: &str| format!("rules:\n- {{{condition}, mode: deny}}");
    let ignore = |path: &str| format!("ignore:\n- paths: ['{path}']");
    for (text, spelling) in [
        (rule("kinds: [Deploymnet]"), "apps/Deployment"),
        (rule("kinds: [apps/Deploymnt]"), "apps/Deployment"),
        (rule("kinds: [v1beta1/Ingress]"), "with no version"),
        (rule("kinds: [fluxcd.io/*]"), "*.fluxcd.io/*"),
        (rule("kinds: [cert-manager/*]"), "written in full"),
        (
            rule("kinds: [ClusterRole], namespaces: [a]"),
            "in no namespace",
        ),
        (rule("namespaces: ['a,b']"), "its name alone"),
        (rule("namespaces: ['team-.*']"), "such as team-*"),
        (rule("managers: [Deployment/a/b]"), "Application"),
        (rule("managers: ['a b/c/d']"), "Application"),
        (rule("managers: ['argocd:shop']"), "NAMESPACE/NAME"),
        (
            rule("namespaceSelector: {matchLabels: {env: 'prod*'}}"),
            "no globs",
        ),
        (
            rule("namespaceSelector: {matchExpressions: [{key: a, operator: In}]}"),
            "Exists",
        ),
        (
            "rules: [{mode: warn},\n  {kinds: [Secret], mode: deny}]".into(),
            "to the end",
        ),
        (ignore("/spec.replicas"), "/spec/replicas"),
        (ignore("/spec/containers[0]/image"), "JSON pointer"),
        (ignore("/Spec/replicas"), "as in the manifest"),
        (ignore("/metadata/ownerReferences"), "no rule can free it"),
        (
            "operations:\n- paths: [/status/phase]".into(),
            "never an edit",
        ),
        ("actors:\n  exempt: ['system:masters']".into(), "group:NAME"),
        ("actors:\n  exempt: ['Group:on-call']".into(), "group:NAME"),
        (
            "actors:\n  managers: ['system:serviceaccount:a/b']".into(),
            "NAMESPACE:NAME",
        ),
        ("flux:\n  defaultServiceAccount: a/b".into(), "no namespace"),
        (
            "hubs:\n- {name: a, kubeconfig: k, identities: ['sa:a:b']}".into(),
            "NAMESPACE:NAME",
        ),
    ] {
        let values = format!("policy:\n  {}", text.replace('\n', "\n  "));
        for (text, line) in [(text, "line 2: "), (values, "line 3: ")] {
            let mistake = mistake_in(&text).unwrap_or_default();
            assert!(
                mistake.starts_with(line) && mistake.contains(spelling),
                "{text}: {mistake}"
            );
        }
    }
}

#[test]
fn entries_that_can_match_are_not_reported() {
    let built_in = include_str!("../operations.yaml");
    let rows: Vec<serde_json::Value> = serde_saphyr::from_str(built_in).unwrap();
    let rows = rows.iter().map(|row| {
        let kinds = row
            .get("kinds")
            .cloned()
            .unwrap_or(serde_json::json!(["*"]));
        serde_json::json!({"kinds": kinds, "paths": row["paths"]})
    });
    let operations = serde_json::json!({"operations": rows.collect::<Vec<_>>()});
    for text in [
        "rules:\nactors:\nflux:\nhubs:\n",
        "flux: {defaultServiceAccount: ''}",
        "rules: [{namespaces: [2024], kinds: [Namespace, Rule, '*'], mode: deny}, {mode: warn}]",
        "ignore: [&a {paths: [/status, /data/a.b]}, *a]",
        "actors: {people: [1234, 'system:serviceaccount:a:*', 'group:system:serviceaccounts:a']}",
        &operations.to_string(),
    ] {
        assert_eq!(mistake_in(text), None, "{text}");
    }
}
