//! One look at a cluster, with the rights of whoever runs the command.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{Cluster, Failure, Query};
use crate::gitops::Settings;
use crate::inquiry::Inquirer;
use crate::ownership::{Access, Answer, Check, Gap, GapReason, Subject, Viewer};
use crate::resource::catalog::{ApiKind, Catalog};
use crate::resource::{NAMESPACE, ObjectRef};
use crate::review::User;
use crate::world::{Feed, Lookups, World};

const PATIENCE: Duration = Duration::from_secs(30);
const USUAL_NAMESPACES: [&str; 3] = ["argocd", "flux-system", "openshift-gitops"];

pub struct Survey {
    pub world: World,
    cluster: Cluster,
    inquirer: Inquirer,
    settings: Settings,
    /// Claimed managers that were asked for by name, because their kind could not be listed.
    asked: HashMap<ObjectRef, Access>,
}

impl Survey {
    /// Where a kind may not be listed everywhere, `namespace` and the usual ones are tried.
    pub async fn take(
        cluster: Cluster,
        catalog: Catalog,
        settings: Settings,
        namespace: &str,
    ) -> Result<Self, Failure> {
        let catalog = Arc::new(catalog);
        let mut world = World::default();
        world.catalog = Arc::clone(&catalog);
        let mut survey =
            Self { world, inquirer: Inquirer::new(cluster.clone()), cluster, settings, asked: HashMap::new() };
        for feed in Feed::all().filter(|feed| feed.kind() != NAMESPACE) {
            let kind = feed.kind();
            let gap = match catalog.get(kind) {
                None => catalog.is_partial(kind.group).then_some(GapReason::DiscoveryPartial),
                Some(api) if survey.load(feed, api, "").await? => None,
                Some(api) => {
                    for namespace in USUAL_NAMESPACES
                        .into_iter()
                        .chain([namespace])
                        .filter(|name| !name.is_empty())
                        .collect::<BTreeSet<_>>()
                    {
                        survey.load(feed, api, namespace).await?;
                    }
                    Some(GapReason::Forbidden)
                }
            };
            if let (Feed::Managers(_), Some(reason)) = (feed, gap) {
                survey.world.index.set_gaps(kind, vec![Gap::everywhere(kind, reason)]);
            }
        }
        Ok(survey)
    }

    /// False if the list is forbidden.
    async fn load(&mut self, feed: Feed, api: &ApiKind, namespace: &str) -> Result<bool, Failure> {
        let query = Query { namespace, name: feed.only_name(), ..Query::default() };
        match self.cluster.list(api, query, |object| self.world.upsert(feed.digest(object, &self.settings))).await {
            Err(Failure::Forbidden(_)) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Runs `core` with the look-ups that it asks for.
    pub async fn settle<T>(&self, core: impl Fn(&World, &dyn Lookups) -> T) -> T {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        self.inquirer.settle(|| &self.world, &User::default(), deadline, |world, round| core(world, round)).await
    }

    pub async fn answer(&mut self, subject: &Subject) -> Answer {
        loop {
            let access = |object: &ObjectRef| self.asked.get(object).copied().unwrap_or(Access::Allowed);
            let is_restricted = self.world.index.gaps().any(|gap| gap.reason == GapReason::Forbidden);
            let viewer = if is_restricted { Viewer::Restricted(&access) } else { Viewer::Unrestricted };
            let mut answer = self.settle(|world, lookups| world.answer(subject, &self.settings, lookups, viewer)).await;
            let claims = std::iter::once(&answer.direct)
                .chain(&answer.via)
                .chain(&answer.between)
                .flat_map(|evidence| &evidence.claims);
            let mut unchecked =
                claims.filter(|checked| checked.check == Check::Unchecked).map(|checked| &checked.claim.manager);
            let Some(manager) = unchecked.find(|manager| !self.asked.contains_key(manager)).cloned() else {
                answer.narrowed |=
                    answer.stop.as_ref().is_some_and(|stop| stop.owner == crate::ownership::OwnerState::Withheld);
                return answer;
            };
            let access = self.ask_for(&manager).await;
            self.asked.insert(manager, access);
        }
    }

    async fn ask_for(&mut self, manager: &ObjectRef) -> Access {
        let catalog = Arc::clone(&self.world.catalog);
        let Some((api, feed)) = catalog.find(&manager.group, &manager.kind).zip(Feed::of(manager)) else {
            return Access::Allowed;
        };
        match self.cluster.get(api, &manager.namespace, &manager.name).await {
            Ok(object) => self.world.upsert(feed.digest(object.root(), &self.settings)),
            Err(Failure::NotFound(_)) => {}
            Err(Failure::Forbidden(_)) => return Access::Denied,
            Err(_) => return Access::Undecided,
        }
        self.world.index.confirm(manager.clone());
        Access::Allowed
    }
}
