//! Background tasks that are stopped and awaited together.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::health::Health;

/// A group of tasks. Clones share the group, and dropping them leaves the tasks running.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
    health: Arc<Health>,
}

impl Tasks {
    pub(crate) fn reporting_to(health: Arc<Health>) -> Self {
        Self {
            health,
            ..Self::default()
        }
    }

    /// Runs `task` until it ends or the group is stopped. Its log lines carry `name`, and a panic shows in health.
    pub(crate) fn spawn(
        &self,
        name: &str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        // A span at the error level is enabled at every log level.
        let span = tracing::error_span!(parent: None, "task", task = name);
        let health = Arc::clone(&self.health);
        let name = name.to_owned();
        let watched = AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            if outcome.is_err() {
                health.report_dead_task(&name);
            }
        });
        self.spawn_unnamed(watched.instrument(span))
    }

    /// Like `spawn`, but for one connection: it pays for no span, and its panic ends only itself.
    pub(crate) fn spawn_unnamed(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> JoinHandle<()> {
        // Every poll locks the token, so each task gets its own.
        let task = self.stopping.child_token().run_until_cancelled_owned(task);
        self.tracker.spawn(async move {
            task.await;
        })
    }

    /// Blocking work cannot be interrupted, so `stop` waits for it to end.
    pub(crate) fn spawn_blocking(&self, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
        self.tracker.spawn_blocking(work)
    }

    /// Drops every task at its next await, and waits up to `timeout` until all are gone.
    pub(crate) async fn stop(&self, timeout: Duration) {
        self.stopping.cancel();
        self.tracker.close();
        if tokio::time::timeout(timeout, self.tracker.wait())
            .await
            .is_err()
        {
            tracing::warn!(
                tasks = self.tracker.len(),
                "some tasks did not stop in time"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn stop_returns_after_an_endless_task_was_dropped() {
        let tasks = Tasks::default();
        let resource = Arc::new(());
        let held = Arc::clone(&resource);
        tasks.spawn("endless", async move {
            std::future::pending::<()>().await;
            drop(held);
        });
        tokio::task::yield_now().await;
        tasks.stop(Duration::from_secs(10)).await;
        assert_eq!(Arc::strong_count(&resource), 1);
    }

    #[tokio::test]
    async fn stop_gives_up_on_work_that_is_stuck() {
        let tasks = Tasks::default();
        let (release, released) = mpsc::channel();
        let work = tasks.spawn_blocking(move || released.recv().unwrap());
        tasks.stop(Duration::from_millis(10)).await;
        assert!(!work.is_finished());
        release.send(()).unwrap();
    }
}
