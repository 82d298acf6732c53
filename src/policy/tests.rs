use super::*;
use crate::k8s::selector::Labels;

#[test]
fn a_policy_reads_the_same_however_it_was_saved() {
    let clean = Policy::parse("mode: \"off\"\nrules: [{namespaces: [a], mode: deny}]").unwrap();
    assert_eq!((clean.mode, clean.rules.len()), (Mode::Off, 1));
    for text in [
        "\u{feff}# note\r\n---\r\nmode: off # why\r\nrules:\r\n- namespaces:\r\n  - a\r\n  mode: deny\r\n---\r\n",
        r#"{"mode": "off", "rules": [{"namespaces": ["a"], "mode": "deny"}]}"#,
        "mode: off\nrules: [{namespaces: [a], mode: deny}]\nactors:\nignore:\n",
    ] {
        let text = crate::text::files::text_of(text.as_bytes()).unwrap();
        assert_eq!(Policy::parse(&text).as_ref(), Ok(&clean), "{text}");
    }
}

#[test]
fn a_bad_policy_names_the_line_and_the_cause_but_no_value() {
    for (text, cause) in [
        (
            "cluster: a\nmdoe: deny",
            "line 2: unknown key `mdoe`; did you mean `mode`?",
        ),
        (
            "argo:\n  InstanceLabel: a",
            "line 2: unknown key `InstanceLabel`; did you mean `instanceLabel`?",
        ),
        ("mode: Deny", "line 1: unknown value; did you mean `deny`?"),
        (
            "mode: CANARY",
            "line 1: unknown value; expected one of off, audit, warn, deny",
        ),
        ("rules: CANARY", "line 1: expected a list"),
        ("rules:\n- namespaces: [a]", "the key `mode` is required"),
        (
            "rules:\n- {mode: deny, kinds: [apps/v1/CANARY]}",
            "line 2: a kind is written KIND or GROUP/KIND",
        ),
        (
            "ignore:\n- paths: [CANARY.replicas]",
            "line 2: a path is a JSON pointer",
        ),
        (
            "unlock: {maxDuration: CANARY}",
            "line 1: a duration is positive",
        ),
        ("actors: {people: [*CANARY]}", "needs quotes"),
        ("mode: warn\nmode: deny", "line 2: a key stands twice"),
        ("mode: warn\n---\nmode: deny", "several YAML documents"),
        (
            "hubs: [{name: a, kubeconfig: k, identities: []}]",
            "hub 1 needs",
        ),
        ("# nothing\n", "the file is empty"),
        (&"#".repeat(MAX_FILE_BYTES + 1), "larger than 1 MiB"),
    ] {
        let error = Policy::parse(text).unwrap_err().to_string();
        assert!(
            error.contains(cause) && !error.contains("CANARY"),
            "{error}"
        );
    }
}

#[test]
fn the_first_matching_rule_sets_the_mode() {
    let policy = Policy::parse(
        "mode: audit
rules:
  - {namespaces: ['pay*'], kinds: [core/secret], mode: 'off'}
  - {namespaces: ['pay*'], mode: deny}
  - {namespaceSelector: {matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}, kinds: [apps/*], mode: 'off'}
  - {managers: [Application/argocd/shop-*, infra], mode: warn}",
    )
    .unwrap();
    let prod = Labels::from([("env".into(), "prod".into())]);
    for (group, kind, namespace, labels, manager, mode) in [
        ("", "Secret", "payments", &prod, "", Mode::Off),
        (
            "apps",
            "Deployment",
            "payments",
            &Labels::new(),
            "",
            Mode::Deny,
        ),
        (
            "apps",
            "Deployment",
            "shop",
            &Labels::new(),
            "shop-eu",
            Mode::Off,
        ),
        ("apps", "Deployment", "shop", &prod, "shop-eu", Mode::Warn),
        (
            "apps",
            "ClusterThing",
            "",
            &Labels::new(),
            "infra",
            Mode::Warn,
        ),
        ("apps", "Deployment", "shop", &prod, "other", Mode::Audit),
    ] {
        let manager = crate::gitops::APPLICATION.named("argocd", manager);
        assert_eq!(
            policy.mode_for(Placement {
                group,
                kind,
                namespace,
                labels,
                manager: Some(&manager)
            }),
            mode,
            "{kind} in {namespace}"
        );
    }
}

#[test]
fn the_charts_values_are_read_for_their_policy() {
    let denying = Policy::parse("mode: deny");
    for (values, expected) in [
        ("policy: {mode: deny}", &denying),
        (
            "replicaCount: 3\naudit: {sinks: []}\npolicy:\n  mode: deny\n",
            &denying,
        ),
        ("logLevel: debug", &Ok(Policy::default())),
        ("policy:\n  # mode: deny\n", &Ok(Policy::default())),
        (
            include_str!("../../charts/handsoff/values.yaml"),
            &Ok(Policy::default()),
        ),
    ] {
        assert_eq!(&Policy::parse(values), expected, "{values}");
    }
    for (values, cause) in [
        (
            "image: {}\npolicy:\n  mdoe: deny",
            "line 3: unknown key `mdoe`",
        ),
        ("policy: {}\nmode: deny", "`mode` belongs under `policy`"),
        ("Policy: {mode: deny}", "did you mean `policy`?"),
    ] {
        let error = Policy::parse(values).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
