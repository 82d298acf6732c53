//! `handsoff audit log`

use std::collections::HashSet;
use std::io::IsTerminal;
use std::time::Duration;

use serde_json::json;

use super::api_audit::ApiAuditFlags;
use super::keys::SealFlags;
use super::selection::{FilterFlags, SourceFlags};
use crate::audit::input::Input;
use crate::audit::record::Body;
use crate::audit::review::log::{self, LogEntry};
use crate::cluster::Connector;
use crate::k8s::json::Node;
use crate::text::data::escaped_json;
use crate::text::output;
use crate::text::table::csv_row;

const MAX_PENDING_BYTES: usize = 32 << 10;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

/// List decisions, in the order of the input
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff audit log audit/ --since 90d --action warn -o csv
  handsoff audit log postgres://reader@db/audit --object deploy/web -n shop -o diff
  handsoff audit log --went-round-git --since 30d
  handsoff audit log --follow")]
pub(crate) struct Flags {
    #[command(flatten)]
    sources: SourceFlags,
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: LogFormat,
    /// Keep waiting for more records
    #[arg(short, long)]
    follow: bool,
    /// Also list unlocks, checkpoints, gaps (counts of lost records) and the other records that are not decisions
    #[arg(long)]
    all_types: bool,
    #[command(flatten)]
    api_audit: ApiAuditFlags,
    #[command(flatten)]
    seal: SealFlags,
    #[command(flatten)]
    selection: FilterFlags,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    #[value(alias = "text")]
    Table,
    Diff,
    /// One record on each line
    #[value(alias = "jsonl")]
    Json,
    Csv,
}

impl LogFormat {
    fn header(self) -> String {
        match self {
            Self::Table => log::table_header(),
            Self::Csv => csv_row(&log::CSV_HEADER),
            Self::Diff | Self::Json => String::new(),
        }
    }
}

/// Prints rows in blocks, which saves a system call for each. The header waits for the first block, so that stdout stays
/// empty if the input cannot be read.
struct LogPrinter {
    format: LogFormat,
    /// Empty once it has been printed.
    pending_header: String,
    pending_rows: String,
    block_bytes: usize,
}

impl LogPrinter {
    fn row<'a>(
        &mut self,
        entry: impl FnOnce() -> LogEntry<'a>,
        json: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        let rows = &mut self.pending_rows;
        match self.format {
            LogFormat::Table => *rows += &entry().table_row(),
            LogFormat::Diff => *rows += &entry().diff(),
            LogFormat::Csv => *rows += &csv_row(&entry().csv_row()),
            LogFormat::Json => rows.extend([&escaped_json(json()), "\n"]),
        }
        if self.pending_rows.len() < self.block_bytes {
            return Ok(());
        }
        self.flush()
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        let rows = &mut self.pending_rows;
        rows.insert_str(0, &std::mem::take(&mut self.pending_header));
        let printed = if self.format == LogFormat::Diff {
            output::print_styled(rows)
        } else {
            output::print(rows)
        };
        rows.clear();
        printed?;
        Ok(output::stop_if_closed()?)
    }
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let mut records = flags
        .selection
        .records(flags.seal.ring(connector)?, connector)?;
    let api_audit = flags.api_audit.read()?;
    let mut input = Input::open(&flags.sources.into(), records.filter.period(), connector)?;
    let is_watched = flags.follow || std::io::stdout().is_terminal();
    if is_watched {
        input.hide_progress();
    }
    let mut printer = LogPrinter {
        format: flags.output,
        pending_header: flags.output.header(),
        pending_rows: String::new(),
        block_bytes: if is_watched { 0 } else { MAX_PENDING_BYTES },
    };
    let shows_all_types = flags.all_types || !records.filter.ids.is_empty();

    for write in &api_audit.failed_open {
        if records.filter.picks_failed_open(write) {
            printer.row(|| LogEntry::failed_open(write), || json!(write).to_string())?;
        }
    }
    // A program that reads JSON or CSV expects only decisions.
    let is_for_people = matches!(flags.output, LogFormat::Table | LogFormat::Diff);
    let mut attributable = HashSet::new();
    let mut print_record = |node: Node<'_>| {
        let is_wanted = match &*node.get("type").text() {
            "decision" => true,
            "attribution" if is_for_people => {
                attributable.remove(&*node.get("decision").text())
                    || (!records.filter.users.is_empty() && !records.filter.needs_a_decision())
            }
            _ => false,
        };
        let Some(reading) = (is_wanted || shows_all_types)
            .then(|| records.pick(node))
            .flatten()
        else {
            return Ok(());
        };
        let record = &reading.record;
        if matches!(&record.body, Body::Decision(decision) if is_for_people && decision.may_be_attributed())
        {
            attributable.insert(record.id.clone());
        }
        if records.filter.went_round_git && api_audit.was_not_stored(&record.id) {
            return Ok(());
        }
        let entry = || LogEntry::of(record, api_audit.by_record.get(&record.id));
        printer.row(entry, || {
            log::json_row(node, &reading, &api_audit, flags.seal.is_given())
        })
    };
    if flags.follow {
        while input.follow(&mut print_record)? {
            std::thread::sleep(FOLLOW_INTERVAL);
        }
    } else if let Err(error) = input.read_all(&mut print_record) {
        if !printer.pending_rows.is_empty() {
            printer.flush()?;
        }
        return Err(error);
    }
    records.print_warnings();
    printer.flush()
}
