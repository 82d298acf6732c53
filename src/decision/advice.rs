//! What to tell the caller: who manages the object, what will become of the edit, and where the change belongs.
//!
//! The decision rests on the full evidence. The advice names only the managers and repositories that the caller may read.

use std::cell::RefCell;

use super::evaluation::Evaluation;
use super::location::FullLocations;
use super::{
    Contents, Decision, Edit, Evaluator, Fate, Forecast, PauseStep, Reason, SourceLocation,
};
use crate::gitops;
use crate::gitops::ownership::{Access, Answer, Viewer};
use crate::gitops::pause::mark::Purpose;
use crate::k8s::object::ObjectRef;
use crate::policy::Verdict;

/// How many managers a message about a delete names. Each costs an access check.
const MAX_NAMED_MANAGERS: usize = 3;
/// Any number of managers can list one object. Those past this many are left out of a message unchecked.
const MAX_CHECKED_MANAGERS: usize = 8;

#[derive(Debug, Clone)]
pub(crate) struct Advice {
    pub answer: Answer,
    /// The decision's manager, if the caller may read it.
    pub manager: Option<ObjectRef>,
    pub forecast: Option<Forecast>,
    pub locations: Vec<SourceLocation>,
    /// For an unlocked edit that would not last.
    pub pause: Vec<PauseStep>,
    /// For a sync of a paused Application, whom the pauses are for.
    pub paused_for: Vec<Purpose>,
    /// The part of the decision's contents whose managers may be named.
    pub contents: Contents,
    /// JSON pointers to the fields that a denied write sets, if it does nothing else and Git declares none
    /// of them. They may be a trigger that the table of operations lacks.
    pub possible_operations: Vec<String>,
}

/// What a manager will do about an edit of a field that Git sets, and how to stop it.
#[derive(Debug, Clone)]
pub(crate) struct Outlook {
    pub manager: ObjectRef,
    pub forecast: Forecast,
    pub pause: Vec<PauseStep>,
}

/// A decision, and all that the record and the message say about it.
pub(crate) struct Judgement {
    pub decision: Decision,
    /// On the full evidence, for the record.
    pub locations: Vec<SourceLocation>,
    /// On the full evidence, for the record.
    pub forecast: Option<Forecast>,
    pub advice: Option<Advice>,
}

impl<'a> Evaluator<'a> {
    /// Advice asks questions of its own, so it is given only if `needs_advice` says so.
    pub(crate) fn judge(
        self,
        edit: &'a Edit<'a>,
        needs_advice: impl FnOnce(&Decision) -> bool,
    ) -> Option<Judgement> {
        let (decision, findings) = self.decide_with_findings(edit)?;
        let (locations, forecast, advice) = {
            let evaluation = Evaluation::after(self, edit, &decision, findings);
            let manager = self.visible_manager(&decision, Viewer::Unrestricted);
            let forecast = manager
                .and_then(|manager| evaluation.forecast_for(&decision, manager))
                .or_else(|| evaluation.forecast_under_helm(&decision));
            let locations = self.full_locations_of(edit, &decision);
            let advice = needs_advice(&decision)
                .then(|| self.advise(&evaluation, &decision, forecast.as_ref(), &locations));
            (locations.places, forecast, advice)
        };
        Some(Judgement {
            decision,
            locations,
            forecast,
            advice,
        })
    }

    /// Narrows the `locations` to what the caller may read.
    fn advise(
        self,
        evaluation: &Evaluation<'_>,
        decision: &Decision,
        forecast: Option<&Forecast>,
        locations: &FullLocations,
    ) -> Advice {
        let checked = RefCell::new(Vec::new());
        let access =
            |object: &ObjectRef| self.access_within_limit(object, &mut checked.borrow_mut());
        let viewer = Viewer::Restricted(&access);
        let repository_viewer = if self.policy.message.show_repository {
            Viewer::Restricted(&|_| Access::Allowed)
        } else {
            viewer
        };
        let forecast = forecast.cloned();
        let will_be_undone = forecast
            .as_ref()
            .is_some_and(|forecast| forecast.fate != Fate::Unnoticed);
        let manager = self.visible_manager(decision, viewer);
        let pause = match manager {
            Some(manager) if decision.is_unlocked_without_a_pause() && will_be_undone => {
                self.pause_steps(&manager.reference, viewer)
            }
            _ => Vec::new(),
        };
        Advice {
            manager: manager.map(|manager| manager.reference.clone()),
            forecast,
            locations: if Self::shows_all_of(&locations.consulted, repository_viewer) {
                locations.places.clone()
            } else {
                self.source_locations_of(evaluation.edit, decision, repository_viewer)
            },
            pause,
            paused_for: match self.cache.index.get(&decision.object) {
                Some(synced) if decision.situation == Reason::PausedSync => self
                    .cache
                    .purposes_of_pauses(synced)
                    .into_iter()
                    .cloned()
                    .collect(),
                _ => Vec::new(),
            },
            contents: decision
                .contents
                .as_ref()
                .map(|contents| nameable(contents, viewer))
                .unwrap_or_default(),
            possible_operations: if decision.action() == Verdict::Deny {
                evaluation.possible_operations(decision)
            } else {
                Vec::new()
            },
            // Last, so that the access checks go to the managers that the rest of the advice is about.
            answer: self
                .cache
                .answer(evaluation.subject(), self.settings, self.lookups, viewer),
        }
    }

    /// The caller's access to `object`. `checked` holds the managers that were asked about so far.
    fn access_within_limit(self, object: &ObjectRef, checked: &mut Vec<ObjectRef>) -> Access {
        // This cluster's RBAC says nothing about a hub. So a hub's managers are always named, and the policy
        // says whether their repositories are shown.
        if !object.hub.is_empty() {
            return Access::Allowed;
        }
        if gitops::kind_of(object).is_some() && !checked.contains(object) {
            if checked.len() == MAX_CHECKED_MANAGERS {
                return Access::Undecided;
            }
            checked.push(object.clone());
        }
        self.lookups.access(object)
    }

    pub(crate) fn outlook(self, manager: &ObjectRef) -> Option<Outlook> {
        let found = self
            .cache
            .index
            .get(manager)
            .filter(|found| found.list.is_local() && !found.profile.leaves_edits)?;
        let forecast = Forecast::of(self.cache, found, Fate::Undone)?;
        Some(Outlook {
            manager: manager.clone(),
            forecast,
            pause: self.pause_steps(manager, Viewer::Unrestricted),
        })
    }
}

/// The largest shares of `contents`, as far as `viewer` may read their managers.
fn nameable(contents: &Contents, viewer: Viewer<'_>) -> Contents {
    let mut largest: Vec<_> = contents.0.iter().collect();
    largest.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let named = largest
        .into_iter()
        .take(MAX_NAMED_MANAGERS)
        .filter(|(manager, _)| viewer.may_read(manager));
    Contents(
        named
            .map(|(manager, count)| (manager.clone(), *count))
            .collect(),
    )
}
