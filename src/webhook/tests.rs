//! The request path in process, beside an API server that accepts connections and never answers.

use std::time::Duration;

use serde_json::{Value, json};

use super::replica::attributions::Attributions;
use super::replica::write_notes::WriteNotes;
use super::*;
use crate::audit::journal::segment::Segment;
use crate::audit::record::Component;
use crate::cluster::Cluster;
use crate::decision::tests::Scene;
use crate::gitops::cache::dump::Dump;
use crate::k8s::api_resources::Catalog;
use crate::policy::file::LoadedPolicy;

struct Replica {
    webhook: Arc<Webhook>,
    folder: tempfile::TempDir,
    _api_server: std::net::TcpListener,
}

impl Replica {
    async fn start(scene: &Scene) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let api_server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let kubeconfig = folder.path().join("kubeconfig");
        let server = format!("http://{}", api_server.local_addr().unwrap());
        let config = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": server}}],
        });
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let cluster = Cluster::connect(Some(&kubeconfig), None).await.unwrap();

        let loaded = LoadedPolicy::parse(scene.policy).unwrap();
        let mut dump = Dump::new(loaded.settings.clone());
        dump.add(&json!(scene.cluster).to_string()).unwrap();
        dump.cache.catalog = Arc::new(Catalog::well_known());
        let tasks = Tasks::default();
        let journal =
            Arc::new(Journal::begin(folder.path(), 1 << 20, "", Component::Serve).unwrap());
        let webhook = Arc::new(Webhook {
            policy: PolicyFile::spawn(
                &tasks,
                None,
                loaded,
                Arc::default(),
                Some(Arc::clone(&journal)),
            ),
            reflector: Arc::new(Reflector::holding(dump.cache, cluster.clone())),
            lookups: LiveLookups::new(cluster.clone()),
            attributions: Attributions::spawn(&tasks, cluster.clone(), Arc::clone(&journal)),
            journal,
            metrics: Metrics::default(),
            body_limits: BodyLimits::default(),
            callers: Arc::default(),
            policy_map: None,
            write_notes: WriteNotes::spawn(&tasks, cluster.clone()),
            events: Events::spawn(&tasks, cluster),
            coalescer: Arc::default(),
            ring: Arc::default(),
            actor_hints: Arc::default(),
            controller: "controller".into(),
            leaving: CancellationToken::new(),
            tasks,
        });
        Self {
            webhook,
            folder,
            _api_server: api_server,
        }
    }

    async fn ask(&self, scene: &Scene, timeout: &str) -> Value {
        let uri = format!("/validate?timeout={timeout}").parse().unwrap();
        let answer = self.webhook.answer(&uri, body_of(scene).into()).await;
        response_in(&answer.map_err(|rejection| rejection.cause).unwrap())
    }

    /// The action, the reason and `late` of each decision in the journal.
    fn decisions(&self) -> Value {
        let folder = self.folder.path();
        let segments = Segment::list(folder).unwrap().into_iter();
        let text: String = segments
            .map(|segment| std::fs::read_to_string(segment.path(folder)).unwrap())
            .collect();
        text.lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|record| record["type"] == "decision")
            .map(|record| json!([record["action"], record["reason"], record["late"] == true]))
            .collect()
    }
}

fn body_of(scene: &Scene) -> String {
    json!({"request": scene.request}).to_string()
}

fn response_in(answer: &[u8]) -> Value {
    serde_json::from_slice::<Value>(answer).unwrap()["response"].take()
}

fn hand_edit() -> Scene {
    Scene::new("", "ConfigMap", &json!({}), &json!({"data": {"a": "b"}}))
}

#[tokio::test(flavor = "multi_thread")]
async fn look_ups_that_get_no_reply_end_at_their_deadline_and_name_no_manager() {
    let scene = hand_edit();
    let replica = Replica::start(&scene).await;
    let response = replica.ask(&scene, "30s").await;
    let message = response["status"]["message"].as_str().unwrap();
    assert!(
        message.contains("a GitOps manager that is not visible to you"),
        "{message}"
    );
    assert_eq!(replica.decisions(), json!([["deny", "managed", false]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_review_whose_caller_hangs_up_is_finished_and_recorded_as_late() {
    let scene = hand_edit();
    let replica = Replica::start(&scene).await;
    let impatient = tokio::time::timeout(Duration::from_millis(10), replica.ask(&scene, "30s"));
    assert!(impatient.await.is_err());
    let patience = Instant::now() + Duration::from_secs(30);
    while replica.decisions() == json!([]) && Instant::now() < patience {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(replica.decisions(), json!([["audit", "managed", true]]));
    assert_eq!(replica.webhook.metrics.late.get(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_after_the_calls_timeout_is_not_recorded_as_a_denial() {
    let scene = hand_edit();
    let replica = Replica::start(&scene).await;
    let uri = "/validate?timeout=3s".parse().unwrap();
    let began = Instant::now() - Duration::from_secs(3);
    let budget = TimeBudget::new(&uri, began, CancellationToken::new());
    let body = body_of(&scene);
    assert!(
        replica
            .webhook
            .review(body.as_bytes(), budget)
            .await
            .is_ok()
    );
    assert_eq!(replica.decisions(), json!([["audit", "managed", true]]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_panic_allows_the_write_and_records_that() {
    let scene = hand_edit();
    let replica = Replica::start(&scene).await;
    let webhook = &replica.webhook;
    let body = body_of(&scene);
    let request = Request::parse(body.as_bytes()).unwrap();
    let answer = webhook.allowing_on_panic(&request, &webhook.policy.current.load(), || {
        let _cache = webhook.reflector.cache();
        panic!("a bug")
    });
    assert_eq!(
        response_in(&answer.unwrap()),
        json!({"uid": "u", "allowed": true})
    );
    assert_eq!(replica.ask(&scene, "30s").await["allowed"], false);
    assert_eq!(
        replica.decisions(),
        json!([["audit", "error", false], ["deny", "managed", false]])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn while_the_slow_lane_is_full_only_slow_reviews_wait() {
    let blob = json!({"data": {"blob": "x".repeat(200_000)}});
    let large = Scene::new("", "ConfigMap", &blob, &json!({"data": {"a": "b"}}));
    let replica = Replica::start(&large).await;
    let limits = &replica.webhook.body_limits;
    let turns = [
        limits.turn_in_slow_lane(&[]).await,
        limits.turn_in_slow_lane(&[]).await,
    ];
    let small = hand_edit();
    let mut waiting = std::pin::pin!(replica.ask(&large, "30s"));
    tokio::select! {
        biased;
        _ = &mut waiting => panic!("it did not wait for a turn"),
        response = replica.ask(&small, "30s") => assert_eq!(response["allowed"], false),
    }
    drop(turns);
    assert_eq!(waiting.await["allowed"], false);
    assert_eq!(replica.decisions().as_array().unwrap().len(), 2);
}
