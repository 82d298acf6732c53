//! One manager as the checkout has it: its own definition, and the objects that this yields.

use std::collections::BTreeSet;

use anyhow::{Context, anyhow};
use serde_json::Value;

use super::Checkout;
use super::rendering::Renderer;
use crate::fields::same::is_same;
use crate::git::compare::Rendered;
use crate::git::place::proof::{Order, Rendering};
use crate::git::place::{Files, kustomization};
use crate::gitops::paths;
use crate::gitops::source_settings::{self, Build, KUSTOMIZATION_FILES, Plain, Surroundings};
use crate::k8s::manifest::{is_manifest_file, objects, reference};
use crate::k8s::object::ObjectRef;

/// What is read from the cluster, with the caller's rights.
pub(crate) trait Objects {
    fn get(&self, object: &ObjectRef) -> Option<Value>;

    /// The source and folder that hold the files of one of Flux's sources.
    fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String);

    /// The manager that applies this one.
    fn definer_of(&self, manager: &ObjectRef) -> Option<ObjectRef>;

    /// The folders and values files that other managers take from the repositories that pass `is_here`.
    fn paths_of_others(&self, manager: &ObjectRef, is_here: &dyn Fn(&str) -> bool) -> Vec<String>;

    /// `--kube-version` and `--api-versions`.
    fn helm_flags(&self) -> &[String];
}

/// What renders a manager's own manifest.
pub(super) struct Definer {
    /// `None` for a manifest that no manager applies.
    pub manager: Option<ObjectRef>,
    pub builds: Vec<Build>,
    pub rendering: Rendering,
}

pub(crate) struct Release<'a> {
    pub(super) checkout: &'a Checkout,
    pub(super) renderer: Renderer<'a>,
    pub(super) cluster: &'a dyn Objects,
    pub(super) manager: ObjectRef,
    /// Null if the caller may not read it.
    live: Value,
    pub(super) definer: Option<Definer>,
    pub(super) builds: Vec<Build>,
    pub(super) rendering: Rendering,
    /// What differs from one rendering to the next, as a chart's random password does.
    pub(super) volatile: BTreeSet<String>,
}

/// What Git has for a manager's members.
pub(crate) struct GitSide {
    rendering: Rendering,
    is_applied: bool,
}

impl GitSide {
    pub(crate) fn rendered(&self, object: &ObjectRef) -> Option<Rendered> {
        Some(Rendered {
            manifest: self.rendering.as_applied(object)?,
            is_applied: self.is_applied,
        })
    }
}

/// The checkout comes before the cluster, so that a change which is not yet applied counts.
struct Around<'a> {
    checkout: &'a Checkout,
    cluster: &'a dyn Objects,
    defined: Option<&'a Rendering>,
}

impl Surroundings for Around<'_> {
    fn has_file(&self, path: &str) -> bool {
        self.checkout.workspace.path(path).is_file()
    }

    fn related(&self, object: &ObjectRef) -> Option<Value> {
        let defined = self.defined.and_then(|rendering| rendering.get(object));
        defined.cloned().or_else(|| self.cluster.get(object))
    }

    fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String) {
        self.cluster.origin_of(source)
    }

    fn check_repository(&self, url: &str, commit: &str) -> Result<(), String> {
        self.checkout.check_repository(url, commit)
    }
}

impl<'a> Release<'a> {
    pub(crate) fn open(
        checkout: &'a Checkout,
        cluster: &'a dyn Objects,
        manager: &ObjectRef,
    ) -> anyhow::Result<Self> {
        let live = cluster.get(manager).unwrap_or_default();
        let mut release = Self {
            checkout,
            renderer: Renderer::new(&checkout.workspace, cluster.helm_flags()),
            cluster,
            manager: manager.clone(),
            live,
            definer: None,
            builds: Vec::new(),
            rendering: Rendering::default(),
            volatile: BTreeSet::new(),
        };
        release.definer = match cluster.definer_of(manager) {
            Some(definer) => release.rendered_definer(definer),
            None => release.lone_manifest(),
        };
        release.builds =
            release.builds_under(release.definer.as_ref().map(|definer| &definer.rendering))?;
        release.rendering = release.renderer.render(&release.builds)?;
        if release
            .builds
            .iter()
            .any(|build| matches!(build, Build::Helm(_)))
        {
            let again = release.renderer.render(&release.builds)?;
            release.volatile = release.rendering.other_differences(&again, &[], Order::Any);
        }
        Ok(release)
    }

    pub(crate) fn into_git_side(self) -> GitSide {
        GitSide {
            is_applied: self
                .checkout
                .is_at(&source_settings::applied_commits(&self.live)),
            rendering: self.rendering,
        }
    }

    /// A definer in another repository, or one that cannot be rendered, leaves the live manager to go by.
    fn rendered_definer(&self, definer: ObjectRef) -> Option<Definer> {
        let around = Around {
            checkout: self.checkout,
            cluster: self.cluster,
            defined: None,
        };
        let builds = source_settings::read(&self.cluster.get(&definer)?, &around).ok()?;
        let rendering = self.renderer.render(&builds).ok()?;
        rendering.get(&self.manager)?;
        Some(Definer {
            manager: Some(definer),
            builds,
            rendering,
        })
    }

    /// The one file that spells the manager out, if there is exactly one. People who may not read the manager have this.
    fn lone_manifest(&mut self) -> Option<Definer> {
        let workspace = &self.checkout.workspace;
        let is_manager = |object: &Value| {
            let found = reference(object);
            let is_in_namespace = found.namespace == self.manager.namespace
                || found.namespace.is_empty()
                || self.manager.namespace.is_empty();
            (&found.group, &found.kind, &found.name)
                == (&self.manager.group, &self.manager.kind, &self.manager.name)
                && is_in_namespace
        };
        let manifests = workspace
            .files_below("")
            .filter(|file| is_manifest_file(file));
        let mut holders = manifests.filter_map(|file| {
            let text = workspace.texts([file].into_iter()).pop_first()?.1;
            let may_hold = text.contains(&self.manager.name) && text.contains(&self.manager.group);
            Some((
                file,
                objects(may_hold.then_some(&text)?)
                    .ok()?
                    .into_iter()
                    .find(is_manager)?,
            ))
        });
        let ((file, manifest), None) = (holders.next()?, holders.next()) else {
            return None;
        };
        // Nothing says that such a file is what was applied, so it must not contradict the live manager.
        if !self.live.is_null() && !is_same(&manifest["spec"], &self.live["spec"], false) {
            return None;
        }
        let (folder, name) = paths::split(file);
        let builds = vec![Build::Plain(Plain {
            folder: folder.into(),
            include: vec![name.into()],
            ..Plain::default()
        })];
        let rendering = self.renderer.render(&builds).ok()?;
        if self.manager.namespace.is_empty() {
            self.manager.namespace = reference(&manifest).namespace;
        }
        Some(Definer {
            manager: None,
            builds,
            rendering,
        })
    }

    /// How the manager renders, if its definer yields `defined`.
    pub(super) fn builds_under(&self, defined: Option<&Rendering>) -> anyhow::Result<Vec<Build>> {
        let in_git = defined.and_then(|rendering| rendering.get(&self.manager));
        let mut manager = in_git
            .or(Some(&self.live).filter(|live| live.is_object()))
            .context("you may not read it, and no one file of the checkout defines it")?
            .clone();
        manager["metadata"]["namespace"] = self.manager.namespace.clone().into();
        manager["status"] = self.live["status"].clone();
        let around = Around {
            checkout: self.checkout,
            cluster: self.cluster,
            defined,
        };
        source_settings::read(&manager, &around).map_err(|cause| anyhow!(cause))
    }

    /// The files of these builds that no other overlay, release or manager uses.
    pub(super) fn own_files(&self, manager: Option<&ObjectRef>, builds: &[Build]) -> Files {
        let workspace = &self.checkout.workspace;
        let is_kustomization = |file: &&str| KUSTOMIZATION_FILES.contains(&paths::split(file).1);
        let kustomizations = workspace.texts(workspace.files_below("").filter(is_kustomization));
        let is_here = |url: &str| self.checkout.has_remote(url);
        let of_others = manager
            .map(|manager| self.cluster.paths_of_others(manager, &is_here))
            .unwrap_or_default();
        let mut own = Files::new();
        for build in builds {
            let (folder, files): (_, Vec<_>) = match build {
                Build::Plain(plain) if manager.is_none() => (
                    &*plain.folder,
                    plain
                        .include
                        .iter()
                        .filter_map(|name| paths::join(&plain.folder, name))
                        .collect(),
                ),
                Build::Plain(Plain { folder, .. })
                | Build::Kustomize(source_settings::Kustomize { folder, .. }) => (
                    folder.as_str(),
                    workspace.files_below(folder).map(str::to_owned).collect(),
                ),
                Build::Helm(helm) => {
                    let file = helm
                        .own_values_file(|path| workspace.path(path).exists())
                        .filter(|file| {
                            // The folder stands for a wrapper chart's own values file.
                            let folder = paths::split(file).0;
                            !of_others.iter().any(|other| {
                                other == file || (file.ends_with("/values.yaml") && other == folder)
                            })
                        });
                    own.extend(workspace.texts(file.iter().map(String::as_str)));
                    continue;
                }
            };
            if of_others.iter().any(|other| other == folder) {
                continue;
            }
            let shared = match manager {
                Some(_) => kustomization::used_by_others(&kustomizations, folder),
                None => kustomization::used_by_any(&kustomizations),
            };
            own.extend(
                workspace.texts(
                    files
                        .iter()
                        .filter(|file| !shared.contains(*file))
                        .map(String::as_str),
                ),
            );
        }
        own
    }
}
