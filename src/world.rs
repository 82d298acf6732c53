//! All that is known of a cluster without asking it, and the questions that are left to ask.

use std::collections::HashMap;
use std::sync::Arc;

use crate::gitops::{self, Fact, FactKind, Identity, Ignores, Manager, ManagerKind, Profile, Project, Settings};
use crate::json::{Document, Node};
use crate::ownership::{self, Access, Answer, Index, OwnerState, Subject, Viewer};
use crate::resource::catalog::{Catalog, Scope};
use crate::resource::selector::{Labels, labels_of};
use crate::resource::{Kind, NAMESPACE, ObjectRef, OwnerReference};

/// A kind of object that the world keeps digests of.
#[derive(Clone, Copy)]
pub enum Feed {
    Managers(&'static dyn ManagerKind),
    Facts(FactKind),
}

pub enum Digest {
    Manager(Box<Manager>),
    Fact(ObjectRef, Fact),
}

const NAMESPACES: FactKind =
    FactKind { kind: NAMESPACE, name: None, read: |object| Fact::Labels(labels_of(object.at("metadata.labels"))) };

impl Feed {
    pub fn all() -> impl Iterator<Item = Self> {
        let facts = gitops::FACT_KINDS.iter().copied().chain([NAMESPACES]);
        gitops::KINDS.iter().copied().map(Self::Managers).chain(facts.map(Self::Facts))
    }

    pub fn of(object: &ObjectRef) -> Option<Self> {
        Self::all().find(|feed| object.is(feed.kind()) && feed.only_name().is_none_or(|name| name == object.name))
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Managers(kind) => kind.kind(),
            Self::Facts(facts) => facts.kind,
        }
    }

    pub fn only_name(self) -> Option<&'static str> {
        match self {
            Self::Managers(_) => None,
            Self::Facts(facts) => facts.name,
        }
    }

    pub fn reference(self, object: Node<'_>) -> ObjectRef {
        self.kind().named(&object.at("metadata.namespace").text(), &object.at("metadata.name").text())
    }

    pub fn digest(self, object: Node<'_>, settings: &Settings) -> Digest {
        match self {
            Self::Managers(kind) => Digest::Manager(Box::new(gitops::read_manager(kind, object, settings))),
            Self::Facts(facts) => Digest::Fact(self.reference(object), (facts.read)(object)),
        }
    }
}

/// The result of reading one object's metadata.
#[derive(Debug, Clone)]
pub enum Found {
    Object(Arc<Document<'static>>),
    Absent,
    Forbidden,
    /// Not asked yet, too slow, or failed.
    Unknown,
}

/// What only the API server can say. The core asks and carries on with whatever it gets; the shell notes the questions
/// that it could not answer from memory, fetches them, and runs the core again.
pub trait Lookups {
    /// `version` is a UID or resourceVersion: an answer that was remembered under another one is not used.
    fn object(&self, object: &ObjectRef, version: &str) -> Found;

    /// Whether the caller may read `object`.
    fn access(&self, object: &ObjectRef) -> Access;
}

#[derive(Debug, Default)]
pub struct World {
    pub index: Index<Profile>,
    pub catalog: Arc<Catalog>,
    facts: HashMap<ObjectRef, Fact>,
}

impl World {
    pub fn upsert(&mut self, digest: Digest) {
        match digest {
            Digest::Manager(manager) => self.index.upsert(*manager),
            Digest::Fact(reference, fact) => drop(self.facts.insert(reference, fact)),
        }
    }

    pub fn remove(&mut self, object: &ObjectRef) {
        self.index.remove(object);
        self.facts.remove(object);
    }

    pub fn relist(&mut self, kind: Kind, digests: Vec<Digest>) {
        self.facts.retain(|reference, _| !reference.is(kind));
        let mut managers = Vec::new();
        for digest in digests {
            match digest {
                Digest::Manager(manager) => managers.push(*manager),
                fact @ Digest::Fact(..) => self.upsert(fact),
            }
        }
        self.index.relist(kind, managers);
    }

    pub fn fact(&self, object: &ObjectRef) -> Option<&Fact> {
        self.facts.get(object)
    }

    pub fn namespace_labels(&self, name: &str) -> Option<&Labels> {
        if let Fact::Labels(labels) = self.fact(&NAMESPACE.named("", name))? { Some(labels) } else { None }
    }

    pub fn project(&self, manager: &Manager) -> Option<&Project> {
        if let Fact::Project(project) = self.fact(manager.profile.project.as_ref()?)? { Some(project) } else { None }
    }

    /// The manager's own ignore rules, and those that its installation adds.
    pub fn ignores<'a>(&'a self, manager: &'a Manager) -> impl Iterator<Item = &'a Ignores> {
        let shared = match manager.profile.shared_ignores.as_ref().and_then(|reference| self.fact(reference)) {
            Some(Fact::Ignores(shared)) => Some(shared),
            _ => None,
        };
        std::iter::once(&manager.profile.ignores).chain(shared)
    }

    /// Every ignore rule that could not be understood, with the object that holds it.
    pub fn unsupported_rules(&self) -> impl Iterator<Item = (&ObjectRef, &str)> {
        let shared = self
            .facts
            .iter()
            .filter_map(|(owner, fact)| if let Fact::Ignores(ignores) = fact { Some((owner, ignores)) } else { None });
        let all = shared.chain(self.index.managers().map(|manager| (&manager.reference, &manager.profile.ignores)));
        all.flat_map(|(owner, ignores)| ignores.unsupported.iter().map(move |rule| (owner, rule.as_str())))
    }

    /// Whether `manager` writes its members as `account`, a namespace and a name.
    pub fn impersonates(&self, manager: &Manager, account: (&str, &str), flux_default: &str) -> bool {
        let home = manager.reference.namespace.as_str();
        match &manager.profile.identity {
            Identity::Controller => false,
            Identity::ServiceAccount(name) => account == (home, if name.is_empty() { flux_default } else { name }),
            Identity::ByDestination { server, namespace } => {
                self.project(manager).and_then(|project| project.account(server, namespace, home)) == Some(account)
            }
        }
    }

    pub fn answer(&self, subject: &Subject, settings: &Settings, lookups: &dyn Lookups, viewer: Viewer<'_>) -> Answer {
        ownership::answer(&self.index, subject, viewer, |child, owner| {
            let reference = self.locate_owner(child, owner)?;
            match lookups.object(&reference, &owner.uid) {
                Found::Object(object) => Ok(gitops::subject(reference, object.root().get("metadata"), settings)),
                Found::Absent => Err(OwnerState::Gone),
                Found::Forbidden => Err(OwnerState::Withheld),
                Found::Unknown => Err(OwnerState::Unknown),
            }
        })
    }

    /// An owner reference gives no namespace: it is the child's, unless the owner's kind is cluster-scoped.
    fn locate_owner(&self, child: &ObjectRef, owner: &OwnerReference) -> Result<ObjectRef, OwnerState> {
        match self.catalog.find(owner.group(), &owner.kind) {
            None if self.catalog.kinds.is_empty() || self.catalog.is_partial(owner.group()) => Err(OwnerState::Unknown),
            Some(api) if api.scope == Scope::Cluster || !child.namespace.is_empty() => {
                Ok(ObjectRef::new(&api.group, &api.kind, api.scoped(&child.namespace), &owner.name))
            }
            _ => Err(OwnerState::Unresolvable),
        }
    }
}
