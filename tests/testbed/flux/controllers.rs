//! Real Flux, syncing from a Git repository in the sandbox. `HANDSOFF_FLUX` names the folder that holds its programs.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};

use super::{HELM_CONTROLLER, KUSTOMIZE_CONTROLLER, git_repository, install_crds};
use crate::testbed::git;
use crate::testbed::plane::{ADMIN, Plane, path_of};
use crate::testbed::sandbox::{Process, free_port, until};
use crate::testbed::server::Server;

const SOURCE_CONTROLLER: &str = "source-controller";
const OPERATOR: &str = "flux-operator";
/// Does not run. It is the account that asks for a reconcile when Git sends a webhook.
const RECEIVER: &str = "notification-controller";

pub struct Flux<'a> {
    plane: &'a Plane,
    pub url: String,
    processes: BTreeMap<&'static str, Process>,
    requests: Cell<u32>,
    /// The controllers' proxy for everything but loopback. It forwards nothing.
    proxy: Server,
    outside_calls: Arc<Mutex<Vec<String>>>,
    _git: Server,
}

fn supplied(name: &str) -> String {
    let Some(folder) = std::env::var_os("HANDSOFF_FLUX") else {
        panic!("set HANDSOFF_FLUX, or leave this test out with --skip real_flux")
    };
    let path = PathBuf::from(folder).join(name);
    path.canonicalize()
        .unwrap_or_else(|error| panic!("{}: {error}; see docs/contributing.md", path.display()))
        .display()
        .to_string()
}

impl<'a> Flux<'a> {
    /// The repository's checkout in the sandbox.
    pub const CHECKOUT: &'static str = "fleet.git";

    /// Starts the source, kustomize and helm controllers, with the GitRepository `flux-system/fleet`.
    pub fn start(plane: &'a Plane) -> Self {
        install_crds(plane);
        for account in [
            SOURCE_CONTROLLER,
            KUSTOMIZE_CONTROLLER,
            HELM_CONTROLLER,
            RECEIVER,
        ] {
            plane.add_operator("flux-system", account);
        }
        let git = git::serve(&plane.sandbox, Self::CHECKOUT);
        let outside_calls = Arc::<Mutex<Vec<String>>>::default();
        let calls = Arc::clone(&outside_calls);
        let refuse = async move |uri: Uri| {
            calls.lock().unwrap().push(uri.to_string());
            StatusCode::FORBIDDEN
        };
        let mut flux = Self {
            plane,
            url: format!("http://127.0.0.1:{}/{}", git.port, Self::CHECKOUT),
            processes: BTreeMap::new(),
            requests: Cell::new(0),
            proxy: Server::start(axum::Router::new().fallback(refuse), None),
            outside_calls,
            _git: git,
        };
        plane.ok(ADMIN, "mkdir artifacts");
        let address = format!("127.0.0.1:{}", free_port());
        let storage = format!(
            "--storage-path={} --storage-addr={address} --storage-adv-addr={address}",
            plane.sandbox.path("artifacts")
        );
        flux.run(SOURCE_CONTROLLER, &storage);
        flux.restart_with("");
        flux.deploy(&git_repository("flux-system", &flux.url));
        flux
    }

    /// Runs the kustomize and helm controllers with these flags.
    pub fn restart_with(&mut self, flags: &str) {
        for program in [KUSTOMIZE_CONTROLLER, HELM_CONTROLLER] {
            self.run(program, &format!("--requeue-dependency=1s {flags}"));
        }
    }

    pub fn start_operator(&mut self) {
        let crds = format!("cat {}/*.yaml", supplied("operator-config/crd/bases"));
        self.plane.install_crds(&self.plane.ok(ADMIN, &crds));
        self.plane.add_operator("flux-system", OPERATOR);
        // Its web server would listen on every address.
        let flags = format!(
            "--web-server-port=0 --enable-leader-election=false --storage-path={}",
            supplied("operator-config/data")
        );
        self.run(OPERATOR, &flags);
    }

    fn run(&mut self, program: &'static str, flags: &str) {
        self.processes.remove(program);
        let sandbox = &self.plane.sandbox;
        let proxy = format!("http://127.0.0.1:{}", self.proxy.port);
        let mut command = sandbox.command(&supplied(program));
        command
            .args(["--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0"])
            .args(flags.split_whitespace())
            .env("KUBECONFIG", self.plane.kubeconfig(program))
            .env("RUNTIME_NAMESPACE", "flux-system")
            .envs([("HTTP_PROXY", &proxy), ("HTTPS_PROXY", &proxy)]);
        if program == OPERATOR {
            // It refuses to start in any other mode.
            command.env("GODEBUG", "fips140=on");
        }
        self.processes
            .insert(program, sandbox.spawn(program, &mut command));
    }

    /// Makes `objects` the whole content of a folder in the checkout. The next [`Self::push`] commits that.
    pub fn write(&self, folder: &str, objects: &[Value]) {
        let folder = format!("{}/{folder}", Self::CHECKOUT);
        self.plane.ok(ADMIN, &format!("rm -rf {folder}"));
        for object in objects {
            let name = path_of(object)[1..].replace('/', "_");
            self.plane
                .sandbox
                .write(&format!("{folder}/{name}.yaml"), &format!("{object:#}\n"));
        }
    }

    /// Commits the files and all else that differs, and waits until every GitRepository has fetched that commit.
    /// Returns the revision.
    pub fn push(&self, files: &[(&str, &str)]) -> String {
        let revision = git::commit(&self.plane.sandbox, Self::CHECKOUT, files);
        let all = "/apis/source.toolkit.fluxcd.io/v1/gitrepositories";
        let sources = self.plane.api(ADMIN, "GET", all, "").json();
        for source in sources["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|source| source["spec"]["url"] == self.url)
        {
            self.request_reconcile(source);
            self.await_status(source, "has fetched the commit", |status| {
                status["artifact"]["revision"] == format!("main@sha1:{revision}")
            });
        }
        revision
    }

    /// Like [`Self::push`], and waits until the Kustomization has applied the commit.
    #[track_caller]
    pub fn sync(&self, kustomization: &Value, files: &[(&str, &str)]) {
        let revision = self.push(files);
        self.await_status(kustomization, "has applied the commit", |status| {
            status["lastAppliedRevision"] == format!("main@sha1:{revision}")
        });
    }

    /// Creates or updates one of Flux's objects, under an account that the guard lets pass.
    #[track_caller]
    pub fn apply(&self, object: &Value) {
        let path = format!("{}?fieldManager=testbed&force=true", path_of(object));
        self.plane
            .api(RECEIVER, "PATCH", &path, &object.to_string())
            .json();
    }

    #[track_caller]
    pub fn deploy(&self, object: &Value) {
        self.apply(object);
        self.await_ready(object, "True");
    }

    /// Asks for a reconcile, and waits until the controller has dealt with that, as it does even while suspended.
    #[track_caller]
    pub fn reconcile(&self, object: &Value) {
        let token = self.request_reconcile(object);
        self.await_status(object, "has reconciled", |status| {
            status["lastHandledReconcileAt"] == token
        });
    }

    fn request_reconcile(&self, object: &Value) -> String {
        self.requests.set(self.requests.get() + 1);
        let token = self.requests.get().to_string();
        let patch =
            json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}});
        let url = format!("{}?fieldManager={RECEIVER}", path_of(object));
        self.plane
            .api(RECEIVER, "PATCH", &url, &patch.to_string())
            .json();
        token
    }

    /// Waits until the Ready condition for the current spec has `wanted` as its status or its reason.
    #[track_caller]
    pub fn await_ready(&self, object: &Value, wanted: &str) {
        self.await_live(object, &format!("has Ready = {wanted}"), |live| {
            let mut conditions = live["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            conditions.any(|condition| {
                condition["type"] == "Ready"
                    && condition["observedGeneration"] == live["metadata"]["generation"]
                    && (condition["status"] == wanted || condition["reason"] == wanted)
            })
        });
    }

    #[track_caller]
    pub fn await_status(&self, object: &Value, what: &str, holds: impl Fn(&Value) -> bool) {
        self.await_live(object, what, |live| holds(&live["status"]));
    }

    #[track_caller]
    pub fn await_gone(&self, object: &Value) {
        until(&format!("{} is gone", path_of(object)), || {
            self.plane.live(object).is_null()
        });
    }

    /// The sandbox shows `conditions.log` if the test fails, and Flux's conditions usually say why.
    #[track_caller]
    fn await_live(&self, object: &Value, what: &str, holds: impl Fn(&Value) -> bool) {
        until(&format!("{} {what}", path_of(object)), || {
            let live = self.plane.live(object);
            let conditions = live["status"]["conditions"]
                .as_array()
                .into_iter()
                .flatten();
            let lines: Vec<_> = conditions.map(Value::to_string).collect();
            self.plane
                .sandbox
                .write("conditions.log", &lines.join("\n"));
            holds(&live)
        });
    }
}

impl Drop for Flux<'_> {
    fn drop(&mut self) {
        self.processes.clear();
        let calls = self.outside_calls.lock().unwrap();
        assert!(
            calls.is_empty() || std::thread::panicking(),
            "Flux tried to reach {calls:?}"
        );
    }
}
