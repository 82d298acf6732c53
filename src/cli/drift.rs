//! `handsoff drift`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anstream::eprintln;
use serde_json::json;

use super::Exit;
use super::flags::{Format, SurveyFlags};
use crate::cluster::Connector;
use crate::git::compare::{self, Drift, State};
use crate::git::workbench::Survey;
use crate::text::{count, data, output, printable, shortened};

/// List the hand edits that still stand, field by field
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff drift -n shop
  handsoff drift deploy/web -n shop --repo . --audit
  handsoff drift -A --fail-on open -o json")]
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
    #[command(flatten)]
    survey: SurveyFlags,
    /// Exit 1 if an edit is in one of these states. `gap` means objects that could not be read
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
}

/// Prints each object's edits as they are found, and keeps only their counts.
struct DriftPrinter {
    format: Format,
    open: usize,
    in_git: usize,
    unknown: usize,
}

impl DriftPrinter {
    fn total(&self) -> usize {
        self.open + self.in_git + self.unknown
    }

    fn add(&mut self, drift: &Drift) -> anyhow::Result<()> {
        if self.format == Format::Text && !drift.edits.is_empty() {
            output::print(&(compare::text::text(drift, &drift.edits) + "\n"))?;
        }
        for edit in &drift.edits {
            let row = compare::text::row(drift, edit);
            output::print(&match (self.format, self.total()) {
                (Format::Text, _) => String::new(),
                (Format::Json, 0) => format!("{{\"edits\": [\n{}", data::json(&row)?),
                (Format::Json, _) => format!(",\n{}", data::json(&row)?),
                (Format::Yaml, 0) => format!("edits:\n{}", data::yaml(&[row])?),
                (Format::Yaml, _) => data::yaml(&[row])?,
            })?;
            *match edit.state {
                State::Open => &mut self.open,
                State::InGit => &mut self.in_git,
                State::Unknown => &mut self.unknown,
            } += 1;
        }
        Ok(())
    }

    fn finish(&self, gaps: &BTreeMap<String, String>) -> anyhow::Result<()> {
        let Self {
            open,
            in_git,
            unknown,
            ..
        } = self;
        if self.format == Format::Text && !gaps.is_empty() {
            let names = gaps
                .keys()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(", ");
            eprintln!(
                "warning: {} could not be read: {}",
                count(gaps.len(), "kind"),
                printable(&shortened(&names, 200))
            );
        }
        output::print(&match (self.format, self.total()) {
            (Format::Text, 0) => "No hand edit stands.\n".into(),
            (Format::Text, total) => format!(
                "{}: {open} open, {in_git} in Git, {unknown} unknown.\n",
                count(total, "hand edit")
            ),
            (Format::Json, 0) => data::json(&json!({"edits": [], "gaps": gaps}))? + "\n",
            (Format::Json, _) => format!("\n], \"gaps\": {}}}\n", data::json(gaps)?),
            (Format::Yaml, 0) => data::yaml(&json!({"edits": [], "gaps": gaps}))?,
            (Format::Yaml, _) => data::yaml(&json!({"gaps": gaps}))?,
        })
    }
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let mut survey = Survey::open(&flags.survey.inputs(flags.repo.as_deref()), connector)?;
    let mut printer = DriftPrinter {
        format: flags.output,
        open: 0,
        in_git: 0,
        unknown: 0,
    };
    let gaps = if let Some(name) = &flags.object {
        let drift = survey.inspect(&survey.resolve(name)?)?;
        survey.check_checkout()?;
        printer.add(&drift)?;
        printer.finish(&BTreeMap::new())?;
        BTreeMap::new()
    } else {
        let namespace = (!flags.all_namespaces).then(|| survey.namespace().to_owned());
        let gaps = survey.walk(namespace.as_deref(), |drift| printer.add(&drift))?;
        printer.finish(&gaps)?;
        survey.check_checkout()?;
        gaps
    };
    let is_met = |condition: &DriftCondition| match condition {
        DriftCondition::Open => printer.open > 0,
        DriftCondition::InGit => printer.in_git > 0,
        DriftCondition::Unknown => printer.unknown > 0,
        DriftCondition::Gap => !gaps.is_empty(),
    };
    Ok(if flags.fail_on.iter().any(is_met) {
        Exit::Finding
    } else {
        Exit::Success
    })
}
