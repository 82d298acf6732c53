//! Draws an incident: its edit, what then happens in Git, and how it is ended. The real manager judges each end.
//!
//! `SEED` and `ROUNDS` are those of the drawn edits. A round has four cases.

use serde_json::{Value, json};

use super::functions;
use crate::backport::drawn::{EDITS, TOOLS, manifest, setting};
use crate::testbed::git;
use crate::testbed::plane::{Plane, TENANT};

/// The manager `drawn` deploys this file to `shop`.
pub const FILE: &str = "apps/drawn/all.yaml";
const OBJECT: &str = "deploy/ant -n shop";
const BACKPORT: &str = "handsoff backport -n shop --ticket $TICKET --repo work --commit";

/// What happens between the edit and the end, and whether `lock --repo` must then end the pause.
const MEANWHILE: [(&str, bool); 6] = [
    ("true", false),
    ("BACKPORT", false),
    ("BACKPORT && merge", true),
    (
        "BACKPORT && merge && land 'date +%N > other-team.txt'",
        true,
    ),
    (
        "land 'sed -i s/web:1.0/web:2.0/ apps/drawn/all.yaml'",
        false,
    ),
    ("handsoff revert deploy/ant -n shop --repo work --yes", true),
];

pub fn manifests() -> String {
    manifest("ant") + "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: warm}}\n"
}

/// `account` is the manager's, and `sync` has the manager apply the head of its branch.
pub fn run(plane: &Plane, origin: &str, account: &str, sync: impl Fn()) {
    let seed = setting("SEED", 1);
    let mut random = fastrand::Rng::with_seed(seed);
    let pod = || {
        plane.live(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "shop", "name": "ant"}}))["spec"]["template"]["spec"].clone()
    };
    let (cases, mut ended, mut wrong) = (4 * setting("ROUNDS", 1), 0, Vec::new());
    for number in 0..cases {
        let sh = |script: &str| {
            plane.sh(
                TENANT,
                &format!(
                    "{}; TICKET=DRAWN-{number}; {script}",
                    functions(plane, origin)
                ),
            )
        };
        let ((edit, patch), tool) = (
            random.choice(EDITS).unwrap(),
            random.choice([&TOOLS[..], &["nameless"]].concat()).unwrap(),
        );
        let (meanwhile, must_end) = random.choice(MEANWHILE).unwrap();
        let (target, flags) = (
            random.choice([OBJECT, "namespace/shop"]).unwrap(),
            random.choice(["", "--repo work", "--repo work"]).unwrap(),
        );
        let case =
            format!("{edit} with {tool} under {target}, then {meanwhile}, then lock {flags}");

        sh(&format!(
            "fresh && handsoff unlock {target} --pause --reason $TICKET"
        ))
        .ok();
        let original = pod();
        let patch = patch.replace('~', "/spec/template/spec/containers/0");
        sh(&if patch.is_empty() {
            format!("kubectl delete {OBJECT}")
        } else {
            format!("kubectl patch {OBJECT} --field-manager {tool} --type json -p '{patch}'")
        })
        .ok();
        let between = sh(&meanwhile.replace("BACKPORT", BACKPORT));
        wrong.extend((between.code != 0).then(|| format!("{case}: refused: {}", between.stderr)));
        let fixed = pod();
        let locked = sh(&format!("handsoff lock {target} {flags}"));
        if locked.code == 0 {
            ended += 1;
            sync();
        } else if must_end && !flags.is_empty() {
            wrong.push(format!(
                "{case}: the pause stays: {}{}",
                locked.stdout, locked.stderr
            ));
        }
        // Git may change the fields that the fix has left alone.
        let now = pod();
        let is_lost = |change: &json_patch::PatchOperation| {
            let at = |pod: &Value| pod.pointer(change.path().as_str()).cloned();
            at(&now) != at(&fixed)
        };
        if json_patch::diff(&original, &fixed).iter().any(is_lost) {
            wrong.push(format!(
                "{case}: the fix is lost: {}\n{}",
                json_patch::diff(&fixed, &now),
                locked.stdout
            ));
        }

        // The next case begins from the same manifest.
        git::commit(
            &plane.sandbox,
            origin,
            &[(FILE, &manifests()), ("case.txt", &number.to_string())],
        );
        plane.ok(
            account,
            &format!("kubectl delete {OBJECT} --ignore-not-found"),
        );
        sh(&format!("handsoff lock {target} --force")).ok();
        sync();
    }
    println!(
        "seed {seed}: {cases} incidents, {} wrong; {ended} ended without --force",
        wrong.len()
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
