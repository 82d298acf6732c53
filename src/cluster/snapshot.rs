//! Reads a cluster and its hubs once, with the rights of whoever runs the command.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use super::lookups::LiveLookups;
use super::{ApiError, Cluster, Query};
use crate::decision::Evaluator;
use crate::gitops::argo::accounts;
use crate::gitops::cache::{Cache, Lookups, WatchedKind};
use crate::gitops::ownership::{Access, Answer, Check, GapReason, OwnerState, Subject, Viewer};
use crate::gitops::{Settings, flux};
use crate::k8s::admission::User;
use crate::k8s::api_resources::{ApiKind, Catalog};
use crate::k8s::object::{NAMESPACE, ObjectRef};
use crate::policy::Hub;
use crate::policy::file::LoadedPolicy;
use crate::text::output;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);
const USUAL_NAMESPACES: [&str; 3] = [
    accounts::NAMESPACE,
    accounts::OPENSHIFT_NAMESPACE,
    flux::NAMESPACE,
];

pub(crate) struct Snapshot {
    pub cache: Cache,
    lookups: LiveLookups,
    settings: Settings,
    /// Claimed managers that were asked for by name, because their kind could not be listed.
    asked: HashMap<ObjectRef, Access>,
    /// Why a hub's managers are missing.
    pub warnings: Vec<String>,
}

/// Lists one kind into the cache. Returns false if the list is forbidden.
async fn load(
    cache: &mut Cache,
    cluster: &Cluster,
    settings: &Settings,
    watched: WatchedKind,
    api: &ApiKind,
    namespace: &str,
) -> Result<bool, ApiError> {
    let query = Query {
        namespace,
        name: watched.only_name(),
        ..Query::default()
    };
    match cluster
        .list(api, query, |object| {
            cache.upsert(watched.digest(object, settings));
        })
        .await
    {
        Err(ApiError::Forbidden(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Lists every watched kind. If a cluster-wide list is forbidden, `namespace` and the usual namespaces are tried.
async fn load_all(
    cache: &mut Cache,
    cluster: &Cluster,
    catalog: &Catalog,
    settings: &Settings,
    namespace: &str,
) -> Result<(), ApiError> {
    let hub = settings.hub_name();
    for watched in WatchedKind::of_cluster(hub)
        .into_iter()
        .filter(|watched| watched.kind() != NAMESPACE)
    {
        let gap = match catalog.get(watched.kind()) {
            None if catalog.is_partial(watched.kind().group) => Some(GapReason::DiscoveryPartial),
            None => None,
            Some(api) if load(cache, cluster, settings, watched, api, "").await? => None,
            Some(api) => {
                let namespaces = USUAL_NAMESPACES
                    .into_iter()
                    .chain([namespace])
                    .filter(|name| !api.scoped(name).is_empty());
                for namespace in namespaces.collect::<BTreeSet<_>>() {
                    load(cache, cluster, settings, watched, api, namespace).await?;
                }
                Some(GapReason::Forbidden)
            }
        };
        cache.set_gap(watched, hub, gap);
    }
    Ok(())
}

async fn load_hub(cache: &mut Cache, hub: &Hub, loaded: &LoadedPolicy) -> Result<(), ApiError> {
    let Some(kubeconfig) = loaded.kubeconfig_of(hub) else {
        return Err(ApiError::Configuration(
            "hub kubeconfigs are mounted only in handsoff's Pods; \
         pass --policy with kubeconfigs that you can read"
                .into(),
        ));
    };
    let cluster = Cluster::connect(Some(&kubeconfig), None).await?;
    let settings = loaded.settings.on_hub(&hub.name, &hub.destinations);
    load_all(cache, &cluster, &cluster.discover().await?, &settings, "").await
}

impl Snapshot {
    pub(crate) async fn take(
        cluster: Cluster,
        catalog: Catalog,
        loaded: &LoadedPolicy,
        namespace: &str,
    ) -> Result<Self, ApiError> {
        let mut cache = Cache::default();
        let mut warnings = Vec::new();
        load_all(&mut cache, &cluster, &catalog, &loaded.settings, namespace).await?;
        cache.catalog = Arc::new(catalog);
        for hub in &loaded.policy.hubs {
            if hub.paused {
                cache.set_hub_gaps(&hub.name, GapReason::Paused);
            } else if let Err(error) = load_hub(&mut cache, hub, loaded).await {
                cache.set_hub_gaps(&hub.name, GapReason::NotSynced);
                warnings.push(format!("hub {} could not be read: {error}", hub.name));
            }
        }
        Ok(Self {
            cache,
            lookups: LiveLookups::new(cluster),
            settings: loaded.settings.clone(),
            asked: HashMap::new(),
            warnings,
        })
    }

    /// For a command: like [`Self::take`], and prints the warnings.
    pub(crate) async fn take_and_warn(
        cluster: Cluster,
        catalog: Catalog,
        loaded: &LoadedPolicy,
        namespace: &str,
    ) -> Result<Self, ApiError> {
        let snapshot = Self::take(cluster, catalog, loaded, namespace).await?;
        for warning in &snapshot.warnings {
            output::warn(warning);
        }
        Ok(snapshot)
    }

    /// Runs `core` with the look-ups that it asks for.
    async fn settle<T>(&self, core: impl Fn(&Cache, &dyn Lookups) -> T) -> T {
        let deadline = tokio::time::Instant::now() + LOOKUP_TIMEOUT;
        self.lookups
            .settle(
                || &self.cache,
                &User::default(),
                deadline,
                |cache, round| core(cache, round),
            )
            .await
    }

    pub(crate) async fn evaluate<T>(
        &self,
        loaded: &LoadedPolicy,
        core: impl Fn(Evaluator<'_>) -> T,
    ) -> T {
        self.settle(|cache, lookups| {
            core(Evaluator {
                cache,
                policy: &loaded.policy,
                settings: &loaded.settings,
                lookups,
                now: jiff::Timestamp::now(),
            })
        })
        .await
    }

    pub(crate) async fn answer(&mut self, subject: Subject) -> Answer {
        self.answers(&[subject]).await.swap_remove(0)
    }

    /// Answers for many subjects at once, so that their owners are fetched concurrently.
    pub(crate) async fn answers(&mut self, subjects: &[Subject]) -> Vec<Answer> {
        loop {
            let mut answers = self.answers_from_cache(subjects).await;
            let unasked = self.unasked_managers(&answers);
            if unasked.is_empty() {
                for answer in &mut answers {
                    if let Some(stop) = &answer.stop
                        && stop.owner == OwnerState::Withheld
                    {
                        answer.narrowed = true;
                    }
                }
                return answers;
            }
            for manager in unasked {
                let access = self.ask_for(&manager).await;
                self.asked.insert(manager, access);
            }
        }
    }

    /// Answers with the managers that are in the cache so far.
    async fn answers_from_cache(&self, subjects: &[Subject]) -> Vec<Answer> {
        let access =
            |object: &ObjectRef| self.asked.get(object).copied().unwrap_or(Access::Allowed);
        let is_restricted = self
            .cache
            .index
            .gaps()
            .any(|gap| gap.reason == GapReason::Forbidden && gap.hub.is_empty());
        let viewer = if is_restricted {
            Viewer::Restricted(&access)
        } else {
            Viewer::Unrestricted
        };
        self.settle(|cache, lookups| {
            subjects
                .iter()
                .map(|subject| cache.answer(subject, &self.settings, lookups, viewer))
                .collect()
        })
        .await
    }

    /// Returns the managers whose claims could not be checked, and which have not been asked for by name yet.
    fn unasked_managers(&self, answers: &[Answer]) -> BTreeSet<ObjectRef> {
        answers
            .iter()
            .flat_map(|answer| {
                std::iter::once(&answer.direct)
                    .chain(&answer.via)
                    .chain(&answer.between)
            })
            .flat_map(|evidence| &evidence.claims)
            .filter(|checked| checked.check == Check::Unchecked)
            .map(|checked| &checked.claim.manager)
            .filter(|manager| !self.asked.contains_key(manager))
            .cloned()
            .collect()
    }

    /// Fetches one manager by name into the cache, and returns whether the caller may read it.
    async fn ask_for(&mut self, manager: &ObjectRef) -> Access {
        let catalog = Arc::clone(&self.cache.catalog);
        let Some(api) = catalog.find(&manager.group, &manager.kind) else {
            return Access::Allowed;
        };
        let Some(watched) = WatchedKind::of(manager) else {
            return Access::Allowed;
        };
        match self
            .lookups
            .cluster()
            .get(api, &manager.namespace, &manager.name)
            .await
        {
            Ok(object) => self
                .cache
                .upsert(watched.digest(object.root(), &self.settings)),
            Err(ApiError::NotFound(_)) => {}
            Err(ApiError::Forbidden(_)) => return Access::Denied,
            Err(_) => return Access::Undecided,
        }
        self.cache.index.confirm(manager.clone());
        Access::Allowed
    }
}
