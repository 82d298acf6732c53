//! What the controller does for requests and unlocks.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Controller;
use super::events::Severity;
use crate::api::pause::{Pause, PauseSpec, PauseStatus};
use crate::api::unlock::{Resource, Spec, Unlock};
use crate::cluster::ApiError;
use crate::cluster::own_resources::OwnResources;
use crate::cluster::own_resources::{Listed, api};
use crate::gitops::live::Live;
use crate::incident::reach;
use crate::policy::{self, Span};

/// A conflict means that an earlier pass got this far before it was cut off.
fn once<T>(result: Result<T, ApiError>) -> Result<(), ApiError> {
    match result {
        Ok(_) | Err(ApiError::Conflict(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

fn has_all_of(status: &Value, wanted: &Value) -> bool {
    wanted
        .as_object()
        .into_iter()
        .flatten()
        .all(|(name, value)| status[name] == *value)
}

impl Controller {
    /// Fills in what approvers see, whatever the request's maker has put there.
    async fn describe_request(
        &self,
        Listed {
            unlock: request,
            status,
            ..
        }: &Listed,
        live: &mut Live,
    ) -> Result<(), ApiError> {
        let mut plans = Vec::new();
        if request.wants_pause() {
            for manager in self.managers_of(request, "", live) {
                plans.push((manager.clone(), self.plan(&manager, live).await?));
            }
        }
        let frozen = reach::frozen_by(&self.reflector.cache(), request, &plans);
        let wanted = json!({"target": request.target(), "frozen": frozen, "isSeen": true});
        if has_all_of(status, &wanted) {
            return Ok(());
        }
        let (reference, uid) = (&request.reference, &request.uid);
        self.cluster
            .patch_own(reference, uid, json!({"status": wanted}))
            .await?;
        let freezing = if frozen.is_empty() {
            String::new()
        } else {
            format!(", and to freeze {frozen}")
        };
        let message = format!(
            "{} asks to unlock {}{freezing}: {}",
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
        Ok(())
    }

    pub(super) async fn settle_request(
        &self,
        listed: &Listed,
        unlocks: &[Listed],
        live: &mut Live,
    ) -> Result<(), ApiError> {
        let (
            Listed {
                unlock: request,
                status,
                ..
            },
            now,
        ) = (listed, Timestamp::now());
        let (reference, uid) = (&request.reference, &request.uid);
        if request.is_pending(now) {
            return self.describe_request(listed, live).await;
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
            self.open(request, unlocks, until.as_second() - now.as_second())
                .await?;
        }
        self.cluster.delete_own(reference, uid).await
    }

    /// The unlock gets the request's name, unless another has that.
    async fn open(
        &self,
        request: &Unlock,
        unlocks: &[Listed],
        seconds: i64,
    ) -> Result<(), ApiError> {
        if seconds <= 0 || unlocks.iter().any(|listed| listed.is_opened_from(request)) {
            return Ok(());
        }
        let spec = Spec {
            duration: Span(jiff::SignedDuration::from_secs(seconds)).to_string(),
            ..(*request.spec).clone()
        };
        let namespace = &request.reference.namespace;
        let is_namesake = |listed: &Listed| {
            (
                &listed.unlock.reference.namespace,
                &listed.unlock.reference.name,
            ) == (namespace, &request.reference.name)
        };
        let name = if unlocks.iter().any(is_namesake) {
            request.unique_name()
        } else {
            request.reference.name.clone()
        };
        let manifest =
            json!({"metadata": {"name": name}, "spec": spec, "status": {"request": request.uid}});
        self.cluster
            .create(&api(Resource::Unlock, namespace), namespace, manifest)
            .await
            .map(drop)
    }

    /// Copies what was noted on the incident's other unlocks to the pause, which outlasts them.
    pub(super) async fn keep_notes(
        &self,
        pause: &Pause,
        incidents: &OwnResources,
    ) -> Result<(), ApiError> {
        let is_other = |listed: &&Listed| {
            listed.unlock.uid != pause.spec.unlock.uid
                && incidents.is_part_of(pause, &listed.unlock)
        };
        for listed in incidents.unlocks.iter().filter(is_other) {
            if let Some(patch) = pause
                .writes
                .patch_to_include(&listed.writes)
                .filter(|_| !pause.status.phase.is_over())
            {
                self.cluster
                    .patch_own(&pause.reference, &pause.uid, patch)
                    .await?;
            }
        }
        Ok(())
    }

    /// Makes the unlock's pause, if it asks for one, and fills in what `kubectl get` shows.
    pub(super) async fn announce_unlock(
        &self,
        Listed { unlock, status, .. }: &Listed,
        policy: &policy::Unlock,
        now: Timestamp,
    ) -> Result<(), ApiError> {
        let until = unlock.end(policy.max_duration.0);
        let wanted = json!({"target": unlock.target(), "until": until, "isSeen": true});
        if !policy.honours(unlock, now) || has_all_of(status, &wanted) {
            return Ok(());
        }
        let is_new = status["isSeen"] != true;
        // Only once, because deleting the pause is a way to resume.
        if is_new && unlock.wants_pause() {
            let namespace = &unlock.reference.namespace;
            let manifest = json!({
                "metadata": {"name": Pause::reference_for(unlock).name},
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
