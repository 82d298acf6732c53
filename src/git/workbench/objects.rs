//! What rendering a checkout needs from the cluster.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::snapshot::Snapshot;
use crate::git::checkout::Objects;
use crate::git::live_edits::Finder;
use crate::gitops::cache::Cache;
use crate::gitops::{Fact, Manager, Place, Repository, paths};
use crate::k8s::object::ObjectRef;

pub(crate) struct LiveObjects<'a> {
    pub(super) runtime: &'a tokio::runtime::Handle,
    pub(super) cluster: &'a Cluster,
    pub(super) snapshot: &'a Snapshot,
    pub(super) finder: &'a Finder,
    pub(super) helm_flags: OnceCell<Vec<String>>,
}

/// A chart's folder is left out for a release with a values file, because those share it rightly.
fn repositories_of(manager: &Manager, cache: &Cache) -> Vec<Repository> {
    let places = match &manager.profile.chart_values {
        Some(values) => &values.places[..],
        None => std::slice::from_ref(&manager.profile.place),
    };
    let of_place = |place: &Place| match place {
        Place::Repositories(all)
        | Place::Values {
            repositories: all, ..
        } => all.clone(),
        Place::Source { source, path } => {
            let (origin, folder) = cache.origin_of(source);
            match cache.fact(&origin) {
                Some(Fact::Source(repository)) => {
                    vec![repository.under(&format!("{folder}/{path}"))]
                }
                _ => Vec::new(),
            }
        }
        Place::Unknown => Vec::new(),
    };
    places.iter().flat_map(of_place).collect()
}

impl Objects for LiveObjects<'_> {
    fn get(&self, object: &ObjectRef) -> Option<Value> {
        let document = self
            .runtime
            .block_on(self.finder.fetch(self.snapshot, object))
            .ok()?;
        document.root().to_value()
    }

    fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String) {
        self.snapshot.cache.origin_of(source)
    }

    fn definer_of(&self, manager: &ObjectRef) -> Option<ObjectRef> {
        let mut listers = self
            .snapshot
            .cache
            .index
            .recorders(manager)
            .map(|(lister, _)| &lister.reference);
        listers.find(|lister| *lister != manager).cloned()
    }

    fn paths_of_others(&self, manager: &ObjectRef, is_here: &dyn Fn(&str) -> bool) -> Vec<String> {
        let cache = &self.snapshot.cache;
        let own = cache
            .index
            .get(manager)
            .map(|own| repositories_of(own, cache))
            .unwrap_or_default();
        // Another branch of the repository has other files.
        let is_shared = |other: &Repository| {
            let is_same_source =
                |own: &Repository| own.url() == other.url() || is_here(other.url());
            own.iter().any(|own| {
                is_same_source(own)
                    && (own.revision == other.revision
                        || [&own.revision, &other.revision]
                            .iter()
                            .any(|it| *it == "HEAD"))
            })
        };
        let others = cache
            .index
            .managers()
            .filter(|other| other.reference != *manager);
        let repositories = others
            .flat_map(|other| repositories_of(other, cache))
            .filter(is_shared);
        repositories
            .filter_map(|repository| paths::join("", &repository.path))
            .collect()
    }

    fn helm_flags(&self) -> &[String] {
        self.helm_flags.get_or_init(|| {
            let kinds = self.snapshot.cache.catalog.kinds.iter();
            let served: BTreeSet<_> = kinds
                .flat_map(|api| {
                    [
                        api.api_version(),
                        format!("{}/{}", api.api_version(), api.kind),
                    ]
                })
                .collect();
            let version = self
                .runtime
                .block_on(self.cluster.version())
                .map(|version| format!("--kube-version={version}"));
            served
                .iter()
                .map(|api| format!("--api-versions={api}"))
                .chain(version.ok())
                .collect()
        })
    }
}
