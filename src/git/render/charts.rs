//! Puts a chart together with its dependencies, at the versions that the manager has.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::git::checkout::scratch::Scratch;
use crate::git::checkout::tools::run;
use crate::git::checkout::{Checkout, Tree, fetch};
use crate::git::place::chart::{self, ChartValues};
use crate::gitops::paths;
use crate::gitops::source_settings::{Chart, Revision, is_exact_version};
use crate::k8s::manifest::{documents, items_of, text_of};
use crate::k8s::object::glob;

/// Charts in the repository can depend on each other in a circle.
const MAX_DEPENDENCY_DEPTH: usize = 8;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;

/// Each packaged chart is downloaded once.
#[derive(Default)]
pub(super) struct Downloads {
    packaged: RefCell<HashMap<Chart, Rc<Scratch>>>,
    repositories: RefCell<HashMap<String, Rc<Checkout>>>,
}

pub(super) struct ChartExport<'a> {
    pub tree: &'a Tree,
    pub scratch: &'a Scratch,
    pub downloads: &'a Downloads,
    pub doubt: Option<&'static str>,
}

impl Downloads {
    fn tree(&self, url: &str, commit: &str) -> anyhow::Result<Tree> {
        let mut known = self.repositories.borrow_mut();
        if !known.contains_key(url) {
            known.insert(url.into(), Rc::new(fetch(url)?));
        }
        Tree::of(&known[url], commit, url)
            .map_err(|_| anyhow::anyhow!("the commit that its chart is from could not be fetched"))
    }

    /// Returns the folder of the unpacked chart.
    fn get(&self, url: &str, name: &str, version: &str) -> anyhow::Result<PathBuf> {
        let key = Chart::Remote {
            url: url.into(),
            name: name.into(),
            version: version.into(),
        };
        if !self.packaged.borrow().contains_key(&key) {
            let schemes = ["oci://", "https://", "http://"];
            ensure!(
                schemes.iter().any(|scheme| url.starts_with(scheme)),
                "the repository of the chart {name} is not given by a URL"
            );
            let (folder, repository, version) = (
                Scratch::new()?,
                format!("--repo={url}"),
                format!("--version={version}"),
            );
            let in_registry = format!("{}/{name}", url.trim_end_matches('/'));
            let source = if url.starts_with("oci://") {
                vec!["--", in_registry.trim_end_matches('/')]
            } else {
                vec![&*repository, "--", name]
            };
            run(
                "helm",
                &[&["pull", "--untar", &*version], &source[..]].concat(),
                folder.path(),
            )?;
            self.packaged
                .borrow_mut()
                .insert(key.clone(), Rc::new(folder));
        }
        let mut unpacked = std::fs::read_dir(self.packaged.borrow()[&key].path())?
            .flatten()
            .map(|entry| entry.path());
        unpacked
            .find(|path| path.join("Chart.yaml").is_file())
            .context("helm pulled no chart")
    }
}

impl ChartExport<'_> {
    /// Copies the chart to `to` in the scratch folder.
    pub(super) fn add(&mut self, chart: &Chart, to: &str) -> anyhow::Result<()> {
        ensure!(
            to.matches("/charts/").count() <= MAX_DEPENDENCY_DEPTH,
            "its charts depend on each other in a circle"
        );
        match chart {
            Chart::Folder(folder) => {
                self.tree.export_folder(folder, self.scratch, to)?;
                self.add_dependencies(folder, to)
            }
            Chart::Recorded(json) => self.add_recorded(&serde_json::from_str(json)?, to),
            Chart::Elsewhere {
                url,
                commit,
                folder,
            } => {
                let mut export = ChartExport {
                    tree: &self.downloads.tree(url, commit)?,
                    ..*self
                };
                export.add(&Chart::Folder(folder.clone()), to)?;
                self.doubt = export.doubt;
                Ok(())
            }
            Chart::Remote { url, name, version } => {
                let folder = self.downloads.get(url, name, version)?;
                for entry in walkdir::WalkDir::new(&folder)
                    .into_iter()
                    .flatten()
                    .filter(|entry| entry.file_type().is_file())
                {
                    self.scratch.write(
                        &format!("{to}/{}", entry.path().strip_prefix(&folder)?.display()),
                        &std::fs::read(entry.path())?,
                    )?;
                }
                Ok(())
            }
        }
    }

    fn add_recorded(&mut self, chart: &Value, to: &str) -> anyhow::Result<()> {
        for (name, content) in [
            ("Chart.yaml", &chart["metadata"]),
            ("values.yaml", &chart["values"]),
        ] {
            self.scratch
                .write(&format!("{to}/{name}"), content.to_string().as_bytes())?;
        }
        // Whoever may write Secrets in the namespace can write the record.
        let inside = |name: &str| {
            paths::join("", name)
                .filter(|_| !name.starts_with('/'))
                .context("its record names a file outside of the chart")
        };
        for file in items_of(&chart["templates"])
            .iter()
            .chain(items_of(&chart["files"]))
        {
            let content = BASE64_STANDARD.decode(text_of(&file["data"]))?;
            self.scratch.write(
                &format!("{to}/{}", inside(text_of(&file["name"]))?),
                &content,
            )?;
        }
        for dependency in items_of(&chart["metadata"]["dependencies"]) {
            let name = text_of(&dependency["name"]);
            let locked = items_of(&chart["lock"]["dependencies"])
                .iter()
                .find(|entry| entry["name"] == name);
            let [url, version] = ["repository", "version"]
                .map(|field| text_of(&locked.unwrap_or(dependency)[field]).to_owned());
            self.add(&Chart::Remote { url, name: name.into(), version }, &format!("{to}/charts/{}", inside(name)?))
                .context("Helm's record lacks the charts that its chart depends on; give the chart's folder with --path")?;
        }
        Ok(())
    }

    fn dependencies_in(&self, folder: &str, names: [&str; 2]) -> Vec<Value> {
        let read = |name| {
            documents(&self.tree.text(&paths::join(folder, name)?)?)
                .ok()?
                .pop()
        };
        names
            .into_iter()
            .filter_map(read)
            .flat_map(|file| items_of(&file["dependencies"]).to_vec())
            .collect()
    }

    /// The lock file has the versions that the manager builds with.
    fn add_dependencies(&mut self, folder: &str, to: &str) -> anyhow::Result<()> {
        let locked = self.dependencies_in(folder, ["Chart.lock", "requirements.lock"]);
        let committed = paths::join(folder, "charts").unwrap_or_default();
        for (number, dependency) in self
            .dependencies_in(folder, ["Chart.yaml", "requirements.yaml"])
            .iter()
            .enumerate()
        {
            let (name, url) = (
                text_of(&dependency["name"]),
                text_of(&dependency["repository"]),
            );
            let is_its = |file: &&str| {
                paths::below(&committed, file).is_some_and(|file| {
                    file == format!("{name}/Chart.yaml") || glob(&format!("{name}-*.tgz"), file)
                })
            };
            if url.is_empty() || self.tree.files_below(&committed).iter().any(is_its) {
                continue;
            }
            let pinned = locked
                .get(number)
                .filter(|entry| entry["name"] == name)
                .unwrap_or(dependency);
            let version = text_of(&pinned["version"]);
            let chart = if let Some(path) = url.strip_prefix("file://") {
                let inside = paths::join(folder, path).filter(|_| !path.starts_with('/'));
                Chart::Folder(
                    inside
                        .with_context(|| format!("the path {path} leads out of the repository"))?,
                )
            } else {
                self.doubt = self.doubt.or((!is_exact_version(version)).then_some(
                    "a dependency of its chart has a range of versions, and no lock file",
                ));
                Chart::Remote {
                    url: url.into(),
                    name: name.into(),
                    version: version.into(),
                }
            };
            ensure!(
                !name.contains('/') && name != "..",
                "a dependency of its chart has no valid name"
            );
            self.add(&chart, &format!("{to}/charts/{name}"))?;
        }
        Ok(())
    }
}

/// Every word inside the `{{ }}` of a chart and its dependencies, and of the values that it may render as templates.
pub(super) fn words_in_templates(folder: &Path) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    for entry in walkdir::WalkDir::new(folder).into_iter().flatten() {
        let mut bytes = std::fs::read(entry.path()).unwrap_or_default();
        if entry
            .path()
            .extension()
            .is_some_and(|extension| extension == "tgz")
        {
            let packed = std::mem::take(&mut bytes);
            let _ = flate2::read::GzDecoder::new(&packed[..])
                .take(MAX_UNPACKED_BYTES)
                .read_to_end(&mut bytes);
        }
        for action in String::from_utf8_lossy(&bytes)
            .split("{{")
            .skip(1)
            .filter_map(|rest| rest.split("}}").next())
        {
            if !action.trim_start_matches(['-', ' ']).starts_with("/*") {
                words.extend(
                    action
                        .split(|c: char| !c.is_ascii_alphanumeric())
                        .map(str::to_owned),
                );
            }
        }
    }
    words
}

pub(super) fn merge_into(values: &mut Value, more: Option<Value>) {
    if let Some(more @ Value::Object(_)) = more {
        json_patch::merge(values, &more);
    }
}

fn helm_show(part: &str, chart: &Path) -> anyhow::Result<Option<Value>> {
    let shown = run(
        "helm",
        &["show", part, &chart.to_string_lossy()],
        Path::new("."),
    )?;
    Ok(documents(&shown).unwrap_or_default().pop())
}

/// The defaults of a chart and of its dependencies, and the values that their unpacked templates name.
pub(super) fn chart_defaults(chart: &Path) -> anyhow::Result<ChartValues> {
    let mut values = ChartValues {
        effective: json!({}),
        own: json!({}),
        words: BTreeSet::new(),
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
        for dependency in items_of(&helm_show("chart", chart)?.unwrap_or_default()["dependencies"])
        {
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
            // A library's templates run with the values of the chart that uses it.
            if helm_show("chart", path)?.is_some_and(|chart| chart["type"] == "library") {
                merge_into(&mut values.effective, Some(inner.effective.clone()));
            }
            values.effective[key] = inner.effective;
            values.referenced.extend(
                inner
                    .referenced
                    .into_iter()
                    .map(|path| [vec![key.to_owned()], path].concat()),
            );
        }
    }
    merge_into(&mut values.effective, helm_show("values", chart)?);
    Ok(values)
}
