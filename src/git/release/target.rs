//! The files through which a commit can reach one manager and no other, and what that manager would then deploy.

use std::rc::Rc;

use serde_json::Value;

use super::definer::Redefined;
use super::readers::Readers;
use super::repositories::{Context, Definer, Setup};
use super::{GitSide, Release};
use crate::git::checkout::Tree;
use crate::git::place::{Edits, Files, creation, kustomization};
use crate::git::render::kustomization_in;
use crate::git::rendering::{ENCRYPTED, Rendering};
use crate::gitops::paths;
use crate::gitops::source_settings::{Build, Helm, Origin, Revision};
use crate::k8s::manifest::{documents, items_of, text_of};
use crate::k8s::object::ObjectRef;

/// Whose file a proposal changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Manager,
    Definer,
}

/// What a commit of `edits` would lead to.
pub(super) struct Outcome {
    edits: Edits,
    pub definitions: Option<Rc<Rendering>>,
    pub setup: Setup,
    pub rendering: Rc<Rendering>,
}

/// All that stays the same while changes are tried.
struct Route<'a> {
    git: &'a GitSide,
    head: Tree,
    /// The commit that the manager stays at, if it does not follow the checked-out branch.
    pinned: Option<Tree>,
    /// `None` unless a commit here reaches it.
    definer: Option<&'a Definer>,
}

pub(crate) struct Target<'a> {
    pub(super) context: Context<'a>,
    pub(super) manager: &'a ObjectRef,
    /// Why a commit here cannot change the files that the manager reads itself.
    pub(super) obstacle: Option<String>,
    pub(super) outcome: Outcome,
    /// What a reviewer should know about the changes that were kept.
    pub notes: Vec<String>,
    readers: &'a Readers,
    route: Route<'a>,
}

/// A chart that merely builds on a library has templates of its own, and is no wrapper: its values are defaults.
fn wraps_others(tree: &Tree, chart: &str) -> bool {
    let within = |name| paths::join(chart, name).unwrap_or_default();
    let read = |name| documents(&tree.text(&within(name))?).ok()?.pop();
    let (definition, values) = (
        read("Chart.yaml").unwrap_or_default(),
        read("values.yaml").unwrap_or_default(),
    );
    let is_configured = |dependency: &Value| {
        values[text_of(dependency.get("alias").unwrap_or(&dependency["name"]))].is_object()
    };
    tree.files_below(&within("templates")).is_empty()
        || items_of(&definition["dependencies"])
            .iter()
            .any(is_configured)
}

impl Route<'_> {
    fn definitions(&self, context: Context<'_>, edits: &Edits) -> Option<Rc<Rendering>> {
        Setup {
            tree: self.head.with(edits),
            settings: self.definer?.next.settings.clone(),
        }
        .render(context)
        .ok()
    }

    fn outcome(
        &self,
        context: Context<'_>,
        edits: Edits,
        definitions: Option<Rc<Rendering>>,
    ) -> Result<Outcome, String> {
        let applied = self
            .definer
            .and_then(|definer| definer.applied.render(context).ok());
        let redefined = match applied.zip(definitions.clone()) {
            Some(both) => Redefined {
                reader: context.reader,
                renderings: Some(both.into()),
            },
            None => Definer::redefined(self.git.definer.as_deref(), context),
        };
        let tree = self
            .pinned
            .clone()
            .unwrap_or_else(|| self.head.with(&edits));
        let setup = self
            .git
            .packaged(redefined.setup(&self.git.manager, &tree)?);
        Ok(Outcome {
            rendering: setup.render(context)?,
            edits,
            definitions,
            setup,
        })
    }
}

impl<'a> Target<'a> {
    /// `edits` are those that were placed for other managers.
    pub(crate) fn open(
        context: Context<'a>,
        release: &'a Release,
        readers: &'a Readers,
        edits: Edits,
    ) -> Result<Self, String> {
        let (Some(checkout), Some(git)) = (&context.repositories.checkout, &release.git) else {
            return Err("--repo is needed".into());
        };
        let git = git
            .as_ref()
            .map_err(|unrendered| unrendered.cause().to_owned())?;
        let head = Tree::of(
            checkout,
            checkout.head(),
            git.origin.as_ref().map_or("", |origin| &origin.url),
        )?;
        let obstacle = git
            .origin
            .as_ref()
            .and_then(|origin| checkout.check_is_followed(origin).err());
        let pinned = match (&obstacle, &git.origin) {
            (Some(_), Some(origin)) => Some(head.at(&checkout.next_commit(origin)?)?),
            _ => None,
        };
        let is_reached = |definer: &&Definer| {
            definer.manager.as_ref().is_none_or(|(_, origin)| {
                checkout.is_of(origin) && checkout.check_is_followed(origin).is_ok()
            })
        };
        let route = Route {
            git,
            head,
            pinned,
            definer: git.definer.as_deref().filter(is_reached),
        };
        let definitions = route.definitions(context, &edits);
        Ok(Self {
            context,
            manager: &release.manager,
            obstacle,
            notes: Vec::new(),
            outcome: route.outcome(context, edits, definitions)?,
            readers,
            route,
        })
    }

    pub(crate) fn into_edits(self) -> Edits {
        self.outcome.edits
    }

    /// Returns `None` if the result does not render, or if a change to the definer reaches more than this manager.
    pub(super) fn try_edits(&self, side: Side, more: Edits) -> Option<Outcome> {
        let mut edits = self.outcome.edits.clone();
        edits.extend(more);
        let mut definitions = self.outcome.definitions.clone();
        if side == Side::Definer {
            let (before, after) = (definitions?, self.route.definitions(self.context, &edits)?);
            definitions = Some(
                (before != after && before.differs_only_for(&after, self.manager))
                    .then_some(after)?,
            );
        }
        self.route.outcome(self.context, edits, definitions).ok()
    }

    /// Each with its position among the builds.
    pub(super) fn charts(&self) -> impl Iterator<Item = (usize, &Helm)> {
        self.builds(Side::Manager)
            .iter()
            .enumerate()
            .filter_map(|(position, build)| match build {
                Build::Helm(helm) => Some((position, &**helm)),
                Build::Plain(_) | Build::Kustomize(_) => None,
            })
    }

    fn builds(&self, side: Side) -> &[Build] {
        match side {
            Side::Manager => &self.outcome.setup.settings.builds,
            Side::Definer => self
                .route
                .definer
                .map_or(&[], |definer| &definer.next.settings.builds),
        }
    }

    /// The kustomization that is rendered.
    pub(super) fn overlay(&self, side: Side) -> Option<String> {
        self.builds(side).iter().find_map(|build| match build {
            Build::Kustomize(build) => kustomization_in(&self.route.head, &build.folder),
            Build::Plain(_) | Build::Helm(_) => None,
        })
    }

    /// A file for a new manifest that this manager would read, and no other.
    pub(super) fn new_file_for(&self, object: &ObjectRef) -> Option<String> {
        let tree = self.route.head.with(&self.outcome.edits);
        let folder = self
            .builds(Side::Manager)
            .iter()
            .find_map(|build| match build {
                Build::Plain(plain) => Some(&plain.folder),
                Build::Kustomize(kustomize) => Some(&kustomize.folder),
                Build::Helm(_) => None,
            })?;
        let follows = self
            .route
            .git
            .origin
            .as_ref()
            .map_or("", |origin| &origin.follows);
        creation::file_in(folder, object).filter(|file| {
            self.obstacle.is_none()
                && !tree.has_file(file)
                && !self.readers.is_shared(file, Some(self.manager), follows)
        })
    }

    /// The files that this side reads and nobody else does.
    pub(super) fn own_files(&self, side: Side) -> Files {
        let (reader, origin): (_, Option<&Origin>) = match side {
            Side::Manager if self.obstacle.is_some() => return Files::new(),
            Side::Manager => (Some(self.manager), self.route.git.origin.as_ref()),
            Side::Definer => self
                .route
                .definer
                .and_then(|definer| definer.manager.as_ref())
                .map(|(manager, origin)| (manager, origin))
                .unzip(),
        };
        let tree = self.route.head.with(&self.outcome.edits);
        let mut files = Files::new();
        for build in self.builds(side) {
            match build {
                Build::Plain(plain) => {
                    let shared =
                        kustomization::used_by_others(&self.readers.kustomizations, &plain.folder);
                    files.extend(
                        tree.editable(
                            tree.files_below(&plain.folder)
                                .into_iter()
                                .filter(|file| plain.takes(file) && !shared.contains(*file)),
                        ),
                    );
                }
                Build::Kustomize(build) => {
                    let shared =
                        kustomization::used_by_others(&self.readers.kustomizations, &build.folder);
                    files.extend(
                        tree.editable(
                            tree.files_below(&build.folder)
                                .into_iter()
                                .filter(|file| !shared.contains(*file)),
                        ),
                    );
                }
                Build::Helm(helm) => {
                    match helm.own_values_file(|chart| wraps_others(&tree, chart)) {
                        Some(file) if tree.has_file(&file) => files.extend(tree.editable([&*file])),
                        missing => files.extend(missing.map(|file| (file, String::new()))),
                    }
                }
            }
        }
        let follows = origin.map_or("", |origin| &origin.follows);
        files.retain(|file, text| {
            !text.contains(ENCRYPTED) && !self.readers.is_shared(file, reader, follows)
        });
        files
    }
}
