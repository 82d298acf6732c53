//! Stands in for the kubelet and kube-proxy, for the chart's Pods alone.
//!
//! Containers become local processes with their rendered arguments, mounts and a pod-bound token.
//! Only two things are changed, because a process outside a container cannot have them: mount paths
//! lie in the sandbox, and ports are free loopback ones. This needs no root, unlike `kubelet`.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use serde_json::{Value, json};

use super::guard::records;
use super::plane::{ADMIN, Plane};
use super::sandbox::{Process, eventually, free_port, until};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/handsoff");
const NAMESPACE: &str = "/api/v1/namespaces/handsoff";

pub struct Node<'a> {
    plane: &'a Plane,
    /// The webhook ports of the ready Pods. The Service sends each new connection to the next.
    endpoints: Arc<Mutex<Vec<u16>>>,
    started: Vec<String>,
}

pub struct Pod<'a> {
    plane: &'a Plane,
    endpoints: Arc<Mutex<Vec<u16>>>,
    pub name: String,
    spec: Value,
    pub port: u16,
    admin_port: u16,
    /// The webhook and then its sidecar, which is the order in which they stop.
    pub containers: Vec<Process>,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn decode_base64(encoded: &str) -> String {
    let bytes = base64::prelude::BASE64_STANDARD.decode(encoded).unwrap();
    String::from_utf8(bytes).unwrap()
}

impl<'a> Node<'a> {
    pub fn start(plane: &'a Plane) -> Self {
        Self {
            plane,
            endpoints: Arc::default(),
            started: Vec::new(),
        }
    }

    /// Argo CD makes the Service only once every Pod is ready.
    fn serve(&self) {
        let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        let service = eventually("the Service exists", || {
            let service =
                self.plane
                    .api(ADMIN, "GET", &format!("{NAMESPACE}/services/handsoff"), "");
            if service.status != 200 {
                self.plane.sh(ADMIN, &format!("kubectl -n handsoff get pods -o name | xargs kubectl -n handsoff patch --subresource status --type merge -p '{ready}'"));
            }
            (service.status == 200).then(|| service.json())
        });
        let address = format!(
            "{}:{}",
            text(&service["spec"]["clusterIP"]),
            service["spec"]["ports"][0]["port"]
        );
        assert!(address.starts_with("127."), "{address}");
        let (listener, endpoints) = (
            TcpListener::bind(address).unwrap(),
            Arc::clone(&self.endpoints),
        );
        std::thread::spawn(move || balance(&listener, &endpoints));
    }

    /// Starts `N` Pods that are still waiting, all at once, and returns when they are ready.
    pub fn run<const N: usize>(&mut self) -> [Pod<'a>; N] {
        if self.started.is_empty() {
            self.serve();
        }
        let waiting = eventually("the controller has made the Pods", || {
            let pods = self
                .plane
                .api(
                    ADMIN,
                    "GET",
                    &format!("{NAMESPACE}/pods?labelSelector=app.kubernetes.io/name=handsoff"),
                    "",
                )
                .json();
            let waiting = list(&pods["items"]).filter(|pod| {
                !self
                    .started
                    .iter()
                    .any(|name| pod["metadata"]["name"] == **name)
            });
            <[Value; N]>::try_from(waiting.take(N).cloned().collect::<Vec<_>>()).ok()
        });
        let mut pods = waiting.map(|pod| {
            let name = text(&pod["metadata"]["name"]).to_owned();
            let spec = pod["spec"].clone();
            self.plane
                .add_token("handsoff", text(&spec["serviceAccountName"]), Some(&name));
            std::fs::rename(
                self.plane.kubeconfig(text(&spec["serviceAccountName"])),
                self.plane.kubeconfig(&name),
            )
            .unwrap();
            self.started.push(name.clone());
            Pod {
                plane: self.plane,
                endpoints: Arc::clone(&self.endpoints),
                name,
                spec,
                port: free_port(),
                admin_port: free_port(),
                containers: Vec::new(),
            }
        });
        pods.iter().for_each(Pod::mount_volumes);
        pods.iter_mut().for_each(Pod::start_containers);
        for pod in &pods {
            let probe = text(&pod.spec["containers"][0]["readinessProbe"]["httpGet"]["path"]);
            until("the Pod is ready", || pod.admin(probe).is_some());
            self.endpoints.lock().unwrap().push(pod.port);
        }
        pods
    }
}

/// Does the Service's job: it connects each client to the next ready Pod.
fn balance(listener: &TcpListener, endpoints: &Mutex<Vec<u16>>) {
    for (turn, client) in listener.incoming().flatten().enumerate() {
        let ports = endpoints.lock().unwrap();
        if let Some(Ok(server)) = ports
            .get(turn % ports.len().max(1))
            .map(|&port| TcpStream::connect(("127.0.0.1", port)))
        {
            relay(client.try_clone().unwrap(), server.try_clone().unwrap());
            relay(server, client);
        }
    }
}

pub fn relay(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        // Either side may hang up at any time, so errors are expected.
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}

impl Pod<'_> {
    /// Writes the current contents of the mounted ConfigMaps and Secrets into the sandbox.
    pub fn mount_volumes(&self) {
        for volume in list(&self.spec["volumes"]) {
            for source in list(&volume["projected"]["sources"]).chain([volume]) {
                let secret = &source["secret"];
                let (kind, name) = match (
                    source["configMap"]["name"].as_str(),
                    secret["secretName"].as_str().or(secret["name"].as_str()),
                ) {
                    (Some(name), _) => ("configmaps", name),
                    (_, Some(name)) => ("secrets", name),
                    _ => continue,
                };
                let object = self
                    .plane
                    .api(ADMIN, "GET", &format!("{NAMESPACE}/{kind}/{name}"), "")
                    .json();
                for (key, value) in object["data"].as_object().into_iter().flatten() {
                    let content = if kind == "secrets" {
                        decode_base64(text(value))
                    } else {
                        text(value).into()
                    };
                    let path = list(&secret["items"])
                        .find(|item| item["key"] == **key)
                        .map_or(&**key, |item| text(&item["path"]));
                    self.plane.sandbox.write(
                        &format!("{}/{}/{path}", self.name, text(&volume["name"])),
                        &content,
                    );
                }
            }
        }
    }

    fn start_containers(&mut self) {
        let sandbox = &self.plane.sandbox;
        for container in list(&self.spec["initContainers"]).chain(list(&self.spec["containers"])) {
            let mut replacements = vec![
                ("0.0.0.0:8443", format!("127.0.0.1:{}", self.port)),
                ("0.0.0.0:8080", format!("127.0.0.1:{}", self.admin_port)),
                ("127.0.0.1:8081", format!("127.0.0.1:{}", free_port())),
            ];
            let mounts = list(&container["volumeMounts"]);
            replacements.extend(mounts.map(|mount| {
                (
                    text(&mount["mountPath"]),
                    sandbox.path(&format!("{}/{}", self.name, text(&mount["name"]))),
                )
            }));
            let local = |argument: &Value| {
                replacements
                    .iter()
                    .fold(text(argument).to_owned(), |argument, (from, to)| {
                        argument.replace(from, to)
                    })
            };
            let mut command = sandbox.command("handsoff");
            command
                .args(list(&container["args"]).map(local))
                .env("HOSTNAME", &self.name)
                .env("KUBECONFIG", self.plane.kubeconfig(&self.name));
            command.envs(
                list(&container["env"])
                    .map(|variable| (text(&variable["name"]), text(&variable["value"]))),
            );
            self.containers.insert(
                0,
                sandbox.spawn(
                    &format!("{}-{}", self.name, text(&container["name"])),
                    &mut command,
                ),
            );
        }
    }

    pub fn admin_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.admin_port)
    }

    pub fn admin(&self, path: &str) -> Option<String> {
        self.plane.client.get(&(self.admin_url() + path))
    }

    pub fn log(&self) -> String {
        self.plane
            .sandbox
            .read(&format!("{}-webhook.log", self.name))
    }

    pub fn stream(&self) -> Vec<Value> {
        records(&self.plane.sandbox.read(&format!("{}-audit.out", self.name)))
    }

    /// Stops the containers in the kubelet's order, and returns the audit stream. The Service keeps
    /// sending connections until the readiness probe fails.
    pub fn delete(mut self) -> Vec<Value> {
        self.containers[0].signal("TERM");
        until("the Pod is unready", || self.admin("/readyz").is_none());
        self.endpoints
            .lock()
            .unwrap()
            .retain(|&port| port != self.port);
        assert!(self.containers[0].wait().success() && self.containers[1].terminate().success());
        self.plane.api(
            ADMIN,
            "DELETE",
            &format!("{NAMESPACE}/pods/{}", self.name),
            "",
        );
        self.stream()
    }
}

impl Drop for Pod<'_> {
    fn drop(&mut self) {
        self.endpoints
            .lock()
            .unwrap()
            .retain(|&port| port != self.port);
    }
}
