//! `./dev demo`: handsoff on a real control plane with real Argo CD.

#![allow(
    clippy::unwrap_used,
    clippy::panic,
    reason = "a step that fails ends the demo"
)]

#[path = "../tests/testbed/mod.rs"]
mod testbed;

use std::io::IsTerminal;

use serde_json::{Value, json};
use testbed::argo::{Argo, deployment};
use testbed::controller::{self, Controller};
use testbed::flux;
use testbed::guard::Guard;
use testbed::plane::{DEV, Plane};
use testbed::sandbox::{handsoff_binary, until};

const IMAGE: &str = ".spec.template.spec.containers[0].image";

fn say(text: &str) {
    let (bold, plain) = if std::io::stdout().is_terminal() {
        ("\x1b[1m", "\x1b[0m")
    } else {
        ("", "")
    };
    println!("\n{bold}== {text}{plain}");
}

/// Runs a command as a person, shows its real output, and checks that it holds `expected`.
fn show(plane: &Plane, command: &str, expected: &str) {
    println!("$ {command}");
    let output = plane.sh(DEV, &format!("{{ {command}; }} 2>&1")).stdout;
    print!("{output}");
    assert!(
        output.contains(expected),
        "the demo expected to see {expected:?}"
    );
}

fn main() {
    let keep = match std::env::args().nth(1).as_deref() {
        None => false,
        Some("--keep") => true,
        Some(_) => {
            eprintln!("usage: ./dev demo [--keep]");
            std::process::exit(2);
        }
    };
    say("Starting etcd, kube-apiserver and kube-controller-manager on loopback");
    let plane = Plane::start().with_controllers();
    say("Starting Argo CD, and syncing the Application `shop` from a local Git repository");
    let argo = Argo::start(&plane);
    argo.commit(&[("apps/shop/web.yaml", &deployment("web", "shop/web:1.0"))]);
    argo.deploy("shop", "shop", &json!({}));
    say(
        "Installing Flux's CRDs, with a Kustomization whose status is written as its controller \
         writes it",
    );
    flux::install(&plane);
    flux::reconcile(
        &plane,
        &flux::kustomization("flux-system", "billing", &json!({})),
        &[flux::config_map("shop", "billing")],
    );
    say("Starting the webhook in warn mode, its audit sidecar and the controller");
    plane.ok(
        DEV,
        "handsoff audit keygen --out audit.key && handsoff audit keygen --seal --out seal.keys",
    );
    let mut guard = Guard::replica(
        &plane,
        "guard",
        "mode: warn\ncluster: demo\n",
        "--seal-keys seal.keys",
    );
    guard.start_sidecar("--signing-key audit.key --checkpoint-interval 2s");
    guard.register();
    controller::install(&plane);
    let _controller = Controller::start(&plane, "guard.yaml");

    walk_through(&plane, &argo, &guard);

    if keep {
        stay_up(&plane);
    }
    say("Done. `./dev demo --keep` stays up to play with.");
}

/// Says how to reach the cluster, and waits for Ctrl-C.
fn stay_up(plane: &Plane) {
    say("Still running. In another terminal:");
    let tools = std::env::var("HANDSOFF_TOOLS").unwrap();
    println!("export KUBECONFIG={}", plane.kubeconfig(DEV));
    println!(
        "export PATH={}:{tools}:$PATH",
        handsoff_binary().parent().unwrap().display()
    );
    for (what, file) in [
        ("policy (reloaded on change)", "guard.yaml"),
        ("Git repository", "platform.git"),
        ("audit stream", "guard-sidecar.out"),
    ] {
        println!("# {what}: {}", plane.sandbox.path(file));
    }
    println!("Ctrl-C ends everything and removes those files.");
    loop {
        std::thread::park();
    }
}

fn walk_through(plane: &Plane, argo: &Argo<'_>, guard: &Guard<'_>) {
    warn_mode(plane);
    deny_mode(plane, guard);
    edit_a_flux_object(plane);
    change_it_in_git(plane, argo);
    explain_with_why(plane);
    unlock_in_an_emergency(plane);
    scan_the_namespace(plane);
    close_the_incident(plane, argo);
    review_the_audit_stream(plane, guard);
}

fn warn_mode(plane: &Plane) {
    say(
        "1. In warn mode a hand edit goes through, with a warning that says what will become of it",
    );
    show(
        plane,
        "kubectl set image deploy/web web=shop/web:hotfix -n shop",
        "self-heal will undo this edit",
    );
    plane.await_field("deploy/web -n shop", IMAGE, "shop/web:1.0");
    println!("... and a moment later Argo CD has put the image back:");
    show(
        plane,
        &format!("kubectl get deploy/web -n shop -o custom-columns='IMAGE:{IMAGE}'"),
        "shop/web:1.0",
    );
}

fn deny_mode(plane: &Plane, guard: &Guard<'_>) {
    say("2. In deny mode it is refused (the policy file is reloaded on change)");
    guard.set_policy("mode: deny\ncluster: demo\n");
    show(
        plane,
        "kubectl set env deploy/web DEBUG=1 -n shop",
        "denied the request",
    );
}

fn edit_a_flux_object(plane: &Plane) {
    say("3. So is an edit of an object that Flux manages");
    show(
        plane,
        r#"kubectl patch configmap/billing -n shop -p '{"data":{"colour":"red"}}'"#,
        "Flux Kustomization flux-system/billing",
    );
}

fn change_it_in_git(plane: &Plane, argo: &Argo<'_>) {
    say(
        "4. A denial's `to commit it` line pushes a branch. Once that is merged, Argo CD syncs it: its own writes pass",
    );
    plane.ok(DEV, "git config --global user.name dev && git config --global user.email dev@example.com && git clone -q platform.git work");
    let patch = r#"'{"spec":{"replicas":3}}'"#;
    let command = format!("handsoff edit deployment/web -n shop -p {patch} --pr");
    show(
        plane,
        "kubectl scale deploy/web --replicas 3 -n shop",
        &command,
    );
    show(
        plane,
        &format!("cd work && {command} --yes"),
        "Pushed the branch",
    );
    plane.ok(
        DEV,
        "cd platform.git && git merge -q $(git branch --list 'handsoff/*')",
    );
    argo.push("shop", &[]);
    show(plane, "kubectl get deploy/web -n shop", "0/3");
}

fn explain_with_why(plane: &Plane) {
    say("5. `why` shows the evidence");
    show(
        plane,
        "handsoff why deploy/web -n shop --policy guard.yaml",
        "agree",
    );
    let pod = plane.field("pods -n shop", ".items[0].metadata.name");
    show(
        plane,
        &format!("handsoff why pod/{pod} -n shop"),
        "via Deployment shop/web",
    );
}

fn unlock_in_an_emergency(plane: &Plane) {
    say("6. In an emergency, one command unlocks and pauses the manager");
    show(
        plane,
        "handsoff unlock deploy/web -n shop --pause --reason INC-123",
        "is paused until Git has the edits",
    );
    show(
        plane,
        "kubectl scale deploy/web --replicas 5 -n shop",
        "Unlocked until",
    );
    say("Locking shuts the door, but does not bring the outage back");
    show(plane, "handsoff lock deploy/web -n shop", "The pause stays");
}

fn scan_the_namespace(plane: &Plane) {
    say("7. `scan` shows who owns what");
    show(plane, "handsoff scan -n shop", "SUSPENDED MANAGER");
    say("`drift` shows the hand edits that still stand");
    show(
        plane,
        "handsoff drift -n shop --audit guard-sidecar.out",
        "spec.replicas: open",
    );
}

fn close_the_incident(plane: &Plane, argo: &Argo<'_>) {
    say("8. Once Git has the fix, the pause ends by itself");
    show(
        plane,
        "handsoff backport deploy/web -n shop --repo platform.git --commit --ticket INC-123",
        "Committed 1 file",
    );
    argo.push("shop", &[]);
    plane.await_field("pauses -n shop", ".items[0].status.phase", "Ended");
    show(
        plane,
        "kubectl get pauses -n shop",
        "no difference from Git",
    );
}

fn review_the_audit_stream(plane: &Plane, guard: &Guard<'_>) {
    say("9. The audit stream has each decision and each incident, and is signed");
    let is_signed =
        |pair: &[Value]| pair[0]["event"] == "resumed" && pair[1]["type"] == "checkpoint";
    until("the sidecar has caught up", || {
        guard.stream().windows(2).any(is_signed)
    });
    show(
        plane,
        "handsoff audit log guard-sidecar.out",
        "unlocked: INC-123",
    );
    show(
        plane,
        "handsoff audit verify guard-sidecar.out --key audit.key.pub",
        "Complete: no tampering",
    );
    show(
        plane,
        "handsoff audit changes guard-sidecar.out",
        "in-git at",
    );
}
