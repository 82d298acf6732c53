//! Ends unlocks, and has the controller end their pauses.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::end_check::{Comparison, EndCheck};
use super::gathering::incident_among;
use super::selection::ChosenIncidents;
use super::waiting;
use crate::api::pause::{Outcome, Pause, Phase, Resume};
use crate::api::unlock::Unlock;
use crate::cluster::own_resources::OwnResources;
use crate::cluster::{ApiError, Cluster, Connector};
use crate::git::commands::survey::Inputs;
use crate::incident::verdict::{Finding, Verdict, verdict_on};

/// Longer than the controller gives the managers to read Git again, and then to resume.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);

pub(crate) struct Ending<'a> {
    pub connector: &'a Connector,
    pub selection: &'a ChosenIncidents,
    pub inputs: Inputs<'a>,
    pub checkouts: &'a [PathBuf],
}

impl Ending<'_> {
    /// With a checkout, it first has the managers read Git again. What keeps it from comparing is a finding too.
    pub(crate) fn compare(&self, pause: &Pause) -> Comparison {
        let compare = || {
            let is_settled = pause.status.phase.is_over()
                && (self.checkouts.is_empty() || !pause.status.may_yet_be_in_git());
            if is_settled || pause.status.phase == Phase::Resuming {
                return Ok(Comparison::default());
            } else if !self.checkouts.is_empty() && !pause.status.phase.is_over() {
                self.ask(pause, None, |pause| {
                    pause.status.checked == pause.spec.check || pause.status.phase.is_over()
                })?;
            }
            let home = &pause.reference.namespace;
            let own = self
                .connector
                .runtime
                .block_on(OwnResources::read(&self.selection.cluster, home))?;
            let Some(pause) = own.pauses.iter().find(|listed| listed.uid == pause.uid) else {
                return Ok(Comparison::default());
            };
            let is_part = |unlock: &Unlock| own.is_part_of(pause, unlock);
            let incident =
                incident_among(&own, &pause.spec.unlock.spec.reason, is_part).unwrap_or_default();
            EndCheck {
                connector: self.connector,
                inputs: self.inputs,
                checkouts: self.checkouts,
                pause,
                incident: &incident,
            }
            .run()
        };
        compare().unwrap_or_else(|error: anyhow::Error| Comparison {
            findings: vec![Finding::unknown(
                &pause.unlock().reference,
                &format!("{error:#}"),
            )],
            commit: None,
        })
    }

    pub(crate) fn force(&self, pause: &Pause) -> anyhow::Result<Option<Pause>> {
        self.say(pause, Some((Outcome::Forced, None)))
    }

    /// Has the controller end the pause if that is safe, and returns the pause as it is then. The unlock must be over.
    pub(crate) fn end(
        &self,
        pause: &Pause,
        comparison: Comparison,
        is_superseded: bool,
    ) -> anyhow::Result<Option<Pause>> {
        if pause.status.phase == Phase::Resuming {
            // Another word would take the place of the one that makes a child wait for its parent.
            let is_over =
                |pause: Option<&Pause>| pause.is_none_or(|pause| pause.status.phase.is_over());
            return Ok(self.connector.runtime.block_on(waiting::for_phase(
                &self.selection.cluster,
                &pause.reference,
                ANSWER_TIMEOUT,
                is_over,
            ))?);
        }
        let word = match verdict_on(&comparison.findings) {
            Verdict::Ends(Outcome::Reverted) => Some((Outcome::Reverted, None)),
            Verdict::Ends(outcome) => comparison.commit.map(|commit| (outcome, Some(commit))),
            Verdict::Asks if is_superseded => Some((Outcome::Superseded, comparison.commit)),
            Verdict::Asks | Verdict::Holds => None,
        };
        self.say(pause, word)
    }

    /// Without a word, the controller goes by what Argo CD finds.
    fn say(
        &self,
        pause: &Pause,
        word: Option<(Outcome, Option<String>)>,
    ) -> anyhow::Result<Option<Pause>> {
        let is_in_git = matches!(word, Some((Outcome::InGit, _)));
        if pause.status.phase.is_over() && !is_in_git {
            return Ok(Some(pause.clone()));
        }
        let resume = word.map(|(outcome, revision)| Resume {
            by: self.selection.caller.clone(),
            outcome,
            revision,
        });
        self.ask(pause, resume, |Pause { spec, status, .. }| {
            let is_settled = status.phase.is_over() && !(is_in_git && status.may_yet_be_in_git());
            is_settled
                || (status.checked == spec.check
                    && (status.phase == Phase::Outlasting || status.phase.is_over()))
        })
    }

    fn ask(
        &self,
        pause: &Pause,
        resume: Option<Resume>,
        is_answered: impl Fn(&Pause) -> bool,
    ) -> anyhow::Result<Option<Pause>> {
        let cluster = &self.selection.cluster;
        // Any new number will do, so two people who ask at once need not agree on one.
        let check = u64::from(jiff::Timestamp::now().subsec_nanosecond().unsigned_abs()) + 1;
        let resume = resume.map(
            |Resume {
                 by,
                 outcome,
                 revision,
             }| json!({"by": by, "outcome": outcome, "revision": revision}),
        );
        let patch = json!({"spec": {"check": check, "resume": resume}});
        self.connector.runtime.block_on(async {
            match cluster.patch_own(&pause.reference, &pause.uid, patch).await {
                Err(ApiError::NotFound(_)) => return Ok(None),
                patched => patched?,
            };
            Ok(
                waiting::for_phase(cluster, &pause.reference, ANSWER_TIMEOUT, |pause| {
                    pause.is_none_or(&is_answered)
                })
                .await?,
            )
        })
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
