//! `handsoff controller`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use super::serve::bind;
use super::{Exit, daemon};
use crate::cluster::Connector;
use crate::incident::controller::Controller;
use crate::incident::controller::admin::{self, ControllerMetrics};
use crate::incident::controller::lease::Lease;
use crate::policy::file::LoadedPolicy;
use crate::runtime::health::Health;
use crate::runtime::http;
use crate::runtime::tasks::Tasks;
use crate::watches::policy::PolicyFile;
use crate::watches::policy_map::PolicyMap;
use crate::watches::reflector::Reflector;

/// How long shutdown waits for the tasks, and again for giving up the Lease.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// Carry out the pauses and approvals of unlocks
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  handsoff controller --policy policy.yaml --admin-listen 127.0.0.1:8080 -n handsoff"
)]
pub(crate) struct Flags {
    /// The policy, reloaded on change
    #[arg(long, env = "HANDSOFF_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The ConfigMap that --policy is mounted from. It is watched, so that a change is in force at once
    #[arg(long, env = "HANDSOFF_POLICY_MAP", value_name = "NAME")]
    policy_map: Option<String>,
    /// Where /healthz, /readyz and /metrics are served, over HTTP
    #[arg(
        long,
        env = "HANDSOFF_ADMIN_LISTEN",
        default_value = "0.0.0.0:8080",
        value_name = "ADDR"
    )]
    admin_listen: SocketAddr,
    /// The Lease in --namespace by which the replicas elect their leader
    #[arg(
        long,
        env = "HANDSOFF_LEASE",
        default_value = "handsoff-controller",
        value_name = "NAME"
    )]
    lease: String,
    #[command(flatten)]
    daemon: daemon::DaemonFlags,
}

pub(crate) async fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let stop = flags.daemon.begin()?;
    let health = Arc::new(Health::default());
    let tasks = Tasks::reporting_to(Arc::clone(&health));
    let loaded = LoadedPolicy::initial(flags.policy.as_deref()).context("--policy")?;
    let cluster = connector.connect().await?;
    let listener = bind(flags.admin_listen, "--admin-listen").await?;
    let namespace = connector.namespace_in(&cluster);

    let policy = PolicyFile::spawn(&tasks, flags.policy, loaded, Arc::clone(&health), None);
    if let Some(name) = flags.policy_map {
        let map = PolicyMap {
            cluster: cluster.clone(),
            namespace: namespace.into(),
            name,
        };
        tasks.spawn(
            "policy-map",
            map.follow(Arc::clone(&policy), Arc::clone(&health)),
        );
    }
    let lease = Arc::new(Lease::new(cluster.clone(), namespace, &flags.lease));
    tasks.spawn("lease", Arc::clone(&lease).campaign(Arc::clone(&health)));
    let controller = Arc::new(Controller {
        reflector: Reflector::spawn(
            &tasks,
            cluster.clone(),
            policy.settings.subscribe(),
            Arc::clone(&health),
            None,
        ),
        cluster,
        policy,
        health,
        lease: Arc::clone(&lease),
        metrics: ControllerMetrics::default(),
        lacks_auto_sync_switch: AtomicBool::new(false),
    });
    controller.spawn(&tasks);
    tasks.spawn(
        "admin",
        http::serve(
            listener,
            None,
            admin::router(controller),
            CancellationToken::new(),
        ),
    );

    stop.cancelled().await;
    tasks.stop(STOP_TIMEOUT).await;
    let _ = tokio::time::timeout(STOP_TIMEOUT, lease.resign()).await;
    Ok(Exit::Success)
}
