//! Compares an incident's changes with what its managers would apply, with the caller's rights.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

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
    pub checkouts: &'a [PathBuf],
    pub pause: &'a Pause,
    pub incident: &'a Incident,
}

/// How a manager stands to the commit that is being compared.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fetched {
    This,
    /// Its changes are judged at that one.
    Another,
    Unknown,
}

/// An object that was created is looked for under every manager, and the one that says most about it counts.
fn vagueness(finding: &Finding) -> Option<usize> {
    use ChangeState::{InGit, NotInGit, Superseded, Unchecked};
    [InGit, Superseded, Unchecked, NotInGit, finding.state]
        .iter()
        .position(|state| *state == finding.state)
}

impl EndCheck<'_> {
    pub(super) fn run(&self) -> anyhow::Result<Comparison> {
        let open = |folder: &PathBuf| {
            Checkout::open(folder).with_context(|| format!("--repo {}", folder.display()))
        };
        let checkouts = self
            .checkouts
            .iter()
            .map(open)
            .collect::<anyhow::Result<Vec<_>>>()?;
        let Some(checkout) = checkouts.first() else {
            return Ok(Comparison {
                findings: self.findings(None, |_| Fetched::This)?,
                commit: None,
            });
        };
        let fetched = self.at_what_was_fetched(&checkouts)?;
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
        let findings = self.findings(Some((0, head)), |_| Fetched::This)?;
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

    /// Compares each manager at the commit that it has fetched, however far its checkout is behind or ahead.
    fn at_what_was_fetched(&self, checkouts: &[Checkout]) -> anyhow::Result<Comparison> {
        let mut commits = BTreeMap::new();
        for fetched in &self.pause.status.commits {
            if !commits.contains_key(&fetched.manager) {
                let index = checkouts
                    .iter()
                    .position(|checkout| checkout.obtain(&fetched.commit));
                commits.extend(index.map(|index| (&fetched.manager, (index, &*fetched.commit))));
            }
        }
        let distinct: BTreeSet<_> = commits.values().copied().collect();
        let Some((_, first)) = distinct.first() else {
            let findings = self.findings(
                checkouts.first().map(|checkout| (0, checkout.head())),
                |_| Fetched::Unknown,
            )?;
            return Ok(Comparison {
                findings,
                commit: None,
            });
        };
        let (mut best, mut commit) = (BTreeMap::new(), *first);
        for at in &distinct {
            let fetched = |manager: &ObjectRef| match commits.get(&manager_digest(manager)) {
                Some(its_own) if its_own == at => Fetched::This,
                Some(_) => Fetched::Another,
                None => Fetched::Unknown,
            };
            for finding in self.findings(Some(*at), fetched)? {
                let key = (finding.object.clone(), finding.field.clone());
                if best
                    .get(&key)
                    .is_none_or(|known| vagueness(&finding) < vagueness(known))
                {
                    if finding.state == ChangeState::InGit {
                        commit = at.1;
                    }
                    best.insert(key, finding);
                }
            }
        }
        Ok(Comparison {
            findings: best.into_values().collect(),
            commit: Some(commit.into()),
        })
    }

    /// `at` is the index of a checkout, and a commit in it.
    fn findings(
        &self,
        at: Option<(usize, &str)>,
        fetched: impl Fn(&ObjectRef) -> Fetched,
    ) -> anyhow::Result<Vec<Finding>> {
        const NOT_FETCHED: &str = "the commit that its manager has fetched is not known, or not in the remotes of a checkout; --repo can be repeated";
        let mut survey = Survey::open(
            &Inputs {
                repository: at.map(|(index, _)| &*self.checkouts[index]),
                commit: at.map(|(_, commit)| commit),
                skips_plain_helm: true,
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
            mut unknown,
        } = Gathered::all(&mut survey, self.incident)?;
        let mut findings = Vec::new();
        for drift in &drifts {
            if fetched(&drift.manager) == Fetched::Another {
                unknown.remove(&drift.object);
                continue;
            }
            let edits = drift.edits.iter().chain(&drift.others);
            for finding in edits.filter_map(|edit| {
                Finding::of_edit(drift, edit, self.incident.origin_of(drift, edit))
            }) {
                findings.push(if fetched(&drift.manager) == Fetched::This {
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
                .filter(|manager| fetched(manager) != Fetched::Another)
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
