//! The commands that the manual and the examples print, run as printed by somebody with the role `edit`.

use serde_json::{Value, json};

use super::clone;
use crate::project::read;
use crate::testbed::argo::{Argo, deployment};
use crate::testbed::guard::Guard;
use crate::testbed::plane::{ADMIN, Plane, TENANT};

fn commands_in(page: &str) -> Vec<String> {
    let text = read(page);
    let blocks = text
        .split("```sh\n")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    blocks.flat_map(str::lines).map(str::to_owned).collect()
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn getting_started_and_the_examples_work_as_printed() {
    let plane = Plane::start().with_controllers();
    let argo = Argo::start(&plane);
    let settings =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: blue}}";
    argo.commit(&[
        (
            "apps/root/shop.json",
            &argo.application("shop", "shop", &json!({})).to_string(),
        ),
        ("apps/shop/web.yaml", &deployment("web", "shop/web:1.0")),
        ("apps/shop/settings.yaml", settings),
    ]);
    argo.deploy("root", "argocd", &json!({}));
    argo.await_synced("shop");
    plane.ok(
        ADMIN,
        &format!("kubectl -n shop create rolebinding edit --clusterrole edit --user {TENANT}"),
    );
    let guard = Guard::start(&plane, "mode: warn");
    guard.await_members(3);
    clone(&plane, &argo.repository);
    let run = |command: &str| plane.ok(TENANT, &format!("cd work && {command} 2>&1"));

    let commands = [
        commands_in("docs/getting-started.md"),
        commands_in("examples/coding-agents.md"),
    ]
    .concat();
    let expected = [
        "Application shop",
        "Application shop",
        "will never notice",
        "env[DEBUG]: open",
        "Took out 1 edit",
        "Pushed the branch",
        "+  replicas: 3",
        "pullRequests",
    ];
    assert_eq!(commands.len(), expected.len());
    for (command, expected) in commands.iter().zip(expected) {
        let said = run(command);
        assert!(said.contains(expected), "{command}: {said}");
    }

    let plugins: Value = handsoff::testing::yaml_documents(&read("examples/k9s-plugins.yaml"))
        .unwrap()
        .remove(0);
    for (name, expected) in [
        ("why", "ConfigMap shop/settings"),
        ("drift", "hand edit"),
        ("edit", "no terminal to ask on"),
    ] {
        let arguments = plugins["plugins"][format!("handsoff-{name}")]["args"]
            .as_array()
            .unwrap();
        let words: Vec<_> = arguments
            .iter()
            .map(|word| word.as_str().unwrap())
            .collect();
        let variables = "RESOURCE_NAME=configmaps RESOURCE_GROUP= NAME=settings NAMESPACE=shop CONTEXT=$(kubectl config current-context)";
        let said = run(&format!(
            "{variables} && sh -c '{}' {}",
            words[1].replace("less", "cat"),
            words[2..].join(" ")
        ));
        assert!(said.contains(expected), "{name}: {said}");
    }
}
