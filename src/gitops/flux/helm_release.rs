//! Flux's `HelmRelease`.

use super::{OriginLabels, source};
use crate::gitops::ownership::{Claim, MemberList};
use crate::gitops::{
    Cascade, CreatedNamespace, Healing, ManagerKind, PauseField, Place, Profile, Settings,
    ValuesPlaces, helm,
};
use crate::k8s::json::Node;
use crate::k8s::object::shell_word;
use crate::k8s::object::{CRD, Kind, ObjectRef};

pub(crate) const HELM_RELEASE: Kind = Kind {
    group: "helm.toolkit.fluxcd.io",
    kind: "HelmRelease",
};

const MAX_VALUES_SOURCES: usize = 4;

const LABELS: OriginLabels = OriginLabels {
    kind: HELM_RELEASE,
    source: "flux-helm-labels",
    name: "helm.toolkit.fluxcd.io/name",
    namespace: "helm.toolkit.fluxcd.io/namespace",
};

pub(crate) struct HelmRelease;

impl ManagerKind for HelmRelease {
    fn kind(&self) -> Kind {
        HELM_RELEASE
    }

    fn product(&self) -> &'static str {
        "Flux"
    }

    fn field_manager(&self) -> &'static str {
        "helm-controller"
    }

    fn read(&self, object: Node<'_>, settings: &Settings) -> (MemberList, Profile) {
        let spec = object.get("spec");
        let mut profile = super::profile(object, spec.at("driftDetection.ignore"));
        if spec.at("driftDetection.mode").text() != "enabled" {
            profile.healing = Healing::Upgrade;
        }
        if !profile.paused {
            profile.cascade = Cascade::Deletes;
        }
        profile.replaces_crds = spec.at("upgrade.crds").text() == "CreateReplace";
        if spec.at("install.createNamespace").is_true() {
            let target = spec.get("targetNamespace");
            let name = if target.is_empty() {
                object.at("metadata.namespace")
            } else {
                target
            };
            profile.namespace = Some(Box::new(CreatedNamespace {
                name: name.to_text(),
                ..CreatedNamespace::default()
            }));
        }
        let values_from = spec.get("valuesFrom").items().take(MAX_VALUES_SOURCES);
        let elsewhere = values_from
            .map(|from| format!("{} {}", from.get("kind").text(), from.get("name").text()));
        profile.place = Place::Values {
            elsewhere: elsewhere.collect(),
            repositories: Vec::new(),
        };
        profile.chart_values = chart_values(object).map(Box::new);
        let status = object.get("status");
        let latest = status.get("history").items().next();
        profile.helm_release = latest.map(|release| {
            Box::new((
                status.get("storageNamespace").to_text(),
                release.get("name").to_text(),
            ))
        });
        (super::members(object, settings), profile)
    }

    fn claims(&self, _: &ObjectRef, metadata: Node<'_>, _: &Settings, claims: &mut Vec<Claim>) {
        claims.extend(LABELS.claim(metadata));
    }

    fn is_claim_key(&self, key: &str, _: &Settings) -> bool {
        LABELS.has_key(key)
    }

    fn opt_outs(&self) -> &'static [(&'static str, &'static str)] {
        &[("helm.toolkit.fluxcd.io/driftDetection", "disabled")]
    }

    fn pause_field(&self) -> PauseField {
        PauseField::Suspend
    }

    /// Helm also leaves the CRDs that it installed from a chart's `crds/`.
    fn keeps_on_delete(&self, member: &ObjectRef, metadata: Node<'_>) -> bool {
        helm::is_kept(metadata) || (member.is(CRD) && !helm::is_rendered(metadata))
    }

    fn reapply_command(&self, manager: &ObjectRef, _: &ObjectRef) -> Option<String> {
        Some(format!(
            "flux reconcile helmrelease {} -n {} --force",
            shell_word(&manager.name),
            shell_word(&manager.namespace)
        ))
    }

    fn reaches_other_clusters(&self) -> bool {
        true
    }

    fn rewrites_list(&self, old: Node<'_>, new: Node<'_>) -> bool {
        super::rewrites_inventory(old, new)
    }
}

/// The last of `valuesFiles`, which wins over the others. Its path starts at the root of the chart's source.
fn chart_values(release: Node<'_>) -> Option<ValuesPlaces> {
    let spec = release.get("spec");
    let chart = spec.at("chart.spec");
    let file = chart.get("valuesFiles").items().last()?;
    // The files of a packaged chart cannot be edited.
    let source = source::reference(chart.get("sourceRef"), release)
        .filter(|source| source.kind != "HelmRepository")?;
    Some(ValuesPlaces {
        places: vec![Place::Source {
            source,
            path: file.to_text(),
        }],
        charts: Vec::new(),
        is_overridden: !spec.get("values").is_empty() || !spec.get("valuesFrom").is_empty(),
    })
}
