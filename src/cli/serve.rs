//! `handsoff serve`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::target::ClusterFlags;
use super::{Outcome, daemon};
use crate::audit::journal::Journal;
use crate::health::Health;
use crate::http::{self, intake::Intake};
use crate::inquiry::Inquirer;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::policy_file::{Loaded, PolicyFile};
use crate::record::{Body, Component};
use crate::tls::{self, ServingCertificate};
use crate::webhook::{self, Webhook, admin};

/// Run the admission webhook
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handsoff serve --tls-cert tls.crt --tls-key tls.key --policy policy.yaml --audit-dir ./audit"
)]
pub struct Flags {
    /// Where `POST /validate` is served, over TLS
    #[arg(long, env = "HANDSOFF_LISTEN", default_value = "0.0.0.0:8443", value_name = "ADDR")]
    listen: SocketAddr,
    /// Where /healthz, /readyz, /metrics and /status are served, over HTTP
    #[arg(long, env = "HANDSOFF_ADMIN_LISTEN", default_value = "0.0.0.0:8080", value_name = "ADDR")]
    admin_listen: SocketAddr,
    /// The serving certificate chain in PEM, reloaded on change
    #[arg(long, env = "HANDSOFF_TLS_CERT", default_value = "/etc/handsoff/tls/tls.crt", value_name = "FILE")]
    tls_cert: PathBuf,
    /// Its private key
    #[arg(long, env = "HANDSOFF_TLS_KEY", default_value = "/etc/handsoff/tls/tls.key", value_name = "FILE")]
    tls_key: PathBuf,
    /// Accept only callers with a client certificate from this CA
    #[arg(long, env = "HANDSOFF_CLIENT_CA", value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// The policy, reloaded on change [default: warn everywhere]
    #[arg(long, env = "HANDSOFF_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The journal's folder, shared with the sidecar
    #[arg(long, env = "HANDSOFF_AUDIT_DIR", default_value = "/var/lib/handsoff", value_name = "DIR")]
    audit_dir: PathBuf,
    /// The most that the journal may take on disk; beyond it, records are counted and dropped
    #[arg(long, env = "HANDSOFF_AUDIT_CAP", default_value = "256Mi", value_parser = daemon::size, value_name = "SIZE")]
    audit_cap: u64,
    /// How long to keep serving after SIGTERM, while the Service forgets this replica
    #[arg(long, env = "HANDSOFF_SHUTDOWN_DELAY", default_value = "5s", value_parser = daemon::pause, value_name = "DURATION")]
    shutdown_delay: Duration,
    #[command(flatten)]
    daemon: daemon::DaemonFlags,
}

pub async fn run(flags: Flags, cluster: &ClusterFlags) -> anyhow::Result<Outcome> {
    let leaving = flags.daemon.begin()?;
    let loaded = Loaded::initial(flags.policy.as_deref())
        .with_context(|| format!("--policy {}", flags.policy.clone().unwrap_or_default().display()))?;
    let (health, certificate) = (Arc::new(Health::default()), Arc::new(ServingCertificate::default()));
    tls::files::follow([flags.tls_cert, flags.tls_key], Arc::clone(&certificate), Arc::clone(&health))
        .context("--tls-cert and --tls-key")?;
    let client_authority = flags.client_ca.as_deref().map(tls::files::read).transpose().context("--client-ca")?;
    let tls = Arc::new(Arc::clone(&certificate).server_config(client_authority.as_deref()).context("--client-ca")?);
    let cluster = cluster.connect().await?;
    let listener = TcpListener::bind(flags.listen).await.with_context(|| format!("--listen {}", flags.listen))?;
    let admin_listener = TcpListener::bind(flags.admin_listen)
        .await
        .with_context(|| format!("--admin-listen {}", flags.admin_listen))?;
    let journal = Journal::begin(&flags.audit_dir, flags.audit_cap, &loaded.policy.cluster, Component::Serve);
    let journal = Arc::new(journal.with_context(|| format!("--audit-dir {}", flags.audit_dir.display()))?);

    let policy = PolicyFile::start(flags.policy, loaded, Arc::clone(&health), Arc::clone(&journal));
    let webhook = Arc::new(Webhook {
        mirror: Mirror::start(cluster.clone(), &policy.settings.subscribe(), Arc::clone(&health), Arc::clone(&journal)),
        policy,
        inquirer: Inquirer::new(cluster),
        journal: Arc::clone(&journal),
        metrics: Metrics::default(),
        intake: Intake::default(),
        folder: Mutex::default(),
        suspects: Mutex::default(),
        leaving: leaving.clone(),
    });
    let admin = Arc::new(admin::Admin { webhook: Arc::clone(&webhook), health, certificate });
    tracing::info!(listen = %listener.local_addr()?, admin = %admin_listener.local_addr()?, "serving");
    tokio::spawn(http::serve(admin_listener, None, admin::router(admin), CancellationToken::new()));
    tokio::spawn(maintain(Arc::clone(&webhook)));
    let stop = CancellationToken::new();
    let serving =
        tokio::spawn(http::serve(listener, Some(tls.into()), webhook::router(Arc::clone(&webhook)), stop.clone()));

    leaving.cancelled().await;
    tracing::info!("shutting down");
    tokio::time::sleep(flags.shutdown_delay).await;
    stop.cancel();
    serving.await?;
    webhook.close_folds(Timestamp::MAX);
    journal.append(Body::Stop {});
    journal.maintain();
    Ok(Outcome::Success)
}

async fn maintain(webhook: Arc<Webhook>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        webhook.close_folds(Timestamp::now());
        let journal = Arc::clone(&webhook.journal);
        let _ = tokio::task::spawn_blocking(move || journal.maintain()).await;
    }
}
