//! Opens an unlock, or asks for one.

use anyhow::{bail, ensure};
use serde_json::json;

use crate::api::unlock::{Resource, Spec};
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
    let target = spec.terms(namespace)?.0.to_string();
    let manifest = |spec: &Spec| json!({"metadata": {"generateName": "unlock-"}, "spec": spec, "status": {"target": target}});
    let tried = cluster
        .dry_run_create(
            &api(Resource::Unlock, namespace),
            namespace,
            manifest(&spec),
        )
        .await;
    let refusal = tried
        .err()
        .map(|error| error.to_string())
        .unwrap_or_default();
    if refusal.contains(NO_CONTROLLER) {
        (spec.pause, spec.baseline) = (None, None);
    }
    let mut resource = Resource::Unlock;
    if refusal.contains(NEEDS_APPROVAL) {
        resource = Resource::Request;
        spec.granted_by =
            Some(cluster.who_am_i().await?.username).filter(|caller| *caller != spec.user);
    }
    match cluster
        .create(&api(resource, namespace), namespace, manifest(&spec))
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
            Ok((resource, result?))
        }
    }
}
