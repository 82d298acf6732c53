//! Keeps one Event on each manager that has hand edits, which is where Argo CD's UI shows it.

use jiff::Timestamp;
use serde_json::json;

use super::ledger::Ledger;
use crate::cluster::{ApiError, Patch, built_in};
use crate::git::cluster_reader::ClusterReader;
use crate::k8s::api_resources::{ApiKind, Scope};
use crate::k8s::json::hash::sha256;
use crate::k8s::object::ObjectRef;
use crate::text::{printable, shortened};

const MAX_MESSAGE_BYTES: usize = 1024;

fn events() -> ApiKind {
    built_in("", "Event", Scope::Namespaced)
}

fn event_of(manager: &ObjectRef) -> ObjectRef {
    let name = format!(
        "handsoff-drift.{:.16}",
        sha256(manager.to_string().as_bytes())
    );
    ObjectRef::new("", "Event", &manager.namespace, &name)
}

/// Each pass writes the Events again, which keeps them from expiring. It goes on after an error, and returns the last.
pub(super) fn publish(reader: &ClusterReader, ledger: &mut Ledger) -> anyhow::Result<()> {
    let mut summaries = ledger.summaries();
    summaries.retain(|manager, _| manager.hub.is_empty() && !manager.namespace.is_empty());
    ledger.announced.extend(summaries.keys().cloned());
    let mut failure = None;
    ledger.announced.retain(|manager| {
        let outcome = match summaries.get(manager) {
            Some((since, text)) => reader
                .runtime
                .block_on(write(reader, manager, *since, text)),
            None => reader.runtime.block_on(delete(reader, manager)),
        };
        match outcome {
            Ok(()) | Err(ApiError::NotFound(_)) => summaries.contains_key(manager),
            Err(error) => {
                failure = Some(error);
                true
            }
        }
    });
    failure.map_or(Ok(()), |error| Err(error.into()))
}

async fn write(
    reader: &ClusterReader,
    manager: &ObjectRef,
    since: Timestamp,
    text: &str,
) -> Result<(), ApiError> {
    let mut about =
        json!({"kind": manager.kind, "namespace": manager.namespace, "name": manager.name});
    // A plain Helm release is no object.
    if let Some(api) = reader.cache().catalog.find(&manager.group, &manager.kind) {
        let live = reader
            .cluster
            .get_metadata(api, &manager.namespace, &manager.name)
            .await?;
        about["apiVersion"] = api.api_version().into();
        about["uid"] = live.root().at("metadata.uid").to_text().into();
    }
    let own = event_of(manager);
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": own.name},
        "involvedObject": about,
        "type": "Warning",
        "reason": "HandEditsStand",
        "source": {"component": "handsoff-monitor"},
        "message": shortened(&printable(text), MAX_MESSAGE_BYTES),
        "firstTimestamp": format!("{since:.0}"),
        "lastTimestamp": format!("{:.0}", Timestamp::now()),
        "count": 1,
    });
    reader
        .cluster
        .patch(&events(), &own.namespace, &own.name, &Patch::Apply(event))
        .await
        .map(drop)
}

async fn delete(reader: &ClusterReader, manager: &ObjectRef) -> Result<(), ApiError> {
    let own = event_of(manager);
    let live = reader
        .cluster
        .get_metadata(&events(), &own.namespace, &own.name)
        .await?;
    reader
        .cluster
        .delete(&events(), &own, &live.root().at("metadata.uid").text())
        .await
}
