//! `scan`, `drift` and a pass of the monitor on 10,000 objects and then on 100,000, to show that their memory does not grow with that number.

use std::time::{Duration, Instant};

use handsoff::testing::table;
use serde_json::{Value, json};

use crate::measure::Cost;
use crate::testbed::argo;
use crate::testbed::plane::{ADMIN, DEV, Plane};
use crate::testbed::sandbox::free_port;
use crate::{dataset, measure};

const PER_NAMESPACE: usize = 500;

/// Of each ten ConfigMaps, five are listed and tracked, two only listed, one is an orphan, and two
/// are unmanaged. One in a hundred is listed and has a hand edit.
fn fill(plane: &Plane, namespaces: std::ops::Range<usize>) {
    eprintln!(
        "Creating {} ConfigMaps ...",
        namespaces.len() * PER_NAMESPACE
    );
    dataset::in_parallel(namespaces, |number| {
        let namespace = dataset::name(number);
        dataset::create(
            plane,
            "/api/v1/namespaces",
            &json!({"metadata": {"name": namespace}}),
        );
        let listed = (0..PER_NAMESPACE)
            .filter(|map| map % 10 < 7)
            .map(|map| ("", "ConfigMap", format!("map-{map}")));
        dataset::create(
            plane,
            dataset::COLLECTION,
            &dataset::application(number, listed),
        );
        for map in 0..PER_NAMESPACE {
            let mut annotations = json!({});
            if matches!(map % 10, 0..5 | 7) {
                let id = format!("{namespace}:/ConfigMap:{namespace}/map-{map}");
                annotations["argocd.argoproj.io/tracking-id"] = json!(id);
            }
            if map % 100 == 0 {
                annotations["kubectl.kubernetes.io/last-applied-configuration"] =
                    json!(json!({"data": {"key": "value"}}).to_string());
            }
            let object = json!({
                "metadata": {"name": format!("map-{map}"), "annotations": annotations},
                "data": {"key": "value"},
            });
            dataset::create(
                plane,
                &format!("/api/v1/namespaces/{namespace}/configmaps"),
                &object,
            );
        }
        let edited: Vec<_> = (0..PER_NAMESPACE)
            .step_by(100)
            .map(|map| format!("map-{map}"))
            .collect();
        plane.ok(
            DEV,
            &format!(
                r#"kubectl -n {namespace} patch cm {} -p '{{"data":{{"key":"edited"}}}}'"#,
                edited.join(" ")
            ),
        );
    });
}

pub fn run() {
    let plane = Plane::start();
    argo::install(&plane);
    let rows = [0..20, 20..200].map(|namespaces| {
        fill(&plane, namespaces.clone());
        let scan_cost = measure::command(
            &plane.sandbox,
            "handsoff scan -A -o json",
            &[("KUBECONFIG", &plane.kubeconfig(DEV))],
        );
        let scan: Value = serde_json::from_str(&plane.sandbox.read("command.out")).unwrap();
        let maps = namespaces.end * PER_NAMESPACE;
        assert_eq!(
            [
                &scan["summary"]["guarded"],
                &scan["summary"]["problems"]["orphan"]
            ],
            [maps * 7 / 10, maps / 10]
        );
        let all = scan["objects"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row["object"]["kind"] == "ConfigMap");
        let sample = fastrand::Rng::with_seed(1).choose_multiple(all, 40);
        for row in &sample {
            let namespace = row["object"]["namespace"].as_str().unwrap();
            let name = row["object"]["name"].as_str().unwrap();
            let why = plane
                .sh(
                    ADMIN,
                    &format!("handsoff why cm/{name} -n {namespace} -o json"),
                )
                .json();
            assert_eq!(
                [&row["state"], &row["manager"]],
                [&why["state"], &why["lead"]]
            );
        }
        let drift_cost = measure::command(
            &plane.sandbox,
            "handsoff drift -A -o json",
            &[("KUBECONFIG", &plane.kubeconfig(DEV))],
        );
        let drift: Value = serde_json::from_str(&plane.sandbox.read("command.out")).unwrap();
        assert_eq!(drift["edits"].as_array().unwrap().len(), maps / 100);
        let (pass_cost, requests) = monitor_pass(&plane, maps / 100);
        [
            ("scan", scan_cost, String::new()),
            ("drift", drift_cost, String::new()),
            ("monitor", pass_cost, requests.to_string()),
        ]
        .map(|(command, cost, requests)| {
            let objects = scan["summary"]["objects"].to_string();
            [
                command.into(),
                objects,
                format!("{:.1}", cost.seconds),
                format!("{:.2}", cost.cpu_seconds),
                format!("{:.1}", cost.peak_mib),
                requests,
            ]
        })
    });
    println!(
        "\n{}",
        table(
            [
                "COMMAND",
                "OBJECTS",
                "SECONDS",
                "CPU SECONDS",
                "PEAK MIB",
                "REQUESTS"
            ],
            rows.concat()
        )
    );
}

/// The first pass at the default pace, and how many requests the API server has answered meanwhile.
fn monitor_pass(plane: &Plane, edits: usize) -> (Cost, usize) {
    let requests = || -> usize {
        let metrics = plane.ok(ADMIN, "kubectl get --raw /metrics");
        let series = metrics.lines().filter(|line| {
            line.starts_with("apiserver_request_total{")
                && !line.contains("WATCH")
                && !line.contains("leases")
        });
        series
            .filter_map(|line| line.rsplit(' ').next()?.parse::<usize>().ok())
            .sum()
    };
    let (before, began) = (requests(), Instant::now());
    let line = format!(
        "handsoff monitor -n default --admin-listen 127.0.0.1:{}",
        free_port()
    );
    plane.sandbox.write("monitor.log", "");
    let monitor = plane
        .sandbox
        .start("monitor", &line, &[("KUBECONFIG", &plane.kubeconfig(DEV))]);
    let has_ended =
        |log: String| log.contains("a pass has finished") || log.contains("is not complete");
    while !has_ended(plane.sandbox.read("monitor.log")) {
        std::thread::sleep(Duration::from_millis(100));
    }
    assert!(
        plane
            .sandbox
            .read("monitor.log")
            .contains(&format!(r#""edits":{edits}"#))
    );
    (
        Cost::so_far(monitor.id(), began).unwrap(),
        requests() - before,
    )
}
