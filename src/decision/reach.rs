//! What a delete takes with it: the contents of a Namespace, the objects of a CRD, the members of a manager, and
//! whatever those take in turn. Each manager on the way is read once, so the cost follows what is reached.

use std::collections::{BTreeMap, BTreeSet};

use super::Evaluator;
use super::budget::{Task, WorkBudget};
use crate::gitops::ownership::{Area, MemberEntry, Role};
use crate::gitops::{Cascade, KINDS, Manager};
use crate::k8s::api_resources::Scope;
use crate::k8s::object::{CRD, NAMESPACE, ObjectRef};

/// What the request deletes directly.
pub(super) enum Root<'a> {
    Area(Area<'a>),
    Manager(&'a Manager, Cascade),
}

impl Root<'_> {
    /// Whether `entry` goes with the root itself, whatever its manager does.
    pub(super) fn holds(&self, entry: &MemberEntry<'_>) -> bool {
        matches!(self, Self::Area(area) if lies_in(*area, &entry.group, &entry.kind, &entry.namespace))
    }
}

fn lies_in(area: Area<'_>, group: &str, kind: &str, namespace: &str) -> bool {
    area == Area::Namespace(namespace) || area == Area::Kind { group, kind }
}

pub(super) fn object_of(entry: &MemberEntry<'_>) -> ObjectRef {
    ObjectRef::new(&entry.group, &entry.kind, &entry.namespace, &entry.name)
}

pub(super) struct Reach<'a> {
    evaluator: Evaluator<'a>,
    budget: &'a WorkBudget<'a>,
    root: &'a Root<'a>,
    /// Members that are marked to stay when their manager goes.
    kept: &'a BTreeSet<ObjectRef>,
    namespaces: BTreeSet<String>,
    /// The managers that may lose members. Those that are deleted themselves have a cascade.
    managers: BTreeMap<&'a ObjectRef, (&'a Manager, Option<Cascade>)>,
    /// Deleted managers whose members have not been followed yet.
    pending: Vec<(&'a Manager, Cascade)>,
}

impl<'a> Reach<'a> {
    /// If the budget runs out, the result holds only a part.
    pub(super) fn of(
        evaluator: Evaluator<'a>,
        budget: &'a WorkBudget<'a>,
        root: &'a Root<'a>,
        kept: &'a BTreeSet<ObjectRef>,
    ) -> Self {
        let mut reach = Self {
            evaluator,
            budget,
            root,
            kept,
            namespaces: BTreeSet::new(),
            managers: BTreeMap::new(),
            pending: Vec::new(),
        };
        match *root {
            Root::Area(area) => reach.delete_area(area),
            Root::Manager(manager, cascade) => reach.delete_manager(manager, cascade),
        }
        while let Some((manager, cascade)) = reach.pending.pop() {
            reach.follow_members(manager, cascade);
        }
        reach
    }

    fn delete_area(&mut self, area: Area<'_>) {
        if let Area::Namespace(name) = area
            && !self.namespaces.insert(name.into())
        {
            return;
        }
        let budget = self.budget;
        let around = self.evaluator.cache.index.managers_around(area);
        for manager in around.take_while(|_| budget.allows(Task::Search)) {
            let own = &manager.reference;
            if own.hub.is_empty() && lies_in(area, &own.group, &own.kind, &own.namespace) {
                self.delete_manager(manager, manager.profile.cascade);
            } else {
                self.managers.entry(own).or_insert((manager, None));
            }
        }
    }

    fn delete_manager(&mut self, manager: &'a Manager, cascade: Cascade) {
        let entry = self.managers.entry(&manager.reference);
        let (_, known) = entry.or_insert((manager, None));
        if known.is_none() {
            *known = Some(cascade);
            if cascade != Cascade::Orphans {
                self.pending.push((manager, cascade));
            }
        }
    }

    fn follow_members(&mut self, manager: &'a Manager, cascade: Cascade) {
        let budget = self.budget;
        let members = self.evaluator.declared_members(manager);
        for entry in members.take_while(|_| budget.allows(Task::Member)) {
            let is_namespace = entry.kind == NAMESPACE.kind && entry.group == NAMESPACE.group;
            let may_be_a_manager = || KINDS.iter().any(|kind| kind.kind().kind == entry.kind);
            if is_namespace && self.cascades_to(&entry, cascade) {
                self.delete_area(Area::Namespace(&entry.name));
            } else if may_be_a_manager()
                && self.cascades_to(&entry, cascade)
                && budget.allows(Task::Search)
                && let Some(below) = self.evaluator.cache.index.get(&object_of(&entry))
            {
                self.delete_manager(below, below.profile.cascade);
            }
        }
    }

    fn cascades_to(&self, entry: &MemberEntry<'_>, cascade: Cascade) -> bool {
        let cascades = match cascade {
            Cascade::Deletes => true,
            Cascade::DeletesAllButCrds => entry.kind != CRD.kind,
            Cascade::Orphans => false,
        };
        cascades && (self.kept.is_empty() || !self.kept.contains(&object_of(entry)))
    }

    /// The members that are deleted, manager by manager. One that several managers list comes once for each.
    pub(super) fn members(&self) -> impl Iterator<Item = (&'a Manager, MemberEntry<'a>)> {
        self.managers.values().flat_map(move |&(manager, cascade)| {
            let is_deleted = move |entry: &MemberEntry<'_>| {
                cascade.is_some_and(|cascade| self.cascades_to(entry, cascade))
                    || self.root.holds(entry)
                    || self.namespaces.contains(&*entry.namespace)
            };
            self.evaluator
                .declared_members(manager)
                .take_while(|_| self.budget.allows(Task::Member))
                .filter(is_deleted)
                .map(move |entry| (manager, entry))
        })
    }
}

impl<'a> Evaluator<'a> {
    /// The members that Git declares, each with the namespace that it really lies in.
    pub(super) fn declared_members(
        self,
        manager: &'a Manager,
    ) -> impl Iterator<Item = MemberEntry<'a>> {
        let declared = self
            .cache
            .index
            .members(manager)
            .filter(|entry| matches!(entry.role, Role::InGit | Role::Uncompared));
        // Entries are sorted by kind, so one look at the catalog serves a whole run.
        let mut known: Option<(MemberEntry<'a>, Option<Scope>)> = None;
        declared
            .filter(|_| manager.list.is_local())
            .map(move |mut entry| {
                known.take_if(|(first, _)| {
                    (&first.group, &first.kind) != (&entry.group, &entry.kind)
                });
                let scope_of = || {
                    self.cache
                        .catalog
                        .find(&entry.group, &entry.kind)
                        .map(|api| api.scope)
                };
                match known.get_or_insert_with(|| (entry.clone(), scope_of())).1 {
                    Some(Scope::Cluster) => entry.namespace = "".into(),
                    Some(Scope::Namespaced) if entry.namespace.is_empty() => {
                        entry.namespace = (*manager.list.default_namespace).into();
                    }
                    _ => {}
                }
                entry
            })
    }
}
