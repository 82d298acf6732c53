//! The sources of Flux's Kustomization and HelmRelease.

mod release;

use serde_json::{Value, json};

pub(in crate::gitops) use self::release::helm_release;
pub(crate) use self::release::release_storage;
use super::HELM_RELEASE;
use super::variables::Variables;
use crate::fields::managed::{self, Ownership};
use crate::fields::unknown::Unknown;
use crate::gitops::source_settings::{
    AppliedRevision, Build, Kustomize, Origin, Product, Related, Revision, SourceSettings,
    Surroundings, commit_of, inside, is_exact_version, only_known,
};
use crate::k8s::json::Document;
use crate::k8s::manifest::{items_of, text_of};
use crate::k8s::object::ObjectRef;

const KUSTOMIZATION_SETTINGS: &str = "commonMetadata dependsOn decryption interval retryInterval kubeConfig path postBuild prune \
    deletionPolicy healthChecks namePrefix nameSuffix patches images serviceAccountName sourceRef suspend targetNamespace timeout \
    force wait buildMetadata components healthCheckExprs ignore";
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
