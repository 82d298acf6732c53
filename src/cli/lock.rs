//! `handsoff lock`

use std::path::PathBuf;

use super::Exit;
use super::flags::SurveyFlags;
use super::unlock_target::TargetFlags;
use crate::cluster::Connector;
use crate::incident::commands;
use crate::incident::commands::ending::{self, Ending};
use crate::incident::commands::selection::ChosenIncidents;
use crate::text::output;

/// End your unlock early. Its pause ends too, unless that would undo your fix: then this exits 1
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  handsoff lock deploy/web -n shop\n  handsoff lock deploy/web -n shop --repo .\n  handsoff lock --all",
    mut_arg("kind_and_name", |target| target.required(false).required_unless_present("all").default_value_if("all", "true", ""))
)]
pub(crate) struct Flags {
    #[command(flatten)]
    target: TargetFlags,
    /// With KIND/NAME, end everybody's unlocks that cover it. Without, end all of your own
    #[arg(long)]
    all: bool,
    /// Resume the manager even if that undoes edits. This is recorded
    #[arg(long, conflicts_with = "repo")]
    force: bool,
    /// A checkout that shows that Git has the edits, where the manager cannot tell
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    #[command(flatten)]
    survey: SurveyFlags,
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let selection = connector.runtime.block_on(async {
        if flags.target.object.is_empty() {
            return ChosenIncidents::of_user(connector, flags.target.user.as_deref()).await;
        }
        ChosenIncidents::of_target(&flags.target.resolve(connector).await?, flags.all).await
    })?;
    let ending = Ending {
        connector,
        selection: &selection,
        is_forced: flags.force,
        inputs: flags.survey.inputs(flags.repo.as_deref()),
    };
    let cluster = &selection.cluster;
    // Requests go first, so that none is approved and opened afterwards.
    for request in &selection.requests {
        connector
            .runtime
            .block_on(ending::delete(cluster, request))?;
        output::print(&commands::text::withdrawn(request))?;
    }
    for unlock in &selection.unlocks {
        connector
            .runtime
            .block_on(ending::delete(cluster, unlock))?;
        output::print(&commands::text::ended(unlock))?;
    }
    for other in &selection.others {
        output::print(&commands::text::still_covering(other))?;
    }
    let mut outcome = Exit::Success;
    for pause in &selection.pauses {
        if let Some(pause) = ending.end(pause)? {
            output::print(&commands::text::pause_outcome(&pause))?;
            if !pause.status.phase.is_over() {
                outcome = Exit::Finding;
            }
        }
    }
    Ok(outcome)
}
