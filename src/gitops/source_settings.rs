//! How a manager turns a repository into objects.

use serde_json::Value;

pub(crate) use super::flux::variables::Variables;
use super::{APPLICATION, HELM_RELEASE, KUSTOMIZATION, argo, flux, paths};
use crate::fields::field::Field;
use crate::k8s::manifest::{items_of, reference, text_of};
use crate::k8s::object::ObjectRef;

/// One source of a manager. Paths start at the root of the checkout.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Build {
    Plain(Plain),
    Kustomize(Kustomize),
    Helm(Helm),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Plain {
    pub folder: String,
    pub is_recursive: bool,
    /// Globs on the path below the folder. No glob includes everything.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Kustomize {
    pub folder: String,
    /// What the manager adds to the kustomization, in that file's format.
    pub overrides: Value,
    /// Labels and annotations that Flux then sets on each object.
    pub metadata: Value,
    pub variables: Option<Variables>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Helm {
    pub chart: Chart,
    pub release: String,
    pub namespace: String,
    /// Later ones win.
    pub values: Vec<Values>,
    /// Flags such as `--set`, which win over all of those.
    pub flags: Vec<String>,
    /// Kustomizations that are run over the result.
    pub post_renderers: Vec<Value>,
    /// The field of the manager that holds its own values.
    pub inline: Field,
}

impl Helm {
    /// The last values file, since earlier ones tend to be common to several releases. A chart's `values.yaml` holds its
    /// defaults, unless the chart has no templates and only wraps others.
    pub(crate) fn own_values_file(&self, exists: impl Fn(&str) -> bool) -> Option<String> {
        let in_chart = |name| match &self.chart {
            Chart::Folder(folder) => paths::join(folder, name),
            Chart::Remote { .. } => None,
        };
        let defaults = in_chart("values.yaml");
        let mut files = self.values.iter().filter_map(|values| match values {
            Values::File(file) if Some(file) != defaults.as_ref() => Some(file.clone()),
            _ => None,
        });
        files.next_back().or_else(|| {
            defaults
                .clone()
                .filter(|_| in_chart("templates").is_some_and(|path| !exists(&path)))
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Chart {
    Folder(String),
    Remote {
        url: String,
        name: String,
        version: String,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Values {
    File(String),
    Inline(Value),
}

/// What a recipe needs to know beside the manager.
pub(crate) trait Surroundings {
    fn has_file(&self, path: &str) -> bool;

    /// A source or a ConfigMap, if it can be read.
    fn related(&self, object: &ObjectRef) -> Option<Value>;

    /// The source and folder that hold the files of one of Flux's sources.
    fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String);

    /// Fails with the cause unless the checkout is of the repository at `url`, and has `commit`. Either may be empty.
    fn check_repository(&self, url: &str, commit: &str) -> Result<(), String>;
}

/// Fails with the cause if the manager uses something that cannot be rendered here.
pub(crate) fn read(manager: &Value, around: &dyn Surroundings) -> Result<Vec<Build>, String> {
    let own = reference(manager);
    if own.is(APPLICATION) {
        argo::source_settings::application(manager, around)
    } else if own.is(KUSTOMIZATION) {
        Ok(vec![Build::Kustomize(
            flux::source_settings::kustomization(manager, around)?,
        )])
    } else if own.is(HELM_RELEASE) {
        Ok(vec![Build::Helm(flux::source_settings::helm_release(
            manager, around,
        )?)])
    } else {
        Err(format!(
            "a {}'s templates cannot be rendered; change them where it is defined",
            own.kind
        ))
    }
}

/// The commits that the manager last applied.
pub(crate) fn applied_commits(manager: &Value) -> Vec<&str> {
    let status = &manager["status"];
    let latest = items_of(&status["history"]).last().unwrap_or(&Value::Null);
    let revisions = items_of(&latest["revisions"]).iter().chain([
        &latest["revision"],
        flux::source_settings::applied_revision(manager),
    ]);
    revisions
        .map(commit_of)
        .filter(|commit| !commit.is_empty())
        .collect()
}

/// Flux puts the branch and the algorithm before the commit.
pub(crate) fn commit_of(revision: &Value) -> &str {
    let commit = text_of(revision)
        .rsplit([':', '/'])
        .next()
        .unwrap_or_default();
    let is_commit = commit.len() >= 40 && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_commit { commit } else { "" }
}

pub(crate) fn inside(folder: &str, path: &str) -> Result<String, String> {
    paths::join(folder, path).ok_or_else(|| format!("the path {path} leads out of the repository"))
}

/// Adds a manager's overrides to a kustomization. An image or a count replaces the entry of its name, and other lists grow.
pub(crate) fn add_overrides(kustomization: &mut Value, overrides: &Value) {
    for (key, value) in overrides
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
    {
        let Value::Array(added) = value else {
            json_patch::merge(kustomization, &serde_json::json!({key: value}));
            continue;
        };
        let is_replaced = |own: &Value| {
            own["name"].is_string() && added.iter().any(|entry| entry["name"] == own["name"])
        };
        let kept = items_of(&kustomization[key])
            .iter()
            .filter(|own| !is_replaced(own));
        let entries: Value = kept.chain(added).cloned().collect();
        json_patch::merge(kustomization, &serde_json::json!({key: entries}));
    }
}

pub(crate) const KUSTOMIZATION_FILES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];
