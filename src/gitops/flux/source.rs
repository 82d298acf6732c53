//! Flux's sources, which say where a Kustomization's manifests are kept.

use crate::gitops::{Fact, FactKind, Repository};
use crate::k8s::json::Node;
use crate::k8s::object::{Kind, ObjectRef};

pub(super) const GROUP: &str = "source.toolkit.fluxcd.io";

pub(crate) const GIT_SOURCES: FactKind = FactKind {
    kind: Kind {
        group: GROUP,
        kind: "GitRepository",
    },
    name: None,
    read: git,
};
pub(crate) const OCI_SOURCES: FactKind = FactKind {
    kind: Kind {
        group: GROUP,
        kind: "OCIRepository",
    },
    name: None,
    read: oci,
};
pub(crate) const BUCKET_SOURCES: FactKind = FactKind {
    kind: Kind {
        group: GROUP,
        kind: "Bucket",
    },
    name: None,
    read: bucket,
};

pub(crate) fn reference(source_ref: Node<'_>, manager: Node<'_>) -> Option<ObjectRef> {
    let namespace = source_ref
        .get("namespace")
        .string()
        .unwrap_or_else(|| manager.at("metadata.namespace").text());
    Some(ObjectRef::new(
        GROUP,
        &source_ref.get("kind").string()?,
        &namespace,
        &source_ref.get("name").string()?,
    ))
}

/// The source at the revision that `spec.ref` gives: the first field of `precedence` that is set, or else `default`.
fn at_ref(object: Node<'_>, precedence: &[&str], default: &str) -> Fact {
    let revision = precedence
        .iter()
        .map(|field| object.at("spec.ref").get(field).text())
        .find(|text| !text.is_empty());
    Fact::Source(Repository::new(
        &object.at("spec.url").text(),
        "",
        revision.as_deref().unwrap_or(default),
    ))
}

fn git(object: Node<'_>) -> Fact {
    at_ref(
        object,
        &["commit", "name", "semver", "tag", "branch"],
        "master",
    )
}

/// An artifact cannot be edited, so the Git repository that it was built from is the better answer.
fn oci(object: Node<'_>) -> Fact {
    let built_from = object.at("status.artifact.metadata");
    let Some(url) = built_from.get("org.opencontainers.image.source").string() else {
        return at_ref(object, &["digest", "semver", "tag"], "latest");
    };
    let revision = built_from.get("org.opencontainers.image.revision").text();
    // The revision has the form `BRANCH@sha1:COMMIT`.
    let branch = revision
        .rsplit_once('@')
        .map_or(&*revision, |(branch, _)| branch);
    Fact::Source(Repository::new(&url, "", branch))
}

fn bucket(object: Node<'_>) -> Fact {
    let url = format!(
        "{}/{}",
        object.at("spec.endpoint").text(),
        object.at("spec.bucketName").text()
    );
    Fact::Source(Repository::new(&url, "", ""))
}
