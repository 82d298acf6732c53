//! A kustomization's `helmCharts`, which Argo CD renders if it has `--enable-helm`.

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::fields::field::{Field, Part};
use crate::gitops::paths;
use crate::gitops::source_settings::{Chart, Helm, Revision, Values, is_exact_version};
use crate::k8s::manifest::{items_of, text_of};

pub(crate) struct InflatedChart {
    /// Its `inline` is a field of the kustomization.
    pub helm: Helm,
    /// Where kustomize looks for the chart before it would download it.
    pub folder: String,
}

pub(crate) fn inflated_charts(
    revision: &dyn Revision,
    kustomization: &Value,
    folder: &str,
) -> anyhow::Result<Vec<InflatedChart>> {
    let inside = |path: &str| {
        paths::join(folder, path)
            .filter(|_| !path.starts_with('/'))
            .with_context(|| format!("the path {path} leads out of the repository"))
    };
    let home = kustomization["helmGlobals"]["chartHome"]
        .as_str()
        .unwrap_or("charts");
    let read = |(position, entry): (usize, &Value)| {
        let [name, url, version] = ["name", "repo", "version"].map(|field| text_of(&entry[field]));
        let folder = inside(&if url.is_empty() || version.is_empty() {
            format!("{home}/{name}")
        } else {
            format!("{home}/{name}-{version}/{name}")
        })?;
        let chart = if url.is_empty() || revision.has_file(&format!("{folder}/Chart.yaml")) {
            Chart::Folder(folder.clone())
        } else {
            ensure!(
                is_exact_version(version),
                "it is not known which version of the chart {name} it has"
            );
            Chart::Remote {
                url: url.into(),
                name: name.into(),
                version: version.into(),
            }
        };
        let file = |path: &Value| inside(text_of(path)).map(Values::File);
        let mut values = entry
            .get("valuesFile")
            .map(file)
            .into_iter()
            .collect::<anyhow::Result<Vec<_>>>()?;
        values.extend(entry.get("valuesInline").cloned().map(Values::Inline));
        values.extend(
            items_of(&entry["additionalValuesFiles"])
                .iter()
                .map(file)
                .collect::<anyhow::Result<Vec<_>>>()?,
        );
        let inline = Field::named(["helmCharts"])
            .child(Part::Position(position))
            .child(Part::Name("valuesInline".into()));
        Ok(InflatedChart {
            helm: Helm {
                chart,
                values,
                inline,
                ..Helm::default()
            },
            folder,
        })
    };
    items_of(&kustomization["helmCharts"])
        .iter()
        .enumerate()
        .map(read)
        .collect()
}
