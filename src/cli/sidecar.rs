//! `handsoff sidecar`

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::{Exit, daemon};
use crate::audit::sidecar::sink::{Sink, StdoutFormat};
use crate::audit::sidecar::{self, KeySource, SidecarOptions};
use crate::cluster::Connector;
use crate::policy::Span;
use crate::watches::signing_key;

/// Stream the journal to stdout and to other sinks, notify people, and sign checkpoints
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff sidecar --audit-dir ./audit --signing-key audit.key
  handsoff sidecar --sink 'https://logs.example.com/in#headers=token.txt&ca=ca.crt'
  handsoff sidecar --sink 'http://collector:4318#format=otlp'
  handsoff sidecar --notify 'https://hooks.example.com/T0/B0#format=slack&on=request,unlock'
  handsoff sidecar --sink 'postgres://handsoff@db/audit?sslmode=verify-full&sslrootcert=ca.crt'")]
pub(crate) struct Flags {
    /// The journal's folder, shared with `serve`
    #[arg(
        long,
        env = "HANDSOFF_AUDIT_DIR",
        default_value = "/var/lib/handsoff",
        value_name = "DIR"
    )]
    audit_dir: PathBuf,
    /// The journal's size limit, as given to `serve`
    #[arg(long, env = "HANDSOFF_AUDIT_CAP", default_value = "256Mi", value_parser = daemon::size, value_name = "SIZE")]
    audit_cap: u64,
    /// Remove delivered records after this time [default: keep them while there is room under --audit-cap]
    #[arg(long, env = "HANDSOFF_RETENTION", value_parser = daemon::pause, value_name = "DURATION")]
    retention: Option<Duration>,
    /// An http(s):// or postgres:// URL, or @FILE that holds one. End it in #format=otlp, loki, elasticsearch or splunk if it does not take ndjson. May be repeated
    #[arg(
        long,
        env = "HANDSOFF_SINK",
        hide_env_values = true,
        value_name = "URL"
    )]
    sink: Vec<String>,
    /// A webhook to tell, as URL#format=slack|teams|json&on=EVENT,...&namespaces=GLOB,..., or @FILE that holds one. The events are denied, warned, policy, and by default unlock, request, paused-too-long and blind. May be repeated
    #[arg(
        long,
        env = "HANDSOFF_NOTIFY",
        hide_env_values = true,
        value_name = "URL"
    )]
    notify: Vec<String>,
    /// How records are written to stdout
    #[arg(
        long,
        env = "HANDSOFF_STDOUT_FORMAT",
        default_value = "ndjson",
        value_name = "FORMAT"
    )]
    stdout_format: StdoutFormat,
    /// An Ed25519 key from `handsoff audit keygen` [default: checkpoints are not signed]
    #[arg(long, env = "HANDSOFF_SIGNING_KEY", value_name = "FILE")]
    signing_key: Option<PathBuf>,
    /// A Secret that holds such a key as audit.key. If it has none, one is made
    #[arg(
        long,
        env = "HANDSOFF_SIGNING_SECRET",
        conflicts_with = "signing_key",
        value_name = "NAME"
    )]
    signing_secret: Option<String>,
    /// The time between checkpoints
    #[arg(
        long,
        env = "HANDSOFF_CHECKPOINT_INTERVAL",
        default_value = "60s",
        value_name = "DURATION"
    )]
    checkpoint_interval: Span,
    /// How long to wait for the sinks after SIGTERM
    #[arg(long, env = "HANDSOFF_FLUSH_TIMEOUT", default_value = "10s", value_parser = daemon::pause, value_name = "DURATION")]
    flush_timeout: Duration,
    #[command(flatten)]
    daemon: daemon::DaemonFlags,
}

fn key_source(flags: &Flags, connector: Connector) -> Option<KeySource> {
    if let Some(path) = flags.signing_key.clone() {
        return Some(Arc::new(move || signing_key::from_file(&path)));
    }
    let name = flags.signing_secret.clone()?;
    Some(Arc::new(move || {
        signing_key::from_secret(&connector, &name)
    }))
}

pub(crate) fn run(flags: &Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let stop = connector.runtime.block_on(async { flags.daemon.begin() })?;
    let options = SidecarOptions {
        folder: flags.audit_dir.clone(),
        cap: flags.audit_cap,
        retention: flags.retention.unwrap_or(Duration::MAX),
        interval: flags.checkpoint_interval.0.unsigned_abs(),
        flush_timeout: flags.flush_timeout,
        key: key_source(flags, connector.clone()),
    };
    sidecar::run(
        options,
        Sink::all(flags.stdout_format, &flags.sink),
        &flags.notify,
        &stop,
    )
    .with_context(|| format!("--audit-dir {}", flags.audit_dir.display()))?;
    Ok(Exit::Success)
}
