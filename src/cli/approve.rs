//! `handsoff approve`

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::Exit;
use crate::api::unlock::{Resource, Unlock};
use crate::cluster::{ApiError, Connector};
use crate::incident::commands::{self, waiting};
use crate::text::output;

const OPENING_TIMEOUT: Duration = Duration::from_secs(30);

/// Approve another person's request for an unlock
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  kubectl get unlockrequests -A\n  handsoff approve unlock-x7k2p -n payments"
)]
pub(crate) struct Flags {
    /// The UnlockRequest
    name: String,
    /// NAME is a ClusterUnlockRequest
    #[arg(long)]
    cluster: bool,
}

pub(crate) async fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let cluster = connector.connect().await?;
    let namespace = if flags.cluster {
        ""
    } else {
        connector.namespace_in(&cluster)
    };
    let name = flags.name.rsplit('/').next().unwrap_or_default();
    let reference = Resource::Request.kind_in(namespace).named(namespace, name);
    let found = cluster.get_own(&reference).await?;
    let found = found.with_context(|| {
        format!("{reference} not found; it may have been approved, withdrawn or have lapsed")
    })?;
    let request = Unlock::read(found.root());
    ensure!(
        request.is_pending(Timestamp::now()),
        "{reference} is approved already, or has lapsed"
    );

    let patch = json!({"spec": {"approvedBy": cluster.who_am_i().await?.username}});
    match cluster.patch_own(&reference, &request.uid, patch).await {
        Err(ApiError::Forbidden(message)) if message.contains("cannot patch") => {
            anyhow::bail!(
                "{message}\nThe chart's ClusterRole handsoff-approver gives that right; ask whoever runs handsoff."
            )
        }
        result => result?,
    };
    output::print(&commands::text::approved(&request))?;
    let opened =
        tokio::time::timeout(OPENING_TIMEOUT, waiting::until_gone(&cluster, &reference)).await;
    opened.context("the controller has not opened it yet; see `handsoff status`")??;
    Ok(Exit::Success)
}
