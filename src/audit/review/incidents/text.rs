//! The output of `audit incidents`.

use std::fmt::Display;

use jiff::Timestamp;

use super::Incident;
use crate::api::pause::Outcome;
use crate::text::table::{csv_row, table};
use crate::text::{shortened, word};

pub(crate) fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    let texts: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(", ")
}

pub(super) fn time(time: Option<Timestamp>) -> String {
    time.map(|time| format!("{time:.0}")).unwrap_or_default()
}

/// The outcome with its revision, or with why there is none.
pub(super) fn outcome_text(outcome: Outcome, revision: Option<&str>, note: &str) -> String {
    match (revision, note) {
        (Some(revision), "") => format!("{} at {revision:.12}", word(outcome)),
        (_, "") => word(outcome),
        (_, note) => format!("{}: {note}", word(outcome)),
    }
}

pub(crate) fn outcome(incident: &Incident) -> String {
    outcome_text(
        incident.outcome,
        incident.revision.as_deref(),
        incident.note,
    )
}

pub(crate) fn text(incidents: &[Incident]) -> String {
    let rows = incidents.iter().map(|incident| {
        [
            incident.ticket.clone(),
            joined(&incident.users),
            joined(&incident.approvers),
            shortened(&joined(&incident.objects), 80),
            time(incident.first_edit),
            time(incident.last_edit),
            outcome(incident),
        ]
    });
    table(
        [
            "TICKET",
            "USERS",
            "APPROVED BY",
            "OBJECTS",
            "FIRST EDIT",
            "LAST EDIT",
            "OUTCOME",
        ],
        rows,
    )
}

pub(crate) fn csv(incidents: &[Incident]) -> String {
    let header = [
        "ticket",
        "clusters",
        "users",
        "approvers",
        "objects",
        "opened",
        "edits",
        "first_edit",
        "last_edit",
        "outcome",
        "revision",
        "note",
    ];
    let rows = incidents.iter().map(|incident| {
        csv_row(&[
            incident.ticket.clone(),
            joined(&incident.clusters),
            joined(&incident.users),
            joined(&incident.approvers),
            joined(&incident.objects),
            time(Some(incident.opened)),
            incident.edits.to_string(),
            time(incident.first_edit),
            time(incident.last_edit),
            word(incident.outcome),
            incident.revision.clone().unwrap_or_default(),
            incident.note.into(),
        ])
    });
    std::iter::once(csv_row(&header)).chain(rows).collect()
}
