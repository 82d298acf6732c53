//! Takes one review through as many rounds as it needs.
//!
//! A round reads the body, judges it, and keeps nothing. So a review that waits, for look-ups or for its turn, holds
//! only its body, and not the index and the changes, which can take many times as much.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use axum::http::StatusCode;
use tokio::time::Instant;

use super::budget::{Lane, TimeBudget, Timer};
use super::{Rejection, Webhook, body_limits};
use crate::api::unlock::{Resource, Unlock};
use crate::cluster::lookups::{Inquiry, Questions, Round};
use crate::decision::{Edit, Objects};
use crate::fields::writers::is_interactive;
use crate::gitops::cache::{Found, Lookups};
use crate::gitops::ownership::Access;
use crate::k8s::admission::{Request, Response, Review, User};
use crate::k8s::object::ObjectRef;
use crate::policy::file::LoadedPolicy;

/// A review with more values or changes than these leaves the fast lane before it is judged. What the core does with
/// each is not timed, and many such reviews at once would hold up the threads that serve everybody.
const MAX_FAST_VALUES: usize = 4096;
const MAX_FAST_CHANGES: usize = 64;

/// What a round came to.
enum RoundResult {
    /// The actor is a manager or the control plane, so nothing was judged.
    Passed(Vec<u8>),
    Judged(Vec<u8>),
    Asks(Questions, User),
    NeedsSlowLane,
}

/// What one round has to go on, beside the request.
pub(super) struct Context<'a> {
    pub loaded: &'a LoadedPolicy,
    pub budget: &'a TimeBudget,
    pub round: Round<'a>,
    pub lane: Lane,
    timer: Timer,
}

impl Context<'_> {
    /// Whether the round's result stands. Nothing may be recorded before that.
    pub(super) fn is_final(&self) -> bool {
        self.round.is_settled() && !self.needs_slow_lane()
    }

    fn needs_slow_lane(&self) -> bool {
        self.lane == Lane::Fast && self.timer.has_run_out()
    }
}

impl Lookups for Context<'_> {
    fn object(&self, object: &ObjectRef, version: &str) -> Found {
        self.round.object(object, version)
    }

    fn access(&self, object: &ObjectRef) -> Access {
        self.round.access(object)
    }

    fn unlocks(&self, namespace: &str) -> Option<Vec<Unlock>> {
        self.round.unlocks(namespace)
    }

    fn is_out_of_time(&self) -> bool {
        self.timer.is_out_of_time()
    }
}

impl Webhook {
    pub(super) async fn review(
        &self,
        body: &[u8],
        mut budget: TimeBudget,
    ) -> Result<Vec<u8>, Rejection> {
        let mut lane = Lane::Fast;
        if body_limits::is_large(body) {
            lane = Lane::Slow;
            // The request is parsed without the index, so that a controller does not have to wait for a turn.
            let request = tokio::task::block_in_place(|| Request::parse(body))?;
            if self.passes(&request, is_interactive(request.field_manager())) {
                return Ok(Response::allow(&request.uid).to_body());
            }
        }
        let loaded = self.policy.current.load_full();
        let mut inquiry = Inquiry::default();
        loop {
            let turn = match lane {
                Lane::Fast => None,
                Lane::Slow => self.body_limits.turn_in_slow_lane(body).await,
            };
            let began = Instant::now();
            let round = || self.round(body, &loaded, &inquiry, &budget, lane);
            let progress = match lane {
                Lane::Fast => round(),
                Lane::Slow => tokio::task::block_in_place(round),
            };
            drop(turn);
            match progress? {
                RoundResult::Passed(answer) => return Ok(answer),
                RoundResult::Judged(answer) => {
                    self.metrics
                        .review_seconds
                        .observe(budget.elapsed().as_secs_f64());
                    return Ok(answer);
                }
                RoundResult::NeedsSlowLane => lane = Lane::Slow,
                RoundResult::Asks(questions, user) => {
                    budget.spend(began.elapsed());
                    let catalog = Arc::clone(&self.reflector.cache().catalog);
                    let deadline = budget.lookup_deadline();
                    // The future is boxed, so that the reviews which ask nothing do not carry its state around.
                    Box::pin(self.lookups.answer(
                        &mut inquiry,
                        questions,
                        &user,
                        &catalog,
                        deadline,
                    ))
                    .await;
                    if budget.is_in_last_round() {
                        inquiry.close();
                    }
                }
            }
        }
    }

    fn round(
        &self,
        body: &[u8],
        loaded: &LoadedPolicy,
        inquiry: &Inquiry,
        budget: &TimeBudget,
        lane: Lane,
    ) -> Result<RoundResult, Rejection> {
        let review = Review::new(body)?;
        let request = review.request()?;
        if self.passes(&request, is_interactive(request.field_manager())) {
            return Ok(RoundResult::Passed(Response::allow(&request.uid).to_body()));
        }
        let objects = review.objects().map_err(|error| Rejection {
            status: StatusCode::PAYLOAD_TOO_LARGE,
            cause: format!("the review is too large: {error}"),
        })?;
        let values: usize = objects.iter().map(|object| object.value_count()).sum();
        if lane == Lane::Fast && values > MAX_FAST_VALUES {
            return Ok(RoundResult::NeedsSlowLane);
        }
        let context = Context {
            loaded,
            budget,
            round: self.lookups.round(inquiry, &request.user_info),
            lane,
            timer: budget.timer(lane),
        };
        let response = self.allowing_on_panic(&request, loaded, || {
            let objects = Objects::of(&request, objects);
            let edit = Edit::new(&request, &objects);
            if lane == Lane::Fast && edit.leaves.list.len() > MAX_FAST_CHANGES {
                context.timer.run_out();
                None
            } else if let Some(resource) = Resource::of(&request.kind.group, &request.kind.kind) {
                self.admit_unlock(resource, &edit, &context)
                    .map(|response| response.to_body())
            } else {
                self.admit_edit(&edit, &context)
                    .map(|response| response.to_body())
            }
        });
        Ok(match response {
            Some(answer) => RoundResult::Judged(answer),
            None if context.needs_slow_lane() => RoundResult::NeedsSlowLane,
            None => RoundResult::Asks(context.round.into_questions(), request.user_info.clone()),
        })
    }

    /// An internal error allows the request and records that. Only the webhook's `failurePolicy` can fail closed.
    pub(super) fn allowing_on_panic(
        &self,
        request: &Request<'_>,
        loaded: &LoadedPolicy,
        admit: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        catch_unwind(AssertUnwindSafe(admit)).unwrap_or_else(|_| {
            self.record_failure(request, loaded);
            Some(Response::allow(&request.uid).to_body())
        })
    }
}
