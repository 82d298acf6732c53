//! How a HelmRelease turns a chart and its values into objects.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{doubt, inputs, origin, source_of, top_folder};
use crate::fields::field::Field;
use crate::fields::unknown::Unknown;
use crate::gitops::source_settings::{
    Build, Chart, Helm, Product, Related, Revision, SourceSettings, Surroundings, Values, inside,
    is_exact_version, only_known,
};
use crate::k8s::manifest::{documents, items_of, text_of};
use crate::k8s::object::ObjectRef;

const RELEASE_SETTINGS: &str = "chart chartRef interval kubeConfig suspend releaseName targetNamespace storageNamespace dependsOn \
    timeout maxHistory serviceAccountName persistentClient driftDetection install upgrade test rollback uninstall valuesFrom values \
    commonMetadata postRenderers postRenderStrategy waitStrategy healthCheckExprs";
const CHART_SETTINGS: &str = "chart version sourceRef interval reconcileStrategy valuesFiles ignoreMissingValuesFiles verify";

/// The namespace and name under which Helm keeps the release's records.
pub(crate) fn release_storage(manager: &Value) -> (String, String) {
    let spec = &manager["spec"];
    let namespace = [
        &manager["status"]["storageNamespace"],
        &spec["storageNamespace"],
        &manager["metadata"]["namespace"],
    ];
    (
        namespace
            .into_iter()
            .find_map(Value::as_str)
            .unwrap_or_default()
            .into(),
        release_name(manager),
    )
}

fn release_name(manager: &Value) -> String {
    let (spec, name) = (&manager["spec"], text_of(&manager["metadata"]["name"]));
    let usual = spec["targetNamespace"]
        .as_str()
        .map_or(name.into(), |target| format!("{target}-{name}"));
    // The history has a long name as Flux has shortened it.
    let given = manager["status"]["history"][0]["name"]
        .as_str()
        .or(spec["releaseName"].as_str());
    given.map_or(usual, str::to_owned)
}

fn with_marks(value: Value) -> Value {
    match value {
        Value::String(text) if !text.is_empty() => Unknown::Secret.mark().into(),
        Value::Array(items) => items.into_iter().map(with_marks).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .map(|(name, field)| (name, with_marks(field)))
            .collect(),
        other => other,
    }
}

/// A value for `targetPath` is typed as `--set` types it.
fn at_target_path(path: &str, text: &str) -> Option<Value> {
    let quoted = ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    let value = match (quoted, text) {
        _ if path.contains(['[', '\\']) || text.contains([',', '{', '\\']) => return None,
        (Some(inner), _) => inner.into(),
        (None, "true" | "false" | "null") => serde_json::from_str(text).ok()?,
        (None, _) => text
            .parse::<i64>()
            .ok()
            .filter(|number| number.to_string() == text)
            .map_or(text.into(), Value::from),
    };
    Some(
        path.rsplit('.')
            .fold(value, |inner, name| json!({name: inner})),
    )
}

fn values_from(
    input: &ObjectRef,
    entry: &Value,
    around: &dyn Surroundings,
) -> Result<Option<Values>, String> {
    only_known(
        "valuesFrom",
        entry,
        "kind name valuesKey targetPath optional",
    )?;
    let found = match around.related(input) {
        Related::Unreadable => {
            return Err(format!(
                "it takes values from {input}, which you may not read"
            ));
        }
        related => related.or_null(),
    };
    let Some(stored) = found["data"][entry["valuesKey"].as_str().unwrap_or("values.yaml")].as_str()
    else {
        return if entry["optional"] == true {
            Ok(None)
        } else {
            Err(format!("its values are missing from {input}"))
        };
    };
    let is_secret = input.kind == "Secret";
    let text = match entry["targetPath"].as_str() {
        Some(_) if is_secret => Some(Unknown::Secret.mark()),
        None if is_secret => BASE64_STANDARD
            .decode(stored)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok()),
        _ => Some(stored.into()),
    };
    let values = text.and_then(|text| match entry["targetPath"].as_str() {
        Some(path) => at_target_path(path, &text),
        None => Some(documents(&text).ok()?.pop().unwrap_or(json!({}))),
    });
    let values = values.ok_or_else(|| format!("the values in {input} cannot be rendered"))?;
    Ok(Some(if is_secret {
        Values::Secret(with_marks(values))
    } else {
        Values::Inline(values)
    }))
}

pub(in crate::gitops) fn helm_release(
    manager: &Value,
    around: &dyn Surroundings,
    revision: &dyn Revision,
) -> Result<SourceSettings, String> {
    let (spec, template) = (&manager["spec"], &manager["spec"]["chart"]["spec"]);
    only_known("spec", spec, RELEASE_SETTINGS)?;
    only_known("chart.spec", template, CHART_SETTINGS)?;
    if spec["upgrade"]["preserveValues"] == true {
        return Err("it keeps the values of earlier releases, which Git no longer has".into());
    }
    let chart = chart(manager, around, revision)?;
    let mut values = Vec::new();
    for file in items_of(&template["valuesFiles"]) {
        let Chart::Folder(_) = chart else {
            return Err("its valuesFiles lie inside a packaged chart".into());
        };
        let file = inside(&top_folder(manager, around)?, text_of(file))?;
        values.push(if template["ignoreMissingValuesFiles"] == true {
            Values::OptionalFile(file)
        } else {
            Values::File(file)
        });
    }
    let replaces_defaults = !values.is_empty();
    for (input, entry) in inputs(manager) {
        values.extend(values_from(&input, entry, around)?);
    }
    values.extend(spec.get("values").cloned().map(Values::Inline));
    let mut post_renderers = Vec::new();
    for renderer in items_of(&spec["postRenderers"]) {
        only_known("postRenderers", renderer, "kustomize")?;
        only_known(
            "postRenderers.kustomize",
            &renderer["kustomize"],
            "patches images",
        )?;
        post_renderers.push(renderer["kustomize"].clone());
    }
    let namespace = spec["targetNamespace"]
        .as_str()
        .unwrap_or(text_of(&manager["metadata"]["namespace"]));
    let build = Helm {
        product: Product::Flux,
        is_packaged_by_version: matches!(chart, Chart::Folder(_))
            && template["reconcileStrategy"] != "Revision",
        chart,
        release: release_name(manager),
        namespace: namespace.into(),
        values,
        replaces_defaults,
        post_renderers,
        metadata: spec["commonMetadata"].clone(),
        inline: Field::named(["spec", "values"]),
        ..Helm::default()
    };
    Ok(SourceSettings {
        builds: vec![Build::Helm(Box::new(build))],
        namespace: namespace.into(),
        doubt: doubt(manager, around),
    })
}

fn chart(
    manager: &Value,
    around: &dyn Surroundings,
    revision: &dyn Revision,
) -> Result<Chart, String> {
    let (template, source) = (&manager["spec"]["chart"]["spec"], source_of(manager));
    if !["HelmRepository", "OCIRepository"].contains(&&*source.kind) {
        let folder = inside(&top_folder(manager, around)?, text_of(&template["chart"]))?;
        return Ok(
            match origin(manager, around).filter(|origin| !revision.is_of_repository(&origin.url)) {
                Some(origin) => Chart::Elsewhere {
                    url: origin.url,
                    commit: origin.fetched,
                    folder,
                },
                None => Chart::Folder(folder),
            },
        );
    }
    let Related::Found(repository) = around.related(&source) else {
        return Err(format!(
            "its chart comes from {source}, which cannot be read"
        ));
    };
    // The version in the spec may be a range, and the status says what that came to.
    let released = text_of(&manager["status"]["history"][0]["chartVersion"]);
    let released = if source.kind == "OCIRepository" {
        released.split('+').next().unwrap_or_default()
    } else {
        released
    };
    let given = [
        text_of(&repository["spec"]["ref"]["tag"]),
        text_of(&template["version"]),
        released,
    ];
    let version = given.into_iter().find(|version| is_exact_version(version));
    Ok(Chart::Remote {
        url: text_of(&repository["spec"]["url"]).into(),
        name: text_of(&template["chart"]).into(),
        version: version
            .ok_or("it is not known which version of its chart it has")?
            .into(),
    })
}
