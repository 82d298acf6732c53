//! Stands between the code that logs and an output that may block.
//!
//! This is not `tracing-appender`, which complains on stdout when its output is stuck at exit. The sidecar's stdout
//! carries records.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const MAX_QUEUED_BYTES: usize = 1 << 20;

/// Takes lines without ever waiting for the output. Those that find the queue full are dropped and counted.
#[derive(Default)]
pub(crate) struct LogQueue {
    backlog: Mutex<QueuedLines>,
    changed: Condvar,
}

#[derive(Default)]
struct QueuedLines {
    lines: Vec<u8>,
    dropped: u64,
    is_being_written: bool,
}

impl QueuedLines {
    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.dropped == 0
    }
}

impl LogQueue {
    /// Starts the thread that writes to `output`. It lasts as long as the process.
    pub(crate) fn start(mut output: impl Write + Send + 'static) -> std::io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let shared = Arc::clone(&queue);
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || {
                loop {
                    // An output that fails leaves nowhere to say so.
                    let _ = write_out(&shared.take(), &mut output);
                }
            })?;
        Ok(queue)
    }

    /// Marks what was taken before as written, and waits for more.
    fn take(&self) -> QueuedLines {
        let mut backlog = self.backlog.lock();
        backlog.is_being_written = false;
        self.changed.notify_all();
        self.changed
            .wait_while(&mut backlog, |backlog| backlog.is_empty());
        let taken = std::mem::take(&mut *backlog);
        backlog.is_being_written = true;
        taken
    }

    /// Waits up to `timeout` until every line is out.
    pub(crate) fn drain(&self, timeout: Duration) {
        let has_work = |backlog: &mut QueuedLines| backlog.is_being_written || !backlog.is_empty();
        self.changed
            .wait_while_for(&mut self.backlog.lock(), has_work, timeout);
    }
}

fn write_out(backlog: &QueuedLines, output: &mut impl Write) -> std::io::Result<()> {
    // One write for each line keeps it whole where another process shares the output.
    for line in backlog.lines.split_inclusive(|byte| *byte == b'\n') {
        output.write_all(line)?;
    }
    if backlog.dropped > 0 {
        let notice = serde_json::json!({
            "timestamp": jiff::Timestamp::now(),
            "level": "WARN",
            "message": "log lines were dropped, because they were not read in time",
            "dropped": backlog.dropped,
        });
        output.write_all(format!("{notice}\n").as_bytes())?;
    }
    Ok(())
}

/// Each write is one whole line.
impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let mut backlog = self.backlog.lock();
        if backlog.lines.len() + line.len() > MAX_QUEUED_BYTES {
            backlog.dropped += 1;
        } else {
            backlog.lines.extend_from_slice(line);
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_unread_output_blocks_nobody_and_each_line_is_written_or_counted() {
        const LINES: u64 = 5000;
        let (reader, writer) = std::io::pipe().unwrap();
        let queue = LogQueue::start(writer).unwrap();
        let line = format!("{}\n", json!({"message": "x".repeat(1000)}));
        for _ in 0..LINES {
            (&*queue).write_all(line.as_bytes()).unwrap();
        }
        queue.drain(Duration::from_millis(10));

        let mut lines = BufReader::new(reader).lines();
        let (mut written, mut dropped) = (0, 0);
        while written + dropped < LINES {
            let line: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            match line["dropped"].as_u64() {
                Some(count) => dropped += count,
                None => written += 1,
            }
        }
        assert_eq!(written + dropped, LINES);
        assert!((1000..2200).contains(&written), "{written}");
    }

    #[test]
    fn drain_returns_when_the_last_line_is_out() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let queue = LogQueue::start(file.reopen().unwrap()).unwrap();
        for _ in 0..1000 {
            (&*queue).write_all(b"line\n").unwrap();
        }
        queue.drain(Duration::from_secs(20));
        assert_eq!(std::fs::read(file.path()).unwrap().len(), 5000);
    }
}
