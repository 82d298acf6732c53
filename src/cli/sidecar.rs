//! `handsoff sidecar`

use std::path::PathBuf;

use anyhow::Context;

use super::{Outcome, daemon};

/// Stream the journal to stdout
#[derive(clap::Args)]
#[command(after_help = "Example:\n  handsoff sidecar --audit-dir ./audit")]
pub struct Flags {
    /// The journal's folder, shared with `serve`
    #[arg(long, env = "HANDSOFF_AUDIT_DIR", default_value = "/var/lib/handsoff", value_name = "DIR")]
    audit_dir: PathBuf,
    #[command(flatten)]
    daemon: daemon::DaemonFlags,
}

pub async fn run(flags: Flags) -> anyhow::Result<Outcome> {
    let stop = flags.daemon.begin()?;
    crate::sidecar::run(&flags.audit_dir, stop)
        .await
        .with_context(|| format!("--audit-dir {}", flags.audit_dir.display()))?;
    Ok(Outcome::Success)
}
