//! What the manager will do about an edit that goes through.

mod per_change;
mod plain_helm;
mod standing;

use self::per_change::ChangeFate;
pub(crate) use self::standing::StandingEdit;
use super::evaluation::Evaluation;
use super::{Decision, Reason};
use crate::fields::diff::Change;
use crate::fields::path::Step;
use crate::fields::writers::is_kubectl;
use crate::gitops::cache::Cache;
use crate::gitops::{self, Healing, Manager, ManagerKind, helm};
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
    /// A server-side `helm upgrade` fails, because the field is no longer its own.
    Conflict,
}

impl Forecast {
    /// The fate for a reader who is not told the healing. An upgrade may never come, and may leave the field.
    pub(crate) fn fate_by_itself(&self) -> Fate {
        match self.fate {
            Fate::Undone | Fate::PartlyUndone | Fate::Recreated
                if self.healing == Healing::Upgrade =>
            {
                Fate::MaybeUndone
            }
            fate => fate,
        }
    }

    /// `fate` is what becomes of the edit when the manager next applies. The manager's state may delay that.
    pub(crate) fn of(cache: &Cache, manager: &Manager, fate: Fate) -> Option<Self> {
        let has_windows = || {
            cache
                .project(manager)
                .is_some_and(|project| project.has_sync_windows)
        };
        let fate = match fate {
            _ if manager.profile.paused || cache.is_held(manager) => Fate::Waits,
            Fate::Undone | Fate::PartlyUndone if has_windows() => Fate::MaybeUndone,
            fate => fate,
        };
        Some(Self {
            product: gitops::kind_of(&manager.reference)?.product(),
            healing: manager.profile.healing.clone(),
            fate,
        })
    }
}

impl Evaluation<'_> {
    /// Only a member has a forecast: nothing is certain where ownership is in doubt.
    pub(super) fn forecast_for(&self, decision: &Decision, manager: &Manager) -> Option<Forecast> {
        if !matches!(
            decision.situation,
            Reason::Managed | Reason::Suspended | Reason::Uninventoried | Reason::LikelyOperation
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
        let (fate, healing) = match edit.request.operation {
            _ if manager.profile.replaces_crds
                && self.object.is(CRD)
                && !helm::is_rendered(self.metadata()) =>
            {
                (Fate::ReplacedAtUpgrade, Some(Healing::Upgrade))
            }
            Operation::Delete => (Fate::Recreated, None),
            Operation::Create | Operation::Connect => (Fate::MaybeUndone, None),
            Operation::Update if manager.profile.leaves_edits => (Fate::Unnoticed, None),
            Operation::Update
                if is_taken_over(
                    kind,
                    self.metadata(),
                    edit.request.field_manager(),
                    &edit.request.sub_resource,
                ) =>
            {
                (Fate::Undone, None)
            }
            Operation::Update => {
                let fates = self.fates(kind);
                let needs_a_sync =
                    waits_for_a_sync(&fates) && manager.profile.healing == Healing::SelfHeal;
                (
                    self.fate_of_changes(&fates),
                    needs_a_sync.then_some(Healing::NextSync),
                )
            }
        };
        let is_in_doubt = is_stale && matches!(fate, Fate::Undone | Fate::PartlyUndone);
        let mut forecast = Forecast::of(
            self.evaluator.cache,
            manager,
            if is_in_doubt { Fate::MaybeUndone } else { fate },
        )?;
        if let Some(healing) = healing.filter(|_| forecast.fate != Fate::Waits) {
            forecast.healing = healing;
        }
        Some(forecast)
    }

    /// `fates` has one entry for each of the edit's leaves.
    fn fate_of_changes(&self, fates: &[ChangeFate]) -> Fate {
        let edit = self.edit;
        let has = |fate| fates.contains(&fate);
        if edit.leaves.cut || has(ChangeFate::Unsure) || waits_for_a_sync(fates) {
            return Fate::MaybeUndone;
        }
        if !has(ChangeFate::Stays) {
            return Fate::Undone;
        }
        if last_applied(edit.old) != last_applied(edit.new) {
            return Fate::MaybeUndone;
        }
        if !has(ChangeFate::Undone) {
            return Fate::Unnoticed;
        }
        let mut changes = edit.leaves.list.iter().zip(fates);
        if changes.any(|(change, &fate)| fate == ChangeFate::Stays && is_dependent(change)) {
            Fate::MaybeUndone
        } else {
            Fate::PartlyUndone
        }
    }
}

/// Whether a sync would undo some of the edit, but nothing in the edit sets one off.
fn waits_for_a_sync(fates: &[ChangeFate]) -> bool {
    fates.contains(&ChangeFate::LostAtSync)
        && !fates.contains(&ChangeFate::Undone)
        && !fates.contains(&ChangeFate::Unsure)
}

fn last_applied(object: Node<'_>) -> &str {
    object.at("metadata.annotations").get(LAST_APPLIED).raw()
}

fn is_dependent(change: &Change<'_>) -> bool {
    let added = change.path.iter().find(|step| step.old.is_absent());
    added.and_then(Step::field).is_some_and(is_dependent_field)
}

/// Whether the manager removes all that this writer adds.
fn is_taken_over(
    kind: &dyn ManagerKind,
    metadata: Node<'_>,
    field_manager: &str,
    subresource: &str,
) -> bool {
    is_kubectl(field_manager) && subresource.is_empty() && kind.removes_kubectl_fields(metadata)
}

pub(crate) fn is_dependent_field(name: &str) -> bool {
    DEPENDENT_FIELDS.contains(&name)
}
#[cfg(test)]
mod tests;
