//! What the long-running commands share: JSON logs on stderr, signals, and sizes as flags.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::runtime::log_queue::LogQueue;

/// How long the last log lines may delay the exit.
const LAST_LINES_TIMEOUT: Duration = Duration::from_secs(1);

/// There is one for the process, as there is one subscriber.
static LOG_QUEUE: OnceLock<Arc<LogQueue>> = OnceLock::new();

/// Lets the queued log lines out when it is dropped, which a panic does too.
pub(crate) struct LastLines;

impl Drop for LastLines {
    fn drop(&mut self) {
        if let Some(queue) = LOG_QUEUE.get() {
            queue.drain(LAST_LINES_TIMEOUT);
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct DaemonFlags {
    /// error, warn, info or debug
    #[arg(
        long,
        env = "HANDSOFF_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    log_level: LevelFilter,
}

impl DaemonFlags {
    /// Sets up logging and signals. The first SIGTERM or SIGINT cancels the token, and a second one ends the process.
    pub(crate) fn begin(&self) -> std::io::Result<CancellationToken> {
        let queue = LogQueue::start(std::io::stderr())?;
        self.init_logging(Arc::clone(LOG_QUEUE.get_or_init(|| queue)));
        cancel_on_signal()
    }

    fn init_logging(&self, queue: Arc<LogQueue>) {
        // Only our own lines are logged, because libraries log response bodies, and those can hold values.
        let ours = Targets::new().with_target("handsoff", self.log_level);
        let lines = tracing_subscriber::fmt::layer()
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .with_writer(queue);
        tracing_subscriber::registry()
            .with(lines.with_filter(ours))
            .init();
        // Only a panic's location is logged, because its message may quote the text that caused it.
        std::panic::set_hook(Box::new(|panic| {
            tracing::error!(
                at = panic.location().map(ToString::to_string),
                "internal error"
            );
        }));
    }
}

fn cancel_on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let token = CancellationToken::new();
    let cancel = token.clone();
    // This is not one of the tracked tasks, because it must still hear a second signal while those are stopped.
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if cancel.is_cancelled() {
                drop(LastLines);
                std::process::exit(1);
            }
            cancel.cancel();
        }
    });
    Ok(token)
}

/// Parses a size as Kubernetes writes one, such as `256Mi`.
pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    let units = [("Ki", 1 << 10), ("Mi", 1 << 20), ("Gi", 1 << 30), ("", 1)];
    let bytes = units.iter().find_map(|(unit, factor)| {
        text.strip_suffix(unit)?
            .parse::<u64>()
            .ok()?
            .checked_mul(*factor)
    });
    bytes
        .filter(|&bytes| bytes >= 64 << 10)
        .ok_or("a size is at least 64Ki, and its unit is Ki, Mi or Gi")
}

/// Parses a duration that may be zero.
pub(crate) fn pause(text: &str) -> Result<Duration, &'static str> {
    let duration = text
        .parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|duration| duration.try_into().ok());
    duration.ok_or("a duration has a unit of h, m or s, such as 5s")
}
