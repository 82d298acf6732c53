//! What `helm template` renders and refuses. These tests need no cluster.

use serde_json::{Value, json};

use crate::testbed::node::CHART;
use crate::testbed::sandbox::{Sandbox, run};

#[test]
#[ignore = "needs Helm: run ./dev test"]
fn helm_3_and_4_render_the_same_bytes_and_refuse_typos() {
    let sandbox = Sandbox::new();
    let render = |helm: &str, flags: &str| {
        run(
            &mut sandbox.shell(&format!(
                "{helm} template handsoff {CHART} -n handsoff --kube-version 1.30.0 {flags}"
            )),
            "",
        )
    };
    let helm_3 = format!("{}/helm", std::env::var("HANDSOFF_HELM_3").unwrap());
    let everything = "--set monitor.enabled=true,networkPolicy.enabled=true,monitoring.serviceMonitor.enabled=true,\
        monitoring.alerts.enabled=true,monitoring.dashboard.enabled=true,networkPolicy.adminFrom[0].podSelector.matchLabels.app=prometheus";
    for flags in [
        "",
        everything,
        "--set certificates.mode=certManager",
        &format!("-f {CHART}/../../certs/cert-manager.yaml"),
    ] {
        let rendered = render("helm", flags).ok();
        assert_eq!(rendered, render("helm", flags).ok());
        let objects = |text: &str| {
            handsoff::testing::yaml_documents::<Value>(text)
                .unwrap()
                .iter()
                .map(Value::to_string)
                .collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(objects(&rendered), objects(&render(&helm_3, flags).ok()));
        assert!(!rendered.contains("caBundle") && !rendered.contains("BEGIN "));
    }
    for peers in ["webhookFrom", "adminFrom"] {
        render(
            "helm",
            &format!("--set 'networkPolicy.{peers}[0].ipBlock.cidr=10.0.0.0/8'"),
        )
        .fails(1, "without networkPolicy.enabled");
    }
    for (list, url, is_refused) in [
        ("sinks", "postgres://audit:CANARY@db/audit", true),
        ("sinks", "postgres://audit@db/audit?password=CANARY", true),
        ("sinks", "https://CANARY@logs.example.com", true),
        ("sinks", "https://logs.example.com/in?api_key=CANARY", true),
        ("notify", "https://hooks.example.com/T0/CANARY", true),
        ("notify", "http://relay:8080/hook#format=json", false),
        (
            "sinks",
            "postgres://audit@db:5432/audit?sslmode=verify-full&sslkey=/etc/handsoff/sinks/key",
            false,
        ),
        (
            "sinks",
            "https://es:9200/handsoff/_bulk#format=elasticsearch",
            false,
        ),
    ] {
        let output = render("helm", &format!("--set-string 'audit.{list}[0].url={url}'"));
        assert!(
            output.stderr.contains("holds a password") == is_refused
                && !output.stderr.contains("CANARY"),
            "{url} {output:?}"
        );
    }
    assert!(
        render("helm", "--set networkPolicy.enabled=true")
            .ok()
            .contains("from:\n        - podSelector: {}")
    );
    for typo in [
        "policy.rules[0].mode=off,policy.rules[0].namespaces=null",
        "replicas=3",
        "policy.mdoe=deny",
        "policy.mode=block",
        "policy.rules[0].namespace=a",
        "webhook.failurePolicy=fail",
        "audit.capMiB=0",
    ] {
        for helm in ["helm", &helm_3] {
            render(helm, &format!("--set '{typo}'"))
                .fails(1, "don't meet the specifications of the schema");
        }
    }
}

#[test]
#[ignore = "needs Helm: run ./dev test"]
fn the_chart_adapts_to_openshift_and_aks_and_to_a_long_shutdown_delay() {
    let sandbox = Sandbox::new();
    let render = |kind: &str, flags: &str| {
        let script = format!("helm template handsoff {CHART} -n handsoff {flags}");
        let objects =
            handsoff::testing::yaml_documents::<Value>(&run(&mut sandbox.shell(&script), "").ok())
                .unwrap();
        let mut objects = objects.into_iter();
        objects
            .find(|object| object["kind"] == kind && object["metadata"]["name"] == "handsoff")
            .unwrap()
    };
    let pod = |flags| render("StatefulSet", flags)["spec"]["template"]["spec"].take();
    assert_eq!(pod("")["securityContext"]["runAsUser"], 65532);
    assert_eq!(
        pod("--api-versions security.openshift.io/v1")["securityContext"],
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
    );
    assert_eq!(pod("")["terminationGracePeriodSeconds"], 45);
    assert_eq!(
        pod("--set webhook.shutdownDelay=1m30s")["terminationGracePeriodSeconds"],
        130
    );
    let audit = pod(
        "--set 'audit.sinkSecretName=s,audit.notify[0].urlFile=slack,audit.stdoutFormat=envelope'",
    );
    let arguments = audit["initContainers"][0]["args"].as_array().unwrap();
    assert!(
        arguments.ends_with(&[
            json!("--notify=@/etc/handsoff/sinks/slack"),
            json!("--stdout-format=envelope")
        ]),
        "{arguments:?}"
    );
    let configuration = render(
        "ValidatingWebhookConfiguration",
        "--set webhook.namespaceSelector.matchLabels.a=b",
    );
    assert_eq!(
        configuration["metadata"]["annotations"]["admissions.enforcer/disabled"],
        "true"
    );
}
