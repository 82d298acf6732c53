//! `handsoff audit replay`

use std::path::PathBuf;

use anyhow::Context;

use super::selection::{FilterFlags, SourceFlags};
use crate::audit::record::Body;
use crate::audit::review::replay::{self, Replay};
use crate::cli::flags::Format;
use crate::cluster::Connector;
use crate::policy::file::LoadedPolicy;

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    sources: SourceFlags,
    /// The policy to try, or the chart's values
    #[arg(long, value_name = "FILE")]
    policy: PathBuf,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    selection: FilterFlags,
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let loaded = LoadedPolicy::read_strictly(&flags.policy)
        .with_context(|| format!("--policy {}", flags.policy.display()))?;
    let records = flags.selection.records(None, connector)?;
    let mut replay = Replay::default();
    records.read(&flags.sources.into(), connector, |record| {
        if let Body::Decision(decision) = &record.body {
            replay.add(&record.id, decision, &loaded.policy);
        }
    })?;
    flags
        .output
        .print(&replay, || replay::text::replay(&replay))
}
