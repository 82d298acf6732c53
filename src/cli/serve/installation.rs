//! The flags that name the chart's objects, and the tasks that look after those.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::cluster::Cluster;
use crate::policy::Span;
use crate::runtime::tasks::Tasks;
use crate::runtime::tls;
use crate::watches::policy_map::PolicyMap;
use crate::webhook::admin::Admin;
use crate::webhook::replica::certificates::SelfManaged;
use crate::webhook::replica::peers;
use crate::webhook::replica::probe::Probe;
use crate::webhook::replica::secret_path::{self, SecretPath};
use crate::webhook::replica::status_map::StatusMap;
use crate::webhook::replica::webhook_config::WebhookConfigWatcher;

/// The objects that the chart makes. The namespaced ones are in `--namespace`.
#[derive(clap::Args)]
#[command(next_help_heading = "Installation")]
pub(super) struct InstallationFlags {
    /// Our ValidatingWebhookConfiguration. Its changes are recorded, and only calls to the secret path in it are believed
    #[arg(long, env = "HANDSOFF_REGISTRATION", value_name = "NAME")]
    pub registration: Option<String>,
    /// The ConfigMap in which to post this replica's status
    #[arg(long, env = "HANDSOFF_STATUS_MAP", value_name = "NAME")]
    status_map: Option<String>,
    /// The ConfigMap that --policy is mounted from. It is watched, so that a change is in force at once
    #[arg(long, env = "HANDSOFF_POLICY_MAP", value_name = "NAME")]
    pub policy_map: Option<String>,
    /// Keep testing that the API server reaches a replica, with dry runs on the status ConfigMap
    #[arg(long, env = "HANDSOFF_PROBE", requires = "status_map")]
    probe: bool,
    /// Record which other replicas run, so that `audit verify` misses the records of one
    #[arg(long, env = "HANDSOFF_NAME_PEERS", requires = "status_map")]
    name_peers: bool,
    /// Manage certificates, with the CA in this Secret, in place of --tls-cert and --tls-key
    #[arg(
        long,
        env = "HANDSOFF_CA_SECRET",
        requires = "registration",
        value_name = "NAME"
    )]
    pub ca_secret: Option<String>,
    /// The Service that the self-managed certificate is for
    #[arg(
        long,
        env = "HANDSOFF_SERVICE",
        default_value = "handsoff",
        value_name = "NAME"
    )]
    service: String,
    /// How long a self-managed CA lasts
    #[arg(
        long,
        env = "HANDSOFF_CA_LIFETIME",
        default_value = "8760h",
        value_name = "DURATION"
    )]
    ca_lifetime: Span,
    /// How long a self-managed serving certificate lasts
    #[arg(
        long,
        env = "HANDSOFF_LEAF_LIFETIME",
        default_value = "720h",
        value_name = "DURATION"
    )]
    leaf_lifetime: Span,
}

impl InstallationFlags {
    fn status_map(&self, cluster: &Cluster, namespace: &str) -> Option<StatusMap> {
        Some(StatusMap {
            name: self.status_map.clone()?,
            cluster: cluster.clone(),
            namespace: namespace.into(),
        })
    }

    /// Starts to watch the policy and the webhook configuration, and to manage certificates, if the flags ask for that.
    pub(super) fn spawn_controllers(
        &self,
        tasks: &Tasks,
        cluster: &Cluster,
        namespace: &str,
        admin: &Admin,
    ) {
        let policy_map = self.policy_map.clone().map(|name| PolicyMap {
            cluster: cluster.clone(),
            namespace: namespace.into(),
            name,
        });
        if let Some(map) = policy_map.clone() {
            tasks.spawn(
                "policy-map",
                map.follow(Arc::clone(&admin.webhook.policy), Arc::clone(&admin.health)),
            );
        }
        let Some(name) = &self.registration else {
            return;
        };
        admin
            .health
            .require(secret_path::COMPONENT, "the path is not known yet");
        let keeper = SecretPath {
            cluster: cluster.clone(),
            registration: name.clone(),
            status_map: self.status_map(cluster, namespace),
            callers: Arc::clone(&admin.webhook.callers),
            health: Arc::clone(&admin.health),
            late: admin.webhook.metrics.late.clone(),
        };
        tasks.spawn("secret-path", keeper.run());
        let changed = Arc::new(Notify::new());
        if let Some(secret) = &self.ca_secret {
            admin.health.require(tls::COMPONENT, "not issued yet");
            let certificates = SelfManaged {
                cluster: cluster.clone(),
                namespace: namespace.into(),
                secret: secret.clone(),
                service: self.service.clone(),
                registration: name.clone(),
                ca_lifetime: self.ca_lifetime.0,
                leaf_lifetime: self.leaf_lifetime.0,
                serving: Arc::clone(&admin.certificate),
            };
            tasks.spawn(
                "certificates",
                certificates.run(Arc::clone(&admin.health), Arc::clone(&changed)),
            );
        }
        let watcher = WebhookConfigWatcher {
            cluster: cluster.clone(),
            name: name.clone(),
            health: Arc::clone(&admin.health),
            journal: Arc::clone(&admin.webhook.journal),
            changed,
            callers: Arc::clone(&admin.webhook.callers),
            keeps_ca_bundle: self.ca_secret.is_some(),
        };
        tasks.spawn("webhook-config", watcher.run_beside(policy_map));
    }

    /// Starts to post this replica's status until it is told to stop, if the flags name a ConfigMap for that.
    pub(super) fn spawn_status_map(
        &self,
        tasks: &Tasks,
        cluster: &Cluster,
        namespace: &str,
        admin: &Arc<Admin>,
    ) -> Option<StatusMap> {
        let map = self.status_map(cluster, namespace)?;
        let journal = &admin.webhook.journal;
        let stream = self.name_peers.then(|| journal.head().stream);
        if self.name_peers {
            let naming = peers::keep_recorded(map.clone(), Arc::clone(journal));
            let leaving = admin.webhook.leaving.clone();
            tasks.spawn("peers", async move {
                leaving.run_until_cancelled(naming).await;
            });
        }
        if self.probe {
            let probe = Probe {
                map: map.clone(),
                health: Arc::clone(&admin.health),
                journal: Arc::clone(&admin.webhook.journal),
            };
            let leaving = admin.webhook.leaving.clone();
            tasks.spawn("probe", async move {
                leaving.run_until_cancelled(probe.run()).await;
            });
        }
        let leaving = admin.webhook.leaving.clone();
        let admin = Arc::clone(admin);
        let posting = map.clone().keep_posted(stream, move || admin.status());
        tasks.spawn("status-map", async move {
            leaving.run_until_cancelled(posting).await;
        });
        Some(map)
    }
}
