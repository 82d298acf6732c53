//! Writes that look like a trigger which the table of operations lacks.

use super::evaluation::Evaluation;
use super::{Decision, Reason};
use crate::fields::declared::Declared;
use crate::fields::diff::Change;
use crate::gitops;
use crate::k8s::object::ObjectRef;

/// Parts of the names of annotations that change a state for good.
const LASTING: [&str; 3] = ["hibernat", "paused-replicas", "fencedinstances"];
/// These tell a manager how to treat the object, whichever group it is of.
const MANAGERS_DOMAINS: [&str; 2] = ["argocd.argoproj.io", "toolkit.fluxcd.io"];

/// A manager's settings are no trigger, and Kubernetes' own groups have none that are unknown.
fn is_custom_resource(object: &ObjectRef) -> bool {
    object.group.contains('.')
        && !object.group.ends_with(".k8s.io")
        && gitops::kind_of(object).is_none()
}

/// `cnpg.io/reload` is of the group `postgresql.cnpg.io`, and `autoscaling.keda.sh/paused` of `keda.sh`.
fn is_trigger_key_of(group: &str, key: &str) -> bool {
    let Some((domain, name)) = key.split_once('/') else {
        return false;
    };
    let is_under = |lower: &str, upper: &str| {
        lower
            .strip_suffix(upper)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let parent = group
        .split_once('.')
        .map(|(_, parent)| parent)
        .filter(|parent| parent.contains('.'));
    (is_under(domain, group) || parent == Some(domain))
        && !MANAGERS_DOMAINS
            .iter()
            .any(|managers| is_under(domain, managers))
        && !LASTING
            .iter()
            .any(|word| name.to_ascii_lowercase().contains(word))
}

impl Evaluation<'_> {
    /// Whether every edit in the write passes `test`, and is of a field that Git does not declare.
    fn only_sets_undeclared(&self, test: impl Fn(&Change<'_>) -> bool) -> bool {
        let declared = self.declared();
        let lookup = declared.lookup();
        let is_undeclared = |change: &Change<'_>| match declared {
            Declared::Unknown => change.before().is_absent(),
            _ => !lookup.holds(change),
        };
        let is_such = |change: &Change<'_>| {
            test(change) && is_undeclared(change) && !self.touches_guarded_input(change)
        };
        let owners = self.new_owners();
        self.edit.leaves.list.iter().any(is_such)
            && self.all_changes(|change| is_such(change) || self.is_side_effect(change, &owners))
            && self.edit.rewritten_declaration().is_none()
    }

    pub(super) fn is_likely_an_operation(&self) -> bool {
        is_custom_resource(&self.object)
            && self.only_sets_undeclared(|change| {
                change.is_annotation()
                    && change
                        .metadata_key()
                        .is_some_and(|key| is_trigger_key_of(&self.object.group, key))
            })
    }

    /// JSON pointers for a row of the table that would let the write pass, if it may be a trigger at all.
    pub(super) fn possible_operations(&self, decision: &Decision) -> Vec<String> {
        let is_about_a_member = matches!(
            decision.situation,
            Reason::Managed | Reason::Suspended | Reason::LikelyOperation
        ) && self.is_listed();
        let is_one_field = is_custom_resource(&self.object) && self.edit.leaves.list.len() == 1;
        let may_be_a_trigger = |change: &Change<'_>| {
            change.is_annotation()
                || (is_one_field
                    && change.path.starts_with(&["spec"])
                    && change.path.iter().all(|step| step.field().is_some()))
        };
        if !is_about_a_member || !self.only_sets_undeclared(may_be_a_trigger) {
            return Vec::new();
        }
        let leaves = self
            .edit
            .leaves
            .list
            .iter()
            .filter(|change| may_be_a_trigger(change));
        leaves.map(|change| change.path.pointer()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::decision::Reason::{LikelyOperation, Managed, Operation};
    use crate::decision::tests::Scene;

    /// Git declares the annotation `tuppr.home-operations.com/declared`, and the size.
    fn write(group: &str, kind: &str, change: &Value) -> Scene {
        let fields = json!({"f:metadata": {"f:annotations": {"f:tuppr.home-operations.com/declared": {}}}, "f:spec": {"f:size": {}}});
        let owners = |more: Value| json!([{"manager": "argocd-controller", "operation": "Apply", "fieldsV1": fields}, {"manager": "kubectl-patch", "operation": "Update", "fieldsV1": more}]);
        let old = json!({"metadata": {"annotations": {"tuppr.home-operations.com/declared": "1"}, "managedFields": owners(json!({}))}, "spec": {"size": 1, "restic": {"repository": "r"}}});
        let keys = change["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten();
        let owned: serde_json::Map<_, _> = keys
            .map(|(key, _)| (format!("f:{key}"), json!({})))
            .collect();
        let mut change = change.clone();
        if !owned.is_empty() {
            change["metadata"]["managedFields"] =
                owners(json!({"f:metadata": {"f:annotations": owned}}));
        }
        Scene::new(group, kind, &old, &change)
    }

    #[test]
    fn only_an_undeclared_annotation_of_the_resources_own_domain_is_a_likely_operation() {
        const TUPPR: &str = "tuppr.home-operations.com";
        for (group, key, expected) in [
            (TUPPR, "tuppr.home-operations.com/reset", LikelyOperation),
            (TUPPR, "home-operations.com/reset", LikelyOperation),
            (
                "keda.sh",
                "autoscaling.keda.sh/force-activation",
                LikelyOperation,
            ),
            (TUPPR, "tuppr.home-operations.com/declared", Managed),
            (TUPPR, "xtuppr.home-operations.com/reset", Managed),
            (TUPPR, "example.com/reset", Managed),
            (TUPPR, "reset", Managed),
            ("postgresql.cnpg.io", "cnpg.io/hibernation", Managed),
            ("keda.sh", "autoscaling.keda.sh/paused-replicas", Managed),
            ("argoproj.io", "argocd.argoproj.io/sync-wave", Managed),
            ("networking.k8s.io", "networking.k8s.io/anything", Managed),
        ] {
            let scene = write(
                group,
                "Thing",
                &json!({"metadata": {"annotations": {key: "2"}}}),
            );
            assert_eq!(scene.hear().unwrap().record.reason, expected, "{key}");
        }
        let with_an_edit = json!({"metadata": {"annotations": {"tuppr.home-operations.com/reset": "2"}}, "spec": {"size": 2}});
        assert_eq!(
            write(TUPPR, "Thing", &with_an_edit)
                .hear()
                .unwrap()
                .record
                .reason,
            Managed
        );
    }

    #[test]
    fn a_trigger_in_a_spec_is_an_operation_or_gets_the_row_that_would_make_it_one() {
        for (group, kind, spec, expected, has_row) in [
            (
                "volsync.backube",
                "ReplicationSource",
                json!({"restic": {"unlock": "1"}}),
                Operation,
                false,
            ),
            (
                "flink.apache.org",
                "FlinkDeployment",
                json!({"restartNonce": 2}),
                Operation,
                false,
            ),
            (
                "example.com",
                "Queue",
                json!({"drainAt": "now"}),
                Managed,
                true,
            ),
            ("example.com", "Queue", json!({"size": 2}), Managed, false),
            (
                "apps",
                "Deployment",
                json!({"minReadySeconds": 2}),
                Managed,
                false,
            ),
        ] {
            let heard = write(group, kind, &json!({"spec": spec})).hear().unwrap();
            assert_eq!(
                (heard.record.reason, heard.denial.contains("if routine:")),
                (expected, has_row),
                "{spec}"
            );
        }
    }
}
