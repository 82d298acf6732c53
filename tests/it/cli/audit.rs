//! The `audit` commands, on a stream from real edits and on the frozen stream of format version 1.

use serde_json::{Value, json};

use crate::fixtures::{handsoff, with_one_member};
use crate::testbed::argo::{Argo, deployment};
use crate::testbed::guard::{Guard, REGISTRATIONS, of_type, records};
use crate::testbed::plane::{ADMIN, DEV, Plane};
use crate::testbed::sandbox::{Sandbox, until};

const V1: &str = "$FIXTURES/audit-v1/stream.jsonl";
const VERIFY: &str = "handsoff audit verify --key $FIXTURES/audit-v1/key.pub";

/// The fixture never changes: it is what users' stored records look like.
#[test]
fn the_frozen_stream_of_version_1_reads_whole_and_verifies() {
    let sandbox = Sandbox::new();
    let text = crate::project::read("tests/fixtures/audit-v1/stream.jsonl");
    assert_eq!(
        &handsoff::testing::sha256(text.as_bytes())[..16],
        "f35f49995119a2ef"
    );
    for record in records(&text) {
        let typed: handsoff::testing::Record = serde_json::from_value(record.clone()).unwrap();
        assert_eq!(json!(typed), record, "every field is still understood");
    }
    let types: std::collections::BTreeSet<_> = records(&text)
        .iter()
        .map(|record| record["type"].to_string())
        .collect();
    assert_eq!(types.len(), 8);

    for shipped in [
        format!("{VERIFY} {V1}"),
        format!("gzip < {V1} | {VERIFY} -"),
        format!("tac {V1} {V1} | sed 's/^/[pod\\/a\\/audit] /; s/$/\\r/' | {VERIFY} -"),
        format!(
            "mkdir parts && split -l 5 --additional-suffix .JSONL {V1} parts/ && gzip parts/ab* \
             && mv parts/ac.JSONL parts/ac.log.1 && mv parts/aa.JSONL parts/aa.log-20270105 \
             && {VERIFY} parts"
        ),
        format!("handsoff audit log {V1} --all-types -o json | {VERIFY} -"),
    ] {
        let integrity = handsoff(&sandbox, &format!("{shipped} -o json")).json();
        assert_eq!(
            (&integrity["verdict"], &integrity["records"]),
            (&json!("intact"), &json!(text.lines().count())),
            "{shipped}"
        );
    }
    let altered = handsoff(&sandbox, &format!("sed s/dev@/eve@/ {V1} | {VERIFY} -"));
    assert!(altered.code == 1 && altered.stdout.starts_with("Tampered"));
    let sealed = format!(
        "head -c 32 /dev/zero | base64 > keys && handsoff audit log {V1} --seal-keys keys -o diff"
    );
    assert!(
        handsoff(&sandbox, &sealed)
            .ok()
            .contains(r#"+ data.colour: "red""#)
    );
}

#[test]
fn log_filters_and_bad_input_names_its_cause() {
    let sandbox = Sandbox::new();
    let all = of_type(
        records(&crate::project::read(
            "tests/fixtures/audit-v1/stream.jsonl",
        )),
        "decision",
    );
    each_filter_selects_its_records(&sandbox, &all);
    each_format_prints_plain_text(&sandbox, &all);
    replay_and_report_read_the_stream(&sandbox);
    bad_input_names_its_cause(&sandbox);
}

fn each_filter_selects_its_records(sandbox: &Sandbox, all: &[Value]) {
    let middle = all[all.len() / 2]["time"].as_str().unwrap();
    let is = |pointer: &'static str, value: &'static str| {
        move |record: &Value| record.pointer(pointer).is_some_and(|it| it == value)
    };
    for (flags, test) in [
        (
            "--action deny",
            &is("/action", "deny") as &dyn Fn(&Value) -> bool,
        ),
        ("--user 'dev@*'", &is("/actor/username", DEV)),
        ("--kind deploy -n shop", &is("/object/kind", "Deployment")),
        ("--object cm/billing", &is("/object/name", "billing")),
        (
            "--manager flux-system/billing",
            &is("/manager/name", "billing"),
        ),
        ("--reason unlocked", &is("/reason", "unlocked")),
        ("--ticket INC-123", &|record| record["unlock"].is_object()),
        (&format!("--id {}", all[1]["id"]), &|record| {
            record["id"] == all[1]["id"]
        }),
        ("--went-round-git", &|record| {
            record["action"] != "deny" && record["reason"] != "operation"
        }),
        (&format!("--since {middle}"), &|record| {
            record["time"].as_str() >= Some(middle)
        }),
        (&format!("--until {middle}"), &|record| {
            record["time"].as_str() < Some(middle)
        }),
    ] {
        let expected: Vec<_> = all.iter().filter(|record| test(record)).cloned().collect();
        assert!(
            !expected.is_empty() && expected.len() < all.len(),
            "{flags}"
        );
        assert_eq!(
            records(
                &handsoff(
                    sandbox,
                    &format!("handsoff audit log {V1} {V1} {flags} -o json")
                )
                .ok()
            ),
            expected,
            "{flags}"
        );
    }
}

fn each_format_prints_plain_text(sandbox: &Sandbox, all: &[Value]) {
    for format in ["table", "csv"] {
        assert_eq!(
            handsoff(sandbox, &format!("handsoff audit log {V1} -o {format}"))
                .ok()
                .lines()
                .count(),
            all.len() + 1
        );
    }
    assert!(
        !handsoff(sandbox, &format!("handsoff audit log {V1} -o diff"))
            .ok()
            .contains('\u{1b}'),
        "no colour in a pipe"
    );
}

fn replay_and_report_read_the_stream(sandbox: &Sandbox) {
    let replay =
        format!("echo 'mode: deny' > p.yaml && handsoff audit replay {V1} --policy p.yaml -o json");
    assert!(handsoff(sandbox, &replay).json()["blocked"][DEV]["newly"].as_u64() > Some(0));
    sandbox.write(
        "p.yaml",
        "rules: [{namespaceSelector: {matchLabels: {env: prod}}, mode: deny}]",
    );
    let replay = handsoff(
        sandbox,
        &format!("handsoff audit replay {V1} --policy p.yaml"),
    )
    .ok();
    assert!(
        replay.contains("Judged 0 of") && !replay.contains("blocked nobody"),
        "{replay}"
    );
    assert!(
        handsoff(sandbox, &format!("handsoff audit report {V1}"))
            .ok()
            .contains("INC-123")
    );
}

fn bad_input_names_its_cause(sandbox: &Sandbox) {
    for (script, code, cause) in [
        (
            "echo hello | handsoff audit verify -".into(),
            1,
            "holds no audit record",
        ),
        (
            format!("gzip < {V1} | head -c 900 > cut.gz; handsoff audit verify cut.gz"),
            1,
            "cut.gz: ",
        ),
        (
            format!(r#"sed 's/"/""/g' {V1} | handsoff audit verify -"#),
            1,
            "it is CSV",
        ),
        (
            format!("cut -c -90 {V1} | handsoff audit log -"),
            1,
            "cut short",
        ),
        (
            format!("handsoff audit report {V1} --api-audit {V1}"),
            1,
            "holds no audit.k8s.io event",
        ),
        (
            format!("handsoff audit verify {V1} --since 1h --until 2h"),
            2,
            "--until is before --since",
        ),
        (
            "handsoff audit log nothing.jsonl".into(),
            1,
            "nothing.jsonl: No such file",
        ),
        (
            format!("handsoff audit verify {V1} --key {V1}"),
            1,
            "no Ed25519 public key",
        ),
        (
            format!("handsoff audit log {V1} --since yesterday"),
            2,
            "an age such as 90d",
        ),
        (
            format!("handsoff audit log {V1} --reason nonsense"),
            2,
            "managed",
        ),
        (format!("handsoff audit patch {V1}"), 1, "several objects"),
        (
            "handsoff audit keygen --out k && handsoff audit keygen --out k".into(),
            1,
            "File exists",
        ),
    ] {
        handsoff(sandbox, &script).fails(code, cause);
    }
}

#[test]
fn follow_keeps_up_with_a_file_that_grows_and_is_rotated() {
    let sandbox = Sandbox::new();
    let all = of_type(
        records(&crate::project::read(
            "tests/fixtures/audit-v1/stream.jsonl",
        )),
        "decision",
    );
    let text: Vec<_> = all.iter().map(|record| format!("{record}\n")).collect();
    let (half, rest) = text[1].split_at(100);
    let path = sandbox.write("logs/audit.jsonl", &format!("{}{half}", text[0]));
    let _follower = sandbox.start("follower", "handsoff audit log logs -f -o json", &[]);
    let await_first = |count: usize| {
        until("it has caught up", || {
            records(&sandbox.read("follower.out")) == all[..count]
        });
    };
    await_first(1);
    std::io::Write::write_all(
        &mut std::fs::File::options().append(true).open(path).unwrap(),
        rest.as_bytes(),
    )
    .unwrap();
    await_first(2);
    sandbox.write("logs/audit.jsonl", &text[2]);
    await_first(3);
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn a_patch_committed_to_git_makes_argo_cd_converge_on_the_hand_edits() {
    let plane = Plane::start();
    let argo = Argo::start(&plane);
    argo.commit(&[
        ("apps/shop/web.yaml", &deployment("web", "web:1")),
        ("apps/shop/kustomization.yaml", "resources: [web.yaml]\n"),
    ]);
    argo.deploy(
        "shop",
        "shop",
        &json!({"syncPolicy": {"automated": {"selfHeal": false}}}),
    );
    let guard = start_guard_with_seal_keys(&plane);
    edit_by_hand(&plane);
    let patch = "handsoff audit patch guard-sidecar.out --object deploy/web -n shop";
    let await_records = |count| {
        until("the edits are streamed", || {
            of_type(guard.stream(), "decision").len() >= count
        });
    };
    await_records(6);
    let partial = plane.sh(DEV, &format!("{patch} -o kustomize"));
    for text in [
        "replicas: 5",
        "web:hotfix",
        "env[B], because its value is sealed",
    ] {
        assert!(partial.stdout.contains(text), "{}", partial.stdout);
    }
    assert!(partial.stderr.contains("has not seen the repository"));
    partial.fails(1, "env[A] is sealed");
    let scaled = &of_type(guard.stream(), "decision")[1];
    assert_eq!(scaled["source"]["path"], "apps/shop");
    assert_eq!(scaled["forecast"]["when"], "next-sync");
    assert!(scaled["object"]["resourceVersion"].is_string());
    let by_json = format!(
        "{patch} --seal-keys seal.keys > p.json \
         && kubectl patch --local -f platform.git/apps/shop/web.yaml --type json \
         --patch-file p.json -o json"
    );
    let by_json = plane.sh(DEV, &by_json).json();
    plane.ok(DEV, "kubectl -n shop annotate deploy/web note=CANARY-note");
    await_records(7);
    committing_the_patch_keeps_the_edits(&plane, &argo, patch);

    git_alone_recreates_every_edit(&plane, &argo, &by_json);
    assert!(
        !plane
            .ok(
                DEV,
                "cat guard*.out guard*.log; handsoff audit report guard-sidecar.out"
            )
            .contains("CANARY")
    );
}

fn start_guard_with_seal_keys(plane: &Plane) -> Guard<'_> {
    plane.ok(
        ADMIN,
        "handsoff audit keygen --seal --out seal.keys \
         && kubectl create secret generic ring --from-file seal.keys",
    );
    let mut guard = Guard::replica(
        plane,
        "guard",
        "mode: warn",
        "--seal-keys secret://default/ring/seal.keys",
    );
    guard.start_sidecar("");
    guard.register();
    guard
}

fn edit_by_hand(plane: &Plane) {
    for edit in [
        "set image deploy/web web=web:hotfix",
        "scale deploy/web --replicas 5",
        "set env deploy/web A=CANARY-a B=CANARY-b",
        "set env deploy/web A-",
        "set resources deploy/web --limits memory=1Gi",
        "rollout restart deploy/web",
    ] {
        plane.ok(DEV, &format!("kubectl -n shop {edit}"));
    }
}

fn committing_the_patch_keeps_the_edits(plane: &Plane, argo: &Argo<'_>, patch: &str) {
    let wanted = || plane.field("deploy/web -n shop", ".spec}{.metadata.annotations.note");
    let edited = wanted();

    let kustomize = plane.ok(
        DEV,
        &format!("{patch} --seal-keys secret://default/ring/seal.keys -o kustomize"),
    );
    assert!(
        kustomize.contains("platform.git, apps/shop (main)") && !kustomize.contains("restartedAt"),
        "{kustomize}"
    );
    plane
        .sandbox
        .write("prefixed/eb.yaml", &deployment("eb", "web:1"));
    plane.sandbox.write(
        "prefixed/kustomization.yaml",
        &format!("resources: [eb.yaml]\nnamePrefix: w\n{kustomize}"),
    );
    plane
        .sh(DEV, "kustomize build prefixed")
        .fails(1, "is missing for replacement source");
    argo.push(
        "shop",
        &[(
            "apps/shop/kustomization.yaml",
            &format!("resources: [web.yaml]\n{kustomize}"),
        )],
    );
    assert_eq!(wanted(), edited);
}

/// `by_json` is the manifest with the JSON Patch applied, which must have the same edits.
fn git_alone_recreates_every_edit(plane: &Plane, argo: &Argo<'_>, by_json: &Value) {
    plane.ok(DEV, "kubectl -n shop delete deploy/web");
    argo.push("shop", &[]);
    let made = plane
        .sh(DEV, "kubectl -n shop get deploy/web -o json")
        .json();
    let expected = json!([
        5,
        "web:hotfix",
        [{"name": "B", "value": "CANARY-b"}],
        {"limits": {"memory": "1Gi"}},
    ]);
    for object in [&made, by_json] {
        let container = &object["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(
            json!([
                object["spec"]["replicas"],
                container["image"],
                container["env"],
                container["resources"]
            ]),
            expected
        );
    }
    assert_eq!(made["metadata"]["annotations"]["note"], "CANARY-note");
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn the_api_servers_log_adds_the_impersonator_the_outcome_and_what_failed_open() {
    let plane = Plane::start_with(|sandbox, _| {
        sandbox.write(
            "audit-policy",
            "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, verbs: [patch]}]",
        );
        "--audit-policy-file=audit-policy --audit-log-path=api.jsonl".into()
    });
    with_one_member(&plane);
    let mut guard = Guard::start(&plane, "mode: warn");
    plane.ok(
        ADMIN,
        &format!("kubectl -n shop label cm/settings a=1 --as {DEV} --as-group developers"),
    );
    guard.set_policy("mode: deny");
    plane
        .sh(DEV, "kubectl -n shop label cm/settings b=1")
        .fails(1, "denied");
    guard.stop_processes();
    plane.ok(
        ADMIN,
        &format!(
            "kubectl get --raw {REGISTRATIONS}/testbed | sed s/Fail/Ignore/ | kubectl replace -f -"
        ),
    );
    until("a write fails open", || {
        plane.sh(DEV, "kubectl -n shop label cm/settings c=1").code == 0
    });

    let log = || {
        records(&plane.ok(
            DEV,
            "handsoff audit log guard-sidecar.out --api-audit api.jsonl -o json",
        ))
    };
    until("the API server has logged it", || log().len() == 3);
    let facts = |row: &Value| {
        json!([
            row["type"],
            row["object"]["kind"],
            row["apiAudit"]["impersonator"],
            row["apiAudit"]["stored"],
            row["apiAudit"]["sourceAddress"]
        ])
    };
    let expected = json!([
        ["failed-open", "ConfigMap", null, true, "127.0.0.1"],
        ["decision", "ConfigMap", ADMIN, true, "127.0.0.1"],
        ["decision", "ConfigMap", null, false, "127.0.0.1"],
    ]);
    assert_eq!(log().iter().map(facts).collect::<Value>(), expected);
}
