//! Compares an incident's changes with what its managers would apply, with the caller's rights.

use std::collections::BTreeMap;

use anyhow::Context;

use super::gathering::Gathered;
use crate::api::pause::{Outcome, Pause, manager_digest};
use crate::api::unlock::Coverage;
use crate::cluster::Connector;
use crate::git::checkout::Checkout;
use crate::git::commands::survey::{Inputs, Survey};
use crate::incident::changes::Incident;
use crate::incident::sync_evidence::baseline;
use crate::incident::verdict::{ChangeState, Finding, Verdict, verdict_on};
use crate::k8s::object::ObjectRef;

#[derive(Default)]
pub(crate) struct Comparison {
    pub findings: Vec<Finding>,
    /// The commit that they hold for.
    pub commit: Option<String>,
}

pub(super) struct EndCheck<'a> {
    pub connector: &'a Connector,
    pub inputs: Inputs<'a>,
    pub pause: &'a Pause,
    pub incident: &'a Incident,
}

impl EndCheck<'_> {
    pub(super) fn run(&self) -> anyhow::Result<Comparison> {
        let Some(folder) = self.inputs.repository else {
            return Ok(Comparison {
                findings: self.findings(None, |_| true)?,
                commit: None,
            });
        };
        let checkout =
            Checkout::open(folder).with_context(|| format!("--repo {}", folder.display()))?;
        let fetched = self.at_what_was_fetched(&checkout)?;
        let head = checkout.head();
        let is_ahead = !self
            .pause
            .status
            .commits
            .iter()
            .any(|known| checkout.contains(&known.commit, head));
        if !is_ahead
            || matches!(
                verdict_on(&fetched.findings),
                Verdict::Ends(Outcome::InGit | Outcome::Reverted)
            )
        {
            return Ok(fetched);
        }
        // The fix may be in a commit that is not merged yet. The pause then waits for that one.
        let findings = self.findings(Some(head), |_| true)?;
        let is_in_git = verdict_on(&findings) == Verdict::Ends(Outcome::InGit);
        Ok(if is_in_git || fetched.commit.is_none() {
            Comparison {
                findings,
                commit: Some(head.into()),
            }
        } else {
            fetched
        })
    }

    /// Compares each manager at the commit that it has fetched, however far the checkout is behind or ahead.
    fn at_what_was_fetched(&self, checkout: &Checkout) -> anyhow::Result<Comparison> {
        let mut commits = BTreeMap::new();
        for fetched in &self.pause.status.commits {
            if !commits.contains_key(&fetched.manager) && checkout.obtain(&fetched.commit) {
                commits.insert(&fetched.manager, &*fetched.commit);
            }
        }
        let mut distinct: Vec<_> = commits.values().copied().collect();
        distinct.sort_unstable();
        distinct.dedup();
        let commit_of = |manager: &ObjectRef| commits.get(&manager_digest(manager)).copied();
        let mut best = BTreeMap::new();
        let mut comparison = Comparison::default();
        for commit in distinct
            .iter()
            .copied()
            .map(Some)
            .chain(distinct.is_empty().then_some(None))
        {
            for finding in self.findings(commit.or(Some(checkout.head())), |manager| {
                commit.is_some() && commit_of(manager) == commit
            })? {
                // At any commit but its manager's, a change counts as unknown.
                let rank = (finding.state == ChangeState::Unknown, finding.state);
                let key = (finding.object.clone(), finding.field.clone());
                if best.get(&key).is_none_or(|(known, _)| rank < *known) {
                    if finding.state == ChangeState::InGit {
                        comparison.commit = commit.map(str::to_owned);
                    }
                    best.insert(key, (rank, finding));
                }
            }
        }
        comparison.commit = comparison
            .commit
            .or(distinct.first().map(|commit| (*commit).to_owned()));
        comparison.findings = best.into_values().map(|(_, finding)| finding).collect();
        Ok(comparison)
    }

    /// `is_at_commit` says whether a manager has fetched `commit`.
    fn findings(
        &self,
        commit: Option<&str>,
        is_at_commit: impl Fn(&ObjectRef) -> bool,
    ) -> anyhow::Result<Vec<Finding>> {
        const NOT_FETCHED: &str = "the commit that its manager has fetched is not known, or not in this checkout's remotes";
        let mut survey = Survey::open(
            &Inputs {
                commit,
                ..self.inputs
            },
            self.connector,
        )?;
        if self.is_as_it_was(&survey) {
            return Ok(Vec::new());
        }
        let Gathered {
            drifts,
            created,
            managers,
            unknown,
        } = Gathered::all(&mut survey, self.incident)?;
        let mut findings = Vec::new();
        for drift in &drifts {
            let edits = drift.edits.iter().chain(&drift.others);
            for finding in edits.filter_map(|edit| {
                Finding::of_edit(drift, edit, self.incident.origin_of(drift, edit))
            }) {
                findings.push(if is_at_commit(&drift.manager) {
                    finding
                } else {
                    Finding {
                        field: finding.field,
                        ..Finding::unknown(&drift.object, NOT_FETCHED)
                    }
                });
            }
        }
        for live in &created {
            let object = crate::k8s::manifest::reference(live);
            let versions: Vec<_> = managers
                .iter()
                .filter(|manager| is_at_commit(manager))
                .map(|manager| survey.next_of(manager, &object))
                .collect();
            findings.push(Finding::of_creation(live, &versions));
        }
        findings.extend(
            unknown
                .iter()
                .map(|(object, cause)| Finding::unknown(object, cause)),
        );
        if let Some(cause) = survey
            .coverage
            .blind_spot()
            .filter(|_| !self.incident.has_notes() && unknown.is_empty())
        {
            findings.push(Finding::unknown(&self.pause.unlock().reference, cause));
        }
        Ok(findings)
    }

    /// Whether the one unlocked object is as it was when the incident began. That needs no version from Git.
    fn is_as_it_was(&self, survey: &Survey<'_>) -> bool {
        let (Some(before), [(_, Coverage::Object(named))]) =
            (&self.incident.baseline, &self.incident.scopes[..])
        else {
            return false;
        };
        let mut objects = named.among(&survey.reader.cache().catalog);
        objects.any(|object| {
            survey
                .reader
                .get(&object)
                .ok()
                .flatten()
                .is_some_and(|live| baseline(&object, live) == *before)
        })
    }
}
