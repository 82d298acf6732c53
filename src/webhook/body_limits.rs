//! Reads request bodies within a budget of bytes in flight.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

const MAX_REVIEW_BYTES: usize = 16 << 20;
/// The API server escapes each `<`, `>` and `&` as six bytes. Against `MAX_REVIEW_BYTES` such an escape counts as one
/// byte, or else an object that the API server accepts could be too large to evaluate: 3 MiB of those characters in
/// a request and 1.5 MiB in storage come to 27 MiB.
const MAX_BODY_BYTES: u32 = 32 << 20;
const MAX_SMALL_REVIEW_BYTES: u32 = 128 << 10;
/// Small and large reviews have a budget each, so that large ones cannot starve the usual traffic.
const SMALL_BYTES_IN_FLIGHT: usize = 16 << 20;
/// Judging a review can take eight times its size in memory. So those above this size take turns one by one, in a queue
/// of their own.
const MAX_MEDIUM_REVIEW_BYTES: usize = 1 << 20;
const SLOW_REVIEWS_JUDGED_AT_ONCE: usize = 2;
/// Applies to the wait for room in the budget, and again to reading the body.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum BodyError {
    #[error("the review is larger than 16 MiB")]
    TooLarge,
    #[error("too many large reviews are in flight")]
    Busy,
    #[error("the body did not arrive whole within 5 s")]
    TooSlow,
}

impl BodyError {
    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
        }
    }
}

#[derive(Clone)]
pub(crate) struct BodyLimits {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
    slow_turns: Arc<Semaphore>,
    huge_turn: Arc<Semaphore>,
}

impl Default for BodyLimits {
    fn default() -> Self {
        Self {
            small: Arc::new(Semaphore::new(SMALL_BYTES_IN_FLIGHT)),
            large: Arc::new(Semaphore::new(MAX_BODY_BYTES as usize)),
            slow_turns: Arc::new(Semaphore::new(SLOW_REVIEWS_JUDGED_AT_ONCE)),
            huge_turn: Arc::new(Semaphore::new(1)),
        }
    }
}

impl BodyLimits {
    /// The body counts against the budget until the permit is dropped.
    pub(crate) async fn read(&self, body: Body) -> Result<(Bytes, SemaphorePermit<'_>), BodyError> {
        let announced = body.size_hint().exact().unwrap_or(MAX_BODY_BYTES.into());
        let Ok(size @ ..=MAX_BODY_BYTES) = u32::try_from(announced) else {
            return Err(BodyError::TooLarge);
        };
        let budget = if size <= MAX_SMALL_REVIEW_BYTES {
            &self.small
        } else {
            &self.large
        };
        let permit = match budget.try_acquire_many(size) {
            Ok(permit) => permit,
            Err(_) => timeout(READ_TIMEOUT, budget.acquire_many(size))
                .await
                .ok()
                .and_then(Result::ok)
                .ok_or(BodyError::Busy)?,
        };
        let bytes = timeout(READ_TIMEOUT, collect(body, size as usize))
            .await
            .map_err(|_| BodyError::TooSlow)??;
        if bytes.len() > MAX_REVIEW_BYTES && unescaped_len(&bytes) > MAX_REVIEW_BYTES {
            return Err(BodyError::TooLarge);
        }
        Ok((bytes, permit))
    }

    /// Waits until the review may be judged on a thread of its own.
    pub(crate) async fn turn_in_slow_lane(&self, body: &[u8]) -> Option<SemaphorePermit<'_>> {
        let turns = if body.len() > MAX_MEDIUM_REVIEW_BYTES {
            &self.huge_turn
        } else {
            &self.slow_turns
        };
        turns.acquire().await.ok()
    }
}

pub(crate) fn is_large(body: &[u8]) -> bool {
    body.len() > MAX_SMALL_REVIEW_BYTES as usize
}

/// The body's length if each six-byte escape counts as one byte.
fn unescaped_len(body: &[u8]) -> usize {
    let escapes = memchr::memmem::find_iter(body, br"\u00").count();
    body.len().saturating_sub(5 * escapes)
}

/// Copies the frames into one buffer as they arrive, so that a large body is never held twice.
async fn collect(mut body: Body, size: usize) -> Result<Bytes, BodyError> {
    let is_announced = body.size_hint().exact().is_some();
    let mut buffer = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(|_| BodyError::TooSlow)?.into_data() else {
            continue;
        };
        if buffer.is_empty() && is_announced {
            if data.len() == size {
                return Ok(data);
            }
            buffer.reserve_exact(size);
        }
        if buffer.len() + data.len() > size {
            return Err(BodyError::TooLarge);
        }
        buffer.extend_from_slice(&data);
    }
    Ok(buffer.into())
}
