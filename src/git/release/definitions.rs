//! The managers that a repository defines, for whichever cluster.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::Value;

use super::repositories::{Context, Definer, Setup};
use crate::fields::managed;
use crate::git::checkout::Tree;
use crate::git::place::Files;
use crate::git::place::kustomization::reach;
use crate::gitops::argo::generators::{self, GeneratorInput};
use crate::gitops::source_settings::{
    Build, Chart, Helm, KUSTOMIZATION_FILES, Kustomize, Plain, Revision, SourceSettings, Values,
};
use crate::gitops::{self, APPLICATION, KINDS, paths};
use crate::k8s::json::Document;
use crate::k8s::manifest::{documents, is_manifest_file, is_yaml_file, reference};
use crate::k8s::object::{ObjectRef, glob};

pub(super) struct Definition {
    pub manager: Value,
    /// What yields its manifest, or that of its ApplicationSet.
    pub source: Build,
    /// A file that whoever applies the manifest reads.
    pub anchor: String,
    /// The ApplicationSet that generates it.
    pub generator: Option<ObjectRef>,
    /// Whether it stands for any number of managers.
    pub is_many: bool,
}

impl Definition {
    /// The manifest, if it can be that of `manager`. A claim may name no namespace, and a manifest may leave its own out.
    pub(super) fn of(&self, manager: &ObjectRef) -> Option<Value> {
        let own = reference(&self.manager);
        let is_in_namespace = own.namespace.is_empty()
            || manager.namespace.is_empty()
            || own.namespace == manager.namespace;
        let is_its_kind = (&own.group, &own.kind) == (&manager.group, &manager.kind);
        let mut manifest = generators::named(&self.manager, &manager.name)
            .filter(|_| is_its_kind && is_in_namespace)?;
        if !manager.namespace.is_empty() {
            manifest["metadata"]["namespace"] = manager.namespace.clone().into();
        }
        Some(manifest)
    }

    /// An ApplicationSet's template is no place for a change to one of its Applications.
    pub(super) fn definer(&self, applied: &Tree, next: &Tree) -> Option<Rc<Definer>> {
        let setup = |tree: &Tree| Setup {
            tree: tree.clone(),
            settings: settings_of(self.source.clone()),
        };
        self.generator.is_none().then(|| {
            Rc::new(Definer {
                manager: None,
                applied: setup(applied),
                next: setup(next),
            })
        })
    }
}

fn settings_of(source: Build) -> SourceSettings {
    SourceSettings {
        builds: vec![source],
        ..SourceSettings::default()
    }
}

pub(super) fn kustomizations(tree: &Tree) -> Files {
    let files = tree
        .files_below("")
        .into_iter()
        .filter(|file| KUSTOMIZATION_FILES.contains(&paths::split(file).1));
    files
        .filter_map(|file| Some((file.to_owned(), tree.text(file)?)))
        .collect()
}

impl GeneratorInput for Tree {
    fn folders(&self, pattern: &str) -> Vec<String> {
        let depth = pattern.split('/').count();
        let folders = self
            .files_below("")
            .into_iter()
            .filter_map(|file| Some(&file[..file.match_indices('/').nth(depth - 1)?.0]));
        folders
            .filter(|folder| glob(pattern, folder))
            .map(str::to_owned)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    fn files(&self, pattern: &str) -> Vec<(String, Value)> {
        let files = self
            .files_below("")
            .into_iter()
            .filter(|file| glob(pattern, file) || glob(&pattern.replace("**/", ""), file));
        files
            .filter_map(|file| Some((file.to_owned(), documents(&self.text(file)?).ok()?.pop()?)))
            .collect()
    }
}

/// Each way in which these files are rendered: by the outermost kustomizations that take them in, by their chart with each
/// of its values files, or as they are.
fn sources_of(tree: &Tree, files: &[String]) -> Vec<(Build, String)> {
    let all = kustomizations(tree);
    let reach_of = |file: &String| {
        let mut reached = BTreeSet::new();
        reach(&all, paths::split(file).0, &mut reached);
        reached
    };
    let reaches: Vec<_> = all.keys().map(|file| (file, reach_of(file))).collect();
    let inner: BTreeSet<_> = reaches
        .iter()
        .flat_map(|(own, reached)| reached.iter().filter(move |file| file != own))
        .collect();
    let mut sources = Vec::new();
    for file in files {
        let mut found: Vec<_> = (reaches
            .iter()
            .filter(|(top, reached)| !inner.contains(top) && reached.contains(file)))
        .map(|(top, _)| {
            (
                Build::Kustomize(Kustomize {
                    folder: paths::split(top).0.into(),
                    ..Kustomize::default()
                }),
                (*top).clone(),
            )
        })
        .collect();
        let chart = format!("/{file}")
            .rsplit_once("/templates/")
            .map(|(folder, _)| folder.trim_start_matches('/').to_owned());
        if let Some(folder) = chart.filter(|folder| {
            paths::join(folder, "Chart.yaml").is_some_and(|file| tree.has_file(&file))
        }) {
            let is_values = |file: &&str| {
                paths::split(file).0 == folder
                    && paths::split(file).1.starts_with("values")
                    && is_yaml_file(file)
            };
            let mut values: Vec<_> = tree
                .files_below(&folder)
                .into_iter()
                .filter(is_values)
                .collect();
            // Beside other values files, the defaults are no cluster's own.
            if values.len() > 1 {
                values.retain(|file| paths::split(file).1 != "values.yaml");
            }
            let release = |file: &str| Helm {
                chart: Chart::Folder(folder.clone()),
                release: "apps".into(),
                values: vec![Values::File(file.into())],
                ..Helm::default()
            };
            found.extend(
                values
                    .into_iter()
                    .map(|file| (Build::Helm(Box::new(release(file))), file.to_owned())),
            );
        }
        if found.is_empty() {
            found.push((Build::Plain(Plain::of_file(file)), file.clone()));
        }
        found.retain(|source| !sources.contains(source));
        sources.extend(found);
    }
    sources
}

/// The managers in the files whose text passes `is_wanted`. It also returns the files that could not be rendered.
pub(super) fn find(
    context: Context<'_>,
    tree: &Tree,
    is_wanted: impl Fn(&str) -> bool,
) -> (Vec<Definition>, Vec<String>) {
    let groups: Vec<_> = KINDS
        .iter()
        .map(|kind| format!("{}/v", kind.kind().group))
        .collect();
    let groups: Vec<_> = groups.iter().map(String::as_str).collect();
    let mut files = context
        .repositories
        .checkout
        .as_ref()
        .map(|checkout| checkout.files_with(tree.commit(), &groups))
        .unwrap_or_default();
    files.retain(|file| {
        is_manifest_file(file) && tree.text(file).is_some_and(|text| is_wanted(&text))
    });
    let (mut all, mut unrendered) = (Vec::new(), Vec::new());
    for (source, anchor) in sources_of(tree, &files) {
        let rendered = match source {
            Build::Plain(_) => context.renderer.read_file(tree, &anchor),
            _ => context.renderer.render(tree, &settings_of(source.clone())),
        };
        let Ok(rendering) = rendered else {
            unrendered.push(anchor);
            continue;
        };
        for manifest in rendering.manifests() {
            let object = reference(manifest);
            let definition = |manager, generator, is_many| Definition {
                manager,
                source: source.clone(),
                anchor: anchor.clone(),
                generator,
                is_many,
            };
            match gitops::kind_of(&object).map(gitops::ManagerKind::generates) {
                Some(Some(APPLICATION)) => {
                    let generated = generators::applications(manifest, tree).into_iter();
                    all.extend(
                        generated
                            .map(|it| definition(it.application, Some(object.clone()), it.is_many)),
                    );
                }
                Some(_) => all.push(definition(manifest.clone(), None, false)),
                None => {}
            }
        }
    }
    (all, unrendered)
}

/// The definitions that may be this manager's. A template need not spell its name out.
pub(super) fn of_manager(
    context: Context<'_>,
    tree: &Tree,
    manager: &ObjectRef,
) -> Vec<(Definition, Value)> {
    let (all, _) = find(context, tree, |text| {
        text.contains(&manager.name) || text.contains("{{")
    });
    all.into_iter()
        .filter_map(|definition| {
            definition
                .of(manager)
                .map(|manifest| (definition, manifest))
        })
        .collect()
}

/// For a manager whose parent cannot be read, if one place in the checkout defines it.
pub(super) fn only_definer(context: Context<'_>, live: &Value) -> Option<Rc<Definer>> {
    let checkout = context.repositories.checkout.as_ref()?;
    let head = Tree::of(checkout, checkout.head(), "").ok()?;
    let [(definition, _)] = &of_manager(context, &head, &reference(live))[..] else {
        return None;
    };
    let written = managed::entries(Document::from_value(&live["metadata"]).root())
        .filter(|entry| entry.is_of(&gitops::field_managers()) && entry.subresource().is_empty())
        .filter_map(|entry| entry.time().parse().ok())
        .max();
    let (applied, _) = checkout.history(checkout.head(), written, &[], 1).pop()?;
    definition.definer(&head.at(&applied).ok()?, &head)
}
