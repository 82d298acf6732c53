//! Runs `kustomize` on a copy of the files that a kustomization names.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::charts::{ChartExport, Downloads};
use super::{Yield, add_metadata};
use crate::git::checkout::Tree;
use crate::git::checkout::scratch::Scratch;
use crate::git::checkout::tools::{Missing, run};
use crate::git::place::kustomization::{Named, named_in};
use crate::gitops::argo::helm_charts::inflated_charts;
use crate::gitops::paths;
use crate::gitops::source_settings::{
    KUSTOMIZATION_FILES, Kustomize, Product, Revision, add_overrides,
};
use crate::k8s::manifest::{documents, is_yaml_file, objects};

pub(in crate::git) fn kustomization_in(tree: &Tree, folder: &str) -> Option<String> {
    KUSTOMIZATION_FILES
        .iter()
        .filter_map(|name| paths::join(folder, name))
        .find(|file| tree.has_file(file))
}

/// What Flux makes of a folder without a kustomization: every manifest below it, and every folder that has one.
fn generated_kustomization(tree: &Tree, folder: &str) -> Value {
    let mut resources = BTreeSet::new();
    for file in tree.files_below(folder) {
        let folders = file.match_indices('/').map(|(at, _)| &file[..at]);
        let mut inner = folders.filter(|inner| inner.len() > folder.len());
        let is_object = || {
            is_yaml_file(file)
                && tree
                    .text(file)
                    .is_some_and(|text| text.contains("apiVersion"))
        };
        let resource = inner
            .find(|inner| kustomization_in(tree, inner).is_some())
            .or_else(|| is_object().then_some(file));
        resources.extend(resource.and_then(|resource| paths::below(folder, resource)));
    }
    json!({"resources": resources})
}

struct Export<'a> {
    tree: &'a Tree,
    scratch: &'a Scratch,
    downloads: &'a Downloads,
    done: BTreeSet<String>,
    has_charts: bool,
    doubt: Option<&'static str>,
}

impl Export<'_> {
    /// Copies what `settings`, a kustomization or a transformer's configuration in `folder`, names.
    fn add_named(&mut self, settings: &Value, folder: &str) -> anyhow::Result<()> {
        for inflated in inflated_charts(self.tree, settings, folder)? {
            let mut export = ChartExport {
                tree: self.tree,
                scratch: self.scratch,
                downloads: self.downloads,
                doubt: self.doubt,
            };
            export.add(&inflated.helm.chart, &inflated.folder)?;
            (self.doubt, self.has_charts) = (export.doubt, true);
        }
        for named in named_in(settings, folder) {
            match named {
                Named::Outside(path) => bail!("the path {path} leads out of the repository"),
                Named::Remote { is_pinned } => {
                    self.doubt = self
                        .doubt
                        .or((!is_pinned).then_some("it has a remote base without a version"));
                }
                Named::Path {
                    path,
                    is_configuration,
                } => self.add(&path, is_configuration.then_some(folder))?,
            }
        }
        Ok(())
    }

    /// The paths in a transformer's configuration start at the folder of the kustomization that uses it.
    fn add(&mut self, path: &str, configured_in: Option<&str>) -> anyhow::Result<()> {
        let kustomization = kustomization_in(self.tree, path);
        let file = kustomization.as_deref().unwrap_or(path);
        if !self.tree.has_file(file) || !self.done.insert(format!("{file} {configured_in:?}")) {
            return Ok(());
        }
        self.scratch.write(file, &self.tree.bytes(file)?)?;
        let read = || documents(&self.tree.read(file)?).with_context(|| file.to_owned());
        match (kustomization.is_some(), configured_in) {
            (true, None) => read()?
                .iter()
                .try_for_each(|settings| self.add_named(settings, path)),
            (true, Some(_)) => bail!("{file} yields transformers, whose own files cannot be told"),
            (false, Some(folder)) => read()?
                .iter()
                .try_for_each(|settings| self.add_named(settings, folder)),
            (false, None) => Ok(()),
        }
    }
}

pub(super) fn render(
    tree: &Tree,
    build: &Kustomize,
    downloads: &Downloads,
) -> anyhow::Result<Yield> {
    let folder = &build.folder;
    ensure!(
        !tree.files_below(folder).is_empty(),
        "this checkout has no folder {folder}"
    );
    let own = kustomization_in(tree, folder);
    let mut kustomization = match &own {
        Some(file) => documents(&tree.read(file)?)
            .with_context(|| file.clone())?
            .pop()
            .unwrap_or_default(),
        None if build.product == Product::Flux => generated_kustomization(tree, folder),
        None => bail!("{folder} has no kustomization"),
    };
    add_overrides(&mut kustomization, &build.overrides, build.product);
    let scratch = Scratch::new()?;
    let mut export = Export {
        tree,
        scratch: &scratch,
        downloads,
        done: BTreeSet::new(),
        has_charts: false,
        doubt: None,
    };
    export.add_named(&kustomization, folder)?;
    let file = own
        .or_else(|| paths::join(folder, KUSTOMIZATION_FILES[0]))
        .unwrap_or_default();
    scratch.write(&file, kustomization.to_string().as_bytes())?;
    // Argo CD can have deployed such a kustomization only with that flag, and Flux never does.
    let helm = (export.has_charts && build.product == Product::ArgoCd).then_some("--enable-helm");
    let flags: Vec<_> = ["--load-restrictor=LoadRestrictionsNone"]
        .into_iter()
        .chain(helm)
        .collect();
    let mut yaml = run_build(&scratch.path().join(folder), &flags)
        .map_err(|error| without_scratch(&error, &scratch))?;
    if let Some(variables) = &build.variables {
        yaml = variables.substitute(&yaml);
    }
    let mut manifests = objects(&yaml).context("what kustomize printed")?;
    add_metadata(&mut manifests, &build.metadata);
    Ok(Yield {
        manifests,
        doubt: export.doubt,
    })
}

/// The folder is gone by the time that the user reads the message.
pub(super) fn without_scratch(error: &anyhow::Error, scratch: &Scratch) -> anyhow::Error {
    anyhow::anyhow!(format!("{error:#}").replace(&format!("{}/", scratch.path().display()), ""))
}

/// One of a HelmRelease's post-renderers.
pub(super) fn post_render(yaml: &str, renderer: &Value) -> anyhow::Result<String> {
    let (scratch, mut kustomization) = (Scratch::new()?, json!({"resources": ["all.yaml"]}));
    add_overrides(&mut kustomization, renderer, Product::Flux);
    scratch.write("all.yaml", yaml.as_bytes())?;
    scratch.write(KUSTOMIZATION_FILES[0], kustomization.to_string().as_bytes())?;
    run_build(scratch.path(), &[])
}

fn run_build(folder: &Path, flags: &[&str]) -> anyhow::Result<String> {
    let build = |program, command| run(program, &[&[command], flags, &["."]].concat(), folder);
    match build("kustomize", "build") {
        Err(error) if error.is::<Missing>() => build("kubectl", "kustomize"),
        built => built,
    }
}
