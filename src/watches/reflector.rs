//! Keeps the [`Cache`] equal to the cluster, and to its hubs, with one watch for each kind that it holds.

mod discovery;
mod hubs;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::sync::{Notify, watch};

use crate::audit::journal::Journal;
use crate::audit::record::{Body, Phase, bounded};
use crate::cluster::{ApiError, Cluster, Query, Watch, WatchEvent};
use crate::gitops::Settings;
use crate::gitops::cache::{Cache, Digest, WatchedKind};
use crate::gitops::ownership::GapReason;
use crate::k8s::api_resources::{ApiKind, Catalog};
use crate::k8s::object::NAMESPACE;
use crate::runtime::health::{Component, Condition, Health, HubPhase};
use crate::runtime::tasks::Tasks;

/// How often a watch that gets a 404 is retried before it counts as broken. This gives discovery time to confirm that
/// the kind was removed.
const MAX_NOT_FOUND_RETRIES: u32 = 3;

/// The cache that this cluster's reflector and the hubs' all write to.

#[derive(Clone, Default)]
struct SharedCache {
    cache: Arc<RwLock<Cache>>,
    /// Held during a long read. A writer waits here and not at the cache, where every later reader would wait with it.
    long_reads: Arc<RwLock<()>>,
}

impl SharedCache {
    fn read(&self) -> RwLockReadGuard<'_, Cache> {
        self.cache.read()
    }

    fn write(&self) -> RwLockWriteGuard<'_, Cache> {
        let _no_long_read = (self.long_reads.try_write())
            .unwrap_or_else(|| tokio::task::block_in_place(|| self.long_reads.write()));
        self.cache.write()
    }
}

pub(crate) struct Reflector {
    cache: SharedCache,
    cluster: Cluster,
    /// The hub's name. It is empty for this cluster, as in the cache.
    hub: String,
    health: Arc<Health>,
    /// The controller's reflector has none. Nor has a hub's, because its blind periods are recorded for the hub as a whole.
    journal: Option<Arc<Journal>>,
    /// `None` until discovery has first succeeded.
    catalog: watch::Sender<Option<Arc<Catalog>>>,
    /// The component names of the kinds whose watch works at present.
    working_watches: Mutex<BTreeSet<String>>,
    rediscover: Notify,
    restart_watches: Notify,
    began: Instant,
}

/// What discovery says about a watched kind.
#[derive(PartialEq)]
enum Availability {
    /// Discovery has not answered yet.
    Unknown,
    Served(ApiKind),
    /// Discovery of the kind's API group failed, so the kind may or may not exist.
    GroupUnavailable,
    NotInstalled,
}

impl Availability {
    fn of(watched: WatchedKind, catalog: Option<&Catalog>) -> Self {
        let Some(catalog) = catalog else {
            return Self::Unknown;
        };
        match catalog.get(watched.kind()) {
            Some(api) => Self::Served(api.clone()),
            None if catalog.is_partial(watched.kind().group) => Self::GroupUnavailable,
            None => Self::NotInstalled,
        }
    }
}

/// The name under which a kind's watch appears in the health status.
fn component(watched: WatchedKind) -> String {
    format!(
        "watch/{}",
        watched.only_name().unwrap_or(watched.kind().kind)
    )
}

impl Reflector {
    /// Starts to watch this cluster. Until a kind has been listed it is a gap, and holds readiness back.
    pub(crate) fn spawn(
        tasks: &Tasks,
        cluster: Cluster,
        settings: watch::Receiver<Settings>,
        health: Arc<Health>,
        journal: Option<Arc<Journal>>,
    ) -> Arc<Self> {
        let reflector = Arc::new(Self::new(
            SharedCache::default(),
            cluster,
            "",
            health,
            journal,
        ));
        let running = Arc::clone(&reflector);
        tasks.spawn("reflector", async move {
            tokio::join!(running.run(settings), running.watch_crds());
        });
        reflector
    }

    fn new(
        cache: SharedCache,
        cluster: Cluster,
        hub: &str,
        health: Arc<Health>,
        journal: Option<Arc<Journal>>,
    ) -> Self {
        for watched in WatchedKind::of_cluster(hub) {
            health.require(&component(watched), "not listed yet");
            cache
                .write()
                .set_gap(watched, hub, Some(GapReason::NotSynced));
        }
        Self {
            cache,
            cluster,
            hub: hub.into(),
            health,
            journal,
            catalog: watch::Sender::new(None),
            working_watches: Mutex::default(),
            rediscover: Notify::new(),
            restart_watches: Notify::new(),
            began: Instant::now(),
        }
    }

    /// A reflector that watches nothing, and holds `cache` for good.
    #[cfg(test)]
    pub(crate) fn holding(cache: Cache, cluster: Cluster) -> Self {
        let reflector = Self::new(SharedCache::default(), cluster, "", Arc::default(), None);
        *reflector.cache.write() = cache;
        reflector
    }

    fn is_hub(&self) -> bool {
        !self.hub.is_empty()
    }

    fn has_working_watch(&self) -> bool {
        !self.working_watches.lock().is_empty()
    }

    async fn run(&self, settings: watch::Receiver<Settings>) {
        let watches = WatchedKind::of_cluster(&self.hub)
            .into_iter()
            .map(|watched| self.follow(watched, settings.clone()));
        tokio::join!(self.keep_discovering(), futures::future::join_all(watches));
    }

    /// Every change is made under the write lock, so a reader sees all of it or none. Never hold this across an await.
    pub(crate) fn cache(&self) -> RwLockReadGuard<'_, Cache> {
        self.cache.read()
    }

    /// Take this before [`Self::cache`] if the read may last for more than a few milliseconds.
    pub(crate) fn announce_long_read(&self) -> impl Sized {
        self.cache.long_reads.read()
    }

    /// Keeps one kind current, and starts over whenever its availability or the settings change.
    async fn follow(&self, watched: WatchedKind, mut settings: watch::Receiver<Settings>) {
        let mut catalog = self.catalog.subscribe();
        loop {
            let availability = Availability::of(watched, catalog.borrow_and_update().as_deref());
            let current_settings = settings.borrow_and_update().clone();
            let has_changed = |catalog: &Option<Arc<Catalog>>| {
                Availability::of(watched, catalog.as_deref()) != availability
            };
            tokio::select! {
                () = self.reflect(watched, &availability, &current_settings) => {}
                _ = catalog.wait_for(has_changed) => {}
                Ok(()) = settings.changed() => {}
                () = self.restart_watches.notified() => {}
            }
        }
    }

    /// Watches the kind, or reports why it cannot be watched. It never returns.
    async fn reflect(
        &self,
        watched: WatchedKind,
        availability: &Availability,
        settings: &Settings,
    ) {
        match availability {
            Availability::Unknown => {}
            Availability::Served(api) => self.keep_watching(watched, api, settings).await,
            Availability::GroupUnavailable => {
                let error = ApiError::Refused(503, "discovery of its API group failed".into());
                let fix = "check `kubectl get apiservices`";
                // The report is repeated, because it holds readiness back only for a time.
                loop {
                    self.fail(watched, GapReason::DiscoveryPartial, &error, fix);
                    tokio::time::sleep(self.cluster.timing().grace).await;
                }
            }
            Availability::NotInstalled => {
                self.working_watches.lock().remove(&component(watched));
                self.replace_all(watched, Vec::new(), "not installed");
            }
        }
        std::future::pending::<()>().await;
    }

    /// While the watch is broken, the cache keeps the last known objects, so that decisions still use them.
    async fn keep_watching(&self, watched: WatchedKind, api: &ApiKind, settings: &Settings) {
        let query = Query {
            name: watched.only_name(),
            metadata_only: watched.kind() == NAMESPACE,
            ..Query::default()
        };
        let mut watch = Watch::new(&self.cluster, api, query);
        let mut listed = Vec::new();
        loop {
            let on_event =
                |event: WatchEvent<'_>| self.apply(watched, &event, settings, &mut listed);
            match watch.run(on_event).await {
                ApiError::Forbidden(_) if watched.is_optional() && !self.is_hub() => {
                    let message =
                        "not permitted, so messages name the artifact and not its repository";
                    self.replace_all(watched, Vec::new(), message);
                }
                error @ ApiError::Forbidden(_) => {
                    let fix = format!(
                        "grant handsoff's account get, list and watch on {} in group \"{}\"",
                        api.plural, api.group
                    );
                    self.fail(watched, GapReason::Forbidden, &error, &fix);
                }
                // The kind or its version was removed, which discovery will confirm.
                ApiError::NotFound(_) if watch.relists() <= MAX_NOT_FOUND_RETRIES => {
                    self.rediscover.notify_one();
                }
                error => {
                    let fix = "it is retried; check the API server";
                    self.fail(watched, GapReason::WatchBroken, &error, fix);
                }
            }
        }
    }

    /// `listed` collects a list until it is whole.
    fn apply(
        &self,
        watched: WatchedKind,
        event: &WatchEvent<'_>,
        settings: &Settings,
        listed: &mut Vec<Digest>,
    ) {
        match *event {
            WatchEvent::ListBegins => listed.clear(),
            WatchEvent::Listed(object) => match watched.digest(object, settings) {
                Digest::NotOurs(_) => {}
                mut digest => {
                    self.cache().share_with(&mut digest);
                    listed.push(digest);
                }
            },
            WatchEvent::ListEnds => {
                self.working_watches.lock().insert(component(watched));
                self.replace_all(watched, std::mem::take(listed), "watching");
            }
            WatchEvent::Applied(object) => {
                let digest = watched.digest(object, settings);
                self.cache.write().upsert(digest);
            }
            WatchEvent::Deleted(object) => {
                let reference = watched.reference(object, settings);
                self.cache.write().remove(&reference);
            }
        }
    }

    fn replace_all(&self, watched: WatchedKind, digests: Vec<Digest>, message: &str) {
        let mut cache = self.cache.write();
        cache.relist(watched.kind(), &self.hub, digests);
        cache.set_gap(watched, &self.hub, None);
        drop(cache);
        let before = self
            .health
            .report(Component::up(component(watched), message));
        if matches!(watched, WatchedKind::Managers(_)) && before == Some(Condition::Down) {
            self.record_blindness(&component(watched), Phase::End, message);
        }
    }

    fn fail(&self, watched: WatchedKind, reason: GapReason, error: &ApiError, fix: &str) {
        self.working_watches.lock().remove(&component(watched));
        self.cache.write().set_gap(watched, &self.hub, Some(reason));
        let before = self.report_down(component(watched), error, fix);
        if matches!(watched, WatchedKind::Managers(_)) && before != Some(Condition::Down) {
            self.record_blindness(&component(watched), Phase::Begin, &error.to_string());
        }
    }

    /// Returns the component's previous state.
    fn report_down(&self, name: String, error: &ApiError, fix: &str) -> Option<Condition> {
        let phase = match error {
            ApiError::Forbidden(_) | ApiError::Refused(401, _) | ApiError::Configuration(_) => {
                HubPhase::ConfigError
            }
            _ => HubPhase::ConnectionError,
        };
        let component = Component {
            phase: self.is_hub().then_some(phase),
            ..Component::down(name, error.to_string(), fix)
        };
        // A replica that turned ready now would guard nothing, and might replace one that does. The wait has an end,
        // so that one broken kind cannot keep every replica out of service.
        if error.will_pass() && self.began.elapsed() < self.cluster.timing().first_list {
            self.health.report_and_keep_awaiting(component)
        } else {
            self.health.report(component)
        }
    }

    fn record_blindness(&self, subject: &str, phase: Phase, cause: &str) {
        if let Some(journal) = &self.journal {
            journal.append(Body::Blind {
                subject: bounded(subject, 256),
                phase,
                cause: bounded(cause, 512),
            });
        }
    }
}

#[cfg(test)]
mod tests;
