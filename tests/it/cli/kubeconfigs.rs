//! Wherever kubectl works, the command line works.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use crate::fixtures::with_one_member;
use crate::testbed::node::relay;
use crate::testbed::plane::{ADMIN, DEV, Plane, TENANT};
use crate::testbed::sandbox::{free_port, run};

const WHY: &str = "handsoff why cm/settings -n shop";

/// `openssl x509 -req` of version 3.2 and later makes a v3 certificate unless it is told otherwise.
const MAKE_CERTIFICATES: &str = "
    set -e
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
    openssl req -x509 $key -keyout users.key -out users.crt -subj /CN=users
    openssl req -new $key -keyout v1.key -out v1.csr -subj /O=developers/CN=old
    openssl req -x509v1 -in v1.csr -CA users.crt -CAkey users.key -out v1.crt -config /dev/null
    openssl x509 -in v1.crt -text | grep -q 'Version: 1'";

/// Both tools must work with this environment and these flags.
#[track_caller]
fn both_work(plane: &Plane, environment: &str, flags: &str) {
    plane.ok(
        DEV,
        &format!("{environment} kubectl get cm/settings -n shop {flags}"),
    );
    let answer = plane.ok(DEV, &format!("{environment} {WHY} {flags}"));
    assert!(answer.contains("argocd/shop"), "{answer}");
}

/// Writes a kubeconfig like the developer's, and returns the setting that names it.
fn kubeconfig(plane: &Plane, change: impl FnOnce(&mut Value)) -> String {
    let mut config = serde_json::from_str(&plane.sandbox.read(&plane.kubeconfig(DEV))).unwrap();
    change(&mut config);
    format!(
        "KUBECONFIG={}",
        plane.sandbox.write("changed", &config.to_string())
    )
}

fn with_user(plane: &Plane, user: Value) -> String {
    kubeconfig(plane, |config| config["users"][0]["user"] = user)
}

/// A token of the shape that the `oidc` provider demands. The API server knows it as a static one.
fn id_token() -> String {
    let parts = [r#"{"alg":"none"}"#, r#"{"exp":4102444800}"#, "signature"];
    parts
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".")
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_kubeconfigs_and_flags_that_kubectl_takes_work() {
    let plane = Plane::start_with(|sandbox, _| {
        run(&mut sandbox.shell(MAKE_CERTIFICATES), "").ok();
        "--client-ca-file=users.crt".into()
    });
    with_one_member(&plane);
    let usual = plane.kubeconfig(DEV);
    plane.sandbox.write(
        "empty",
        "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n",
    );
    both_work(&plane, &format!("KUBECONFIG=missing:{usual}"), "");
    both_work(&plane, &format!("KUBECONFIG=empty:{usual}"), "");
    both_work(
        &plane,
        &format!("HTTPS_PROXY=http://127.0.0.1:{}", free_port()),
        "",
    );

    let file = plane
        .sandbox
        .write("token", &format!("{}\n", plane.token(DEV)));
    both_work(&plane, &with_user(&plane, json!({"tokenFile": file})), "");
    let old = json!({"client-certificate": "v1.crt", "client-key": "v1.key"});
    both_work(&plane, &with_user(&plane, old), "");

    let admin = format!("KUBECONFIG={}", plane.kubeconfig(ADMIN));
    both_work(
        &plane,
        &admin,
        &format!("--as {TENANT} --as-group developers"),
    );
    plane
        .sh(ADMIN, &format!("{WHY} --as {TENANT}"))
        .fails(1, TENANT);

    a_socks_proxy_is_used(&plane);
    a_credential_plugin_runs_once(&plane);
    the_oidc_provider_works(&plane);
}

fn the_oidc_provider_works(plane: &Plane) {
    let tokens = format!(
        "{}{},oidc,1,developers\n",
        plane.sandbox.read("tokens.csv"),
        id_token()
    );
    plane.sandbox.write("tokens.csv", &tokens);
    plane.stop_api_server();
    plane.start_api_server();
    let settings =
        json!({"id-token": id_token(), "client-id": "c", "idp-issuer-url": "https://127.0.0.1:1"});
    let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
    both_work(plane, &with_user(plane, user), "");
}

fn a_credential_plugin_runs_once(plane: &Plane) {
    let version = "client.authentication.k8s.io/v1";
    let exec = json!({"apiVersion": version, "command": "sh", "args": ["plugin"], "interactiveMode": "Never"});
    let environment = with_user(plane, json!({"exec": exec, "token": ""}));
    let [certificate, key] = ["v1.crt", "v1.key"].map(|name| plane.sandbox.read(name));
    for status in [
        json!({"token": plane.token(DEV), "expirationTimestamp": "2100-01-01T00:00:00Z"}),
        json!({"clientCertificateData": certificate, "clientKeyData": key}),
    ] {
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        plane.sandbox.write("credential", &credential.to_string());
        plane
            .sandbox
            .write("plugin", "echo run >> runs; cat credential");
        both_work(plane, &environment, "");
        assert_eq!(
            plane.ok(
                DEV,
                &format!("rm runs; {environment} {WHY} > /dev/null; cat runs")
            ),
            "run\n"
        );
    }
    plane.sandbox.write("plugin", "echo CANARY");
    let error = plane
        .sh(DEV, &format!("{environment} {WHY}"))
        .fails(1, "printed no ExecCredential");
    assert!(!error.contains("CANARY"));
}

fn a_socks_proxy_is_used(plane: &Plane) {
    let listener = TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let url = format!("socks5://{}", listener.local_addr().unwrap());
    let connections = Arc::new(AtomicUsize::new(0));
    let (counter, port) = (Arc::clone(&connections), plane.port);
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            counter.fetch_add(1, Ordering::Relaxed);
            connect_by_socks(client, port);
        }
    });
    let environment = kubeconfig(plane, |config| {
        config["clusters"][0]["cluster"]["proxy-url"] = json!(url);
    });
    both_work(plane, &environment, "");
    let before = connections.load(Ordering::Relaxed);
    plane.ok(DEV, &format!("{environment} {WHY}"));
    assert!(connections.load(Ordering::Relaxed) > before);
}

/// Answers the greeting and the request, and connects the client to the API server whatever it asked for.
fn connect_by_socks(mut client: TcpStream, port: u16) {
    for answer in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
        assert!(client.read(&mut [0; 300]).unwrap() > 0);
        client.write_all(answer).unwrap();
    }
    let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
    relay(client.try_clone().unwrap(), server.try_clone().unwrap());
    relay(server, client);
}
