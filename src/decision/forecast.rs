//! What the manager will do about an edit that goes through.

mod per_change;

use self::per_change::Prospect;
use super::evaluation::Evaluation;
use super::{Decision, Reason};
use crate::fields::diff::Change;
use crate::fields::path::Step;
use crate::gitops::{self, Healing, Manager, ManagerKind};
use crate::k8s::admission::Operation;
use crate::k8s::json::Node;
use crate::k8s::object::{CRD, LAST_APPLIED, NAMESPACE};

/// Fields that are valid only beside, or only without, some other field. If the manager puts that other field back,
/// the API server drops these or refuses the apply.
const DEPENDENT_FIELDS: [&str; 13] = [
    "allocateLoadBalancerNodePorts",
    "exec",
    "externalTrafficPolicy",
    "grpc",
    "httpGet",
    "maxUnavailable",
    "minAvailable",
    "nodePort",
    "rollingUpdate",
    "sessionAffinityConfig",
    "tcpSocket",
    "value",
    "valueFrom",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Forecast {
    pub product: &'static str,
    pub healing: Healing,
    pub fate: Fate,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Undone,
    PartlyUndone,
    /// Not certain: for example, a client-side apply rewrites what the manager compares with, or a sync
    /// window may hold the manager back.
    MaybeUndone,
    Unnoticed,
    Recreated,
    /// Nothing happens until the manager is resumed.
    Waits,
    /// A CRD from a chart's `crds/`, which is never checked for drift, and which an upgrade replaces.
    ReplacedAtUpgrade,
}

impl Evaluation<'_> {
    /// Only a member has a forecast: nothing is certain where ownership is in doubt.
    pub(super) fn forecast_for(&self, decision: &Decision, manager: &Manager) -> Option<Forecast> {
        if !matches!(
            decision.situation,
            Reason::Managed | Reason::Suspended | Reason::Uninventoried
        ) {
            return None;
        }
        let forecast = self.forecast(manager, decision.answer.deciding().is_stale())?;
        // Argo CD does not compare the metadata that it keeps on a Namespace, but every sync applies it.
        if self.object.is(NAMESPACE) && !self.is_listed() && forecast.fate != Fate::Waits {
            return Some(Forecast {
                healing: Healing::NextSync,
                fate: Fate::Undone,
                ..forecast
            });
        }
        Some(forecast)
    }

    fn forecast(&self, manager: &Manager, is_stale: bool) -> Option<Forecast> {
        let edit = self.edit;
        let kind = gitops::kind_of(&manager.reference)?;
        let has_windows = self
            .evaluator
            .cache
            .project(manager)
            .is_some_and(|project| project.has_sync_windows);
        let forecast = |fate| Forecast {
            product: kind.product(),
            healing: manager.profile.healing.clone(),
            fate,
        };
        if manager.profile.paused || self.evaluator.cache.is_held(manager) {
            return Some(forecast(Fate::Waits));
        }
        if manager.profile.replaces_crds
            && self.object.is(CRD)
            && !gitops::is_rendered_by_helm(self.metadata())
        {
            return Some(Forecast {
                healing: Healing::Upgrade,
                ..forecast(Fate::ReplacedAtUpgrade)
            });
        }
        let fate = match edit.request.operation {
            Operation::Delete => Fate::Recreated,
            Operation::Create | Operation::Connect => Fate::MaybeUndone,
            Operation::Update if manager.profile.leaves_edits => Fate::Unnoticed,
            Operation::Update if self.is_taken_over_by(kind) => Fate::Undone,
            Operation::Update => {
                let prospects = self.prospects(kind);
                if waits_for_a_sync(&prospects) && manager.profile.healing == Healing::SelfHeal {
                    return Some(Forecast {
                        healing: Healing::NextSync,
                        ..forecast(Fate::MaybeUndone)
                    });
                }
                self.fate_of_changes(&prospects)
            }
        };
        let is_uncertain = has_windows || is_stale;
        if is_uncertain && matches!(fate, Fate::Undone | Fate::PartlyUndone) {
            return Some(forecast(Fate::MaybeUndone));
        }
        Some(forecast(fate))
    }

    fn is_taken_over_by(&self, kind: &dyn ManagerKind) -> bool {
        let request = self.edit.request;
        request.is_from_kubectl()
            && request.sub_resource.is_empty()
            && kind.removes_kubectl_fields(self.metadata())
    }

    /// `prospects` has one entry for each of the edit's leaves.
    fn fate_of_changes(&self, prospects: &[Prospect]) -> Fate {
        let edit = self.edit;
        let has = |prospect| prospects.contains(&prospect);
        if edit.leaves.cut || has(Prospect::Unsure) || waits_for_a_sync(prospects) {
            return Fate::MaybeUndone;
        }
        if !has(Prospect::Stays) {
            return Fate::Undone;
        }
        if last_applied(edit.old) != last_applied(edit.new) {
            return Fate::MaybeUndone;
        }
        if !has(Prospect::Undone) {
            return Fate::Unnoticed;
        }
        let mut changes = edit.leaves.list.iter().zip(prospects);
        if changes.any(|(change, &prospect)| prospect == Prospect::Stays && is_dependent(change)) {
            Fate::MaybeUndone
        } else {
            Fate::PartlyUndone
        }
    }
}

/// Whether a sync would undo some of the edit, but nothing in the edit sets one off.
fn waits_for_a_sync(prospects: &[Prospect]) -> bool {
    prospects.contains(&Prospect::LostAtSync)
        && !prospects.contains(&Prospect::Undone)
        && !prospects.contains(&Prospect::Unsure)
}

fn last_applied(object: Node<'_>) -> &str {
    object.at("metadata.annotations").get(LAST_APPLIED).raw()
}

fn is_dependent(change: &Change<'_>) -> bool {
    let added = change.path.iter().find(|step| step.old.is_absent());
    added
        .and_then(Step::field)
        .is_some_and(|name| DEPENDENT_FIELDS.contains(&name))
}

#[cfg(test)]
mod tests;
