//! `handsoff monitor`

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio_util::sync::CancellationToken;

use super::flags::PolicyFlag;
use super::serve::bind;
use super::{Exit, daemon};
use crate::audit::sidecar::hook::Hook;
use crate::cluster::Connector;
use crate::monitor::Monitor;
use crate::monitor::admin::{self, MonitorMetrics};
use crate::policy::Span;
use crate::policy::file::LoadedPolicy;
use crate::runtime::http;

/// Run `drift -A` for ever, and report what stands as metrics, as Events and to hooks
#[derive(clap::Args)]
#[command(after_help = "Example:
  handsoff monitor --admin-listen 127.0.0.1:8080 --interval 10m --notify 'https://hooks.example.com/T0/B0#format=slack'")]
pub(crate) struct Flags {
    /// Where /healthz, /readyz and /metrics are served, over HTTP
    #[arg(
        long,
        env = "HANDSOFF_ADMIN_LISTEN",
        default_value = "0.0.0.0:8080",
        value_name = "ADDR"
    )]
    admin_listen: SocketAddr,
    /// From the start of one pass to that of the next
    #[arg(
        long,
        env = "HANDSOFF_INTERVAL",
        default_value = "10m",
        value_name = "DURATION"
    )]
    interval: Span,
    /// The most requests to the API server in a second
    #[arg(
        long,
        env = "HANDSOFF_RATE",
        default_value = "20",
        value_name = "NUMBER"
    )]
    rate: NonZeroU32,
    /// A webhook to tell, as for `sidecar`. The events are drift and drift-too-long. May be repeated
    #[arg(
        long,
        env = "HANDSOFF_NOTIFY",
        hide_env_values = true,
        value_name = "URL"
    )]
    notify: Vec<String>,
    /// How long an edit may stand before the hooks are told of it again
    #[arg(
        long,
        env = "HANDSOFF_TOO_LONG",
        default_value = "24h",
        value_name = "DURATION"
    )]
    too_long: Span,
    /// The ConfigMap in --namespace in which it remembers what it has reported
    #[arg(
        long,
        env = "HANDSOFF_STATE",
        default_value = "handsoff-monitor",
        value_name = "NAME"
    )]
    state: String,
    #[command(flatten)]
    policy: PolicyFlag,
    #[command(flatten)]
    daemon: daemon::DaemonFlags,
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    LoadedPolicy::initial(flags.policy.file()).context("--policy")?;
    for argument in &flags.notify {
        Hook::parse(argument).context("--notify")?;
    }
    let runtime = &connector.runtime;
    let stop = runtime.block_on(async { flags.daemon.begin() })?;
    let listener = runtime.block_on(bind(flags.admin_listen, "--admin-listen"))?;
    let metrics = Arc::new(MonitorMetrics::new(flags.interval.0));
    runtime.spawn(http::serve(
        listener,
        None,
        admin::router(Arc::clone(&metrics)),
        CancellationToken::new(),
    ));
    let mut paced = connector.clone();
    paced.timing.spacing = Duration::from_secs(1) / flags.rate.get();
    let passes = runtime.spawn_blocking(move || {
        let monitor = Monitor {
            connector: &paced,
            policy: flags.policy.file(),
            interval: flags.interval.0.unsigned_abs(),
            too_long: flags.too_long.0,
            hooks: &flags.notify,
            state: &flags.state,
            metrics,
        };
        monitor.run();
    });
    match runtime.block_on(stop.run_until_cancelled(passes)) {
        None => Ok(Exit::Success),
        Some(_) => anyhow::bail!("the passes have stopped"),
    }
}
