//! Sends one request, and tells the errors that will pass from those that will last.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::header::{RETRY_AFTER, WARNING};
use jiff::Timestamp;
use kube::client::Body;
use tokio::time::Instant;

use super::{ApiError, credentials, not_json, root_cause};
use crate::k8s::json::{Document, Node};
use crate::runtime::backoff::BackOff;

/// A longer `Retry-After` is cut to this, so that one answer cannot stop a watch for good.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(1);

pub(super) type ApiRequest = hyper::Request<Vec<u8>>;

/// How long to wait for what. The client has no time limit of its own.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    /// For a whole answer, and for a throttled request to get through.
    pub request: Duration,
    /// For a watch to be accepted.
    pub watch_start: Duration,
    /// For the server to end a watch, in whole seconds. A quiet watch looks like a dead one until it is overdue.
    pub watch_length: Duration,
    /// For an error to pass before it is reported, and for a watch that is overdue.
    pub grace: Duration,
    /// For the first list to succeed before the replica turns ready without it.
    pub first_list: Duration,
    /// From the start of one request to that of the next, at the least.
    pub spacing: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            request: Duration::from_secs(30),
            watch_start: Duration::from_secs(10),
            watch_length: Duration::from_secs(20),
            grace: Duration::from_secs(10),
            first_list: Duration::from_mins(5),
            spacing: Duration::ZERO,
        }
    }
}

/// A failed request.
pub(crate) struct Setback {
    pub error: ApiError,
    /// How long the server asked us to stay away.
    pub retry_after: Option<Duration>,
}

impl<E: Into<ApiError>> From<E> for Setback {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            retry_after: None,
        }
    }
}

impl Setback {
    /// Reads a `Status` object, as in the body of a refusal or in a watch's error event.
    pub(super) fn of_status(code: u16, status: Node<'_>) -> Self {
        Self {
            error: ApiError::of_status(code, status.get("message").to_text()),
            retry_after: pause_of(status.at("details.retryAfterSeconds").raw()),
        }
    }

    /// A proxy's refusal is not a `Status`, and its text is then the message.
    fn of_refusal(code: u16, body: &str) -> Self {
        match Document::parse(body) {
            Some(status) if status.root().is_object() => Self::of_status(code, status.root()),
            _ => ApiError::of_status(code, body.trim().into()).into(),
        }
    }

    fn is_throttled(&self) -> bool {
        matches!(self.error, ApiError::Refused(429, _))
            || (self.error.will_pass() && self.retry_after.is_some())
    }

    pub(crate) fn delay(&self, back_off: &mut BackOff) -> Duration {
        back_off
            .next_delay()
            .max(self.retry_after.unwrap_or_default())
    }
}

fn pause_of(seconds: &str) -> Option<Duration> {
    Some(Duration::from_secs(seconds.parse().ok()?).min(MAX_RETRY_AFTER))
}

/// A client and its open connections.
struct Pool {
    client: kube::Client,
    /// Whatever silenced one connection, such as a lost load balancer, has probably silenced the idle ones too.
    has_silent_connection: AtomicBool,
    /// When its credential must be renewed.
    valid_until: Option<Timestamp>,
}

impl Pool {
    /// This may block, because it runs the kubeconfig's credential plugin.
    fn new(mut config: kube::Config) -> Result<Arc<Self>, ApiError> {
        let valid_until = credentials::resolve(&mut config.auth_info)?;
        let client = kube::Client::try_from(config)
            .map_err(|error| ApiError::Configuration(root_cause(&error)))?;
        Ok(Arc::new(Self {
            client,
            has_silent_connection: AtomicBool::new(false),
            valid_until,
        }))
    }

    async fn wait_for<T>(
        &self,
        deadline: Instant,
        data: impl Future<Output = T>,
    ) -> Result<T, ApiError> {
        tokio::time::timeout_at(deadline, data).await.map_err(|_| {
            self.has_silent_connection.store(true, Ordering::Relaxed);
            silence()
        })
    }
}

pub(super) struct Transport {
    pool: tokio::sync::Mutex<Arc<Pool>>,
    config: kube::Config,
    pub timing: Timing,
    next_turn: tokio::sync::Mutex<Instant>,
}

impl Transport {
    pub(super) fn new(mut config: kube::Config, timing: Timing) -> Result<Self, ApiError> {
        // The client would retry for many minutes, and unseen.
        config.default_retry = false;
        Ok(Self {
            pool: Pool::new(config.clone())?.into(),
            config,
            timing,
            next_turn: Instant::now().into(),
        })
    }

    /// Replaces a pool that had a silent connection, or whose credential ends. If no new one can be made, the old one
    /// is better than none.
    async fn pool(&self) -> Arc<Pool> {
        let mut pool = self.pool.lock().await;
        let is_silent = pool.has_silent_connection.load(Ordering::Relaxed);
        if is_silent {
            tracing::warn!("a connection to the API server fell silent, so new ones are opened");
        }
        if is_silent || pool.valid_until.is_some_and(|end| end <= Timestamp::now()) {
            let config = self.config.clone();
            match tokio::task::spawn_blocking(|| Pool::new(config)).await {
                Ok(Ok(new)) => *pool = new,
                _ => pool.has_silent_connection.store(false, Ordering::Relaxed),
            }
        }
        Arc::clone(&pool)
    }

    pub(super) async fn client(&self) -> kube::Client {
        self.pool().await.client.clone()
    }

    pub(super) fn default_namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// Returns the body of an answer that has begun within `limit`, and is not a refusal.
    pub(super) async fn open(
        &self,
        request: ApiRequest,
        limit: Duration,
    ) -> Result<HttpAnswer, Setback> {
        if !self.timing.spacing.is_zero() {
            let mut turn = self.next_turn.lock().await;
            tokio::time::sleep_until(*turn).await;
            *turn = Instant::now() + self.timing.spacing;
        }
        let deadline = Instant::now() + limit;
        let pool = tokio::time::timeout_at(deadline, self.pool())
            .await
            .map_err(|_| silence())?;
        let response = pool.client.send(request.map(Body::from));
        let (head, body) = pool.wait_for(deadline, response).await??.into_parts();
        let warnings = head.headers.get_all(WARNING).into_iter();
        let warnings = warnings
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into())
            .collect();
        let answer = HttpAnswer {
            body,
            pool,
            warnings,
        };
        if !head.status.is_client_error() && !head.status.is_server_error() {
            return Ok(answer);
        }
        let refusal = Setback::of_refusal(head.status.as_u16(), &answer.text(deadline).await?);
        let header = head.headers.get(RETRY_AFTER);
        let retry_after = header.and_then(|value| pause_of(value.to_str().ok()?));
        Err(Setback {
            retry_after: retry_after.or(refusal.retry_after),
            ..refusal
        })
    }

    async fn send(&self, request: ApiRequest) -> Result<String, Setback> {
        let deadline = Instant::now() + self.timing.request;
        let answer = self.open(request, self.timing.request).await?;
        answer.text(deadline).await
    }

    /// Like `send`, but gives up with `None` as soon as the answer is longer than `max_bytes`.
    pub(super) async fn send_for_up_to(
        &self,
        max_bytes: usize,
        request: ApiRequest,
    ) -> Result<Option<String>, Setback> {
        let deadline = Instant::now() + self.timing.request;
        let answer = self.open(request, self.timing.request).await?;
        answer.text_up_to(max_bytes, deadline).await
    }

    /// Sends a request again for as long as the server asks for that, within the time for a request. A caller with an
    /// earlier deadline drops the future.
    pub(super) async fn send_patiently(&self, request: ApiRequest) -> Result<String, Setback> {
        let is_write = request.method() != hyper::Method::GET;
        let mut patience = self.patience();
        loop {
            match self.send(request.clone()).await {
                Ok(text) => return Ok(text),
                // Only a 429 says that a write was not carried out.
                Err(setback) if is_write && !matches!(setback.error, ApiError::Refused(429, _)) => {
                    return Err(setback);
                }
                Err(setback) => patience.wait_out(setback).await?,
            }
        }
    }

    pub(super) fn patience(&self) -> Patience {
        Patience {
            deadline: Instant::now() + self.timing.request,
            back_off: BackOff::default(),
        }
    }
}

/// How long one request goes on being retried.
pub(super) struct Patience {
    deadline: Instant,
    back_off: BackOff,
}

impl Patience {
    /// Returns when it is time to try again, or at once with the error if the server did not ask for that.
    pub(super) async fn wait_out(&mut self, setback: Setback) -> Result<(), Setback> {
        let next_try = Instant::now() + setback.delay(&mut self.back_off);
        if !setback.is_throttled() || next_try > self.deadline {
            return Err(setback);
        }
        tokio::time::sleep_until(next_try).await;
        Ok(())
    }
}

/// A body that is still arriving.
pub(super) struct HttpAnswer {
    body: Body,
    pool: Arc<Pool>,
    pub warnings: Vec<String>,
}

impl HttpAnswer {
    /// Returns `None` at the end of the body.
    pub(super) async fn chunk(&mut self, deadline: Instant) -> Result<Option<Bytes>, Setback> {
        let frame = self
            .pool
            .wait_for(deadline, self.body.frame())
            .await?
            .transpose()?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    async fn text(self, deadline: Instant) -> Result<String, Setback> {
        Ok(self
            .text_up_to(usize::MAX, deadline)
            .await?
            .unwrap_or_default())
    }

    async fn text_up_to(
        mut self,
        max_bytes: usize,
        deadline: Instant,
    ) -> Result<Option<String>, Setback> {
        let mut bytes = Vec::new();
        while let Some(chunk) = self.chunk(deadline).await? {
            if bytes.len() + chunk.len() > max_bytes {
                return Ok(None);
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Some(String::from_utf8(bytes).map_err(|_| not_json())?))
    }
}

fn silence() -> ApiError {
    ApiError::Unreachable("no answer in time".into())
}
