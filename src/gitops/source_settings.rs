//! How a manager turns a repository into objects.
//!
//! Under server-side apply, nothing in the cluster can show that a rendering has the wrong value for an edited field. So a
//! setting that is not modelled here is refused, and never passed over.

use std::collections::BTreeSet;

use serde_json::{Value, json};

pub(crate) use super::flux::variables::Variables;
use super::{APPLICATION, HELM_RELEASE, KUSTOMIZATION, argo, flux, helm, paths};
use crate::fields::field::Field;
use crate::k8s::manifest::{items_of, reference};
use crate::k8s::object::{ObjectRef, glob};

pub(crate) const KUSTOMIZATION_FILES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct SourceSettings {
    /// Where two of them yield one object, the later wins.
    pub builds: Vec<Build>,
    /// For the objects that name none.
    pub namespace: String,
    /// Why the manager may have rendered something else, although every setting is known.
    pub doubt: Option<&'static str>,
}

/// One source of a manager. Paths start at the root of the repository.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Build {
    Plain(Plain),
    Kustomize(Kustomize),
    Helm(Box<Helm>),
}

impl Build {
    /// It applies what others would run as a hook.
    pub(crate) fn is_flux_kustomization(&self) -> bool {
        matches!(self, Self::Kustomize(build) if build.product == Product::Flux)
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Plain {
    pub folder: String,
    pub is_recursive: bool,
    /// Globs on the path below the folder. No glob includes everything.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
}

impl Plain {
    pub(crate) fn of_file(file: &str) -> Self {
        let (folder, name) = paths::split(file);
        Self {
            folder: folder.into(),
            include: vec![name.into()],
            ..Self::default()
        }
    }

    pub(crate) fn takes(&self, file: &str) -> bool {
        paths::below(&self.folder, file).is_some_and(|name| {
            let matches = |globs: &[String]| globs.iter().any(|pattern| glob(pattern, name));
            (self.is_recursive || !name.contains('/'))
                && !matches(&self.exclude)
                && (self.include.is_empty() || matches(&self.include))
        })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Product {
    #[default]
    ArgoCd,
    Flux,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Kustomize {
    pub product: Product,
    pub folder: String,
    /// What the manager adds to the kustomization, in that file's format.
    pub overrides: Value,
    /// Labels and annotations that Flux then sets on each object.
    pub metadata: Value,
    pub variables: Option<Variables>,
    /// What Flux leaves out of its copy of the repository, in the format of `.gitignore`.
    pub ignore_rules: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Helm {
    pub product: Product,
    pub chart: Chart,
    pub release: String,
    pub namespace: String,
    /// Later ones win.
    pub values: Vec<Values>,
    /// Flags such as `--set`, which win over all of those.
    pub flags: Vec<String>,
    /// Whether the values files stand in the place of the chart's `values.yaml`.
    pub replaces_defaults: bool,
    /// Kustomizations that are run over the result.
    pub post_renderers: Vec<Value>,
    /// Labels and annotations that Flux then sets on each object.
    pub metadata: Value,
    /// The field of the manager that holds its own values.
    pub inline: Field,
    /// Whether the chart and its values files are packaged again only when the chart's version changes.
    pub is_packaged_by_version: bool,
    /// The commit at which they were packaged, if that is an earlier one.
    pub packaged_at: Option<String>,
}

impl Helm {
    pub(crate) fn values_files(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.values.iter().filter_map(|values| match values {
            Values::File(file) | Values::OptionalFile(file) => Some(&**file),
            Values::Inline(_) | Values::Secret(_) => None,
        })
    }

    /// The last values file, since earlier ones tend to be common to several releases. It need not exist yet. A chart's
    /// `values.yaml` holds its defaults, unless the chart wraps others.
    pub(crate) fn own_values_file(&self, wraps_others: impl Fn(&str) -> bool) -> Option<String> {
        if self.is_packaged_by_version {
            return None;
        }
        let in_chart = |name| match &self.chart {
            Chart::Folder(folder) => paths::join(folder, name),
            Chart::Remote { .. } | Chart::Elsewhere { .. } | Chart::Recorded(_) => None,
        };
        let defaults = in_chart("values.yaml");
        let own = self
            .values_files()
            .rfind(|file| Some(*file) != defaults.as_deref());
        own.map(str::to_owned)
            .or(defaults.filter(|_| in_chart("").is_some_and(|folder| wraps_others(&folder))))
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
    /// As the JSON of a release's record has it.
    Recorded(String),
    /// A folder of another repository than the one that is being changed.
    Elsewhere {
        url: String,
        commit: String,
        folder: String,
    },
}

impl Default for Chart {
    fn default() -> Self {
        Self::Folder(String::new())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Values {
    File(String),
    /// A file that the manager passes over while it is missing.
    OptionalFile(String),
    Inline(Value),
    /// From a Secret, with a mark in the place of each text.
    Secret(Value),
}

/// The repository that a manager reads, and how far it has come with it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    /// Empty if the caller may not read where it is named.
    pub url: String,
    /// A branch, a tag, a commit or a range of versions. It is empty if that is not known.
    pub follows: String,
    /// The newest commit that the manager has seen, if that is known.
    pub fetched: String,
    /// What it has applied, the latest first.
    pub applied: Vec<AppliedRevision>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct AppliedRevision {
    pub commit: String,
    /// The manager as it was then.
    pub manager: Value,
    /// For a partial apply, the objects that it reached.
    pub only: Option<BTreeSet<ObjectRef>>,
}

/// A source, a ConfigMap or a Secret that a manager refers to.
#[derive(Clone)]
pub(crate) enum Related {
    Found(Value),
    Missing,
    Unreadable,
}

impl Related {
    pub(crate) fn or_null(self) -> Value {
        match self {
            Self::Found(object) => object,
            Self::Missing | Self::Unreadable => Value::Null,
        }
    }
}

/// What a manager's settings depend on, outside the manager.
pub(crate) trait Surroundings {
    fn related(&self, object: &ObjectRef) -> Related;
    /// The source and folder that hold the files of one of Flux's sources.
    fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String);
}

/// One commit of the repository that is being rendered.
pub(crate) trait Revision {
    fn commit(&self) -> &str;
    fn has_file(&self, path: &str) -> bool;
    fn text(&self, path: &str) -> Option<String>;
    fn is_of_repository(&self, url: &str) -> bool;
    /// The folders that have a folder of this relative path.
    fn folders_with(&self, path: &str) -> BTreeSet<String>;
}

/// Fails with the cause if the manager uses something that cannot be rendered here.
pub(crate) fn read(
    manager: &Value,
    around: &dyn Surroundings,
    revision: &dyn Revision,
) -> Result<SourceSettings, String> {
    match reference(manager) {
        own if own.is(APPLICATION) => argo::source_settings::application(manager, revision),
        own if own.is(KUSTOMIZATION) => {
            flux::source_settings::kustomization(manager, around, revision)
        }
        own if own.is(HELM_RELEASE) => {
            flux::source_settings::helm_release(manager, around, revision)
        }
        own if own.is(helm::RELEASE) => Ok(helm::source_settings::settings(manager)),
        own => Err(format!(
            "a {}'s templates cannot be rendered; change them where it is defined",
            own.kind
        )),
    }
}

/// The Git repositories that the manager reads itself. A release of a packaged chart has none.
pub(crate) fn origins(manager: &Value, around: &dyn Surroundings) -> Vec<Origin> {
    if reference(manager).is(APPLICATION) {
        argo::source_settings::origins(manager)
    } else if reference(manager).is(helm::RELEASE) {
        vec![helm::source_settings::origin(manager)]
    } else {
        Vec::from_iter(flux::source_settings::origin(manager, around))
    }
}

/// A manager that reads `path` with no settings of its own.
pub(crate) fn assumed_manager(manager: &ObjectRef, path: &str, namespace: &str) -> Value {
    let (api_version, spec) = if manager.is(APPLICATION) {
        argo::source_settings::assumed_spec(path, namespace)
    } else {
        flux::source_settings::assumed_spec(manager, path)
    };
    json!({"apiVersion": api_version, "kind": manager.kind, "metadata": {"name": manager.name, "namespace": manager.namespace}, "spec": spec})
}

/// Flux puts the branch and the algorithm before the commit.
pub(super) fn commit_of(revision: &Value) -> String {
    let commit = revision
        .as_str()
        .and_then(|text| text.rsplit([':', '/']).next());
    let is_commit =
        |text: &&str| text.len() >= 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    commit.filter(is_commit).unwrap_or_default().into()
}

pub(super) fn inside(folder: &str, path: &str) -> Result<String, String> {
    paths::join(folder, path).ok_or_else(|| format!("the path {path} leads out of the repository"))
}

/// Refuses a setting under `section` that is not among the `known` ones, which are separated by spaces.
pub(super) fn only_known(section: &str, settings: &Value, known: &str) -> Result<(), String> {
    let is_set = |value: &Value| !crate::fields::same::is_zero(value);
    let mut given = settings.as_object().into_iter().flatten();
    match given
        .find(|(name, value)| is_set(value) && !known.split_whitespace().any(|it| it == *name))
    {
        Some((name, _)) => Err(format!(
            "its setting {section}.{name} is one that handsoff cannot render"
        )),
        None => Ok(()),
    }
}

/// Whether a chart's version names one version, and is no range.
pub(crate) fn is_exact_version(version: &str) -> bool {
    let numbers = version
        .trim_start_matches('v')
        .split(['-', '+'])
        .next()
        .unwrap_or_default();
    numbers
        .split('.')
        .filter(|part| part.parse::<u64>().is_ok())
        .count()
        == 3
        && !version.contains([' ', ',', '|'])
}

/// Adds a manager's overrides to a kustomization. An image or a count takes the place of the entry of its name, and other
/// lists grow.
pub(crate) fn add_overrides(kustomization: &mut Value, overrides: &Value, product: Product) {
    let given = overrides.as_object().into_iter().flatten();
    for (key, value) in given.filter(|(_, value)| !value.is_null()) {
        let Value::Array(added) = value else {
            json_patch::merge(kustomization, &json!({key: value}));
            continue;
        };
        let mut entries = items_of(&kustomization[key]).to_vec();
        for entry in added {
            let is_namesake =
                |own: &&mut Value| own["name"].is_string() && own["name"] == entry["name"];
            match (entries.iter_mut().find(is_namesake), product) {
                (Some(own), Product::Flux) => flux::source_settings::override_image(own, entry),
                (Some(own), Product::ArgoCd) => own.clone_from(entry),
                (None, _) => entries.push(entry.clone()),
            }
        }
        json_patch::merge(kustomization, &json!({key: entries}));
    }
}
