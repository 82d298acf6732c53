//! Flux's `Kustomization`.

use super::{OriginLabels, is_marked, source};
use crate::gitops::ownership::{Claim, MemberList};
use crate::gitops::{Cascade, ManagerKind, PauseField, Place, Profile, Settings};
use crate::k8s::json::Node;
use crate::k8s::object::shell_word;
use crate::k8s::object::{Kind, ObjectRef};

pub(crate) const KUSTOMIZATION: Kind = Kind {
    group: "kustomize.toolkit.fluxcd.io",
    kind: "Kustomization",
};

const APPLY_POLICY: &str = "kustomize.toolkit.fluxcd.io/ssa";

const RECONCILE: &str = "kustomize.toolkit.fluxcd.io/reconcile";

const LABELS: OriginLabels = OriginLabels {
    kind: KUSTOMIZATION,
    source: "flux-kustomize-labels",
    name: "kustomize.toolkit.fluxcd.io/name",
    namespace: "kustomize.toolkit.fluxcd.io/namespace",
};

pub(crate) struct Kustomization;

impl ManagerKind for Kustomization {
    fn kind(&self) -> Kind {
        KUSTOMIZATION
    }

    fn product(&self) -> &'static str {
        "Flux"
    }

    fn field_manager(&self) -> &'static str {
        "kustomize-controller"
    }

    fn read(&self, object: Node<'_>, settings: &Settings) -> (MemberList, Profile) {
        let spec = object.get("spec");
        let mut profile = super::profile(object, spec.get("ignore"));
        let prunes = match &*spec.get("deletionPolicy").text() {
            "Delete" | "WaitForTermination" => true,
            "Orphan" => false,
            _ => spec.get("prune").is_true(),
        };
        if prunes && !profile.paused {
            profile.cascade = Cascade::Deletes;
        }
        if let Some(source) = source::reference(spec.get("sourceRef"), object) {
            profile.place = Place::Source {
                source,
                path: spec.get("path").to_text(),
            };
        }
        (super::members(object, settings), profile)
    }

    fn claims(&self, _: &ObjectRef, metadata: Node<'_>, _: &Settings, claims: &mut Vec<Claim>) {
        claims.extend(LABELS.claim(metadata));
    }

    fn is_claim_key(&self, key: &str, _: &Settings) -> bool {
        LABELS.has_key(key)
    }

    fn opt_outs(&self) -> &'static [(&'static str, &'static str)] {
        &[
            (RECONCILE, "disabled"),
            (APPLY_POLICY, "ignore"),
            (APPLY_POLICY, "ifnotpresent"),
        ]
    }

    fn pause_field(&self) -> PauseField {
        PauseField::Suspend
    }

    fn keeps_on_delete(&self, _: &ObjectRef, metadata: Node<'_>) -> bool {
        is_marked(metadata, super::KUSTOMIZATION_PRUNE, "disabled")
            || is_marked(metadata, RECONCILE, "disabled")
            || is_marked(metadata, APPLY_POLICY, "ignore")
    }

    fn reapply_command(&self, manager: &ObjectRef, _: &ObjectRef) -> Option<String> {
        Some(format!(
            "flux reconcile kustomization {} -n {}",
            shell_word(&manager.name),
            shell_word(&manager.namespace)
        ))
    }

    fn fill_in(&self, manifest: &mut serde_json::Value) {
        super::normal_form::fill_in(manifest);
    }

    fn reaches_other_clusters(&self) -> bool {
        true
    }

    fn rewrites_list(&self, old: Node<'_>, new: Node<'_>) -> bool {
        super::rewrites_inventory(old, new)
    }

    fn removes_kubectl_fields(&self, member_metadata: Node<'_>) -> bool {
        !is_marked(member_metadata, APPLY_POLICY, "merge")
    }
}
