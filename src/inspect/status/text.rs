//! The text output of `handsoff status`.

use std::collections::BTreeSet;

use crate::runtime::health::{Component, Condition, Hint, ReplicaStatus};
use crate::text::table::table;
use crate::text::{count, printable, word};

/// A component, and the replicas that report it alike. The message is that of the first replica.
/// A component of the whole installation has no replicas.
struct ComponentRow<'a> {
    component: &'a Component,
    replicas: Vec<&'a str>,
}

impl ComponentRow<'_> {
    fn matches(&self, other: &Component) -> bool {
        self.component.name == other.name
            && self.component.state == other.state
            && self.component.phase == other.phase
            && self.component.fix == other.fix
            && (other.name != "policy" || self.component.message == other.message)
    }

    fn cells(&self, replica_count: usize) -> [String; 4] {
        let component = self.component;
        let state = match component.phase {
            Some(phase) => format!("{} ({})", word(component.state), word(phase)),
            None => word(component.state),
        };
        let replicas = if self.replicas.len() == replica_count {
            "all".into()
        } else if self.replicas.is_empty() {
            "-".into()
        } else {
            self.replicas.join(",")
        };
        [
            component.name.clone(),
            state,
            replicas,
            component.message.clone(),
        ]
    }
}

pub(super) fn render(
    state: Condition,
    replicas: &[ReplicaStatus],
    installation: &[Component],
    hints: &[Hint],
) -> String {
    if replicas.is_empty() {
        let rows: Vec<_> = installation
            .iter()
            .map(|component| ComponentRow {
                component,
                replicas: Vec::new(),
            })
            .collect();
        return format!(
            "handsoff is down: no replica has reported. Look at its Pods.\n{}",
            to_fix(&rows, replicas, &[])
        );
    }
    let mut rows = rows(replicas);
    rows.extend(installation.iter().map(|component| ComponentRow {
        component,
        replicas: Vec::new(),
    }));
    let cells = rows.iter().map(|row| row.cells(replicas.len()));
    format!(
        "handsoff is {}: {} of {} ready\n\n{}{}{}",
        word(state),
        replicas.iter().filter(|replica| replica.ready).count(),
        count(replicas.len(), "replica"),
        table(["COMPONENT", "STATE", "REPLICAS", "MESSAGE"], cells),
        signing_keys(replicas),
        to_fix(&rows, replicas, hints)
    )
}

fn signing_keys(replicas: &[ReplicaStatus]) -> String {
    let keys: BTreeSet<_> = replicas
        .iter()
        .flat_map(|replica| &replica.signing_keys)
        .collect();
    if keys.is_empty() {
        return String::new();
    }
    let lines: String = keys
        .into_iter()
        .flat_map(|key| key.lines())
        .map(|line| printable(line).clone() + "\n")
        .collect();
    format!("\nKeep this outside the cluster, for `handsoff audit verify --key`:\n{lines}")
}

fn rows(replicas: &[ReplicaStatus]) -> Vec<ComponentRow<'_>> {
    let mut rows: Vec<ComponentRow<'_>> = Vec::new();
    for status in replicas {
        for component in &status.components {
            match rows.iter_mut().find(|row| row.matches(component)) {
                Some(row) => row.replicas.push(&status.replica),
                None => rows.push(ComponentRow {
                    component,
                    replicas: vec![&status.replica],
                }),
            }
        }
    }
    rows
}

/// The "To fix" section, which is empty if there is nothing to fix.
fn to_fix(rows: &[ComponentRow<'_>], replicas: &[ReplicaStatus], hints: &[Hint]) -> String {
    let fixes = rows
        .iter()
        .map(|row| row.component)
        .filter(|component| !component.fix.is_empty())
        .map(|component| format!("{}: {}", component.name, component.fix));
    let hints: BTreeSet<_> = replicas
        .iter()
        .flat_map(|replica| &replica.hints)
        .chain(hints)
        .map(|Hint { message, fix }| format!("{message}; {fix}"))
        .collect();
    let lines: Vec<_> = fixes
        .chain(hints)
        .map(|line| format!("  - {}\n", printable(&line)))
        .collect();
    if lines.is_empty() {
        return String::new();
    }
    format!("\nTo fix:\n{}", lines.concat())
}
