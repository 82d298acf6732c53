//! `handsoff edit`

use std::path::PathBuf;

use anstream::eprintln;
use anyhow::{Context, ensure};
use serde_json::Value;

use super::Exit;
use super::delivery::{Delivered, Delivery, Destination};
use super::flags::{Format, SurveyFlags};
use super::object_name::ObjectName;
use crate::cluster::Connector;
use crate::git::commands::backport::Backport;
use crate::git::commands::editing;
use crate::git::commands::survey::{Inputs, Survey};
use crate::k8s::object::SECRET;

/// Like `kubectl edit` and `kubectl patch`, but the change goes to Git and never to the cluster
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  handsoff edit deploy/web -n shop --pr
  handsoff edit deploy/web -n shop -p '{"spec":{"replicas":5}}' --pr --yes"#)]
pub(crate) struct Flags {
    #[command(flatten)]
    object: ObjectName,
    /// A strategic merge patch, or a JSON patch, in the place of `$KUBE_EDITOR` or `$EDITOR`
    #[arg(short, long, value_name = "PATCH")]
    patch: Option<String>,
    /// The checkout [default: the current folder if that is one of the manager's repository, or else a clone of our own]
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    /// Name this ticket in the commit and the pull request
    #[arg(long, value_name = "TICKET")]
    ticket: Option<String>,
    /// Push a new branch and open a pull request. Without this, the checkout's files are changed
    #[arg(long)]
    pr: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show the diff, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Only the fields that begin so. A field's full name also lets through a value that only looks like a credential
    #[arg(long, value_name = "FIELD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field: Vec<String>,
    #[command(flatten)]
    survey: SurveyFlags,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

impl Flags {
    fn destination(&self, is_users_checkout: bool) -> anyhow::Result<Destination> {
        ensure!(
            is_users_checkout || self.pr || self.dry_run || !self.yes,
            "this folder is no checkout of the manager's repository; give --pr, or --repo"
        );
        Ok(if self.dry_run {
            Destination::Nowhere
        } else if self.pr || !is_users_checkout {
            Destination::PullRequest
        } else {
            Destination::WorkingTree
        })
    }
}

fn deliver(
    flags: &Flags,
    survey: &mut Survey<'_>,
    delivery: &Delivery<'_>,
    wanted: Value,
) -> anyhow::Result<Exit> {
    let (mut backport, mut delivered) = (Backport::new(&flags.field), Delivered::default());
    if backport.add_wanted(survey, wanted)? {
        delivery.deliver(survey, &mut backport, &mut delivered)?;
        if delivered.is_empty() {
            eprintln!("Nothing to write: Git has that already.");
        }
    } else {
        eprintln!("Nothing to write: that changes nothing that Git could hold.");
    }
    let exit = delivered.finish(flags.output)?;
    Ok(if backport.has_left_edits {
        Exit::Finding
    } else {
        exit
    })
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    flags.object.split()?;
    let inputs = Inputs {
        may_fetch: flags.repo.is_none(),
        ..flags.survey.inputs(flags.repo.as_deref())
    };
    let mut survey = Survey::open(&inputs, connector)?;
    let object = flags
        .object
        .resolve(&survey.reader.cache().catalog, survey.namespace())?;
    ensure!(
        !object.is(SECRET),
        "a Secret's values are never written to Git; change it where it is encrypted or stored"
    );
    let live = survey
        .reader
        .get(&object)?
        .with_context(|| format!("{object} not found"))?;
    let manager = survey.manager_of(&live)?;
    let is_users_checkout = flags.repo.is_some() || survey.find_repository(&manager)?;
    let delivery = Delivery {
        destination: flags.destination(is_users_checkout)?,
        must_ask: !flags.yes,
        ticket: flags.ticket.as_deref(),
        format: flags.output,
    };
    delivery.check_can_ask()?;
    if flags.pr || !is_users_checkout {
        survey.follow(&manager, Some(&live))?;
    }
    if let Some(patch) = &flags.patch {
        let wanted = editing::patched(&survey.reader, &live, patch)?;
        return deliver(flags, &mut survey, &delivery, wanted);
    }
    if let Some(cause) = survey.inspect(&object)?.next.cause() {
        anyhow::bail!("no edit of {object} could be placed: {cause}");
    }
    // The file is removed only once its content is in Git, so that not even a kill loses it.
    let (_, file) = tempfile::Builder::new()
        .prefix("handsoff-edit-")
        .suffix(".yaml")
        .tempfile()?
        .keep()?;
    let (result, is_cancelled) = match editing::edited(&survey.reader, &live, &file) {
        Ok(Some(wanted)) => (deliver(flags, &mut survey, &delivery, wanted), false),
        Ok(None) => (Delivered::default().finish(flags.output), true),
        Err(error) => (Err(error), false),
    };
    if is_cancelled {
        eprintln!("Cancelled: nothing was changed.");
    }
    if is_cancelled
        || (matches!(result, Ok(Exit::Success)) && !flags.dry_run && flags.field.is_empty())
    {
        std::fs::remove_file(&file)?;
    } else {
        eprintln!("What you typed is kept in {}", file.display());
    }
    result
}
