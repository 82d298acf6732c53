//! Argo CD's `ApplicationSet`. The list in its status stops at 5,000 entries, so its members are found through each
//! Application's controller reference instead.

use super::APPLICATION;
use crate::fields::pattern::Pattern;
use crate::gitops::ownership::{ListState, MemberList};
use crate::gitops::{
    Cascade, Healing, IgnoreTarget, Ignores, ManagerKind, PauseField, Place, Profile, Settings,
};
use crate::k8s::json::Node;
use crate::k8s::object::Kind;

pub(crate) struct ApplicationSet;

impl ManagerKind for ApplicationSet {
    fn kind(&self) -> Kind {
        Kind {
            group: APPLICATION.group,
            kind: "ApplicationSet",
        }
    }

    fn product(&self) -> &'static str {
        "Argo CD"
    }

    fn field_manager(&self) -> &'static str {
        "argocd-applicationset-controller"
    }

    fn generates(&self) -> Option<Kind> {
        Some(APPLICATION)
    }

    fn read(&self, object: Node<'_>, _: &Settings) -> (MemberList, Profile) {
        let spec = object.get("spec");
        let leaves_edits = matches!(
            &*spec.at("syncPolicy.applicationsSync").text(),
            "create-only" | "create-delete"
        );
        let profile = Profile {
            cascade: Cascade::Deletes,
            healing: Healing::AtOnce,
            leaves_edits,
            ignores: ignores(spec, leaves_edits),
            place: Place::Values {
                elsewhere: Vec::new(),
                repositories: Vec::new(),
            },
            ..Profile::default()
        };
        (MemberList::new(ListState::Recorded, []), profile)
    }

    fn definition(&self) -> &'static str {
        "template"
    }

    fn pause_field(&self) -> PauseField {
        PauseField::CreateOnly
    }

    fn removes_kubectl_fields(&self, _: Node<'_>) -> bool {
        true
    }
}

/// The fields of its Applications that an ApplicationSet does not reset.
fn ignores(spec: Node<'_>, leaves_edits: bool) -> Ignores {
    let every_application = IgnoreTarget::Globs(APPLICATION.named("", ""));
    // A pattern without fields covers the whole object.
    let whole_object = leaves_edits.then(|| Pattern::fields(&[]));
    let preserved = ["annotations", "labels"].into_iter().flat_map(|map| {
        let keys = spec.get("preservedFields").get(map).items();
        keys.map(move |key| Pattern::fields(&["metadata", map, &key.text()]))
    });
    let mut ignores = Ignores::default();
    ignores.add_patterns(every_application, whole_object.into_iter().chain(preserved));
    for rule in spec.get("ignoreApplicationDifferences").items() {
        let target = IgnoreTarget::Globs(APPLICATION.named("", &rule.get("name").text()));
        ignores.add(
            target,
            rule.get("jsonPointers"),
            rule.get("jqPathExpressions"),
            Node::ABSENT,
        );
    }
    ignores
}

/// With `RollingSync`, it turns its Applications' automated sync off, and starts their syncs itself.
pub(crate) fn starts_syncs_itself(set: &serde_json::Value) -> bool {
    set["spec"]["strategy"]["type"] == "RollingSync"
}
