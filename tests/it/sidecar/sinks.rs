//! No answered decision is lost, whatever dies.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::fixtures::{handsoff, review, with_one_member};
use crate::testbed::guard::{Guard, of_type, records};
use crate::testbed::https::Client;
use crate::testbed::plane::{DEV, Plane};
use crate::testbed::sandbox::{Sandbox, SetOnDrop, until};
use crate::testbed::sinks::{Collector, PASSWORD, Postgres};

/// Sends a review that must be denied. Returns the record's id, if the denial names one.
fn edit(client: &Client, port: u16) -> Result<Option<String>, ureq::Error> {
    let body = review("u", "settings", &json!({"colour": fastrand::u32(..)})).to_string();
    let response = &client
        .send(
            "POST",
            &format!("https://127.0.0.1:{port}/validate"),
            &[],
            &body,
        )?
        .json()["response"];
    assert_eq!(response["allowed"], false);
    Ok(response["auditAnnotations"]["id"]
        .as_str()
        .map(str::to_owned))
}

fn ids_in(plane: &Plane, source: &str) -> BTreeSet<String> {
    let log = plane
        .sh(DEV, &format!("handsoff audit log '{source}' -o json"))
        .stdout;
    records(&log)
        .iter()
        .map(|record| record["id"].as_str().unwrap().into())
        .collect()
}

fn verified(plane: &Plane, source: &str) -> Value {
    plane
        .sh(
            DEV,
            &format!(
                "handsoff audit verify '{source}' --key audit.key.pub --allow-unsigned -o json"
            ),
        )
        .json()
}

fn sink_flags(plane: &Plane, postgres: &Postgres<'_>, collector: &Collector) -> String {
    plane.ok(DEV, "handsoff audit keygen --out audit.key");
    plane
        .sandbox
        .write("database", &format!("{}#name=database\n", postgres.url()));
    format!(
        "--signing-key audit.key --checkpoint-interval 1s --flush-timeout 3s --sink @database \
         --sink {}",
        collector.url()
    )
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn every_answered_decision_reaches_every_sink_whichever_process_is_killed() {
    let plane = Plane::start();
    with_one_member(&plane);
    let postgres = Postgres::start(&plane.sandbox, &plane.authority);
    let collector = Collector::start(&plane.sandbox, &plane.authority);
    let flags = sink_flags(&plane, &postgres, &collector);
    // A small cap makes small segments, so that kills also fall on rotation and removal.
    let mut guard = Guard::replica(&plane, "guard", "mode: deny", "--audit-cap 1Mi");
    guard.start_sidecar(&flags);
    let answered = edit_while_killing_processes(&plane, &mut guard, &flags);
    until("the database has caught up", || {
        ids_in(&plane, "@database").is_superset(&answered)
    });
    guard.stop_processes();

    assert!(answered.len() > 100);
    plane
        .sandbox
        .write("collected", &collector.received.lock().unwrap());
    for source in ["guard-sidecar.out", "collected", &postgres.url()] {
        assert!(ids_in(&plane, source).is_superset(&answered), "{source}");
        let integrity = verified(&plane, source);
        assert!(
            integrity["verdict"] == "intact" && integrity["counts"]["unstopped"].as_u64() > Some(2),
            "{integrity:#}"
        );
    }
    assert_eq!(
        (
            &verified(&plane, "@database")["repeats"],
            &*postgres.sql("select max(version) from handsoff_migrations")
        ),
        (&json!(0), "1")
    );
    verify_notices_a_deleted_row(&plane, &postgres);
}

/// Returns the record ids of all the reviews that were answered.
fn edit_while_killing_processes(
    plane: &Plane,
    guard: &mut Guard<'_>,
    flags: &str,
) -> BTreeSet<String> {
    let done = AtomicBool::new(false);
    let mut random = fastrand::Rng::with_seed(3);
    let port = guard.port;
    let admin_port = guard.admin_port;

    std::thread::scope(|scope| {
        let load = || {
            let mut ids = Vec::new();
            while !done.load(Ordering::Relaxed) {
                let ready = plane
                    .client
                    .get(&format!("http://127.0.0.1:{admin_port}/readyz"));
                match ready.map(|_| edit(&plane.client, port)) {
                    Some(Ok(id)) => ids.push(id.unwrap()),
                    _ => std::thread::sleep(Duration::from_millis(5)),
                }
                std::thread::sleep(Duration::from_millis(10));
            }
            ids
        };
        let writers = [scope.spawn(load), scope.spawn(load)];
        let stop_writers = SetOnDrop(&done);
        for _ in 0..16 {
            std::thread::sleep(Duration::from_millis(random.u64(50..900)));
            if random.bool() {
                guard.serve.take();
                guard.start_serve();
            } else {
                guard.sidecar.take();
                guard.start_sidecar(flags);
            }
        }
        drop(stop_writers);
        writers
            .into_iter()
            .flat_map(|writer| writer.join().unwrap())
            .collect()
    })
}

fn verify_notices_a_deleted_row(plane: &Plane, postgres: &Postgres<'_>) {
    postgres.sql(
        "delete from handsoff_records where id = (select min(id) from handsoff_records \
         where type = 'decision')",
    );
    let output = plane.sh(DEV, "handsoff audit verify @database --key audit.key.pub");
    assert!(
        output.code == 1 && output.stdout.contains("removed"),
        "{output:?}"
    );
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn a_sink_that_is_down_loses_nothing_holds_up_nobody_and_shows_no_credentials() {
    let plane = Plane::start();
    with_one_member(&plane);
    let mut postgres = Postgres::start(&plane.sandbox, &plane.authority);
    let collector = Collector::start(&plane.sandbox, &plane.authority);
    let flags = sink_flags(&plane, &postgres, &collector);
    let mut guard = Guard::replica(&plane, "guard", "mode: deny", "");
    guard.start_sidecar(&flags);
    guard.await_component("sink/database", "up");

    let mut answered = edits(&plane, &guard, 5);
    until("the database has the first records", || {
        ids_in(&plane, "@database") == answered
    });

    postgres.stop();
    collector.is_down.store(true, Ordering::Relaxed);
    answered.extend(edits(&plane, &guard, 50));
    let mut said = observe_the_outage_and_stop(&plane, &mut guard, &answered);
    guard.start_sidecar(&flags);
    postgres.resume();
    let _follower = plane.sandbox.start(
        "follower",
        "handsoff audit log @database --follow -o json",
        &[],
    );
    collector.is_down.store(false, Ordering::Relaxed);
    until("the follower has everything", || {
        records(&plane.sandbox.read("follower.out")).len() == answered.len()
    });
    guard.stop_processes();
    both_sinks_hold_every_record(&plane, &collector, &answered);
    let url = postgres.url();
    said += &errors_for_bad_urls(&plane, &url);
    said += &plane.ok(
        DEV,
        &format!(
            "HANDSOFF_SINK='{url}' handsoff sidecar --help; cat guard*.log guard*.out; \
             ls guard-audit"
        ),
    );
    assert!(said.contains("delivery failed") && !said.contains("CANARY"));
}

/// Sends `count` reviews, and returns the ids of their records.
fn edits(plane: &Plane, guard: &Guard<'_>, count: usize) -> BTreeSet<String> {
    (0..count)
        .map(|_| edit(&plane.client, guard.port).unwrap().unwrap())
        .collect()
}

/// Returns the status and the metrics from during the outage.
fn observe_the_outage_and_stop(
    plane: &Plane,
    guard: &mut Guard<'_>,
    answered: &BTreeSet<String>,
) -> String {
    guard.await_component("sink/database", "degraded");
    guard.await_component("sink/collector", "degraded: it answered 503");
    until("stdout has everything", || {
        ids_in(plane, "guard-sidecar.out") == *answered
    });
    assert!(
        guard.admin("/readyz").is_some()
            && guard.metric(r#"handsoff_sink_backlog_bytes{sink="database"}"#) > 0
    );
    let said = [guard.status().to_string(), guard.admin("/metrics").unwrap()].concat();
    let last = guard.stop().pop().unwrap();
    assert!(
        last["type"] == "stop"
            && last["backlog"]["collector"].as_u64() > Some(0)
            && last["backlog"]["stdout"] == 0,
        "{last}"
    );
    said
}

fn both_sinks_hold_every_record(plane: &Plane, collector: &Collector, answered: &BTreeSet<String>) {
    plane
        .sandbox
        .write("collected", &collector.received.lock().unwrap());
    for source in ["collected", "@database"] {
        assert_eq!(
            (ids_in(plane, source), &verified(plane, source)["verdict"]),
            (answered.clone(), &json!("complete"))
        );
    }
}

/// Checks that each error names its cause, and returns them all.
fn errors_for_bad_urls(plane: &Plane, url: &str) -> String {
    let mut said = String::new();
    for (command, code, cause) in [
        (
            format!("audit log '{}'", url.replace("audit:", "nobody:")),
            1,
            "password authentication failed",
        ),
        (
            format!(
                "audit log '{}'",
                url.replace("&sslrootcert=sinks-ca.crt", "")
            ),
            1,
            "UnknownIssuer",
        ),
        (
            format!("audit log 'postgres://a:{PASSWORD}/x@127.0.0.1/db'"),
            1,
            "percent-encoded",
        ),
        (
            format!("audit log 'postgres://a:x@{PASSWORD}@127.0.0.1/db'"),
            1,
            "percent-encoded",
        ),
        (
            format!("audit log 'https://a:{PASSWORD}@127.0.0.1/'"),
            2,
            "must begin with postgres://",
        ),
    ] {
        said += &plane
            .sh(DEV, &format!("handsoff {command}"))
            .fails(code, cause);
    }
    said
}

#[test]
fn a_mistyped_sink_or_a_missing_key_is_reported_and_stops_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.write("password", PASSWORD);
    let line = format!(
        "handsoff sidecar --audit-dir audit --signing-key audit.key --checkpoint-interval 1s \
         --flush-timeout 0s --sink htps://a:{PASSWORD}@127.0.0.1/ \
         --sink https://a:x#{PASSWORD}@127.0.0.1/ --sink https://127.0.0.1:1/#headers=password"
    );
    let mut sidecar = sandbox.start("sidecar", &line, &[]);
    for cause in [
        "must begin with http://",
        "%23",
        "line 1 is not `Name: value`",
        "--signing-key audit.key",
    ] {
        until(cause, || {
            sandbox.read("sidecar.log").contains(cause)
                && sandbox.read("audit/sinks.status").contains(cause)
        });
    }

    handsoff(
        &sandbox,
        "handsoff audit keygen --out new.key && mv new.key audit.key",
    )
    .ok();
    until("the key is picked up", || {
        sandbox.read("sidecar.out").contains(r#""signature""#)
    });
    assert!(sidecar.terminate().success());
    let integrity = handsoff(
        &sandbox,
        "handsoff audit verify sidecar.out --key new.key.pub -o json",
    )
    .json();
    assert_eq!(
        integrity["verdict"], "complete",
        "the later signatures cover the chain: {integrity:#}"
    );
    let said = handsoff(&sandbox, "cat sidecar.* audit/*").ok();
    assert!(!said.contains("CANARY"));
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn admission_goes_on_when_the_disk_is_full_and_a_gap_counts_the_loss() {
    let plane = Plane::start();
    with_one_member(&plane);
    // A tmpfs in a mount namespace of its own needs no privileges, and is reached through /proc.
    let mount = "mkdir disk && exec unshare -Urm sh -c 'mount -t tmpfs -o size=256k disk disk \
        && touch disk/up && exec sleep infinity'";
    let holder = plane.sandbox.spawn("disk", &mut plane.sandbox.shell(mount));
    let disk = format!("/proc/{}/cwd/disk", holder.id());
    until("the disk is mounted", || {
        std::fs::exists(format!("{disk}/up")).unwrap_or(false)
    });
    std::os::unix::fs::symlink(&disk, plane.sandbox.path("guard-audit")).unwrap();
    let mut guard = Guard::replica(&plane, "guard", "mode: deny", "");

    plane
        .sh(DEV, "cat /dev/zero > guard-audit/filler")
        .fails(1, "No space left");
    let ids: Vec<_> = (0..40)
        .map(|_| edit(&plane.client, guard.port).unwrap())
        .collect();
    let lost = ids.iter().filter(|id| id.is_none()).count();
    guard.await_component("journal", "down: records are being lost: No space left");
    plane.ok(DEV, "rm guard-audit/filler");
    guard.await_component("journal", "up");
    guard.start_sidecar("");
    until("the gap is streamed", || {
        !of_type(guard.stream(), "gap").is_empty()
    });

    let stream = guard.stop();
    let counted: u64 = of_type(stream.clone(), "gap")
        .iter()
        .map(|gap| gap["lost"].as_u64().unwrap())
        .sum();
    assert!(
        lost > 20 && counted == lost as u64 && of_type(stream, "decision").len() == 40 - lost,
        "{lost} {counted}"
    );
    assert_eq!(
        plane
            .sh(DEV, "handsoff audit verify guard-sidecar.out -o json")
            .json()["lost"],
        lost
    );
}
