//! What handsoff keeps of a manager besides its member list, and of the objects that configure managers.

use super::flux::{Artifact, Generator};
use super::ignore::Ignores;
use super::pause::mark::Mark;
use crate::k8s::object::{ObjectRef, glob};
use crate::k8s::selector::Labels;

#[derive(Debug, Clone, Default, PartialEq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "these facts are independent of each other"
)]
pub(crate) struct Profile {
    /// Suspended, or told to skip reconciling.
    pub paused: bool,
    /// An Application whose automated sync is set up, and switched off.
    pub is_auto_sync_off: bool,
    pub cascade: Cascade,
    pub healing: Healing,
    /// It creates its members, but never updates them.
    pub leaves_edits: bool,
    pub identity: Identity,
    pub ignores: Ignores,
    pub place: Place,
    /// Says more than `place`, for a chart that is given values.
    pub chart_values: Option<Box<ValuesPlaces>>,
    /// The file that defines the manager itself, where kustomize noted it.
    pub origin: Option<String>,
    /// The [`Fact::Project`] that it belongs to.
    pub project: Option<ObjectRef>,
    /// The [`Fact::Ignores`] that add to its own.
    pub shared_ignores: Option<ObjectRef>,
    pub namespace: Option<Box<CreatedNamespace>>,
    /// Whether an upgrade replaces the CRDs in a chart's `crds/`. Otherwise they are installed once and left alone.
    pub replaces_crds: bool,
    /// The namespace in which Helm keeps the records of its release, and the release's name.
    pub helm_release: Option<Box<(String, String)>>,
    /// It has seen a revision that it has not applied, so Git may have more than its members' last-applied says.
    pub has_unapplied_revision: bool,
    pub pause_mark: Option<Box<Mark>>,
}

/// A Namespace that the manager creates, although it does not list it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct CreatedNamespace {
    pub name: String,
    /// The keys of the labels that the manager keeps on it.
    pub labels: Vec<String>,
    /// The keys of the annotations that the manager keeps on it.
    pub annotations: Vec<String>,
}

impl Profile {
    /// The other objects that the profile refers to. They are in the same cluster as the manager.
    pub(super) fn references(&mut self) -> impl Iterator<Item = &mut ObjectRef> {
        let files = self
            .chart_values
            .iter_mut()
            .flat_map(|values| &mut values.places);
        let sources = files
            .chain([&mut self.place])
            .filter_map(|place| match place {
                Place::Source { source, .. } => Some(source),
                _ => None,
            });
        self.project
            .iter_mut()
            .chain(&mut self.shared_ignores)
            .chain(sources)
    }
}

/// What deleting the manager does to its members.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Cascade {
    #[default]
    Orphans,
    Deletes,
    DeletesAllButCrds,
}

/// When a hand edit to a field that Git declares is undone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Healing {
    SelfHeal,
    AtOnce,
    #[default]
    NextSync,
    Interval(String),
    /// It would heal by itself, but is failing now.
    OnRecovery,
    /// Drift is not corrected; an upgrade may overwrite it.
    Upgrade,
    /// Only `helm upgrade` writes it, and that compares with what is live.
    HelmUpgrade,
}

/// The identity with which the manager writes its members.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Identity {
    #[default]
    Controller,
    /// A service account in the manager's namespace. An empty name means the controller's default account, if it has
    /// one.
    ServiceAccount(String),
    /// Whichever account its project gives for this destination.
    ByDestination { server: String, namespace: String },
}

/// Where a manager's members are defined, and so where a change to them belongs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) enum Place {
    #[default]
    Unknown,
    Repositories(Vec<Repository>),
    /// A path in a [`Fact::Source`].
    Source {
        source: ObjectRef,
        path: String,
    },
    /// The members are made from a part of the manager itself, such as a chart's values, and from `elsewhere`.
    Values {
        elsewhere: Vec<String>,
        repositories: Vec<Repository>,
    },
}

/// Where the values of a manager's charts are kept.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ValuesPlaces {
    /// The values files, with the one that wins first, and then the manager's sources that are not charts.
    pub(crate) places: Vec<Place>,
    /// The folders of the charts that are in Git.
    pub(crate) charts: Vec<Repository>,
    /// Whether the manager gives values of its own, which win over every file.
    pub(crate) is_overridden: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Repository {
    url: String,
    pub path: String,
    pub revision: String,
    /// Whether `path` is known to be a file.
    pub(crate) is_file: bool,
}

impl Repository {
    /// Removes credentials and the query from `url` straight away, so that no later code can show them.
    pub(crate) fn new(url: &str, path: &str, revision: &str) -> Self {
        Self {
            url: without_secrets(url),
            path: path.into(),
            revision: revision.into(),
            is_file: false,
        }
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn under(&self, path: &str) -> Self {
        Self {
            path: path.into(),
            is_file: false,
            ..self.clone()
        }
    }

    pub(crate) fn into_file(self) -> Self {
        Self {
            is_file: true,
            ..self
        }
    }
}

/// This does not use a URL parser, because `repoURL` is free text and a password may contain the very characters that a
/// parser splits at. All that is certain is that a password lies after the first colon and before the last `@`.
fn without_secrets(url: &str) -> String {
    let (scheme, rest) = split_scheme(url);
    let (rest, digest) = split_digest(rest);
    let (location, query) = rest.split_at(rest.find(['?', '#']).unwrap_or(rest.len()));
    let host_and_path = match location.rsplit_once('@') {
        Some(("git", _)) | None => location,
        Some((_, after_credentials)) => after_credentials,
    };
    // What looks like the start of a query may be the middle of a password, or of a token that stands for the user.
    if query.contains('@') && (location.contains(':') || !host_and_path.contains('/')) {
        return format!("{scheme}…");
    }
    format!("{scheme}{host_and_path}{digest}")
}

/// Splits after `SCHEME://`. A URL without a scheme may have those characters in its password.
fn split_scheme(url: &str) -> (&str, &str) {
    let is_of_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    match url.split_once("://") {
        Some((name, _)) if name.chars().all(is_of_scheme) => url.split_at(name.len() + "://".len()),
        _ => ("", url),
    }
}

/// Splits before a final `@sha256:HEX`, whose `@` does not end any credentials.
fn split_digest(url: &str) -> (&str, &str) {
    match url.rsplit_once("@sha256:") {
        Some((name, hex)) if hex.chars().all(|c| c.is_ascii_hexdigit()) => url.split_at(name.len()),
        _ => (url, ""),
    }
}

/// The digest of a watched object that is neither a manager nor an unlock.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fact {
    Project(Project),
    Ignores(Ignores),
    Source(Repository),
    Labels(Labels),
    Artifact(Box<Artifact>),
    Generator(Box<Generator>),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Project {
    /// Server glob, namespace glob and account.
    pub accounts: Vec<[String; 3]>,
    /// Those with which handsoff pauses an Application do not count.
    pub has_sync_windows: bool,
    /// The names of the Applications that handsoff has paused with a window.
    pub paused: Vec<String>,
    pub pause_mark: Option<Box<Mark>>,
}

impl Project {
    /// The namespace and name of the service account for a destination. An account without a namespace is in the
    /// destination's namespace or, if that is empty, in `home`.
    pub(crate) fn account<'a>(
        &'a self,
        server: &str,
        namespace: &'a str,
        home: &'a str,
    ) -> Option<(&'a str, &'a str)> {
        let [.., account] = self.accounts.iter().find(|[servers, namespaces, _]| {
            glob(servers, server) && glob(namespaces, namespace)
        })?;
        let default_namespace = if namespace.is_empty() {
            home
        } else {
            namespace
        };
        Some(
            account
                .split_once(':')
                .unwrap_or((default_namespace, account)),
        )
    }
}

#[cfg(test)]
mod tests;
