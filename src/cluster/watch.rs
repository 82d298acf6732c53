//! Lists and watches one kind. Objects arrive as text, so that a malformed one cannot break the watch.
//!
//! This does not use `kube::runtime::watcher`, which starts a list over when one page fails, and hides `Retry-After`.

use kube::api::WatchParams;
use tokio::time::Instant;

use super::transport::{ApiRequest, Setback};
use super::{ApiError, Cluster, Pages, Query, collection, not_json};
use crate::k8s::api_resources::ApiKind;
use crate::k8s::json::{Document, Node};
use crate::runtime::backoff::BackOff;

pub(crate) enum WatchEvent<'a> {
    ListBegins,
    Listed(Node<'a>),
    ListEnds,
    Applied(Node<'a>),
    Deleted(Node<'a>),
}

enum WatchPosition<'a> {
    Start,
    Listing(Box<Pages<'a>>),
    /// Every change up to this resourceVersion has been seen.
    Watching(String),
}

/// A list and the watch that follows it. It keeps its place and its back-off from one `run` to the next.
pub(crate) struct Watch<'a> {
    cluster: &'a Cluster,
    api: &'a ApiKind,
    query: Query<'a>,
    position: WatchPosition<'a>,
    /// When the present series of failures began.
    failing_since: Option<Instant>,
    /// Paces the tries of one request.
    retries: BackOff,
    /// Paces new lists. Only a watch that works resets it, because a list may succeed where the watch is refused.
    relists: BackOff,
    next_try: Instant,
}

impl<'a> Watch<'a> {
    pub(crate) fn new(cluster: &'a Cluster, api: &'a ApiKind, query: Query<'a>) -> Self {
        Self {
            cluster,
            api,
            query,
            position: WatchPosition::Start,
            failing_since: None,
            retries: BackOff::default(),
            relists: BackOff::default(),
            next_try: Instant::now(),
        }
    }

    /// How often it has had to list again since it last worked.
    pub(crate) fn relists(&self) -> u32 {
        self.relists.retries()
    }

    /// Runs until there is an error to report: a lasting one, or one that has not passed in time.
    ///
    /// Call it again at once, since it does its own waiting. An unfinished list then goes on at the page that failed,
    /// and `ListEnds` always marks the recovery.
    pub(crate) async fn run(&mut self, mut on_event: impl FnMut(WatchEvent<'_>)) -> ApiError {
        loop {
            if self.next_try > Instant::now() {
                tokio::time::sleep_until(self.next_try).await;
            }
            if let Err(setback) = self.step(&mut on_event).await
                && let Err(error) = self.plan_retry(setback)
            {
                return error;
            }
        }
    }

    async fn step(&mut self, on_event: &mut impl FnMut(WatchEvent<'_>)) -> Result<(), Setback> {
        match &mut self.position {
            WatchPosition::Start => {
                on_event(WatchEvent::ListBegins);
                let pages = self.cluster.pages(self.api, self.query);
                self.position = WatchPosition::Listing(Box::new(pages));
            }
            WatchPosition::Listing(pages) => {
                let page = pages.try_next(|object| on_event(WatchEvent::Listed(object)));
                if let Some(version) = page.await? {
                    on_event(WatchEvent::ListEnds);
                    self.position = WatchPosition::Watching(version);
                }
                self.note_success();
            }
            WatchPosition::Watching(version) => {
                let version = version.clone();
                self.watch_from(&version, on_event).await?;
            }
        }
        Ok(())
    }

    fn note_success(&mut self) {
        self.failing_since = None;
        self.retries.reset();
    }

    /// Decides when and where to go on. Returns the error if it is one to report.
    fn plan_retry(&mut self, setback: Setback) -> Result<(), ApiError> {
        let now = Instant::now();
        if matches!(setback.error, ApiError::Refused(410, _)) {
            tracing::info!(
                kind = self.api.kind,
                "the watch has expired, and the kind is listed again"
            );
            self.plan_relist(&setback);
            return Ok(());
        }
        if !setback.error.will_pass() {
            self.plan_relist(&setback);
            return Err(setback.error);
        }
        self.next_try = now + setback.delay(&mut self.retries);
        let failing_for = now - *self.failing_since.get_or_insert(now);
        let outage = failing_for.max(setback.retry_after.unwrap_or_default());
        if outage < self.cluster.transport.timing.grace {
            return Ok(());
        }
        // After an outage the server may have been restored from a backup, and have no such resourceVersion.
        if matches!(self.position, WatchPosition::Watching(_)) {
            self.position = WatchPosition::Start;
        }
        Err(setback.error)
    }

    fn plan_relist(&mut self, setback: &Setback) {
        self.position = WatchPosition::Start;
        self.next_try = Instant::now() + setback.delay(&mut self.relists);
    }

    /// Follows one watch request to its end. The server sends a bookmark before that, so a quiet watch stays resumable.
    async fn watch_from(
        &mut self,
        version: &str,
        on_event: &mut impl FnMut(WatchEvent<'_>),
    ) -> Result<(), Setback> {
        let transport = &self.cluster.transport;
        let timing = transport.timing;
        let request = self.request(version)?;
        let mut answer = transport.open(request, timing.watch_start).await?;
        let began = Instant::now();
        let mut lines = Lines::default();
        let outcome = async {
            let silence = timing.watch_length + timing.grace;
            while let Some(chunk) = answer.chunk(Instant::now() + silence).await? {
                lines.feed(&chunk, |line| self.deliver(line, on_event))?;
            }
            Ok(())
        }
        .await;
        // Being accepted proves little, because the server also refuses a watch with an error event.
        if began.elapsed() >= timing.grace {
            self.note_working_watch();
        } else if outcome.is_ok() {
            // A proxy that ends every watch at once must not be asked without a pause.
            self.next_try = Instant::now() + self.retries.next_delay();
            self.failing_since = None;
        }
        outcome
    }

    fn note_working_watch(&mut self) {
        self.note_success();
        self.relists.reset();
    }

    fn request(&self, version: &str) -> Result<ApiRequest, ApiError> {
        let length = self.cluster.transport.timing.watch_length;
        let parameters = WatchParams {
            label_selector: self.query.label_selector(),
            field_selector: self.query.field_selector(),
            timeout: length.as_secs().try_into().ok(),
            ..WatchParams::default()
        };
        let objects = collection(self.api, self.query.namespace);
        Ok(if self.query.metadata_only {
            objects.watch_metadata(&parameters, version)?
        } else {
            objects.watch(&parameters, version)?
        })
    }

    fn deliver(
        &mut self,
        line: &[u8],
        on_event: &mut impl FnMut(WatchEvent<'_>),
    ) -> Result<(), Setback> {
        let text = str::from_utf8(line).ok();
        let event = text.and_then(Document::parse).ok_or_else(not_json)?;
        let object = event.root().get("object");
        match &*event.root().get("type").text() {
            "ADDED" | "MODIFIED" => on_event(WatchEvent::Applied(object)),
            "DELETED" => on_event(WatchEvent::Deleted(object)),
            "BOOKMARK" => {}
            "ERROR" => {
                let code = object.get("code").raw().parse().unwrap_or(500);
                return Err(Setback::of_status(code, object));
            }
            _ => return Err(not_json().into()),
        }
        if let Some(version) = object.at("metadata.resourceVersion").string() {
            self.position = WatchPosition::Watching(version.into());
        }
        self.note_working_watch();
        Ok(())
    }
}

/// Joins chunks into lines.
#[derive(Default)]
struct Lines {
    unfinished: Vec<u8>,
}

impl Lines {
    fn feed(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), Setback>,
    ) -> Result<(), Setback> {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            // The buffer is given up, so that a quiet watch does not keep the room of its largest object.
            let mut line = std::mem::take(&mut self.unfinished);
            line.extend_from_slice(&chunk[..end]);
            chunk = &chunk[end + 1..];
            if !line.trim_ascii().is_empty() {
                each(&line)?;
            }
        }
        self.unfinished.extend_from_slice(chunk);
        Ok(())
    }
}
