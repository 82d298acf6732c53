//! Faults, with `failurePolicy: Fail` so that a lost call shows.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::fixtures::{HAND_EDIT, await_denial, install_chart, review, synced, with_one_member};
use crate::testbed::argo::CONTROLLER;
use crate::testbed::flux::config_map;
use crate::testbed::guard::{Guard, of_type};
use crate::testbed::node::{Node, Pod};
use crate::testbed::plane::{ADMIN, DEV, Plane};
use crate::testbed::sandbox::{SetOnDrop, memory_mib, until};

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn no_call_fails_while_certificates_rotate_and_replicas_are_replaced() {
    let plane = Plane::start().with_controllers();
    with_one_member(&plane);
    install_chart(
        &plane,
        &json!({
                   "policy": {"mode": "warn"}, "audit": {"persistence": {"enabled": false}},
        "certificates": {"selfManaged": {"caLifetime": "24s", "leafLifetime": "9s"}},
               }),
    );
    let mut node = Node::start(&plane);
    let [first, second] = node.run();
    until("edits are warned about", || {
        plane
            .sh(DEV, &format!("{HAND_EDIT} --dry-run=server"))
            .stderr
            .starts_with("Warning")
    });
    let authority = || plane.field("secret/handsoff-ca -n handsoff", r".data.ca\.crt");
    let writes = AtomicUsize::new(0);
    let done = AtomicBool::new(false);
    let (mut stream, rest) = std::thread::scope(|scope| {
        let _stop_writers = SetOnDrop(&done);
        // Several writers run at once, so that the API server keeps opening connections, and so
        // keeps checking certificates.
        for number in 0..3 {
            let plane = &plane;
            let writes = &writes;
            let done = &done;
            scope.spawn(move || write_until_done(plane, number, writes, done));
        }
        let original = authority();
        let mut stream = first.delete();
        let [third] = node.run();
        until("the CA is replaced", || authority() != original);
        stream.extend(second.delete());
        let [fourth] = node.run();
        let replaced = authority();
        until("the first CA has expired, after 1,000 writes", || {
            authority() != replaced && writes.load(Ordering::Relaxed) >= 1000
        });
        (stream, [third, fourth])
    });
    assert!(
        rest[0]
            .log()
            .matches("issued a new serving certificate")
            .count()
            >= 4
    );
    stream.extend(rest.into_iter().flat_map(Pod::delete));
    assert!(
        of_type(stream.clone(), "decision").len() >= writes.into_inner(),
        "a write that met a conflict is reviewed twice"
    );
    assert_eq!(of_type(stream, "blind"), [] as [Value; 0]);
}

/// Keeps editing the guarded ConfigMap. Each write must succeed with a warning, which shows that
/// the webhook answered.
fn write_until_done(plane: &Plane, number: u32, writes: &AtomicUsize, done: &AtomicBool) {
    while !done.load(Ordering::Relaxed) {
        let count = writes.fetch_add(1, Ordering::Relaxed);
        let patch = json!({"data": {number.to_string(): count.to_string()}});
        let reply = plane.api(
            DEV,
            "PATCH",
            "/api/v1/namespaces/shop/configmaps/settings",
            &patch.to_string(),
        );
        assert!(
            reply.status == 200 && !reply.warnings.is_empty(),
            "{reply:?}"
        );
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn guarding_outlasts_api_server_restarts_an_expired_watch_and_withdrawn_rights() {
    let plane = Plane::start().with_controllers();
    with_one_member(&plane);
    install_chart(&plane, &json!({}));
    let [pod] = Node::start(&plane).run();
    await_denial(&plane);

    an_expired_watch_is_listed_again(&plane, &pod);
    guarding_goes_on_without_the_right_to_watch(&plane, &pod);
    let mut blind = of_type(pod.delete(), "blind");
    blind.retain(|record| record["subject"] == "watch/Application");
    assert!(
        !blind.is_empty()
            && blind
                .chunks(2)
                .all(|pair| pair[0]["phase"] == "begin" && pair[1]["phase"] == "end"),
        "{blind:#?}"
    );
}

fn an_expired_watch_is_listed_again(plane: &Plane, pod: &Pod<'_>) {
    // The frozen replica misses a change. After the second restart, the API server has no history
    // from before that change, so the watch cannot resume.
    pod.containers[0].signal("STOP");
    restart_api_server(plane);
    set_members(plane, &["settings", "second"]);
    restart_api_server(plane);
    pod.containers[0].signal("CONT");
    await_members(pod, 2);
    until("a watch has expired", || {
        pod.log().contains("the watch has expired")
    });
}

fn guarding_goes_on_without_the_right_to_watch(plane: &Plane, pod: &Pod<'_>) {
    plane.ok(
        ADMIN,
        "kubectl get clusterrole handsoff -o json | grep -v resourceVersion > role.json",
    );
    plane.ok(
        ADMIN,
        concat!(
            "kubectl patch clusterrole handsoff --type json -p ",
            r#"'[{"op":"remove","path":"/rules/0"}]'"#
        ),
    );
    // An open watch is not authorized again, so the restart is needed to close it.
    restart_api_server(plane);
    until("the status says what to grant", || {
        pod.admin("/status")
            .unwrap()
            .contains("get, list and watch on applications")
    });
    await_denial(plane);
    assert!(
        pod.admin("/readyz").is_some(),
        "the last known lists go on guarding"
    );
    plane.ok(ADMIN, "kubectl replace -f role.json");
    set_members(plane, &["settings", "second", "third"]);
    await_members(pod, 3);
}

fn restart_api_server(plane: &Plane) {
    plane.stop_api_server();
    plane.start_api_server();
}

/// Makes the Application `shop` list exactly these ConfigMaps.
fn set_members(plane: &Plane, names: &[&str]) {
    let members: Vec<_> = names.iter().map(|name| config_map("shop", name)).collect();
    plane.apply(
        CONTROLLER,
        &synced(plane, "shop", &members, &json!({})).to_string(),
    );
}

fn await_members(pod: &Pod<'_>, count: usize) {
    until("the index has caught up", || {
        pod.admin("/metrics")
            .unwrap()
            .contains(&format!("handsoff_members {count}\n"))
    });
}

#[test]
#[ignore = "needs a control plane: run ./dev test"]
fn each_limit_refuses_clearly_and_a_flood_stays_within_the_charts_memory() {
    let plane = Plane::start();
    with_one_member(&plane);
    let guard = Guard::start(&plane, "mode: deny");

    each_limit_is_named_in_its_refusal(&guard);
    a_flood_stays_within_the_memory_limit(&guard);
    silent_connections_block_nobody_and_are_closed(&guard);
}

fn each_limit_is_named_in_its_refusal(guard: &Guard<'_>) {
    let nested = |depth| review_with(&format!("{}{}", "[".repeat(depth), "]".repeat(depth)));
    for (body, expected) in [
        (nested(10_000), "false"),
        (
            nested(11_000),
            "413 the review is too large: it nests deeper",
        ),
        (
            zeros(3_300_000),
            "413 the review is too large: it holds more",
        ),
        (
            review_with(&format!("\"{}\"", r"\u003c".repeat(3 << 20))),
            "false",
        ),
        (
            review_with(&format!("\"{}\"", "x".repeat(16 << 20))),
            "413 the review is larger than 16 MiB",
        ),
    ] {
        assert!(
            outcome(guard, &body).unwrap().starts_with(expected),
            "{expected}"
        );
    }
}

fn a_flood_stays_within_the_memory_limit(guard: &Guard<'_>) {
    let flood = [
        zeros(3_100_000),
        review_with(&format!("\"{}\"", "x".repeat(15 << 20))),
    ];
    // Unlike the count of all reviews, this leaves out the control plane's own writes.
    let answered = || guard.metric("handsoff_review_duration_seconds_count");
    let refused = || {
        guard
            .series(r#"handsoff_refused_requests_total{code="503"}"#)
            .iter()
            .sum::<u64>()
    };
    let before = answered();
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let bodies = flood.iter().cycle().take(24);
        let calls: Vec<_> = bodies
            .map(|body| scope.spawn(|| outcome(guard, body).ok()))
            .collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    });
    // A request for which there is no memory is refused while it is still being sent, so its
    // client may see only a closed connection. The replica's own counts must account for those.
    let is_busy = |outcome: &Option<String>| {
        outcome
            .as_ref()
            .is_none_or(|outcome| outcome.starts_with("503 too many large reviews"))
    };
    let (busy, judged): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(is_busy);
    assert!(
        judged.len() >= 2 && judged.iter().flatten().all(|allowed| allowed == "false"),
        "{judged:?}"
    );
    assert_eq!(
        (answered() - before, refused()),
        (judged.len() as u64, busy.len() as u64)
    );
    let peak = memory_mib(guard.serve.as_ref().unwrap().id(), "VmHWM").unwrap();
    assert!(peak < 200.0, "{peak} MiB");
    assert!(
        crate::project::read("charts/handsoff/values.yaml").contains("limits: {memory: 256Mi}")
    );
}

fn silent_connections_block_nobody_and_are_closed(guard: &Guard<'_>) {
    let connect = || TcpStream::connect(("127.0.0.1", guard.port)).unwrap();
    let mut silent: Vec<_> = std::iter::repeat_with(connect).take(700).collect();
    assert_eq!(outcome(guard, &review_with("1")).unwrap(), "false");
    silent[0].write_all(b"\x16\x03").unwrap();
    silent[0]
        .set_read_timeout(Some(Duration::from_mins(1)))
        .unwrap();
    assert_eq!(
        silent[0].read(&mut [0]).unwrap(),
        0,
        "a slow client is hung up on"
    );
}

/// A review whose object holds `value`, which is JSON text.
fn review_with(value: &str) -> String {
    review("u", "settings", &json!({"x": "VALUE"}))
        .to_string()
        .replace("\"VALUE\"", value)
}

fn zeros(count: usize) -> String {
    review_with(&format!("[{}0]", "0,".repeat(count)))
}

/// The answer's `allowed` field, or the HTTP status and body if the review was refused.
fn outcome(guard: &Guard<'_>, body: &str) -> Result<String, ureq::Error> {
    let reply = guard.post(body)?;
    Ok(if reply.status == 200 {
        reply.json()["response"]["allowed"].to_string()
    } else {
        format!("{} {}", reply.status, reply.body)
    })
}
