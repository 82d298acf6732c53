//! Finds the managers that have to do with a namespace or a kind, so that a delete need not read every list.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use super::members::MemberList;
use crate::k8s::object::ObjectRef;

/// A part of the cluster that one delete can take with it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Area<'a> {
    Namespace(&'a str),
    Kind { group: &'a str, kind: &'a str },
}

/// Pairs of an area's hash and the slot of a manager that lies in the area or lists something in it. A collision only
/// adds a manager that has nothing there.
#[derive(Debug, Default)]
pub(super) struct Areas {
    pairs: BTreeSet<(u32, u32)>,
    hasher: RandomState,
}

impl Areas {
    pub(super) fn add(&mut self, manager: &ObjectRef, list: &MemberList, slot: u32) {
        for area in areas_of(manager, list) {
            self.pairs.insert((self.hash(area), slot));
        }
    }

    pub(super) fn remove(&mut self, manager: &ObjectRef, list: &MemberList, slot: u32) {
        for area in areas_of(manager, list) {
            self.pairs.remove(&(self.hash(area), slot));
        }
    }

    pub(super) fn slots(&self, area: Area<'_>) -> impl Iterator<Item = u32> + use<'_> {
        let hash = self.hash(area);
        let pairs = self.pairs.range((hash, 0)..=(hash, u32::MAX));
        pairs.map(|&(_, slot)| slot)
    }

    #[expect(
        clippy::cast_possible_truncation,
        reason = "the hash is cut to save memory"
    )]
    fn hash(&self, area: Area<'_>) -> u32 {
        self.hasher.hash_one(area) as u32
    }
}

/// An area may come more than once.
fn areas_of<'a>(own: &'a ObjectRef, list: &'a MemberList) -> impl Iterator<Item = Area<'a>> {
    let places = list.places();
    places
        .chain([[&*own.group, &*own.kind, &*own.namespace]])
        .flat_map(|[group, kind, namespace]| {
            [Area::Kind { group, kind }, Area::Namespace(namespace)]
        })
        .chain([Area::Namespace(&list.default_namespace)])
}
