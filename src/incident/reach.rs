//! What a pause stops beside the deployments to its own namespace, and who may have that stopped.

use std::collections::BTreeSet;

use crate::api::pause::Frozen;
use crate::api::unlock::Unlock;
use crate::gitops::cache::Cache;
use crate::gitops::pause::plan::Plan;
use crate::k8s::object::ObjectRef;
use crate::policy;

/// The manager, and those of its parents that the plan pauses too.
pub(super) fn paused_chain(cache: &Cache, manager: &ObjectRef, plan: &Plan) -> Vec<ObjectRef> {
    let parents = plan
        .holds
        .iter()
        .filter_map(|hold| cache.parent_of(&hold.object))
        .cloned();
    let mut chain = vec![manager.clone()];
    for parent in parents.filter(|parent| plan.holds.iter().any(|hold| hold.pauses(parent))) {
        if !chain.contains(&parent) {
            chain.push(parent);
        }
    }
    chain
}

/// What it stops elsewhere to pause `manager`, or to terminate its sync.
pub(super) fn reach_of(cache: &Cache, unlock: &Unlock, manager: &ObjectRef, plan: &Plan) -> Frozen {
    let chain = paused_chain(cache, manager, plan);
    let members = chain
        .iter()
        .filter_map(|paused| cache.index.get(paused))
        .flat_map(|paused| cache.members_of(paused));
    let mut namespaces: BTreeSet<_> = members.map(|(member, _)| member.namespace).collect();
    namespaces.retain(|name| !name.is_empty() && *name != unlock.reference.namespace);
    Frozen {
        namespaces: namespaces.into_iter().collect(),
        has_parent: chain.len() > 1,
    }
}

/// `plans` are those of the managers of what `unlock` covers.
pub(super) fn frozen_by(cache: &Cache, unlock: &Unlock, plans: &[(ObjectRef, Plan)]) -> Frozen {
    let paused = plans.iter().filter(|(_, plan)| !plan.holds.is_empty());
    paused.fold(Frozen::default(), |all, (manager, plan)| {
        all.with(&reach_of(cache, unlock, manager, plan))
    })
}

/// Whether a pause that has frozen `granted` may also stop `more`. An approval is for what the approver saw.
pub(super) fn may_extend(
    unlock: &Unlock,
    granted: &Frozen,
    more: &Frozen,
    policy: &policy::Unlock,
) -> bool {
    granted.with(more) == *granted
        || (unlock.spec.approved_by.is_none() && objection(unlock, more, policy).is_none())
}

/// Why the pause may not be made.
pub(super) fn objection(
    unlock: &Unlock,
    frozen: &Frozen,
    policy: &policy::Unlock,
) -> Option<String> {
    if frozen.is_empty() || unlock.spec.approved_by.is_some() {
        return None;
    }
    let may_pause_everywhere =
        unlock.reference.namespace.is_empty() || unlock.spec.pause_beyond_namespace == Some(true);
    let need = match frozen
        .namespaces
        .iter()
        .find(|name| policy.needs_approval(name))
    {
        Some(name) => &format!("an approval, as every unlock in {name} does"),
        None if may_pause_everywhere => return None,
        None => "an approval, or the verb `pause` in all namespaces",
    };
    Some(format!("it would also freeze {frozen}, which needs {need}"))
}
