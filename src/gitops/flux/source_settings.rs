//! The sources of Flux's Kustomization and HelmRelease.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::HELM_RELEASE;
use super::variables::Variables;
use crate::fields::field::Field;
use crate::fields::managed::{self, Ownership};
use crate::fields::unknown::Unknown;
use crate::gitops::source_settings::{
    AppliedRevision, Build, Chart, Helm, Kustomize, Origin, Product, Related, Revision,
    SourceSettings, Surroundings, Values, commit_of, inside, is_exact_version, only_known,
};
use crate::k8s::json::Document;
use crate::k8s::manifest::{documents, items_of, text_of};
use crate::k8s::object::ObjectRef;

const KUSTOMIZATION_SETTINGS: &str = "commonMetadata dependsOn decryption interval retryInterval kubeConfig path postBuild prune \
    deletionPolicy healthChecks namePrefix nameSuffix patches images serviceAccountName sourceRef suspend targetNamespace timeout \
    force wait buildMetadata components healthCheckExprs ignore";
const RELEASE_SETTINGS: &str = "chart chartRef interval kubeConfig suspend releaseName targetNamespace storageNamespace dependsOn \
    timeout maxHistory serviceAccountName persistentClient driftDetection install upgrade test rollback uninstall valuesFrom values \
    commonMetadata postRenderers postRenderStrategy waitStrategy healthCheckExprs";
const CHART_SETTINGS: &str = "chart version sourceRef interval reconcileStrategy valuesFiles ignoreMissingValuesFiles verify";
const REPOSITORY_SETTINGS: &str = "url secretRef provider serviceAccountName interval timeout ref verify proxySecretRef ignore \
    suspend recurseSubmodules sparseCheckout";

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

fn source_of(manager: &Value) -> ObjectRef {
    let spec = &manager["spec"];
    let reference = spec
        .get("sourceRef")
        .or(spec.get("chartRef"))
        .unwrap_or(&spec["chart"]["spec"]["sourceRef"]);
    named("source.toolkit.fluxcd.io", reference, manager)
}

/// The ConfigMaps and Secrets that the manager takes values from, each with the entry that names it.
fn inputs(manager: &Value) -> impl Iterator<Item = (ObjectRef, &Value)> {
    let lists = [
        &manager["spec"]["postBuild"]["substituteFrom"],
        &manager["spec"]["valuesFrom"],
    ];
    lists
        .into_iter()
        .flat_map(items_of)
        .map(|entry| (named("", entry, manager), entry))
}

/// Whether any value of the manager's members may come from a Secret, or be encrypted in Git.
pub(crate) fn has_secret_inputs(manager: &Value) -> bool {
    manager["spec"]["decryption"].is_object()
        || inputs(manager).any(|(input, _)| input.kind == "Secret")
}

/// Health checks come after the apply, so a revision that awaits or has failed them is in the cluster.
fn applied_revision(manager: &Value) -> &Value {
    let status = &manager["status"];
    let is_past_the_apply =
        |condition: &Value| condition["type"] == "Healthy" && condition["status"] != "True";
    if manager["spec"]["sourceRef"]["kind"] == "ExternalArtifact" {
        // An artifact has a revision of its own, beside that of the repository that it was made from.
        &status["lastAppliedOriginRevision"]
    } else if items_of(&status["conditions"])
        .iter()
        .any(is_past_the_apply)
    {
        &status["lastAttemptedRevision"]
    } else {
        &status["lastAppliedRevision"]
    }
}

/// `flux push artifact` notes where an artifact was made from.
fn origin_of_artifact(manager: &Value, repository: &Value) -> Option<Origin> {
    let noted = &repository["status"]["artifact"]["metadata"];
    let revision = &noted["org.opencontainers.image.revision"];
    let is_applied = *applied_revision(manager) == repository["status"]["artifact"]["revision"];
    let commit = commit_of(if is_applied {
        revision
    } else {
        &manager["status"]["lastAppliedOriginRevision"]
    });
    let (follows, _) = text_of(revision)
        .rsplit_once('@')
        .or(text_of(revision).rsplit_once('/'))
        .unwrap_or_default();
    let (wanted, fetched) = (&repository["spec"]["ref"], commit_of(revision));
    let follows = match text_of(&wanted["tag"]) {
        _ if wanted["digest"].is_string() => fetched.clone(),
        tag if is_exact_version(tag) && wanted["semver"].is_null() => format!("refs/tags/{tag}"),
        _ => follows.trim_start_matches("refs/heads/").into(),
    };
    Some(Origin {
        url: noted["org.opencontainers.image.source"].as_str()?.into(),
        follows,
        fetched,
        applied: Vec::from_iter((!commit.is_empty()).then(|| AppliedRevision {
            commit,
            manager: manager.clone(),
            only: None,
        })),
    })
}

/// An artifact does not say which folder it was made from. Only one may fit, and the check of the rendering tells if it does.
fn top_of_artifact(path: &str, revision: &dyn Revision) -> Result<String, String> {
    let path = inside("", path)?;
    let tops = revision.folders_with(&path);
    match tops.first() {
        Some(top) if top.is_empty() || tops.len() == 1 => Ok(top.clone()),
        Some(_) => Err(format!(
            "its artifact may have been made from any of several folders that have {path}"
        )),
        None => Ok(String::new()),
    }
}

pub(in crate::gitops) fn origin(manager: &Value, around: &dyn Surroundings) -> Option<Origin> {
    let (source, _) = around.origin_of(&source_of(manager));
    if source.kind == "OCIRepository" && manager["kind"] == "Kustomization" {
        return origin_of_artifact(manager, &around.related(&source).or_null());
    } else if source.kind != "GitRepository" {
        return None;
    }
    let repository = around.related(&source).or_null();
    let (reference, applied) = (&repository["spec"]["ref"], applied_revision(manager));
    let named = ["commit", "name", "semver", "tag", "branch"]
        .iter()
        .find_map(|field| reference[field].as_str());
    let follows = named
        .or(text_of(applied).rsplit_once('@').map(|(name, _)| name))
        .unwrap_or(if repository.is_null() { "" } else { "master" });
    let revisions = [
        &repository["status"]["artifact"]["revision"],
        &manager["status"]["lastAttemptedRevision"],
        applied,
    ];
    let commit = Some(commit_of(applied)).filter(|commit| !commit.is_empty());
    Some(Origin {
        url: text_of(&repository["spec"]["url"]).into(),
        follows: follows.trim_start_matches("refs/heads/").into(),
        fetched: revisions
            .into_iter()
            .map(commit_of)
            .find(|commit| !commit.is_empty())
            .unwrap_or_default(),
        applied: Vec::from_iter(commit.map(|commit| AppliedRevision {
            commit,
            manager: manager.clone(),
            only: None,
        })),
    })
}

pub(in crate::gitops) fn assumed_spec(manager: &ObjectRef, path: &str) -> (&'static str, Value) {
    let source = json!({"kind": "GitRepository", "name": ""});
    if manager.is(HELM_RELEASE) {
        (
            "helm.toolkit.fluxcd.io/v2",
            json!({"chart": {"spec": {"chart": path, "sourceRef": source}}}),
        )
    } else {
        (
            "kustomize.toolkit.fluxcd.io/v1",
            json!({"path": path, "sourceRef": source}),
        )
    }
}

/// The folder of the repository that is the top of the manager's source.
fn top_folder(manager: &Value, around: &dyn Surroundings) -> Result<String, String> {
    let (origin, folder) = around.origin_of(&source_of(manager));
    if origin.kind != "GitRepository" {
        return Err(format!(
            "it comes from {origin}, which is not known to be a folder of a Git repository"
        ));
    }
    only_known(
        "GitRepository spec",
        &around.related(&origin).or_null()["spec"],
        REPOSITORY_SETTINGS,
    )?;
    Ok(folder)
}

/// Flux keeps what the kustomization's own entry has, unless the override gives a new name, or a new tag or digest.
pub(in crate::gitops) fn override_image(own: &mut Value, given: &Value) {
    let has = |field: &str| !text_of(&given[field]).is_empty();
    if has("newName") {
        own["newName"] = given["newName"].clone();
    }
    if has("newTag") || has("digest") {
        json_patch::merge(
            own,
            &json!({"newTag": given["newTag"], "digest": given["digest"]}),
        );
    }
}

/// The status tells which commit was applied, but not with which settings.
fn doubt(manager: &Value, around: &dyn Surroundings) -> Option<&'static str> {
    let (status, generation) = (&manager["status"], &manager["metadata"]["generation"]);
    let is_behind =
        status["observedGeneration"].is_number() && status["observedGeneration"] != *generation;
    if is_behind && manager["spec"]["suspend"] != true {
        return Some("its settings have changed since it last applied");
    }
    let reconciled = status["history"][0]["lastReconciled"].as_str()?;
    let is_newer = |(input, _): (ObjectRef, &Value)| {
        let metadata = Document::from_value(&around.related(&input).or_null()["metadata"]);
        managed::entries(metadata.root())
            .map(Ownership::time)
            .any(|time| *time > *reconciled)
    };
    let mut config_maps = inputs(manager).filter(|(input, _)| input.kind == "ConfigMap");
    config_maps
        .any(is_newer)
        .then_some("its variables have changed since it last applied")
}

/// Of a Secret, only the keys are used.
fn variables(manager: &Value, around: &dyn Surroundings) -> Variables {
    let mut variables = Variables::default();
    let add = |variables: &mut Variables, pairs: &Value, is_secret: bool| {
        for (name, value) in pairs.as_object().into_iter().flatten() {
            let value = if is_secret {
                Unknown::Secret.mark()
            } else {
                text_of(value).replace('\n', "")
            };
            variables.known.insert(name.clone(), value);
        }
    };
    for (input, entry) in inputs(manager) {
        let is_secret = input.kind == "Secret";
        match around.related(&input) {
            Related::Found(found) => add(&mut variables, &found["data"], is_secret),
            Related::Missing if entry["optional"] == true => {}
            Related::Missing | Related::Unreadable => variables.add_unread(if is_secret {
                Unknown::Secret
            } else {
                Unknown::Variable
            }),
        }
    }
    add(
        &mut variables,
        &manager["spec"]["postBuild"]["substitute"],
        false,
    );
    variables
}

pub(in crate::gitops) fn kustomization(
    manager: &Value,
    around: &dyn Surroundings,
    revision: &dyn Revision,
) -> Result<SourceSettings, String> {
    let spec = &manager["spec"];
    only_known("spec", spec, KUSTOMIZATION_SETTINGS)?;
    only_known("postBuild", &spec["postBuild"], "substitute substituteFrom")?;
    let mut overrides = json!({"namespace": spec["targetNamespace"]});
    for key in [
        "namePrefix",
        "nameSuffix",
        "images",
        "patches",
        "components",
        "buildMetadata",
    ] {
        overrides[key] = spec[key].clone();
    }
    let is_from_an_artifact =
        source_of(manager).kind == "OCIRepository" && origin(manager, around).is_some();
    let top = if is_from_an_artifact {
        top_of_artifact(text_of(&spec["path"]), revision)?
    } else {
        top_folder(manager, around)?
    };
    let (repository, _) = around.origin_of(&source_of(manager));
    let build = Kustomize {
        ignore_rules: text_of(&around.related(&repository).or_null()["spec"]["ignore"]).into(),
        product: Product::Flux,
        folder: inside(&top, text_of(&spec["path"]))?,
        overrides,
        metadata: spec["commonMetadata"].clone(),
        variables: spec.get("postBuild").map(|_| variables(manager, around)),
    };
    Ok(SourceSettings {
        builds: vec![Build::Kustomize(build)],
        namespace: String::new(),
        doubt: doubt(manager, around),
    })
}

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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    struct Artifact(Value, &'static [&'static str]);

    impl Surroundings for Artifact {
        fn related(&self, _: &ObjectRef) -> Related {
            Related::Found(self.0.clone())
        }

        fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String) {
            (source.clone(), String::new())
        }
    }

    impl Revision for Artifact {
        fn commit(&self) -> &'static str {
            ""
        }

        fn has_file(&self, _: &str) -> bool {
            false
        }

        fn text(&self, _: &str) -> Option<String> {
            None
        }

        fn is_of_repository(&self, _: &str) -> bool {
            true
        }

        fn folders_with(&self, _: &str) -> BTreeSet<String> {
            self.1.iter().map(|top| (*top).to_owned()).collect()
        }
    }

    #[test]
    fn an_artifact_that_names_its_commit_stands_for_that_repository() {
        let commit = "a".repeat(40);
        let noted = json!({"org.opencontainers.image.source": "https://git.example.com/fleet", "org.opencontainers.image.revision": format!("main@sha1:{commit}")});
        let repository =
            json!({"status": {"artifact": {"revision": "latest@sha256:1", "metadata": noted}}});
        let manager = json!({"kind": "Kustomization", "spec": {"path": "./prod", "sourceRef": {"kind": "OCIRepository", "name": "fleet"}}, "status": {"lastAppliedRevision": "latest@sha256:1"}});
        let found = origin(&manager, &Artifact(repository.clone(), &[])).unwrap();
        assert_eq!(
            [
                &*found.url,
                &found.follows,
                &found.fetched,
                &found.applied[0].commit
            ],
            ["https://git.example.com/fleet", "main", &commit, &commit]
        );
        for (wanted, follows) in [
            (json!({"tag": "latest"}), "main"),
            (json!({"semver": "1.x"}), "main"),
            (json!({"tag": "v1.2.3"}), "refs/tags/v1.2.3"),
            (json!({"digest": "sha256:1"}), &commit),
        ] {
            let mut repository = repository.clone();
            repository["spec"]["ref"] = wanted;
            assert_eq!(
                origin(&manager, &Artifact(repository, &[]))
                    .unwrap()
                    .follows,
                follows
            );
        }
        let folder = |artifact: Artifact| match kustomization(&manager, &artifact, &artifact)
            .ok()?
            .builds
            .pop()?
        {
            Build::Kustomize(build) => Some(build.folder),
            _ => None,
        };
        assert_eq!(
            folder(Artifact(repository.clone(), &["", "other"])).unwrap(),
            "prod"
        );
        assert_eq!(
            folder(Artifact(repository.clone(), &["deploy"])).unwrap(),
            "deploy/prod"
        );
        assert_eq!(folder(Artifact(repository, &["one", "two"])), None);
        assert_eq!(folder(Artifact(json!({}), &[""])), None);
    }
}
