//! `handsoff lock`

use std::path::PathBuf;

use serde_json::{Value, json};

use super::Exit;
use super::flags::{Format, SurveyFlags};
use super::unlock_target::TargetFlags;
use crate::api::pause::Pause;
use crate::cluster::Connector;
use crate::incident::commands::end_check::Comparison;
use crate::incident::commands::ending::{self, Ending};
use crate::incident::commands::selection::ChosenIncidents;
use crate::incident::commands::{data, text};
use crate::incident::verdict::{Verdict, verdict_on};
use crate::text::output;

/// End your unlock early. Its pause ends too, unless that would undo your fix: then this exits 1
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  handsoff lock deploy/web -n shop\n  handsoff lock deploy/web -n shop --repo .\n  handsoff lock --all -n shop",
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
    /// A checkout of the manager's repository, to compare the incident's changes with. It is fetched if it is behind. Repeat it for each repository
    #[arg(long, value_name = "DIR")]
    repo: Vec<PathBuf>,
    /// Accept a value that Git has gained since the incident began, in the place of your edit
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    survey: SurveyFlags,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

/// Returns the pause as data, and whether it is over.
fn end_pause(
    flags: &Flags,
    ending: &Ending<'_>,
    pause: &Pause,
    comparison: Comparison,
) -> anyhow::Result<(Value, bool)> {
    let (findings, verdict) = (
        comparison.findings.clone(),
        verdict_on(&comparison.findings),
    );
    let shown = text::findings(&findings);
    let is_asked = verdict == Verdict::Asks && !pause.status.phase.is_over();
    if is_asked {
        flags.output.say(&shown)?;
    }
    let is_superseded = is_asked
        && (flags.yes
            || output::confirm("Resume, and let Git's values replace these?")? == Some(true));
    let after = if flags.force {
        ending.force(pause)
    } else {
        ending.end(pause, comparison, is_superseded)
    }?;
    let Some(after) = after else {
        return Ok((
            json!({"name": pause.reference.name, "phase": "Ended", "message": "it was deleted"}),
            true,
        ));
    };
    let is_over = after.status.phase.is_over();
    // Where Argo CD has vouched for what the comparison could not, the doubts are of no more use.
    let is_settled = is_over && verdict == Verdict::Holds;
    if !is_asked && !is_settled {
        flags.output.say(&shown)?;
    }
    flags.output.say(&text::pause_outcome(
        &after,
        (!flags.repo.is_empty() && !is_superseded).then_some(verdict),
    ))?;
    let mut row = data::pause(&after);
    row["changes"] = json!(findings);
    Ok((row, is_over))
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
        inputs: flags.survey.inputs(None),
        checkouts: &flags.repo,
    };
    let delete = |unlock| {
        connector
            .runtime
            .block_on(ending::delete(&selection.cluster, unlock))
    };
    // Requests go first, so that none is approved and opened afterwards.
    for request in &selection.requests {
        delete(request)?;
        flags.output.say(&text::withdrawn(request))?;
    }
    // This comes before the unlocks end, since a pause that outlasts its unlock sets off alerts.
    let compare = |pause| {
        if flags.force {
            Comparison::default()
        } else {
            ending.compare(pause)
        }
    };
    let comparisons: Vec<_> = selection.pauses.iter().map(compare).collect();
    for unlock in &selection.unlocks {
        delete(unlock)?;
        flags.output.say(&text::ended(unlock))?;
    }
    for other in &selection.others {
        flags.output.say(&text::still_covering(other))?;
    }
    let ended = selection
        .pauses
        .iter()
        .zip(comparisons)
        .map(|(pause, comparison)| end_pause(flags, &ending, pause, comparison));
    let (pauses, are_over): (Vec<_>, Vec<_>) = ended.collect::<anyhow::Result<_>>()?;
    if flags.output != Format::Text {
        let [withdrawn, ended, still_open] =
            [&selection.requests, &selection.unlocks, &selection.others]
                .map(|all| all.iter().map(data::unlock).collect::<Value>());
        flags.output.print(&json!({"withdrawn": withdrawn, "ended": ended, "stillOpen": still_open, "pauses": pauses}), String::new)?;
    }
    Ok(if are_over.contains(&false) {
        Exit::Finding
    } else {
        Exit::Success
    })
}
