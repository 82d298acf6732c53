//! Inputs whose cost must follow the job: a foreign log line, a large dump, and a sidecar with nothing to do.

use std::time::Duration;

use handsoff::testing::{Component, Journal};

use crate::measure;
use crate::results::{Row, print};
use crate::testbed::sandbox::{Sandbox, until};

const KEPT_STREAMS: usize = 1000;
/// Two checkpoints fall into it.
const IDLE_TIME: Duration = Duration::from_mins(2);
const MIB: f64 = 1_048_576.0;

fn row(measure: &'static str, ratio: f64, required: Option<f64>, figures: &str) -> Row {
    Row {
        measure,
        figures: figures.into(),
        ratio,
        required,
        goal: None,
    }
}

fn foreign_line(sandbox: &Sandbox) -> Row {
    // Each object names us, so that none can be passed over unread.
    let object = r#"{"webhook":"guard.handsoff.dev"} "#;
    sandbox.write(
        "audit/foreign.log",
        &(object.repeat((1 << 20) / object.len()) + "\n"),
    );
    let seconds = measure::command(sandbox, "handsoff audit log audit", &[]).seconds;
    row(
        "seconds for `audit log`",
        seconds,
        Some(1.0),
        "with another program's line of 1 MiB",
    )
}

fn yaml_dump(sandbox: &Sandbox) -> Row {
    let item = |number| {
        format!(
            "- apiVersion: v1\n  kind: ConfigMap\n  metadata:\n    name: map-{number}\n    namespace: shop\n  data:\n{}",
            (0..40)
                .map(|key| format!("    key-{key}: value-{key}\n"))
                .collect::<Vec<_>>()
                .concat()
        )
    };
    let items: Vec<_> = (0..(25 << 20) / item(10_000).len()).map(item).collect();
    sandbox.write(
        "dump.yaml",
        &format!("apiVersion: v1\nkind: List\nitems:\n{}", items.concat()),
    );
    let peak = measure::command(sandbox, "handsoff scan -A --from dump.yaml", &[]).peak_mib;
    row(
        "peak MiB for `scan --from`",
        peak,
        Some(200.0),
        "a YAML list of 25 MiB",
    )
}

/// What the process has caused to be written to storage, in whole pages.
fn bytes_written(process: u32) -> f64 {
    let counters = std::fs::read_to_string(format!("/proc/{process}/io")).unwrap();
    let written = counters
        .lines()
        .find_map(|line| line.strip_prefix("write_bytes: "));
    written.unwrap().parse().unwrap()
}

fn idle_sidecar(sandbox: &Sandbox) -> [Row; 2] {
    let begin = || {
        Journal::begin(
            &sandbox.folder.join("audit"),
            256 << 20,
            "",
            Component::Serve,
        )
        .unwrap()
    };
    for _ in 0..KEPT_STREAMS {
        begin().finish();
    }
    let _running = begin();
    // What goes to stdout is the container runtime's to write.
    let sidecar = sandbox.spawn(
        "sidecar",
        &mut sandbox.shell("exec handsoff sidecar --audit-dir audit > /dev/null"),
    );
    until("the sidecar has caught up", || {
        sandbox
            .read("audit/sinks.status")
            .contains(r#""backlog":0"#)
    });
    std::thread::sleep(Duration::from_secs(5));
    let (bytes, cpu) = (bytes_written(sidecar.id()), measure::cpu(sidecar.id()));
    std::thread::sleep(IDLE_TIME);
    let seconds = IDLE_TIME.as_secs_f64();
    let daily = (bytes_written(sidecar.id()) - bytes) / MIB * 86_400.0 / seconds;
    let millicores = (measure::cpu(sidecar.id()) - cpu) / 1000.0 / seconds;
    let how = format!("{KEPT_STREAMS} kept streams, {seconds} s");
    [
        row(
            "MiB a day that an idle sidecar writes",
            daily,
            Some(20.0),
            &how,
        ),
        row("millicores that it takes", millicores, None, &how),
    ]
}

pub fn run() {
    let sandbox = Sandbox::new();
    eprintln!("Watching an idle sidecar for {IDLE_TIME:?} ...");
    let mut rows = Vec::from(idle_sidecar(&sandbox));
    rows.extend([foreign_line(&sandbox), yaml_dump(&sandbox)]);
    print(rows);
}
