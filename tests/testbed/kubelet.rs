//! A one-node cluster with a real kubelet, containerd, kube-proxy and scheduler, for whatever the chart holds.
//!
//! A test that calls [`on_a_real_node`] runs a second time under `kubelet/isolate.sh`, and does its work there. The
//! node's network is then the test's own, so the usual [`Plane`] and its helpers work. It has no DNS and no storage
//! provisioner, and nothing can be pulled.

use std::process::Command;

use serde_json::{Value, json};

use super::https::Authority;
use super::plane::{ADMIN, KUBE_PROXY, KUBELET, Plane, SCHEDULER};
use super::sandbox::{Sandbox, handsoff_binary, run, until};

/// The repository of the image that the project's Dockerfile makes of the binary under test. Its tag is the version.
pub const IMAGE: &str = "localhost/handsoff";
pub const POD_NETWORK: &str = "10.244.0.0/24";
const SERVICE_NETWORK: &str = "10.96.0.0/24";
const NODE_ADDRESS: &str = "10.200.0.1";
const PAUSE_IMAGE: &str = "localhost/pause:1";
const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
/// Set for the second run of the test.
const IS_ISOLATED: &str = "HANDSOFF_TEST_IS_ISOLATED";

pub struct RealNode {
    pub plane: Plane,
}

/// Runs `test` on a fresh cluster. `admission_plugins` are the entries of the API server's `AdmissionConfiguration`.
pub fn on_a_real_node(admission_plugins: &Value, test: impl FnOnce(&RealNode)) {
    if std::env::var_os(IS_ISOLATED).is_some() {
        return test(&RealNode::start(admission_plugins));
    }
    let thread = std::thread::current();
    let outcome = run(
        Command::new("setpriv")
            .args(["--pdeathsig", "TERM"])
            .arg(format!("{PROJECT}/tests/testbed/kubelet/isolate.sh"))
            .arg(std::env::current_exe().unwrap())
            .args(["--include-ignored", "--nocapture", "--exact"])
            .arg(thread.name().unwrap())
            .env(IS_ISOLATED, "1"),
        "",
    );
    eprint!("{}", outcome.stderr);
    assert!(
        outcome.code == 0 && outcome.stdout.contains("ok. 1 passed"),
        "{}",
        outcome.stdout
    );
}

impl RealNode {
    fn start(admission_plugins: &Value) -> Self {
        let plane = Plane::start_with(|sandbox, authority| {
            set_up_network(sandbox);
            api_server_flags(sandbox, authority, admission_plugins)
        });
        let node = Self {
            plane: plane.with_controllers(),
        };
        node.start_with_file("containerd", &containerd_configuration(&node.plane));
        let kubelet = format!(
            "kubelet --kubeconfig={} --node-ip={NODE_ADDRESS}",
            node.plane.kubeconfig(KUBELET)
        );
        let scheduler = format!(
            "kube-scheduler --kubeconfig={} --leader-elect=false --secure-port=0",
            node.plane.kubeconfig(SCHEDULER)
        );
        node.keep_running(&scheduler);
        node.build_images();
        node.start_with_file(&kubelet, &kubelet_configuration(&node.plane));
        // kube-proxy waits for a long time before it looks again for a node that it did not find.
        node.plane
            .await_field("node node", ".metadata.name", "node");
        node.start_with_file("kube-proxy", &proxy_configuration(&node.plane));
        let ready = r#".spec.taints}{.status.conditions[?(@.type=="Ready")].status"#;
        node.plane.await_field("node node", ready, "True");
        node
    }

    fn keep_running(&self, line: &str) {
        let program = line.split(' ').next().unwrap();
        let sandbox = &self.plane.sandbox;
        let mut command = sandbox.shell(&with_sbin(&format!("exec {line}")));
        self.plane.keep(sandbox.spawn(program, &mut command));
    }

    fn start_with_file(&self, line: &str, configuration: &str) {
        let program = line.split(' ').next().unwrap();
        let file = format!("{program}.conf");
        let path = self.plane.sandbox.write(&file, configuration);
        self.keep_running(&format!("{line} --config={path}"));
    }

    /// Runs a script as the node's root, with `ip` and `iptables` at hand.
    #[track_caller]
    pub fn as_root(&self, script: &str) -> String {
        self.plane.ok(ADMIN, &with_sbin(script))
    }

    /// The Dockerfile's build stage would compile the project again, so its result is supplied in its place.
    fn build_images(&self) {
        self.plane.sandbox.write(
            "pause/Dockerfile",
            "FROM scratch\nCOPY catatonit /\nUSER 65535\nENTRYPOINT [\"/catatonit\", \"-P\"]\n",
        );
        self.as_root(&format!(
            "cp /usr/bin/catatonit pause && {PROJECT}/scripts/rootfs.sh {} rootfs",
            handsoff_binary().display()
        ));
        until("containerd answers", || {
            self.plane.sh(ADMIN, "ctr version").code == 0
        });
        self.build_image(PAUSE_IMAGE, "pause");
        self.build_image(
            &format!("{IMAGE}:{}", env!("CARGO_PKG_VERSION")),
            &format!("--build-context rootfs=rootfs -f {PROJECT}/Dockerfile pause"),
        );
    }

    fn build_image(&self, name: &str, arguments: &str) {
        let buildah = "buildah --storage-driver vfs";
        // With netavark, buildah makes a folder for networks even if it uses none, and /etc is read-only here.
        let networks = self.plane.sandbox.path("networks");
        let configuration = self.plane.sandbox.write(
            "containers.conf",
            &format!("[network]\nnetwork_config_dir = \"{networks}\"\n"),
        );
        self.as_root(&format!(
            "export CONTAINERS_CONF={configuration} \
             && {buildah} build --pull-never --isolation chroot -t {name} {arguments} \
             && {buildah} push {name} docker-archive:image.tar:{name} \
             && ctr -n k8s.io images import image.tar && rm image.tar"
        ));
    }

    /// Makes a `PersistentVolume` that claims of no storage class can bind. It claims `capacity`, and holds `real_size`.
    pub fn add_volume(&self, name: &str, capacity: &str, real_size: &str) {
        let path = format!("/var/lib/volumes/{name}");
        self.as_root(&format!(
            "mount -n --mkdir -t tmpfs -o size={real_size},mode=755 tmpfs {path}"
        ));
        let here = json!({"key": "kubernetes.io/hostname", "operator": "Exists"});
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": name},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": capacity},
                "local": {"path": path},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
            },
        });
        self.plane.apply(ADMIN, &volume.to_string());
    }
}

impl Drop for RealNode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let state = "kubectl get pods,pvc -A -o wide; \
                kubectl get events -A --field-selector type=Warning | tail -n 15; \
                tail -n 6 /var/log/pods/*/*/*.log | cut -c 1-400";
            eprintln!("{}", self.plane.sh(ADMIN, state).stdout);
        }
    }
}

fn with_sbin(script: &str) -> String {
    format!("PATH=$PATH:/usr/sbin:/sbin; {script}")
}

fn set_up_network(sandbox: &Sandbox) {
    // Left to itself, the bridge takes the hardware address of a Pod, and changes it when that Pod goes.
    let script = format!(
        "set -e
         ip address add {NODE_ADDRESS} dev lo
         ip link add pods address 02:00:00:00:00:01 up type bridge
         ip address add 10.244.0.1/24 dev pods
         ip route add {SERVICE_NETWORK} dev pods
         echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables"
    );
    run(&mut sandbox.shell(&with_sbin(&script)), "").ok();
}

/// These follow the flags of a plain [`Plane`], and so replace them.
fn api_server_flags(sandbox: &Sandbox, authority: &Authority, plugins: &Value) -> String {
    let [certificate, key] = authority.issue("127.0.0.1,10.96.0.1");
    sandbox.write("tls.crt", &certificate);
    sandbox.write("tls.key", &key);
    let admission = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": plugins,
    });
    sandbox.write("admission.json", &admission.to_string());
    format!(
        "--bind-address=0.0.0.0 --advertise-address={NODE_ADDRESS} --endpoint-reconciler-type=lease
         --service-cluster-ip-range={SERVICE_NETWORK} --authorization-mode=Node
         --kubelet-preferred-address-types=InternalIP --kubelet-client-certificate=tls.crt
         --kubelet-client-key=tls.key --admission-control-config-file=admission.json"
    )
}

fn containerd_configuration(plane: &Plane) -> String {
    let bridge = json!({
        "type": "bridge",
        "bridge": "pods",
        "isDefaultGateway": true,
        "ipam": {"type": "host-local", "subnet": POD_NETWORK},
    });
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
    plane
        .sandbox
        .write("cni/pods.conflist", &network.to_string());
    // Without `restrict_oom_score_adj`, a critical Pod would outrank the machine's own processes.
    format!(
        r#"version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        disable_apparmor = true
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{}" }}
        "#,
        plane.sandbox.path("cni")
    )
}

fn kubelet_configuration(plane: &Plane) -> String {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "x509": {"clientCAFile": plane.sandbox.path("ca.crt")},
            "webhook": {"enabled": false},
        },
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [NODE_ADDRESS],
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        // The node takes the machine as it is, and evicts nothing because of it.
        "failCgroupV1": false,
        "failSwapOn": false,
        "maxOpenFiles": 4096,
        "oomScoreAdj": 0,
        "evictionHard": {"memory.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    })
    .to_string()
}

fn proxy_configuration(plane: &Plane) -> String {
    json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "clientConnection": {"kubeconfig": plane.kubeconfig(KUBE_PROXY)},
        "clusterCIDR": POD_NETWORK,
        // Zero leaves the machine's settings alone.
        "conntrack": {"maxPerCore": 0, "tcpCloseWaitTimeout": "0s", "tcpEstablishedTimeout": "0s"},
        "oomScoreAdj": 0,
    })
    .to_string()
}
