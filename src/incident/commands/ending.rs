//! Ends unlocks, and has the controller end their pauses.

use std::time::Duration;

use anstream::eprintln;
use serde_json::json;

use super::selection::ChosenIncidents;
use super::{end_check, waiting};
use crate::api::pause::{self, Pause, Phase, Resume};
use crate::api::unlock::Unlock;
use crate::cluster::{ApiError, Cluster, Connector};
use crate::git::commands::survey::Inputs;
use crate::text::{credentials, printable};

/// Longer than the controller gives Argo CD to compare.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(40);

pub(crate) struct Ending<'a> {
    pub connector: &'a Connector,
    pub selection: &'a ChosenIncidents,
    pub is_forced: bool,
    pub inputs: Inputs<'a>,
}

impl Ending<'_> {
    /// Has the controller end the pause if it can, and returns the pause as it is then.
    pub(crate) fn end(&self, pause: &Pause) -> anyhow::Result<Option<Pause>> {
        let Self {
            connector,
            selection,
            ..
        } = self;
        if pause.status.phase.is_over() {
            return Ok(Some(pause.clone()));
        }
        let word = |outcome, revision| Resume {
            by: selection.caller.clone(),
            outcome,
            revision,
        };
        let ask = |pause, resume| {
            connector
                .runtime
                .block_on(ask(&selection.cluster, pause, resume))
        };
        if self.is_forced {
            return ask(pause, Some(word(pause::Outcome::Forced, None)));
        }
        if self.inputs.repository.is_some() {
            match end_check::commit_with_the_edits(pause, &self.inputs, connector) {
                Ok(commit) => return ask(pause, Some(word(pause::Outcome::InGit, Some(commit)))),
                Err(cause) => eprintln!(
                    "{}",
                    printable(&credentials::hide(&format!(
                        "--repo does not show that Git has the edits: {cause:#}"
                    )))
                ),
            }
        }
        match ask(pause, None)? {
            Some(pause)
                if pause.status.phase == Phase::Outlasting
                    && end_check::is_unedited(&pause, &self.inputs, connector) =>
            {
                ask(&pause, Some(word(pause::Outcome::Reverted, None))).or(Ok(Some(pause.clone())))
            }
            answered => Ok(answered),
        }
    }
}

pub(crate) async fn delete(cluster: &Cluster, unlock: &Unlock) -> Result<(), ApiError> {
    match cluster.delete_own(&unlock.reference, &unlock.uid).await {
        Err(error @ ApiError::Forbidden(_)) => cluster
            .delete_as_grantee(&unlock.reference)
            .await
            .map_err(|_| error),
        result => result,
    }
}

async fn ask(
    cluster: &Cluster,
    pause: &Pause,
    resume: Option<Resume>,
) -> anyhow::Result<Option<Pause>> {
    let mut check = pause.spec.check.wrapping_add(1);
    let mut patch = json!({"spec": {"check": check}});
    if let Some(Resume {
        by,
        outcome,
        revision,
    }) = &resume
    {
        patch["spec"]["resume"] = json!({"by": by, "outcome": outcome, "revision": revision});
    }
    match cluster.patch_own(&pause.reference, &pause.uid, patch).await {
        Ok(_) => {}
        Err(ApiError::NotFound(_)) => return Ok(None),
        // A grantee may only watch. The controller checks by itself when the unlock ends.
        Err(ApiError::Forbidden(_)) if resume.is_none() => check = pause.spec.check,
        Err(error) => return Err(error.into()),
    }
    let is_answered = |pause: Option<&Pause>| {
        pause.is_none_or(|Pause { status, .. }| {
            status.phase.is_over() || (status.phase == Phase::Outlasting && status.checked >= check)
        })
    };
    Ok(waiting::for_phase(cluster, &pause.reference, ANSWER_TIMEOUT, is_answered).await?)
}
