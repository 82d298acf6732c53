//! The reflector against an API server that fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Reflector;
use crate::audit::journal::Journal;
use crate::audit::record::Component;
use crate::cluster::Cluster;
use crate::cluster::fake::applications::{
    APPLICATIONS, application, healthy, pages_asked, short_grace, short_watches, watches_asked,
};
use crate::cluster::fake::{FakeServer, Reply, until};
use crate::cluster::transport::Timing;
use crate::policy::file::LoadedPolicy;
use crate::runtime::health::{Condition, Health};
use crate::runtime::tasks::Tasks;

const WATCH: &str = "watch/Application";

struct Replica {
    reflector: Arc<Reflector>,
    health: Arc<Health>,
    folder: tempfile::TempDir,
}

impl Replica {
    fn start(cluster: Cluster) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::begin(folder.path(), 1 << 20, "test", Component::Serve).unwrap();
        let settings = LoadedPolicy::initial(None).unwrap().settings;
        let health = Arc::new(Health::default());
        let reflector = Reflector::spawn(
            &Tasks::default(),
            cluster,
            tokio::sync::watch::channel(settings).1,
            Arc::clone(&health),
            Some(Arc::new(journal)),
        );
        Self {
            reflector,
            health,
            folder,
        }
    }

    fn is_ready(&self) -> bool {
        self.health.awaited().is_empty()
    }

    fn is_down(&self, name: &str) -> bool {
        let mut components = self.health.components().into_iter();
        components.any(|component| component.name == name && component.state == Condition::Down)
    }

    fn managers(&self) -> usize {
        self.reflector.cache().index.managers().count()
    }

    /// The phase of each `blind` record.
    fn blindness(&self) -> Vec<String> {
        let files = walkdir::WalkDir::new(self.folder.path()).sort_by_file_name();
        let text: String = files
            .into_iter()
            .filter_map(|entry| std::fs::read_to_string(entry.unwrap().path()).ok())
            .collect();
        text.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|record| record["type"] == "blind")
            .map(|record| record["phase"].as_str().unwrap().into())
            .collect()
    }
}

/// A server that refuses the second page of Applications with the code in the returned cell, unless that is 0.
async fn refusing_second_page(code: u16) -> (FakeServer, Arc<AtomicU16>) {
    let cell = Arc::new(AtomicU16::new(code));
    let shared = Arc::clone(&cell);
    let server = FakeServer::start(move |call| match shared.load(Ordering::Relaxed) {
        code if code != 0 && call.number("continue") > 0 => Reply::Refusal(code, None),
        _ => healthy(call, 60),
    })
    .await;
    (server, cell)
}

#[tokio::test]
async fn a_failed_page_is_asked_for_again_and_the_replica_turns_ready_with_every_manager() {
    let mut faults = vec![
        (200, Reply::HangUp),
        (100, Reply::Refusal(503, None)),
        (50, Reply::Refusal(429, Some(1))),
    ];
    let server = FakeServer::start(move |call| {
        let fault = faults.pop_if(|(start, _)| *start == call.number("continue"));
        fault.map_or_else(|| healthy(call, 230), |(_, reply)| reply)
    })
    .await;
    let began = Instant::now();
    let replica = Replica::start(server.cluster(Timing::default()));
    until("it is ready", || replica.is_ready()).await;
    assert_eq!(replica.managers(), 230);
    assert_eq!(pages_asked(&server), [0, 50, 50, 100, 100, 150, 200, 200]);
    assert!(began.elapsed() >= Duration::from_millis(1500));
    assert_eq!(replica.blindness(), [""; 0]);
}

#[tokio::test]
async fn a_throttled_watch_resumes_without_a_list_or_a_blind_record() {
    let status = json!({"code": 429, "message": "storage is (re)initializing"});
    let mut replies = vec![
        Reply::Events(vec![json!({"type": "ADDED", "object": application(7)})]),
        Reply::Events(vec![json!({"type": "ERROR", "object": status})]),
        Reply::Refusal(429, None),
    ];
    let server = FakeServer::start(move |call| {
        let reply = replies.pop_if(|_| call.path() == APPLICATIONS && call.is_watch());
        reply.unwrap_or_else(|| healthy(call, 1))
    })
    .await;
    let replica = Replica::start(server.cluster(Timing::default()));
    until("the event has arrived", || replica.managers() == 2).await;
    assert_eq!(watches_asked(&server).len(), 3);
    assert_eq!(pages_asked(&server), [0]);
    assert_eq!(replica.blindness(), [""; 0]);
}

#[tokio::test]
async fn an_error_that_is_slow_to_pass_is_reported_and_keeps_the_replica_unready() {
    for code in [429, 500] {
        let (server, refusal) = refusing_second_page(code).await;
        let replica = Replica::start(server.cluster(short_grace()));
        until("the watch is down", || replica.is_down(WATCH)).await;
        assert_eq!(replica.health.awaited(), [WATCH]);
        assert_eq!(replica.blindness(), ["begin"]);
        refusal.store(0, Ordering::Relaxed);
        until("it is ready", || replica.is_ready()).await;
        assert_eq!(replica.managers(), 60);
        assert_eq!(replica.blindness(), ["begin", "end"]);
        assert!(!pages_asked(&server)[1..].contains(&0));
    }
}

#[tokio::test]
async fn a_lasting_error_lets_the_replica_turn_ready_with_a_gap() {
    let out_of_patience = Timing {
        first_list: Duration::from_millis(500),
        ..short_grace()
    };
    for (code, timing) in [(403, Timing::default()), (500, out_of_patience)] {
        let (server, _) = refusing_second_page(code).await;
        let replica = Replica::start(server.cluster(timing));
        until("it is ready", || replica.is_ready()).await;
        assert!(replica.is_down(WATCH));
        assert_eq!(replica.reflector.cache().index.gaps().count(), 1);
        assert_eq!(replica.blindness(), ["begin"]);
    }
}

#[tokio::test]
async fn discovery_that_fails_from_the_start_shows_in_health_and_in_the_stream() {
    let is_mended = Arc::new(AtomicBool::new(false));
    let shared = Arc::clone(&is_mended);
    let server = FakeServer::start(move |call| {
        if shared.load(Ordering::Relaxed) {
            healthy(call, 1)
        } else {
            Reply::HangUp
        }
    })
    .await;
    let replica = Replica::start(server.cluster(short_grace()));
    until("it is recorded", || replica.blindness() == ["begin"]).await;
    assert!(replica.is_down("discovery") && !replica.is_ready());
    is_mended.store(true, Ordering::Relaxed);
    until("it is ready", || replica.is_ready()).await;
    assert_eq!(replica.blindness(), ["begin", "end"]);
}

#[tokio::test]
async fn a_silent_watch_resumes_on_a_new_connection_and_not_on_an_idle_one() {
    let has_changed = Arc::new(AtomicBool::new(false));
    let shared = Arc::clone(&has_changed);
    let server = FakeServer::start(move |call| {
        if call.path() == APPLICATIONS && call.is_watch() && shared.load(Ordering::Relaxed) {
            return Reply::Events(vec![json!({"type": "ADDED", "object": application(7)})]);
        }
        healthy(call, 1)
    })
    .await;
    let cluster = server.cluster(short_watches());
    let replica = Replica::start(cluster.clone());
    until("it watches", || !watches_asked(&server).is_empty()).await;
    // These leave idle connections in the pool.
    futures::future::join_all((0..8).map(|_| cluster.discover())).await;
    server.silence_open_connections();
    has_changed.store(true, Ordering::Relaxed);
    until("the change has arrived", || replica.managers() == 2).await;
    assert_eq!(pages_asked(&server), [0]);
}

#[tokio::test]
async fn a_quiet_watch_goes_on_from_its_bookmark_without_a_list() {
    let server = FakeServer::start(|call| {
        if call.is_watch() {
            let version = (call.number("resourceVersion") + 1).to_string();
            let object = json!({"metadata": {"resourceVersion": version}});
            return Reply::Events(vec![json!({"type": "BOOKMARK", "object": object})]);
        }
        healthy(call, 1)
    })
    .await;
    let replica = Replica::start(server.cluster(short_watches()));
    until("it has watched three times", || {
        watches_asked(&server).len() >= 3
    })
    .await;
    let watches = watches_asked(&server);
    let versions: Vec<_> = watches
        .iter()
        .map(|call| call.number("resourceVersion"))
        .collect();
    assert_eq!(versions[..3], [1, 2, 3]);
    assert_eq!(pages_asked(&server), [0]);
    assert_eq!((replica.managers(), replica.blindness().len()), (1, 0));
}

#[tokio::test]
async fn a_list_whose_place_has_expired_begins_again() {
    let mut expired = Some(Reply::Refusal(410, None));
    let server = FakeServer::start(move |call| {
        let reply = expired.take_if(|_| call.number("continue") > 0);
        reply.unwrap_or_else(|| healthy(call, 60))
    })
    .await;
    let replica = Replica::start(server.cluster(Timing::default()));
    until("it is ready", || replica.is_ready()).await;
    assert_eq!(pages_asked(&server), [0, 50, 0, 50]);
    assert_eq!((replica.managers(), replica.blindness().len()), (60, 0));
}
