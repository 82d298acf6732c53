//! An incident from its unlock to its end: who may write its resources, which pauses hold, and when they can end.

pub(crate) mod admission;
pub(crate) mod commands;
pub(crate) mod controller;
mod pause_state;
pub(crate) mod sync_evidence;
#[cfg(test)]
mod tests;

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
            let is_its_kind = |group: &str, kind: &str| {
                named.is(&ObjectRef::new(group, kind, &named.namespace, &named.name))
            };
            let kinds = cache
                .catalog
                .kinds
                .iter()
                .filter(|api| is_its_kind(&api.group, &api.kind));
            let objects = kinds
                .map(|api| ObjectRef::new(&api.group, &api.kind, &named.namespace, &named.name));
            let mut covered = BTreeMap::new();
            for object in objects {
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
