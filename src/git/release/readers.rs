//! Which managers read a file: those of this cluster, and those that the repository defines for any cluster.
//!
//! A change to Git belongs to one manager, so a file with a second reader is never changed.

use std::collections::BTreeSet;

use serde_json::Value;

use super::definitions::{self, Definition};
use super::repositories::Context;
use crate::cluster::Query;
use crate::git::checkout::Tree;
use crate::git::place::Files;
use crate::git::place::document::scalars;
use crate::git::place::kustomization::{Named, named_in, reach};
use crate::git::render::kustomization_in;
use crate::gitops::argo::helm_charts::inflated_charts;
use crate::gitops::source_settings::{self, Build, Chart, Origin, Plain, Revision};
use crate::gitops::{APPLICATION, HELM_RELEASE, KUSTOMIZATION, paths};
use crate::k8s::json::Node;
use crate::k8s::manifest::{documents, items_of, objects, reference, text_of};
use crate::k8s::object::ObjectRef;

/// How many managers above each other are followed. A root often applies itself.
const MAX_LEVELS: usize = 4;

#[derive(Default)]
struct Inputs {
    files: BTreeSet<String>,
    folders: Vec<Plain>,
    /// The branch, if it is known.
    follows: String,
}

impl Inputs {
    fn has(&self, file: &str, follows: &str) -> bool {
        let is_open = |name: &str| ["", "HEAD"].contains(&name);
        let is_same_branch = self.follows == follows || is_open(&self.follows) || is_open(follows);
        is_same_branch
            && (self.files.contains(file) || self.folders.iter().any(|folder| folder.takes(file)))
    }

    fn add_all_below(&mut self, folder: &str, kustomizations: &Files) {
        self.folders.push(Plain {
            folder: folder.into(),
            is_recursive: true,
            ..Plain::default()
        });
        for file in kustomizations
            .keys()
            .filter(|file| paths::below(folder, file).is_some())
        {
            reach(kustomizations, paths::split(file).0, &mut self.files);
        }
    }

    fn of(context: Context<'_>, manager: &Value, tree: &Tree, kustomizations: &Files) -> Self {
        let origins = source_settings::origins(manager, context.reader);
        let is_here =
            |origin: &Origin| tree.is_of_repository(&origin.url) || origin.url.contains("{{");
        let Some(origin) = origins.into_iter().find(is_here) else {
            return Self::default();
        };
        let follows = Some(origin.follows)
            .filter(|name| !name.contains("{{"))
            .unwrap_or_default();
        let mut inputs = Self {
            follows,
            ..Self::default()
        };
        let Ok(settings) = source_settings::read(manager, context.reader, tree) else {
            // Whatever its settings mean, it reads no more than they name.
            for (pointer, text) in scalars(&manager["spec"]) {
                let text = text_of(text);
                // `$values/FILE` starts at the top of the repository.
                let path = text
                    .strip_prefix('$')
                    .and_then(|lent| lent.split_once('/'))
                    .map_or(text, |(_, path)| path);
                let path = paths::join("", path).unwrap_or_default();
                if pointer.ends_with("/path") && !pointer.contains("/patches/") {
                    inputs.add_all_below(&path, kustomizations);
                }
                inputs.files.insert(path);
            }
            return inputs;
        };
        for build in settings.builds {
            match build {
                Build::Plain(plain) => inputs.folders.push(plain),
                Build::Kustomize(build) if kustomization_in(tree, &build.folder).is_none() => {
                    inputs.add_all_below(&build.folder, kustomizations);
                }
                Build::Kustomize(build) => {
                    reach(kustomizations, &build.folder, &mut inputs.files);
                    for named in named_in(&build.overrides, &build.folder) {
                        if let Named::Path { path, .. } = named {
                            reach(kustomizations, &path, &mut inputs.files);
                        }
                    }
                }
                Build::Helm(helm) => {
                    inputs.files.extend(helm.values_files().map(str::to_owned));
                    if let Chart::Folder(folder) = &helm.chart {
                        inputs.add_chart(tree, folder);
                    }
                }
            }
        }
        inputs.add_inflated_charts(tree, kustomizations);
        inputs
    }

    /// A chart's defaults, and those of the charts in the repository that it depends on.
    fn add_chart(&mut self, tree: &Tree, folder: &str) {
        let within = |name| paths::join(folder, name).unwrap_or_default();
        if !self.files.insert(within("Chart.yaml")) {
            return;
        }
        self.files.insert(within("values.yaml"));
        let definition = tree
            .text(&within("Chart.yaml"))
            .and_then(|text| documents(&text).ok()?.pop())
            .unwrap_or_default();
        for dependency in items_of(&definition["dependencies"]) {
            let packed = format!("charts/{}", text_of(&dependency["name"]));
            let path = text_of(&dependency["repository"])
                .strip_prefix("file://")
                .unwrap_or(&packed);
            if let Some(other) = paths::join(folder, path) {
                self.add_chart(tree, &other);
            }
        }
    }

    fn add_inflated_charts(&mut self, tree: &Tree, kustomizations: &Files) {
        let charts = self.files.iter().filter_map(|file| {
            let text = kustomizations
                .get(file)
                .filter(|text| text.contains("helmCharts"))?;
            inflated_charts(tree, &documents(text).ok()?.pop()?, paths::split(file).0).ok()
        });
        for chart in charts.flatten().collect::<Vec<_>>() {
            self.add_chart(tree, &chart.folder);
        }
    }
}

pub(crate) struct Readers {
    pub kustomizations: Files,
    defined: Vec<(Definition, Inputs)>,
    live: Vec<(ObjectRef, Inputs)>,
    /// The ApplicationSets whose Applications are all among the live ones.
    seen_generators: BTreeSet<ObjectRef>,
}

impl Readers {
    pub(crate) fn of(context: Context<'_>, tree: &Tree) -> Self {
        let kustomizations = definitions::kustomizations(tree);
        // A release of a packaged chart reads no file, and most releases are such.
        let may_read = |text: &str| {
            !text.contains(HELM_RELEASE.group)
                || [
                    "GitRepository",
                    "ExternalArtifact",
                    KUSTOMIZATION.group,
                    APPLICATION.group,
                ]
                .iter()
                .any(|word| text.contains(word))
        };
        let (mut found, unrendered) = definitions::find(context, tree, may_read);
        found.extend(
            unrendered
                .iter()
                .flat_map(|anchor| as_written(tree, anchor, &kustomizations)),
        );
        let inputs = |manager: &Value| Inputs::of(context, manager, tree, &kustomizations);
        let mut live = Vec::new();
        let cache = context.reader.cache();
        for api in [APPLICATION, KUSTOMIZATION, HELM_RELEASE]
            .into_iter()
            .filter_map(|kind| cache.catalog.get(kind))
        {
            let mut managers = Vec::new();
            let add = |manager: Node<'_>| {
                managers.push(serde_json::json!({"apiVersion": api.api_version(), "kind": api.kind, "metadata": manager.get("metadata").to_value(), "spec": manager.get("spec").to_value()}));
            };
            if context
                .reader
                .runtime
                .block_on(context.reader.cluster.list(api, Query::default(), add))
                .is_err()
            {
                let visible = cache
                    .index
                    .managers()
                    .filter(|manager| manager.reference.kind == api.kind);
                managers.extend(
                    visible.filter_map(|manager| context.reader.get(&manager.reference).ok()?),
                );
            }
            live.extend(
                managers
                    .iter()
                    .map(|manager| (reference(manager), inputs(manager))),
            );
        }
        let generators = found
            .iter()
            .filter_map(|definition| definition.generator.clone());
        let is_seen = |set: &ObjectRef| {
            cache.index.named(set).next().is_some() && cache.index.gaps().next().is_none()
        };
        let seen_generators = generators.filter(is_seen).collect();
        let defined = found
            .into_iter()
            .map(|definition| {
                let inputs = inputs(&definition.manager);
                (definition, inputs)
            })
            .collect();
        Self {
            kustomizations,
            defined,
            live,
            seen_generators,
        }
    }

    /// How many managers a definition yields: one for each manager that applies it.
    fn instances(&self, definition: &Definition, levels: usize) -> usize {
        let parents = self.defined.iter().filter(|(parent, inputs)| {
            !std::ptr::eq(parent, definition)
                && parent.anchor != definition.anchor
                && inputs.has(&definition.anchor, "")
        });
        let copies = if levels == 0 {
            1
        } else {
            parents
                .map(|(parent, _)| self.instances(parent, levels - 1))
                .sum::<usize>()
                .max(1)
        };
        match &definition.generator {
            Some(set) if copies == 1 && self.seen_generators.contains(set) => 0,
            _ if definition.is_many => 2 * copies,
            _ => copies,
        }
    }

    /// Whether any manager but `own` reads the file. Without `own`, whether more than one does.
    pub(super) fn is_shared(&self, file: &str, own: Option<&ObjectRef>, follows: &str) -> bool {
        let reading = self
            .defined
            .iter()
            .filter(|(_, inputs)| inputs.has(file, follows));
        let defined: Vec<_> = reading
            .map(|(definition, _)| (definition, self.instances(definition, MAX_LEVELS)))
            .filter(|(_, count)| *count > 0)
            .collect();
        let live = self
            .live
            .iter()
            .filter(|(_, inputs)| inputs.has(file, follows))
            .map(|(manager, _)| manager);
        let mut others: BTreeSet<_> = live.chain(own).collect();
        others.retain(|manager| {
            !defined
                .iter()
                .any(|(definition, _)| definition.of(manager).is_some())
        });
        // A claim may name the same manager as a live one, without its namespace.
        let named_twice = own.is_some_and(|own| {
            others.contains(own)
                && others.iter().any(|other| {
                    *other != own && own.namespace.is_empty() && other.name == own.name
                })
        });
        defined.iter().map(|(_, count)| count).sum::<usize>() + others.len()
            - usize::from(named_twice)
            > 1
    }
}

/// The managers in the files of a kustomization that cannot be built, before its patches.
fn as_written(tree: &Tree, anchor: &str, kustomizations: &Files) -> Vec<Definition> {
    let mut files = BTreeSet::new();
    reach(kustomizations, paths::split(anchor).0, &mut files);
    let manifests = files
        .iter()
        .filter_map(|file| objects(&tree.text(file)?).ok())
        .flatten();
    let definition = |manager| Definition {
        manager,
        source: Build::Plain(Plain::of_file(anchor)),
        anchor: anchor.into(),
        generator: None,
        is_many: false,
    };
    manifests
        .filter(|manifest| crate::gitops::kind_of(&reference(manifest)).is_some())
        .map(definition)
        .collect()
}
