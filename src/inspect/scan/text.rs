//! The output of `scan`.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{MAX_EXAMPLES, ObjectCounts, ScanRow, ScanSummary};
use crate::k8s::object::ObjectRef;
use crate::text::table::table;
use crate::text::{count, word};

pub(super) const CSV_HEADER: [&str; 12] = [
    "group",
    "kind",
    "namespace",
    "name",
    "state",
    "manager",
    "via",
    "verdict",
    "reason",
    "unguardable",
    "problems",
    "details",
];

pub(super) fn csv_row(row: &ScanRow) -> [String; 12] {
    let ObjectRef {
        group,
        kind,
        namespace,
        name,
        ..
    } = row.object.clone();
    let problems: Vec<_> = row.problems.keys().map(word).collect();
    let details: Vec<_> = row.problems.values().cloned().collect();
    [
        group,
        kind,
        namespace,
        name,
        word(row.state),
        row.manager
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default(),
        row.via
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default(),
        word(row.verdict),
        word(row.reason),
        row.unguardable.to_string(),
        problems.join(" "),
        details.join("; "),
    ]
}

pub(super) fn text(summary: &ScanSummary) -> String {
    let mut sections = vec![heading(summary)];
    sections.extend(count_sections(summary));
    sections.extend(problem_sections(summary));
    sections.extend(manager_sections(summary));
    sections.join("\n")
}

fn heading(summary: &ScanSummary) -> String {
    let objects = count(to_usize(summary.total.objects), "object");
    let at_least = if summary.gaps.is_empty() {
        ""
    } else {
        "at least "
    };
    let guarded = summary.total.guarded;
    let unguardable = match summary.unguardable {
        0 => String::new(),
        number => format!(" Managed, but of a kind that is unguardable: {number}."),
    };
    format!("{objects}, of which deny mode would guard {at_least}{guarded}.{unguardable}\n")
}

fn count_sections(summary: &ScanSummary) -> impl Iterator<Item = String> {
    let states = summary
        .states
        .iter()
        .map(|(state, counts)| counts_row(&word(state), counts));
    let sections = [
        section(["STATE", "OBJECTS", "GUARDED"], states.len(), states),
        largest("MANAGER", &summary.managers),
        largest("NAMESPACE", &summary.namespaces),
    ];
    sections.into_iter().flatten()
}

fn problem_sections(summary: &ScanSummary) -> impl Iterator<Item = String> {
    summary.examples.iter().filter_map(|(problem, examples)| {
        let total = summary.problems.get(problem).copied().map_or(0, to_usize);
        let rows = examples
            .iter()
            .map(|(object, detail)| [object.to_string(), detail.clone()]);
        section([&word(problem).to_uppercase(), "DETAIL"], total, rows)
    })
}

/// Lists the managers that are unreadable or suspended, and what the scan could not read.
fn manager_sections(summary: &ScanSummary) -> impl Iterator<Item = String> {
    let unreadable = summary
        .unreadable
        .iter()
        .map(|unreadable| [unreadable.manager.to_string(), unreadable.cause.into()]);
    let suspended = summary
        .suspended
        .iter()
        .map(|manager| [manager.to_string()]);
    let gaps = summary
        .gaps
        .iter()
        .map(|(what, why)| [what.clone(), why.clone()]);
    let sections = [
        section(
            ["UNREADABLE MANAGER", "CAUSE"],
            unreadable.len(),
            unreadable,
        ),
        section(["SUSPENDED MANAGER"], suspended.len(), suspended),
        section(["GAP: NOT READ", "CAUSE"], gaps.len(), gaps),
    ];
    sections.into_iter().flatten()
}

/// Lists the entries with the most objects first.
fn largest(title: &str, counts: &BTreeMap<String, ObjectCounts>) -> Option<String> {
    let mut all: Vec<_> = counts.iter().collect();
    all.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.objects));
    let rows = all.iter().map(|(name, counts)| counts_row(name, counts));
    section([title, "OBJECTS", "GUARDED"], rows.len(), rows)
}

fn counts_row(name: &str, ObjectCounts { objects, guarded }: &ObjectCounts) -> [String; 3] {
    let name = if name.is_empty() {
        "(cluster-scoped)"
    } else {
        name
    };
    [name.into(), objects.to_string(), guarded.to_string()]
}

/// Returns a table of at most [`MAX_EXAMPLES`] rows out of `total`, or `None` if there are no rows.
fn section<const N: usize>(
    header: [&str; N],
    total: usize,
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    if total == 0 {
        return None;
    }
    let mut text = table(header, rows.take(MAX_EXAMPLES));
    if total > MAX_EXAMPLES {
        let more = total - MAX_EXAMPLES;
        let _ = writeln!(text, "... and {more} more; -o json has them all");
    }
    Some(text)
}

fn to_usize(number: u64) -> usize {
    usize::try_from(number).unwrap_or(usize::MAX)
}
