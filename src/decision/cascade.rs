//! The row for a delete that takes guarded objects with it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::evaluation::{Evaluation, RuleMatch};
use super::reach::{Reach, Root, object_of};
use super::{Evaluator, Reason};
use crate::gitops::cache::Found;
use crate::gitops::ownership::{Area, MemberEntry};
use crate::gitops::{self, APPLICATION, Cascade, Manager, helm};
use crate::k8s::json::Node;
use crate::k8s::object::{CRD, NAMESPACE, ObjectRef, SECRET};
use crate::policy::{Mode, Placement};

/// Of a cascade with more members than this, none is read to see whether it stays.
const MAX_MEMBER_LOOKUPS: usize = 32;
/// Beyond this many members, one that two managers list is counted twice, so that the count needs no more memory.
const MAX_REMEMBERED_MEMBERS: usize = 10_000;

/// How many guarded objects each manager would lose.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Contents(pub BTreeMap<ObjectRef, usize>);

impl Contents {
    pub fn total(&self) -> usize {
        self.0.values().sum()
    }
}

/// The members that are marked to stay when their manager goes. The marks are on the members themselves.
#[derive(Default)]
struct Marks {
    kept: BTreeSet<ObjectRef>,
    are_some_unread: bool,
}

/// The guarded members among those that a delete reaches.
struct Tally<'a> {
    evaluator: Evaluator<'a>,
    deleted: &'a ObjectRef,
    shares: Vec<(&'a ObjectRef, usize)>,
    strictest: Mode,
    reaches_beyond: bool,
    counted: HashSet<[Cow<'a, str>; 4]>,
    /// Lists are sorted by kind and namespace, so the last member's mode often serves the next.
    last: Option<(&'a Manager, MemberEntry<'a>, Mode)>,
}

impl<'a> Tally<'a> {
    fn of(evaluator: Evaluator<'a>, deleted: &'a ObjectRef, reach: &Reach<'a>) -> Self {
        let mut tally = Self {
            evaluator,
            deleted,
            shares: Vec::new(),
            strictest: Mode::Off,
            reaches_beyond: false,
            counted: HashSet::new(),
            last: None,
        };
        for (manager, entry) in reach.members() {
            tally.add(manager, entry);
        }
        tally
    }

    fn add(&mut self, manager: &'a Manager, entry: MemberEntry<'a>) {
        let mode = self.mode_of(manager, &entry);
        let is_the_deleted = entry.name == self.deleted.name && object_of(&entry) == *self.deleted;
        if mode == Mode::Off || is_the_deleted {
            return;
        }
        self.strictest = self.strictest.max(mode);
        self.reaches_beyond |= entry.namespace != self.deleted.namespace;
        let key = [entry.group, entry.kind, entry.namespace, entry.name];
        if self.is_exact() && !self.counted.insert(key) {
            return;
        }
        match self.shares.last_mut() {
            Some((last, share)) if std::ptr::eq(*last, &raw const manager.reference) => *share += 1,
            _ => self.shares.push((&manager.reference, 1)),
        }
    }

    fn is_exact(&self) -> bool {
        self.counted.len() < MAX_REMEMBERED_MEMBERS
    }

    fn mode_of(&mut self, manager: &'a Manager, entry: &MemberEntry<'a>) -> Mode {
        if let Some((last_manager, last, mode)) = &self.last
            && std::ptr::eq(*last_manager, manager)
            && (&last.group, &last.kind, home(last)) == (&entry.group, &entry.kind, home(entry))
        {
            return *mode;
        }
        let mode = self.evaluator.policy.mode_for(Placement {
            group: &entry.group,
            kind: &entry.kind,
            namespace: home(entry),
            labels: &self.evaluator.namespace_labels(home(entry)),
            manager: Some(&manager.reference),
        });
        self.last = Some((manager, entry.clone(), mode));
        mode
    }

    fn contents(&self) -> Contents {
        let shares = self.shares.iter();
        Contents(
            shares
                .map(|&(manager, share)| (manager.clone(), share))
                .collect(),
        )
    }
}

/// The namespace whose rules apply to a member. For a Namespace, that is itself.
fn home<'a>(entry: &'a MemberEntry<'_>) -> &'a str {
    if entry.kind == NAMESPACE.kind && entry.group == NAMESPACE.group {
        &entry.name
    } else {
        &entry.namespace
    }
}

impl Evaluation<'_> {
    /// Argo CD's API server deletes an Application in two writes, and the first adds the finalizer that makes the
    /// delete cascade. If only the second were denied, the finalizer would stay.
    pub(super) fn begins_cascading_delete(&self) -> Option<RuleMatch> {
        let edit = self.edit;
        let is_first_write = self.object.is(APPLICATION)
            && gitops::is_argo_api_server(&edit.request.user_info.username)
            && !edit.changes.is_empty()
            && edit
                .changes
                .all(|change| change.path.starts_with(&["metadata", "finalizers"]));
        if is_first_write {
            self.deletes_guarded_objects(edit.new)
        } else {
            None
        }
    }

    /// `helm uninstall` first marks the release's record. If only its deletes were denied, that mark would stay, and Flux would
    /// find no deployed release.
    pub(super) fn begins_an_uninstall(&self) -> Option<RuleMatch> {
        let release = helm::release_being_uninstalled(self.edit.old, self.edit.new)
            .filter(|_| self.object.is(SECRET))?;
        let is_its_manager = |manager: &&Manager| {
            manager.list.is_local()
                && manager
                    .profile
                    .helm_release
                    .as_deref()
                    .is_some_and(|(namespace, name)| {
                        *namespace == self.object.namespace && *name == release
                    })
        };
        let manager = self.evaluator.cache.index.managers().find(is_its_manager)?;
        self.deletes(&Root::Manager(manager, Cascade::Deletes))
    }

    /// `stored` is the object as it will be when it is deleted.
    pub(super) fn deletes_guarded_objects(&self, stored: Node<'_>) -> Option<RuleMatch> {
        if self.object.is(NAMESPACE) {
            return self.deletes(&Root::Area(Area::Namespace(&self.object.name)));
        }
        if self.object.is(CRD) {
            return self.deletes(&Root::Area(Area::Kind {
                group: &stored.at("spec.group").text(),
                kind: &stored.at("spec.names.kind").text(),
            }));
        }
        let kind = gitops::kind_of(&self.object)?;
        // The profile is read from the request, because the cache may not have the latest finalizers.
        let (_, profile) = kind.read(stored, self.evaluator.settings);
        let orphans_generated =
            kind.generates().is_some() && self.edit.request.orphans_dependents();
        if profile.cascade == Cascade::Orphans || orphans_generated {
            return None;
        }
        let manager = self.evaluator.cache.index.get(&self.object)?;
        self.deletes(&Root::Manager(manager, profile.cascade))
    }

    fn deletes(&self, root: &Root<'_>) -> Option<RuleMatch> {
        let nothing = BTreeSet::new();
        let mut reach = Reach::of(self.evaluator, &self.budget, root, &nothing);
        let marks = self.read_marks(root, &reach);
        if !marks.kept.is_empty() {
            reach = Reach::of(self.evaluator, &self.budget, root, &marks.kept);
        }
        let tally = Tally::of(self.evaluator, &self.object, &reach);
        let is_partial = self.budget.is_spent();
        if tally.shares.is_empty() && !is_partial {
            return None;
        }
        let mode = if is_partial {
            self.evaluator.policy.strictest_mode()
        } else if self.is_listed() {
            // Laxer contents must not open a way to delete an object that is itself guarded more strictly.
            tally.strictest.max(self.mode(None))
        } else {
            tally.strictest
        };
        Some(RuleMatch {
            manager: match tally.shares[..] {
                [(only, _)] if !is_partial => Some(only.clone()),
                _ => None,
            },
            mode: Some(mode),
            contents: Some(tally.contents()),
            may_keep_contents: marks.are_some_unread || !tally.is_exact(),
            reaches_beyond: tally.reaches_beyond || is_partial,
            ..RuleMatch::of(Reason::ContainsManaged)
        })
    }

    fn read_marks(&self, root: &Root<'_>, reach: &Reach<'_>) -> Marks {
        let by_cascade: Vec<_> = reach
            .members()
            .filter(|(_, entry)| !root.holds(entry))
            .take(MAX_MEMBER_LOOKUPS + 1)
            .collect();
        let mut marks = Marks::default();
        if by_cascade.len() > MAX_MEMBER_LOOKUPS {
            marks.are_some_unread = true;
            return marks;
        }
        for (manager, entry) in by_cascade {
            let member = object_of(&entry);
            let Found::Object(found) = self.evaluator.lookups.object(&member, "") else {
                marks.are_some_unread = true;
                continue;
            };
            let metadata = found.root().get("metadata");
            if gitops::kind_of(&manager.reference)
                .is_some_and(|kind| kind.keeps_on_delete(&member, metadata))
            {
                marks.kept.insert(member);
            }
        }
        marks
    }
}

#[cfg(test)]
mod tests;
