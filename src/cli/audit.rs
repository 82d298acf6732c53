//! `handsoff audit`

mod api_audit;
mod incidents;
mod keygen;
mod keys;
mod log;
mod patch;
mod replay;
mod report;
mod selection;
pub(crate) mod suggest;
mod verify;

use super::Exit;
use crate::audit::record::Record;
use crate::cluster::Connector;
use crate::text::output;

/// Read handsoff's own audit records: who bypassed Git, and whether any record is missing or altered
#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Log(log::Flags),
    /// One row for each change that bypassed Git: who, under which ticket, approved by whom, and what became of it
    #[command(after_help = "Example:\n  handsoff audit changes audit/ --since 90d -o csv")]
    Changes(incidents::Flags),
    /// One row for each ticket: who, approved by whom, what was edited, and how it ended
    #[command(after_help = "Example:\n  handsoff audit incidents audit/ --since 90d -o csv")]
    Incidents(incidents::Flags),
    /// Check the hash chains and signatures. The verdict here is on the records: complete, intact or tampered. Exits 1 for tampering or unreadable input and, with a key, unless signatures cover the period
    #[command(
        after_help = "Example:\n  handsoff audit verify audit.jsonl --key old.pub --key new.pub --since 2027-01-01 --until 2027-02-01"
    )]
    Verify(verify::Flags),
    /// Write one self-contained HTML page
    #[command(
        after_help = "Example:\n  handsoff audit report audit/ --since 90d --key audit.key.pub --out report.html"
    )]
    Report(report::Flags),
    /// Show what another policy would have decided, and whom it would have blocked
    #[command(
        after_help = "Example:\n  handsoff audit replay audit/ --since 14d --policy deny.yaml"
    )]
    Replay(replay::Flags),
    /// Turn the hand edits that were allowed on one object into a patch for Git
    #[command(
        after_help = "Example:\n  handsoff audit patch audit/ --object deploy/web -n shop --since 2h -o kustomize"
    )]
    Patch(patch::Flags),
    Keygen(keygen::Flags),
    /// Print the JSON Schema of a record
    Schema,
}

pub(crate) fn run(command: Command, connector: &Connector) -> anyhow::Result<Exit> {
    match command {
        // Only `verify` can end in a finding.
        Command::Verify(flags) => return verify::run(flags, connector),
        Command::Log(flags) => log::run(flags, connector)?,
        Command::Changes(flags) => incidents::run_changes(flags, connector)?,
        Command::Incidents(flags) => incidents::run(flags, connector)?,
        Command::Report(flags) => report::run(flags, connector)?,
        Command::Replay(flags) => replay::run(flags, connector)?,
        Command::Patch(flags) => patch::run(flags, connector)?,
        Command::Keygen(flags) => keygen::run(&flags)?,
        Command::Schema => print_schema()?,
    }
    Ok(Exit::Success)
}

fn print_schema() -> anyhow::Result<()> {
    output::print(&(serde_json::to_string_pretty(&Record::json_schema())? + "\n"))
}
