//! A sink that refuses records, asks for a pause or is dead loses no more than it must, and costs the others nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use super::journal::filler;
use super::losses::{begin, verify};
use crate::testbed::guard::{of_type, records};
use crate::testbed::sandbox::{Process, Sandbox, until};
use crate::testbed::server::Server;

/// Keeps each batch to which `refusal` has no answer.
pub struct Receiver {
    pub server: Server,
    pub taken: Arc<Mutex<String>>,
}

impl Receiver {
    pub fn start(
        refusal: impl Fn(&HeaderMap, &str) -> Option<Response> + Clone + Send + Sync + 'static,
    ) -> Self {
        let taken = Arc::new(Mutex::new(String::new()));
        let store = Arc::clone(&taken);
        let take = async move |headers: HeaderMap, body: String| {
            refusal(&headers, &body).unwrap_or_else(|| {
                store.lock().push_str(&body);
                StatusCode::OK.into_response()
            })
        };
        let router = axum::Router::new().fallback(take);
        Self {
            server: Server::start(router, None),
            taken,
        }
    }

    fn sidecar(&self, sandbox: &Sandbox, flags: &str) -> Process {
        let port = self.server.port;
        let line = format!(
            "handsoff sidecar --audit-dir audit --sink http://u:p%40ss@127.0.0.1:{port}/#name=picky {flags}"
        );
        sandbox.start("sidecar", &line, &[])
    }

    pub fn count(&self) -> usize {
        count(&self.taken.lock())
    }

    pub fn verify(&self, sandbox: &Sandbox) -> serde_json::Value {
        sandbox.write("taken", &self.taken.lock());
        verify(sandbox, "taken")
    }
}

/// How many different fillers the text holds.
fn count(text: &str) -> usize {
    let fillers = of_type(records(text), "blind");
    let ids: BTreeSet<_> = fillers.iter().map(|record| record["id"].as_str()).collect();
    ids.len()
}

fn refuse_if(condition: bool, status: StatusCode) -> Option<Response> {
    condition.then(|| status.into_response())
}

pub fn finished_journal(fillers: u64) -> Sandbox {
    let sandbox = Sandbox::new();
    let journal = begin(&sandbox, 8 << 20);
    assert!((0..fillers).all(|number| journal.append(filler(number))));
    journal.finish();
    sandbox
}

#[test]
fn a_batch_that_is_too_large_is_split() {
    let sandbox = finished_journal(1000);
    let receiver =
        Receiver::start(|_, body| refuse_if(body.len() > 100 << 10, StatusCode::PAYLOAD_TOO_LARGE));
    let mut sidecar = receiver.sidecar(&sandbox, "");
    until("every record has arrived", || receiver.count() == 1000);
    assert!(sidecar.terminate().success());
    assert_eq!(receiver.verify(&sandbox)["lost"], 0);
}

#[test]
fn a_percent_encoded_password_is_sent_decoded() {
    let sandbox = finished_journal(1);
    let receiver = Receiver::start(|headers, _| {
        refuse_if(
            headers["authorization"] != "Basic dTpwQHNz",
            StatusCode::UNAUTHORIZED,
        )
    });
    let _sidecar = receiver.sidecar(&sandbox, "");
    until("the record has arrived", || receiver.count() == 1);
}

#[test]
fn a_sink_that_asks_for_a_pause_gets_it() {
    let sandbox = finished_journal(10);
    let calls = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&calls);
    let receiver = Receiver::start(move |_, _| {
        let mut seen = seen.lock();
        seen.push(Instant::now());
        (seen.len() == 1)
            .then(|| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")]).into_response())
    });
    let _sidecar = receiver.sidecar(&sandbox, "");
    until("every record has arrived", || receiver.count() == 10);
    let calls = calls.lock();
    assert!(calls[1] - calls[0] >= Duration::from_secs(2));
}

#[test]
fn a_record_that_is_always_refused_is_passed_over_and_counted() {
    let sandbox = finished_journal(100);
    let receiver = Receiver::start(|_, body| {
        refuse_if(body.contains(r#""subject":"42""#), StatusCode::BAD_REQUEST)
    });
    let mut sidecar = receiver.sidecar(&sandbox, "");
    until("the other records have arrived", || receiver.count() == 99);
    assert!(sidecar.terminate().success());

    let integrity = receiver.verify(&sandbox);
    assert!(
        integrity["verdict"] == "intact" && integrity["lost"] == 1,
        "{integrity:#}"
    );
    let of_stdout = verify(&sandbox, "sidecar.out");
    assert!(
        of_stdout["lost"] == 0 && of_stdout["counts"]["skipped"] == 1,
        "{of_stdout:#}"
    );
}

#[test]
fn a_sink_that_refuses_everything_loses_nothing() {
    let sandbox = finished_journal(20);
    let is_mended = Arc::new(AtomicBool::new(false));
    let mended = Arc::clone(&is_mended);
    let receiver = Receiver::start(move |_, _| {
        refuse_if(!mended.load(Ordering::Relaxed), StatusCode::BAD_REQUEST)
    });
    let _sidecar = receiver.sidecar(&sandbox, "");
    until("it is reported", || {
        sandbox
            .read("audit/sinks.status")
            .contains("it answered 400")
    });
    is_mended.store(true, Ordering::Relaxed);
    until("every record has arrived", || receiver.count() == 20);
}

#[test]
fn a_dead_sink_loses_only_its_own_records_and_is_told_how_many_even_after_a_kill() {
    const FILLERS: usize = 1500;
    const FLAGS: &str = "--audit-cap 256Ki";
    let sandbox = Sandbox::new();
    let is_alive = Arc::new(AtomicBool::new(false));
    let alive = Arc::clone(&is_alive);
    let receiver = Receiver::start(move |_, _| {
        refuse_if(
            !alive.load(Ordering::Relaxed),
            StatusCode::SERVICE_UNAVAILABLE,
        )
    });
    let journal = begin(&sandbox, 256 << 10);
    let mut sidecar = receiver.sidecar(&sandbox, FLAGS);
    for number in 0..FILLERS {
        if number % 50 == 0 {
            until("there is room", || {
                journal.maintain().bytes_on_disk < 200 << 10
            });
        }
        assert!(journal.append(filler(number as u64)));
    }
    journal.finish();
    drop(journal);
    until("stdout has every record", || {
        count(&sandbox.read("sidecar.out")) == FILLERS
    });

    sidecar.kill();
    is_alive.store(true, Ordering::Relaxed);
    let mut sidecar = receiver.sidecar(&sandbox, FLAGS);
    until("the sink has caught up", || {
        receiver.taken.lock().contains(r#""type":"stop""#)
    });
    assert!(sidecar.terminate().success());

    assert_eq!(verify(&sandbox, "sidecar.out")["lost"], 0);
    let integrity = receiver.verify(&sandbox);
    let missing = (FILLERS - receiver.count()) as u64;
    assert!(
        missing > 0 && integrity["lost"].as_u64() > Some(missing),
        "{missing} {integrity:#}"
    );
    assert_eq!(integrity["verdict"], "intact", "{integrity:#}");
}

#[test]
fn a_bad_backend_or_a_login_page_costs_no_record() {
    type Answer = fn(usize) -> Option<Response>;
    let answers: [Answer; 3] = [
        |call| refuse_if(call % 2 == 0, StatusCode::BAD_REQUEST),
        |call| refuse_if(call % 5 < 3, StatusCode::BAD_REQUEST),
        |call| (call < 3).then(|| axum::response::Html("<html>Sign in</html>").into_response()),
    ];
    for answer in answers {
        let (sandbox, calls) = (finished_journal(4), Arc::new(AtomicUsize::new(0)));
        let receiver = Receiver::start(move |_, _| answer(calls.fetch_add(1, Ordering::Relaxed)));
        let _sidecar = receiver.sidecar(&sandbox, "");
        until("every record has arrived", || receiver.count() == 4);
        assert!(!sandbox.read("sidecar.out").contains("skipped"));
    }
}
