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

/// `plans` are those of the managers of what `unlock` covers.
pub(super) fn frozen_by(cache: &Cache, unlock: &Unlock, plans: &[(ObjectRef, Plan)]) -> Frozen {
    let (mut namespaces, mut has_parent) = (BTreeSet::new(), false);
    for (manager, plan) in plans.iter().filter(|(_, plan)| !plan.holds.is_empty()) {
        let chain = paused_chain(cache, manager, plan);
        has_parent |= chain.len() > 1;
        for paused in chain.iter().filter_map(|paused| cache.index.get(paused)) {
            namespaces.extend(cache.members_of(paused).map(|(member, _)| member.namespace));
        }
    }
    namespaces.retain(|name| !name.is_empty() && *name != unlock.reference.namespace);
    Frozen {
        namespaces: namespaces.into_iter().collect(),
        has_parent,
    }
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
