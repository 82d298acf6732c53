//! What the controller does for requests and unlocks.

use jiff::Timestamp;
use serde_json::json;

use super::Controller;
use super::events::Severity;
use crate::api::pause::{Pause, PauseSpec, PauseStatus};
use crate::api::unlock::{Resource, Spec, Unlock};
use crate::cluster::ApiError;
use crate::cluster::own_resources::{Listed, api};
use crate::policy::{self, Span};

/// A conflict means that an earlier pass got this far before it was cut off.
fn once<T>(result: Result<T, ApiError>) -> Result<(), ApiError> {
    match result {
        Ok(_) | Err(ApiError::Conflict(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

impl Controller {
    pub(super) async fn settle_request(
        &self,
        Listed {
            unlock: request,
            status,
        }: &Listed,
        now: Timestamp,
    ) -> Result<(), ApiError> {
        let (reference, uid) = (&request.reference, &request.uid);
        if request.is_pending(now) {
            if status["isSeen"] != true {
                let patch = json!({"status": {"target": request.target(), "isSeen": true}});
                self.cluster.patch_own(reference, uid, patch).await?;
                let message = format!(
                    "{} asks to unlock {}: {}",
                    request.user,
                    request.target(),
                    request.reason
                );
                self.emit(
                    reference,
                    uid,
                    Severity::Normal,
                    "ApprovalRequested",
                    &message,
                )
                .await;
            }
            return Ok(());
        }
        if let (Some(_), Ok((_, duration)), false) = (
            &request.spec.approved_by,
            &request.terms,
            request.is_deleted,
        ) {
            // The end is fixed first, so that opening it again after a kill can never prolong it.
            let latest = now.checked_add(*duration).unwrap_or(now);
            let until = if let Some(until) = status["until"]
                .as_str()
                .and_then(|until| until.parse().ok())
            {
                latest.min(until)
            } else {
                self.cluster
                    .patch_own(reference, uid, json!({"status": {"until": latest}}))
                    .await?;
                latest
            };
            self.open(request, until.as_second() - now.as_second())
                .await?;
        }
        self.cluster.delete_own(reference, uid).await
    }

    async fn open(&self, request: &Unlock, seconds: i64) -> Result<(), ApiError> {
        if seconds <= 0 {
            return Ok(());
        }
        let spec = Spec {
            duration: Span(jiff::SignedDuration::from_secs(seconds)).to_string(),
            ..(*request.spec).clone()
        };
        let namespace = &request.reference.namespace;
        let manifest = json!({"metadata": {"name": request.reference.name}, "spec": spec});
        once(
            self.cluster
                .create(&api(Resource::Unlock, namespace), namespace, manifest)
                .await,
        )
    }

    /// Makes the unlock's pause, if it asks for one, and fills in what `kubectl get` shows.
    pub(super) async fn announce_unlock(
        &self,
        Listed { unlock, status }: &Listed,
        policy: &policy::Unlock,
        now: Timestamp,
    ) -> Result<(), ApiError> {
        let until = unlock.end(policy.max_duration.0);
        let wanted = json!({"target": unlock.target(), "until": until, "isSeen": true});
        if !policy.honours(unlock, now) || *status == wanted {
            return Ok(());
        }
        let is_new = status["isSeen"] != true;
        // Only once, because deleting the pause is a way to resume.
        if is_new && unlock.wants_pause() {
            let namespace = &unlock.reference.namespace;
            let manifest = json!({
                "metadata": {"name": Pause::name_for(unlock)},
                "spec": PauseSpec::of(unlock, until),
                "status": PauseStatus { since: now, ..PauseStatus::default() },
            });
            once(
                self.cluster
                    .create(&api(Resource::Pause, namespace), namespace, manifest)
                    .await,
            )?;
        }
        self.cluster
            .patch_own(&unlock.reference, &unlock.uid, json!({"status": wanted}))
            .await?;
        if is_new {
            let approval = unlock
                .spec
                .approved_by
                .as_ref()
                .map(|name| format!(", approved by {name}"))
                .unwrap_or_default();
            let message = format!(
                "{} may edit {} until {until:.0}{approval}: {}",
                unlock.user,
                unlock.target(),
                unlock.reason
            );
            self.emit(
                &unlock.reference,
                &unlock.uid,
                Severity::Warning,
                "Unlocked",
                &message,
            )
            .await;
        }
        Ok(())
    }
}
