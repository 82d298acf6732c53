//! `handsoff policy`

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::Exit;
use super::audit::suggest;
use crate::cluster::Connector;
use crate::policy::Policy;
use crate::policy::file::LoadedPolicy;
use crate::text::{count, output, word};

/// Check a policy file, suggest entries for it, or print its JSON Schema
#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Find the mistakes in a policy file, or in the policy in the chart's values file
    #[command(after_help = "Example:\n  handsoff policy check policy.yaml")]
    Check { file: PathBuf },
    /// Print the policy entries that would stop the false denials in an audit stream. Nothing is applied
    #[command(
        after_help = "Example:\n  handsoff policy suggest audit/ --since 14d --policy values.yaml"
    )]
    Suggest(Box<suggest::Flags>),
    /// Print the JSON Schema of the policy file, for editors
    Schema,
}

pub(crate) fn run(command: Command, connector: &Connector) -> anyhow::Result<Exit> {
    match command {
        Command::Check { file } => check(&file)?,
        Command::Suggest(flags) => suggest::run(*flags, connector)?,
        Command::Schema => {
            output::print(&(serde_json::to_string_pretty(&Policy::json_schema())? + "\n"))?;
        }
    }
    Ok(Exit::Success)
}

fn check(file: &Path) -> anyhow::Result<()> {
    let LoadedPolicy { policy, .. } =
        LoadedPolicy::read_strictly(file).with_context(|| file.display().to_string())?;
    output::print(&format!(
        "valid: mode {}, {}\n",
        word(policy.mode),
        count(policy.rules.len(), "rule")
    ))
}
