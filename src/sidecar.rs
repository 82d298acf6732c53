//! Follows the journal and writes it to stdout, at least once.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use crate::audit::segment::Segment;
use crate::audit::tail::Cursor;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// After `stop`, delivers what is left and returns.
pub async fn run(folder: &Path, stop: CancellationToken) -> io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let (mut cursor, mut stdout) = (Cursor::load(folder, "stdout"), tokio::io::stdout());
    loop {
        let is_last = stop.is_cancelled();
        while let Some(batch) = cursor.next_batch()? {
            stdout.write_all(&batch.lines).await?;
            stdout.flush().await?;
            cursor.advance(&batch);
        }
        for segment in Segment::list(folder)? {
            if !segment.is_being_written(folder)
                && cursor.has_taken(&Segment { size: segment.path(folder).metadata()?.len(), ..segment.clone() })
            {
                std::fs::remove_file(segment.path(folder))?;
            }
        }
        if is_last {
            return Ok(());
        }
        stop.run_until_cancelled(tokio::time::sleep(POLL_INTERVAL)).await;
    }
}
