//! Objects that people make or change by hand where Git should have everything.

use super::actor::Class;
use super::evaluation::{Evaluation, RuleMatch};
use super::{Evaluator, Reason};
use crate::api::unlock;
use crate::gitops::ownership::OwnershipState;
use crate::k8s::admission::Operation;
use crate::k8s::object::ObjectRef;
use crate::policy::{Placement, Verdict};

/// A manager that cannot be read may have the object, so that is never a denial.
pub(crate) fn unmanaged_verdict(
    of_rule: Verdict,
    state: OwnershipState,
    operation: Operation,
) -> Verdict {
    if operation == Operation::Delete {
        of_rule.min(Verdict::Audit)
    } else if state == OwnershipState::Unknown {
        of_rule.min(Verdict::Warn)
    } else {
        of_rule
    }
}

/// Git never holds these.
fn exists_only_at_run_time(object: &ObjectRef) -> bool {
    matches!(
        &*object.group,
        unlock::GROUP | "authorization.k8s.io" | "coordination.k8s.io" | "events.k8s.io"
    ) || (object.group.is_empty() && object.kind == "Event")
}

impl Evaluator<'_> {
    /// What the policy says about the object, should nothing manage it.
    fn verdict_if_unmanaged(self, object: &ObjectRef) -> Verdict {
        if !self.policy.guards_unmanaged()
            || object.namespace.is_empty()
            || exists_only_at_run_time(object)
        {
            return Verdict::Allow;
        }
        self.policy.unmanaged_for(Placement {
            group: &object.group,
            kind: &object.kind,
            namespace: &object.namespace,
            labels: &self.namespace_labels(&object.namespace),
            manager: None,
        })
    }
}

impl Evaluation<'_> {
    /// Such an object is a part of the incident's fix, so it is recorded under any policy.
    fn is_created_in_an_unlocked_namespace(&self) -> bool {
        let Evaluator {
            cache, policy, now, ..
        } = self.evaluator;
        let covers_it = |unlock: &unlock::Unlock| {
            unlock.user == self.edit.request.user_info.username
                && matches!(unlock.coverage(), Some(unlock::Coverage::Namespace(name)) if *name == self.object.namespace)
                && policy.unlock.honours(unlock, now)
        };
        self.edit.is(Operation::Create)
            && !exists_only_at_run_time(&self.object)
            && cache.unlocks().any(covers_it)
    }

    /// Deleting such an object is only recorded, since that brings the cluster closer to Git.
    pub(super) fn touches_unmanaged(&self, class: Class) -> Option<RuleMatch> {
        let mut verdict = self.evaluator.verdict_if_unmanaged(&self.object);
        if verdict == Verdict::Allow && self.is_created_in_an_unlocked_namespace() {
            verdict = Verdict::Audit;
        }
        if verdict == Verdict::Allow
            || !matches!(class, Class::Person | Class::Exempt)
            || self.is_listed()
            || self.passes_unrecorded(class)
        {
            return None;
        }
        let answer = self.answer();
        // The claims and owners of a new object are its creator's word.
        let has_manager = !self.edit.is(Operation::Create)
            && (!answer.deciding().recorders.is_empty()
                || answer
                    .deciding()
                    .counting_claims()
                    .any(|claim| claim.recording));
        if has_manager || self.edit.is(Operation::Update) && self.exception(class).is_some() {
            return None;
        }
        Some(RuleMatch {
            cap: unmanaged_verdict(verdict, answer.state, self.edit.request.operation),
            ..RuleMatch::of(Reason::Unmanaged)
        })
    }
}

#[cfg(test)]
mod tests;
