//! Finds the managers that list an object, in constant time.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;
use serde::Serialize;

use super::areas::{Area, Areas};
use super::members::{ListState, MemberEntry, MemberKey, MemberList, Role, Spelling};
use crate::k8s::object::{Kind, ObjectRef};

/// The digest of one manager. `profile` is whatever else its reader wants to keep.
#[derive(Debug, Clone, PartialEq)]
pub struct Manager<P> {
    pub reference: ObjectRef,
    pub list: MemberList,
    pub profile: P,
    pub lineage: Lineage,
}

/// Links a manager to the one that generated it, as an ApplicationSet generates Applications. A generator has no member
/// list: its members are known by their controller reference.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lineage {
    /// The manager's own UID if it is a generator, and otherwise empty.
    pub uid: Box<str>,
    /// The manager that generated this one, and the UID that the owner reference gives for it.
    pub generator: Option<Box<(ObjectRef, String)>>,
}

/// Managers of one kind that could not be read. An empty `namespace` means all namespaces.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Gap {
    pub group: &'static str,
    pub kind: &'static str,
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub hub: String,
    pub reason: GapReason,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum GapReason {
    NotSynced,
    Forbidden,
    WatchBroken,
    DiscoveryPartial,
    /// The hub is paused.
    Paused,
    /// A dump has claims of this kind of manager, and not one such manager.
    NotInDump,
}

impl Gap {
    pub(super) fn covers(&self, manager: &ObjectRef) -> bool {
        manager.is(Kind {
            group: self.group,
            kind: self.kind,
        }) && (self.namespace.is_empty() || self.namespace == manager.namespace)
    }
}

/// One entry of one list. The key itself lives in the list, so a posting costs twelve bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Posting {
    hash: u32,
    slot: u32,
    position: u32,
}

/// A manager whose list has an entry for the object in question.
#[derive(Debug)]
pub(super) struct Hit<'a, P> {
    pub manager: &'a Manager<P>,
    /// `None` when the entry fits but has no namespace and the list has no default for it.
    pub role: Option<Role>,
}

#[derive(Debug)]
pub struct Index<P> {
    slots: Vec<Option<Arc<Manager<P>>>>,
    free_slots: Vec<u32>,
    /// The slot of each manager, by [`name_key`].
    by_name: BTreeMap<Box<str>, u32>,
    postings: HashTable<Posting>,
    /// For the hash of each kind, the namespaces that its entries give, with the number of entries for each. A
    /// cluster-scoped object is looked up under all of them, because managers leave stray namespaces on such entries.
    namespaces: HashMap<u64, HashMap<Box<str>, u32>>,
    areas: Areas,
    hasher: RandomState,
    doubtful: usize,
    /// The key is the hub and the kind.
    gaps: BTreeMap<(String, Kind), Gap>,
    /// Pairs of a generator and the slot of a manager that refers to it.
    generated: BTreeSet<(ObjectRef, u32)>,
    /// Managers that were fetched individually. A gap in their kind does not put them in doubt.
    confirmed: HashSet<ObjectRef>,
}

impl<P> Default for Index<P> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            free_slots: Vec::new(),
            by_name: BTreeMap::new(),
            postings: HashTable::new(),
            namespaces: HashMap::new(),
            areas: Areas::default(),
            hasher: RandomState::new(),
            doubtful: 0,
            gaps: BTreeMap::new(),
            generated: BTreeSet::new(),
            confirmed: HashSet::new(),
        }
    }
}

/// The table uses both the low and the high bits of a hash, so a 32-bit hash is repeated to fill both.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// The name comes first, so that a claim that gives no namespace can be looked up as a range.
fn name_key(manager: &ObjectRef) -> Box<str> {
    let ObjectRef {
        group,
        kind,
        namespace,
        name,
        hub,
    } = manager;
    [name.as_str(), group, kind, namespace, hub]
        .join("\0")
        .into()
}

/// Whether the list might hold an object that it does not name.
pub(super) fn is_doubtful(list: &MemberList) -> bool {
    matches!(list.state, ListState::Partial | ListState::Unreadable(_))
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "hashes are cut on purpose; counts stay far below 2^32"
)]
impl<P> Index<P> {
    pub fn upsert(&mut self, manager: impl Into<Arc<Manager<P>>>) {
        let manager = manager.into();
        let slot = *self
            .by_name
            .entry(name_key(&manager.reference))
            .or_insert_with(|| {
                self.free_slots.pop().unwrap_or_else(|| {
                    self.slots.push(None);
                    self.slots.len() as u32 - 1
                })
            });
        self.fill(slot, Some(manager));
    }

    pub fn remove(&mut self, reference: &ObjectRef) {
        if let Some(slot) = self.by_name.remove(&name_key(reference)) {
            self.fill(slot, None);
            self.free_slots.push(slot);
        }
    }

    /// Makes `managers` the only ones of their kind on `hub`, which is empty for this cluster.
    pub fn relist(&mut self, kind: Kind, hub: &str, managers: Vec<Arc<Manager<P>>>) {
        let present: BTreeSet<_> = managers.iter().map(|manager| &manager.reference).collect();
        let references = self.managers().map(|manager| &manager.reference);
        let gone: Vec<_> = references
            .filter(|known| known.is(kind) && known.hub == hub && !present.contains(known))
            .cloned()
            .collect();
        for reference in &gone {
            self.remove(reference);
        }
        for manager in managers {
            self.upsert(manager);
        }
    }

    /// Replaces the manager in `slot`, and updates everything that is derived from it.
    fn fill(&mut self, slot: u32, new: Option<Arc<Manager<P>>>) {
        let old = self.slots[slot as usize].take();
        // Most updates are status churn that leaves the entries as they were.
        let has_same_keys = match (&old, &new) {
            (Some(old), Some(new)) => Arc::ptr_eq(old, new) || old.list.has_same_keys(&new.list),
            _ => false,
        };
        if let Some(old) = &old {
            self.doubtful -= usize::from(is_doubtful(&old.list));
            if !has_same_keys {
                self.areas.remove(&old.reference, &old.list, slot);
                for position in 0..old.list.len() {
                    self.unpost(old.list.key(position), slot, position);
                }
            }
            if let Some((generator, _)) = old.lineage.generator.as_deref() {
                self.generated.remove(&(generator.clone(), slot));
            }
        }
        if let Some(new) = &new {
            self.doubtful += usize::from(is_doubtful(&new.list));
            if !has_same_keys {
                self.areas.add(&new.reference, &new.list, slot);
                for position in 0..new.list.len() {
                    self.post(new.list.key(position), slot, position);
                }
            }
            if let Some((generator, _)) = new.lineage.generator.as_deref() {
                self.generated.insert((generator.clone(), slot));
            }
        }
        self.slots[slot as usize] = new;
    }

    fn posting(&self, key: MemberKey<'_>, slot: u32, position: usize) -> Posting {
        Posting {
            hash: self.hasher.hash_one(key) as u32,
            slot,
            position: position as u32,
        }
    }

    fn post(&mut self, key: MemberKey<'_>, slot: u32, position: usize) {
        let [group, kind, namespace, _] = key;
        let posting = self.posting(key, slot, position);
        self.postings
            .insert_unique(widen(posting.hash), posting, |posting| widen(posting.hash));
        let uses = self
            .namespaces
            .entry(self.hasher.hash_one([group, kind]))
            .or_default();
        *uses.entry(namespace.into()).or_default() += 1;
    }

    fn unpost(&mut self, key: MemberKey<'_>, slot: u32, position: usize) {
        let [group, kind, namespace, _] = key;
        let posting = self.posting(key, slot, position);
        if let Ok(entry) = self
            .postings
            .find_entry(widen(posting.hash), |other| *other == posting)
        {
            entry.remove();
        }
        let kind_hash = self.hasher.hash_one([group, kind]);
        let Some(uses) = self.namespaces.get_mut(&kind_hash) else {
            return;
        };
        match uses.get_mut(namespace) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                uses.remove(namespace);
            }
        }
        if uses.is_empty() {
            self.namespaces.remove(&kind_hash);
        }
    }

    fn lookup<'a>(&'a self, key: MemberKey<'_>, mut found: impl FnMut(&'a Manager<P>, Role)) {
        let hash = self.hasher.hash_one(key) as u32;
        for posting in self
            .postings
            .iter_hash(widen(hash))
            .filter(|posting| posting.hash == hash)
        {
            if let Some(manager) = &self.slots[posting.slot as usize]
                && manager.list.key(posting.position as usize) == key
            {
                found(manager, manager.list.role(posting.position as usize));
            }
        }
    }

    /// Every manager, local or remote, that lists `object`. The result is sorted, and has each manager once.
    pub(super) fn hits(&self, object: &ObjectRef) -> Vec<Hit<'_, P>> {
        let mut hits = Vec::new();
        // Lists name only objects of this cluster.
        if !object.hub.is_empty() {
            return hits;
        }
        if !self.generated.is_empty()
            && let Some(generated) = self.get(object)
            && let Some(manager) = self.generator_of(generated)
        {
            hits.push(Hit {
                manager,
                role: Some(Role::InGit),
            });
        }
        let escaped_name = Spelling::escaped_name(object);
        let escaped_name = escaped_name.as_deref();
        if object.namespace.is_empty() {
            let kind_hash = self.hasher.hash_one([object.group.as_str(), &object.kind]);
            let used = self.namespaces.get(&kind_hash);
            for stray in used.into_iter().flat_map(HashMap::keys) {
                self.add_hits(object, escaped_name, stray, &mut hits);
            }
        } else {
            self.add_hits(object, escaped_name, &object.namespace, &mut hits);
            self.add_hits(object, escaped_name, "", &mut hits);
        }
        // Of several hits on one manager, the first is kept, so those without a role go last.
        hits.sort_by_key(|hit| (&hit.manager.reference, hit.role.map_or(u8::MAX, Role::rank)));
        hits.dedup_by_key(|hit| &hit.manager.reference);
        hits
    }

    /// Adds a hit for each entry that gives `entry_namespace` and may mean `object`.
    fn add_hits<'a>(
        &'a self,
        object: &ObjectRef,
        escaped_name: Option<&str>,
        entry_namespace: &str,
        hits: &mut Vec<Hit<'a, P>>,
    ) {
        let ObjectRef {
            group,
            kind,
            namespace,
            name,
            ..
        } = object;
        let needs_default_namespace = !namespace.is_empty() && entry_namespace.is_empty();
        for spelled in std::iter::once(name.as_str()).chain(escaped_name) {
            self.lookup([group, kind, entry_namespace, spelled], |manager, role| {
                let list = &manager.list;
                if spelled != name && list.spelling != Spelling::EscapedColons {
                    return;
                }
                if !needs_default_namespace || *list.default_namespace == **namespace {
                    hits.push(Hit {
                        manager,
                        role: Some(role),
                    });
                } else if list.default_namespace.is_empty() {
                    hits.push(Hit {
                        manager,
                        role: None,
                    });
                }
            });
        }
    }

    fn generator_of(&self, manager: &Manager<P>) -> Option<&Manager<P>> {
        let (reference, uid) = manager.lineage.generator.as_deref()?;
        // A dump may have had its UIDs stripped.
        self.get(reference)
            .filter(|found| *found.lineage.uid == *uid || found.lineage.uid.is_empty())
    }

    /// The entries of the manager's list, followed by the managers that it generated.
    pub fn members<'a>(&'a self, manager: &'a Manager<P>) -> impl Iterator<Item = MemberEntry<'a>> {
        let links = self
            .generated
            .range((manager.reference.clone(), 0)..=(manager.reference.clone(), u32::MAX));
        let generated = links.filter_map(|(_, slot)| self.slots[*slot as usize].as_deref());
        let entries = generated
            .filter(|generated| self.generator_of(generated).is_some())
            .map(|generated| {
                let ObjectRef {
                    group,
                    kind,
                    namespace,
                    name,
                    ..
                } = &generated.reference;
                MemberEntry {
                    group: group.into(),
                    kind: kind.into(),
                    namespace: namespace.into(),
                    name: name.into(),
                    role: Role::InGit,
                }
            });
        manager.list.entries().chain(entries)
    }

    /// The local managers that list `object`, sorted, each with the role that the object has in its list.
    pub fn recorders(&self, object: &ObjectRef) -> impl Iterator<Item = (&Manager<P>, Role)> {
        let local = self
            .hits(object)
            .into_iter()
            .filter(|hit| hit.manager.list.is_local());
        local.filter_map(|hit| Some((hit.manager, hit.role?)))
    }

    pub fn get(&self, reference: &ObjectRef) -> Option<&Manager<P>> {
        self.shared(reference).map(Arc::as_ref)
    }

    /// Like [`Self::get`], for a caller that wants to keep the manager without copying it.
    pub fn shared(&self, reference: &ObjectRef) -> Option<&Arc<Manager<P>>> {
        self.slots[*self.by_name.get(&name_key(reference))? as usize].as_ref()
    }

    /// The manager that `claimed` names, here or on a hub. One that deploys to this cluster is preferred.
    pub fn claimed(&self, claimed: &ObjectRef) -> Option<&Manager<P>> {
        let exact = self
            .named(claimed)
            .filter(|manager| manager.reference.namespace == claimed.namespace);
        exact.min_by_key(|manager| !manager.list.is_local())
    }

    /// The managers that `claimed` names, here or on a hub. If it has no namespace, those in any namespace match.
    pub fn named(&self, claimed: &ObjectRef) -> impl Iterator<Item = &Manager<P>> {
        let candidates = self.by_name.range(name_key(claimed)..);
        let candidates = candidates.filter_map(|(_, &slot)| self.slots[slot as usize].as_deref());
        candidates.take_while(|manager| super::claim::names(claimed, &manager.reference))
    }

    pub fn managers(&self) -> impl Iterator<Item = &Manager<P>> {
        self.slots.iter().filter_map(Option::as_deref)
    }

    /// Every manager that lies in `area` or has a member there, and perhaps some others. One may come twice.
    pub(crate) fn managers_around(
        &self,
        area: Area<'_>,
    ) -> impl Iterator<Item = &Manager<P>> + use<'_, P> {
        let slots = self.areas.slots(area);
        slots
            .filter_map(|slot| self.slots[slot as usize].as_deref())
            .flat_map(|manager| std::iter::once(manager).chain(self.generator_of(manager)))
    }

    pub fn member_count(&self) -> usize {
        self.postings.len()
    }

    /// How many local lists might hold an object that they do not name.
    pub(super) fn doubtful(&self) -> usize {
        self.doubtful
    }

    pub fn set_gap(&mut self, kind: Kind, hub: &str, reason: Option<GapReason>) {
        let key = (hub.to_owned(), kind);
        if let Some(reason) = reason {
            let gap = Gap {
                group: kind.group,
                kind: kind.kind,
                namespace: String::new(),
                hub: hub.into(),
                reason,
            };
            self.gaps.insert(key, gap);
        } else {
            self.gaps.remove(&key);
        }
    }

    pub fn gaps(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.values()
    }

    /// Notes that `manager` was fetched individually, so the index is right about it even if its kind has a gap.
    pub fn confirm(&mut self, manager: ObjectRef) {
        self.confirmed.insert(manager);
    }

    /// Whether what the index holds about `manager`, or its absence, can be relied on.
    pub(super) fn covers(&self, manager: &ObjectRef) -> bool {
        // Fetching a manager from this cluster says nothing about a gap on a hub.
        self.gaps()
            .filter(|gap| gap.covers(manager))
            .all(|gap| gap.hub.is_empty() && self.confirmed.contains(manager))
    }
}
