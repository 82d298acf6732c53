//! Draws a repository shape, an edit, a tool, the caller's rights and a command, and lets the real manager judge the result.
//!
//! `ROUNDS` sets how many rounds run, and `SEED` where the draws begin. All cases of a round share one sync.

use serde_json::{Value, json};

use crate::testbed::argo::{Argo, CONTROLLER};
use crate::testbed::git;
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Plain,
    ServerSide,
    Overlay,
    Chart,
}

const WORKLOADS: [&str; 5] = ["ant", "bee", "cat", "dog", "elk"];
pub const TOOLS: [&str; 4] = ["kubectl-edit", "k9s", "OpenAPI-Generator", "Terraform"];

/// Each is a JSON patch of the pod's spec, in which `~` stands for its container. An empty one deletes the Deployment.
pub const EDITS: [(&str, &str); 11] = [
    (
        "image",
        r#"[{"op":"replace","path":"~/image","value":"shop/other:1.10"}]"#,
    ),
    (
        "dollars",
        r#"[{"op":"replace","path":"~/env/2/value","value":"a$$b ${HOME}"}]"#,
    ),
    (
        "boolean word",
        r#"[{"op":"replace","path":"~/env/2/value","value":"off"}]"#,
    ),
    (
        "add a variable",
        r#"[{"op":"add","path":"~/env/-","value":{"name":"TRACE","value":"on"}}]"#,
    ),
    (
        "add a limit",
        r#"[{"op":"add","path":"~/resources/limits/cpu","value":"500m"}]"#,
    ),
    (
        "remove a used variable",
        r#"[{"op":"remove","path":"~/env/0"}]"#,
    ),
    ("remove a port", r#"[{"op":"remove","path":"~/ports/1"}]"#),
    (
        "remove a false",
        r#"[{"op":"remove","path":"/spec/template/spec/automountServiceAccountToken"}]"#,
    ),
    (
        "swap a volume",
        r#"[{"op":"replace","path":"/spec/template/spec/volumes/0","value":{"name":"cache","configMap":{"name":"warm"}}}]"#,
    ),
    (
        "swap a probe",
        r#"[{"op":"remove","path":"~/readinessProbe/httpGet"},{"op":"add","path":"~/readinessProbe/tcpSocket","value":{"port":80}}]"#,
    ),
    ("delete", ""),
];

pub const SHARED_FILES: &[(&str, &str)] = &[
    (
        "charts/many/Chart.yaml",
        "{apiVersion: v2, name: many, version: 1.0.0}",
    ),
    ("charts/many/values.yaml", "apps: {}\n"),
    (
        "charts/many/templates/apps.yaml",
        "{{- range $name, $app := .Values.apps }}{{ if $app.enabled }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
spec:
  selector:
    matchLabels: {app: {{ $name }} }
  template:
    metadata:
      labels: {app: {{ $name }} }
    spec:
      {{- if hasKey $app \"automountServiceAccountToken\" }}
      automountServiceAccountToken: {{ $app.automountServiceAccountToken }}
      {{- end }}
      volumes: {{ toJson $app.volumes }}
      containers:
        - name: web
          image: {{ $app.image }}
          env: {{ toJson $app.env }}
          ports: {{ toJson $app.ports }}
          resources: {{ toJson $app.resources }}
          readinessProbe: {{ toJson $app.readinessProbe }}
{{- end }}{{ end }}
",
    ),
];

fn container() -> Value {
    json!({
        "image": "shop/web:1.0",
        "env": [{"name": "HOST", "value": "db"}, {"name": "URL", "value": "$(HOST)/shop"}, {"name": "LEVEL", "value": "info"}],
        "ports": [{"containerPort": 53, "protocol": "TCP"}, {"containerPort": 54, "protocol": "UDP"}],
        "resources": {"limits": {"memory": "256Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 80}},
    })
}

fn with_pod_fields(mut value: Value) -> Value {
    json_patch::merge(
        &mut value,
        &json!({"automountServiceAccountToken": false, "volumes": [{"name": "cache", "emptyDir": {}}]}),
    );
    value
}

pub fn values() -> Value {
    let mut app = with_pod_fields(container());
    app["enabled"] = true.into();
    json!({"apps": WORKLOADS.iter().map(|name| ((*name).to_owned(), app.clone())).collect::<Value>()})
}

pub fn manifest(name: &str) -> String {
    let mut container = container();
    container["name"] = "web".into();
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": with_pod_fields(json!({"containers": [container]}))});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    serde_saphyr::to_string(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})).unwrap()
}

/// Each manager also has a ConfigMap, so that it never runs out of members.
fn files(name: &str, shape: Shape) -> Vec<(String, String)> {
    let workloads = WORKLOADS.map(manifest).join("---\n")
        + "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: warm}}\n";
    match shape {
        Shape::Plain | Shape::ServerSide => vec![(format!("apps/{name}/all.yaml"), workloads)],
        Shape::Overlay => vec![
            ("base/all.yaml".into(), workloads),
            (
                "base/kustomization.yaml".into(),
                "resources: [all.yaml]\n".into(),
            ),
            (
                format!("apps/{name}/kustomization.yaml"),
                "resources:\n  - ../../base\n".into(),
            ),
        ],
        Shape::Chart => vec![(
            format!("values/{name}.yaml"),
            serde_saphyr::to_string(&values()).unwrap(),
        )],
    }
}

struct Judge<'a> {
    plane: &'a Plane,
    random: fastrand::Rng,
    wrong: Vec<String>,
    refused: Vec<String>,
    commands: usize,
}

/// What the pod's spec must be after the sync, with the case in words.
type Expectation = (String, Option<Value>);

impl Judge<'_> {
    fn live(&self, namespace: &str, name: &str) -> Value {
        self.plane.live(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name}}))
    }

    fn pod(&self, namespace: &str, name: &str) -> Value {
        self.live(namespace, name)["spec"]["template"]["spec"].clone()
    }

    fn play(&mut self, namespace: &str, shape: Shape, name: &str) -> Expectation {
        let (edit, patch) = self.random.choice(EDITS).unwrap();
        let (tool, user) = (
            self.random.choice(TOOLS).unwrap(),
            self.random.choice([DEV, TENANT]).unwrap(),
        );
        let command = self
            .random
            .choice([
                "revert --yes",
                "revert --yes",
                "backport --commit",
                "backport --commit",
                "",
            ])
            .unwrap();
        let case =
            format!("{shape:?} {namespace}/{name}: {edit} with {tool}, then {command:?} as {user}");
        let (object, original, before) = (
            format!("deploy/{name} -n {namespace}"),
            self.live(namespace, name),
            self.pod(namespace, name),
        );
        let patch = patch.replace('~', "/spec/template/spec/containers/0");
        self.plane.ok(
            user,
            &if patch.is_empty() {
                format!("kubectl delete {object}")
            } else {
                format!("kubectl patch {object} --field-manager {tool} --type json -p '{patch}'")
            },
        );
        let edited = self.pod(namespace, name);

        let found = self.plane.sh(
            user,
            &format!("handsoff drift {object} --repo work -o json"),
        );
        let rows = serde_json::from_str::<Value>(&found.stdout).unwrap_or_default()["edits"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        if found.code == 0 && !rows.iter().any(|row| row["state"] == "open") {
            self.wrong.push(format!(
                "{case}: drift lists no open edit: {}{}",
                found.stdout, found.stderr
            ));
        }
        let all_fates_are = |fates: &[&str]| {
            !rows.is_empty()
                && rows
                    .iter()
                    .all(|row| fates.iter().any(|fate| row["fate"] == *fate))
        };
        if command.is_empty() && all_fates_are(&["undone", "recreated"]) {
            return (case, Some(before));
        } else if command.is_empty() && all_fates_are(&["unnoticed"]) {
            return (case, Some(edited));
        }
        let command = if command.is_empty() {
            "revert --yes"
        } else {
            command
        };
        let state = || {
            self.plane.ok(
                DEV,
                "git -C work rev-parse HEAD && git -C work status --porcelain",
            )
        };
        let (checkout, outcome) = (
            state(),
            self.plane
                .sh(user, &format!("handsoff {command} {object} --repo work")),
        );
        let is_unchanged = checkout == state() && self.pod(namespace, name) == edited;
        self.commands += 1;
        if outcome.code != 0 {
            self.refused
                .push(format!("{case}: {}", outcome.stderr.trim()));
            self.wrong.extend(
                (!is_unchanged).then(|| format!("{case}: it failed, and changed something")),
            );
            self.put_back(&object, original);
            return (case, None);
        } else if command.starts_with("backport") {
            return (case, Some(edited));
        }
        self.check_is_as_before(&case, &original, &self.live(namespace, name));
        (case, Some(before))
    }

    fn check_is_as_before(&mut self, case: &str, original: &Value, after: &Value) {
        let owners = |object: &Value| {
            let entries = object["metadata"]["managedFields"]
                .as_array()
                .into_iter()
                .flatten();
            entries
                .map(|entry| {
                    (
                        entry["manager"].clone(),
                        entry["fieldsV1"]["f:spec"].clone(),
                    )
                })
                .collect::<Vec<_>>()
        };
        if after["spec"] != original["spec"] || owners(after) != owners(original) {
            self.wrong.push(format!(
                "{case}: it is not as before: {}",
                json_patch::diff(original, after)
            ));
        }
    }

    /// An edit that stays could make the whole sync fail.
    fn put_back(&self, object: &str, mut original: Value) {
        json_patch::merge(
            &mut original,
            &json!({"metadata": {"resourceVersion": null, "uid": null}}),
        );
        self.plane.ok(
            ADMIN,
            &format!("kubectl delete {object} --ignore-not-found"),
        );
        self.plane
            .pipe(
                ADMIN,
                "kubectl create --validate=false -f -",
                &original.to_string(),
            )
            .ok();
    }
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// `define` gives a manager's manifest. `sync` pushes the checkout `work`, and has the managers apply it.
pub fn run(
    plane: &Plane,
    shapes: &[Shape],
    define: impl Fn(&str, Shape) -> String,
    sync: impl Fn(&[(String, Shape)]),
) {
    let seed = setting("SEED", 1);
    let mut judge = Judge {
        plane,
        random: fastrand::Rng::with_seed(seed),
        wrong: Vec::new(),
        refused: Vec::new(),
        commands: 0,
    };
    let mut cases = 0;
    for round in 0..setting("ROUNDS", 1) {
        let managers: Vec<_> = shapes
            .iter()
            .map(|shape| (format!("{shape:?}-{round}").to_lowercase(), *shape))
            .collect();
        let defined = managers.iter().flat_map(|(name, shape)| {
            [
                files(name, *shape),
                vec![(format!("apps/root/{name}.yaml"), define(name, *shape))],
            ]
            .concat()
        });
        let defined: Vec<_> = defined.collect();
        git::commit(
            &plane.sandbox,
            "work",
            &defined
                .iter()
                .map(|(file, text)| (&**file, &**text))
                .collect::<Vec<_>>(),
        );
        sync(&managers);
        let mut expected = Vec::new();
        for (namespace, shape) in &managers {
            // Together these are the role `edit`, which only a controller would assemble.
            plane.ok(ADMIN, &format!("for role in edit view; do kubectl -n {namespace} create rolebinding $role --clusterrole system:aggregate-to-$role --group tenants; done"));
            expected.extend(
                WORKLOADS.map(|name| (namespace, name, judge.play(namespace, *shape, name))),
            );
        }
        sync(&managers);
        cases += expected.len();
        for (namespace, name, (case, pod)) in expected {
            let now = judge.pod(namespace, name);
            judge.wrong.extend(
                pod.filter(|pod| *pod != now).map(|pod| {
                    format!("{case}: the sync made it {}", json_patch::diff(&pod, &now))
                }),
            );
        }
    }
    let Judge {
        wrong,
        refused,
        commands,
        ..
    } = judge;
    println!(
        "seed {seed}: {cases} cases, {} wrong; {} of {commands} commands refused\n{}",
        wrong.len(),
        refused.len(),
        refused.join("\n")
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(
        refused.len() * 10 <= commands,
        "more than a tenth were refused"
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn drawn_cases_hold_when_argo_cd_syncs() {
    let plane = Plane::start();
    let argo = Argo::start(&plane);
    argo.commit(SHARED_FILES);
    super::clone(&plane, &argo.repository);
    let define = |name: &str, shape| {
        let source = match shape {
            Shape::Chart => {
                json!({"path": "charts/many", "helm": {"valueFiles": [format!("../../values/{name}.yaml")]}})
            }
            _ => json!({}),
        };
        let options = json!([
            "CreateNamespace=true",
            format!("ServerSideApply={}", shape == Shape::ServerSide)
        ]);
        let application = argo.application(
            name,
            name,
            &json!({"source": source, "syncPolicy": {"automated": null, "syncOptions": options}}),
        );
        plane.apply(CONTROLLER, &application.to_string());
        serde_saphyr::to_string(&application).unwrap()
    };
    let sync = |managers: &[(String, Shape)]| {
        for (name, _) in managers {
            super::sync(&plane, &argo, name);
        }
    };
    run(
        &plane,
        &[
            Shape::Plain,
            Shape::ServerSide,
            Shape::Overlay,
            Shape::Chart,
        ],
        define,
        sync,
    );
}
