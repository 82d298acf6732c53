//! People are told, and telling them costs the sinks nothing.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use handsoff::testing::Body;
use serde_json::json;

use super::journal::filler;
use super::losses::begin;
use super::refusals::Receiver;
use crate::testbed::sandbox::{Sandbox, free_port, until};

fn request(namespace: &str) -> Body {
    let facts = json!({
        "namespace": namespace, "name": "web-1", "uid": "u", "user": "dev@example.com", "covers": "Deployment web",
        "reason": "INC-7 <!channel>", "from": "2027-01-05T09:30:00Z", "until": "2027-01-05T10:00:00Z",
    });
    serde_json::from_value(json!({"type": "unlock", "event": "requested", "unlock": facts}))
        .unwrap()
}

fn url(receiver: &Receiver) -> String {
    format!("http://127.0.0.1:{}/CANARY-token", receiver.server.port)
}

#[test]
fn a_burst_is_one_message_to_those_who_want_it_and_a_restart_repeats_nothing() {
    let sandbox = Sandbox::new();
    let journal = begin(&sandbox, 8 << 20);
    assert!((0..200).all(|number| journal.append(filler(number))));
    assert!(journal.append(request("shop")));
    let [everybody, team] = [(); 2].map(|()| Receiver::start(|_, _| None));
    let line = format!(
        "handsoff sidecar --audit-dir audit --notify {}#format=slack --notify {}#format=teams&on=request&namespaces=pay*",
        url(&everybody),
        url(&team)
    );
    let mut sidecar = sandbox.start("sidecar", &line, &[]);
    until("the digest has arrived", || {
        !everybody.taken.lock().is_empty()
    });
    assert!(sidecar.terminate().success());
    let message: serde_json::Value =
        serde_json::from_str(&std::mem::take(&mut *everybody.taken.lock())).unwrap();
    let text = message["text"].as_str().unwrap();
    assert!(
        text.contains("1 request, 200 blind") && text.contains("handsoff approve web-1 -n shop"),
        "{text}"
    );
    assert!(
        !text.contains("<!channel>") && team.taken.lock().is_empty(),
        "{text}"
    );

    let mut sidecar = sandbox.start("sidecar", &line, &[]);
    assert!(journal.append(request("payments")));
    until("the team has heard", || {
        team.taken
            .lock()
            .contains("handsoff approve web-1 -n payments")
    });
    assert!(sidecar.terminate().success());
    let second = everybody.taken.lock().clone();
    assert!(
        second.contains("-n payments") && !second.contains("-n shop"),
        "{second}"
    );
}

/// The records are several times what the journal may hold.
#[test]
fn a_revoked_hook_and_a_dead_sink_cost_no_other_sink_a_record() {
    const FILLERS: usize = 1500;
    let sandbox = Sandbox::new();
    let journal = begin(&sandbox, 256 << 10);
    let revoked = Receiver::start(|_, _| Some(StatusCode::FORBIDDEN.into_response()));
    let healthy = Receiver::start(|_, _| None);
    let line = format!(
        "handsoff sidecar --audit-dir audit --audit-cap 256Ki --flush-timeout 1s --sink {}#name=healthy \
         --sink http://127.0.0.1:{}#format=otlp&name=dead --notify {}#format=slack --notify {2}#format=irc",
        url(&healthy),
        free_port(),
        url(&revoked)
    );
    let mut sidecar = sandbox.start("sidecar", &line, &[]);
    for sent in (25..=FILLERS).step_by(25) {
        assert!((sent - 25..sent).all(|number| journal.append(filler(number as u64))));
        until("the healthy sink has them", || healthy.count() == sent);
        journal.maintain();
    }
    journal.finish();
    until("the log names both hooks' troubles", || {
        let log = sandbox.read("sidecar.log");
        log.contains("it answered 403")
            && log.contains("`format` must be one of slack, teams, json")
    });
    assert!(sidecar.terminate().success());
    let integrity = healthy.verify(&sandbox);
    assert!(
        integrity["lost"] == 0 && integrity["counts"]["skipped"].as_u64() > Some(0),
        "{integrity:#}"
    );
    assert!(!sandbox.read("sidecar.log").contains("CANARY"));
}

#[test]
fn a_message_that_waits_for_its_hook_outlives_a_restart() {
    let sandbox = Sandbox::new();
    let journal = begin(&sandbox, 8 << 20);
    let change = json!({"type": "policy", "digest": "b", "previous": "a", "mode": "off", "by": "dev@example.com"});
    assert!(journal.append(serde_json::from_value(change).unwrap()));
    let down = Receiver::start(|_, _| Some(StatusCode::BAD_GATEWAY.into_response()));
    let up = Receiver::start(|_, _| None);
    let start = |hook| {
        sandbox.start(
            "sidecar",
            &format!(
                "handsoff sidecar --audit-dir audit --notify {}#on=policy",
                url(hook)
            ),
            &[],
        )
    };
    let mut sidecar = start(&down);
    until("it has failed", || {
        sandbox.read("sidecar.log").contains("502")
    });
    assert!(sidecar.terminate().success());
    let _sidecar = start(&up);
    until("the message has arrived", || {
        up.taken
            .lock()
            .contains("dev@example.com changed the policy, whose mode is now off")
    });
}
