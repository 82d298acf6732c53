//! `handsoff audit incidents`

use jiff::Timestamp;
use serde_json::json;

use super::selection::{FilterFlags, SourceFlags};
use crate::audit::review::filter::RecordFilter;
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
    output: IncidentsFormat,
    #[command(flatten)]
    selection: FilterFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum IncidentsFormat {
    #[value(alias = "text")]
    Table,
    Json,
    Csv,
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let mut records = flags.selection.records(None, connector)?;
    // A revert names no ticket, and yet it may be an incident's outcome.
    let by_ticket = RecordFilter {
        tickets: std::mem::take(&mut records.filter.tickets),
        ..RecordFilter::default()
    };
    let end = records
        .filter
        .until
        .into_iter()
        .fold(Timestamp::now(), Timestamp::min);
    let mut incidents = Incidents::default();
    records.read(&flags.sources.into(), connector, |record| {
        incidents.add(record);
    })?;
    let mut incidents = incidents.finish(end);
    incidents.retain(|incident| by_ticket.picks_ticket_named(&incident.ticket));
    output::print(&match flags.output {
        IncidentsFormat::Table => incidents::text::text(&incidents),
        IncidentsFormat::Json => data::json(&json!({"incidents": incidents}))? + "\n",
        IncidentsFormat::Csv => incidents::text::csv(&incidents),
    })
}
