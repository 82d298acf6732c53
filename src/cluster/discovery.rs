//! Which kinds the API server serves.

use hyper::header::ACCEPT;
use kube::core::discovery::v2::{
    ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscovery, APIGroupDiscoveryList, APIResourceDiscovery,
};

use super::transport::Setback;
use super::{ApiError, Cluster, not_json};
use crate::k8s::api_resources::{ApiKind, Catalog, Scope};

impl Cluster {
    /// This does not use `kube::Discovery`, which cannot say that a group's answer is stale.
    pub(crate) async fn discover(&self) -> Result<Catalog, ApiError> {
        self.read_catalog().await.map_err(|setback| setback.error)
    }

    pub(crate) async fn read_catalog(&self) -> Result<Catalog, Setback> {
        let (core, named) = tokio::try_join!(self.groups_at("/api"), self.groups_at("/apis"))?;
        let mut catalog = Catalog::default();
        for group in core.items.into_iter().chain(named.items) {
            add_group(&mut catalog, group);
        }
        if catalog.kinds.is_empty() {
            return Err(ApiError::Refused(
                406,
                "it has no aggregated discovery, which needs Kubernetes 1.30".into(),
            )
            .into());
        }
        Ok(catalog)
    }

    async fn groups_at(&self, path: &str) -> Result<APIGroupDiscoveryList, Setback> {
        let request = hyper::Request::get(path)
            .header(ACCEPT, ACCEPT_AGGREGATED_DISCOVERY_V2)
            .body(Vec::new())
            .map_err(kube::core::request::Error::BuildRequest);
        let text = self.transport.send_patiently(request?).await?;
        Ok(serde_json::from_str(&text).map_err(|_| not_json())?)
    }
}

fn add_group(catalog: &mut Catalog, discovery: APIGroupDiscovery) {
    let group = discovery
        .metadata
        .and_then(|metadata| metadata.name)
        .unwrap_or_default();
    let is_stale = discovery
        .versions
        .iter()
        .any(|version| version.freshness.as_deref() == Some("Stale"));
    if is_stale {
        catalog.partial_groups.push(group.clone());
    }
    // Versions come in order of preference. Each kind is taken from the first version that has it.
    let mut kinds: Vec<ApiKind> = Vec::new();
    for version in discovery.versions {
        let name = version.version.unwrap_or_default();
        for resource in version.resources {
            if let Some(api) = api_kind(&group, &name, resource)
                && kinds.iter().all(|known| known.plural != api.plural)
            {
                kinds.push(api);
            }
        }
    }
    catalog.kinds.append(&mut kinds);
}

fn api_kind(group: &str, version: &str, resource: APIResourceDiscovery) -> Option<ApiKind> {
    Some(ApiKind {
        group: group.into(),
        version: version.into(),
        kind: resource
            .response_kind?
            .kind
            .filter(|kind| !kind.is_empty())?,
        plural: resource.resource?,
        short_names: resource.short_names,
        scope: if resource.scope.as_deref() == Some("Namespaced") {
            Scope::Namespaced
        } else {
            Scope::Cluster
        },
        listable: resource.verbs.iter().any(|verb| verb == "list"),
    })
}
