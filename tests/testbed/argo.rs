//! Real Argo CD, syncing from a Git repository in the sandbox.

use serde_json::{Value, json};

use super::git;
use super::https::Reply;
use super::plane::{ADMIN, Plane, open_crd};
use super::sandbox::{Process, free_port, until};

pub const CONTROLLER: &str = "argocd-application-controller";

pub const CONFIGURATION: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: argocd-cm, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}
data: {application.resourceTrackingMethod: annotation}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: argocd-rbac-cm, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}
---
apiVersion: v1
kind: Secret
metadata: {name: argocd-secret, namespace: argocd, labels: {app.kubernetes.io/part-of: argocd}}
stringData: {server.secretkey: only-for-this-sandbox}
---
apiVersion: argoproj.io/v1alpha1
kind: AppProject
metadata: {name: default, namespace: argocd}
spec:
  sourceRepos: ['*']
  destinations: [{server: '*', namespace: '*'}]
  clusterResourceWhitelist: [{group: '*', kind: '*'}]
";

/// Installs only the CRDs and the controller's account, for tests that write the statuses
/// themselves.
pub fn install(plane: &Plane) {
    let crd = |kind, subresources| open_crd("argoproj.io", "v1alpha1", kind, &subresources);
    plane.install_crds(
        &[
            crd("Application", json!({})),
            crd("AppProject", json!({})),
            crd("ApplicationSet", json!({"status": {}})),
        ]
        .concat(),
    );
    plane.add_account("argocd", CONTROLLER, "cluster-admin");
    plane.apply(CONTROLLER, CONFIGURATION);
}

pub struct Argo<'a> {
    plane: &'a Plane,
    pub repository: String,
    redis_flags: String,
    repo_server_flags: String,
    processes: Vec<Process>,
    api_url: String,
    authorization: String,
}

impl<'a> Argo<'a> {
    pub fn start(plane: &'a Plane) -> Self {
        install(plane);
        plane.ok(ADMIN, "mkdir argo && git init -q -b main platform.git");
        let redis_port = free_port();
        let repo_server_port = free_port();
        let redis_flags = format!("--redis 127.0.0.1:{redis_port}");
        let repo_server_flags =
            format!("--repo-server 127.0.0.1:{repo_server_port} --repo-server-plaintext");
        let processes = vec![plane.sandbox.start(
            "redis",
            &format!("redis-server --bind 127.0.0.1 --port {redis_port} --appendonly no"),
            &[],
        )];
        let repository = format!("file://{}", plane.sandbox.path("platform.git"));
        let mut argo = Self {
            plane,
            repository,
            redis_flags: redis_flags.clone(),
            repo_server_flags: repo_server_flags.clone(),
            processes,
            api_url: String::new(),
            authorization: String::new(),
        };
        argo.commit(&[("README", "")]);

        let listen = format!(
            "--address 127.0.0.1 --port {repo_server_port} --metrics-address 127.0.0.1 \
             --metrics-port {}",
            free_port()
        );
        argo.run(
            "argocd-repo-server",
            CONTROLLER,
            &format!("{listen} --disable-tls {redis_flags} --revision-cache-expiration 1s"),
        );
        until("the repository server listens", || {
            std::net::TcpStream::connect(("127.0.0.1", repo_server_port)).is_ok()
        });
        // Without the back-off, a test's second hand edit is healed as promptly as its first.
        let prompt = "--self-heal-timeout-seconds 1 --repo-error-grace-period-seconds 0";
        argo.run(
            CONTROLLER,
            CONTROLLER,
            &format!(
                "{redis_flags} {repo_server_flags} --metrics-port {} {prompt}",
                free_port()
            ),
        );
        argo
    }

    fn run(&mut self, program: &str, user: &str, flags: &str) {
        let scratch = self.plane.sandbox.path("argo");
        let kubeconfig = self.plane.kubeconfig(user);
        // As in Argo CD's image. The name of the file becomes the field manager of its patches.
        let executable = format!("{scratch}/{program}");
        self.plane
            .ok(ADMIN, &format!("ln -sf $(command -v argocd) {executable}"));
        // The default is one path for the whole machine, which two tests would race for.
        let socket = format!("{scratch}/ask-pass.sock");
        let mut environment = vec![
            ("ARGOCD_ASK_PASS_SOCK", socket.as_str()),
            ("ARGOCD_BINARY_NAME", program),
            ("ARGOCD_FAKE_IN_CLUSTER", "true"),
            ("ARGOCD_GPG_ENABLED", "false"),
            ("KUBECONFIG", &kubeconfig),
        ];
        environment.extend(
            [
                "ARGOCD_TLS_DATA_PATH",
                "ARGOCD_SSH_DATA_PATH",
                "ARGOCD_PLUGINSOCKFILEPATH",
            ]
            .map(|name| (name, scratch.as_str())),
        );
        self.processes.push(self.plane.sandbox.start(
            program,
            &format!("{executable} {flags}"),
            &environment,
        ));
    }

    /// Starts the server behind the UI and the `argocd` CLI.
    pub fn start_api_server(&mut self) {
        self.start_api_server_with("--disable-auth");
    }

    /// Like [`Self::start_api_server`], and then signs in as `admin`.
    pub fn sign_in(&mut self) {
        self.start_api_server_with("");
        let password = self.plane.ok(ADMIN, "kubectl -n argocd get secret/argocd-initial-admin-secret -o jsonpath='{.data.password}' | base64 -d");
        let session = self.api(
            "POST",
            "session",
            &json!({"username": "admin", "password": password}).to_string(),
        );
        self.authorization = format!("Bearer {}", session.json()["token"].as_str().unwrap());
    }

    fn start_api_server_with(&mut self, flags: &str) {
        self.plane
            .add_account("argocd", "argocd-server", "cluster-admin");
        let port = free_port();
        let listen = format!(
            "--address 127.0.0.1 --port {port} --metrics-address 127.0.0.1 --metrics-port {}",
            free_port()
        );
        self.run(
            "argocd-server",
            "argocd-server",
            &format!(
                "{listen} --insecure {flags} {} {}",
                self.redis_flags, self.repo_server_flags
            ),
        );
        self.api_url = format!("http://127.0.0.1:{port}");
        until("Argo CD's API server answers", || {
            self.plane
                .client
                .get(&format!("{}/api/version", self.api_url))
                .is_some()
        });
    }

    pub fn start_application_sets(&mut self) {
        const PROGRAM: &str = "argocd-applicationset-controller";
        self.plane.add_account("argocd", PROGRAM, "cluster-admin");
        let listen = ["metrics-addr", "probe-addr", "webhook-addr"]
            .map(|flag| format!("--{flag} 127.0.0.1:{}", free_port()))
            .join(" ");
        self.run(
            PROGRAM,
            PROGRAM,
            &format!(
                "{listen} --enable-progressive-syncs {}",
                self.repo_server_flags
                    .replace("--repo-server ", "--argocd-repo-server ")
            ),
        );
    }

    pub fn api(&self, method: &str, path: &str, body: &str) -> Reply {
        self.plane
            .client
            .send(
                method,
                &format!("{}/api/v1/{path}", self.api_url),
                &[
                    ("content-type", "application/json"),
                    ("authorization", &self.authorization),
                ],
                body,
            )
            .unwrap()
    }

    /// Writes the files and commits everything that differs. Returns the revision.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        git::commit(&self.plane.sandbox, "platform.git", files)
    }

    /// An Application for `apps/NAME`, which syncs, prunes and self-heals unless `spec` says
    /// otherwise.
    pub fn application(&self, name: &str, namespace: &str, spec: &Value) -> Value {
        let mut application = json!({
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": name, "namespace": "argocd"},
            "spec": {
                "project": "default",
                "source": {
                    "repoURL": self.repository,
                    "path": format!("apps/{name}"),
                    "targetRevision": "main",
                },
                "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
                "syncPolicy": {
                    "automated": {"prune": true, "selfHeal": true},
                    "syncOptions": ["CreateNamespace=true"],
                },
            },
        });
        json_patch::merge(&mut application["spec"], spec);
        application
    }

    pub fn deploy(&self, name: &str, namespace: &str, spec: &Value) {
        self.plane.apply(
            CONTROLLER,
            &self.application(name, namespace, spec).to_string(),
        );
        self.await_synced(name);
    }

    /// Stands in for the Git webhook, and waits until the Application has compared again.
    pub fn refresh(&self, name: &str) {
        let application = format!("application/{name} -n argocd");
        self.plane.ok(
            CONTROLLER,
            &format!("kubectl annotate --overwrite {application} argocd.argoproj.io/refresh=hard"),
        );
        self.plane.await_field(
            &application,
            r".metadata.annotations.argocd\.argoproj\.io/refresh",
            "",
        );
    }

    pub fn await_synced(&self, name: &str) {
        let fields = ".status.sync.status}{.status.operationState.phase}{.operation";
        self.plane.await_field(
            &format!("application/{name} -n argocd"),
            fields,
            "SyncedSucceeded",
        );
    }

    /// Commits the files, and waits until the Application has synced that commit.
    pub fn push(&self, name: &str, files: &[(&str, &str)]) {
        self.await_revision(name, &self.commit(files));
    }

    pub fn await_revision(&self, name: &str, revision: &str) {
        until("Argo CD sees the commit", || {
            self.refresh(name);
            self.plane.field(
                &format!("application/{name} -n argocd"),
                ".status.sync.revision",
            ) == revision
        });
        self.await_synced(name);
    }
}

pub fn deployment(name: &str, image: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  replicas: 2
  selector:
    matchLabels: {{app: {name}}}
  template:
    metadata:
      labels: {{app: {name}}}
    spec:
      containers:
        - name: {name}
          image: {image}
"
    )
}
