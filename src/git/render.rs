//! Renders a commit as a manager would, with the real `kustomize` and `helm`.
//!
//! The tools see only copies of committed files, in a folder of their own.

mod charts;
mod helm;
mod kustomize;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use indicatif::ProgressBar;
use serde_json::Value;

use self::charts::Downloads;
pub(super) use self::kustomize::kustomization_in;
use super::checkout::Tree;
use super::rendering::Rendering;
use crate::cluster::Cluster;
use crate::gitops::source_settings::{Build, Plain, Revision, SourceSettings};
use crate::gitops::{self, argo};
use crate::k8s::api_resources::Catalog;
use crate::k8s::manifest::{is_manifest_file, objects};
use crate::text::output;

pub(super) type Rendered = Result<Rc<Rendering>, String>;

pub(super) struct Renderer {
    cluster: Cluster,
    runtime: tokio::runtime::Handle,
    catalog: Arc<Catalog>,
    server_version: OnceCell<Option<String>>,
    downloads: Downloads,
    pub progress: ProgressBar,
    /// By the commit and the settings.
    known: RefCell<HashMap<String, Rendered>>,
    /// Those that define managers, and so are asked for again for each of those.
    definitions: RefCell<HashMap<String, Rendered>>,
}

/// What one build yields.
#[derive(Default)]
struct Yield {
    manifests: Vec<Value>,
    doubt: Option<&'static str>,
}

fn hidden_progress() -> ProgressBar {
    let progress = output::progress("{spinner} {human_pos} renderings tried");
    progress.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    progress
}

impl Renderer {
    pub(super) fn new(
        cluster: Cluster,
        runtime: tokio::runtime::Handle,
        catalog: Arc<Catalog>,
    ) -> Self {
        Self {
            cluster,
            runtime,
            catalog,
            server_version: OnceCell::new(),
            downloads: Downloads::default(),
            progress: hidden_progress(),
            known: RefCell::default(),
            definitions: RefCell::default(),
        }
    }

    pub(super) fn render(&self, tree: &Tree, settings: &SourceSettings) -> Rendered {
        let render = || {
            self.render_anew(tree, settings)
                .map(Rc::new)
                .map_err(|error| format!("{error:#}"))
        };
        if !tree.edits().is_empty() {
            return render();
        }
        let key = format!("{} {settings:?}", tree.commit());
        if let Some(rendered) = self
            .known
            .borrow()
            .get(&key)
            .or(self.definitions.borrow().get(&key))
        {
            return rendered.clone();
        }
        let rendered = render();
        let defines = rendered.as_ref().map_or(true, |rendering| {
            rendering
                .objects()
                .keys()
                .any(|object| gitops::kind_of(object).is_some())
        });
        if defines {
            &self.definitions
        } else {
            &self.known
        }
        .borrow_mut()
        .insert(key, rendered.clone());
        rendered
    }

    /// The objects of a file that is applied as it is. Rendering it would search its folder, once for each file in there.
    pub(super) fn read_file(&self, tree: &Tree, file: &str) -> Rendered {
        let mut manifests = manifests_in(tree, file).map_err(|error| format!("{error:#}"))?;
        manifests.retain(|manifest| !argo::is_hook(manifest));
        Ok(Rc::new(Rendering::new(manifests, "", &self.catalog)))
    }

    /// For when a manager is done with, so that memory does not grow with their number.
    pub(super) fn forget_members(&self) {
        self.known.borrow_mut().clear();
    }

    fn render_anew(&self, tree: &Tree, settings: &SourceSettings) -> anyhow::Result<Rendering> {
        self.progress.inc(1);
        let (mut manifests, mut doubt) = (Vec::new(), settings.doubt);
        for build in &settings.builds {
            let yielded = match build {
                Build::Plain(build) => Yield {
                    manifests: plain(tree, build)?,
                    doubt: None,
                },
                Build::Kustomize(build) => kustomize::render(tree, build, &self.downloads)?,
                Build::Helm(build) => self.helm(tree, build)?,
            };
            manifests.extend(
                yielded
                    .manifests
                    .into_iter()
                    .filter(|manifest| !argo::is_hook(manifest) || build.is_flux_kustomization()),
            );
            doubt = doubt.or(yielded.doubt);
        }
        let mut rendering = Rendering::new(manifests, &settings.namespace, &self.catalog);
        rendering.doubt = doubt;
        Ok(rendering)
    }
}

fn plain(tree: &Tree, build: &Plain) -> anyhow::Result<Vec<Value>> {
    let files = tree.files_below(&build.folder);
    ensure!(
        !files.is_empty(),
        "this checkout has no folder {}",
        build.folder
    );
    let mut all = Vec::new();
    for file in files.into_iter().filter(|file| build.takes(file)) {
        all.extend(manifests_in(tree, file)?);
    }
    Ok(all)
}

fn manifests_in(tree: &Tree, file: &str) -> anyhow::Result<Vec<Value>> {
    if file.ends_with(".jsonnet") {
        bail!("{file} is Jsonnet, which cannot be rendered");
    } else if !is_manifest_file(file) {
        return Ok(Vec::new());
    }
    let text = tree.read(file)?;
    if text.contains(argo::SKIP_FILE) {
        return Ok(Vec::new());
    }
    objects(&text).with_context(|| file.to_owned())
}

/// Flux's `commonMetadata`.
fn add_metadata(manifests: &mut [Value], metadata: &Value) {
    for manifest in manifests.iter_mut().filter(|_| metadata.is_object()) {
        json_patch::merge(&mut manifest["metadata"], metadata);
    }
}
