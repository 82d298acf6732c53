//! Where in Git a change belongs.

mod sources;

use std::cell::RefCell;

use self::sources::FluxSources;
use super::evaluation::Evaluation;
use super::{Decision, Edit, Evaluator, Reason};
use crate::gitops::ownership::{Access, Viewer};
use crate::gitops::{self, Manager, Place, Repository, ValuesPlaces, paths};
use crate::k8s::object::ObjectRef;

/// A chart's values may lie in a manager that itself comes from a chart. This many such steps are followed.
const MAX_HOPS: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum SourceLocation {
    Repository(Repository),
    /// A source that is unknown or that the caller may not read, and the path in it.
    Source(ObjectRef, String),
    /// The values of a chart, in this manager or in the objects named.
    Values(ObjectRef, Vec<String>),
    /// Like `Values`, where these win over the places named before.
    Overrides(ObjectRef, Vec<String>),
    /// The folder of the chart whose values files were named before.
    Chart(Repository),
    /// The file that the object comes from, where that lies outside the overlay named before.
    Base(Box<SourceLocation>),
}

impl SourceLocation {
    /// The first place in a repository that `locations` names, unless it is only one of several that may be meant.
    pub(crate) fn only_repository(locations: &[Self]) -> Option<&Repository> {
        let mut places = locations
            .iter()
            .skip_while(|place| matches!(place, Self::Values(..)));
        match (places.next()?, places.next()) {
            (_, Some(Self::Repository(_) | Self::Source(..))) => None,
            // A file without a path is a URL that a chart reads values from.
            (Self::Repository(only), _) if !(only.is_file && only.path.is_empty()) => Some(only),
            _ => None,
        }
    }
}

/// Where an edit belongs, whoever asks.
pub(super) struct FullLocations {
    pub places: Vec<SourceLocation>,
    /// The managers and sources that this rests on. Whoever may read them all gets the same places.
    pub consulted: Vec<ObjectRef>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn full_locations_of(self, edit: &Edit<'_>, decision: &Decision) -> FullLocations {
        // No caller is shown a hub's repositories unless the policy says so, which a viewer cannot express.
        if let Some(manager) = decision
            .manager
            .as_ref()
            .filter(|manager| !manager.hub.is_empty())
        {
            return FullLocations {
                places: self.source_locations_of(edit, decision, Viewer::Unrestricted),
                consulted: vec![manager.clone()],
            };
        }
        let consulted = RefCell::new(Vec::new());
        let note = |object: &ObjectRef| {
            consulted.borrow_mut().push(object.clone());
            Access::Allowed
        };
        FullLocations {
            places: self.source_locations_of(edit, decision, Viewer::Restricted(&note)),
            consulted: consulted.into_inner(),
        }
    }

    pub(super) fn shows_all_of(consulted: &[ObjectRef], viewer: Viewer<'_>) -> bool {
        consulted
            .iter()
            .all(|object| object.hub.is_empty() && viewer.may_read(object))
    }

    pub(super) fn visible_manager(
        self,
        decision: &Decision,
        viewer: Viewer<'_>,
    ) -> Option<&'a Manager> {
        let manager = self.cache.index.get(decision.manager.as_ref()?)?;
        (manager.list.is_local() && viewer.may_read(&manager.reference)).then_some(manager)
    }

    fn shows_repositories_of(self, manager: &ObjectRef, viewer: Viewer<'_>) -> bool {
        manager.hub.is_empty()
            || matches!(viewer, Viewer::Unrestricted)
            || self
                .policy
                .hubs
                .iter()
                .any(|hub| hub.name == manager.hub && hub.show_repository)
    }

    /// Where the edit belongs. The list is empty if Git has no say in it, or if `viewer` may not know.
    pub(crate) fn source_locations_of(
        self,
        edit: &Edit<'_>,
        decision: &Decision,
        viewer: Viewer<'_>,
    ) -> Vec<SourceLocation> {
        if matches!(
            decision.situation,
            Reason::MemberList
                | Reason::LowersMode
                | Reason::ManagerChanged
                | Reason::Claimed
                | Reason::Operation
        ) || edit.request.sub_resource == "ephemeralcontainers"
        {
            return Vec::new();
        }
        let Some(manager) = self.visible_manager(decision, viewer) else {
            return Vec::new();
        };
        if !self.shows_repositories_of(&manager.reference, viewer) {
            return Vec::new();
        }
        let is_own_manager = decision.answer.via.is_none()
            && decision.answer.lead.as_ref() == Some(&manager.reference);
        let origin = if is_own_manager {
            gitops::origin_file(Evaluation::new(self, edit).metadata())
        } else {
            None
        };
        self.locations(manager, origin, viewer)
    }

    /// Where the manifests of `manager`'s members are kept. `origin` is a member's file, relative to that.
    fn locations(
        self,
        mut manager: &'a Manager,
        mut origin: Option<String>,
        viewer: Viewer<'_>,
    ) -> Vec<SourceLocation> {
        let sources = FluxSources {
            cache: self.cache,
            viewer,
        };
        let mut found = Vec::new();
        for _ in 0..MAX_HOPS {
            let place = &manager.profile.place;
            let (files, has_own_values) = match &manager.profile.chart_values {
                Some(values) => (chart_files(values, sources), values.is_overridden),
                None => (
                    manifests(place, origin.as_deref(), sources),
                    matches!(place, Place::Values { repositories, .. } if repositories.is_empty()),
                ),
            };
            let own_values = has_own_values.then(|| own_values(manager, !files.is_empty()));
            found.extend(files.into_iter().chain(own_values));
            // The manager's own values are changed wherever the manager is defined.
            if has_own_values && let Some(definer) = self.definer_of(manager, viewer) {
                origin.clone_from(&manager.profile.origin);
                manager = definer;
            } else {
                break;
            }
        }
        found
    }

    fn definer_of(self, manager: &Manager, viewer: Viewer<'_>) -> Option<&'a Manager> {
        let (definer, _) = self
            .cache
            .index
            .recorders(&manager.reference)
            .find(|(definer, _)| definer.reference != manager.reference)?;
        let is_shown = viewer.may_read(&definer.reference)
            && self.shows_repositories_of(&definer.reference, viewer);
        is_shown.then_some(definer)
    }
}

fn own_values(manager: &Manager, follows_files: bool) -> SourceLocation {
    let elsewhere = match &manager.profile.place {
        Place::Values { elsewhere, .. } => elsewhere.clone(),
        _ => Vec::new(),
    };
    if follows_files {
        SourceLocation::Overrides(manager.reference.clone(), elsewhere)
    } else {
        SourceLocation::Values(manager.reference.clone(), elsewhere)
    }
}

fn chart_files(values: &ValuesPlaces, sources: FluxSources<'_>) -> Vec<SourceLocation> {
    let files = values.places.iter();
    files
        .flat_map(|place| match place {
            Place::Source { source, path } => {
                locate_file(path, |path| sources.locate(source, path))
            }
            _ => manifests(place, None, sources),
        })
        .chain(values.charts.iter().cloned().map(SourceLocation::Chart))
        .collect()
}

/// The files and folders that `place` stands for.
fn manifests(place: &Place, origin: Option<&str>, sources: FluxSources<'_>) -> Vec<SourceLocation> {
    match place {
        Place::Unknown => Vec::new(),
        Place::Source { source, path } => layers(path, origin, |path| sources.locate(source, path)),
        // With several sources, nothing says which of them the origin is relative to.
        Place::Repositories(all) => match &all[..] {
            [only] if origin.is_some() => layers(&only.path, origin, |path| {
                vec![SourceLocation::Repository(only.under(path))]
            }),
            _ => all
                .iter()
                .cloned()
                .map(SourceLocation::Repository)
                .collect(),
        },
        Place::Values { repositories, .. } => {
            let all = repositories.iter().cloned();
            all.map(SourceLocation::Repository).collect()
        }
    }
}

/// The object's file if it lies in `folder`. Otherwise `folder` is an overlay, which comes first: it has the last word on
/// every field, and a change to the base would reach the other overlays too.
fn layers(
    folder: &str,
    origin: Option<&str>,
    locate: impl Fn(&str) -> Vec<SourceLocation>,
) -> Vec<SourceLocation> {
    let file = origin.and_then(|origin| paths::join(folder, origin));
    let (Some(overlay), Some(file)) = (paths::join(folder, ""), file) else {
        return locate(folder);
    };
    if paths::below(&overlay, &file).is_some() {
        return locate_file(&file, locate);
    }
    let mut found = locate(folder);
    let mut bases = locate(&file);
    bases.retain(|base| !found.contains(base));
    found.extend(bases.into_iter().map(Box::new).map(SourceLocation::Base));
    found
}

/// Marks the places that are `file` itself. The way back from an artifact may end at a folder that holds it.
fn locate_file(file: &str, locate: impl Fn(&str) -> Vec<SourceLocation>) -> Vec<SourceLocation> {
    let name = paths::split(file).1;
    let mark = |place| match place {
        SourceLocation::Repository(found) if paths::split(&found.path).1 == name => {
            SourceLocation::Repository(found.into_file())
        }
        other => other,
    };
    locate(file).into_iter().map(mark).collect()
}

#[cfg(test)]
mod tests;
