//! `handsoff drift`

use std::path::PathBuf;

use serde_json::json;

use super::Exit;
use super::flags::{Format, SurveyFlags};
use crate::cluster::Connector;
use crate::git::commands::coverage::SurveyCoverage;
use crate::git::commands::survey::{Inputs, Survey};
use crate::git::compare::table::EditTable;
use crate::git::compare::text::Credentials;
use crate::git::compare::{self, Drift, EditState};
use crate::k8s::json::Document;
use crate::text::{count, data, output};

/// List the hand edits that still stand, field by field
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff drift -n shop
  handsoff drift deploy/web -n shop --repo . --audit
  handsoff drift -A --table --audit
  handsoff drift -A --fail-on open -o json")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Flags {
    /// One object [default: all in the namespace]
    #[arg(value_name = "KIND/NAME")]
    object: Option<String>,
    /// Every namespace, and cluster-scoped objects
    #[arg(short = 'A', long, conflicts_with = "object")]
    all_namespaces: bool,
    /// A checkout of the managers' repository, which makes Git's side exact
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    /// Fetch the managers' repositories with your Git credentials, and keep them in your cache folder
    #[arg(long)]
    fetch: bool,
    /// Show values that may be credentials. Those of a Secret are never shown
    #[arg(long)]
    show_values: bool,
    /// Print one row for each edit, oldest first, with its age, person and fate
    #[arg(long, conflicts_with = "output")]
    table: bool,
    #[command(flatten)]
    survey: SurveyFlags,
    /// Exit 1 if an edit is in one of these states. `open` includes a person's edit whose value in Git is not known. `gap` means kinds that could not be read, and `uncompared` objects that may hide an edit
    #[arg(long, value_delimiter = ',', ignore_case = true, value_name = "STATE")]
    fail_on: Vec<DriftCondition>,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DriftCondition {
    Open,
    InGit,
    Unknown,
    Gap,
    Uncompared,
}

/// Prints each object's edits as they are found, and keeps only their counts.
struct DriftPrinter {
    format: Format,
    credentials: Credentials,
    /// With `--table`, the rows wait here to be sorted.
    table: Option<EditTable>,
    may_be_open: usize,
    open: usize,
    in_git: usize,
    unknown: usize,
}

impl DriftPrinter {
    fn total(&self) -> usize {
        self.open + self.in_git + self.unknown
    }

    fn add(&mut self, drift: &Drift) -> anyhow::Result<()> {
        if self.format == Format::Text && self.table.is_none() && !drift.edits.is_empty() {
            output::print(&(compare::text::text(drift, &drift.edits, self.credentials) + "\n"))?;
        }
        for edit in &drift.edits {
            let row = compare::text::row(drift, edit, self.credentials);
            self.may_be_open += usize::from(edit.may_be_open());
            if let Some(table) = &mut self.table {
                table.add(drift, edit);
            }
            output::print(&match (self.format, self.total()) {
                (Format::Text, _) => String::new(),
                (Format::Json, 0) => format!("{{\"edits\": [\n{}", data::json(&row)?),
                (Format::Json, _) => format!(",\n{}", data::json(&row)?),
                (Format::Yaml, 0) => format!("edits:\n{}", data::yaml(&[row])?),
                (Format::Yaml, _) => data::yaml(&[row])?,
            })?;
            *match edit.state {
                EditState::Open => &mut self.open,
                EditState::InGit => &mut self.in_git,
                EditState::Unknown => &mut self.unknown,
            } += 1;
        }
        Ok(())
    }

    fn finish(&mut self, coverage: &SurveyCoverage) -> anyhow::Result<()> {
        if let Some(table) = self.table.take().filter(|_| self.total() > 0) {
            output::print(&table.text(jiff::Timestamp::now()))?;
        }
        let Self {
            open,
            in_git,
            unknown,
            ..
        } = &*self;
        let mut whole = json!(coverage);
        let rest = data::json(&whole)?;
        whole["edits"] = json!([]);
        coverage.warn();
        output::print(&match (self.format, self.total()) {
            (Format::Text, 0) if coverage.is_complete() => "No hand edit stands.\n".into(),
            (Format::Text, 0) => {
                "No hand edit was found, but not everything could be compared.\n".into()
            }
            (Format::Text, total) => format!(
                "{}: {open} open, {in_git} in Git, {unknown} unknown.\n",
                count(total, "hand edit")
            ),
            (Format::Json, 0) => data::json(&whole)? + "\n",
            (Format::Json, _) => format!("\n], {}\n", rest.trim_start_matches('{')),
            (Format::Yaml, 0) => data::yaml(&whole)?,
            (Format::Yaml, _) => data::yaml(coverage)?,
        })
    }
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let inputs = Inputs {
        may_fetch: flags.fetch,
        ..flags.survey.inputs(flags.repo.as_deref())
    };
    let mut survey = Survey::open(&inputs, connector)?;
    let credentials = if flags.show_values {
        Credentials::Shown
    } else {
        Credentials::Masked
    };
    let mut printer = DriftPrinter {
        format: flags.output,
        credentials,
        table: flags.table.then(EditTable::default),
        may_be_open: 0,
        open: 0,
        in_git: 0,
        unknown: 0,
    };
    if let Some(name) = &flags.object {
        let drift = survey.inspect(&survey.resolve(name)?)?;
        survey.coverage.check()?;
        printer.add(&drift)?;
        let metadata = Document::from_value(&drift.live["metadata"]);
        let overrides = compare::overrides(&drift.object, metadata.root())
            .filter(|_| drift.manager == drift.object);
        for row in survey
            .suspension_beside(&drift)
            .into_iter()
            .chain(overrides)
        {
            printer.add(&row)?;
        }
    } else {
        let namespace = (!flags.all_namespaces).then(|| survey.namespace().to_owned());
        survey.walk_with_suspensions(namespace.as_deref(), |drift| printer.add(&drift))?;
    }
    printer.finish(&survey.coverage)?;
    survey.coverage.check()?;
    let is_met = |condition: &DriftCondition| match condition {
        DriftCondition::Open => printer.may_be_open > 0,
        DriftCondition::InGit => printer.in_git > 0,
        DriftCondition::Unknown => printer.unknown > 0,
        DriftCondition::Gap => !survey.coverage.gaps.is_empty(),
        DriftCondition::Uncompared => !survey.coverage.has_compared_all(),
    };
    Ok(if flags.fail_on.iter().any(is_met) {
        Exit::Finding
    } else {
        Exit::Success
    })
}
