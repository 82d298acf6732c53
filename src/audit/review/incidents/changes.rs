//! The auditor's table: each write that bypassed Git, and what became of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::Incidents;
use super::text::{outcome_text, time};
use crate::api::pause::Outcome;
use crate::audit::record::attribution::{Attribution, by_argos_word};
use crate::audit::record::{DecisionRecord, Record};
use crate::audit::review::log::change_text;
use crate::audit::review::retries::WriteId;
use crate::k8s::object::ObjectRef;
use crate::text::table::{csv_row, table};
use crate::text::{shortened, word};

#[derive(Debug, Clone, Serialize)]
pub(crate) struct Change {
    pub time: Timestamp,
    /// Of the record.
    pub id: String,
    pub cluster: String,
    pub user: String,
    pub operation: String,
    pub object: ObjectRef,
    /// Each changed field, with the values that the record has.
    pub fields: Vec<String>,
    /// How many writes of automation the row stands for.
    pub count: u64,
    pub ticket: Option<String>,
    /// Whoever approved the unlock, or granted it.
    pub approver: Option<String>,
    pub outcome: Outcome,
    pub revision: Option<String>,
    pub note: &'static str,
    #[serde(skip)]
    unlock: String,
}

/// The latest changes, whose outcomes are not known until all records are read.
pub(super) struct ChangeLog {
    changes: BTreeMap<WriteId, Change>,
    limit: usize,
}

impl ChangeLog {
    pub(super) fn attribute(&mut self, named: &Attribution) {
        if let Some(change) = self
            .changes
            .values_mut()
            .rfind(|change| change.id == named.decision)
        {
            change.user = format!("{} ({})", change.user, by_argos_word(&named.user));
        }
    }

    pub(super) fn add(&mut self, record: &Record, decision: &DecisionRecord) {
        let unlock = decision.unlock.as_ref();
        let fields = decision
            .changes
            .iter()
            .map(change_text)
            .chain(decision.changes_cut.then(|| "and more".into()));
        let change = Change {
            time: record.time,
            id: record.id.clone(),
            cluster: record.cluster.clone(),
            user: decision.actor.username.clone(),
            operation: word(decision.request.operation).to_lowercase(),
            object: decision.object.reference.clone(),
            fields: fields.collect(),
            count: decision.writes(),
            ticket: unlock.map(|unlock| unlock.ticket().into()),
            approver: unlock.and_then(|unlock| unlock.approved_by.clone()),
            outcome: Outcome::Unknown,
            revision: None,
            note: "",
            unlock: unlock.map(|unlock| unlock.uid.clone()).unwrap_or_default(),
        };
        self.changes
            .insert((record.time, record.id.clone()), change);
        if self.changes.len() > self.limit {
            self.changes.pop_first();
        }
    }
}

impl Incidents {
    /// It also keeps the latest `limit` changes, with a ticket or without.
    pub(crate) fn keeping_changes(limit: usize) -> Self {
        Self {
            changes: Some(ChangeLog {
                changes: BTreeMap::new(),
                limit,
            }),
            ..Self::default()
        }
    }

    /// Oldest first.
    pub(crate) fn changes(&self, now: Timestamp) -> Vec<Change> {
        let judged = |change: &Change| {
            let door = change
                .ticket
                .as_ref()
                .and_then(|ticket| self.by_ticket.get(ticket)?.doors.get(&change.unlock));
            let place = (change.cluster.clone(), change.object.clone());
            let (outcome, note) = match door.and_then(|door| door.why_open(now)) {
                Some(note) => (Outcome::Open, note),
                None => self.outcome_of_edit(&place, change.time, door),
            };
            let resumed = door.and_then(|door| door.resumed.as_ref());
            Change {
                approver: change.approver.clone().or_else(|| door?.granter.clone()),
                revision: resumed.and_then(|resumed| resumed.revision.clone()),
                outcome,
                note,
                ..change.clone()
            }
        };
        self.changes
            .iter()
            .flat_map(|log| log.changes.values())
            .map(judged)
            .collect()
    }
}

impl Change {
    pub(crate) fn what(&self) -> String {
        if self.fields.is_empty() {
            self.operation.clone()
        } else {
            self.fields.join("; ")
        }
    }

    pub(crate) fn outcome_text(&self) -> String {
        outcome_text(self.outcome, self.revision.as_deref(), self.note)
    }
}

pub(crate) fn text(changes: &[Change]) -> String {
    let row = |change: &Change| {
        [
            time(Some(change.time)),
            change.user.clone(),
            change.ticket.clone().unwrap_or_default(),
            change.approver.clone().unwrap_or_default(),
            change.object.to_string(),
            shortened(&change.what(), 80),
            change.outcome_text(),
        ]
    };
    table(
        [
            "TIME",
            "USER",
            "TICKET",
            "APPROVED BY",
            "OBJECT",
            "CHANGE",
            "OUTCOME",
        ],
        changes.iter().map(row),
    )
}

pub(crate) fn csv(changes: &[Change]) -> String {
    let header = [
        "time",
        "id",
        "cluster",
        "user",
        "ticket",
        "approver",
        "operation",
        "group",
        "kind",
        "namespace",
        "name",
        "changes",
        "count",
        "outcome",
        "revision",
        "note",
    ];
    let row = |change: &Change| {
        let Change { object, .. } = change;
        csv_row(&[
            &format!("{:.3}", change.time),
            &change.id,
            &change.cluster,
            &change.user,
            change.ticket.as_deref().unwrap_or_default(),
            change.approver.as_deref().unwrap_or_default(),
            &change.operation,
            &object.group,
            &object.kind,
            &object.namespace,
            &object.name,
            &change.fields.join("; "),
            &change.count.to_string(),
            &word(change.outcome),
            change.revision.as_deref().unwrap_or_default(),
            change.note,
        ])
    };
    std::iter::once(csv_row(&header))
        .chain(changes.iter().map(row))
        .collect()
}
