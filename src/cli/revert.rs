//! `handsoff revert`

use std::io::IsTerminal;
use std::path::PathBuf;

use anstream::{eprint, eprintln};
use anyhow::{Context, bail};
use serde_json::json;

use super::Exit;
use super::flags::SurveyFlags;
use crate::cluster::{Connector, Patch};
use crate::git::compare::{self, HandEdit, InGit, State};
use crate::git::workbench::Survey;
use crate::text::{Usage, count, output, printable};

/// Take an object's open hand edits out
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff revert deploy/web -n shop
  handsoff revert deploy/web -n shop --repo . --yes")]
pub(crate) struct Flags {
    /// The object, as kubectl names it
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// A checkout of the manager's repository. It is needed where the object does not tell Git's values
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    #[command(flatten)]
    survey: SurveyFlags,
}

fn confirm() -> anyhow::Result<()> {
    if !std::io::stdin().is_terminal() {
        bail!(Usage(
            "nothing was changed; give --yes to take these edits out".into()
        ));
    }
    eprint!("Take these edits out? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    anyhow::ensure!(
        ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
        "nothing was changed"
    );
    Ok(())
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let mut survey = Survey::open(&flags.survey.inputs(flags.repo.as_deref()), connector)?;
    let object = survey.resolve(&flags.object)?;
    let drift = survey.inspect(&object)?;
    survey.check_checkout()?;
    let standing = drift.edits.iter().filter(|edit| edit.state != State::InGit);
    let (certain, doubtful): (Vec<&HandEdit>, Vec<_>) =
        standing.partition(|edit| edit.state == State::Open && edit.git != InGit::Unknown);
    if certain.is_empty() && doubtful.is_empty() {
        output::print(&format!(
            "{} has no open hand edit.\n",
            printable(&object.to_string())
        ))?;
    }
    if !certain.is_empty() {
        output::print(&compare::text::text(&drift, certain.iter().copied()))?;
        if !flags.yes {
            confirm()?;
        }
        // The version makes the patch fail if the object has changed since it was shown.
        let version = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": drift.live["metadata"]["resourceVersion"]});
        let mut patch = json_patch::diff(&drift.live, &drift.without(&certain));
        patch.0.push(serde_json::from_value(version)?);
        let api = survey
            .snapshot
            .cache
            .catalog
            .find(&object.group, &object.kind)
            .context("its kind is gone")?;
        connector.runtime.block_on(survey.cluster.patch(
            api,
            &object.namespace,
            &object.name,
            &Patch::Json(patch),
        ))?;
        output::print(&format!("Took out {}.\n", count(certain.len(), "edit")))?;
    }
    for edit in &doubtful {
        let cause = edit
            .cause
            .unwrap_or("the object does not tell Git's value; --repo does");
        eprintln!("{} stays: {cause}", printable(&edit.label));
    }
    Ok(if doubtful.is_empty() {
        Exit::Success
    } else {
        Exit::Finding
    })
}
