//! `POST /validate`: from a review to a record and an answer.

mod actor_hints;
pub(crate) mod admin;
pub(crate) mod body_limits;
mod budget;
pub(crate) mod callers;
mod edits;
pub(crate) mod metrics;
mod policy_writes;
pub(crate) mod replica;
mod review;
mod shutdown;
mod unlocks;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use axum::extract::State;
use axum::http::{StatusCode, Uri, header};
use axum::response::IntoResponse;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::actor_hints::ActorHints;
use self::body_limits::{BodyError, BodyLimits};
use self::budget::TimeBudget;
use self::callers::Callers;
use self::metrics::Metrics;
use self::replica::attributions::Attributions;
use self::replica::events::Events;
use self::replica::write_notes::WriteNotes;
use self::shutdown::Outliving;
use crate::api::unlock::Resource;
use crate::audit::journal::Journal;
use crate::audit::record::Body;
use crate::audit::record::coalesce::Coalescer;
use crate::audit::record::seal::KeyRing;
use crate::cluster::lookups::LiveLookups;
use crate::decision::actor::{self, Class};
use crate::gitops::KINDS;
use crate::gitops::flux::GIT_SOURCES;
use crate::k8s::admission::{Operation, Request, Response, ReviewError};
use crate::runtime::tasks::Tasks;
use crate::watches::policy::PolicyFile;
use crate::watches::reflector::Reflector;

pub(crate) const USUAL_CONTROLLER: &str = "system:serviceaccount:handsoff:handsoff-controller";

pub(crate) struct Webhook {
    pub policy: Arc<PolicyFile>,
    pub reflector: Arc<Reflector>,
    pub lookups: LiveLookups,
    pub journal: Arc<Journal>,
    pub metrics: Metrics,
    pub body_limits: BodyLimits,
    pub callers: Arc<Callers>,
    /// The namespace and the name of the ConfigMap that holds the policy.
    pub policy_map: Option<(String, String)>,
    pub events: Events,
    pub write_notes: WriteNotes,
    pub attributions: Attributions,
    pub coalescer: Arc<Mutex<Coalescer>>,
    pub ring: Arc<ArcSwapOption<KeyRing>>,
    pub actor_hints: Arc<Mutex<ActorHints>>,
    /// The user name of `handsoff controller`.
    pub controller: String,
    /// Cancelled once the replica has been told to stop.
    pub leaving: CancellationToken,
    /// Where a review goes on after its caller has hung up.
    pub tasks: Tasks,
}

pub(crate) fn router(webhook: Arc<Webhook>) -> axum::Router {
    axum::Router::new()
        // The API server calls this one until a replica has given it a path.
        .route("/", axum::routing::post(validate))
        .route("/validate", axum::routing::post(validate))
        .route("/validate/{secret}", axum::routing::post(validate))
        .with_state(webhook)
}

async fn validate(
    State(webhook): State<Arc<Webhook>>,
    uri: Uri,
    body: axum::body::Body,
) -> axum::response::Response {
    let mut response = match webhook.answer(&uri, body).await {
        Ok(body) => (
            [(
                header::CONTENT_TYPE,
                const { header::HeaderValue::from_static("application/json") },
            )],
            body,
        )
            .into_response(),
        Err(Rejection { status, cause }) => {
            webhook
                .metrics
                .refused
                .get_or_create(&[("code", status.as_u16())])
                .inc();
            // Anybody could fill the log with these.
            if status != StatusCode::FORBIDDEN {
                tracing::warn!(status = status.as_u16(), "a request was refused: {cause}");
            }
            (status, cause + "\n").into_response()
        }
    };
    if webhook.leaving.is_cancelled() {
        // The API server would otherwise keep this connection, and might be using it when this replica exits.
        response.headers_mut().insert(
            header::CONNECTION,
            header::HeaderValue::from_static("close"),
        );
    }
    response
}

/// Why a request got an HTTP error in place of an admission response.
struct Rejection {
    status: StatusCode,
    cause: String,
}

impl From<BodyError> for Rejection {
    fn from(error: BodyError) -> Self {
        Self {
            status: error.status(),
            cause: error.to_string(),
        }
    }
}

impl From<ReviewError> for Rejection {
    fn from(error: ReviewError) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            cause: error.to_string(),
        }
    }
}

impl Webhook {
    async fn answer(
        self: &Arc<Self>,
        uri: &Uri,
        body: axum::body::Body,
    ) -> Result<Vec<u8>, Rejection> {
        let abandoned = CancellationToken::new();
        let budget = TimeBudget::new(uri, Instant::now(), abandoned.clone());
        if !self.callers.is_api_server(uri.path()).await {
            return Err(Rejection {
                status: StatusCode::FORBIDDEN,
                cause: "only the API server may send reviews".into(),
            });
        }
        let webhook = Arc::clone(self);
        let work = async move { webhook.read_and_review(body, budget).await };
        let answer = Outliving::new(&self.tasks, abandoned, work).await?;
        self.metrics.reviews.inc();
        Ok(answer)
    }

    async fn read_and_review(
        &self,
        body: axum::body::Body,
        budget: TimeBudget,
    ) -> Result<Vec<u8>, Rejection> {
        let (body, _room) = self.body_limits.read(body).await?;
        // The field manager comes after the objects in a review. An actor that would pass even with kubectl's field
        // manager is therefore answered from the head of the review, without reading the objects. Nearly all such
        // actors have a name from Kubernetes, and asking only about those saves parsing a person's review twice.
        let head = Request::head_of(&body).unwrap_or_default();
        let answer = if memchr::memmem::find(&head, br#""username":"system:"#).is_some()
            && let Ok(request) = Request::parse(&head)
            && self.passes(&request, true)
        {
            Response::allow(&request.uid).to_body()
        } else {
            self.review(&body, budget).await?
        };
        self.note_policy_write(&head, &body, &answer);
        Ok(answer)
    }

    /// The controller's writes to managers are limited by an admission policy, and recorded through its pauses. The
    /// rules on unlocks hold for everybody, or a manager could apply an unlock that says it was approved. Deleting a pause
    /// resumes its managers, so that is recorded even when the garbage collector does it.
    fn passes(&self, request: &Request<'_>, is_from_kubectl: bool) -> bool {
        let own = Resource::of(&request.kind.group, &request.kind.kind);
        if own.is_some_and(|own| own == Resource::Pause || request.operation != Operation::Delete) {
            return false;
        }
        let is_of_a_manager = || {
            request.kind.group == GIT_SOURCES.kind.group
                || KINDS
                    .iter()
                    .any(|kind| kind.kind().group == request.kind.group)
        };
        (request.user_info.username == self.controller && is_of_a_manager())
            || self.classify(request, is_from_kubectl).passes()
    }

    fn classify(&self, request: &Request<'_>, is_from_kubectl: bool) -> Class {
        let loaded = self.policy.current.load();
        actor::classify(&request.user_info, is_from_kubectl, &loaded.policy, |_| {
            false
        })
    }

    /// Writes the counts of coalesced repeats whose window has ended by `now`.
    pub(crate) fn flush_coalesced(&self, now: Timestamp) {
        let closed = self.coalescer.lock().close(now);
        for record in closed {
            self.journal.append(Body::Decision(record));
        }
    }
}

#[cfg(test)]
mod tests;
