//! Which unlock covers a decision, and how to keep the manager from undoing the edit.

use super::{Decision, Evaluator, Reason};
use crate::api::unlock::{Coverage, Unlock};
use crate::gitops::ownership::Viewer;
use crate::gitops::{self, Manager, Pause};
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;
use crate::policy::Verdict;
use jiff::Timestamp;

/// How many managers above each other a pause is worked out for.
const MAX_LEVELS: usize = 4;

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
    Run(String),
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
                        | Reason::OtherRevision
                ) && managers.any(|manager| named.is(manager))
                    && affected.all(|manager| named.is(manager))
                    // A count that was cut short may have missed another manager's members.
                    && !(decision.over_budget && decision.contents.is_some())
            }
        })
}

impl<'a> Evaluator<'a> {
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

    /// The steps in the order to take them. A manager above that would undo the pause is paused first.
    pub(crate) fn pause_steps(
        self,
        mut manager: &'a Manager,
        viewer: Viewer<'_>,
    ) -> Vec<PauseStep> {
        let mut steps = Vec::new();
        for _ in 0..MAX_LEVELS {
            let Some(kind) = gitops::kind_of(&manager.reference) else {
                break;
            };
            if manager.profile.paused || self.cache.is_held(manager) {
                break;
            }
            let pause = kind.pause(&manager.reference);
            if !manager.reference.hub.is_empty() {
                steps.extend(steps_on_hub(manager, pause));
                break;
            }
            steps.push(PauseStep::Run(pause.command));
            let Some((above, _)) = self.cache.index.recorders(&manager.reference).next() else {
                break;
            };
            if !viewer.may_read(&above.reference) {
                break;
            }
            if !pause.is_operation {
                steps.push(PauseStep::Unlock(manager.reference.clone()));
            }
            let is_undone = pause.may_be_in_git
                || (kind.is_paused_with_kubectl() && removes_kubectl_fields(above));
            if !is_undone || above.profile.leaves_edits || above.reference == manager.reference {
                break;
            }
            manager = above;
        }
        steps.reverse();
        steps
    }
}

fn removes_kubectl_fields(manager: &Manager) -> bool {
    gitops::kind_of(&manager.reference)
        .is_some_and(|kind| kind.removes_kubectl_fields(Node::ABSENT))
}

/// Of what lies above a hub's manager, only the manager that generated it is known.
fn steps_on_hub(manager: &Manager, pause: Pause) -> Vec<PauseStep> {
    let mut commands = vec![pause.command];
    if let Some((generator, _)) = manager.lineage.generator.as_deref()
        && let Some(kind) = gitops::kind_of(generator)
    {
        commands.push(kind.pause(generator).command);
    }
    let on_hub = |command| PauseStep::Run(format!("{command} --context {}", manager.reference.hub));
    commands.into_iter().map(on_hub).collect()
}
