//! Posts each replica's status in one ConfigMap, so that `handsoff status` needs no route to the Pods.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::audit::journal::host_name;
use crate::cluster::{ApiError, Cluster, Patch, Query, built_in};
use crate::k8s::api_resources::{ApiKind, Scope};
use crate::k8s::json::{Document, Node};
use crate::runtime::health::ReplicaStatus;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(4);
/// A status that has not changed is posted again after this long.
const HEARTBEAT: Duration = Duration::from_secs(30);
const SILENT_AFTER: SignedDuration = SignedDuration::from_secs(100);
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_mins(10);

#[derive(Serialize, Deserialize)]
pub(crate) struct PostedStatus {
    pub time: Timestamp,
    /// That of its records, if the other replicas are to name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stream: Option<String>,
    #[serde(flatten)]
    pub status: ReplicaStatus,
}

impl PostedStatus {
    pub(crate) fn is_silent(&self) -> bool {
        Timestamp::now().duration_since(self.time) > SILENT_AFTER
    }
}

fn api() -> ApiKind {
    built_in("", "ConfigMap", Scope::Namespaced)
}

fn entries(map: Node<'_>) -> impl Iterator<Item = PostedStatus> {
    map.get("data")
        .fields()
        .filter_map(|(_, text)| serde_json::from_str(&text.text()).ok())
}

/// What the status ConfigMap holds.
#[derive(Default)]
pub(crate) struct PostedStatuses {
    pub replicas: Vec<PostedStatus>,
    /// The rest is what the chart says in annotations.
    pub wanted_replicas: Option<usize>,
    /// The StatefulSet that the wanted replicas belong to, or nothing.
    pub stateful_set: String,
    /// The name of the controller's Deployment and Lease, or nothing if it is switched off.
    pub controller: String,
    /// Whether the records are kept nowhere but in the Pods.
    pub is_history_fleeting: bool,
}

/// Returns `None` if there is no installation in `namespace`.
pub(crate) async fn read_board(
    cluster: &Cluster,
    namespace: &str,
) -> Result<Option<PostedStatuses>, ApiError> {
    let query = Query {
        namespace,
        labels: Some("app.kubernetes.io/name=handsoff,app.kubernetes.io/component=status"),
        ..Query::default()
    };
    let mut found: Option<PostedStatuses> = None;
    let add = |map: Node<'_>| {
        let annotation = |key| map.at("metadata.annotations").get(key).to_text();
        let board = found.get_or_insert_default();
        board.replicas.extend(entries(map));
        board.wanted_replicas = annotation("handsoff.dev/replicas").parse().ok();
        board.stateful_set = annotation("handsoff.dev/stateful-set");
        board.controller = annotation("handsoff.dev/controller");
        board.is_history_fleeting = annotation("handsoff.dev/history") == "pods";
    };
    cluster.list(&api(), query, add).await?;
    Ok(found)
}

#[derive(Clone)]
pub(crate) struct StatusMap {
    pub cluster: Cluster,
    pub namespace: String,
    pub name: String,
}

impl StatusMap {
    pub(crate) async fn keep_posted(
        self,
        stream: Option<String>,
        status: impl Fn() -> ReplicaStatus,
    ) {
        let mut last: Option<(ReplicaStatus, Instant)> = None;
        loop {
            let status = status();
            if last
                .as_ref()
                .is_none_or(|(posted, at)| *posted != status || at.elapsed() >= HEARTBEAT)
            {
                let text = json!(PostedStatus {
                    time: Timestamp::now(),
                    stream: stream.clone(),
                    status: status.clone()
                })
                .to_string();
                if let Err(error) = self.post(Some(text)).await {
                    tracing::warn!("the status could not be posted: {error}");
                    tokio::time::sleep(RETRY_DELAY).await;
                    continue;
                }
                last = Some((status, Instant::now()));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// It is read with an empty patch, which is all that a replica may do to it.
    pub(super) async fn read(&self) -> Result<Vec<PostedStatus>, ApiError> {
        Ok(entries(self.patch_entries(BTreeMap::new()).await?.root()).collect())
    }

    /// Sets this replica's entry or removes it, and clears away those of replicas that died long ago.
    pub(crate) async fn post(&self, entry: Option<String>) -> Result<(), ApiError> {
        let map = self
            .patch_entries(BTreeMap::from([(host_name(), entry)]))
            .await?;
        let removals: BTreeMap<_, _> = entries(map.root())
            .filter(|posted| Timestamp::now().duration_since(posted.time) > FORGOTTEN_AFTER)
            .map(|posted| (posted.status.replica, None))
            .collect();
        if !removals.is_empty() {
            self.patch_entries(removals).await?;
        }
        Ok(())
    }

    /// Sets the given entries, removes those that are `None`, and returns the whole ConfigMap.
    async fn patch_entries(
        &self,
        entries: BTreeMap<String, Option<String>>,
    ) -> Result<Document<'static>, ApiError> {
        // A typed `ConfigMap` cannot hold the nulls that remove entries.
        let patch = Patch::Merge(json!({"data": entries}));
        self.cluster
            .patch(&api(), &self.namespace, &self.name, &patch)
            .await
    }
}
