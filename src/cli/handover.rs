//! `handsoff handover`, which the chart runs while persistence is being turned on.
//!
//! It is the last Pod of the old Deployment. Its rollout keeps an old replica serving until this Pod is ready.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Exit, daemon};
use crate::cluster::{Cluster, Connector, built_in};
use crate::k8s::api_resources::Scope;

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Open a port once a replica of a StatefulSet is ready
#[derive(clap::Args)]
pub(crate) struct Flags {
    #[arg(long, value_name = "NAME")]
    stateful_set: String,
    #[arg(long, value_name = "ADDR")]
    listen: SocketAddr,
    #[command(flatten)]
    daemon: daemon::DaemonFlags,
}

pub(crate) async fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let stop = flags.daemon.begin()?;
    let cluster = connector.connect().await?;
    let namespace = connector.namespace_in(&cluster);
    let hand_over = async {
        while !is_ready(&cluster, namespace, &flags.stateful_set).await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        tracing::info!("a new replica is ready, and the next upgrade removes this Pod");
        let listener = tokio::net::TcpListener::bind(flags.listen).await?;
        loop {
            listener.accept().await?;
        }
    };
    stop.run_until_cancelled(hand_over)
        .await
        .unwrap_or(Ok(Exit::Success))
}

/// The others may need the old replica's node, in the host's network or under anti-affinity.
async fn is_ready(cluster: &Cluster, namespace: &str, name: &str) -> bool {
    let api = built_in("apps", "StatefulSet", Scope::Namespaced);
    cluster.get(&api, namespace, name).await.is_ok_and(|set| {
        set.root()
            .at("status.readyReplicas")
            .raw()
            .parse::<u32>()
            .is_ok_and(|ready| ready > 0)
    })
}
