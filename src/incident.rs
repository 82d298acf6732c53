//! An incident from its unlock to its end: who may write its resources, which pauses hold, and when they can end.

pub(crate) mod admission;
pub(crate) mod changes;
pub(crate) mod commands;
pub(crate) mod controller;
mod pause_state;
mod reach;
pub(crate) mod sync_evidence;
#[cfg(test)]
mod tests;
pub(crate) mod verdict;

use std::collections::BTreeMap;

use crate::api::unlock::Coverage;
use crate::gitops::Manager;
use crate::gitops::cache::Cache;
use crate::gitops::ownership::Area;
use crate::k8s::object::ObjectRef;

/// The members that an unlock in `home` covers, by their manager.
pub(crate) fn covered_members(
    cache: &Cache,
    home: &str,
    coverage: &Coverage,
) -> BTreeMap<ObjectRef, Vec<ObjectRef>> {
    let index = &cache.index;
    let candidates: Vec<&Manager> = match coverage {
        Coverage::Members(named) => index
            .managers()
            .filter(|manager| named.is(&manager.reference))
            .collect(),
        Coverage::Namespace(name) => index.managers_around(Area::Namespace(name)).collect(),
        Coverage::Object(named) => {
            let mut covered = BTreeMap::new();
            for object in named.among(&cache.catalog) {
                for (manager, _) in index.recorders(&object) {
                    covered.insert(manager.reference.clone(), vec![object.clone()]);
                }
            }
            return covered;
        }
    };
    let covered_of = |manager: &Manager| {
        let members = cache.members_of(manager).map(|(member, _)| member);
        let covered: Vec<_> = members
            .filter(|member| coverage.covers_member(home, member, &manager.reference))
            .collect();
        (manager.list.is_local() && !covered.is_empty())
            .then(|| (manager.reference.clone(), covered))
    };
    candidates.into_iter().filter_map(covered_of).collect()
}
