//! Which unlock covers a decision, and how to keep the manager from undoing the edit.

use super::{Decision, Evaluator, Reason};
use crate::api::unlock::{Coverage, Unlock};
use crate::gitops::ownership::Viewer;
use crate::gitops::pause::pause_field::PauseField;
use crate::gitops::pause::plan::{self, Hold, Pauser};
use crate::k8s::object::{ObjectRef, shell_word};
use crate::policy::Verdict;
use jiff::Timestamp;

#[derive(Debug, Clone)]
pub struct Unlocked {
    pub unlock: Unlock,
    pub until: Timestamp,
}

/// One step towards pausing a manager.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PauseStep {
    /// The manager is itself guarded, and the command that follows is an edit of it.
    Unlock(ObjectRef),
    Set(ObjectRef, PauseField),
}

impl PauseStep {
    pub(crate) fn command(&self) -> String {
        match self {
            Self::Unlock(manager) => unlock_command(manager, false),
            Self::Set(manager, field) => {
                let [pause, _] = field.commands(manager);
                pause + &context_flag(manager)
            }
        }
    }

    /// The command that takes the step back.
    pub(crate) fn inverse(&self) -> Option<String> {
        let Self::Set(manager, field) = self else {
            return None;
        };
        let [_, resume] = field.commands(manager);
        Some(resume + &context_flag(manager))
    }
}

fn context_flag(manager: &ObjectRef) -> String {
    if manager.hub.is_empty() {
        String::new()
    } else {
        format!(" --context {}", shell_word(&manager.hub))
    }
}

/// Returns the command that unlocks `object`. With `reaches_beyond`, it asks for a `ClusterUnlock`.
pub(crate) fn unlock_command(object: &ObjectRef, reaches_beyond: bool) -> String {
    let scope = if reaches_beyond { " --cluster" } else { "" };
    format!(
        "handsoff unlock {}{scope} --for 30m --reason \"...\"",
        object.for_kubectl()
    )
}

fn covers(unlock: &Unlock, decision: &Decision) -> bool {
    let home = &unlock.reference.namespace;
    let object = &decision.object;
    let is_within_reach =
        home.is_empty() || (*home == object.namespace && !decision.reaches_beyond);
    is_within_reach
        && unlock.coverage().is_some_and(|coverage| match coverage {
            Coverage::Object(named) => named.is(object),
            Coverage::Namespace(name) => name == object.home(),
            Coverage::Members(named) => {
                let mut managers = decision
                    .answer
                    .deciding()
                    .recorders
                    .iter()
                    .chain(&decision.answer.lead)
                    .chain(
                        decision
                            .manager
                            .iter()
                            .filter(|_| decision.situation == Reason::Managed),
                    );
                let mut affected = decision
                    .contents
                    .iter()
                    .flat_map(|contents| contents.0.keys());
                !matches!(
                    decision.situation,
                    Reason::MemberList
                        | Reason::LowersMode
                        | Reason::ForeignSync
                        | Reason::OtherRevision | Reason::PausedSync
                ) && managers.any(|manager| named.is(manager))
                    && affected.all(|manager| named.is(manager))
                    // A count that was cut short may have missed another manager's members.
                    && !(decision.over_budget && decision.contents.is_some())
            }
        })
}

impl Evaluator<'_> {
    /// Lowers the decision's verdict if an open unlock of `username` covers it.
    pub(super) fn apply_unlock(self, mut decision: Decision, username: &str) -> Decision {
        let cap = self.policy.unlock.max_duration.0;
        let is_denial = decision.action() == Verdict::Deny && !username.is_empty();
        let mut candidates = self.unlocks_in("", username, is_denial);
        if !decision.object.namespace.is_empty() {
            candidates.extend(self.unlocks_in(&decision.object.namespace, username, is_denial));
        }
        let covering = candidates.into_iter().filter(|unlock| {
            self.policy.unlock.honours(unlock, self.now) && covers(unlock, &decision)
        });
        if let Some(unlock) = covering.max_by_key(|unlock| unlock.created) {
            decision.reason = decision
                .reason
                .lowered_to(Reason::Unlocked, &self.policy.verdicts);
            decision.verdict = decision
                .reason
                .verdict(&self.policy.verdicts)
                .min(decision.verdict);
            decision.unlock = Some(Unlocked {
                until: unlock.end(cap),
                unlock: self.policy.unlock.with_ticket(unlock),
            });
        }
        decision
    }

    /// Before a denial the unlocks are read live, so that one just made or ended counts on every replica at once.
    fn unlocks_in(self, namespace: &str, username: &str, is_denial: bool) -> Vec<Unlock> {
        if is_denial && let Some(mut live) = self.lookups.unlocks(namespace) {
            live.retain(|unlock| unlock.user == username);
            return live;
        }
        let is_theirs =
            |unlock: &&Unlock| unlock.reference.namespace == namespace && unlock.user == username;
        self.cache.unlocks().filter(is_theirs).cloned().collect()
    }

    /// The steps with which a person pauses a manager, in the order to take them.
    pub(crate) fn pause_steps(self, manager: &ObjectRef, viewer: Viewer<'_>) -> Vec<PauseStep> {
        let plan = plan::plan(self.cache, Pauser::Person(viewer), manager).unwrap_or_default();
        let mut steps = Vec::new();
        for Hold {
            object,
            pause_field,
            ..
        } in &plan.holds
        {
            let mut listers = self.cache.index.recorders(object);
            let is_guarded = object.hub.is_empty()
                && listers
                    .next()
                    .is_some_and(|(above, _)| viewer.may_read(&above.reference));
            if is_guarded && !pause_field.is_operation() {
                steps.push(PauseStep::Unlock(object.clone()));
            }
            steps.push(PauseStep::Set(object.clone(), *pause_field));
        }
        steps
    }
}
