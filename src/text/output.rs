//! Prints results on stdout, and progress on stderr.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The reader closed the pipe, as in `handsoff … | head`. The command stops, and exits with success.
#[derive(Debug, thiserror::Error)]
#[error("stdout was closed")]
pub(crate) struct StdoutClosed;

static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

/// For a command whose only job is to print. Any other goes on when the pipe closes, so that its work is done and its
/// exit status is true.
pub(crate) fn stop_if_closed() -> Result<(), StdoutClosed> {
    if IS_STDOUT_CLOSED.load(Ordering::Relaxed) {
        return Err(StdoutClosed);
    }
    Ok(())
}

fn write(mut to: impl Write, text: &str) -> anyhow::Result<()> {
    match to.write_all(text.as_bytes()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => {
            IS_STDOUT_CLOSED.store(true, Ordering::Relaxed);
            Ok(())
        }
        result => Ok(result?),
    }
}

pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    write(std::io::stdout(), text)
}

/// Prints text with colours. They are stripped if stdout is not a terminal, or if `NO_COLOR` is set.
pub(crate) fn print_styled(text: &str) -> anyhow::Result<()> {
    write(anstream::stdout(), text)
}

/// A progress bar on stderr. It is drawn only if stderr is a terminal.
pub(crate) fn progress(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

pub(crate) fn warn(warning: &str) {
    anstream::eprintln!("warning: {}", super::printable(warning));
}

/// Asks a question on the terminal. Returns `None` if there is none to ask on.
pub(crate) fn confirm(question: &str) -> std::io::Result<Option<bool>> {
    if !std::io::stdin().is_terminal() {
        return Ok(None);
    }
    anstream::eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(Some(["y", "yes"].contains(&&*answer.trim().to_lowercase())))
}
