//! Renders the workspace as a manager would, with the real `kustomize` and `helm`.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};

use super::tools::run;
use super::workspace::Workspace;
use crate::git::place::chart::{self, ChartValues};
use crate::git::place::proof::Rendering;
use crate::gitops::paths;
use crate::gitops::source_settings::{
    self, Build, Chart, Helm, KUSTOMIZATION_FILES, Kustomize, Plain, Values,
};
use crate::k8s::manifest::{documents, is_manifest_file, is_yaml_file, items_of, objects, text_of};
use crate::k8s::object::glob;

pub(super) struct Renderer<'a> {
    pub workspace: &'a Workspace,
    /// Flags that tell Helm about the cluster.
    cluster_flags: &'a [String],
    /// Where each chart lies, complete with its dependencies.
    charts: RefCell<HashMap<Chart, PathBuf>>,
}

impl<'a> Renderer<'a> {
    pub(super) fn new(workspace: &'a Workspace, cluster_flags: &'a [String]) -> Self {
        Self {
            workspace,
            cluster_flags,
            charts: RefCell::default(),
        }
    }

    pub(super) fn render(&self, builds: &[Build]) -> anyhow::Result<Rendering> {
        let mut all = Vec::new();
        for build in builds {
            all.extend(match build {
                Build::Plain(plain) => self.plain(plain)?,
                Build::Kustomize(kustomize) => self.kustomize(kustomize)?,
                Build::Helm(helm) => self.helm(helm)?,
            });
        }
        Ok(Rendering::new(all))
    }

    fn require_folder(&self, folder: &str) -> anyhow::Result<PathBuf> {
        let path = self.workspace.path(folder);
        ensure!(path.is_dir(), "this checkout has no folder {folder}");
        Ok(path)
    }

    fn read(&self, file: &str) -> anyhow::Result<String> {
        crate::text::files::read_text(self.workspace.path(file), 64)
            .with_context(|| file.to_owned())
    }

    fn plain(&self, plain: &Plain) -> anyhow::Result<Vec<Value>> {
        let folder = self.require_folder(&plain.folder)?;
        let walk = walkdir::WalkDir::new(&folder).max_depth(if plain.is_recursive {
            usize::MAX
        } else {
            1
        });
        let mut all = Vec::new();
        for entry in walk
            .sort_by_file_name()
            .into_iter()
            .flatten()
            .filter(|entry| entry.path().is_file())
        {
            let name = entry.path().strip_prefix(&folder)?.to_string_lossy();
            let matches = |globs: &[String]| globs.iter().any(|pattern| glob(pattern, &name));
            if matches(&plain.exclude) || !(plain.include.is_empty() || matches(&plain.include)) {
                continue;
            }
            let file = paths::join(&plain.folder, &name).unwrap_or_default();
            if name.ends_with(".jsonnet") {
                bail!("{file} is Jsonnet, which cannot be rendered");
            } else if is_manifest_file(&name) {
                all.extend(objects(&self.read(&file)?).with_context(|| file.clone())?);
            }
        }
        Ok(all)
    }

    pub(super) fn kustomization_in(&self, folder: &str) -> Option<String> {
        let mut files = KUSTOMIZATION_FILES
            .iter()
            .filter_map(|name| paths::join(folder, name));
        files.find(|file| self.workspace.path(file).is_file())
    }

    /// What Flux makes of a folder without a kustomization: every manifest below it, and every folder that has one.
    fn generated_kustomization(&self, folder: &str) -> Value {
        let mut resources = BTreeSet::new();
        for file in self.workspace.files_below(folder) {
            let folders = file.match_indices('/').map(|(at, _)| &file[..at]);
            let mut inner = folders.filter(|inner| inner.len() > folder.len());
            let is_object = || {
                is_yaml_file(file)
                    && self
                        .read(file)
                        .is_ok_and(|text| text.contains("apiVersion"))
            };
            let resource = inner
                .find(|inner| self.kustomization_in(inner).is_some())
                .or_else(|| is_object().then_some(file));
            resources.extend(resource.and_then(|resource| paths::below(folder, resource)));
        }
        json!({"resources": resources})
    }

    fn kustomize(&self, build: &Kustomize) -> anyhow::Result<Vec<Value>> {
        let folder = self.require_folder(&build.folder)?;
        let (file, mut kustomization) = match self.kustomization_in(&build.folder) {
            Some(file) => {
                let read = documents(&self.read(&file)?)
                    .with_context(|| file.clone())?
                    .pop();
                (file, read.unwrap_or_default())
            }
            None => (
                paths::join(&build.folder, KUSTOMIZATION_FILES[0]).unwrap_or_default(),
                self.generated_kustomization(&build.folder),
            ),
        };
        source_settings::add_overrides(&mut kustomization, &build.overrides);
        let yaml = self
            .workspace
            .with_text(&file, &kustomization.to_string(), || {
                kustomize_build(&folder)
            })??;
        let yaml = build
            .variables
            .as_ref()
            .map_or_else(|| yaml.clone(), |variables| variables.substitute(&yaml));
        let mut all = objects(&yaml).context("what kustomize printed")?;
        if build.metadata.is_object() {
            for object in &mut all {
                json_patch::merge(&mut object["metadata"], &build.metadata);
            }
        }
        Ok(all)
    }

    fn helm(&self, build: &Helm) -> anyhow::Result<Vec<Value>> {
        let scratch = self.workspace.new_folder()?;
        let mut arguments = vec![
            format!("--name-template={}", build.release),
            self.chart(&build.chart)?.display().to_string(),
        ];
        arguments.extend([
            format!("--namespace={}", build.namespace),
            "--include-crds".into(),
            "--no-hooks".into(),
        ]);
        for (number, values) in build.values.iter().enumerate() {
            let path = match values {
                Values::File(file) => self.workspace.path(file),
                Values::Inline(values) => {
                    let path = scratch.join(format!("{number}.yaml"));
                    std::fs::write(&path, values.to_string())?;
                    path
                }
            };
            arguments.push(format!("--values={}", path.display()));
        }
        let flags = arguments
            .iter()
            .chain(&build.flags)
            .chain(self.cluster_flags)
            .map(String::as_str);
        let mut yaml = run(
            "helm",
            &["template"].into_iter().chain(flags).collect::<Vec<_>>(),
            &scratch,
        )?;
        for renderer in &build.post_renderers {
            let mut kustomization = json!({"resources": ["all.yaml"]});
            source_settings::add_overrides(&mut kustomization, renderer);
            std::fs::write(scratch.join("all.yaml"), &yaml)?;
            std::fs::write(
                scratch.join(KUSTOMIZATION_FILES[0]),
                kustomization.to_string(),
            )?;
            yaml = kustomize_build(&scratch)?;
        }
        objects(&yaml).context("what helm printed")
    }

    /// Downloads a packaged chart, or the dependencies that one in Git lacks.
    fn chart(&self, chart: &Chart) -> anyhow::Result<PathBuf> {
        if let Some(path) = self.charts.borrow().get(chart) {
            return Ok(path.clone());
        }
        let path = match chart {
            Chart::Folder(folder) => {
                let path = self.require_folder(folder)?;
                if run("helm", &["dependency", "list", "."], &path)?
                    .lines()
                    .any(|line| line.trim_end().ends_with("missing"))
                {
                    run("helm", &["dependency", "update", "."], &path)?;
                }
                path
            }
            Chart::Remote { url, name, version } => {
                let folder = self.workspace.new_folder()?;
                let (repository, version) =
                    (format!("--repo={url}"), format!("--version={version}"));
                let in_registry = format!("{}/{name}", url.trim_end_matches('/'));
                let source = if url.starts_with("oci://") {
                    vec!["--", in_registry.trim_end_matches('/')]
                } else {
                    vec![&*repository, "--", name]
                };
                run(
                    "helm",
                    &[&["pull", "--untar", &*version], &source[..]].concat(),
                    &folder,
                )?;
                let mut unpacked = std::fs::read_dir(&folder)?
                    .flatten()
                    .map(|entry| entry.path());
                unpacked
                    .find(|path| path.join("Chart.yaml").is_file())
                    .context("helm pulled no chart")?
            }
        };
        self.charts.borrow_mut().insert(chart.clone(), path.clone());
        Ok(path)
    }

    pub(super) fn chart_values(&self, build: &Helm) -> anyhow::Result<ChartValues> {
        let mut values = chart_defaults(&self.chart(&build.chart)?)?;
        for own in &build.values {
            let own = match own {
                Values::File(file) => documents(&self.read(file)?)
                    .with_context(|| file.clone())?
                    .pop(),
                Values::Inline(own) => Some(own.clone()),
            };
            merge_into(&mut values.effective, own);
        }
        Ok(values)
    }
}

fn merge_into(values: &mut Value, more: Option<Value>) {
    if let Some(more @ Value::Object(_)) = more {
        json_patch::merge(values, &more);
    }
}

fn kustomize_build(folder: &Path) -> anyhow::Result<String> {
    run(
        "kustomize",
        &["build", "--load-restrictor=LoadRestrictionsNone", "."],
        folder,
    )
}

/// The defaults of a chart and of its dependencies, and the values that their unpacked templates name.
fn chart_defaults(chart: &Path) -> anyhow::Result<ChartValues> {
    let show = |part: &str| {
        anyhow::Ok(
            documents(&run(
                "helm",
                &["show", part, &chart.to_string_lossy()],
                Path::new("."),
            )?)
            .unwrap_or_default()
            .pop(),
        )
    };
    let mut values = ChartValues {
        effective: json!({}),
        referenced: BTreeSet::new(),
    };
    for entry in walkdir::WalkDir::new(chart.join("templates"))
        .into_iter()
        .flatten()
    {
        values.referenced.extend(chart::references_in(
            &std::fs::read_to_string(entry.path()).unwrap_or_default(),
        ));
    }
    let packed: Vec<_> = std::fs::read_dir(chart.join("charts"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    if !packed.is_empty() {
        for dependency in items_of(&show("chart")?.unwrap_or_default()["dependencies"]) {
            let name = text_of(&dependency["name"]);
            let is_its = |path: &&PathBuf| {
                path.file_name().is_some_and(|file| {
                    file == name || glob(&format!("{name}-*.tgz"), &file.to_string_lossy())
                })
            };
            let Some(path) = packed.iter().find(is_its) else {
                continue;
            };
            let (key, inner) = (
                dependency["alias"].as_str().unwrap_or(name),
                chart_defaults(path)?,
            );
            values.effective[key] = inner.effective;
            values.referenced.extend(
                inner
                    .referenced
                    .into_iter()
                    .map(|path| [vec![key.to_owned()], path].concat()),
            );
        }
    }
    merge_into(&mut values.effective, show("values")?);
    Ok(values)
}
