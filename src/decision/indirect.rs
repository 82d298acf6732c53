//! Writes that affect other objects than their own, other than deletes: a member list, a label that lowers a mode, a
//! sync of something else than Git has, and a change to a manager or its settings.

use super::budget::Task;
use super::evaluation::{Evaluation, RuleMatch};
use super::{Evaluator, Reason, side_effects};
use crate::fields::diff::Change;
use crate::gitops::ownership::{Area, MemberEntry, MemberList};
use crate::gitops::{self, FACT_KINDS, Manager, ManagerKind, SyncRequest};
use crate::k8s::admission::Operation;
use crate::k8s::api_resources::Scope;
use crate::k8s::json::Node;
use crate::k8s::object::{NAMESPACE, ObjectRef};
use crate::k8s::selector::{Labels, labels_of};
use crate::policy::Placement;
use std::collections::BTreeMap;

impl Evaluation<'_> {
    /// A copy of an Application keeps its status, and would make all that it lists `shared`.
    pub(super) fn writes_member_list(&self, kind: &dyn ManagerKind) -> Option<RuleMatch> {
        let edit = self.edit;
        if !kind.rewrites_list(edit.old, edit.new) {
            return None;
        }
        let (old, _) = kind.read(edit.old, self.evaluator.settings);
        let (new, _) = kind.read(edit.new, self.evaluator.settings);
        if !edit.is(Operation::Update) && !self.lists_members_of(&new, |_| true) {
            return None;
        }
        let mut entries = old.entries().chain(new.entries());
        Some(RuleMatch {
            reaches_beyond: entries.any(|entry| entry.namespace != self.object.namespace),
            ..RuleMatch::about(Reason::MemberList, &self.object)
        })
    }

    /// Whether `list` names an object that another manager lists, and one that `is_wanted` accepts. If the time runs
    /// out, it is taken to.
    pub(super) fn lists_members_of(
        &self,
        list: &MemberList,
        is_wanted: impl Fn(&Manager) -> bool,
    ) -> bool {
        let index = &self.evaluator.cache.index;
        // A search without a namespace tries every namespace that the kind is listed with.
        let may_be_cluster_scoped = |entry: &MemberEntry<'_>| {
            let api = self.evaluator.cache.catalog.find(&entry.group, &entry.kind);
            api.is_none_or(|api| api.scope == Scope::Cluster)
        };
        let is_listed_in = |entry: &MemberEntry<'_>, namespace: &str| {
            let member = ObjectRef::new(&entry.group, &entry.kind, namespace, &entry.name);
            index
                .recorders(&member)
                .any(|(other, _)| other.reference != self.object && is_wanted(other))
        };
        list.is_local()
            && list.entries().any(|entry| {
                let namespace = if entry.namespace.is_empty() {
                    &*list.default_namespace
                } else {
                    &entry.namespace
                };
                !self.budget.allows(Task::Search)
                    || is_listed_in(&entry, namespace)
                    || (may_be_cluster_scoped(&entry) && is_listed_in(&entry, ""))
            })
    }

    /// It would undo the fix that the pause is for, so it gets the strictest mode of the Application and its members.
    pub(super) fn syncs_while_paused(&self) -> Option<RuleMatch> {
        let Evaluator { cache, policy, .. } = self.evaluator;
        self.edit.argo_syncs().find(|sync| !sync.is_dry_run())?;
        let manager = cache
            .index
            .get(&self.object)
            .filter(|manager| cache.is_held(manager))?;
        let mode_of = |(member, _): (ObjectRef, _)| {
            policy.mode_for(Placement {
                group: &member.group,
                kind: &member.kind,
                namespace: member.home(),
                labels: cache
                    .namespace_labels(member.home())
                    .unwrap_or(&Labels::default()),
                manager: Some(&self.object),
            })
        };
        let members = cache
            .members_of(manager)
            .take_while(|_| self.budget.allows(Task::Member));
        Some(RuleMatch {
            mode: members
                .map(mode_of)
                .chain([self.mode(Some(&self.object))])
                .max(),
            ..RuleMatch::about(Reason::PausedSync, &self.object)
        })
    }

    pub(super) fn syncs_other_revision(&self) -> Option<RuleMatch> {
        self.edit
            .argo_syncs()
            .any(SyncRequest::is_of_other_revision)
            .then(|| RuleMatch {
                reaches_beyond: true,
                ..RuleMatch::about(Reason::OtherRevision, &self.object)
            })
    }

    /// Compares the modes of the Namespace itself and of everything that is managed in it. A Namespace that is being
    /// created has no mode to lose, but the members that are to lie in it have.
    pub(super) fn lowers_mode(&self) -> Option<RuleMatch> {
        let Evaluator { cache, policy, .. } = self.evaluator;
        if !self.object.is(NAMESPACE) || !policy.selects_by_labels() {
            return None;
        }
        let old = labels_of(self.edit.old.at("metadata.labels"));
        let new = labels_of(self.edit.new.at("metadata.labels"));
        let mut selectors = policy
            .rules
            .iter()
            .filter_map(|rule| rule.namespace_selector.as_ref());
        if selectors.all(|selector| selector.matches(&old) == selector.matches(&new)) {
            return None;
        }
        let namespace = self.object.name.as_str();
        let lost_mode = |group: &str, kind: &str, manager: Option<&ObjectRef>| {
            let mode_with = |labels: &Labels| {
                policy.mode_for(Placement {
                    group,
                    kind,
                    namespace,
                    labels,
                    manager,
                })
            };
            let before = mode_with(&old);
            (mode_with(&new) < before).then_some(before)
        };
        let around: BTreeMap<_, _> = cache
            .index
            .managers_around(Area::Namespace(namespace))
            .map(|manager| (&manager.reference, manager))
            .collect();
        let of_members = around.into_values().flat_map(|manager| {
            let inside = self
                .evaluator
                .declared_members(manager)
                .take_while(|_| self.budget.allows(Task::Member))
                .filter(|entry| entry.namespace == namespace);
            inside
                .filter_map(|entry| lost_mode(&entry.group, &entry.kind, Some(&manager.reference)))
        });
        let own = lost_mode(NAMESPACE.group, NAMESPACE.kind, None)
            .filter(|_| self.edit.is(Operation::Update));
        let found = of_members.chain(own).max();
        let mode = if self.budget.is_spent() {
            policy.strictest_mode()
        } else {
            found?
        };
        Some(RuleMatch {
            mode: Some(mode),
            ..RuleMatch::of(Reason::LowersMode)
        })
    }

    /// Argo CD keeps the labels and annotations of `managedNamespaceMetadata` on a Namespace that it does not list.
    pub(super) fn changes_managed_namespace_metadata(&self) -> Option<RuleMatch> {
        if !self.object.is(NAMESPACE) {
            return None;
        }
        let (manager, _) = self
            .evaluator
            .cache
            .namespace_creators(&self.object.name)
            .find(|(_, created)| {
                self.edit.leaves.list.iter().any(|change| {
                    let keys = if change.is_annotation() {
                        &created.annotations
                    } else {
                        &created.labels
                    };
                    change
                        .metadata_key()
                        .is_some_and(|key| keys.iter().any(|kept| kept == key))
                })
            })?;
        let situation = if manager.profile.paused {
            Reason::Suspended
        } else {
            Reason::Managed
        };
        Some(RuleMatch::about(situation, &manager.reference))
    }

    /// A write to a manager, or to an object that configures managers, that can change what they do or how later
    /// requests are judged.
    pub(super) fn changes_a_manager(&self) -> Option<RuleMatch> {
        let edit = self.edit;
        let is_update = edit.is(Operation::Update);
        if let Some(kind) = gitops::kind_of(&self.object) {
            let spares_spec = |change: &Change<'_>| {
                !change.path.starts_with(&["spec"])
                    || side_effects::is_from_a_typed_client(&self.object, change)
            };
            let switches = |object: Node<'_>| {
                let manager = gitops::read_manager(kind, object, self.evaluator.settings);
                (
                    manager.profile.paused,
                    manager.profile.cascade,
                    manager.lineage,
                )
            };
            let is_changed = !is_update
                || !edit.leaves.all(spares_spec)
                || switches(edit.old) != switches(edit.new);
            return is_changed.then(|| RuleMatch::about(Reason::ManagerChanged, &self.object));
        }
        let facts = FACT_KINDS.iter().find(|facts| {
            self.object.is(facts.kind) && facts.name.is_none_or(|name| name == self.object.name)
        })?;
        let is_changed = !is_update || (facts.read)(edit.old) != (facts.read)(edit.new);
        is_changed.then(|| RuleMatch::of(Reason::ManagerChanged))
    }
}
