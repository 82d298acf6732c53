//! The `audit` commands on a million records.

use std::io::{BufWriter, Write};

use handsoff::testing::{Head, SigningKey, table};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::measure;
use crate::results::{self, Row};
use crate::testbed::guard::records;
use crate::testbed::sandbox::{Sandbox, run as run_command};

/// Indexes into `Writer::heads`.
const WEBHOOK: usize = 0;
const SIDECAR: usize = 1;

const DAYS: i64 = 90;
const CHECKPOINT_MINUTES: i64 = 10;

struct Writer {
    file: BufWriter<std::fs::File>,
    key: SigningKey,
    heads: [Head; 2],
    time: Timestamp,
}

impl Writer {
    fn write(&mut self, stream: usize, body: Value) {
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes())
            .into_uuid()
            .to_string();
        let mut record = self.heads[stream].next(
            id,
            self.time,
            "prod-eu",
            serde_json::from_value(body).unwrap(),
        );
        if stream == SIDECAR {
            record.sign(&self.key);
        }
        let (line, head) = record.finish();
        self.heads[stream] = head;
        self.file.write_all(&line).unwrap();
    }

    /// An edit under an unlock, the unlock's end, and then `last_event`.
    fn incident(&mut self, ticket: &str, last_event: &Value) {
        let edit = unlocked_edit(self.time, ticket);
        let mut event = json!({"type": "unlock", "event": "ended", "unlock": edit["unlock"]});
        self.write(WEBHOOK, edit);
        self.write(WEBHOOK, event.clone());
        json_patch::merge(&mut event, last_event);
        self.write(WEBHOOK, event);
    }

    fn checkpoint(&mut self) {
        let Head { stream, seq, hash } = self.heads[WEBHOOK].clone();
        let head = json!({"stream": stream, "seq": seq, "hash": hash, "from": 1, "live": true});
        self.write(
            SIDECAR,
            json!({
                "type": "checkpoint",
                "heads": [head],
                "intervalSeconds": CHECKPOINT_MINUTES * 60,
            }),
        );
    }
}

/// A made-up decision. A few people and objects appear far more often than the rest.
fn decision(random: &mut fastrand::Rng, is_denying: bool) -> Value {
    let mut skewed = |count: usize| random.usize(..count) * random.usize(1..=count) / count;
    let user = format!("dev-{}@example.com", 1 + skewed(40));
    let team = ["shop", "payments", "search", "mail", "media"][skewed(5)];
    let name = ["web", "api", "worker", "cache", "gateway", "indexer"][skewed(6)];
    let (reason, verdict) = [
        ("managed", "deny"),
        ("operation", "audit"),
        ("managed", "deny"),
        ("inherited", "warn"),
        ("shared", "warn"),
    ][skewed(5)];
    let change = change(random, reason, team, name);
    json!({
        "type": "decision",
        "state": "agree",
        "mode": if is_denying { "deny" } else { "warn" },
        "verdict": verdict,
        "reason": reason,
        "action": if verdict == "deny" && !is_denying { "warn" } else { verdict },
        "request": {
            "uid": "0".repeat(36),
            "operation": "UPDATE",
            "fieldManager": "kubectl-edit",
            "version": "v1",
        },
        "actor": {
            "username": user,
            "groups": ["developers", "system:authenticated"],
            "class": "person",
        },
        "object": {
            "group": "apps",
            "kind": "Deployment",
            "namespace": team,
            "name": name,
            "uid": "0".repeat(36),
        },
        "manager": {
            "group": "argoproj.io",
            "kind": "Application",
            "namespace": "argocd",
            "name": team,
        },
        "place": format!("https://git.example.com/platform.git, apps/{team} (main)"),
        "changes": [change],
    })
}

fn change(random: &mut fastrand::Rng, reason: &str, team: &str, name: &str) -> Value {
    let image = |tag: u8| format!("{team}/{name}:1.{tag}");
    let is_scaling = random.bool();
    if reason == "operation" {
        json!({
            "op": "add",
            "path": "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt",
            "new": "***",
            "masked": true,
        })
    } else if is_scaling {
        json!({"op": "replace", "path": "/spec/replicas", "old": 2, "new": random.u8(3..30)})
    } else {
        json!({
            "op": "replace",
            "path": "/spec/template/spec/containers/0/image",
            "field": "spec.template.spec.containers[main].image",
            "keys": [{"name": "main"}],
            "old": image(4),
            "new": image(random.u8(5..30)),
        })
    }
}

/// Writes three months of records, with two incidents and a few hours in which a hub was unreachable.
/// The last third is in deny mode.
fn write_quarter(sandbox: &Sandbox, name: &str, decisions: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    let steps = DAYS * 24 * 60 / CHECKPOINT_MINUTES;
    let mut writer = Writer {
        file: BufWriter::new(std::fs::File::create(sandbox.path(name)).unwrap()),
        key: SigningKey::parse(&sandbox.read("audit.key")).unwrap(),
        heads: ["webhook", "sidecar-0"].map(|stream| Head::begin(stream.into())),
        time: "2026-10-01T00:00:00Z".parse().unwrap(),
    };
    let is_weekend = |step: &i64| matches!(step * CHECKPOINT_MINUTES / 1440 % 7, 2 | 3);
    let draws = std::iter::repeat_with(|| (random.i64(0..steps), random.u8(..5)));
    let mut due: Vec<_> = draws
        .filter(|(step, luck)| !is_weekend(step) || *luck == 0)
        .map(|(step, _)| step)
        .take(decisions - 2)
        .collect();
    due.sort_unstable_by_key(|step| std::cmp::Reverse(*step));
    writer.write(
        SIDECAR,
        json!({"type": "start", "component": "sidecar", "version": "0", "host": "handsoff-0"}),
    );
    writer.write(
        WEBHOOK,
        json!({"type": "start", "component": "serve", "version": "0", "host": "handsoff-0"}),
    );
    for step in 0..steps {
        while due.pop_if(|due| *due == step).is_some() {
            writer.time += SignedDuration::from_millis(random.i64(1..3000));
            writer.write(WEBHOOK, decision(&mut random, step > steps * 2 / 3));
        }
        if step == steps / 2 {
            writer.write(WEBHOOK, hub_outage("begin"));
        } else if step == steps / 2 + 40 {
            writer.write(WEBHOOK, hub_outage("end"));
        } else if step == steps * 9 / 10 {
            writer.incident(
                "INC-123",
                &json!({"event": "resumed", "outcome": "in-git", "revision": "5c0e7a1b9d2f"}),
            );
        }
        writer.time = "2026-10-01T00:00:00Z".parse::<Timestamp>().unwrap()
            + SignedDuration::from_mins((step + 1) * CHECKPOINT_MINUTES);
        writer.checkpoint();
    }
    writer.incident("INC-131", &json!({"event": "outlasted"}));
    writer.write(WEBHOOK, json!({"type": "stop"}));
    writer.checkpoint();
    writer.write(SIDECAR, json!({"type": "stop"}));
    writer.file.flush().unwrap();
}

fn hub_outage(phase: &str) -> Value {
    json!({
        "type": "blind",
        "subject": "hub/mgmt",
        "phase": phase,
        "cause": "cannot reach the API server",
    })
}

fn unlocked_edit(time: Timestamp, ticket: &str) -> Value {
    let mut edit = decision(&mut fastrand::Rng::with_seed(2), true);
    let object = &edit["object"];
    let until = time + SignedDuration::from_mins(30);
    let covers = format!(
        "Deployment {}/{}",
        object["namespace"].as_str().unwrap(),
        object["name"].as_str().unwrap()
    );
    let unlock = json!({
        "namespace": object["namespace"],
        "name": "unlock-1",
        "uid": ticket,
        "user": edit["actor"]["username"],
        "covers": covers,
        "reason": ticket,
        "approvedBy": "lead@example.com",
        "from": time,
        "until": until,
    });
    json_patch::merge(
        &mut edit,
        &json!({
            "reason": "unlocked",
            "situation": "managed",
            "verdict": "warn",
            "action": "warn",
            "unlock": unlock,
        }),
    );
    edit
}

/// Both programs print the matching records as JSON, and must find the same ones.
fn beside_jq(sandbox: &Sandbox) {
    const TURNS: usize = 7;
    write_quarter(sandbox, "filtered.jsonl", 100_000);
    let filters = [
        (
            "audit log for one user, relative to jq",
            "--user dev-7@example.com",
            r#".actor.username=="dev-7@example.com""#,
        ),
        (
            "audit log for a namespace's denials, relative to jq",
            "-n payments --action deny",
            r#".object.namespace=="payments" and .action=="deny""#,
        ),
        (
            "audit log for a month, relative to jq",
            "--since 2026-11-01 --until 2026-12-01",
            r#".type=="decision" and .time>="2026-11-01" and .time<"2026-12-01""#,
        ),
    ];
    let rows = filters.map(|(name, flags, condition)| {
        sandbox.write("filter.jq", &format!("select({condition})"));
        let commands = [
            format!("handsoff audit log filtered.jsonl {flags} -o json"),
            "jq -c -f filter.jq filtered.jsonl".into(),
        ];
        let mut seconds = [Vec::new(), Vec::new()];
        let mut found = [Vec::new(), Vec::new()];
        for side in (0..2).cycle().take(2 * TURNS) {
            seconds[side].push(measure::command(sandbox, &commands[side], &[]).seconds);
            found[side] = records(&sandbox.read("command.out"));
        }
        assert!(found[0] == found[1] && !found[0].is_empty(), "{flags}");
        let [ours, theirs] = seconds.map(|turns| measure::percentile(turns, 50));
        Row {
            measure: name,
            figures: format!(
                "{ours:.2} s; jq {theirs:.2} s; {} of 100,000 records",
                found[0].len()
            ),
            ratio: ours / theirs,
            required: Some(0.2),
            goal: None,
        }
    });
    results::print(rows.into());
}

pub fn run() {
    const DECISIONS: usize = 1_000_000;
    let sandbox = Sandbox::new();
    let shell = |script: &str| run_command(&mut sandbox.shell(script), "").ok();
    shell("handsoff audit keygen --out audit.key");
    beside_jq(&sandbox);
    eprintln!("Writing {DECISIONS} records ...");
    write_quarter(&sandbox, "million.jsonl", DECISIONS);
    let rows = [
        (
            "log million.jsonl",
            format!("test $(wc -l < command.out) = {}", DECISIONS + 1),
        ),
        (
            "verify million.jsonl --key audit.key.pub",
            "grep ^Incomplete command.out".into(),
        ),
        (
            "report million.jsonl --key audit.key.pub",
            "grep -c 'class=\"intact\"' command.out".into(),
        ),
    ];
    let rows = rows.map(|(command, check)| {
        let measure::Cost {
            seconds,
            peak_mib: peak,
            ..
        } = measure::command(&sandbox, &format!("handsoff audit {command}"), &[]);
        shell(&check);
        let size = std::fs::metadata(sandbox.path("command.out"))
            .unwrap()
            .len() as f64
            / 1_048_576.0;
        [
            format!("audit {command}"),
            format!("{seconds:.1}"),
            format!("{peak:.1}"),
            format!("{size:.1}"),
        ]
    });
    println!(
        "\n{}",
        table(
            ["1,000,000 DECISIONS", "SECONDS", "PEAK MIB", "OUTPUT MIB"],
            rows
        )
    );

    let sample = concat!(env!("CARGO_TARGET_TMPDIR"), "/report.html");
    write_quarter(&sandbox, "sample.jsonl", 1800);
    shell(&format!(
        "handsoff audit report sample.jsonl --key audit.key.pub --out '{sample}'"
    ));
    println!("A smaller report to look at: {sample}");
}
