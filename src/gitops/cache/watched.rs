//! The kinds that handsoff watches, and the digest that it keeps of each object in place of the object itself.

use std::sync::Arc;

use crate::api::unlock::{CLUSTER_UNLOCK, UNLOCK, Unlock};
use crate::gitops::ownership::{ListState, Unreadable};
use crate::gitops::{self, Fact, FactKind, Manager, ManagerKind, Settings};
use crate::k8s::json::Node;
use crate::k8s::object::{Kind, NAMESPACE, ObjectRef};
use crate::k8s::selector::labels_of;

/// A kind of object that the cache keeps digests of.
#[derive(Clone, Copy)]
pub(crate) enum WatchedKind {
    Managers(&'static dyn ManagerKind),
    Facts(FactKind),
    Unlocks(Kind),
}

/// The parts of a watched object that decisions need.
pub(crate) enum Digest {
    Manager(Arc<Manager>),
    Fact(ObjectRef, Fact),
    Unlock(Box<Unlock>),
    /// A hub's manager that applies to some other cluster. Nothing is kept of it.
    NotOurs(ObjectRef),
}

const NAMESPACES: FactKind = FactKind {
    kind: NAMESPACE,
    name: None,
    read: |object| Fact::Labels(labels_of(object.at("metadata.labels"))),
};

impl WatchedKind {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let facts = gitops::FACT_KINDS.iter().copied().chain([NAMESPACES]);
        gitops::KINDS
            .iter()
            .copied()
            .map(Self::Managers)
            .chain(facts.map(Self::Facts))
            .chain([UNLOCK, CLUSTER_UNLOCK].map(Self::Unlocks))
    }

    /// The kinds that are watched on a hub.
    pub(crate) fn of_hub() -> impl Iterator<Item = Self> {
        let managers = gitops::KINDS
            .iter()
            .copied()
            .filter(|kind| kind.reaches_other_clusters());
        managers
            .map(Self::Managers)
            .chain(gitops::FACT_KINDS.iter().copied().map(Self::Facts))
    }

    /// The kinds that are watched on `hub`, or on this cluster if `hub` is empty.
    pub(crate) fn of_cluster(hub: &str) -> Vec<Self> {
        if hub.is_empty() {
            Self::all().collect()
        } else {
            Self::of_hub().collect()
        }
    }

    pub(crate) fn of(object: &ObjectRef) -> Option<Self> {
        Self::all().find(|watched| {
            object.is(watched.kind()) && watched.only_name().is_none_or(|name| name == object.name)
        })
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Managers(kind) => kind.kind(),
            Self::Facts(facts) => facts.kind,
            Self::Unlocks(kind) => kind,
        }
    }

    /// The name of the objects that matter, if the others of this kind do not.
    pub(crate) fn only_name(self) -> Option<&'static str> {
        match self {
            Self::Managers(_) | Self::Unlocks(_) => None,
            Self::Facts(facts) => facts.name,
        }
    }

    /// Whether a role may leave the kind out. It only lets a message name a repository.
    pub(crate) fn is_optional(self) -> bool {
        [
            gitops::EXTERNAL_ARTIFACTS.kind,
            gitops::ARTIFACT_GENERATORS.kind,
        ]
        .contains(&self.kind())
    }

    pub(crate) fn reference(self, object: Node<'_>, settings: &Settings) -> ObjectRef {
        let reference = self.kind().named(
            &object.at("metadata.namespace").text(),
            &object.at("metadata.name").text(),
        );
        ObjectRef {
            hub: settings.hub_name().into(),
            ..reference
        }
    }

    pub(crate) fn digest(self, object: Node<'_>, settings: &Settings) -> Digest {
        match self {
            Self::Managers(kind) => {
                let manager = gitops::read_manager(kind, object, settings);
                let is_elsewhere = matches!(
                    manager.list.state,
                    ListState::Remote | ListState::Unreadable(Unreadable::NoDestination)
                );
                if settings.hub.is_some() && is_elsewhere {
                    Digest::NotOurs(manager.reference)
                } else {
                    Digest::Manager(Arc::new(manager))
                }
            }
            Self::Facts(facts) => {
                Digest::Fact(self.reference(object, settings), (facts.read)(object))
            }
            Self::Unlocks(_) => Digest::Unlock(Box::new(Unlock::read(object))),
        }
    }
}
