//! Creates a Kubernetes Event on the object for a warning or denial, so that `kubectl describe` shows it.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use moka::sync::Cache;
use tokio::sync::mpsc;

use crate::audit::record::DecisionRecord;
use crate::cluster::Cluster;
use crate::k8s::object::{ObjectRef, api_version};
use crate::policy::Verdict;
use crate::runtime::tasks::Tasks;
use crate::text::word;

/// An object gets at most one Event for each action in this time.
const MIN_INTERVAL_PER_OBJECT: Duration = Duration::from_mins(5);
const PAUSE_BETWEEN_EVENTS: Duration = Duration::from_millis(200);
const MAX_QUEUED: usize = 64;

#[derive(Clone)]
pub(crate) struct Events {
    recent: Cache<(ObjectRef, Verdict), ()>,
    queue: mpsc::Sender<Event>,
}

impl Events {
    pub(crate) fn spawn(tasks: &Tasks, cluster: Cluster) -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        tasks.spawn("events", create_queued(cluster, queued));
        Self {
            recent: Cache::builder()
                .time_to_live(MIN_INTERVAL_PER_OBJECT)
                .max_capacity(4096)
                .build(),
            queue,
        }
    }

    /// Queues an Event for a warning or denial. Past the rate limits it is dropped, since the journal has the record.
    pub(crate) fn announce(&self, record: &DecisionRecord, id: &str) {
        let key = (record.object.reference.clone(), record.action);
        if record.action < Verdict::Warn || self.recent.contains_key(&key) {
            return;
        }
        let Ok(slot) = self.queue.try_reserve() else {
            return;
        };
        self.recent.insert(key, ());
        slot.send(event_for(record, id));
    }
}

async fn create_queued(cluster: Cluster, mut queued: mpsc::Receiver<Event>) {
    while let Some(event) = queued.recv().await {
        if let Err(error) = cluster.create_typed(&event).await {
            tracing::debug!("an Event could not be created: {error}");
        }
        tokio::time::sleep(PAUSE_BETWEEN_EVENTS).await;
    }
}

/// The Event names no manager, because somebody who may read Events may not be allowed to read the manager.
fn event_for(record: &DecisionRecord, id: &str) -> Event {
    let object = &record.object.reference;
    let (reason, outcome) = if record.action == Verdict::Deny {
        ("HandEditDenied", "denied")
    } else {
        ("HandEditWarned", "allowed with a warning")
    };
    // Kubernetes keeps the Events of cluster-scoped objects in the default namespace.
    let namespace = if object.namespace.is_empty() {
        "default"
    } else {
        &object.namespace
    };
    let now = Time(jiff::Timestamp::now());
    Event {
        metadata: ObjectMeta {
            name: Some(format!("handsoff.{id}")),
            namespace: Some(namespace.into()),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some(api_version(&object.group, &record.request.version)),
            kind: Some(object.kind.clone()),
            namespace: Some(object.namespace.clone()),
            name: Some(object.name.clone()),
            uid: Some(record.object.uid.clone()),
            ..ObjectReference::default()
        },
        type_: Some("Warning".into()),
        reason: Some(reason.into()),
        source: Some(EventSource {
            component: Some("handsoff".into()),
            host: None,
        }),
        message: Some(format!(
            "{} by {} was {outcome} (reason {}, record {id})",
            word(record.request.operation),
            record.actor.username,
            word(record.reason)
        )),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        count: Some(1),
        ..Event::default()
    }
}
