//! Lets a review run to its end after its caller has hung up.
//!
//! The server drops a handler whose connection closes. But the API server hangs up when it fails open, and that is the
//! write whose record matters most.

use std::pin::Pin;
use std::task::{Context, Poll};

use tokio_util::sync::CancellationToken;

use crate::runtime::tasks::Tasks;

pub(super) struct Outliving<'a, T: 'static> {
    /// `None` once it has finished.
    work: Option<Pin<Box<dyn Future<Output = T> + Send>>>,
    abandoned: CancellationToken,
    tasks: &'a Tasks,
}

impl<'a, T> Outliving<'a, T> {
    /// If this is dropped unfinished, `abandoned` is cancelled and `work` goes on as one of `tasks`.
    pub(super) fn new(
        tasks: &'a Tasks,
        abandoned: CancellationToken,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Self {
        Self {
            work: Some(Box::pin(work)),
            abandoned,
            tasks,
        }
    }
}

impl<T> Future for Outliving<'_, T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // It is taken out, so that work which panics is not polled again.
        let Some(mut work) = self.work.take() else {
            return Poll::Pending;
        };
        let poll = work.as_mut().poll(context);
        if poll.is_pending() {
            self.work = Some(work);
        }
        poll
    }
}

impl<T> Drop for Outliving<'_, T> {
    fn drop(&mut self) {
        if let Some(work) = self.work.take() {
            self.abandoned.cancel();
            self.tasks.spawn_unnamed(async move {
                work.await;
            });
        }
    }
}
