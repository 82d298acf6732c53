//! Opens an unlock, or asks for one.

use anyhow::{bail, ensure};
use serde_json::{Value, json};

use crate::api::unlock::{PAUSE_VERB, Resource, Spec, UNLOCK};
use crate::cluster::own_resources::api;
use crate::cluster::{ApiError, Cluster};
use crate::k8s::json::Document;
use crate::policy::NEEDS_APPROVAL;

/// The chart's admission policy refuses a pause with these words.
const NO_CONTROLLER: &str = "the controller is switched off";

/// Creates an unlock, or a request where the unlock needs approval. Most people may not read the policy, so a dry run tells.
pub(crate) async fn create(
    cluster: &Cluster,
    namespace: &str,
    mut spec: Spec,
) -> anyhow::Result<(Resource, Document<'static>)> {
    if spec.pause == Some(true) && !namespace.is_empty() {
        let everywhere = UNLOCK.named("", "");
        spec.pause_beyond_namespace = cluster
            .may_i(PAUSE_VERB, "unlocks", &everywhere)
            .await
            .ok()
            .filter(|may| *may);
    }

    let tried = cluster
        .dry_run_create(
            &api(Resource::Unlock, namespace),
            namespace,
            manifest(namespace, &spec)?,
        )
        .await;
    let refusal = tried
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default();
    if refusal.contains(NO_CONTROLLER) {
        (spec.pause, spec.pause_beyond_namespace, spec.baseline) = (None, None, None);
    }
    let resource = if refusal.contains(NEEDS_APPROVAL) {
        Resource::Request
    } else {
        Resource::Unlock
    };
    Ok((resource, submit(cluster, resource, namespace, spec).await?))
}

fn manifest(namespace: &str, spec: &Spec) -> anyhow::Result<Value> {
    let target = spec.terms(namespace)?.0.to_string();
    Ok(json!({"metadata": {"generateName": "unlock-"}, "spec": spec, "status": {"target": target}}))
}

pub(crate) async fn submit(
    cluster: &Cluster,
    resource: Resource,
    namespace: &str,
    mut spec: Spec,
) -> anyhow::Result<Document<'static>> {
    if resource == Resource::Request {
        spec.granted_by =
            Some(cluster.who_am_i().await?.username).filter(|caller| *caller != spec.user);
    }
    match cluster
        .create(
            &api(resource, namespace),
            namespace,
            manifest(namespace, &spec)?,
        )
        .await
    {
        Err(ApiError::Forbidden(message)) if message.contains("cannot create") => {
            bail!(
                "{message}\nThe chart's ClusterRole handsoff-unlocker gives that right; ask whoever runs handsoff."
            )
        }
        result => {
            let is_missing =
                matches!(result, Err(ApiError::NotFound(_))) && resource == Resource::Request;
            ensure!(
                !is_missing,
                "it needs approval, but this cluster has no UnlockRequest resource; apply the chart's CRDs"
            );
            Ok(result?)
        }
    }
}
