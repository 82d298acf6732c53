//! Reads request bodies within a budget of bytes in flight.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::StatusCode;
use http_body_util::BodyExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

/// An update carries two objects, and the API server writes each `<`, `>` and `&` as six bytes.
pub const LARGEST_REVIEW: u32 = 16 << 20;
const LARGEST_SMALL_REVIEW: u32 = 128 << 10;
/// For small and for large reviews apart, so that large ones cannot starve the usual traffic.
const BYTES_IN_FLIGHT: usize = 32 << 20;
/// For room in the budget, and again for the body.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the review is larger than 16 MiB")]
    TooLarge,
    #[error("too many large reviews are in flight")]
    Busy,
    #[error("the body did not arrive whole within 5 s")]
    TooSlow,
}

impl Refusal {
    pub fn status(self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
        }
    }
}

pub struct Intake {
    small: Semaphore,
    large: Semaphore,
}

impl Default for Intake {
    fn default() -> Self {
        Self { small: Semaphore::new(BYTES_IN_FLIGHT), large: Semaphore::new(BYTES_IN_FLIGHT) }
    }
}

impl Intake {
    /// The body counts against the budget until the permit is dropped.
    pub async fn read(&self, body: Body) -> Result<(Bytes, SemaphorePermit<'_>), Refusal> {
        let announced = body.size_hint().exact().unwrap_or(LARGEST_REVIEW.into());
        let size = u32::try_from(announced).ok().filter(|&size| size <= LARGEST_REVIEW).ok_or(Refusal::TooLarge)?;
        let budget = if size <= LARGEST_SMALL_REVIEW { &self.small } else { &self.large };
        let permit = match budget.try_acquire_many(size) {
            Ok(permit) => permit,
            Err(_) => {
                timeout(PATIENCE, budget.acquire_many(size)).await.ok().and_then(Result::ok).ok_or(Refusal::Busy)?
            }
        };
        let bytes = timeout(PATIENCE, collect(body, size as usize)).await.map_err(|_| Refusal::TooSlow)??;
        Ok((bytes, permit))
    }
}

/// Into one buffer as it arrives, so that a large body is never held twice.
async fn collect(mut body: Body, size: usize) -> Result<Bytes, Refusal> {
    let (mut buffer, is_announced) = (Vec::new(), body.size_hint().exact().is_some());
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(|_| Refusal::TooSlow)?.into_data() else { continue };
        if buffer.is_empty() && is_announced {
            if data.len() == size {
                return Ok(data);
            }
            buffer.reserve_exact(size);
        }
        if buffer.len() + data.len() > size {
            return Err(Refusal::TooLarge);
        }
        buffer.extend_from_slice(&data);
    }
    Ok(buffer.into())
}
