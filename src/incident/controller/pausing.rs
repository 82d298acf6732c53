//! Takes each pause one step further, and keeps its pause fields on for as long as it lasts.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Controller;
use super::events::Severity;
use crate::api::pause::{HeldField, Outcome, Pause, PauseStatus, Phase};
use crate::cluster::ApiError;
use crate::fields::writers::HANDSOFF;
use crate::gitops;
use crate::gitops::live::Live;
use crate::gitops::pause::mark::{Holder, Mark, Purpose};
use crate::gitops::pause::pause_field::PauseField;
use crate::gitops::pause::plan::{Hold, Plan};
use crate::incident::pause_state::{self, Sighting};
use crate::incident::reach;
use crate::k8s::json::hash::{canonical, sha256};
use crate::k8s::object::{NAMESPACE, ObjectRef};

/// A pause that is over stays this long, so that `lock` and `kubectl get` can say how it ended.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);
/// One whose edits may be missing from Git stays longer, because `backport --ticket` reads them from it.
const KEPT_FOR_BACKPORT: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A parent that is failing can keep a pause resuming for long.
const RESUMING_TIME: SignedDuration = SignedDuration::from_secs(10);

/// Whether the status should last only moments.
pub(super) fn is_passing(status: &PauseStatus) -> bool {
    let is_resuming = status.phase == Phase::Resuming
        && Timestamp::now().duration_since(status.since) < RESUMING_TIME;
    matches!(status.phase, Phase::Pausing | Phase::Checking)
        || status.refresh.is_some()
        || is_resuming
}

fn digest_of(object: &ObjectRef, holder: &Holder) -> String {
    sha256(&canonical(&json!([object, holder.application])))[..16].into()
}

impl Controller {
    /// Returns the status that the pause has afterwards.
    pub(super) async fn advance(
        &self,
        pause: &Pause,
        is_unlock_open: bool,
        live: &mut Live,
    ) -> Result<PauseStatus, ApiError> {
        let (old, now) = (&pause.status, Timestamp::now());
        let result = match old.phase {
            Phase::Ended | Phase::Refused => {
                let is_settled = old.outcome.is_some_and(|outcome| {
                    matches!(
                        outcome,
                        Outcome::Reverted | Outcome::InGit | Outcome::Superseded
                    )
                }) || !pause.writes.are_kept();
                if !is_unlock_open
                    && now.duration_since(old.since)
                        > if is_settled {
                            KEPT_FOR
                        } else {
                            KEPT_FOR_BACKPORT
                        }
                {
                    self.cluster
                        .delete_own(&pause.reference, &pause.uid)
                        .await?;
                    return Ok(old.clone());
                }
                Ok(pause_state::after_the_end(pause, now))
            }
            Phase::Resuming => self.resume(pause, live).await,
            _ => self.hold_or_end(pause, is_unlock_open, live).await,
        };
        let new = match &result {
            Ok(status) => status.clone(),
            Err(ApiError::Conflict(_)) => old.clone(),
            // The error may name a manager, so only the controller's log has it.
            Err(_) => old.enter(old.phase, "the controller could not read or write a manager, and keeps trying; its log says why", now),
        };
        if new != *old && !pause.is_deleted {
            let patch = json!({"metadata": {"resourceVersion": pause.version}, "status": new});
            self.cluster
                .patch_own(&pause.reference, &pause.uid, patch)
                .await?;
            self.announce(pause, &new).await;
        }
        result
    }

    async fn announce(&self, pause: &Pause, status: &PauseStatus) {
        let (severity, reason) = match status.phase {
            _ if status.stray_sync != pause.status.stray_sync => {
                (Severity::Warning, "SyncedWhilePaused")
            }
            phase
                if phase == pause.status.phase
                    && (phase != Phase::Holding || status.frozen == pause.status.frozen) =>
            {
                return;
            }
            Phase::Holding => (Severity::Normal, "Paused"),
            Phase::Outlasting => (Severity::Warning, "PauseOutlastsUnlock"),
            Phase::Ended => (Severity::Normal, "Resumed"),
            Phase::Refused => (Severity::Warning, "PauseRefused"),
            Phase::Pausing | Phase::Checking | Phase::Resuming => return,
        };
        let unlock = &pause.spec.unlock;
        let message = format!("{}: {}", unlock.target, status.message);
        self.emit(&pause.reference, &pause.uid, severity, reason, &message)
            .await;
        let (severity, reason, state) = match reason {
            "Paused" => (Severity::Warning, "DeploymentsPaused", "is paused"),
            "Resumed" => (
                Severity::Normal,
                "DeploymentsResumed",
                "is no longer paused",
            ),
            _ => return,
        };
        for name in &status.frozen.namespaces {
            let message = format!(
                "a manager that deploys to {name} {state} for {} ({}): {}",
                unlock.spec.user, pause.reference, unlock.spec.reason
            );
            // With a namespace of its own, the Event is kept where that namespace's people look.
            self.emit(&NAMESPACE.named(name, name), "", severity, reason, &message)
                .await;
        }
    }

    async fn hold_or_end(
        &self,
        pause: &Pause,
        is_unlock_open: bool,
        live: &mut Live,
    ) -> Result<PauseStatus, ApiError> {
        let managers = self.managers_of(&pause.unlock(), &pause.uid, live);
        let mut resumed_by_hand = Ok(false);
        for manager in &managers {
            let is_resumed = self.check_marks(pause, manager, live).await;
            resumed_by_hand = resumed_by_hand.and_then(|any| Ok(any | is_resumed?));
        }
        if let Some(status) =
            pause_state::on_a_persons_word(pause, is_unlock_open, Timestamp::now())
        {
            return Ok(status);
        }
        match resumed_by_hand {
            Ok(true) => Ok(pause.status.resume(
                Outcome::Forced,
                None,
                "somebody resumed the manager by hand",
                Timestamp::now(),
            )),
            checked => checked.and(
                self.keep_paused(pause, &managers, is_unlock_open, live)
                    .await,
            ),
        }
    }

    /// Looks at the fields that the pause has held for `manager`. Returns whether a person has turned one off. A mark that
    /// was removed from a field that is still on is written again.
    async fn check_marks(
        &self,
        pause: &Pause,
        manager: &ObjectRef,
        live: &mut Live,
    ) -> Result<bool, ApiError> {
        let mut places = Vec::new();
        {
            let cache = self.reflector.cache();
            let (mut next, mut visited) = (vec![manager.clone()], BTreeSet::new());
            while let Some(link) = next.pop() {
                let project = cache
                    .index
                    .get(&link)
                    .and_then(|known| known.profile.project.clone());
                let parents = project
                    .iter()
                    .chain([&link])
                    .filter_map(|object| cache.parent_of(object));
                next.extend(parents.filter(|parent| visited.insert(*parent)).cloned());
                places.extend(project.map(|project| (project, Some(link.name.clone()))));
                places.push((link, None));
            }
        }
        for (object, application) in places {
            let holder = Holder {
                pause: pause.uid.clone(),
                manager: manager.clone(),
                application,
            };
            let digest = digest_of(&object, &holder);
            let (Some(held), Some(pause_field)) = (
                pause.status.held.iter().find(|held| held.digest == digest),
                PauseField::of(&object),
            ) else {
                continue;
            };
            let current = self.read(&object, live).await?;
            if !pause_field.is_on(&current, holder.application.as_deref()) {
                if pause.status.phase != Phase::Pausing
                    && !pause_field.is_owned_by(&current, &gitops::field_managers())
                {
                    return Ok(true);
                }
            } else if Mark::of(&current).is_none() && pause_field.is_owned_by(&current, &[HANDSOFF])
            {
                self.write(
                    &object,
                    pause_field.mark_again(&current, &holder, &held.was, held.is_declared),
                    live,
                )
                .await?;
            }
        }
        Ok(false)
    }

    /// One manager's error does not keep the others from being held.
    async fn keep_paused(
        &self,
        pause: &Pause,
        managers: &BTreeSet<ObjectRef>,
        is_unlock_open: bool,
        live: &mut Live,
    ) -> Result<PauseStatus, ApiError> {
        let (mut plans, mut result) = (Vec::new(), Ok(()));
        for manager in managers {
            result = result.and(
                self.plan(manager, live)
                    .await
                    .map(|plan| plans.push((manager.clone(), plan))),
            );
        }
        let mut status = pause.status.clone();
        if status.phase == Phase::Pausing && status.held.is_empty() {
            let unlock = pause.unlock();
            let obstacle = plans
                .iter()
                .find_map(|(_, plan)| plan.obstacle)
                .or(managers.is_empty().then(|| self.why_no_manager()));
            if let Some(obstacle) = obstacle {
                return Ok(status.enter(Phase::Refused, obstacle, Timestamp::now()));
            }
            status.frozen = reach::frozen_by(&self.reflector.cache(), &unlock, &plans);
            if let Some(objection) = reach::objection(
                &unlock,
                &status.frozen,
                &self.policy.current.load().policy.unlock,
            ) {
                return Ok(status.enter(Phase::Refused, &objection, Timestamp::now()));
            }
        }
        let mut seen = Sighting {
            is_unlock_open,
            ..Sighting::default()
        };
        let within_reach = self.within_reach(pause, &plans, &mut status, &mut seen, live);
        status.held.clear();
        for (manager, plan) in &within_reach {
            for hold in &plan.holds {
                let held = self.hold(pause, manager, hold, live, &mut seen).await;
                result = result.and(held.map(|held| status.held.push(held)));
            }
        }

        result?;
        let mut holders = self.marks(live).into_values().flat_map(|mark| mark.holders);
        seen.holds_anything = holders.any(|holder| holder.pause == pause.uid);
        status.has_ended_a_sync |= self
            .end_syncs(pause, &within_reach, seen.has_switched, live)
            .await?;
        self.observe(pause, &plans, live, &mut seen).await?;
        seen.now = Timestamp::now();
        let status = pause_state::next(pause, status, &seen);
        self.ask_for_refresh(&status, managers, live).await;
        Ok(status)
    }

    /// A manager can come to need a pause later: its owners resume it, or it gains a member here. That must not freeze more
    /// than the pause may.
    fn within_reach<'a>(
        &self,
        pause: &Pause,
        plans: &'a [(ObjectRef, Plan)],
        status: &mut PauseStatus,
        seen: &mut Sighting,
        live: &Live,
    ) -> Vec<&'a (ObjectRef, Plan)> {
        let holders: Vec<_> = self
            .marks(live)
            .into_values()
            .flat_map(|mark| mark.holders)
            .collect();
        let (cache, unlock, loaded) = (
            self.reflector.cache(),
            pause.unlock(),
            self.policy.current.load(),
        );
        let mut within = Vec::new();
        for entry @ (manager, plan) in plans {
            let reach = reach::reach_of(&cache, &unlock, manager, plan);
            let is_held = holders
                .iter()
                .any(|holder| holder.pause == pause.uid && holder.manager == *manager);
            if is_held || reach::may_extend(&unlock, &status.frozen, &reach, &loaded.policy.unlock)
            {
                within.push(entry);
                if !plan.holds.is_empty() {
                    status.frozen = status.frozen.with(&reach);
                }
            } else if !plan.holds.is_empty() && status.stray_sync.is_none() {
                let mut members = cache
                    .index
                    .get(manager)
                    .into_iter()
                    .flat_map(|known| cache.members_of(known));
                seen.has_lost_hold |= members
                    .any(|(member, _)| pause.writes.iter().any(|write| write.object == member));
            }
        }
        within
    }

    fn why_no_manager(&self) -> &'static str {
        if self.reflector.cache().index.gaps().next().is_some() {
            "no manager is known to list it, but some managers cannot be read at present"
        } else if self.policy.current.load().policy.hubs.is_empty() {
            "no manager lists it; if it belongs to an object that is in Git, unlock that one"
        } else {
            "no manager in this cluster lists it, and a manager on a hub cannot be paused from here"
        }
    }

    async fn hold(
        &self,
        pause: &Pause,
        manager: &ObjectRef,
        hold: &Hold,
        live: &mut Live,
        seen: &mut Sighting,
    ) -> Result<HeldField, ApiError> {
        let Hold {
            object,
            pause_field,
            application,
            is_declared,
        } = hold;
        let holder = Holder {
            pause: pause.uid.clone(),
            manager: manager.clone(),
            application: application.clone(),
        };
        let terms = &pause.spec.unlock.spec;
        let ticket = self
            .policy
            .current
            .load()
            .policy
            .unlock
            .ticket_in(&terms.reason);
        let purpose = Purpose {
            user: terms.user.clone(),
            ticket: ticket.unwrap_or_else(|| terms.reason.clone()),
        };
        let mut current = self.read(object, live).await?;
        if let Some(patch) = pause_field.hold(&current, &holder, &purpose, *is_declared) {
            let was_held = Mark::of(&current).is_some_and(|mark| mark.holders.contains(&holder));
            seen.has_lost_hold |= was_held && !pause_field.is_on(&current, application.as_deref());
            seen.has_switched = true;
            self.write(object, patch, live).await?;
            current = self.read(object, live).await?;
            if *pause_field == PauseField::AutoSync && !pause_field.is_on(&current, None) {
                self.lacks_auto_sync_switch.store(true, Ordering::Relaxed);
            }
        }
        Ok(HeldField {
            digest: digest_of(object, &holder),
            was: Mark::of(&current).unwrap_or_default().was,
            is_declared: *is_declared,
        })
    }
}
