//! `handsoff audit report`

use std::path::PathBuf;

use anyhow::Context;
use jiff::Timestamp;

use super::api_audit::ApiAuditFlags;
use super::keys::{KeyFlags, SealFlags};
use super::selection::{FilterFlags, SourceFlags};
use crate::audit::input::Input;
use crate::audit::record::parse::{self, Reading};
use crate::audit::review::incidents::Incidents;
use crate::audit::review::report::{self, Report};
use crate::audit::review::summary::{MAX_ROWS, Summary};
use crate::cluster::Connector;
use crate::text::{files, output};

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    keys: KeyFlags,
    #[command(flatten)]
    seal: SealFlags,
    #[command(flatten)]
    api_audit: ApiAuditFlags,
    /// Where to write it [default: stdout]
    #[arg(short, long, alias = "output", value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    selection: FilterFlags,
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let mut records = flags
        .selection
        .records(flags.seal.ring(connector)?, connector)?;
    let mut verifier = flags.keys.verifier()?;
    let api_audit = flags.api_audit.read()?;
    let mut summary = Summary::default();
    let mut incidents = Incidents::keeping_changes(MAX_ROWS);
    // Of the filters, the verifier takes only the period. A hash chain with records filtered out would look broken.
    let mut input = Input::open_to_verify(
        &flags.sources.into(),
        records.filter.period(),
        &mut verifier,
        connector,
    )?;
    input.read_all(&mut |node| {
        if let Some(Reading { record, .. }) = records.pick(node)
            && !(records.filter.went_round_git && api_audit.was_not_stored(&record.id))
        {
            summary.add(&record);
            incidents.add(&record);
        }
        verifier.add(parse::untyped(node));
        Ok(())
    })?;
    records.print_warnings();

    let filter = &records.filter;
    let mut failed_open: Vec<_> = api_audit
        .failed_open
        .iter()
        .filter(|write| filter.picks_failed_open(write))
        .collect();
    failed_open.sort_by_key(|write| write.time);
    let end = filter
        .until
        .into_iter()
        .fold(Timestamp::now(), Timestamp::min);
    let page = report::html(&Report {
        summary: &summary,
        integrity: &input.finish_verifying(verifier)?,
        scope: &filter.describe(),
        incidents: &incidents.finish(end),
        changes: &incidents.changes(end),
        api_audit: &api_audit,
        failed_open: (api_audit.events > 0).then_some(failed_open),
    });
    match flags.out {
        Some(path) if !files::is_stdio(&path) => {
            std::fs::write(&path, page).with_context(|| path.display().to_string())
        }
        _ => output::print(&page),
    }
}
