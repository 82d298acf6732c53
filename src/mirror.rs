//! Keeps the [`World`] equal to the cluster, with one watch for each kind that it holds.

use std::sync::{Arc, RwLock, RwLockReadGuard};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::audit::journal::Journal;
use crate::cluster::{Cluster, Event, Failure, Query, built_in};
use crate::gitops::Settings;
use crate::health::{Component, Condition, Health};
use crate::ownership::{Gap, GapReason};
use crate::record::{Body, Phase, bounded};
use crate::resource::catalog::{ApiKind, Catalog, Scope};
use crate::resource::{CRD, NAMESPACE};
use crate::sync::{read, write};
use crate::world::{Feed, World};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);
/// Discovery trails a new CRD by a moment, and CRDs come in bursts.
const DISCOVERY_DELAY: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);

pub struct Mirror {
    world: Arc<RwLock<World>>,
    cluster: Cluster,
    health: Arc<Health>,
    journal: Arc<Journal>,
    catalog: watch::Sender<Option<Arc<Catalog>>>,
    rediscover: Notify,
}

pub struct BackOff(Duration);

impl Default for BackOff {
    fn default() -> Self {
        Self(Duration::from_millis(250))
    }
}

impl BackOff {
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = (self.0 * 2).min(LONGEST_BACK_OFF);
    }
}

fn component(feed: Feed) -> String {
    format!("watch/{}", feed.only_name().unwrap_or(feed.kind().kind))
}

impl Mirror {
    /// Until a kind has been listed it is a gap, and holds readiness back.
    pub fn start(
        cluster: Cluster,
        settings: &watch::Receiver<Settings>,
        health: Arc<Health>,
        journal: Arc<Journal>,
    ) -> Arc<Self> {
        let mirror = Arc::new(Self {
            world: Arc::default(),
            cluster,
            health,
            journal,
            catalog: watch::Sender::new(None),
            rediscover: Notify::new(),
        });
        for feed in Feed::all() {
            mirror.health.require(&component(feed), "not listed yet");
            mirror.set_gap(feed, GapReason::NotSynced);
            tokio::spawn(Arc::clone(&mirror).follow(feed, settings.clone()));
        }
        tokio::spawn(Arc::clone(&mirror).discover());
        tokio::spawn(Arc::clone(&mirror).notice_new_kinds());
        mirror
    }

    /// Every change is made under the write lock, so a reader sees all of it or none. Never hold this across an await.
    pub fn world(&self) -> RwLockReadGuard<'_, World> {
        read(&self.world)
    }

    async fn discover(self: Arc<Self>) {
        let mut back_off = BackOff::default();
        loop {
            match self.cluster.discover().await {
                Ok(mut catalog) => {
                    let is_doubtful = self.keep_unconfirmed(&mut catalog).await;
                    back_off = BackOff::default();
                    self.health.report(Component::up("discovery", format!("{} kinds", catalog.kinds.len())));
                    if *self.world().catalog != catalog {
                        let catalog = Arc::new(catalog);
                        write(&self.world).catalog = Arc::clone(&catalog);
                        self.catalog.send_replace(Some(catalog));
                    }
                    let pause = if is_doubtful { LONGEST_BACK_OFF } else { DISCOVERY_INTERVAL };
                    if tokio::time::timeout(pause, self.rediscover.notified()).await.is_ok() {
                        tokio::time::sleep(DISCOVERY_DELAY).await;
                    }
                }
                Err(failure) => {
                    self.health.report(Component::down(
                        "discovery",
                        failure.to_string(),
                        "check the way to the API server, and the credentials",
                    ));
                    back_off.wait().await;
                }
            }
        }
    }

    /// An API server that has just started leaves custom resources out of discovery. So a watched kind is gone only
    /// once its own path says so, and is put back until then. True if any was.
    async fn keep_unconfirmed(&self, catalog: &mut Catalog) -> bool {
        let (before, found) = (self.catalog.borrow().clone().unwrap_or_default(), catalog.kinds.len());
        for api in Feed::all().filter_map(|feed| before.get(feed.kind())) {
            let probe = Query { name: Some("probe"), metadata_only: true, ..Query::default() };
            if catalog.find(&api.group, &api.kind).is_none()
                && !matches!(self.cluster.list(api, probe, |_| {}).await, Err(Failure::NotFound(_)))
            {
                catalog.kinds.push(api.clone());
            }
        }
        catalog.kinds.len() > found
    }

    /// Only makes discovery prompt, so a failure here is no gap.
    async fn notice_new_kinds(self: Arc<Self>) {
        let (api, mut back_off) = (built_in(CRD.group, CRD.kind, Scope::Cluster), BackOff::default());
        loop {
            let on_event = |event: Event<'_>| {
                if matches!(event, Event::Applied(_) | Event::Deleted(_) | Event::ListEnds) {
                    self.rediscover.notify_one();
                }
            };
            self.cluster.watch(&api, Query { metadata_only: true, ..Query::default() }, on_event).await;
            self.rediscover.notify_one();
            back_off.wait().await;
        }
    }

    async fn follow(self: Arc<Self>, feed: Feed, mut settings: watch::Receiver<Settings>) {
        let kind = feed.kind();
        let mut catalog = self.catalog.subscribe();
        let served = |catalog: &Option<Arc<Catalog>>| {
            catalog.as_ref().map(|catalog| catalog.get(kind).cloned().ok_or(catalog.is_partial(kind.group)))
        };
        loop {
            let now = served(&catalog.borrow_and_update());
            let current_settings = settings.borrow_and_update().clone();
            let work = async {
                match &now {
                    None => {}
                    Some(Ok(api)) => self.keep_watching(feed, api, &current_settings).await,
                    Some(Err(true)) => self.fail(
                        feed,
                        GapReason::DiscoveryPartial,
                        "discovery of its API group failed",
                        "check `kubectl get apiservices`",
                    ),
                    Some(Err(false)) => self.replace_all(feed, Vec::new(), "not installed"),
                }
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = work => {}
                _ = catalog.wait_for(|catalog| served(catalog) != now) => {}
                Ok(()) = settings.changed() => {}
            }
        }
    }

    /// The last known objects go on guarding while the watch is broken.
    async fn keep_watching(&self, feed: Feed, api: &ApiKind, settings: &Settings) {
        let query = Query { name: feed.only_name(), metadata_only: feed.kind() == NAMESPACE, ..Query::default() };
        let mut back_off = BackOff::default();
        loop {
            let (began, mut listed) = (std::time::Instant::now(), Vec::new());
            let on_event = |event: Event<'_>| match event {
                Event::ListBegins => listed.clear(),
                Event::Listed(object) => listed.push(feed.digest(object, settings)),
                Event::ListEnds => self.replace_all(feed, std::mem::take(&mut listed), "watching"),
                Event::Applied(object) => {
                    let digest = feed.digest(object, settings);
                    write(&self.world).upsert(digest);
                }
                Event::Deleted(object) => write(&self.world).remove(&feed.reference(object)),
            };
            match self.cluster.watch(api, query, on_event).await {
                Failure::Forbidden(message) => {
                    let fix = format!(
                        "grant handsoff's service account get, list and watch on {} in group \"{}\"",
                        api.plural, api.group
                    );
                    self.fail(feed, GapReason::Forbidden, &message, &fix);
                }
                // The kind or its version was removed, which discovery will confirm.
                Failure::NotFound(_) if back_off.0 < Duration::from_secs(2) => self.rediscover.notify_one(),
                failure => {
                    self.fail(
                        feed,
                        GapReason::WatchBroken,
                        &failure.to_string(),
                        "it is retried; check the API server",
                    );
                }
            }
            if began.elapsed() > LONGEST_BACK_OFF {
                back_off = BackOff::default();
            }
            back_off.wait().await;
        }
    }

    fn replace_all(&self, feed: Feed, digests: Vec<crate::world::Digest>, message: &str) {
        let mut world = write(&self.world);
        world.relist(feed.kind(), digests);
        world.index.set_gaps(feed.kind(), Vec::new());
        drop(world);
        if self.health.report(Component::up(component(feed), message)) == Some(Condition::Down) {
            self.record_blindness(feed, Phase::End, message);
        }
    }

    fn fail(&self, feed: Feed, reason: GapReason, message: &str, fix: &str) {
        self.set_gap(feed, reason);
        if self.health.report(Component::down(component(feed), message, fix)) != Some(Condition::Down) {
            self.record_blindness(feed, Phase::Begin, message);
        }
    }

    fn set_gap(&self, feed: Feed, reason: GapReason) {
        if let Feed::Managers(_) = feed {
            write(&self.world).index.set_gaps(feed.kind(), vec![Gap::everywhere(feed.kind(), reason)]);
        }
    }

    fn record_blindness(&self, feed: Feed, phase: Phase, cause: &str) {
        if let Feed::Managers(_) = feed {
            self.journal.append(Body::Blind { subject: component(feed), phase, cause: bounded(cause, 512) });
        }
    }
}
