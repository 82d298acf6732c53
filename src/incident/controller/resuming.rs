//! Turns the pause fields off, and leaves each manager as Git and its other owners want it.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Controller;
use crate::api::pause::{Pause, PauseStatus, Phase};
use crate::cluster::ApiError;
use crate::gitops::argo::REFRESH;
use crate::gitops::cache::Cache;
use crate::gitops::flux::{FORCES_AN_APPLY, REQUESTED_AT};
use crate::gitops::live::Live;
use crate::gitops::pause::mark::{Holder, Mark};
use crate::gitops::pause::pause_field::PauseField;
use crate::gitops::pause::progress::{self, is_applying};
use crate::gitops::{APPLICATION, KUSTOMIZATION};
use crate::k8s::object::ObjectRef;

/// How long a parent gets to begin to apply a child that is about to resume, and to finish.
const TIME_TO_BEGIN: SignedDuration = SignedDuration::from_secs(3);
const TIME_TO_FINISH: SignedDuration = SignedDuration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Release {
    Done,
    WaitsForItsParent,
}

impl Controller {
    /// A parent is resumed first. If a commit has the edits, it may change what the parent defines, so the child waits
    /// until the parent has applied that. One manager's error holds up no other.
    pub(super) async fn resume(
        &self,
        pause: &Pause,
        live: &mut Live,
    ) -> Result<PauseStatus, ApiError> {
        let status = &pause.status;
        let is_of_a_checkout = status.revision.is_some()
            && pause
                .spec
                .resume
                .as_ref()
                .is_some_and(|word| word.revision == status.revision);
        let mut ours: Vec<_> = self.marks(live).into_iter().collect();
        ours.retain(|(_, mark)| mark.holders.iter().any(|holder| holder.pause == pause.uid));
        ours.sort_by_key(|(_, mark)| mark.is_declared);
        let (mut result, mut is_waiting) = (Ok(()), false);
        for (object, mark) in ours {
            let may_go = |cache: &Cache, live: &Live| match PauseField::of(&object) {
                Some(field)
                    if is_of_a_checkout
                        && mark.is_declared
                        && field != PauseField::Windows
                        && field.is_on(live.get(&object)?, None) =>
                {
                    progress::has_parent_applied(cache, live, &object)
                }
                _ => Ok(true),
            };
            let release = match self.with_live(live, may_go).await {
                Ok(true) => {
                    self.release(&object, |holder| holder.pause == pause.uid, live)
                        .await
                }
                waits => waits.map(|_| Release::WaitsForItsParent),
            };
            result = result
                .and(release.map(|release| is_waiting |= release == Release::WaitsForItsParent));
        }
        let phase = if is_waiting {
            Phase::Resuming
        } else {
            Phase::Ended
        };
        result.map(|()| status.enter(phase, &status.message, Timestamp::now()))
    }

    async fn release(
        &self,
        object: &ObjectRef,
        has_ended: impl Fn(&Holder) -> bool,
        live: &mut Live,
    ) -> Result<Release, ApiError> {
        let Some(pause_field) = PauseField::of(object) else {
            return Ok(Release::Done);
        };
        let mut current = self.read(object, live).await?;
        let is_last = Mark::of(&current)
            .is_some_and(|mark| !mark.holders.is_empty() && mark.holders.iter().all(&has_ended));
        if is_last
            && pause_field != PauseField::Windows
            && pause_field.is_on(&current, None)
            && self.is_waiting_for_parent(object, live).await?
        {
            return Ok(Release::WaitsForItsParent);
        }
        let holders = Mark::of(&current).unwrap_or_default().holders;
        // One patch puts the field back, and a second hands it back.
        for _ in 0..2 {
            if let Some(patch) = pause_field.release(&current, &has_ended) {
                self.write(object, patch, live).await?;
                current = self.read(object, live).await?;
            }
        }
        // Argo CD does not notice that a window has gone until it next looks at the Application.
        for holder in holders.iter().filter(|holder| has_ended(holder)) {
            let application = match &holder.application {
                Some(name) if *name == holder.manager.name => holder.manager.clone(),
                Some(name) => APPLICATION.named(&object.namespace, name),
                None => continue,
            };
            if let Err(error) = self
                .write(
                    &application,
                    json!({"metadata": {"annotations": {REFRESH: "normal"}}}),
                    live,
                )
                .await
            {
                tracing::warn!("{application} could not be asked to read Git again: {error}");
            }
        }
        Ok(Release::Done)
    }

    /// Git may have come to declare the pause field meanwhile. A Kustomization applies nothing that is as Git has it, so
    /// that would not show. It is therefore made to apply the child, after which it owns the field if Git has it.
    async fn is_waiting_for_parent(
        &self,
        child: &ObjectRef,
        live: &mut Live,
    ) -> Result<bool, ApiError> {
        let parent = self.reflector.cache().parent_of(child).cloned();
        let Some(parent) = parent.filter(|parent| parent.is(KUSTOMIZATION)) else {
            return Ok(false);
        };
        let (current, above) = (
            self.read(child, live).await?,
            self.read(&parent, live).await?,
        );
        let (Some(mark), false) = (
            Mark::of(&current),
            above.is_null() || above["spec"]["suspend"] == true,
        ) else {
            return Ok(false);
        };
        let now = Timestamp::now();
        if let Some(asked) = mark.parent_asked {
            let limit = if is_applying(&above) {
                TIME_TO_FINISH
            } else {
                TIME_TO_BEGIN
            };
            // The annotation goes a moment before the apply.
            let has_applied = current["metadata"]["annotations"][FORCES_AN_APPLY].is_null()
                && !is_applying(&above);
            return Ok(!has_applied && now.duration_since(asked) < limit);
        }
        self.write(child, mark.asking_the_parent(&current, now), live)
            .await?;
        // The change alone sets the reconcile off, so the annotation need not stay.
        for value in [Some(now), None] {
            self.write(
                &parent,
                json!({"metadata": {"annotations": {REQUESTED_AT: value}}}),
                live,
            )
            .await?;
        }
        Ok(true)
    }

    /// Resumes what is held for a pause that was deleted or is over.
    pub(super) async fn release_orphans(
        &self,
        pauses: &[Pause],
        live: &mut Live,
    ) -> Result<(), ApiError> {
        let lasting: BTreeSet<_> = pauses
            .iter()
            .filter(|pause| !pause.status.phase.is_over())
            .map(|pause| &pause.uid)
            .collect();
        let has_ended = |holder: &Holder| !lasting.contains(&holder.pause);
        let mut result = Ok(());
        for (object, mark) in self.marks(live) {
            if mark.holders.is_empty() || mark.holders.iter().any(has_ended) {
                result = result.and(self.release(&object, has_ended, live).await.map(drop));
            }
        }
        result
    }
}
