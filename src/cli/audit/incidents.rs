//! `handsoff audit incidents`

use jiff::Timestamp;
use serde_json::json;

use super::selection::{Selection, SourceFlags};
use crate::audit::review::filter::Filter;
use crate::audit::review::incidents::{self, Incidents};
use crate::cluster::Connector;
use crate::text::{data, output};

/// One row for each ticket: who, approved by whom, what was edited, and how it ended
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handsoff audit incidents audit/ --since 90d -o csv")]
pub(crate) struct Flags {
    #[command(flatten)]
    sources: SourceFlags,
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    #[value(alias = "text")]
    Table,
    Json,
    Csv,
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let mut records = flags.selection.records(None, connector)?;
    // A revert names no ticket, and yet it may be an incident's outcome.
    let by_ticket = Filter {
        tickets: std::mem::take(&mut records.filter.tickets),
        ..Filter::default()
    };
    let end = records
        .filter
        .until
        .into_iter()
        .fold(Timestamp::now(), Timestamp::min);
    let mut incidents = Incidents::default();
    records.read(&flags.sources.into(), connector, |record| {
        incidents.add(record)
    })?;
    let mut incidents = incidents.finish(end);
    incidents.retain(|incident| by_ticket.picks_ticket_named(&incident.ticket));
    output::print(&match flags.output {
        Format::Table => incidents::text::text(&incidents),
        Format::Json => data::json(&json!({"incidents": incidents}))? + "\n",
        Format::Csv => incidents::text::csv(&incidents),
    })
}
