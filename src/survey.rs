//! One look at a cluster and its hubs, with the rights of whoever runs the command.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{Cluster, Failure, Query};
use crate::decision::Judge;
use crate::gitops::Settings;
use crate::inquiry::Inquirer;
use crate::ownership::{Access, Answer, Check, GapReason, OwnerState, Subject, Viewer};
use crate::policy::Hub;
use crate::policy_file::Loaded;
use crate::resource::catalog::{ApiKind, Catalog};
use crate::resource::{NAMESPACE, ObjectRef};
use crate::review::User;
use crate::world::{Feed, Lookups, World};

const PATIENCE: Duration = Duration::from_secs(30);
const USUAL_NAMESPACES: [&str; 3] = ["argocd", "flux-system", "openshift-gitops"];

pub struct Survey {
    pub world: World,
    inquirer: Inquirer,
    settings: Settings,
    /// Claimed managers that were asked for by name, because their kind could not be listed.
    asked: HashMap<ObjectRef, Access>,
    /// Why a hub's managers are missing.
    pub warnings: Vec<String>,
}

/// False if the list is forbidden.
async fn load(
    world: &mut World,
    cluster: &Cluster,
    settings: &Settings,
    (feed, api): (Feed, &ApiKind),
    namespace: &str,
) -> Result<bool, Failure> {
    let query = Query { namespace, name: feed.only_name(), ..Query::default() };
    match cluster.list(api, query, |object| world.upsert(feed.digest(object, settings))).await {
        Err(Failure::Forbidden(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Where a kind may not be listed everywhere, `namespace` and the usual ones are tried.
async fn load_all(
    world: &mut World,
    cluster: &Cluster,
    catalog: &Catalog,
    settings: &Settings,
    namespace: &str,
) -> Result<(), Failure> {
    let hub = settings.hub_name();
    for feed in Feed::of_cluster(hub).into_iter().filter(|feed| feed.kind() != NAMESPACE) {
        let gap = match catalog.get(feed.kind()) {
            None => catalog.is_partial(feed.kind().group).then_some(GapReason::DiscoveryPartial),
            Some(api) if load(world, cluster, settings, (feed, api), "").await? => None,
            Some(api) => {
                let namespaces =
                    USUAL_NAMESPACES.into_iter().chain([namespace]).filter(|name| !api.scoped(name).is_empty());
                for namespace in namespaces.collect::<BTreeSet<_>>() {
                    load(world, cluster, settings, (feed, api), namespace).await?;
                }
                Some(GapReason::Forbidden)
            }
        };
        world.set_gap(feed, hub, gap);
    }
    Ok(())
}

async fn load_hub(world: &mut World, hub: &Hub, loaded: &Loaded) -> Result<(), Failure> {
    let no_file =
        || Failure::Configuration("the installed policy's lie in its Pods; give a --policy of your own".into());
    let cluster = Cluster::connect(Some(&loaded.kubeconfig_of(hub).ok_or_else(no_file)?), None).await?;
    let settings = loaded.settings.on_hub(&hub.name, &hub.destinations);
    load_all(world, &cluster, &cluster.discover().await?, &settings, "").await
}

impl Survey {
    pub async fn take(cluster: Cluster, catalog: Catalog, loaded: &Loaded, namespace: &str) -> Result<Self, Failure> {
        let (mut world, mut warnings) = (World::default(), Vec::new());
        load_all(&mut world, &cluster, &catalog, &loaded.settings, namespace).await?;
        world.catalog = Arc::new(catalog);
        for hub in &loaded.policy.hubs {
            if hub.paused {
                world.set_hub_gaps(&hub.name, GapReason::Paused);
            } else if let Err(failure) = load_hub(&mut world, hub, loaded).await {
                world.set_hub_gaps(&hub.name, GapReason::NotSynced);
                warnings.push(format!("hub {} could not be read: {failure}", hub.name));
            }
        }
        Ok(Self {
            world,
            inquirer: Inquirer::new(cluster),
            settings: loaded.settings.clone(),
            asked: HashMap::new(),
            warnings,
        })
    }

    /// Runs `core` with the look-ups that it asks for.
    async fn settle<T>(&self, core: impl Fn(&World, &dyn Lookups) -> T) -> T {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        self.inquirer.settle(|| &self.world, &User::default(), deadline, |world, round| core(world, round)).await
    }

    pub async fn judge<T>(&self, Loaded { policy, settings, .. }: &Loaded, core: impl Fn(Judge<'_>) -> T) -> T {
        self.settle(|world, lookups| core(Judge { world, policy, settings, lookups, now: jiff::Timestamp::now() }))
            .await
    }

    pub async fn answer(&mut self, subject: Subject) -> Answer {
        self.answers(&[subject]).await.swap_remove(0)
    }

    /// Many at once, so that their owners are fetched side by side.
    pub async fn answers(&mut self, subjects: &[Subject]) -> Vec<Answer> {
        loop {
            let access = |object: &ObjectRef| self.asked.get(object).copied().unwrap_or(Access::Allowed);
            let is_restricted =
                self.world.index.gaps().any(|gap| gap.reason == GapReason::Forbidden && gap.hub.is_empty());
            let viewer = if is_restricted { Viewer::Restricted(&access) } else { Viewer::Unrestricted };
            let answer_all = |world: &World, lookups: &dyn Lookups| {
                subjects
                    .iter()
                    .map(|subject| world.answer(subject, &self.settings, lookups, viewer))
                    .collect::<Vec<_>>()
            };
            let mut answers = self.settle(answer_all).await;
            let evidence = answers
                .iter()
                .flat_map(|answer| std::iter::once(&answer.direct).chain(&answer.via).chain(&answer.between));
            let unchecked =
                evidence.flat_map(|evidence| &evidence.claims).filter(|checked| checked.check == Check::Unchecked);
            let unasked =
                unchecked.map(|checked| &checked.claim.manager).filter(|manager| !self.asked.contains_key(manager));
            let unasked: BTreeSet<_> = unasked.cloned().collect();
            if unasked.is_empty() {
                for answer in &mut answers {
                    answer.narrowed |= answer.stop.as_ref().is_some_and(|stop| stop.owner == OwnerState::Withheld);
                }
                return answers;
            }
            for manager in unasked {
                let access = self.ask_for(&manager).await;
                self.asked.insert(manager, access);
            }
        }
    }

    async fn ask_for(&mut self, manager: &ObjectRef) -> Access {
        let catalog = Arc::clone(&self.world.catalog);
        let Some((api, feed)) = catalog.find(&manager.group, &manager.kind).zip(Feed::of(manager)) else {
            return Access::Allowed;
        };
        match self.inquirer.cluster().get(api, &manager.namespace, &manager.name).await {
            Ok(object) => self.world.upsert(feed.digest(object.root(), &self.settings)),
            Err(Failure::NotFound(_)) => {}
            Err(Failure::Forbidden(_)) => return Access::Denied,
            Err(_) => return Access::Undecided,
        }
        self.world.index.confirm(manager.clone());
        Access::Allowed
    }
}
