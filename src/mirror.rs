//! Keeps the [`World`] equal to the cluster, and to its hubs, with one watch for each kind that it holds.

mod hubs;

use std::sync::{Arc, RwLock, RwLockReadGuard};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use crate::audit::journal::Journal;
use crate::cluster::{Cluster, Event, Failure, Query, built_in};
use crate::gitops::Settings;
use crate::health::{Component, Condition, Health, HubPhase};
use crate::ownership::GapReason;
use crate::record::{Body, Phase, bounded};
use crate::resource::catalog::{ApiKind, Catalog, Scope};
use crate::resource::{CRD, NAMESPACE};
use crate::sync::{read, write};
use crate::world::{Digest, Feed, World};

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);
/// Discovery trails a new CRD by a moment, and CRDs come in bursts.
const DISCOVERY_DELAY: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(8);
const WATCHING: &str = "watching";

pub struct Mirror {
    world: Arc<RwLock<World>>,
    cluster: Cluster,
    /// Empty for this cluster.
    hub: String,
    health: Arc<Health>,
    /// A hub's blind periods are recorded for the hub as a whole.
    journal: Option<Arc<Journal>>,
    catalog: watch::Sender<Option<Arc<Catalog>>>,
    rediscover: Notify,
    restart_watches: Notify,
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
        settings: watch::Receiver<Settings>,
        health: Arc<Health>,
        journal: Arc<Journal>,
    ) -> Arc<Self> {
        let mirror = Arc::new(Self::new(Arc::default(), cluster, "", health, Some(journal)));
        let running = Arc::clone(&mirror);
        tokio::spawn(async move { tokio::join!(running.run(settings), running.notice_new_kinds()) });
        mirror
    }

    fn new(
        world: Arc<RwLock<World>>,
        cluster: Cluster,
        hub: &str,
        health: Arc<Health>,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        let (catalog, rediscover, restart_watches) = (watch::Sender::new(None), Notify::new(), Notify::new());
        let mirror = Self { world, cluster, hub: hub.into(), health, journal, catalog, rediscover, restart_watches };
        for feed in Feed::of_cluster(hub) {
            mirror.health.require(&component(feed), "not listed yet");
            write(&mirror.world).set_gap(feed, hub, Some(GapReason::NotSynced));
        }
        mirror
    }

    async fn run(&self, settings: watch::Receiver<Settings>) {
        let watches = Feed::of_cluster(&self.hub).into_iter().map(|feed| self.follow(feed, settings.clone()));
        tokio::join!(self.discover(), futures::future::join_all(watches));
    }

    /// Every change is made under the write lock, so a reader sees all of it or none. Never hold this across an await.
    pub fn world(&self) -> RwLockReadGuard<'_, World> {
        read(&self.world)
    }

    async fn discover(&self) {
        let mut back_off = BackOff::default();
        loop {
            match self.cluster.discover().await {
                Ok(mut catalog) => {
                    let is_doubtful = self.keep_unconfirmed(&mut catalog).await;
                    back_off = BackOff::default();
                    self.health.report(Component::up("discovery", format!("{} kinds", catalog.kinds.len())));
                    if self.catalog.borrow().as_deref() != Some(&catalog) {
                        let catalog = Arc::new(catalog);
                        if self.hub.is_empty() {
                            write(&self.world).catalog = Arc::clone(&catalog);
                        }
                        self.catalog.send_replace(Some(catalog));
                    }
                    let pause = if is_doubtful || !self.hub.is_empty() { LONGEST_BACK_OFF } else { DISCOVERY_INTERVAL };
                    if tokio::time::timeout(pause, self.rediscover.notified()).await.is_ok() {
                        tokio::time::sleep(DISCOVERY_DELAY).await;
                    }
                }
                Err(failure) => {
                    let fix = "check the way to the API server, and the credentials";
                    let before = self.report_down("discovery".into(), &failure, fix);
                    // A watch over a long way can fall silent without ever failing.
                    if !self.hub.is_empty() && before == Some(Condition::Up) {
                        write(&self.world).set_hub_gaps(&self.hub, GapReason::WatchBroken);
                        self.restart_watches.notify_waiters();
                    }
                    back_off.wait().await;
                }
            }
        }
    }

    /// An API server that has just started leaves custom resources out of discovery. So a watched kind is gone only
    /// once its own path says so, and is put back until then. True if any was.
    async fn keep_unconfirmed(&self, catalog: &mut Catalog) -> bool {
        let (before, found) = (self.catalog.borrow().clone().unwrap_or_default(), catalog.kinds.len());
        for api in Feed::of_cluster(&self.hub).into_iter().filter_map(|feed| before.get(feed.kind())) {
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
    async fn notice_new_kinds(&self) {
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

    async fn follow(&self, feed: Feed, mut settings: watch::Receiver<Settings>) {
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
                    Some(Err(true)) => {
                        let failure = Failure::Refused(503, "discovery of its API group failed".into());
                        self.fail(feed, GapReason::DiscoveryPartial, &failure, "check `kubectl get apiservices`");
                    }
                    Some(Err(false)) => self.replace_all(feed, Vec::new(), "not installed"),
                }
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = work => {}
                _ = catalog.wait_for(|catalog| served(catalog) != now) => {}
                Ok(()) = settings.changed() => {}
                () = self.restart_watches.notified() => {}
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
                Event::Listed(object) => match feed.digest(object, settings) {
                    Digest::NotOurs(_) => {}
                    mut digest => {
                        self.world().share_with(&mut digest);
                        listed.push(digest);
                    }
                },
                Event::ListEnds => self.replace_all(feed, std::mem::take(&mut listed), WATCHING),
                Event::Applied(object) => {
                    let digest = feed.digest(object, settings);
                    write(&self.world).upsert(digest);
                }
                Event::Deleted(object) => write(&self.world).remove(&feed.reference(object, settings)),
            };
            match self.cluster.watch(api, query, on_event).await {
                failure @ Failure::Forbidden(_) => {
                    let fix = format!(
                        "grant handsoff's account get, list and watch on {} in group \"{}\"",
                        api.plural, api.group
                    );
                    self.fail(feed, GapReason::Forbidden, &failure, &fix);
                }
                // The kind or its version was removed, which discovery will confirm.
                Failure::NotFound(_) if back_off.0 < Duration::from_secs(2) => self.rediscover.notify_one(),
                failure => self.fail(feed, GapReason::WatchBroken, &failure, "it is retried; check the API server"),
            }
            if began.elapsed() > LONGEST_BACK_OFF {
                back_off = BackOff::default();
            }
            back_off.wait().await;
        }
    }

    fn replace_all(&self, feed: Feed, digests: Vec<Digest>, message: &str) {
        let mut world = write(&self.world);
        world.relist(feed.kind(), &self.hub, digests);
        world.set_gap(feed, &self.hub, None);
        drop(world);
        let before = self.health.report(Component::up(component(feed), message));
        if let (Feed::Managers(_), Some(Condition::Down)) = (feed, before) {
            self.record_blindness(&component(feed), Phase::End, message);
        }
    }

    fn fail(&self, feed: Feed, reason: GapReason, failure: &Failure, fix: &str) {
        write(&self.world).set_gap(feed, &self.hub, Some(reason));
        let before = self.report_down(component(feed), failure, fix);
        if matches!(feed, Feed::Managers(_)) && before != Some(Condition::Down) {
            self.record_blindness(&component(feed), Phase::Begin, &failure.to_string());
        }
    }

    fn report_down(&self, name: String, failure: &Failure, fix: &str) -> Option<Condition> {
        let phase = match failure {
            Failure::Forbidden(_) | Failure::Refused(401, _) | Failure::Configuration(_) => HubPhase::ConfigError,
            _ => HubPhase::ConnectionError,
        };
        let phase = Some(phase).filter(|_| !self.hub.is_empty());
        self.health.report(Component { phase, ..Component::down(name, failure.to_string(), fix) })
    }

    fn record_blindness(&self, subject: &str, phase: Phase, cause: &str) {
        if let Some(journal) = &self.journal {
            journal.append(Body::Blind { subject: bounded(subject, 256), phase, cause: bounded(cause, 512) });
        }
    }
}
