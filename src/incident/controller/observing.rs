//! Looks at what the paused managers are doing, and has them read Git again.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Controller;
use crate::api::pause::{FetchedCommit, Pause, PauseStatus, Phase, manager_digest};
use crate::cluster::ApiError;
use crate::fields::managed;
use crate::fields::writers::HANDSOFF;
use crate::gitops::APPLICATION;
use crate::gitops::argo::REFRESH;
use crate::gitops::cache::Cache;
use crate::gitops::flux::{GIT_SOURCES, REQUESTED_AT};
use crate::gitops::live::{Live, Unread};
use crate::gitops::pause::plan::Plan;
use crate::gitops::pause::progress::{self, SyncState, is_applying, refreshed_at};
use crate::incident::pause_state::Sighting;
use crate::incident::reach::paused_chain;
use crate::incident::sync_evidence::ManagersVerdict;
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

/// How long a sync that is under way gets to finish by itself.
const GRACE: SignedDuration = SignedDuration::from_secs(5);

/// The Applications and Git sources through which a commit reaches these managers.
fn fetchers<'a>(
    cache: &Cache,
    live: &Live,
    managers: impl IntoIterator<Item = &'a ObjectRef>,
) -> Result<BTreeSet<ObjectRef>, Unread> {
    let mut all = BTreeSet::new();
    for manager in managers {
        for link in cache.managers_above(manager).iter().chain([manager]) {
            all.extend(progress::fetcher_of(cache, live.get(link)?));
        }
    }
    all.retain(|fetcher| fetcher.is(APPLICATION) || fetcher.is(GIT_SOURCES.kind));
    Ok(all)
}

/// Whether the refresh in `status` still waits for this Application or GitRepository.
fn is_awaited(status: &PauseStatus, fetcher: &ObjectRef, object: &Value) -> bool {
    status.refresh.is_some_and(|refresh| {
        // Flux compares nothing by itself, so only `lock` has a use for what its sources fetch.
        let is_of_use = fetcher.is(APPLICATION)
            || (refresh.check != status.checked && object["spec"]["suspend"] != true);
        is_of_use && object.is_object() && refreshed_at(object) <= refresh.since
    })
}

/// Whether a request to read Git again has not been answered yet.
fn is_fetching(object: &Value) -> bool {
    let annotations = &object["metadata"]["annotations"];
    let requested_at = &annotations[REQUESTED_AT];
    !annotations[REFRESH].is_null()
        || (!requested_at.is_null() && *requested_at != object["status"]["lastHandledReconcileAt"])
}

/// The fetchers that have answered `lock` with different commits of one branch. They are asked again only all at once,
/// since in a busy repository they would otherwise keep overtaking each other.
fn fetchers_to_ask_again(
    cache: &Cache,
    live: &Live,
    status: &PauseStatus,
    managers: &BTreeSet<ObjectRef>,
) -> Result<BTreeSet<ObjectRef>, Unread> {
    let mut all = BTreeSet::new();
    if status
        .refresh
        .is_some_and(|refresh| refresh.check != status.checked)
    {
        for manager in managers {
            all.extend(progress::out_of_step(cache, live, manager)?);
        }
    }
    if all
        .iter()
        .any(|fetcher| live.get(fetcher).is_ok_and(is_fetching))
    {
        all.clear();
    }
    Ok(all)
}

impl Controller {
    /// Terminates the syncs that would go on to apply their old revision. Returns whether there was one.
    pub(super) async fn end_syncs(
        &self,
        pause: &Pause,
        plans: &[&(ObjectRef, Plan)],
        has_switched: bool,
        live: &mut Live,
    ) -> Result<bool, ApiError> {
        let status = &pause.status;
        let is_out_of_grace = status.phase == Phase::Pausing
            && !has_switched
            && Timestamp::now().duration_since(status.since) > GRACE;
        let mut has_ended_one = false;
        for (manager, plan) in plans {
            let chain = paused_chain(&self.reflector.cache(), manager, plan);
            for paused in chain {
                let current = self.read(&paused, live).await?;
                let state = SyncState::of(&current);
                if state == SyncState::Blocked || (state == SyncState::Waiting && is_out_of_grace) {
                    self.write(&paused, progress::termination(&current), live)
                        .await?;
                    has_ended_one = true;
                }
            }
        }
        Ok(has_ended_one)
    }

    pub(super) async fn observe(
        &self,
        pause: &Pause,
        plans: &[(ObjectRef, Plan)],
        live: &mut Live,
        seen: &mut Sighting,
    ) -> Result<(), ApiError> {
        let commit = pause
            .spec
            .resume
            .as_ref()
            .and_then(|resume| resume.revision.as_ref());
        let coverage = pause.coverage();
        let is_covered = |member: &ObjectRef, manager: &ObjectRef| {
            coverage
                .as_ref()
                .is_some_and(|it| it.covers_member(&pause.reference.namespace, member, manager))
        };
        let look = |cache: &Cache, live: &Live| {
            let mut now = Sighting {
                is_refreshed: true,
                has_commit_arrived: commit.is_some(),
                ..Sighting::default()
            };
            let mut managers = Vec::new();
            for (manager, plan) in plans {
                let paused = paused_chain(cache, manager, plan);
                for link in &paused {
                    now.is_applying |= is_applying(live.get(link)?);
                }
                let arrival =
                    progress::arrival(cache, live, manager, |link| paused.contains(link))?;
                now.is_refreshed &=
                    !arrival.is_under_way || pause.spec.check == pause.status.checked;
                now.has_commit_arrived &=
                    commit.is_some_and(|commit| arrival.commits.contains(commit));
                now.commits
                    .extend(arrival.commits.into_iter().map(|commit| FetchedCommit {
                        manager: manager_digest(manager),
                        commit,
                    }));
                managers.push((manager, live.get(manager)?));
            }
            for fetcher in fetchers(cache, live, plans.iter().map(|(manager, _)| manager))? {
                now.is_refreshed &= !is_awaited(&pause.status, &fetcher, live.get(&fetcher)?);
            }
            now.comparison = ManagersVerdict::of(managers, is_covered);
            Ok(now)
        };
        *seen = Sighting {
            is_unlock_open: seen.is_unlock_open,
            holds_anything: seen.holds_anything,
            has_switched: seen.has_switched,
            has_lost_hold: seen.has_lost_hold,
            ..self.with_live(live, look).await?
        };
        Ok(())
    }

    /// A request that fails only makes the refresh take its whole time.
    pub(super) async fn ask_for_refresh(
        &self,
        status: &PauseStatus,
        managers: &BTreeSet<ObjectRef>,
        live: &mut Live,
    ) {
        let look = |cache: &Cache, live: &Live| {
            let again = fetchers_to_ask_again(cache, live, status, managers)?;
            Ok((fetchers(cache, live, managers)?, again))
        };
        let (fetchers, again) = self.with_live(live, look).await.unwrap_or_default();
        for fetcher in fetchers {
            let Ok(object) = live.get(&fetcher) else {
                continue;
            };
            let is_awaited = is_awaited(status, &fetcher, object) || again.contains(&fetcher);
            let metadata = Document::from_value(&object["metadata"]);
            let has_asked = managed::entries_of(metadata.root(), &[HANDSOFF])
                .any(|entry| entry.owns(&["metadata", "annotations", REQUESTED_AT]));
            let annotations = match (fetcher.is(APPLICATION), is_awaited) {
                (true, true) if object["metadata"]["annotations"][REFRESH].is_null() => {
                    json!({REFRESH: "normal"})
                }
                (false, true)
                    if !has_asked
                        || object["metadata"]["annotations"][REQUESTED_AT]
                            == object["status"]["lastHandledReconcileAt"] =>
                {
                    json!({REQUESTED_AT: Timestamp::now()})
                }
                // Argo CD removes its annotation itself, and Flux does not.
                (false, false) if has_asked => json!({REQUESTED_AT: null}),
                _ => continue,
            };
            if let Err(error) = self
                .write(
                    &fetcher,
                    json!({"metadata": {"annotations": annotations}}),
                    live,
                )
                .await
            {
                tracing::warn!("{fetcher} could not be asked to read Git again: {error}");
            }
        }
    }
}
