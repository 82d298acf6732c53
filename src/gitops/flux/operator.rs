//! The Flux Operator's `ResourceSet` and `FluxInstance`. They differ only in their labels, and in that a ResourceSet
//! can impersonate a service account.

use super::{OriginLabels, is_marked};
use crate::gitops::ownership::{Claim, ListState, MemberList};
use crate::gitops::{
    Cascade, Healing, Identity, ManagerKind, PauseField, Place, Profile, Settings,
};
use crate::k8s::json::Node;
use crate::k8s::object::{Kind, ObjectRef};

const GROUP: &str = "fluxcd.controlplane.io";
/// The annotation that pauses a manager, since these kinds have no `spec.suspend`. It has no effect on a member.
pub(crate) const RECONCILE: &str = "fluxcd.controlplane.io/reconcile";

pub(crate) struct OperatorKind {
    labels: OriginLabels,
    impersonates: bool,
}

pub(crate) const RESOURCE_SET: OperatorKind = OperatorKind {
    labels: OriginLabels {
        kind: Kind {
            group: GROUP,
            kind: "ResourceSet",
        },
        source: "flux-resourceset-labels",
        name: "resourceset.fluxcd.controlplane.io/name",
        namespace: "resourceset.fluxcd.controlplane.io/namespace",
    },
    impersonates: true,
};

pub(crate) const FLUX_INSTANCE: OperatorKind = OperatorKind {
    labels: OriginLabels {
        kind: Kind {
            group: GROUP,
            kind: "FluxInstance",
        },
        source: "flux-instance-labels",
        name: "fluxcd.controlplane.io/name",
        namespace: "fluxcd.controlplane.io/namespace",
    },
    impersonates: false,
};

impl ManagerKind for OperatorKind {
    fn kind(&self) -> Kind {
        self.labels.kind
    }

    fn product(&self) -> &'static str {
        "Flux Operator"
    }

    fn field_manager(&self) -> &'static str {
        "flux-operator"
    }

    fn read(&self, object: Node<'_>, _: &Settings) -> (MemberList, Profile) {
        let annotations = object.at("metadata.annotations");
        let mut profile = super::profile(object, Node::ABSENT);
        profile.paused = annotations
            .get(RECONCILE)
            .text()
            .eq_ignore_ascii_case("disabled");
        profile.cascade = if profile.paused {
            Cascade::Orphans
        } else {
            Cascade::Deletes
        };
        profile.place = Place::Values {
            elsewhere: Vec::new(),
            repositories: Vec::new(),
        };
        if let Healing::Interval(interval) = &mut profile.healing {
            *interval = annotations
                .get("fluxcd.controlplane.io/reconcileEvery")
                .string()
                .map_or("1h".into(), Into::into);
        }
        if !self.impersonates {
            profile.identity = Identity::Controller;
        }
        (super::inventory(object, ListState::Recorded), profile)
    }

    fn definition(&self) -> &'static str {
        "spec"
    }

    fn claims(&self, _: &ObjectRef, metadata: Node<'_>, _: &Settings, claims: &mut Vec<Claim>) {
        claims.extend(self.labels.claim(metadata));
    }

    fn is_claim_key(&self, key: &str, _: &Settings) -> bool {
        self.labels.has_key(key)
    }

    fn rewrites_list(&self, old: Node<'_>, new: Node<'_>) -> bool {
        super::rewrites_inventory(old, new)
    }

    fn pause_field(&self) -> PauseField {
        PauseField::Annotation
    }

    fn default_account(&self) -> Option<&'static str> {
        Some("flux-operator")
    }

    fn keeps_on_delete(&self, _: &ObjectRef, metadata: Node<'_>) -> bool {
        is_marked(metadata, super::OPERATOR_PRUNE, "disabled")
    }

    fn removes_kubectl_fields(&self, _: Node<'_>) -> bool {
        true
    }
}
