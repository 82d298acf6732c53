//! Flux's Kustomization and HelmRelease.

use serde_json::{Value, json};

use crate::fields::field::Field;
use crate::gitops::source_settings::{
    Chart, Helm, Kustomize, Surroundings, Values, Variables, commit_of, inside,
};
use crate::k8s::manifest::{documents, items_of, text_of};
use crate::k8s::object::ObjectRef;

fn named(group: &str, reference: &Value, manager: &Value) -> ObjectRef {
    let namespace = reference["namespace"]
        .as_str()
        .unwrap_or(text_of(&manager["metadata"]["namespace"]));
    ObjectRef::new(
        group,
        text_of(&reference["kind"]),
        namespace,
        text_of(&reference["name"]),
    )
}

fn source_of(reference: &Value, manager: &Value) -> ObjectRef {
    named("source.toolkit.fluxcd.io", reference, manager)
}

/// An artifact has a revision of its own, beside that of the repository that it was made from.
pub(crate) fn applied_revision(manager: &Value) -> &Value {
    if manager["spec"]["sourceRef"]["kind"] == "ExternalArtifact" {
        &manager["status"]["lastAppliedOriginRevision"]
    } else {
        &manager["status"]["lastAppliedRevision"]
    }
}

/// The folder of the checkout that is the top of `source`.
///
/// A tenant may not be able to read the source. Whether the checkout renders the object then tells instead.
fn folder_of(
    source: &ObjectRef,
    manager: &Value,
    around: &dyn Surroundings,
) -> Result<String, String> {
    let (origin, folder) = around.origin_of(source);
    if origin.kind != "GitRepository" {
        return Err(format!(
            "it comes from {origin}, which is not known to be a folder of a Git repository"
        ));
    }
    let repository = around.related(&origin).unwrap_or_default();
    around.check_repository(
        text_of(&repository["spec"]["url"]),
        commit_of(applied_revision(manager)),
    )?;
    Ok(folder)
}

/// Secrets are never read.
fn config_map(reference: &Value, manager: &Value, around: &dyn Surroundings) -> Option<Value> {
    let object = named("", reference, manager);
    (object.kind == "ConfigMap").then(|| around.related(&object))?
}

pub(crate) fn kustomization(
    manager: &Value,
    around: &dyn Surroundings,
) -> Result<Kustomize, String> {
    let spec = &manager["spec"];
    let top = folder_of(&source_of(&spec["sourceRef"], manager), manager, around)?;
    let mut overrides = json!({"namespace": spec["targetNamespace"]});
    for key in [
        "namePrefix",
        "nameSuffix",
        "images",
        "patches",
        "components",
    ] {
        overrides[key] = spec[key].clone();
    }
    let variables = spec.get("postBuild").map(|post_build| {
        let maps: Vec<_> = items_of(&post_build["substituteFrom"])
            .iter()
            .map(|source| config_map(source, manager, around))
            .collect();
        let given = maps
            .iter()
            .flatten()
            .map(|map| &map["data"])
            .chain([&post_build["substitute"]]);
        let pairs = given.filter_map(Value::as_object).flatten();
        Variables {
            known: pairs
                .map(|(name, value)| (name.clone(), text_of(value).into()))
                .collect(),
            is_complete: maps.iter().all(Option::is_some),
        }
    });
    Ok(Kustomize {
        folder: inside(&top, text_of(&spec["path"]))?,
        overrides,
        metadata: spec["commonMetadata"].clone(),
        variables,
    })
}

pub(crate) fn helm_release(manager: &Value, around: &dyn Surroundings) -> Result<Helm, String> {
    let (spec, metadata) = (&manager["spec"], &manager["metadata"]);
    let source = source_of(
        spec.get("chartRef")
            .unwrap_or(&spec["chart"]["spec"]["sourceRef"]),
        manager,
    );
    let chart = chart(manager, &source, around)?;
    let (_, top) = around.origin_of(&source);
    let mut values = Vec::new();
    for file in items_of(&spec["chart"]["spec"]["valuesFiles"]) {
        match chart {
            Chart::Folder(_) => values.push(Values::File(inside(&top, text_of(file))?)),
            Chart::Remote { .. } => {
                return Err("its valuesFiles lie inside a packaged chart".into());
            }
        }
    }
    let mut flags = Vec::new();
    for source in items_of(&spec["valuesFrom"]) {
        let Some(map) = config_map(source, manager, around) else {
            continue;
        };
        let text = text_of(&map["data"][source["valuesKey"].as_str().unwrap_or("values.yaml")]);
        if let Some(path) = source["targetPath"].as_str() {
            flags.push(format!("--set={path}={text}"));
        } else {
            let read = documents(text)
                .map_err(|error| format!("the values in ConfigMap {}: {error}", source["name"]))?;
            values.extend(read.into_iter().map(Values::Inline));
        }
    }
    values.extend(spec.get("values").cloned().map(Values::Inline));
    let name = text_of(&metadata["name"]);
    let target = spec["targetNamespace"].as_str();
    let usual_release = target.map_or(name.into(), |target| format!("{target}-{name}"));
    Ok(Helm {
        chart,
        release: spec["releaseName"]
            .as_str()
            .map_or(usual_release, str::to_owned),
        namespace: target.unwrap_or(text_of(&metadata["namespace"])).into(),
        values,
        flags,
        post_renderers: items_of(&spec["postRenderers"])
            .iter()
            .map(|renderer| renderer["kustomize"].clone())
            .collect(),
        inline: Field::named(["spec", "values"]),
    })
}

fn chart(manager: &Value, source: &ObjectRef, around: &dyn Surroundings) -> Result<Chart, String> {
    let template = &manager["spec"]["chart"]["spec"];
    if !["HelmRepository", "OCIRepository"].contains(&&*source.kind) {
        let top = folder_of(source, manager, around)?;
        return Ok(Chart::Folder(inside(&top, text_of(&template["chart"]))?));
    }
    let repository = around
        .related(source)
        .ok_or_else(|| format!("its chart comes from {source}, which cannot be read"))?;
    let reference = &repository["spec"]["ref"];
    // The version in the spec may be a range, and the status says what that came to.
    let versions = [
        &reference["tag"],
        &manager["status"]["history"][0]["chartVersion"],
        &template["version"],
        &reference["semver"],
    ];
    Ok(Chart::Remote {
        url: text_of(&repository["spec"]["url"]).into(),
        name: text_of(&template["chart"]).into(),
        version: versions
            .into_iter()
            .find_map(Value::as_str)
            .unwrap_or_default()
            .into(),
    })
}
