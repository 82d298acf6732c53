//! `handsoff serve`

mod installation;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use self::installation::InstallationFlags;
use super::{Exit, daemon};
use crate::audit::journal::{Journal, port};
use crate::audit::record::Component;
use crate::cluster::lookups::LiveLookups;
use crate::cluster::{Cluster, Connector};
use crate::policy::file::LoadedPolicy;
use crate::runtime::health::{self, Health};
use crate::runtime::http;
use crate::runtime::tasks::Tasks;
use crate::runtime::tls::{self, ServingCertificate};
use crate::text::Usage;
use crate::watches::policy::PolicyFile;
use crate::watches::reflector::Reflector;
use crate::watches::seal_keys;
use crate::webhook::admin::{self, Admin};
use crate::webhook::body_limits::BodyLimits;
use crate::webhook::callers::Callers;
use crate::webhook::metrics::Metrics;
use crate::webhook::replica::attributions::Attributions;
use crate::webhook::replica::events::Events;
use crate::webhook::replica::probe;
use crate::webhook::replica::status_map::StatusMap;
use crate::webhook::replica::unlock_gc::clear_expired;
use crate::webhook::replica::write_notes::WriteNotes;
use crate::webhook::{self, Webhook};

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);
/// How long shutdown waits for the background tasks to stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long shutdown waits for this replica's entry to be removed from the status ConfigMap.
const STATUS_REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);

/// Run the admission webhook
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handsoff serve --listen 127.0.0.1:8443 --tls-cert tls.crt --tls-key tls.key --policy policy.yaml --audit-dir ./audit"
)]
pub(crate) struct Flags {
    /// Where reviews are served, over TLS. Any address but a loopback one needs --registration or --client-ca
    #[arg(
        long,
        env = "HANDSOFF_LISTEN",
        default_value = "0.0.0.0:8443",
        value_name = "ADDR"
    )]
    listen: SocketAddr,
    /// Where /healthz, /readyz, /metrics and /status are served, over HTTP
    #[arg(
        long,
        env = "HANDSOFF_ADMIN_LISTEN",
        default_value = "0.0.0.0:8080",
        value_name = "ADDR"
    )]
    admin_listen: SocketAddr,
    /// A loopback address on which to serve the journal, for `handsoff audit` to reach through the API server
    #[arg(long, env = "HANDSOFF_JOURNAL_LISTEN", value_parser = loopback_address, value_name = "ADDR")]
    journal_listen: Option<SocketAddr>,
    /// The serving certificate chain in PEM, reloaded on change
    #[arg(
        long,
        env = "HANDSOFF_TLS_CERT",
        default_value = "/etc/handsoff/tls/tls.crt",
        value_name = "FILE"
    )]
    tls_cert: PathBuf,
    /// Its private key
    #[arg(
        long,
        env = "HANDSOFF_TLS_KEY",
        default_value = "/etc/handsoff/tls/tls.key",
        value_name = "FILE"
    )]
    tls_key: PathBuf,
    /// Accept only callers with a client certificate from this CA
    #[arg(long, env = "HANDSOFF_CLIENT_CA", value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// The policy, reloaded on change [default: warn everywhere]
    #[arg(long, env = "HANDSOFF_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The journal's folder, shared with the sidecar
    #[arg(
        long,
        env = "HANDSOFF_AUDIT_DIR",
        default_value = "/var/lib/handsoff",
        value_name = "DIR"
    )]
    audit_dir: PathBuf,
    /// The most that the journal may take on disk; beyond it, records are counted and dropped
    #[arg(long, env = "HANDSOFF_AUDIT_CAP", default_value = "256Mi", value_parser = daemon::size, value_name = "SIZE")]
    audit_cap: u64,
    /// Keep masked values encrypted with these keys, reloaded on change: a file, or `secret://NAMESPACE/NAME/KEY`
    #[arg(long, env = "HANDSOFF_SEAL_KEYS", value_name = "PLACE")]
    seal_keys: Option<String>,
    /// The user name of `handsoff controller`, which alone may open approved unlocks
    #[arg(long, env = "HANDSOFF_CONTROLLER_USER", default_value = webhook::USUAL_CONTROLLER, value_name = "NAME")]
    controller_user: String,
    /// How long to keep serving after SIGTERM, while the Service forgets this replica
    #[arg(long, env = "HANDSOFF_SHUTDOWN_DELAY", default_value = "5s", value_parser = daemon::pause, value_name = "DURATION")]
    shutdown_delay: Duration,
    #[command(flatten)]
    daemon: daemon::DaemonFlags,
    #[command(flatten)]
    installation: InstallationFlags,
}

fn loopback_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse::<SocketAddr>().ok();
    address
        .filter(|address| address.ip().is_loopback())
        .ok_or("it must be a loopback address with a port, such as 127.0.0.1:8081, because the journal is served to anybody who connects")
}

impl Flags {
    /// A port that is taken costs the readers their way in, and must not stop admission.
    async fn serve_journal(&self, tasks: &Tasks, health: &Health) {
        let Some(address) = self.journal_listen else {
            return;
        };
        match bind(address, "--journal-listen").await {
            Ok(listener) => {
                let router = port::router(self.audit_dir.clone());
                tasks.spawn(
                    "journal-port",
                    http::serve(listener, None, router, CancellationToken::new()),
                );
            }
            Err(error) => {
                health.report(health::Component::degraded(
                    "journal-port",
                    format!("{error:#}"),
                    "choose another audit.port",
                ));
            }
        }
    }

    fn callers(&self) -> anyhow::Result<Callers> {
        let is_open = !self.listen.ip().is_loopback() && self.client_ca.is_none();
        anyhow::ensure!(
            !is_open || self.installation.registration.is_some(),
            Usage(format!(
                "anybody who reaches {} could add records under any name; give --client-ca or --registration, or listen on a loopback address",
                self.listen
            ))
        );
        Ok(Callers::new(is_open))
    }

    fn initial_policy(&self) -> anyhow::Result<LoadedPolicy> {
        LoadedPolicy::initial(self.policy.as_deref()).with_context(|| {
            let path = self.policy.clone().unwrap_or_default();
            format!("--policy {}", path.display())
        })
    }

    /// Loads the certificate from its files. A self-managed one stays empty until its controller has issued it.
    fn certificate(
        &self,
        tasks: &Tasks,
        health: &Arc<Health>,
    ) -> anyhow::Result<Arc<ServingCertificate>> {
        let certificate = Arc::new(ServingCertificate::default());
        if self.installation.ca_secret.is_none() {
            let paths = [self.tls_cert.clone(), self.tls_key.clone()];
            tls::files::spawn_reloader(tasks, paths, Arc::clone(&certificate), Arc::clone(health))
                .context("--tls-cert and --tls-key")?;
        }
        Ok(certificate)
    }

    fn tls_acceptor(&self, certificate: Arc<ServingCertificate>) -> anyhow::Result<TlsAcceptor> {
        let client_ca = match &self.client_ca {
            Some(path) => Some(tls::files::read(path).context("--client-ca")?),
            None => None,
        };
        let config = certificate
            .server_config(client_ca.as_deref())
            .context("--client-ca")?;
        Ok(Arc::new(config).into())
    }

    fn begin_journal(&self, cluster_name: &str) -> anyhow::Result<Journal> {
        Journal::begin(
            &self.audit_dir,
            self.audit_cap,
            cluster_name,
            Component::Serve,
        )
        .with_context(|| format!("--audit-dir {}", self.audit_dir.display()))
    }
}

pub(super) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    // Reviews have a thread to themselves, so that neither they nor the watches and probes hold up the other. One
    // answers thousands a second, and a second one would mostly compete with it for the journal.
    let reviews = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let result = connector
        .runtime
        .block_on(serve(flags, connector, &reviews));
    reviews.shutdown_background();
    result
}

async fn serve(flags: Flags, connector: &Connector, reviews: &Runtime) -> anyhow::Result<Exit> {
    let leaving = flags.daemon.begin()?;
    let health = Arc::new(Health::default());
    let tasks = Tasks::reporting_to(Arc::clone(&health));

    // The journal begins last, so that a mistake in the flags leaves no unfinished stream behind.
    let loaded = flags.initial_policy()?;
    let callers = Arc::new(flags.callers()?);
    let certificate = flags.certificate(&tasks, &health)?;
    let tls = flags.tls_acceptor(Arc::clone(&certificate))?;

    let cluster = connector.connect().await?;
    let namespace = connector.namespace_in(&cluster);
    let ring = seal_keys::follow(&tasks, flags.seal_keys.clone(), &cluster, &health).await?;
    let listener = bind(flags.listen, "--listen").await?;
    let admin_listener = bind(flags.admin_listen, "--admin-listen").await?;
    let journal = Arc::new(flags.begin_journal(&loaded.policy.cluster)?);

    flags.serve_journal(&tasks, &health).await;

    let policy = PolicyFile::spawn(
        &tasks,
        flags.policy,
        loaded,
        Arc::clone(&health),
        Some(Arc::clone(&journal)),
    );
    let webhook = Arc::new(Webhook {
        reflector: spawn_watches(&tasks, &cluster, &health, &policy, &journal),
        policy,
        lookups: LiveLookups::new(cluster.clone()),
        events: Events::spawn(&tasks, cluster.clone()),
        write_notes: WriteNotes::spawn(&tasks, cluster.clone()),
        attributions: Attributions::spawn(&tasks, cluster.clone(), Arc::clone(&journal)),
        journal,
        metrics: Metrics::default(),
        body_limits: BodyLimits::default(),
        callers,
        policy_map: flags
            .installation
            .policy_map
            .clone()
            .map(|name| (namespace.into(), name)),
        coalescer: Arc::default(),
        ring,
        actor_hints: Arc::default(),
        controller: flags.controller_user,
        leaving: leaving.clone(),
        tasks: tasks.clone(),
    });
    tasks.spawn(
        "journal",
        maintain_journal(tasks.clone(), Arc::clone(&webhook)),
    );
    let admin = Arc::new(Admin {
        webhook: Arc::clone(&webhook),
        health,
        certificate,
    });
    let installation = &flags.installation;
    installation.spawn_controllers(&tasks, &cluster, namespace, &admin);
    let status_map = installation.spawn_status_map(&tasks, &cluster, namespace, &admin);

    tracing::info!(listen = %listener.local_addr()?, admin = %admin_listener.local_addr()?, "serving");
    // The admin port answers probes while the webhook drains, and stops with the other tasks.
    let never = CancellationToken::new();
    tasks.spawn(
        "admin",
        http::serve(
            admin_listener,
            None,
            admin::router(admin, flags.admin_listen),
            never,
        ),
    );
    let drain = CancellationToken::new();
    let router = webhook::router(Arc::clone(&webhook)).merge(probe::router());
    let serving = {
        let _on_their_thread = reviews.enter();
        tasks.spawn(
            "webhook",
            http::serve(listener, Some(tls), router, drain.clone()),
        )
    };

    leaving.cancelled().await;
    tracing::info!("shutting down");
    tokio::time::sleep(flags.shutdown_delay).await;
    drain.cancel();
    serving.await?;
    finish(&tasks, &webhook, status_map).await;
    Ok(Exit::Success)
}

pub(super) async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("{flag} {address}"))
}

/// Starts the tasks that fill the cache, and the one that clears away the expired unlocks in it.
fn spawn_watches(
    tasks: &Tasks,
    cluster: &Cluster,
    health: &Arc<Health>,
    policy: &Arc<PolicyFile>,
    journal: &Arc<Journal>,
) -> Arc<Reflector> {
    let reflector = Reflector::spawn(
        tasks,
        cluster.clone(),
        policy.settings.subscribe(),
        Arc::clone(health),
        Some(Arc::clone(journal)),
    );
    reflector.spawn_hubs(tasks, Arc::clone(policy));
    tasks.spawn(
        "unlock-gc",
        clear_expired(
            cluster.clone(),
            Arc::clone(&reflector),
            Arc::clone(policy),
            Arc::clone(journal),
        ),
    );
    reflector
}

async fn maintain_journal(tasks: Tasks, webhook: Arc<Webhook>) {
    loop {
        tokio::time::sleep(MAINTENANCE_INTERVAL).await;
        webhook.flush_coalesced(Timestamp::now());
        let journal = Arc::clone(&webhook.journal);
        let sync = tasks.spawn_blocking(move || {
            journal.maintain();
        });
        let _ = sync.await;
    }
}

/// The tasks stop first, so that none of them appends to the journal after its `stop` record.
async fn finish(tasks: &Tasks, webhook: &Webhook, status_map: Option<StatusMap>) {
    tasks.stop(STOP_TIMEOUT).await;
    webhook.flush_coalesced(Timestamp::MAX);
    webhook.journal.finish();
    if let Some(map) = status_map {
        let _ = tokio::time::timeout(STATUS_REMOVAL_TIMEOUT, map.post(None)).await;
    }
}
