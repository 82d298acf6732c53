//! Objects that a controller makes with another object's labels, but without an owner reference.
//!
//! Such an object would seem to claim a manager that omits it. It is treated as if it had the reference, once the
//! owner has been found and has the same claims.

use super::{Cache, Found, Lookups};
use crate::gitops::ownership::{Subject, Viewer};
use crate::gitops::{self, Settings};
use crate::k8s::object::{Kind, ObjectRef, OwnerReference, api_version};

/// Each name that is tried for a StatefulSet costs a look-up.
const MAX_NAMES: usize = 4;

const SERVICE: Kind = Kind {
    group: "",
    kind: "Service",
};
const STATEFUL_SET: Kind = Kind {
    group: "apps",
    kind: "StatefulSet",
};
const EXTERNAL_SECRET: Kind = Kind {
    group: "external-secrets.io",
    kind: "ExternalSecret",
};

/// The kind of object that `object` may have its labels from, and the names that this owner may have.
fn possible_owners(object: &ObjectRef) -> Option<(Kind, Vec<&str>)> {
    match (&*object.group, &*object.kind) {
        ("", "Endpoints") => Some((SERVICE, vec![&object.name])),
        ("", "Secret") => Some((EXTERNAL_SECRET, vec![&object.name])),
        ("", "PersistentVolumeClaim") => Some((STATEFUL_SET, stateful_set_names(&object.name)?)),
        _ => None,
    }
}

/// A StatefulSet names a volume claim `TEMPLATE-SET-ORDINAL`, and both names may hold dashes.
fn stateful_set_names(volume_claim: &str) -> Option<Vec<&str>> {
    let (rest, ordinal) = volume_claim.rsplit_once('-')?;
    ordinal.parse::<u32>().ok()?;
    let dashes = rest.match_indices('-').take(MAX_NAMES);
    dashes.map(|(dash, _)| rest.get(dash + 1..)).collect()
}

impl Cache {
    /// `subject` with the controller reference that it lacks, or `None` if its claims are its own.
    pub(super) fn with_implied_owner(
        &self,
        subject: &Subject,
        settings: &Settings,
        lookups: &dyn Lookups,
        viewer: Viewer<'_>,
    ) -> Option<Subject> {
        let claims = subject.claims.iter().filter(|claim| !claim.copied);
        if subject.controller.is_some() || !claims.clone().any(|claim| claim.recording) {
            return None;
        }
        let (kind, names) = possible_owners(&subject.reference)?;
        let api = self.catalog.get(kind)?;
        if self.index.recorders(&subject.reference).next().is_some() {
            return None;
        }
        let has_same_claims = |owner: &ObjectRef| {
            let Found::Object(object) = lookups.object(owner, "") else {
                return false;
            };
            let owner = gitops::subject(owner.clone(), object.root().get("metadata"), settings);
            claims.clone().all(|claim| owner.claims.contains(claim))
        };
        let owner = names
            .into_iter()
            .map(|name| kind.named(&subject.reference.namespace, name))
            .find(|owner| has_same_claims(owner) && viewer.may_read(owner))?;
        Some(Subject {
            controller: Some(OwnerReference {
                api_version: api_version(&api.group, &api.version),
                kind: owner.kind,
                name: owner.name,
                uid: String::new(),
            }),
            ..subject.clone()
        })
    }
}
