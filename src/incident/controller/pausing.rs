//! Takes each pause one step further: turns switches on, asks the managers about Git, and turns the pause fields off.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::sync::atomic::Ordering;

use super::Controller;
use super::events::Severity;
use crate::api::pause::{Pause, PauseStatus, Phase};
use crate::cluster::{ApiError, Patch};
use crate::gitops::APPLICATION;
use crate::gitops::argo::REFRESH;
use crate::gitops::cache::Cache;
use crate::gitops::live::{Live, Unread};
use crate::gitops::pause::pause_field::{Holder, Mark, PauseField};
use crate::gitops::pause::plan::{self, Hold, Pauser, Plan, is_applying};
use crate::incident::covered_members;
use crate::incident::pause_state::{self, Sighting};
use crate::incident::sync_evidence::{self, ManagersVerdict};
use crate::k8s::object::ObjectRef;

/// A pause that is over stays this long, so that `lock` and `kubectl get` can say how it ended.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(1);

/// Whether the phase should last only moments.
pub(super) fn is_passing(phase: Phase) -> bool {
    matches!(phase, Phase::Pausing | Phase::Checking)
}

/// The marks that are on managers and projects now.
fn marks(cache: &Cache, live: &Live) -> Result<BTreeMap<ObjectRef, Mark>, Unread> {
    for object in cache.with_pause_mark() {
        live.get(object)?;
    }
    // What was marked in this pass has not reached the cache yet.
    Ok(live
        .0
        .iter()
        .filter_map(|(object, value)| Some((object.clone(), Mark::of(value)?)))
        .collect())
}

/// The managers of the covered objects, and those that the pause held before and that may list nothing at present.
fn managers_of(pause: &Pause, cache: &Cache, live: &Live) -> Result<BTreeSet<ObjectRef>, Unread> {
    let covering = pause
        .coverage()
        .map(|coverage| covered_members(cache, &pause.reference.namespace, &coverage));
    let holders = marks(cache, live)?
        .into_values()
        .flat_map(|mark| mark.holders);
    let held = holders
        .filter(|holder| holder.pause == pause.uid)
        .map(|holder| holder.manager);
    let managers: BTreeSet<_> = covering
        .unwrap_or_default()
        .into_keys()
        .chain(held)
        .collect();
    for manager in &managers {
        live.get(manager)?;
    }
    Ok(managers)
}

impl Controller {
    async fn with_live<T>(
        &self,
        live: &mut Live,
        core: impl Fn(&Cache, &Live) -> Result<T, Unread>,
    ) -> Result<T, ApiError> {
        self.cluster
            .with_live(|| self.reflector.cache(), live, core)
            .await
    }

    async fn write(
        &self,
        object: &ObjectRef,
        patch: Value,
        live: &mut Live,
    ) -> Result<(), ApiError> {
        let api = self
            .reflector
            .cache()
            .catalog
            .find(&object.group, &object.kind)
            .cloned();
        let api = api
            .ok_or_else(|| ApiError::NotFound(format!("the server has no kind {}", object.kind)))?;
        // After a failure the object is read again.
        live.0.remove(object);
        let written = self
            .cluster
            .patch(&api, &object.namespace, &object.name, &Patch::Merge(patch))
            .await?;
        live.0.insert(
            object.clone(),
            written.root().to_value().unwrap_or_default(),
        );
        Ok(())
    }

    /// Returns the phase that the pause is in afterwards.
    pub(super) async fn advance(
        &self,
        pause: &Pause,
        is_unlock_open: bool,
        live: &mut Live,
    ) -> Result<Phase, ApiError> {
        let (old, now) = (&pause.status, Timestamp::now());
        let result = match old.phase {
            Phase::Ended | Phase::Refused => {
                if !is_unlock_open && now.duration_since(old.since) > KEPT_FOR {
                    self.cluster
                        .delete_own(&pause.reference, &pause.uid)
                        .await?;
                }
                return Ok(old.phase);
            }
            Phase::Resuming => self.resume(pause, live).await,
            _ => match pause_state::on_a_persons_word(pause, is_unlock_open, now) {
                Some(status) => Ok(status),
                None => self.keep_paused(pause, is_unlock_open, live).await,
            },
        };
        let new = match &result {
            Ok(status) => status.clone(),
            Err(ApiError::Conflict(_)) => old.clone(),
            // The error may name a manager, so only the controller's log has it.
            Err(_) => old.enter(old.phase, "the controller could not read or write a manager, and keeps trying; its log says why", now),
        };
        if new != *old {
            let patch = json!({"metadata": {"resourceVersion": pause.version}, "status": new});
            self.cluster
                .patch_own(&pause.reference, &pause.uid, patch)
                .await?;
            self.announce_phase(pause, &new).await;
        }
        result.map(|status| status.phase)
    }

    async fn announce_phase(&self, pause: &Pause, status: &PauseStatus) {
        let (severity, reason) = match status.phase {
            phase if phase == pause.status.phase => return,
            Phase::Holding => (Severity::Normal, "Paused"),
            Phase::Outlasting => (Severity::Warning, "PauseOutlastsUnlock"),
            Phase::Ended => (Severity::Normal, "Resumed"),
            Phase::Refused => (Severity::Warning, "PauseRefused"),
            Phase::Pausing | Phase::Checking | Phase::Resuming => return,
        };
        let message = format!("{}: {}", pause.spec.unlock.target, status.message);
        self.emit(&pause.reference, &pause.uid, severity, reason, &message)
            .await;
    }

    async fn keep_paused(
        &self,
        pause: &Pause,
        is_unlock_open: bool,
        live: &mut Live,
    ) -> Result<PauseStatus, ApiError> {
        let managers = self
            .with_live(live, |cache, live| managers_of(pause, cache, live))
            .await?;
        let mut plans = Vec::new();
        for manager in &managers {
            plans.push((manager, self.plan(manager, live).await?));
        }
        let obstacle = if managers.is_empty() {
            Some(self.why_no_manager())
        } else {
            plans.iter().find_map(|(_, plan)| plan.obstacle)
        };
        if let (Some(obstacle), Phase::Pausing) = (obstacle, pause.status.phase) {
            return Ok(pause
                .status
                .enter(Phase::Refused, obstacle, Timestamp::now()));
        }
        let mut seen = Sighting {
            is_unlock_open,
            ..Sighting::default()
        };
        for (manager, plan) in &plans {
            for hold in &plan.holds {
                self.hold(pause, manager, hold, live, &mut seen).await?;
            }
        }
        let mut holders = self
            .with_live(live, marks)
            .await?
            .into_values()
            .flat_map(|mark| mark.holders);
        seen.holds_anything = holders.any(|holder| holder.pause == pause.uid);
        self.observe(pause, &plans, live, &mut seen).await?;
        seen.now = Timestamp::now();
        let status = pause_state::next(pause, &seen);
        self.ask_for_comparisons(&status, &managers, live).await?;
        Ok(status)
    }

    async fn plan(&self, manager: &ObjectRef, live: &mut Live) -> Result<Plan, ApiError> {
        let has_auto_sync_switch = !self.lacks_auto_sync_switch.load(Ordering::Relaxed);
        self.with_live(live, |cache, live| {
            plan::plan(
                cache,
                Pauser::Controller {
                    live,
                    has_auto_sync_switch,
                },
                manager,
            )
        })
        .await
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
    ) -> Result<(), ApiError> {
        let holder = Holder {
            pause: pause.uid.clone(),
            manager: manager.clone(),
            application: hold.application.clone(),
        };
        let Hold {
            object,
            pause_field,
            is_declared,
            ..
        } = hold;
        let current = self
            .with_live(live, |_, live| live.get(object).cloned())
            .await?;
        let was_held = Mark::of(&current).is_some_and(|mark| mark.holders.contains(&holder));
        let is_on = |object: &Value| pause_field.is_on(object, hold.application.as_deref());
        if was_held && !is_on(&current) && !is_declared && pause.status.phase != Phase::Pausing {
            seen.was_resumed_by_hand = true;
        } else if let Some(patch) = pause_field.hold(&current, &holder, *is_declared) {
            self.write(object, patch, live).await?;
            seen.has_switched = true;
            if *pause_field == PauseField::AutoSync && !live.get(object).is_ok_and(is_on) {
                self.lacks_auto_sync_switch.store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    async fn observe(
        &self,
        pause: &Pause,
        plans: &[(&ObjectRef, Plan)],
        live: &mut Live,
        seen: &mut Sighting,
    ) -> Result<(), ApiError> {
        let commit = pause
            .spec
            .resume
            .as_ref()
            .and_then(|resume| resume.revision.as_deref());
        let coverage = pause.coverage();
        let home = &pause.reference.namespace;
        let look = |cache: &Cache, live: &Live| {
            let (mut is_busy, mut has_arrived, mut managers) =
                (false, commit.is_some(), Vec::new());
            for &(manager, ref plan) in plans {
                let is_paused = |link: &ObjectRef| plan.holds.iter().any(|hold| hold.pauses(link));
                for link in cache
                    .managers_above(manager)
                    .iter()
                    .filter(|link| is_paused(link))
                    .chain([manager])
                {
                    is_busy |= is_applying(live.get(link)?);
                }
                if let Some(commit) = commit {
                    has_arrived &=
                        sync_evidence::has_arrived(cache, live, manager, commit, is_paused)?;
                }
                managers.push((manager, live.get(manager)?));
            }
            let is_covered = |member: &ObjectRef, manager: &ObjectRef| {
                coverage
                    .as_ref()
                    .is_some_and(|it| it.covers_member(home, member, manager))
            };
            Ok((
                is_busy,
                has_arrived,
                ManagersVerdict::of(managers, is_covered),
            ))
        };
        (seen.is_applying, seen.has_commit_arrived, seen.comparison) =
            self.with_live(live, look).await?;
        Ok(())
    }

    async fn ask_for_comparisons(
        &self,
        status: &PauseStatus,
        managers: &BTreeSet<ObjectRef>,
        live: &mut Live,
    ) -> Result<(), ApiError> {
        for manager in managers.iter().filter(|manager| manager.is(APPLICATION)) {
            let is_due = live.get(manager).is_ok_and(|application| {
                application.is_object()
                    && application["metadata"]["annotations"][REFRESH].is_null()
                    && pause_state::awaits_comparison(
                        status,
                        sync_evidence::compared_at(application),
                    )
            });
            if is_due {
                self.write(
                    manager,
                    json!({"metadata": {"annotations": {REFRESH: "normal"}}}),
                    live,
                )
                .await?;
            }
        }
        Ok(())
    }

    /// A parent is resumed first. If a commit has the edits, it may change what the parent defines, so the child waits
    /// until the parent has applied that.
    async fn resume(&self, pause: &Pause, live: &mut Live) -> Result<PauseStatus, ApiError> {
        let status = &pause.status;
        let commit = pause
            .spec
            .resume
            .as_ref()
            .and_then(|resume| resume.revision.as_deref());
        let commit = commit.filter(|_| commit == status.revision.as_deref());
        let mut ours: Vec<_> = self.with_live(live, marks).await?.into_iter().collect();
        ours.retain(|(_, mark)| mark.holders.iter().any(|holder| holder.pause == pause.uid));
        ours.sort_by_key(|(_, mark)| mark.is_declared);
        let mut is_waiting = false;
        for (object, mark) in ours {
            let may_go = |cache: &Cache, live: &Live| match (commit, PauseField::of(&object)) {
                (Some(commit), Some(pause_field))
                    if mark.is_declared
                        && pause_field != PauseField::Windows
                        && pause_field.is_on(live.get(&object)?, None) =>
                {
                    sync_evidence::parents_have_applied(cache, live, &object, commit)
                }
                _ => Ok(true),
            };
            if self.with_live(live, may_go).await? {
                self.release(&object, |holder| holder.pause == pause.uid, live)
                    .await?;
            } else {
                is_waiting = true;
            }
        }
        let phase = if is_waiting {
            Phase::Resuming
        } else {
            Phase::Ended
        };
        Ok(status.enter(phase, &status.message, Timestamp::now()))
    }

    async fn release(
        &self,
        object: &ObjectRef,
        has_ended: impl Fn(&Holder) -> bool,
        live: &mut Live,
    ) -> Result<(), ApiError> {
        let patch = |_: &Cache, live: &Live| {
            let current = live.get(object)?;
            Ok(PauseField::of(object)
                .and_then(|pause_field| pause_field.release(current, &has_ended)))
        };
        match self.with_live(live, patch).await? {
            Some(patch) => self.write(object, patch, live).await,
            None => Ok(()),
        }
    }

    /// Resumes what is held for a pause that was deleted or is over. Returns what is still paused.
    pub(super) async fn release_orphans(
        &self,
        pauses: &[Pause],
        live: &mut Live,
    ) -> Result<Vec<ObjectRef>, ApiError> {
        let lasting: BTreeSet<_> = pauses
            .iter()
            .filter(|pause| !pause.status.phase.is_over())
            .map(|pause| &pause.uid)
            .collect();
        for object in self.with_live(live, marks).await?.keys() {
            self.release(object, |holder| !lasting.contains(&holder.pause), live)
                .await?;
        }
        Ok(self.with_live(live, marks).await?.into_keys().collect())
    }
}
