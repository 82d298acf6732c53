//! Incidents with the chart, by people who have `edit` and `handsoff-unlocker` in the namespace `shop` and nothing else.

mod approval;
mod argo;
mod controller;
pub mod drawn;
mod faults;
pub mod five_edits;

use serde_json::{Value, json};

use crate::fixtures::{install_chart, patched};
use crate::testbed::controller::Controller;
use crate::testbed::node::{Node, Pod};
use crate::testbed::plane::{ADMIN, Plane, TENANT};
use crate::testbed::sandbox::{eventually, until};

/// A second person on call, with the same rights as the tenant.
pub const COLLEAGUE: &str = "colleague@example.com";

pub struct Installation<'a> {
    plane: &'a Plane,
    pub pod: Pod<'a>,
    pub controller: Controller,
}

impl<'a> Installation<'a> {
    /// The namespace `shop` must exist.
    pub fn start(plane: &'a Plane, values: &Value) -> Self {
        install_chart(plane, &patched(json!({"replicaCount": 1}), values));
        let [pod] = Node::start(plane).run();
        plane.add_persona(
            COLLEAGUE,
            &json!({"as": COLLEAGUE, "as-groups": ["tenants"]}),
        );
        for role in ["edit", "handsoff-unlocker"] {
            plane.ok(
                ADMIN,
                &format!(
                    "kubectl -n shop create rolebinding {role} --clusterrole {role} --group tenants"
                ),
            );
        }
        until("the webhook and the roles are in force", || {
            plane
                .sh(
                    TENANT,
                    "kubectl auth can-i deletecollection unlocks -n shop",
                )
                .code
                == 0
                && plane
                    .sh(ADMIN, "kubectl -n shop create cm probe --dry-run=server")
                    .code
                    == 0
        });
        let controller = Controller::start(plane, &format!("{}/policy/policy.yaml", pod.name));
        Self {
            plane,
            pod,
            controller,
        }
    }

    pub fn restart_controller(&mut self) {
        self.controller =
            Controller::start(self.plane, &format!("{}/policy/policy.yaml", self.pod.name));
    }

    /// The ticket's row of `audit incidents`, once it has this outcome.
    #[track_caller]
    pub fn await_outcome(&self, ticket: &str, outcome: &str) -> Value {
        eventually(&format!("{ticket} is {outcome}"), || {
            let listing = self
                .plane
                .sh(
                    ADMIN,
                    &format!(
                        "handsoff audit incidents {}-audit.out -o json",
                        self.pod.name
                    ),
                )
                .json();
            self.plane
                .sandbox
                .write("incidents.log", &listing.to_string());
            let mut rows = listing["incidents"].as_array().unwrap().iter();
            rows.find(|row| row["ticket"] == ticket && row["outcome"] == outcome)
                .cloned()
        })
    }
}

/// All that a pause could have changed on these objects.
pub fn settings(plane: &Plane, objects: &str) -> Vec<Value> {
    let list = plane
        .sh(ADMIN, &format!("kubectl get {objects} -o json"))
        .json();
    let of = |object: &Value| {
        let mut annotations = object["metadata"]["annotations"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        annotations.retain(|key, _| !key.ends_with("/requestedAt"));
        json!([object["metadata"]["name"], annotations, object["spec"]])
    };
    list["items"].as_array().unwrap().iter().map(of).collect()
}

#[track_caller]
pub fn await_no_pause(plane: &Plane) {
    until("every pause has ended", || {
        let pauses = plane.ok(ADMIN, "kubectl get pauses -A --no-headers");
        plane.sandbox.write("pauses.log", &pauses);
        pauses
            .lines()
            .all(|row| row.contains("Ended") || row.contains("Refused"))
    });
}

/// The first line of the runbook that begins with `start`.
pub fn from_runbook(start: &str) -> String {
    let runbook = crate::project::read("docs/runbook.md");
    let line = runbook.lines().find(|line| line.starts_with(start));
    line.unwrap_or_else(|| panic!("{start}")).to_owned()
}

/// The shell functions of on-call's scripts. `origin` is the folder of the repository that the managers read.
///
/// `land` runs a command there and commits, `merge` takes the checkout's last commit over as a squash merge does, and
/// `fresh` brings the checkout up to date. `await` repeats a command until it prints a text.
pub fn functions(plane: &Plane, origin: &str) -> String {
    let [admin, colleague] = [ADMIN, COLLEAGUE].map(|user| plane.kubeconfig(user));
    format!(
        r#"admin() {{ KUBECONFIG={admin} "$@"; }}; colleague() {{ KUBECONFIG={colleague} "$@"; }}
        unlock() {{ handsoff unlock -n shop --pause "$1" --reason "$2" "${{@:3}}"; }}
        land() {{ flock {origin}.lock bash -c "cd {origin} && $1 && git add -A && git commit -qm other"; }}
        merge() {{ land "git fetch -q ../work main && git cherry-pick -n FETCH_HEAD"; }}
        fresh() {{ git -C work fetch -q origin && git -C work reset -q --hard origin/main; }}
        await() {{ for _ in $(seq 150); do {{ "${{@:2}}" 2>&1 || :; }} | grep -aF -- "$1" && return; sleep 0.3; done; "${{@:2}}"; return 9; }}
        pauses() {{ kubectl get pauses -n shop -o jsonpath='{{range .items[*]}}{{.spec.unlock.spec.reason}} {{.status.phase}} {{.status.outcome}}: {{.status.message}}{{"\n"}}{{end}}'; }}
        image() {{ kubectl -n shop get deploy/$1 -o jsonpath='{{.spec.template.spec.containers[0].image}}'; }}"#
    )
}
