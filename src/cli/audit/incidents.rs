//! `handsoff audit incidents` and `handsoff audit changes`

use jiff::Timestamp;
use serde_json::json;

use super::selection::{FilterFlags, SourceFlags};
use crate::audit::review::filter::RecordFilter;
use crate::audit::review::incidents::{self, Incidents, changes};
use crate::cluster::Connector;
use crate::text::{data, output};

#[derive(clap::Args)]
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

/// Reads the records into `incidents`. Returns the filter on tickets, which is left to apply, and the end of the period.
fn read(
    sources: SourceFlags,
    selection: FilterFlags,
    incidents: &mut Incidents,
    connector: &Connector,
) -> anyhow::Result<(RecordFilter, Timestamp)> {
    let mut records = selection.records(None, connector)?;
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
    records.read(&sources.into(), connector, |record| incidents.add(record))?;
    Ok((by_ticket, end))
}

pub(crate) fn run_changes(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let mut incidents = Incidents::keeping_changes(usize::MAX);
    let (by_ticket, end) = read(flags.sources, flags.selection, &mut incidents, connector)?;
    let mut all = incidents.changes(end);
    all.retain(|change| {
        by_ticket.tickets.is_empty()
            || change
                .ticket
                .as_ref()
                .is_some_and(|ticket| by_ticket.picks_ticket_named(ticket))
    });
    output::print(&match flags.output {
        IncidentsFormat::Table => changes::text(&all),
        IncidentsFormat::Json => data::json(&json!({"changes": all}))? + "\n",
        IncidentsFormat::Csv => changes::csv(&all),
    })
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let mut incidents = Incidents::default();
    let (by_ticket, end) = read(flags.sources, flags.selection, &mut incidents, connector)?;
    let mut incidents = incidents.finish(end);
    incidents.retain(|incident| by_ticket.picks_ticket_named(&incident.ticket));
    output::print(&match flags.output {
        IncidentsFormat::Table => incidents::text::text(&incidents),
        IncidentsFormat::Json => data::json(&json!({"incidents": incidents}))? + "\n",
        IncidentsFormat::Csv => incidents::text::csv(&incidents),
    })
}
