//! Where an Application's manifests are kept.

use std::borrow::Cow;

use crate::gitops::{Place, Repository, ValuesPlaces, paths};
use crate::k8s::json::Node;

const MAX_SOURCES: usize = 8;
/// The fields of `helm` that win over every values file.
const OVERRIDES: [&str; 4] = ["values", "valuesObject", "parameters", "fileParameters"];

pub(super) fn place(spec: Node<'_>) -> Place {
    let (charts, git_sources): (Vec<_>, Vec<_>) = sources(spec)
        .into_iter()
        .filter(|source| !source.get("repoURL").is_empty())
        .partition(|source| !source.get("chart").is_empty());
    let value_files: Vec<_> = charts
        .iter()
        .flat_map(|chart| chart.at("helm.valueFiles").items().map(Node::text))
        .collect();
    let repositories: Vec<_> = git_sources
        .into_iter()
        .map(|source| repository(source, &value_files))
        .collect();
    if !charts.is_empty() {
        Place::Values {
            elsewhere: Vec::new(),
            repositories,
        }
    } else if repositories.is_empty() {
        Place::Unknown
    } else {
        Place::Repositories(repositories)
    }
}

fn sources(spec: Node<'_>) -> Vec<Node<'_>> {
    let dry_source = spec.at("sourceHydrator.drySource");
    let sources = spec.get("sources");
    if dry_source.is_present() {
        vec![dry_source]
    } else if sources.is_empty() {
        vec![spec.get("source")]
    } else {
        sources.items().take(MAX_SOURCES).collect()
    }
}

/// Where to make a change in `source`: in a values file that a chart takes from it as `$REF/FILE`, or else at its path.
fn repository(source: Node<'_>, value_files: &[Cow<'_, str>]) -> Repository {
    let prefix = format!("${}/", source.get("ref").text());
    // Later value files win, so the last one is where a change takes effect.
    let value_file = value_files
        .iter()
        .rev()
        .find_map(|file| file.strip_prefix(&prefix));
    in_source(source, value_file.unwrap_or(&source.get("path").text()))
}

fn in_source(source: Node<'_>, path: &str) -> Repository {
    let revision = source.get("targetRevision").text();
    let revision = if revision.is_empty() {
        "HEAD"
    } else {
        &revision
    };
    Repository::new(&source.get("repoURL").text(), path, revision)
}

/// Returns `None` if the Application gives no chart any values.
pub(super) fn chart_values(spec: Node<'_>) -> Option<ValuesPlaces> {
    let sources = sources(spec);
    let mut values = ValuesPlaces::default();
    let mut others = Vec::new();
    for &source in &sources {
        let files = values_files(source, &sources);
        let helm = source.get("helm");
        let is_overridden = OVERRIDES.iter().any(|field| !helm.get(field).is_empty());
        values.is_overridden |= is_overridden;
        if has_folder(source) {
            let folder = in_source(source, &source.get("path").text());
            if files.is_empty() {
                others.push(folder);
            } else {
                values.charts.push(folder);
            }
        }
        if !files.is_empty() {
            values.places.push(Place::Repositories(files));
        }
    }
    if values.places.is_empty() && !values.is_overridden {
        return None;
    }
    values.places.push(Place::Repositories(others));
    Some(values)
}

/// Whether the source is a folder that can be edited. A packaged chart is not, nor is a source that only lends files.
fn has_folder(source: Node<'_>) -> bool {
    let url = source.get("repoURL").text();
    let only_lends_files = source.get("path").is_empty() && !source.get("ref").is_empty();
    !url.is_empty()
        && !url.starts_with("oci://")
        && source.get("chart").is_empty()
        && !only_lends_files
}

/// The values files in which a change takes effect. Later files win, so that is the last one in Git, and before it the
/// last URL if one comes later still.
fn values_files(chart: Node<'_>, sources: &[Node<'_>]) -> Vec<Repository> {
    let mut in_git = None;
    let mut later_url = None;
    for file in chart.at("helm.valueFiles").items().map(Node::text) {
        if file.starts_with("https://") || file.starts_with("http://") {
            later_url = Some(Repository::new(&file, "", ""));
        } else if let Some(found) = file_in_git(&file, chart, sources) {
            in_git = Some(found);
            later_url = None;
        }
    }
    let files = later_url.into_iter().chain(in_git);
    files.map(Repository::into_file).collect()
}

/// `$REF/FILE` starts at the root of the source with that `ref`, `/FILE` at the root of the chart's repository, and any
/// other path at the chart's folder.
fn file_in_git(file: &str, chart: Node<'_>, sources: &[Node<'_>]) -> Option<Repository> {
    if let Some(reference) = file.strip_prefix('$') {
        let (name, path) = reference.split_once('/')?;
        let lender = sources
            .iter()
            .find(|source| source.get("ref").text() == name)?;
        return Some(in_source(*lender, &paths::join("", path)?));
    }
    // Any other scheme belongs to a Helm plugin, which alone knows what the rest means.
    if file.is_empty() || file.contains("://") || !has_folder(chart) {
        return None;
    }
    let folder = chart.get("path").text();
    let start = if file.starts_with('/') { "" } else { &folder };
    Some(in_source(chart, &paths::join(start, file)?))
}
