//! Everything that handsoff knows about a cluster without asking the API server.

mod copies;
pub(crate) mod dump;
mod lookups;
mod watched;

pub(crate) use self::lookups::{Found, Lookups};
pub(crate) use self::watched::{Digest, WatchedKind};
use super::ownership::Role;
use super::ownership::{self, Answer, GapReason, Index, OwnerState, Subject, Viewer};
use super::pause::mark::{Mark, Purpose};
use super::{CreatedNamespace, Fact, Identity, Ignores, Manager, Profile, Project, Settings};
use crate::api::unlock::Unlock;
use crate::gitops;
use crate::k8s::api_resources::Catalog;
use crate::k8s::api_resources::Scope;
use crate::k8s::object::{Kind, NAMESPACE, ObjectRef, OwnerReference};
use crate::k8s::selector::Labels;
use std::collections::HashMap;
use std::sync::Arc;

/// The digests of all watched objects, and the kinds that the cluster serves.
#[derive(Debug, Default)]
pub(crate) struct Cache {
    pub index: Index<Profile>,
    pub catalog: Arc<Catalog>,
    facts: HashMap<ObjectRef, Fact>,
    unlocks: HashMap<ObjectRef, Unlock>,
}

impl Cache {
    pub(crate) fn upsert(&mut self, digest: Digest) {
        match digest {
            Digest::Manager(manager) => self.index.upsert(manager),
            Digest::Fact(reference, fact) => {
                self.facts.insert(reference, fact);
            }
            Digest::Unlock(unlock) => {
                self.unlocks.insert(unlock.reference.clone(), *unlock);
            }
            Digest::NotOurs(reference) => self.index.remove(&reference),
        }
    }

    pub(crate) fn remove(&mut self, object: &ObjectRef) {
        self.index.remove(object);
        self.facts.remove(object);
        self.unlocks.remove(object);
    }

    /// Replaces everything of `kind` on `hub` with `digests`. An empty `hub` means this cluster.
    pub(crate) fn relist(&mut self, kind: Kind, hub: &str, digests: Vec<Digest>) {
        self.facts
            .retain(|reference, _| !reference.is(kind) || reference.hub != hub);
        self.unlocks.retain(|reference, _| !reference.is(kind));
        let mut managers = Vec::new();
        for digest in digests {
            match digest {
                Digest::Manager(manager) => managers.push(manager),
                other => self.upsert(other),
            }
        }
        self.index.relist(kind, hub, managers);
    }

    /// If the cache already holds an equal manager, points `digest` at that one. A relist keeps its digests until it
    /// ends, and would otherwise hold every manager in memory twice.
    pub(crate) fn share_with(&self, digest: &mut Digest) {
        if let Digest::Manager(new) = digest
            && let Some(known) = self.index.shared(&new.reference)
            && known == new
        {
            *new = Arc::clone(known);
        }
    }

    /// Notes why `watched` cannot be read or, with `None`, that it can. Only kinds of manager are noted, because no
    /// other kind puts ownership in doubt.
    pub(crate) fn set_gap(&mut self, watched: WatchedKind, hub: &str, reason: Option<GapReason>) {
        if let WatchedKind::Managers(kind) = watched {
            self.index.set_gap(kind.kind(), hub, reason);
        }
    }

    pub(crate) fn set_hub_gaps(&mut self, hub: &str, reason: GapReason) {
        for watched in WatchedKind::of_hub() {
            self.set_gap(watched, hub, Some(reason));
        }
    }

    pub(crate) fn forget_hub(&mut self, hub: &str) {
        for watched in WatchedKind::of_hub() {
            self.relist(watched.kind(), hub, Vec::new());
            self.set_gap(watched, hub, None);
        }
    }

    pub(crate) fn unlocks(&self) -> impl Iterator<Item = &Unlock> {
        self.unlocks.values()
    }

    /// Who manages `manager`, who manages that one, and so on, as long as there is exactly one.
    pub(crate) fn managers_above(&self, manager: &ObjectRef) -> Vec<ObjectRef> {
        const MAX_LEVELS: usize = 8;
        let mut chain = vec![manager.clone()];
        while chain.len() <= MAX_LEVELS
            && let Some(last) = chain.last()
        {
            let above: Vec<_> = self
                .index
                .recorders(last)
                .map(|(above, _)| &above.reference)
                .collect();
            match above[..] {
                [above] if !chain.contains(above) => chain.push(above.clone()),
                _ => break,
            }
        }
        chain.split_off(1)
    }

    pub(crate) fn fact(&self, object: &ObjectRef) -> Option<&Fact> {
        self.facts.get(object)
    }

    /// The source and folder that hold the files of a Flux source. That is the source itself, unless it is an
    /// `ExternalArtifact` that mirrors a folder of another.
    pub(crate) fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String) {
        let mirrored = || {
            let Fact::Artifact(artifact) = self.fact(source)? else {
                return None;
            };
            let name = artifact.generator.as_deref()?;
            match self.fact(
                &gitops::ARTIFACT_GENERATORS
                    .kind
                    .named(&source.namespace, name),
            )? {
                Fact::Generator(generator) => generator.mirrored(&source.name, artifact),
                _ => None,
            }
        };
        let (origin, folder) = mirrored().unwrap_or((source, String::new()));
        (origin.clone(), folder)
    }

    pub(crate) fn facts(&self) -> impl Iterator<Item = (&ObjectRef, &Fact)> {
        self.facts.iter()
    }

    pub(crate) fn namespace_labels(&self, name: &str) -> Option<&Labels> {
        if let Fact::Labels(labels) = self.fact(&NAMESPACE.named("", name))? {
            Some(labels)
        } else {
            None
        }
    }

    pub(crate) fn project(&self, manager: &Manager) -> Option<&Project> {
        if let Fact::Project(project) = self.fact(manager.profile.project.as_ref()?)? {
            Some(project)
        } else {
            None
        }
    }

    /// The objects in a manager's list, each in the namespace that it is stored in.
    pub(crate) fn members_of<'a>(
        &'a self,
        manager: &'a Manager,
    ) -> impl Iterator<Item = (ObjectRef, Role)> {
        self.index.members(manager).map(|entry| {
            let namespace = match self
                .catalog
                .find(&entry.group, &entry.kind)
                .map(|api| api.scope)
            {
                Some(Scope::Cluster) => "",
                _ if entry.namespace.is_empty() => &*manager.list.default_namespace,
                _ => &entry.namespace,
            };
            (
                ObjectRef::new(&entry.group, &entry.kind, namespace, &entry.name),
                entry.role,
            )
        })
    }

    /// The manager that applies this manager or project, unless that is the object itself. On a hub, only the manager that
    /// generated it is known.
    pub(crate) fn parent_of(&self, object: &ObjectRef) -> Option<&ObjectRef> {
        if !object.hub.is_empty() {
            return Some(&self.index.get(object)?.lineage.generator.as_deref()?.0);
        }
        let mut listers = self
            .index
            .recorders(object)
            .map(|(lister, _)| &lister.reference);
        listers.find(|lister| *lister != object)
    }

    /// Whether handsoff has paused the manager for an incident.
    pub(crate) fn is_held(&self, manager: &Manager) -> bool {
        let has_window = |project: &Project| project.paused.contains(&manager.reference.name);
        manager.profile.pause_mark.is_some() || self.project(manager).is_some_and(has_window)
    }

    /// Whom the pauses that hold the manager are for.
    pub(crate) fn purposes_of_pauses<'a>(&'a self, manager: &'a Manager) -> Vec<&'a Purpose> {
        let own = manager
            .profile
            .pause_mark
            .iter()
            .flat_map(|mark| mark.purposes_for(None));
        let of_project = self
            .project(manager)
            .and_then(|project| project.pause_mark.as_ref());
        own.chain(
            of_project
                .into_iter()
                .flat_map(|mark| mark.purposes_for(Some(&manager.reference.name))),
        )
        .collect()
    }

    /// The managers and projects on which the controller has noted a pause.
    pub(crate) fn pause_marks(&self) -> impl Iterator<Item = (&ObjectRef, &Mark)> {
        let managers = self.index.managers().filter_map(|manager| {
            Some((&manager.reference, manager.profile.pause_mark.as_deref()?))
        });
        let projects = self
            .facts
            .iter()
            .filter_map(|(reference, fact)| match fact {
                Fact::Project(project) => Some((reference, project.pause_mark.as_deref()?)),
                _ => None,
            });
        managers
            .chain(projects)
            .filter(|(object, _)| object.hub.is_empty())
    }

    /// The manager's own ignore rules, and those that its installation adds.
    pub(crate) fn ignores<'a>(&'a self, manager: &'a Manager) -> impl Iterator<Item = &'a Ignores> {
        let fact = manager
            .profile
            .shared_ignores
            .as_ref()
            .and_then(|reference| self.fact(reference));
        let shared = match fact {
            Some(Fact::Ignores(shared)) => Some(shared),
            _ => None,
        };
        std::iter::once(&manager.profile.ignores).chain(shared)
    }

    /// Every ignore rule that could not be understood, with the object that holds it.
    pub(crate) fn unsupported_rules(&self) -> impl Iterator<Item = (&ObjectRef, &str)> {
        let shared = self.facts.iter().filter_map(|(owner, fact)| {
            if let Fact::Ignores(ignores) = fact {
                Some((owner, ignores))
            } else {
                None
            }
        });
        let own = self
            .index
            .managers()
            .map(|manager| (&manager.reference, &manager.profile.ignores));
        shared.chain(own).flat_map(|(owner, ignores)| {
            ignores
                .unsupported
                .iter()
                .map(move |rule| (owner, rule.as_str()))
        })
    }

    /// Whether `manager` writes its members as the service account `account`, given as a namespace and a name.
    /// `flux_default` is the account that Flux uses for a manager that names none.
    pub(crate) fn impersonates(
        &self,
        manager: &Manager,
        account: (&str, &str),
        flux_default: &str,
    ) -> bool {
        let home = manager.reference.namespace.as_str();
        match &manager.profile.identity {
            Identity::Controller => false,
            Identity::ServiceAccount(name) if name.is_empty() => {
                let built_in = gitops::kind_of(&manager.reference)
                    .and_then(gitops::ManagerKind::default_account);
                account.0 == home && (account.1 == flux_default || Some(account.1) == built_in)
            }
            Identity::ServiceAccount(name) => account == (home, name),
            Identity::ByDestination { server, namespace } => {
                self.project(manager)
                    .and_then(|project| project.account(server, namespace, home))
                    == Some(account)
            }
        }
    }

    /// The local managers that create the Namespace `name`, which they do not list.
    pub(crate) fn namespace_creators<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a Manager, &'a CreatedNamespace)> {
        self.index.managers().filter_map(move |manager| {
            let created = manager.profile.namespace.as_deref()?;
            (created.name == name && manager.list.is_local()).then_some((manager, created))
        })
    }

    /// Works out who manages `subject`, reading its owners through `lookups` where necessary.
    pub(crate) fn answer(
        &self,
        subject: &Subject,
        settings: &Settings,
        lookups: &dyn Lookups,
        viewer: Viewer<'_>,
    ) -> Answer {
        let owned = self.with_implied_owner(subject, settings, lookups, viewer);
        let subject = owned.as_ref().unwrap_or(subject);
        ownership::answer(&self.index, subject, viewer, |child, owner| {
            let reference = self.locate_owner(child, owner)?;
            match lookups.object(&reference, &owner.uid) {
                Found::Object(object) => Ok(gitops::subject(
                    reference,
                    object.root().get("metadata"),
                    settings,
                )),
                Found::Absent => Err(OwnerState::Gone),
                Found::Forbidden => Err(OwnerState::Withheld),
                Found::Unknown => Err(OwnerState::Unknown),
            }
        })
    }

    /// An owner reference has no namespace. The owner is in the child's namespace, unless its kind is cluster-scoped.
    fn locate_owner(
        &self,
        child: &ObjectRef,
        owner: &OwnerReference,
    ) -> Result<ObjectRef, OwnerState> {
        match self.catalog.find(owner.group(), &owner.kind) {
            None if self.catalog.kinds.is_empty() || self.catalog.is_partial(owner.group()) => {
                Err(OwnerState::Unknown)
            }
            Some(api) if api.scope == Scope::Cluster || !child.namespace.is_empty() => {
                Ok(ObjectRef::new(
                    &api.group,
                    &api.kind,
                    api.scoped(&child.namespace),
                    &owner.name,
                ))
            }
            _ => Err(OwnerState::Unresolvable),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::json::Document;

    #[test]
    fn a_relist_shares_only_a_manager_that_is_the_same_in_every_part() {
        let digest = |change| {
            let mut object = json!({
                "metadata": {"namespace": "flux-system", "name": "apps"},
                "spec": {"ignore": [{"target": {"name": "web"}, "paths": ["/spec/replicas"]}]},
                "status": {"inventory": {"entries": [{"id": "shop_web_apps_Deployment"}]}},
            });
            json_patch::merge(&mut object, &change);
            let watched = WatchedKind::of(&gitops::KUSTOMIZATION.named("", "")).unwrap();
            watched.digest(Document::from_value(&object).root(), &Settings::default())
        };
        let mut cache = Cache::default();
        cache.upsert(digest(json!({})));
        for (change, is_shared) in [
            (json!({"metadata": {"resourceVersion": "2"}}), true),
            (json!({"spec": {"suspend": true}}), false),
            (
                json!({"spec": {"ignore": [{"target": {"name": "api"}, "paths": ["/spec/replicas"]}]}}),
                false,
            ),
            (
                json!({"status": {"inventory": {"entries": [{"id": "shop_api_apps_Deployment"}]}}}),
                false,
            ),
        ] {
            let mut listed = digest(change.clone());
            cache.share_with(&mut listed);
            let is_held_twice =
                matches!(&listed, Digest::Manager(manager) if Arc::strong_count(manager) == 2);
            assert_eq!(is_held_twice, is_shared, "{change}");
        }
    }
}
