//! `handsoff serve` and its sidecar, as local processes.

use super::node::CHART;
use base64::Engine;
use handsoff::testing::OWN_KINDS;
use handsoff::testing::yaml_documents;
use serde_json::{Value, json};

use super::https::Reply;
use super::plane::{ADMIN, Plane};
use super::sandbox::{Process, eventually, free_port, until};

pub const ACCOUNT: &str = "handsoff";
pub const REGISTRATIONS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

const ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: testbed-handsoff}
rules:
  - {apiGroups: ['*'], resources: ['*'], verbs: [get, list, watch]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [''], resources: [events], verbs: [create]}
  - {apiGroups: [handsoff.dev], resources: ['*'], verbs: [patch, delete]}
";

pub struct Guard<'a> {
    pub plane: &'a Plane,
    /// Prefixes its files in the sandbox.
    pub name: String,
    pub port: u16,
    pub admin_port: u16,
    flags: String,
    pub serve: Option<Process>,
    pub sidecar: Option<Process>,
}

impl<'a> Guard<'a> {
    /// Like [`Self::start`], but with the chart's webhook entries, so that its `matchConditions` pick the requests.
    pub fn start_behind_the_chart(plane: &'a Plane, policy: &str) -> Self {
        let mut guard = Self::replica(plane, "guard", policy, "");
        guard.start_sidecar("");
        let policy: Value = yaml_documents(policy).unwrap().remove(0);
        let render =
            format!("helm template handsoff {CHART} -n handsoff -s templates/webhook.yaml -f -");
        let rendered = plane
            .pipe(ADMIN, &render, &json!({"policy": policy}).to_string())
            .ok();
        let configuration: Value = yaml_documents(&rendered).unwrap().remove(0);
        guard.register_entries(configuration["webhooks"].as_array().unwrap());
        guard
    }

    /// Starts `serve` and its sidecar, and registers the webhook.
    pub fn start(plane: &'a Plane, policy: &str) -> Self {
        let mut guard = Self::replica(plane, "guard", policy, "");
        guard.start_sidecar("");
        guard.register();
        guard
    }

    /// Starts only `serve`, and waits until it is ready. It does not register the webhook.
    pub fn replica(plane: &'a Plane, name: &str, policy: &str, flags: &str) -> Self {
        if !std::fs::exists(plane.kubeconfig(ACCOUNT)).unwrap() {
            plane.apply(ADMIN, ROLE);
            plane.install_crds(
                &OWN_KINDS
                    .map(|kind| handsoff::testing::unlock_crd(kind).to_string())
                    .concat(),
            );
            plane.add_account("handsoff", ACCOUNT, "testbed-handsoff");
        }
        plane.sandbox.write(&format!("{name}.yaml"), policy);
        let mut guard = Self {
            plane,
            name: name.into(),
            port: free_port(),
            admin_port: free_port(),
            flags: flags.into(),
            serve: None,
            sidecar: None,
        };
        guard.start_serve();
        guard
    }

    pub fn start_serve(&mut self) {
        let Self {
            plane,
            name,
            port,
            admin_port,
            flags,
            ..
        } = self;
        let line = format!(
            "handsoff serve --listen 127.0.0.1:{port} --admin-listen 127.0.0.1:{admin_port} \
             --policy {name}.yaml --audit-dir {name}-audit {flags}"
        );
        let kubeconfig = plane.kubeconfig(ACCOUNT);
        let environment = [
            ("HANDSOFF_TLS_CERT", "tls.crt"),
            ("HANDSOFF_TLS_KEY", "tls.key"),
            ("HANDSOFF_SHUTDOWN_DELAY", "0s"),
            ("KUBECONFIG", &kubeconfig),
            ("HOSTNAME", name),
        ];
        self.serve = Some(plane.sandbox.start(name, &line, &environment));
        until("the webhook is ready", || self.admin("/readyz").is_some());
    }

    pub fn start_sidecar(&mut self, flags: &str) {
        let line = format!("handsoff sidecar --audit-dir {}-audit {flags}", self.name);
        let name = format!("{}-sidecar", self.name);
        let sandbox = &self.plane.sandbox;
        let starts = || {
            sandbox
                .read(&format!("{name}.log"))
                .matches("following the journal")
                .count()
        };
        let before = starts();
        self.sidecar = Some(sandbox.start(&name, &line, &[]));
        until("the sidecar runs", || starts() > before);
    }

    /// Registers the webhook for every request. It fails closed, so that a test notices a lost call
    /// or a blocked controller.
    pub fn register(&self) {
        self.register_entries(&[entry_for_everything()]);
    }

    fn register_entries(&self, entries: &[Value]) {
        let calls = || self.metric("handsoff_reviews_total");
        let before = calls();
        register_entries_at(
            self.plane,
            &format!("https://127.0.0.1:{}/validate", self.port),
            entries,
        );
        until("the API server calls the webhook", || {
            self.plane.api(
                ADMIN,
                "POST",
                "/api/v1/namespaces?dryRun=All",
                r#"{"metadata": {"name": "probe"}}"#,
            );
            calls() > before
        });
    }

    pub fn set_policy(&self, policy: &str) {
        self.plane
            .sandbox
            .write(&format!("{}.yaml", self.name), policy);
        let digest = handsoff::testing::sha256(policy.as_bytes());
        until("the policy is loaded", || {
            self.component("policy")["message"]
                .as_str()
                .unwrap()
                .contains(&digest[..12])
        });
    }

    pub fn admin(&self, path: &str) -> Option<String> {
        self.plane
            .client
            .get(&format!("http://127.0.0.1:{}{path}", self.admin_port))
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.admin("/status").unwrap()).unwrap()
    }

    pub fn component(&self, name: &str) -> Value {
        self.status()["components"]
            .as_array()
            .unwrap()
            .iter()
            .find(|component| component["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    /// Waits until the component's state and message, joined by a colon, begin with `start`.
    #[track_caller]
    pub fn await_component(&self, name: &str, start: &str) -> Value {
        let describe = |component: &Value| {
            ["state", "message"]
                .map(|field| component[field].as_str().unwrap_or_default())
                .join(": ")
        };
        eventually(&format!("{name} is {start}"), || {
            let component = self.component(name);
            describe(&component).starts_with(start).then_some(component)
        })
    }

    /// The sum of the series whose lines begin with `start`. There must be one.
    #[track_caller]
    pub fn metric(&self, start: &str) -> u64 {
        let series = self.series(start);
        assert!(!series.is_empty(), "no series begins with {start}");
        series.iter().sum()
    }

    /// The values of the series whose lines begin with `start`.
    pub fn series(&self, start: &str) -> Vec<u64> {
        let metrics = self.admin("/metrics").unwrap();
        metrics
            .lines()
            .filter(|line| line.starts_with(start))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect()
    }

    pub fn await_members(&self, count: u64) {
        until(&format!("the index holds {count} members"), || {
            self.metric("handsoff_members ") == count
        });
    }

    pub fn post(&self, review: &str) -> Result<Reply, ureq::Error> {
        self.post_within(review, "10s")
    }

    pub fn post_within(&self, review: &str, timeout: &str) -> Result<Reply, ureq::Error> {
        self.plane.client.send(
            "POST",
            &format!("https://127.0.0.1:{}/validate?timeout={timeout}", self.port),
            &[],
            review,
        )
    }

    /// What `serve` has written, straight from the files.
    pub fn journal(&self) -> Vec<Value> {
        records(
            &self
                .plane
                .sh(ADMIN, &format!("cat {}-audit/*.jsonl", self.name))
                .stdout,
        )
    }

    /// What the sidecar has printed.
    pub fn stream(&self) -> Vec<Value> {
        records(
            &self
                .plane
                .sandbox
                .read(&format!("{}-sidecar.out", self.name)),
        )
    }

    pub fn decisions(&self) -> Vec<Value> {
        of_type(self.journal(), "decision")
    }

    pub fn stop_processes(&mut self) {
        for mut process in [self.serve.take(), self.sidecar.take()]
            .into_iter()
            .flatten()
        {
            assert!(process.terminate().success());
        }
    }

    /// Unregisters the webhook, stops both processes gracefully, and returns the whole stream.
    pub fn stop(&mut self) -> Vec<Value> {
        self.plane
            .api(ADMIN, "DELETE", &format!("{REGISTRATIONS}/testbed"), "");
        self.stop_processes();
        self.stream()
    }
}

pub fn register_at(plane: &Plane, url: &str) {
    register_entries_at(plane, url, &[entry_for_everything()]);
}

fn entry_for_everything() -> Value {
    json!({
        "name": "guard.handsoff.dev",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
        "rules": [{
            "apiGroups": ["*"],
            "apiVersions": ["*"],
            "resources": ["*/*"],
            "operations": ["CREATE", "UPDATE", "DELETE"],
        }],
    })
}

fn register_entries_at(plane: &Plane, url: &str, entries: &[Value]) {
    let authority = base64::prelude::BASE64_STANDARD.encode(plane.authority.pem());
    let mut entries = entries.to_vec();
    for entry in &mut entries {
        entry["clientConfig"] = json!({"url": url, "caBundle": authority});
        entry["failurePolicy"] = json!("Fail");
        entry["timeoutSeconds"] = json!(30);
    }
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "testbed"},
        "webhooks": entries,
    });
    plane
        .api(
            ADMIN,
            "PATCH",
            &format!("{REGISTRATIONS}/testbed?fieldManager=testbed&force=true"),
            &configuration.to_string(),
        )
        .json();
}

/// Parses only complete lines, because the last one may be half written.
pub fn records(text: &str) -> Vec<Value> {
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

pub fn of_type(records: Vec<Value>, wanted: &str) -> Vec<Value> {
    records
        .into_iter()
        .filter(|record| record["type"] == wanted)
        .collect()
}
