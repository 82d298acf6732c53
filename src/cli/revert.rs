//! `handsoff revert`

use std::path::PathBuf;

use anstream::eprintln;
use anyhow::bail;
use serde_json::json;

use super::Exit;
use super::flags::{Format, SurveyFlags};
use crate::cluster::Connector;
use crate::git::commands::revert::RevertPlan;
use crate::git::commands::survey::{Inputs, Survey};
use crate::git::compare::text::{self, Credentials};
use crate::incident::commands::gathering::learn_noted_writes;
use crate::text::{Usage, count, credentials, output, printable};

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
    /// Fetch the manager's repository with your Git credentials, and keep it in your cache folder
    #[arg(long)]
    fetch: bool,
    /// Only the fields that begin so, as `drift` prints them, whoever has written them
    #[arg(long, value_name = "FIELD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field: Vec<String>,
    #[command(flatten)]
    survey: SurveyFlags,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

fn confirm() -> anyhow::Result<()> {
    match output::confirm("Take these edits out?")? {
        Some(true) => Ok(()),
        Some(false) => bail!("nothing was changed"),
        None => bail!(Usage(
            "nothing was changed; give --yes to take these edits out".into()
        )),
    }
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let inputs = Inputs {
        may_fetch: flags.fetch,
        ..flags.survey.inputs(flags.repo.as_deref())
    };
    let mut survey = Survey::open(&inputs, connector)?;
    learn_noted_writes(&mut survey)?;
    let drift = survey.inspect(&survey.resolve(&flags.object)?)?;
    survey.coverage.check()?;
    let plan = RevertPlan::of(&survey, &drift, &flags.field)?;
    let say = |text: &str| {
        if flags.output == Format::Text {
            output::print(text)
        } else {
            Ok(())
        }
    };
    let object = printable(&drift.object.to_string());
    survey.coverage.warn();
    let is_suspended =
        flags.field.is_empty() && matches!(survey.suspension(&drift.object), Ok(Some(_)));
    if is_suspended {
        output::warn(&format!(
            "{object} was suspended by hand, and stays so, because that may protect a fix"
        ));
    }
    let is_done = if plan.edits.is_empty() {
        let is_clear = survey.coverage.has_compared_all() && !is_suspended;
        say(&if is_clear {
            format!("{object} has no open hand edit.\n")
        } else {
            format!("Nothing was taken out of {object}, but it may have a hand edit.\n")
        })?;
        is_clear
    } else if plan.refused().is_empty() {
        say(&text::text(
            &drift,
            plan.edits.iter().copied(),
            Credentials::Masked,
        ))?;
        if !flags.yes {
            confirm()?;
        }
        plan.carry_out(&survey)?;
        say(&format!("Took out {}.\n", count(plan.edits.len(), "edit")))?;
        true
    } else {
        for refused in plan.refused() {
            eprintln!(
                "{}",
                printable(&credentials::hide(&format!(
                    "{} stays: {}",
                    refused.field, refused.cause
                )))
            );
        }
        eprintln!("Nothing was changed.");
        if let Some(command) = plan.other_way() {
            eprintln!(
                "Its manager puts back what Git sets with: {}",
                printable(&command)
            );
        }
        false
    };
    if flags.output != Format::Text {
        let reverted: Vec<_> = plan
            .edits
            .iter()
            .filter(|_| is_done)
            .map(|edit| text::row(&drift, edit, Credentials::Masked))
            .collect();
        flags.output.print(
            &json!({"reverted": reverted, "refused": plan.refused()}),
            String::new,
        )?;
    }
    Ok(if is_done {
        Exit::Success
    } else {
        Exit::Finding
    })
}
