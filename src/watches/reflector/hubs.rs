//! One reflector for each hub in the policy, started and stopped as the policy and the kubeconfigs change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{Reflector, component};
use crate::audit::record::{Phase, bounded};
use crate::cluster::Cluster;
use crate::gitops::Settings;
use crate::gitops::cache::WatchedKind;
use crate::gitops::ownership::GapReason;
use crate::k8s::json::hash::sha256;
use crate::policy::Hub;
use crate::policy::file::LoadedPolicy;
use crate::runtime::health::{Component, Condition, Health, HubPhase};
use crate::runtime::tasks::Tasks;
use crate::watches::policy::PolicyFile;

const TICK: Duration = Duration::from_millis(250);
/// A new replica waits this long for a hub's lists before it takes traffic without them.
const HUB_READY_TIMEOUT: Duration = Duration::from_secs(5);
/// Files that a kubeconfig refers to are read only when connecting, so after its credentials were refused a hub
/// is connected to again.
const RECONNECT_AFTER: Duration = Duration::from_secs(20);

/// A change to any of these needs a new connection.
#[derive(PartialEq)]
struct ConnectionConfig {
    settings: Settings,
    is_paused: bool,
    kubeconfig_digest: Option<String>,
}

impl ConnectionConfig {
    fn read(hub: &Hub, loaded: &LoadedPolicy) -> Self {
        let kubeconfig = loaded
            .kubeconfig_of(hub)
            .and_then(|path| std::fs::read(path).ok());
        Self {
            settings: loaded.settings.on_hub(&hub.name, &hub.destinations),
            is_paused: hub.paused,
            kubeconfig_digest: kubeconfig.map(|content| sha256(&content)),
        }
    }
}

enum HubConnection {
    Paused,
    /// The kubeconfig cannot be used, for this reason.
    Misconfigured(String),
    Running {
        reflector: Arc<Reflector>,
        task: JoinHandle<()>,
    },
}

/// The connection to one hub, and what was last reported about it.
struct HubLink {
    config: ConnectionConfig,
    began: Instant,
    connection: HubConnection,
    phase: HubPhase,
    /// Whether the journal has a blind period for this hub that has not ended.
    is_blind: bool,
}

/// The name under which a hub appears in the health status and in the journal.
fn subject(hub: &str) -> String {
    format!("hub/{hub}")
}

impl Reflector {
    /// Starts the task that keeps one reflector running for each hub in the policy.
    pub(crate) fn spawn_hubs(self: &Arc<Self>, tasks: &Tasks, policy: Arc<PolicyFile>) {
        for hub in &policy.current.load().policy.hubs {
            self.health.require(&subject(&hub.name), "connecting");
            self.cache
                .write()
                .set_hub_gaps(&hub.name, GapReason::NotSynced);
        }
        let hubs = Hubs {
            local: Arc::clone(self),
            tasks: tasks.clone(),
            links: BTreeMap::new(),
        };
        tasks.spawn("hubs", hubs.run(policy));
    }
}

struct Hubs {
    /// This cluster's reflector, whose cache, health and journal the hubs report to.
    local: Arc<Reflector>,
    tasks: Tasks,
    links: BTreeMap<String, HubLink>,
}

impl Hubs {
    async fn run(mut self, policy: Arc<PolicyFile>) {
        let began = Instant::now();
        loop {
            self.reconcile(&policy.current.load_full()).await;
            if began.elapsed() > HUB_READY_TIMEOUT {
                self.local.health.stop_awaiting("hub/");
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn reconcile(&mut self, loaded: &LoadedPolicy) {
        let mut previous = std::mem::take(&mut self.links);
        for hub in &loaded.policy.hubs {
            let config = ConnectionConfig::read(hub, loaded);
            let mut link = match previous.remove(&hub.name) {
                Some(link) if link.config == config && !link.needs_reconnect() => link,
                old => self.reconnect(hub, loaded, config, old).await,
            };
            self.report(hub, &mut link);
            self.links.insert(hub.name.clone(), link);
        }
        for (name, link) in previous {
            self.remove(&name, link).await;
        }
    }

    fn report(&self, hub: &Hub, link: &mut HubLink) {
        let status = link.status(hub);
        link.phase = status.phase.unwrap_or(link.phase);
        let is_blind = match link.phase {
            HubPhase::Running => false,
            HubPhase::Provisioning => link.is_blind,
            HubPhase::ConnectionError | HubPhase::ConfigError | HubPhase::Paused => true,
        };
        if is_blind != link.is_blind {
            link.is_blind = is_blind;
            let phase = if is_blind { Phase::Begin } else { Phase::End };
            self.local
                .record_blindness(&subject(&hub.name), phase, &status.message);
        }
        self.local.health.report(status);
    }

    async fn remove(&self, name: &str, mut link: HubLink) {
        link.stop().await;
        self.local.cache.write().forget_hub(name);
        self.local.health.forget(&subject(name));
        let phase = if link.is_blind {
            Phase::End
        } else {
            Phase::Change
        };
        let cause = "the hub was taken out of the policy";
        self.local.record_blindness(&subject(name), phase, cause);
    }

    async fn reconnect(
        &self,
        hub: &Hub,
        loaded: &LoadedPolicy,
        config: ConnectionConfig,
        mut old: Option<HubLink>,
    ) -> HubLink {
        if let Some(old) = &mut old {
            old.stop().await;
        }
        let settings_changed = old
            .as_ref()
            .is_some_and(|old| old.config.settings != config.settings);
        self.mark_stale(hub, settings_changed);
        let connection = self.connect(hub, loaded, &config.settings).await;
        // A retry with the same configuration keeps its phase until it succeeds or fails.
        let phase = match &old {
            Some(old) if old.config == config => old.phase,
            _ => HubPhase::Provisioning,
        };
        HubLink {
            config,
            began: Instant::now(),
            connection,
            phase,
            is_blind: old.is_some_and(|old| old.is_blind),
        }
    }

    /// The hub's member lists stay in the cache, unless it is paused or new settings give them another meaning.
    fn mark_stale(&self, hub: &Hub, settings_changed: bool) {
        let mut cache = self.local.cache.write();
        if hub.paused || settings_changed {
            cache.forget_hub(&hub.name);
        }
        let reason = if hub.paused {
            GapReason::Paused
        } else {
            GapReason::NotSynced
        };
        cache.set_hub_gaps(&hub.name, reason);
    }

    async fn connect(
        &self,
        hub: &Hub,
        loaded: &LoadedPolicy,
        settings: &Settings,
    ) -> HubConnection {
        if hub.paused {
            return HubConnection::Paused;
        }
        let Some(path) = loaded.kubeconfig_of(hub) else {
            return HubConnection::Misconfigured("the policy was not read from a file".into());
        };
        let cluster = match Cluster::connect(Some(&path), None).await {
            Ok(cluster) => cluster,
            Err(error) => return HubConnection::Misconfigured(error.to_string()),
        };
        let cache = self.local.cache.clone();
        let health = Arc::new(Health::quiet());
        let reflector = Arc::new(Reflector::new(cache, cluster, &hub.name, health, None));
        let running = Arc::clone(&reflector);
        let settings = watch::Sender::new(settings.clone());
        let task = self.tasks.spawn(&subject(&hub.name), async move {
            running.run(settings.subscribe()).await;
        });
        HubConnection::Running { reflector, task }
    }
}

impl HubLink {
    fn needs_reconnect(&self) -> bool {
        // A single working watch shows that the credentials are accepted.
        let credentials_work = match &self.connection {
            HubConnection::Running { reflector, .. } => reflector.has_working_watch(),
            HubConnection::Paused | HubConnection::Misconfigured(_) => false,
        };
        self.phase == HubPhase::ConfigError
            && self.began.elapsed() > RECONNECT_AFTER
            && !credentials_work
    }

    /// Returns only when the reflector can no longer write to the cache.
    async fn stop(&mut self) {
        if let HubConnection::Running { task, .. } = &mut self.connection {
            task.abort();
            let _ = task.await;
        }
    }

    fn status(&self, hub: &Hub) -> Component {
        let name = subject(&hub.name);
        match &self.connection {
            HubConnection::Paused => {
                let reason = if hub.pause_reason.is_empty() {
                    "no reason was given"
                } else {
                    &hub.pause_reason
                };
                let message = format!("paused: {}", bounded(reason, 256));
                in_phase(HubPhase::Paused, Component::up(name, message))
            }
            HubConnection::Misconfigured(cause) => in_phase(
                HubPhase::ConfigError,
                Component::down(name, cause, "correct the hub's kubeconfig"),
            ),
            HubConnection::Running { reflector, .. } => {
                self.summarize(name, reflector.health.components())
            }
        }
    }

    /// Sums up the components of the hub's reflector as one, which has the state of the worst.
    fn summarize(&self, name: String, parts: Vec<Component>) -> Component {
        // The kinds that configure managers only improve the messages, so they do not decide the phase.
        let (optional, required): (Vec<_>, Vec<_>) = parts.into_iter().partition(watches_facts);
        match required.into_iter().max_by_key(|part| part.state) {
            Some(worst) if worst.state == Condition::Down => Component { name, ..worst },
            Some(worst) if worst.state == Condition::Up => {
                let unread: Vec<_> = optional
                    .iter()
                    .filter(|part| part.state == Condition::Down)
                    .map(|part| part.name.as_str())
                    .collect();
                let message = if unread.is_empty() {
                    "watching".into()
                } else {
                    format!("watching, but without {}", unread.join(", "))
                };
                in_phase(HubPhase::Running, Component::up(name, message))
            }
            _ => in_phase(
                self.phase,
                Component::new(name, Condition::Provisioning, "connecting"),
            ),
        }
    }
}

fn watches_facts(part: &Component) -> bool {
    WatchedKind::of_hub()
        .any(|watched| matches!(watched, WatchedKind::Facts(_)) && component(watched) == part.name)
}

fn in_phase(phase: HubPhase, component: Component) -> Component {
    Component {
        phase: Some(phase),
        ..component
    }
}
