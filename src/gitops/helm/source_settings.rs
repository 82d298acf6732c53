//! How a plain release is rendered. No object says that, so a definition is made of its record and of the user's flags.

use serde_json::{Map, Value, json};

use super::release_record::ReleaseRecord;
use crate::gitops::source_settings::{
    AppliedRevision, Build, Chart, Helm, Origin, Product, SourceSettings, Values,
};
use crate::k8s::manifest::text_of;
use crate::k8s::object::ObjectRef;

/// The release's values that are not in the file. Returns `None` if the file has one that the release has not.
fn beyond(release: &Value, file: &Value) -> Option<Map<String, Value>> {
    let mut rest = release.as_object().cloned().unwrap_or_default();
    for (key, value) in file.as_object().into_iter().flatten() {
        let deployed = rest.remove(key)?;
        if value.is_object() && deployed.is_object() {
            let inner = beyond(&deployed, value)?;
            rest.extend((!inner.is_empty()).then(|| (key.clone(), inner.into())));
        } else if deployed != *value {
            return None;
        }
    }
    Some(rest)
}

/// A values file as one commit has it.
pub(crate) struct ValuesFile<'a> {
    pub path: &'a str,
    pub commit: &'a str,
    pub values: Value,
}

/// Returns `None` unless the release has all the values of `file`. Without a `folder`, the chart is the record's.
pub(crate) fn definition(
    release: &ObjectRef,
    record: &ReleaseRecord,
    file: &ValuesFile<'_>,
    folder: Option<&str>,
) -> Option<Value> {
    Some(json!({
        "apiVersion": "v1",
        "kind": release.kind,
        "metadata": {"name": release.name, "namespace": release.namespace},
        "spec": {
            "commit": file.commit,
            "valuesFile": file.path,
            "otherValues": beyond(&record.values, &file.values)?,
            "folder": folder,
            "chart": record.chart,
        },
    }))
}

pub(in crate::gitops) fn settings(definition: &Value) -> SourceSettings {
    let (metadata, spec) = (&definition["metadata"], &definition["spec"]);
    let namespace = text_of(&metadata["namespace"]);
    let build = Helm {
        // Flux runs a real install too.
        product: Product::Flux,
        chart: spec["folder"].as_str().map_or_else(
            || Chart::Recorded(text_of(&spec["chart"]).into()),
            |folder| Chart::Folder(folder.into()),
        ),
        release: text_of(&metadata["name"]).into(),
        namespace: namespace.into(),
        // The others may have come from `--set`, so they must be taken to win over the file.
        values: vec![
            Values::File(text_of(&spec["valuesFile"]).into()),
            Values::Inline(spec["otherValues"].clone()),
        ],
        ..Helm::default()
    };
    SourceSettings {
        builds: vec![Build::Helm(Box::new(build))],
        namespace: namespace.into(),
        doubt: None,
    }
}

pub(in crate::gitops) fn origin(definition: &Value) -> Origin {
    let applied = AppliedRevision {
        commit: text_of(&definition["spec"]["commit"]).into(),
        manager: definition.clone(),
        only: None,
    };
    Origin {
        applied: vec![applied],
        ..Origin::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_fits_a_release_that_has_all_of_its_values() {
        let release = json!({"size": 2, "image": {"name": "web", "tag": "1"}});
        for (file, rest) in [
            (Value::Null, Some(release.clone())),
            (release.clone(), Some(json!({}))),
            (
                json!({"size": 2, "image": {"name": "web"}}),
                Some(json!({"image": {"tag": "1"}})),
            ),
            (json!({"size": 3}), None),
            (json!({"image": {"other": "1"}}), None),
        ] {
            assert_eq!(beyond(&release, &file).map(Value::from), rest, "{file}");
        }
    }
}
