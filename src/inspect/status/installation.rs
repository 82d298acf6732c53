//! What only shows when the replicas are compared with each other, and with what the chart wants.

use std::collections::BTreeSet;

use crate::runtime::health::{Component, Condition, Hint, ReplicaStatus};
use crate::text::count;
use crate::webhook::replica::status_map::PostedStatuses;

pub(super) fn troubles(board: &PostedStatuses, replicas: &[ReplicaStatus]) -> Vec<Component> {
    let troubles = [
        missing_replicas(board, replicas),
        differing_policies(replicas),
    ];
    troubles.into_iter().flatten().collect()
}

fn missing_replicas(board: &PostedStatuses, replicas: &[ReplicaStatus]) -> Option<Component> {
    // While persistence is being turned on, the replicas of the old Deployment serve too.
    let is_wanted = |name: &str| {
        let ordinal = name
            .strip_prefix(&board.stateful_set)
            .and_then(|rest| rest.strip_prefix('-'));
        board.stateful_set.is_empty()
            || ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
    };
    let ready = replicas
        .iter()
        .filter(|status| status.ready && is_wanted(&status.replica))
        .count();
    let wanted = board.wanted_replicas.filter(|&wanted| ready < wanted)?;
    Some(Component::degraded(
        "replicas",
        format!("{ready} ready, of {} wanted", count(wanted, "replica")),
        if board.stateful_set.is_empty() {
            "look at the Pods"
        } else {
            "look at the Pods. If they are Pending, the cluster probably has no default StorageClass (`kubectl describe pvc` says): make one the default, or set audit.persistence.enabled=false"
        },
    ))
}

fn differing_policies(replicas: &[ReplicaStatus]) -> Option<Component> {
    let components = replicas.iter().flat_map(|status| &status.components);
    let policies: BTreeSet<_> = components
        .filter(|component| component.name == "policy" && component.state == Condition::Up)
        .map(|component| &component.message)
        .collect();
    (policies.len() > 1).then(|| {
        Component::degraded(
            "policies",
            "the replicas have different policies, so one edit can get different answers",
            "if this lasts for more than a minute, restart the replica that is behind",
        )
    })
}

pub(super) fn hints(board: &PostedStatuses) -> Vec<Hint> {
    let fleeting = || Hint {
        message: "the history ends with the Pods, because there is neither a volume nor a sink"
            .into(),
        fix: "set audit.persistence.enabled=true, or add audit.sinks".into(),
    };
    board
        .is_history_fleeting
        .then(fleeting)
        .into_iter()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn replica(name: &str, mode: &str) -> ReplicaStatus {
        ReplicaStatus {
            replica: name.into(),
            version: String::new(),
            state: Condition::Up,
            ready: true,
            components: vec![Component::up("policy", format!("mode {mode}"))],
            hints: Vec::new(),
            signing_keys: Vec::new(),
        }
    }

    #[test]
    fn too_few_replicas_and_differing_policies_are_found() {
        for (stateful_set, replicas, found) in [
            ("", vec![("a", "warn"), ("b", "warn")], vec![]),
            ("", vec![("a", "warn")], vec!["replicas"]),
            ("", vec![("a", "warn"), ("b", "deny")], vec!["policies"]),
            ("h", vec![("h-0", "warn"), ("h-1", "warn")], vec![]),
            (
                "h",
                vec![("h-0", "warn"), ("h-5d8f-x2", "warn")],
                vec!["replicas"],
            ),
        ] {
            let board = PostedStatuses {
                wanted_replicas: Some(2),
                stateful_set: stateful_set.into(),
                ..PostedStatuses::default()
            };
            let replicas: Vec<_> = replicas
                .iter()
                .map(|(name, mode)| replica(name, mode))
                .collect();
            let troubles = troubles(&board, &replicas);
            assert_eq!(
                troubles.iter().map(|it| &*it.name).collect::<Vec<_>>(),
                found
            );
        }
    }
}
