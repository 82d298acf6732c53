//! `handsoff approve`

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::Exit;
use super::flags::Format;
use crate::api::pause::Frozen;
use crate::api::unlock::{Resource, Unlock};
use crate::cluster::{ApiError, Connector};
use crate::incident::commands::{data, text, waiting};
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
    /// Do not ask first. Without a terminal it never asks
    #[arg(short, long)]
    yes: bool,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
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
    let found = waiting::for_request(&cluster, &reference).await?;
    let found = found.with_context(|| {
        format!("{reference} not found; it may have been approved, withdrawn or have lapsed")
    })?;
    let request = Unlock::read(found.root());
    ensure!(
        request.is_pending(Timestamp::now()),
        "{reference} is approved already, or has lapsed"
    );

    let frozen = Frozen::of(found.root());
    flags.output.say(&text::asked(&request, &frozen))?;
    ensure!(
        flags.yes || output::confirm("Approve it?")? != Some(false),
        "nothing was approved"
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
    let opened =
        tokio::time::timeout(OPENING_TIMEOUT, waiting::for_approval(&cluster, &request)).await;
    let unlock = opened.context(
        "it is approved, but the controller has not opened it yet; see `handsoff status`",
    )??;
    flags.output.print(
        &json!({"unlock": data::unlock(&unlock), "frozen": frozen}),
        || format!("Approved. {}", text::opened(&unlock)),
    )?;
    Ok(Exit::Success)
}
