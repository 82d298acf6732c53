//! `handsoff backport`

use std::path::PathBuf;

use anstream::eprintln;
use anyhow::{Context, ensure};

use super::Exit;
use super::delivery::{Delivered, Delivery, Destination};
use super::flags::{Format, SurveyFlags};
use crate::cluster::Connector;
use crate::cluster::own_resources::OwnResources;
use crate::git::commands::backport::Backport;
use crate::git::commands::selection::RefusedEdit;
use crate::git::commands::survey::Survey;
use crate::incident::changes::{Incident, has_ticket};
use crate::incident::commands::gathering::{Gathered, incident_among};
use crate::text::output;

/// Write hand edits into a Git checkout, and prove by rendering that they come out right
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff backport deploy/web -n shop --repo . --commit --ticket INC-123
  handsoff backport -n shop --ticket INC-123 --repo . --dry-run
  handsoff backport -A --pr --yes
  kubectl set env deploy/web DEBUG=1 -n shop --dry-run=server -o yaml | handsoff backport -f - --repo .")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Flags {
    /// The objects whose edits to write [default: those of --ticket, or else all in the namespace]
    #[arg(value_name = "KIND/NAME")]
    objects: Vec<String>,
    /// Every namespace, and cluster-scoped objects
    #[arg(short = 'A', long, conflicts_with_all = ["objects", "filename"])]
    all_namespaces: bool,
    /// Write how these objects differ from the live ones: a file from `kubectl --dry-run=server -o yaml`, or - for stdin
    #[arg(short, long, conflicts_with = "objects", value_name = "FILE")]
    filename: Option<PathBuf>,
    /// Take only the changes of the incident with this ticket, and name the commit after it
    #[arg(long, value_name = "TICKET")]
    ticket: Option<String>,
    /// The checkout
    #[arg(long, default_value = ".", value_name = "DIR")]
    repo: PathBuf,
    /// Show the diff, and change nothing
    #[arg(long, conflicts_with = "commit")]
    dry_run: bool,
    /// Commit the change. It is never pushed
    #[arg(long)]
    commit: bool,
    /// Push a new branch and open a pull request, and leave the checkout as it is. Without objects or --ticket, each object gets its own
    #[arg(long, conflicts_with = "commit")]
    pr: bool,
    /// Push without asking
    #[arg(short, long, requires = "pr")]
    yes: bool,
    /// Only the fields that begin so, as `drift` prints them. A field's full name also lets through a value that only looks like a credential
    #[arg(long, value_name = "FIELD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    field: Vec<String>,
    #[command(flatten)]
    survey: SurveyFlags,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

/// The incident of `--ticket`, for as long as the cluster has one of its unlocks or pauses.
fn incident_of(flags: &Flags, survey: &Survey<'_>) -> anyhow::Result<Option<Incident>> {
    let Some(ticket) = &flags.ticket else {
        return Ok(None);
    };
    let own = survey.reader.runtime.block_on(OwnResources::read(
        &survey.reader.cluster,
        survey.namespace(),
    ))?;
    Ok(incident_among(&own, ticket, |unlock| {
        has_ticket(&unlock.reason, ticket)
    }))
}

fn gather(flags: &Flags, survey: &mut Survey<'_>) -> anyhow::Result<Backport> {
    let mut backport = Backport::new(&flags.field);
    if let Some(path) = &flags.filename {
        backport
            .add_file(survey, path)
            .with_context(|| format!("-f {}", path.display()))?;
    } else if let Some(incident) = incident_of(flags, survey)? {
        let objects = flags
            .objects
            .iter()
            .map(|name| survey.resolve(name))
            .collect::<anyhow::Result<Vec<_>>>()?;
        let gathered = if objects.is_empty() {
            Gathered::all(survey, &incident)
        } else {
            Gathered::named(survey, &incident, &objects)
        };
        gathered?.hand_to(&mut backport, survey, &incident)?;
        // What keeps the incident's own changes from being compared is among the refusals.
        return Ok(backport);
    } else if !flags.objects.is_empty() {
        let known = flags
            .ticket
            .as_ref()
            .filter(|ticket| survey.history.objects_of(ticket).next().is_some());
        if let (Some(ticket), None) = (&flags.ticket, known) {
            output::warn(&format!(
                "no unlock, pause or record that was read has the ticket {ticket}, so this takes every edit of the objects; --field picks some"
            ));
        }
        for name in &flags.objects {
            backport.add(&survey.inspect(&survey.resolve(name)?)?, |edit| {
                known.is_none() || edit.ticket.as_ref() == known
            })?;
        }
    } else if let Some(ticket) = &flags.ticket {
        if flags.survey.inputs(None).audit.is_empty() {
            survey
                .read_audit(&[])
                .with_context(|| format!("no unlock or pause in {} has the ticket {ticket}; give its namespace with -n, or else this needs the audit", survey.namespace()))?;
        }
        let objects: Vec<_> = survey.history.objects_of(ticket).cloned().collect();
        ensure!(
            !objects.is_empty(),
            "the audit has no edit under the ticket {ticket}"
        );
        for object in objects {
            backport.add(&survey.inspect(&object)?, |edit| {
                edit.ticket.as_ref() == Some(ticket)
            })?;
        }
    } else {
        let namespace = (!flags.all_namespaces).then(|| survey.namespace().to_owned());
        let mut found = Vec::new();
        survey.walk(namespace.as_deref(), |drift| {
            found.push(drift);
            Ok(())
        })?;
        // Of all that is in a namespace, some may well come from other repositories.
        for drift in found
            .iter()
            .filter(|drift| !survey.coverage.is_elsewhere(&drift.manager))
        {
            backport.add(drift, |_| true)?;
        }
    }
    survey.coverage.check()?;
    survey.coverage.warn();
    Ok(backport)
}

impl Flags {
    fn destination(&self) -> Destination {
        if self.dry_run {
            Destination::Nowhere
        } else if self.pr {
            Destination::PullRequest
        } else if self.commit {
            Destination::Commit
        } else {
            Destination::WorkingTree
        }
    }
}

fn deliver(
    flags: &Flags,
    survey: &mut Survey<'_>,
    delivery: &Delivery<'_>,
    backport: &mut Backport,
    delivered: &mut Delivered,
) -> anyhow::Result<()> {
    if let (Some((manager, member)), true) = (backport.first_manager(), flags.pr) {
        survey.follow(manager, member)?;
    }
    delivery.deliver(survey, backport, delivered)
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let delivery = Delivery {
        destination: flags.destination(),
        must_ask: flags.pr && !flags.yes,
        ticket: flags.ticket.as_deref(),
        format: flags.output,
    };
    delivery.check_can_ask()?;
    let mut inputs = flags.survey.inputs(Some(&flags.repo));
    // A plain Helm release has nothing to do with this checkout, unless the user names it or its values.
    inputs.skips_plain_helm =
        inputs.values.is_none() && flags.objects.is_empty() && flags.filename.is_none();
    let mut survey = Survey::open(&inputs, connector)?;
    if flags.pr {
        survey.move_to_upstream("", "")?;
    }
    let mut backport = gather(flags, &mut survey)?;
    let has_seen_all =
        survey.coverage.is_complete() && !backport.has_left_edits && flags.field.is_empty();
    let is_a_sweep = flags.objects.is_empty() && flags.ticket.is_none() && flags.filename.is_none();
    let mut delivered = Delivered::default();
    if flags.pr && is_a_sweep {
        for mut part in backport.split()? {
            // On a schedule, one object that always fails would otherwise keep all later ones from Git.
            if let Err(error) = deliver(flags, &mut survey, &delivery, &mut part, &mut delivered) {
                delivered.refuse(RefusedEdit {
                    field: part.subject(),
                    cause: format!("{error:#}"),
                });
            }
        }
    } else {
        deliver(flags, &mut survey, &delivery, &mut backport, &mut delivered)?;
    }
    if delivered.is_empty() && has_seen_all {
        eprintln!("Nothing to write: the checkout has every edit.");
    } else if delivered.is_empty() {
        eprintln!("Nothing to write, of what was chosen and could be compared.");
    } else if !delivered.refused.is_empty() {
        eprintln!("The checkout is unchanged.");
    }
    delivered.finish(flags.output)
}
