//! Visits the metadata of every object, in one namespace or in the whole cluster, a page at a time.

use std::collections::{BTreeMap, VecDeque};

use super::{ApiError, Cluster, Pages, Query};
use crate::k8s::api_resources::{ApiKind, Catalog, Scope};
use crate::k8s::json::{Document, Node};
use crate::k8s::object::{NAMESPACE, ObjectRef};

pub(crate) struct ClusterWalk<'a> {
    cluster: &'a Cluster,
    query: Query<'a>,
    /// The first is being listed.
    kinds: VecDeque<ApiKind>,
    pages: Option<Pages<'a>>,
    /// What could not be read, with the cause.
    pub gaps: BTreeMap<String, String>,
}

pub(crate) struct Page {
    pub api: ApiKind,
    list: Document<'static>,
}

impl Page {
    /// Each object with its metadata.
    pub(crate) fn objects(&self) -> impl Iterator<Item = (ObjectRef, Node<'_>)> {
        self.list.root().get("items").items().map(|item| {
            let metadata = item.get("metadata");
            let [namespace, name] = ["namespace", "name"].map(|field| metadata.get(field).text());
            (
                ObjectRef::new(&self.api.group, &self.api.kind, &namespace, &name),
                metadata,
            )
        })
    }
}

impl<'a> ClusterWalk<'a> {
    /// Without a namespace, it visits all of them and the cluster-scoped objects.
    pub(crate) async fn begin(
        cluster: &'a Cluster,
        catalog: &Catalog,
        namespace: Option<&'a str>,
    ) -> anyhow::Result<Self> {
        if let Some(namespace) = namespace {
            check_namespace_exists(cluster, catalog, namespace).await?;
        }
        let is_in_scope = |api: &&ApiKind| {
            is_worth_scanning(api) && (namespace.is_none() || api.scope == Scope::Namespaced)
        };
        let partial = catalog.partial_groups.iter();
        Ok(Self {
            cluster,
            query: Query {
                namespace: namespace.unwrap_or_default(),
                metadata_only: true,
                ..Query::default()
            },
            kinds: catalog.kinds.iter().filter(is_in_scope).cloned().collect(),
            pages: None,
            gaps: partial
                .map(|group| (group.clone(), "discovery-partial".into()))
                .collect(),
        })
    }

    pub(crate) fn kinds_left(&self) -> usize {
        self.kinds.len()
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Page>, ApiError> {
        while let Some(api) = self.kinds.front().cloned() {
            let pages = self
                .pages
                .get_or_insert_with(|| self.cluster.pages(&api, self.query));
            match pages.next().await {
                Ok(Some(list)) => return Ok(Some(Page { api, list })),
                Ok(None) | Err(ApiError::NotFound(_)) => {}
                Err(error) => self.note_gap(&api, error).await?,
            }
            self.pages = None;
            self.kinds.pop_front();
        }
        Ok(None)
    }

    /// Notes that objects of a kind could not be read. The walk goes on, unless the whole cluster has become unreachable.
    pub(crate) async fn note_gap(
        &mut self,
        api: &ApiKind,
        error: ApiError,
    ) -> Result<(), ApiError> {
        let cause = match error {
            ApiError::Unreachable(_) if self.cluster.who_am_i().await.is_err() => {
                return Err(error);
            }
            ApiError::Forbidden(_) => "forbidden".into(),
            error => error.to_string(),
        };
        self.gaps.insert(api.resource_name(), cause);
        Ok(())
    }
}

/// Only "not found" is an error, because a user may scan a namespace without the right to get it.
async fn check_namespace_exists(
    cluster: &Cluster,
    catalog: &Catalog,
    name: &str,
) -> anyhow::Result<()> {
    if let Some(api) = catalog.get(NAMESPACE)
        && let Err(ApiError::NotFound(_)) = cluster.get_metadata(api, "", name).await
    {
        anyhow::bail!("Namespace {name} not found");
    }
    Ok(())
}

/// Events and metrics are skipped, because they are short-lived and never declared in Git.
fn is_worth_scanning(api: &ApiKind) -> bool {
    let is_short_lived = matches!(
        (&*api.group, &*api.kind),
        ("" | "events.k8s.io", "Event") | ("", "ComponentStatus")
    );
    api.listable && !is_short_lived && !api.group.ends_with("metrics.k8s.io")
}
