//! Runs `helm template`, and marks what it cannot reproduce.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::Value;

use super::charts::{ChartExport, chart_defaults, merge_into, words_in_templates};
use super::kustomize::{post_render, without_scratch};
use super::{Renderer, Yield, add_metadata};
use crate::fields::unknown::Unknown;
use crate::git::checkout::Tree;
use crate::git::checkout::scratch::Scratch;
use crate::git::checkout::tools::run;
use crate::git::place::chart::ChartValues;
use crate::gitops::source_settings::{Helm, Product, Revision, Values};
use crate::k8s::manifest::{documents, objects, reference};

const CHART: &str = "chart";
/// The beginnings of the names of template functions that give another result each time.
const BY_CHANCE: [&str; 8] = [
    "bcrypt",
    "encryptAES",
    "gen",
    "htpasswd",
    "keys",
    "rand",
    "shuffle",
    "uuidv4",
];
const BY_THE_TIME: [&str; 2] = ["ago", "now"];
/// What a real install knows, and `helm template` does not. Argo CD runs the latter too.
const FROM_THE_CLUSTER: [&str; 4] = ["IsInstall", "IsUpgrade", "Revision", "lookup"];

/// Other values in the place of a Secret's, so that a second rendering shows which fields follow from them.
fn perturbed(value: &Value) -> Value {
    match value {
        Value::String(text) => format!("{text}x{}", Unknown::Secret.mark()).into(),
        Value::Bool(flag) => (!flag).into(),
        Value::Number(number) => (number.as_i64().unwrap_or_default().saturating_add(1)).into(),
        Value::Array(items) => items.iter().map(perturbed).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| (name, perturbed(field)))
            .collect(),
        Value::Null => Value::Null,
    }
}

fn packaged_tree(tree: &Tree, build: &Helm) -> anyhow::Result<Tree> {
    build
        .packaged_at
        .as_ref()
        .map_or(Ok(tree.clone()), |commit| {
            tree.at(commit).map_err(anyhow::Error::msg)
        })
}

/// Argo CD drops a suffix such as `-eks-1` from the server's version, and Flux does not.
fn version_for_charts(product: Product, version: &str) -> &str {
    match product {
        Product::ArgoCd => version
            .trim_start_matches('v')
            .split(['-', '+'])
            .next()
            .unwrap_or(version),
        Product::Flux => version,
    }
}

impl Renderer {
    /// Returns why the manager's chart may be another.
    fn export_chart(
        &self,
        tree: &Tree,
        build: &Helm,
        scratch: &Scratch,
    ) -> anyhow::Result<Option<&'static str>> {
        let mut export = ChartExport {
            tree,
            scratch,
            downloads: &self.downloads,
            doubt: None,
        };
        export.add(&build.chart, CHART)?;
        if build.replaces_defaults {
            scratch.write(&format!("{CHART}/values.yaml"), b"")?;
        }
        Ok(export.doubt)
    }

    fn cluster_flags(&self, build: &Helm) -> Vec<String> {
        let given = |flag: &str| build.flags.iter().any(|own| own.starts_with(flag));
        let version = self
            .server_version
            .get_or_init(|| self.runtime.block_on(self.cluster.version()).ok())
            .as_deref();
        let version = version.map(|version| version_for_charts(build.product, version));
        let kinds = self
            .catalog
            .kinds
            .iter()
            .filter(|_| !given("--api-versions"));
        let served: BTreeSet<_> = kinds
            .flat_map(|api| {
                [
                    api.api_version(),
                    format!("{}/{}", api.api_version(), api.kind),
                ]
            })
            .collect();
        let version = version
            .filter(|_| !given("--kube-version"))
            .map(|version| format!("--kube-version={version}"));
        served
            .iter()
            .map(|api| format!("--api-versions={api}"))
            .chain(version)
            .collect()
    }

    fn template(
        &self,
        tree: &Tree,
        build: &Helm,
        scratch: &Scratch,
        of_secret: fn(&Value) -> Value,
    ) -> anyhow::Result<Vec<Value>> {
        let mut flags = vec![
            format!("--namespace={}", build.namespace),
            "--include-crds".into(),
            "--no-hooks".into(),
        ];
        for (number, values) in build.values.iter().enumerate() {
            let text = match values {
                Values::OptionalFile(file) if !tree.has_file(file) => continue,
                Values::File(file) | Values::OptionalFile(file) => tree.read(file)?,
                Values::Inline(values) => values.to_string(),
                Values::Secret(values) => of_secret(values).to_string(),
            };
            scratch.write(&format!("{number}.yaml"), text.as_bytes())?;
            flags.push(format!("--values={number}.yaml"));
        }
        flags.extend(build.flags.iter().cloned().chain(self.cluster_flags(build)));
        let flags = flags.iter().map(String::as_str);
        let arguments: Vec<_> = ["template"]
            .into_iter()
            .chain(flags)
            .chain(["--", &build.release, "./chart"])
            .collect();
        let mut yaml = run("helm", &arguments, scratch.path())
            .map_err(|error| without_scratch(&error, scratch))?;
        for renderer in &build.post_renderers {
            yaml = post_render(&yaml, renderer)?;
        }
        objects(&yaml).context("what helm printed")
    }

    pub(super) fn helm(&self, tree: &Tree, build: &Helm) -> anyhow::Result<Yield> {
        ensure!(
            !build.release.contains("{{"),
            "its release name is a template, and handsoff runs none"
        );
        let (tree, scratch) = (&packaged_tree(tree, build)?, Scratch::new()?);
        let mut doubt = self.export_chart(tree, build, &scratch)?;
        let mut manifests = self.template(tree, build, &scratch, Value::clone)?;
        let words = words_in_templates(scratch.path());
        let uses = |names: &[&str]| names.iter().any(|name| words.contains(*name));
        let has_secret = build
            .values
            .iter()
            .any(|values| matches!(values, Values::Secret(_)));
        if uses(&BY_THE_TIME) {
            // A date stays the same between two renderings, but a time of day must not.
            std::thread::sleep(Duration::from_secs(1));
            doubt = Some("its chart uses the time");
        }
        if build.product == Product::Flux && uses(&FROM_THE_CLUSTER) {
            doubt = Some("its chart looks at the cluster, or at the release's history");
        }
        if has_secret
            || uses(&BY_THE_TIME)
            || words
                .iter()
                .any(|word| BY_CHANCE.iter().any(|name| word.starts_with(name)))
        {
            let again = self.template(tree, build, &scratch, perturbed)?;
            let again: BTreeMap<_, _> = again
                .into_iter()
                .map(|manifest| (reference(&manifest), manifest))
                .collect();
            let unknown = if has_secret {
                Unknown::Secret
            } else {
                Unknown::Chance
            };
            manifests.retain_mut(|manifest| {
                again
                    .get(&reference(manifest))
                    .inspect(|other| unknown.mark_differences(manifest, other))
                    .is_some()
            });
        }
        add_metadata(&mut manifests, &build.metadata);
        Ok(Yield { manifests, doubt })
    }

    pub(in crate::git) fn chart_values(
        &self,
        tree: &Tree,
        build: &Helm,
    ) -> anyhow::Result<ChartValues> {
        let (tree, scratch) = (&packaged_tree(tree, build)?, Scratch::new()?);
        self.export_chart(tree, build, &scratch)?;
        let mut values = chart_defaults(&scratch.path().join(CHART))?;
        values.words = words_in_templates(scratch.path());
        for own in &build.values {
            let own = match own {
                Values::File(file) | Values::OptionalFile(file) => {
                    documents(&tree.text(file).unwrap_or_default())
                        .with_context(|| file.clone())?
                        .pop()
                }
                Values::Inline(own) | Values::Secret(own) => Some(own.clone()),
            };
            merge_into(&mut values.own, own.clone());
            merge_into(&mut values.effective, own);
        }
        Ok(values)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_sees_the_version_that_its_manager_would_give_it() {
        assert_eq!(
            version_for_charts(Product::ArgoCd, "v1.34.3-eks-1"),
            "1.34.3"
        );
        assert_eq!(
            version_for_charts(Product::Flux, "v1.34.3-eks-1"),
            "v1.34.3-eks-1"
        );
    }
}
