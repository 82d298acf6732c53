//! Runs `kustomize` on a copy of the files that a kustomization names.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use ignore::gitignore::GitignoreBuilder;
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

/// The files below the folder that get into Flux's artifact. Its rules are Git's, in files named `.sourceignore`.
fn files_in_artifact<'a>(tree: &'a Tree, build: &Kustomize) -> Vec<&'a str> {
    let in_files = tree.files_below("").into_iter().filter_map(|file| {
        let (folder, name) = paths::split(file);
        (name == ".sourceignore").then(|| Some((folder, tree.text(file)?.clone())))?
    });
    let mut texts: Vec<_> = in_files.collect();
    texts.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
    texts.insert(0, ("", build.ignore_rules.clone()));
    let rules: Vec<_> = texts
        .iter()
        .filter_map(|(folder, text)| {
            let mut builder = GitignoreBuilder::new("");
            for line in text.lines() {
                builder.add_line(None, line).ok()?;
            }
            Some((folder, builder.build().ok()?))
        })
        .collect();
    let is_left_out = |file: &str| {
        let mut answers = rules.iter().filter_map(|(folder, rules)| {
            Some(rules.matched_path_or_any_parents(paths::below(folder, file)?, false))
        });
        answers
            .find(|answer| !answer.is_none())
            .is_some_and(|answer| answer.is_ignore())
    };
    tree.files_below(&build.folder)
        .into_iter()
        .filter(|file| !is_left_out(file))
        .collect()
}

/// What Flux makes of a folder without a kustomization: every manifest below it, and every folder that has one.
fn generated_kustomization(tree: &Tree, build: &Kustomize) -> Value {
    let (folder, mut resources) = (&build.folder, BTreeSet::new());
    for file in files_in_artifact(tree, build) {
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
        None if build.product == Product::Flux => generated_kustomization(tree, build),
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
    let (tools, mut flags) = (
        Scratch::new()?,
        vec!["--load-restrictor=LoadRestrictionsNone".to_owned()],
    );
    // Argo CD can have deployed such a kustomization only with Helm turned on, and Flux never does.
    if export.has_charts && build.product == Product::ArgoCd {
        flags.extend(helm_flags(&tools)?);
    }
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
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
        Err(missing) if missing.is::<Missing>() => build("kubectl", "kustomize").map_err(|error| {
            if error.is::<Missing>() {
                missing
            } else {
                error
            }
        }),
        result => result,
    }
}

/// kustomize hands a repository's texts to Helm where a flag could stand, and some of Helm's flags run programs.
const CAREFUL_HELM: &str = r#"#!/bin/sh
refuse() { echo "Error: its helmCharts would run helm with $1" >&2; exit 1; }
case $1 in version | template) ;; *) refuse "$1" ;; esac
for word; do
  case $word in
    -c | -f | --short | --values | --namespace | --generate-name | --api-versions | --kube-version) ;;
    --include-crds | --skip-tests | --no-hooks | --debug | --devel) ;;
    -*) refuse "${word%%=*}" ;;
  esac
done
exec helm "$@"
"#;

/// The flags that let kustomize inflate charts. `folder` must hold nothing of the repository.
fn helm_flags(folder: &Scratch) -> anyhow::Result<[String; 2]> {
    let script = folder.path().join("helm");
    folder.write("helm", CAREFUL_HELM.as_bytes())?;
    std::fs::set_permissions(&script, Permissions::from_mode(0o700))?;
    Ok([
        "--enable-helm".into(),
        format!("--helm-command={}", script.display()),
    ])
}
