//! `drift -A --repo` and `edit` on 20 Applications under an app of apps and then on 200, to show that their cost grows no faster than the job.

use std::time::Instant;

use serde_json::{Value, json};

use crate::dataset;
use crate::measure::percentile;
use crate::testbed::plane::{DEV, Plane};
use crate::testbed::{argo, git};

const URL: &str = "https://git.example.com/platform.git";

/// Creates an Application as a sync of `revision` leaves it.
fn create_synced(plane: &Plane, mut application: Value, revision: &str) {
    application["status"]["sync"] = json!({"status": "Synced", "revision": revision});
    application["status"]["history"] =
        json!([{"revision": revision, "source": application["spec"]["source"]}]);
    application["status"]["operationState"] = Value::Null;
    dataset::create(plane, dataset::COLLECTION, &application);
}

/// The median number of renderings, and the median seconds, for a change, an addition and a removal in each of five Applications.
fn cost_of_an_edit(plane: &Plane) -> [f64; 2] {
    let patches = [
        r#"{"data":{"key":"other"}}"#,
        r#"{"data":{"more":"1"}}"#,
        r#"{"data":{"key":null}}"#,
    ];
    let cost = |(number, patch)| {
        let edit = format!(
            "handsoff edit cm/web -n {} --repo work --dry-run -o json -p '{patch}'",
            dataset::name(number)
        );
        let began = Instant::now();
        let result = plane.sh(DEV, &edit).json();
        assert_eq!(result["files"].as_array().unwrap().len(), 1);
        [
            result["renderings"].as_f64().unwrap(),
            began.elapsed().as_secs_f64(),
        ]
    };
    let costs: Vec<_> = (0..5)
        .flat_map(|number| patches.map(|patch| (number, patch)))
        .map(cost)
        .collect();
    [0, 1].map(|part| percentile(costs.iter().map(|cost| cost[part]).collect(), 50))
}

/// The seconds of CPU that `drift` takes, those of kustomize and Git included, and the cost of an edit.
fn measure(count: usize) -> (f64, [f64; 2]) {
    let plane = Plane::start();
    argo::install(&plane);
    plane.ok(
        DEV,
        &format!("git init -q -b main work && git -C work remote add origin {URL}"),
    );
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"key": "value"}});
    let child =
        |number| dataset::application(number, [("", "ConfigMap", "web".to_owned())].into_iter());
    for number in 0..count {
        let (name, mut manifest) = (dataset::name(number), child(number));
        json_patch::merge(
            &mut manifest,
            &json!({"status": null, "metadata": {"namespace": "argocd"}}),
        );
        plane.sandbox.write(
            &format!("work/apps/{}/{name}.yaml", dataset::name(count)),
            &manifest.to_string(),
        );
        plane
            .sandbox
            .write(&format!("work/apps/{name}/web.yaml"), &map.to_string());
        plane.sandbox.write(
            &format!("work/apps/{name}/kustomization.yaml"),
            "resources: [web.yaml]\n",
        );
    }
    let revision = git::commit(&plane.sandbox, "work", &[]);
    dataset::in_parallel(0..count, |number| {
        let (name, mut edited) = (dataset::name(number), map.clone());
        edited["data"]["key"] = "edited".into();
        dataset::create(
            &plane,
            "/api/v1/namespaces",
            &json!({"metadata": {"name": name}}),
        );
        plane
            .api(
                DEV,
                "POST",
                &format!("/api/v1/namespaces/{name}/configmaps?fieldManager=kubectl-edit"),
                &edited.to_string(),
            )
            .json();
        create_synced(&plane, child(number), &revision);
    });
    let mut root = dataset::application(
        count,
        (0..count).map(|number| ("argoproj.io", "Application", dataset::name(number))),
    );
    for member in root["status"]["resources"].as_array_mut().unwrap() {
        member["namespace"] = "argocd".into();
    }
    create_synced(&plane, root, &revision);
    let times = plane.ok(
        DEV,
        "TIMEFORMAT='%U %S'; { time handsoff drift -A --repo work -o json > found.json; } 2>&1",
    );
    let found: Value = serde_json::from_str(&plane.sandbox.read("found.json")).unwrap();
    let rows = found["edits"].as_array().unwrap().iter();
    assert_eq!(
        rows.filter(|row| row["field"] == "data.key" && row["git"] == "value")
            .count(),
        count
    );
    let parts = times.lines().last().unwrap().split(' ');
    (
        parts.map(|seconds| seconds.parse::<f64>().unwrap()).sum(),
        cost_of_an_edit(&plane),
    )
}

pub fn run() {
    let [
        (few, [among_few, few_seconds]),
        (many, [among_many, many_seconds]),
    ] = [20, 200].map(measure);
    println!(
        "CPU of drift -A --repo: {few:.2} s for 20 Applications, {many:.2} s for 200: {:.1} times, and the target is at most 12",
        many / few
    );
    println!(
        "Renderings of the median edit: {among_few} among 20 Applications, {among_many} among 200, and the target is at most 15"
    );
    println!("Its time: {few_seconds:.2} s among 20 Applications, {many_seconds:.2} s among 200");
}
