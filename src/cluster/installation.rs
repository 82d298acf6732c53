//! Finds handsoff's own installation, and its policy.

use std::path::Path;

use anyhow::Context;

use super::{Cluster, Query, built_in};
use crate::k8s::api_resources::{ApiKind, Scope};
use crate::k8s::json::Node;
use crate::policy::file::LoadedPolicy;

pub(crate) const DEFAULT_NAMESPACE: &str = "handsoff";

const POLICY_LABELS: &str = "app.kubernetes.io/name=handsoff,app.kubernetes.io/component=policy";

pub(crate) fn webhook_configurations() -> ApiKind {
    built_in(
        "admissionregistration.k8s.io",
        "ValidatingWebhookConfiguration",
        Scope::Cluster,
    )
}

/// Returns the namespace of the Service that the webhook configuration calls, if the caller may read the configuration
/// and there is exactly one installation.
pub(crate) async fn installed_namespace(cluster: &Cluster) -> Option<String> {
    let query = Query {
        labels: Some("app.kubernetes.io/name=handsoff"),
        ..Query::default()
    };
    let mut namespaces = Vec::new();
    let collect = |configuration: Node<'_>| {
        if let Some(webhook) = configuration.get("webhooks").items().next() {
            namespaces.push(webhook.at("clientConfig.service.namespace").to_text());
        }
    };
    cluster
        .list(&webhook_configurations(), query, collect)
        .await
        .ok()?;
    match namespaces.as_slice() {
        [only] if !only.is_empty() => Some(only.clone()),
        _ => None,
    }
}

/// The policy in the installation's ConfigMap, if it can be read and parsed.
pub(crate) async fn installed_policy(cluster: &Cluster) -> Option<LoadedPolicy> {
    // Anybody can put these labels on a ConfigMap of their own, so only the installation's
    // namespace is searched.
    let namespace = installed_namespace(cluster)
        .await
        .unwrap_or_else(|| DEFAULT_NAMESPACE.into());
    let query = Query {
        namespace: &namespace,
        labels: Some(POLICY_LABELS),
        ..Query::default()
    };
    let mut installed = None;
    let parse = |map: Node<'_>| {
        installed = LoadedPolicy::parse(&map.get("data").get("policy.yaml").text()).ok();
    };
    // An error is ignored: most people may not read the policy, and the commands work without it.
    let config_maps = built_in("", "ConfigMap", Scope::Namespaced);
    let _ = cluster.list(&config_maps, query, parse).await;
    installed
}

/// The policy in the file that `--policy` names, or else the one installed in `cluster`, if that can be read.
pub(crate) async fn load_policy(
    file: Option<&Path>,
    cluster: Option<&Cluster>,
) -> anyhow::Result<Option<LoadedPolicy>> {
    match (file, cluster) {
        (Some(file), _) => LoadedPolicy::initial(Some(file))
            .map(Some)
            .with_context(|| format!("--policy {}", file.display())),
        (None, Some(cluster)) => Ok(installed_policy(cluster).await),
        (None, None) => Ok(None),
    }
}
