//! `handsoff backport`

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anstream::eprintln;
use anyhow::{Context, ensure};
use serde_json::Value;

use super::Exit;
use super::flags::SurveyFlags;
use crate::cluster::Connector;
use crate::fields::field::Field;
use crate::git::checkout::{Release, Unplaced};
use crate::git::compare::{self, Drift, State};
use crate::git::place::proof::Wanted;
use crate::git::workbench::Survey;
use crate::k8s::json::{Document, Node};
use crate::k8s::manifest;
use crate::k8s::object::ObjectRef;
use crate::text::{count, credentials, files, output, printable};

const MAX_FILE_MIB: u64 = 16;
/// How many fields the commit's message lists.
const MAX_LISTED: usize = 30;

/// Write hand edits into a Git checkout, and prove by rendering that they come out right
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff backport deploy/web -n shop --repo . --commit --ticket INC-123
  handsoff backport --ticket INC-123 --repo . --dry-run
  kubectl set env deploy/web DEBUG=1 -n shop --dry-run=server -o yaml | handsoff backport -f - --repo .")]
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
    /// Names the commit. Without objects, it also picks the edits that the audit has under this ticket
    #[arg(long, value_name = "TICKET")]
    ticket: Option<String>,
    /// The checkout
    #[arg(long, value_name = "DIR")]
    repo: PathBuf,
    /// Show the diff, and change nothing
    #[arg(long, conflicts_with = "commit")]
    dry_run: bool,
    /// Commit the change. It is never pushed
    #[arg(long)]
    commit: bool,
    #[command(flatten)]
    survey: SurveyFlags,
}

/// The fields of one object that Git should have.
struct Request {
    object: ObjectRef,
    manager: ObjectRef,
    /// Holds their values.
    wanted: Value,
    /// Each with its label.
    fields: Vec<(Field, String)>,
    tickets: BTreeSet<String>,
}

impl Request {
    fn of(mut drift: Drift, ticket: Option<&str>) -> anyhow::Result<Self> {
        ensure!(
            !drift.is_cut,
            "{} has more edits than can be compared",
            drift.object
        );
        drift.edits.retain(|edit| {
            edit.state != State::InGit
                && ticket.is_none_or(|ticket| edit.ticket.as_deref() == Some(ticket))
        });
        Ok(Self {
            tickets: drift
                .edits
                .iter()
                .filter_map(|edit| edit.ticket.clone())
                .collect(),
            fields: drift
                .edits
                .into_iter()
                .map(|edit| (edit.field, edit.label))
                .collect(),
            object: drift.object,
            manager: drift.manager,
            wanted: drift.live,
        })
    }

    fn wanted(&self) -> impl Iterator<Item = Wanted<'_>> {
        self.fields.iter().map(|(field, label)| Wanted {
            object: &self.object,
            field,
            label,
            live: &self.wanted,
        })
    }
}

/// An older copy would also take back whatever has changed since. A change of the status alone does no harm.
fn is_current(copy: Node<'_>, live: Node<'_>) -> bool {
    let both = |name| [copy, live].map(|object| object.get("metadata").get(name).raw());
    let is_same = |name| matches!(both(name), [one, other] if one == other);
    let generations = both("generation").map(|number| number.parse::<u64>().ok());
    is_same("uid")
        && is_same("creationTimestamp")
        && (is_same("resourceVersion")
            || matches!(generations, [Some(copy), Some(live)] if copy >= live))
}

fn from_file(path: &Path, survey: &mut Survey<'_>) -> anyhow::Result<Vec<Request>> {
    let text = files::read_text(path, MAX_FILE_MIB)?;
    let objects = manifest::objects(&text)?;
    ensure!(
        !objects.is_empty(),
        "it holds no object; kubectl needs --dry-run=server -o yaml, and prints nothing if nothing changes"
    );
    let mut requests = Vec::new();
    for wanted in objects {
        let object = manifest::reference(&wanted);
        ensure!(
            wanted["metadata"]["uid"].is_string(),
            "{object} is not as the API server returns it; use kubectl's --dry-run=server -o yaml"
        );
        let (live, new) = (survey.fetch(&object)?, Document::from_value(&wanted));
        let version = |document: &Document<'_>| document.root().get("apiVersion").to_text();
        ensure!(
            version(&live) == version(&new),
            "{object} must be given as {}",
            version(&live)
        );
        ensure!(
            is_current(new.root(), live.root()),
            "{object} has changed since this was made from it; repeat the dry run"
        );
        let manager = survey.manager_of(live.root())?;
        let differences = survey.snapshot.evaluate(&survey.loaded, |evaluator| {
            let mut fields = Vec::new();
            let is_cut = compare::each_edit(
                evaluator,
                &object,
                [live.root(), new.root()],
                |field, label, _| fields.push((field, label)),
            );
            (!is_cut).then_some(fields)
        });
        let fields = survey
            .connector
            .runtime
            .block_on(differences)
            .with_context(|| format!("{object} has more changes than can be compared"))?;
        requests.push(Request {
            object,
            manager,
            wanted,
            fields,
            tickets: BTreeSet::new(),
        });
    }
    ensure!(
        requests.iter().any(|request| !request.fields.is_empty()),
        "it does not differ from what is live, in anything that Git could hold"
    );
    Ok(requests)
}

fn requests(flags: &Flags, survey: &mut Survey<'_>) -> anyhow::Result<Vec<Request>> {
    if let Some(path) = &flags.filename {
        return from_file(path, survey).with_context(|| format!("-f {}", path.display()));
    }
    let mut requests = Vec::new();
    if !flags.objects.is_empty() {
        for name in &flags.objects {
            requests.push(Request::of(survey.inspect(&survey.resolve(name)?)?, None)?);
        }
    } else if let Some(ticket) = &flags.ticket {
        if flags.survey.inputs(None).audit.is_empty() {
            survey
                .read_audit(&[])
                .context("--ticket without an object needs the audit")?;
        }
        let objects: Vec<_> = survey.finder.trail.objects_of(ticket).cloned().collect();
        ensure!(
            !objects.is_empty(),
            "the audit has no edit under the ticket {ticket}"
        );
        for object in objects {
            requests.push(Request::of(survey.inspect(&object)?, Some(ticket))?);
        }
    } else {
        let namespace = (!flags.all_namespaces).then(|| survey.namespace().to_owned());
        survey.walk(namespace.as_deref(), |drift| {
            Request::of(drift, None).map(|request| requests.push(request))
        })?;
        // Of all that is in a namespace, some may well come from other repositories.
        survey.check_checkout()?;
        requests.retain(|request| survey.is_rendered(&request.manager));
    }
    Ok(requests)
}

fn commit_message(requests: &[Request], ticket: Option<&str>) -> String {
    let recorded: BTreeSet<_> = requests
        .iter()
        .flat_map(|request| &request.tickets)
        .map(String::as_str)
        .collect();
    let tickets = ticket.map_or_else(
        || recorded.into_iter().collect::<Vec<_>>().join(", "),
        str::to_owned,
    );
    let subject = match requests {
        [only] => format!("Backport the change to {}", only.object),
        several => format!("Backport the changes to {}", count(several.len(), "object")),
    };
    let subject = if tickets.is_empty() {
        subject
    } else {
        format!("{subject} ({tickets})")
    };
    let fields = requests.iter().flat_map(Request::wanted).take(MAX_LISTED);
    let lines: Vec<_> = fields
        .map(|wanted| printable(&format!("- {} of {}", wanted.label, wanted.object)))
        .collect();
    format!("{}\n\n{}", printable(&subject), lines.join("\n"))
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let mut survey = Survey::open(&flags.survey.inputs(Some(&flags.repo)), connector)?;
    let mut requests = requests(flags, &mut survey)?;
    requests.retain(|request| !request.fields.is_empty());
    let checkout = survey.checkout.as_ref().context("--repo is needed")?;
    let mut by_manager = BTreeMap::<_, Vec<_>>::new();
    for request in &requests {
        by_manager
            .entry(&request.manager)
            .or_default()
            .extend(request.wanted());
    }
    let objects = survey.objects();
    let mut unplaced = Vec::new();
    for (manager, wanted) in by_manager {
        let mut release = Release::open(checkout, &objects, manager)
            .with_context(|| format!("--repo cannot render {manager}"))?;
        unplaced.extend(release.place(&wanted)?);
    }
    if !unplaced.is_empty() {
        for Unplaced { field, cause } in unplaced {
            eprintln!(
                "{}",
                printable(&credentials::hide(&format!(
                    "cannot place {field}: {cause}"
                )))
            );
        }
        eprintln!("The checkout is unchanged.");
        return Ok(Exit::Finding);
    }

    let changes = checkout.changes()?;
    for change in &changes {
        output::print(&compare::text::diff(&change.file, &change.old, &change.new))?;
    }
    let files = count(changes.len(), "file");
    if changes.is_empty() {
        eprintln!("Nothing to write: the checkout has every edit.");
    } else if flags.dry_run {
        eprintln!("Rendered and proven. {files} would change.");
    } else if flags.commit {
        let commit = checkout.commit(
            &changes,
            &commit_message(&requests, flags.ticket.as_deref()),
        )?;
        eprintln!("Rendered and proven. Committed {files} as {commit}; push it for review.");
    } else {
        checkout.write(&changes)?;
        eprintln!("Rendered and proven. Changed {files}; commit and push it for review.");
    }
    Ok(Exit::Success)
}
