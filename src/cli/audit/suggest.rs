//! `handsoff policy suggest`

use std::path::PathBuf;

use anyhow::Context;

use super::selection::{FilterFlags, SourceFlags};
use crate::audit::review::suggest::{self, Suggester};
use crate::cluster::Connector;
use crate::policy::file::LoadedPolicy;
use crate::text::output;

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    sources: SourceFlags,
    /// The policy in force, or the chart's values. What it covers already is not suggested
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    selection: FilterFlags,
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let read = |path: &PathBuf| {
        LoadedPolicy::initial(Some(path)).with_context(|| format!("--policy {}", path.display()))
    };
    let in_force = flags.policy.as_ref().map(read).transpose()?;
    let mut suggester = Suggester::new(in_force.map(|loaded| loaded.policy));
    let records = flags.selection.records(None, connector)?;
    records.read(&flags.sources.into(), connector, |record| {
        suggester.add(record);
    })?;
    output::print(&suggest::text::suggestions(&suggester.finish()))
}
