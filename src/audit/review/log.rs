//! The output of `audit log`: records as a table, as diffs or as CSV.

use super::apiserver_log::{ApiAudit, ApiAuditEvent, FailedOpen};
use crate::audit::record::decision::{Informant, SyncFacts};
use crate::audit::record::parse::{self, Reading};
use crate::audit::record::{Body, ChangeRecord, DecisionRecord, Op, Record};
use crate::gitops::manager_title;
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;
use crate::text::{printable, shortened, table, word};
use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use serde_json::Value;
use serde_json::json;

/// One row of the log: an audit record, or a write that failed open according to the API server's audit log.
#[derive(Default)]
pub(crate) struct LogEntry<'a> {
    time: Timestamp,
    id: &'a str,
    cluster: &'a str,
    user: &'a str,
    action: String,
    reason: String,
    operation: String,
    object: Option<&'a ObjectRef>,
    /// The description of a record that is not a decision.
    note: String,
    decision: Option<&'a DecisionRecord>,
    /// The matching event in the API server's audit log.
    joined: Option<&'a ApiAuditEvent>,
}

/// The widths are fixed, because each row is printed as soon as its record is read.
const WIDTHS: [usize; 7] = [20, 24, 11, 16, 6, 36, 0];

pub(crate) fn table_header() -> String {
    table::row(
        &[
            "TIME", "USER", "ACTION", "REASON", "VERB", "OBJECT", "DETAILS",
        ],
        &WIDTHS,
    )
}

pub(crate) const CSV_HEADER: [&str; 20] = [
    "time",
    "id",
    "cluster",
    "user",
    "class",
    "action",
    "verdict",
    "reason",
    "operation",
    "group",
    "kind",
    "namespace",
    "name",
    "manager",
    "count",
    "changes",
    "unlock_reason",
    "impersonator",
    "source_address",
    "stored",
];

pub(crate) fn value_text(value: Option<&Value>) -> String {
    value.map_or_else(|| "(not kept)".into(), Value::to_string)
}

/// Older records mask a list item's key in its value.
fn side(change: &ChangeRecord, value: Option<&Value>) -> String {
    value_text(
        value
            .map(|value| change.with_key_shown(value.clone()))
            .as_ref(),
    )
}

/// Returns the lines of a change in a diff: the old value with `-`, and the new value with `+`.
pub(crate) fn sides(change: &ChangeRecord) -> impl Iterator<Item = (char, String)> {
    let old = (change.op != Op::Add).then(|| ('-', side(change, change.old.as_ref())));
    let new = (change.op != Op::Remove).then(|| ('+', side(change, change.new.as_ref())));
    old.into_iter().chain(new)
}

pub(super) fn sync_text(sync: &SyncFacts) -> String {
    let mut text = "sync".to_owned();
    if !sync.revisions.is_empty() {
        text.extend([" to ", &sync.revisions.join(", ")]);
    }
    if !sync.initiated_by.is_empty() {
        let informant = match sync.according_to {
            Informant::ArgoCd => "says Argo CD",
            Informant::Actor => "unconfirmed",
        };
        text.extend([" by ", &sync.initiated_by, " (", informant, ")"]);
    }
    text
}

pub(super) fn change_text(change: &ChangeRecord) -> String {
    let old = side(change, change.old.as_ref());
    let new = side(change, change.new.as_ref());
    match change.op {
        Op::Add => format!("{} added: {new}", change.field_name()),
        Op::Remove => format!("{} removed", change.field_name()),
        Op::Replace => format!("{}: {old} -> {new}", change.field_name()),
    }
}

fn note(body: &Body) -> String {
    match body {
        Body::Decision(_) => String::new(),
        Body::Attribution(named) => {
            format!("says Argo CD, of the write in record {}", named.decision)
        }
        Body::Start {
            component,
            version,
            host,
        } => format!("{} {version} on {host}", word(component)),
        Body::Stop(checkpoint) | Body::Checkpoint(checkpoint) => {
            let backlog = checkpoint
                .backlog
                .iter()
                .map(|(sink, bytes)| format!("{sink} {bytes} bytes behind"));
            backlog.collect::<Vec<_>>().join(", ")
        }
        Body::Policy {
            mode,
            error: None,
            by,
            ..
        } => format!(
            "mode {}{}",
            word(mode),
            by.as_ref()
                .map(|user| format!(", written by {user}"))
                .unwrap_or_default()
        ),
        Body::Policy {
            error: Some(error), ..
        } => format!("reload refused: {error}"),
        Body::Peers { streams } => streams.keys().cloned().collect::<Vec<_>>().join(", "),
        Body::Gap { lost, cause, .. } => format!("{lost} records lost: {cause}"),
        Body::Blind {
            subject,
            phase,
            cause,
        } => format!("{subject} ({}): {cause}", word(phase)),
        Body::Unlock(record) => {
            let unlock = &record.unlock;
            let outcome = record
                .outcome
                .map_or_else(String::new, |outcome| format!(" ({})", word(outcome)));
            format!(
                "{} for {} until {:.0}: {}{outcome}",
                unlock.covers, unlock.user, unlock.until, unlock.reason
            )
        }
    }
}

pub(super) fn api_event_text(event: &ApiAuditEvent) -> String {
    let impersonated = match &event.impersonator {
        Some(name) => format!("impersonated by {name}, "),
        None => String::new(),
    };
    let outcome = if event.stored { "stored" } else { "not stored" };
    match event.source_address.as_str() {
        "" => format!("{impersonated}{outcome}"),
        address => format!("{impersonated}from {address}, {outcome}"),
    }
}

fn manager_text(decision: &DecisionRecord) -> Option<String> {
    let manager = manager_title(decision.manager.as_ref()?);
    Some(match &decision.place {
        Some(place) => format!("managed by {manager}, from {place}"),
        None => format!("managed by {manager}"),
    })
}

fn styled_line(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}\n", printable(text.trim_end()))
}

impl<'a> LogEntry<'a> {
    pub(crate) fn of(record: &'a Record, joined: Option<&'a ApiAuditEvent>) -> Self {
        let entry = Self {
            time: record.time,
            id: &record.id,
            cluster: &record.cluster,
            joined,
            ..Self::default()
        };
        match &record.body {
            Body::Decision(decision) => Self {
                user: &decision.actor.username,
                action: word(decision.action),
                reason: word(decision.reason),
                operation: word(decision.request.operation).to_lowercase(),
                object: Some(&decision.object.reference),
                decision: Some(decision),
                ..entry
            },
            Body::Unlock(unlock) => Self {
                user: unlock.by.as_deref().unwrap_or_default(),
                action: "unlock".into(),
                reason: word(unlock.event),
                note: note(&record.body),
                ..entry
            },
            Body::Attribution(named) => Self {
                user: &named.user,
                action: "attribution".into(),
                object: Some(&named.object),
                note: note(&record.body),
                ..entry
            },
            other => Self {
                action: word(&serde_json::json!(other)["type"]),
                note: note(other),
                ..entry
            },
        }
    }

    pub(crate) fn failed_open(write: &'a FailedOpen) -> Self {
        Self {
            time: write.time,
            user: &write.username,
            action: "failed-open".into(),
            operation: write.verb.clone(),
            object: Some(&write.object),
            joined: Some(&write.api_audit),
            ..Self::default()
        }
    }

    fn changes(&self) -> &'a [ChangeRecord] {
        self.decision.map_or(&[], |decision| &decision.changes)
    }

    fn remarks(&self) -> Vec<String> {
        let mut remarks = Vec::new();
        if !self.note.is_empty() {
            remarks.push(self.note.clone());
        }
        if let Some(decision) = self.decision {
            if let Some(count) = decision.count {
                remarks.push(format!("{count} more times"));
            }
            if let Some(count) = decision.contains {
                remarks.push(format!("with {count} guarded objects"));
            }
            if let Some(sync) = &decision.sync {
                remarks.push(sync_text(sync));
            }
            if let Some(unlock) = &decision.unlock {
                remarks.push(format!("unlocked: {}", unlock.reason));
            }
        }
        if let Some(event) = self.joined {
            remarks.push(api_event_text(event));
        }
        remarks
    }

    fn object_text(&self) -> String {
        self.object.map(ToString::to_string).unwrap_or_default()
    }

    pub(crate) fn table_row(&self) -> String {
        let mut details = Vec::new();
        if let Some((first, others)) = self.changes().split_first() {
            details.push(shortened(&change_text(first), 110));
            if !others.is_empty() {
                details.push(format!("and {} more", others.len()));
            }
        }
        details.extend(self.remarks());
        let time = format!("{:.0}", self.time);
        table::row(
            &[
                &time,
                self.user,
                &self.action,
                &self.reason,
                &self.operation,
                &self.object_text(),
                &details.join("; "),
            ],
            &WIDTHS,
        )
    }

    fn diff_heading(&self) -> String {
        let reason = if self.reason.is_empty() {
            String::new()
        } else {
            format!("({})", self.reason)
        };
        let heading = [
            &format!("{:.0}", self.time),
            self.user,
            &self.operation,
            &self.object_text(),
            &self.action,
            &reason,
        ];
        let parts: Vec<_> = heading
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect();
        parts.join("  ")
    }

    /// Returns the entry as a coloured diff. The output stream strips the colours unless it is a terminal.
    pub(crate) fn diff(&self) -> String {
        let mut text = styled_line(Style::new().bold(), &self.diff_heading());
        let manager = self.decision.and_then(manager_text);
        for line in manager.into_iter().chain(self.remarks()) {
            text += &styled_line(Style::new().dimmed(), &format!("  {line}"));
        }
        for change in self.changes() {
            for (sign, value) in sides(change) {
                let colour = if sign == '-' {
                    AnsiColor::Red
                } else {
                    AnsiColor::Green
                };
                text += &styled_line(
                    colour.on_default(),
                    &format!("  {sign} {}: {value}", change.field_name()),
                );
            }
        }
        if self.decision.is_some_and(|decision| decision.changes_cut) {
            text += "  ... and more changes than the record could hold\n";
        }
        text + "\n"
    }

    pub(crate) fn csv_row(&self) -> [String; 20] {
        let of_decision =
            |field: fn(&DecisionRecord) -> String| self.decision.map(field).unwrap_or_default();
        let of_api_event =
            |field: fn(&ApiAuditEvent) -> String| self.joined.map(field).unwrap_or_default();
        let ObjectRef {
            group,
            kind,
            namespace,
            name,
            ..
        } = self.object.cloned().unwrap_or_default();
        let changes: Vec<_> = self.changes().iter().map(change_text).collect();
        let manager = self.decision.and_then(|decision| decision.manager.as_ref());
        let unlock = self.decision.and_then(|decision| decision.unlock.as_ref());
        [
            format!("{:.3}", self.time),
            self.id.into(),
            self.cluster.into(),
            self.user.into(),
            of_decision(|decision| word(decision.actor.class)),
            self.action.clone(),
            of_decision(|decision| word(decision.verdict)),
            self.reason.clone(),
            self.operation.clone(),
            group,
            kind,
            namespace,
            name,
            manager.map(ToString::to_string).unwrap_or_default(),
            of_decision(|decision| decision.writes().to_string()),
            changes.join("; ") + &self.note,
            unlock
                .map(|unlock| unlock.reason.clone())
                .unwrap_or_default(),
            of_api_event(|joined| joined.impersonator.clone().unwrap_or_default()),
            of_api_event(|joined| joined.source_address.clone()),
            of_api_event(|joined| joined.stored.to_string()),
        ]
    }
}

/// The record as it was read, so that it still verifies. It differs only if `--api-audit` added to
/// it or `--seal-keys` opened its values.
pub(crate) fn json_row(
    node: Node<'_>,
    reading: &Reading,
    api_audit: &ApiAudit,
    is_unsealed: bool,
) -> String {
    let record = &reading.record;
    let joined = api_audit.by_record.get(&record.id);
    let is_one_line = memchr::memchr2(b'\n', b'\r', node.raw().as_bytes()).is_none();
    if joined.is_none() && !is_unsealed && is_one_line && reading.is_plainly_exact {
        return node.raw().into();
    }
    let mut object = parse::untyped(node);
    if let Some(joined) = joined {
        object.insert("apiAudit".into(), json!(joined));
    }
    if is_unsealed
        && let Body::Decision(decision) = &record.body
        && let Some(changes) = object.get_mut("changes")
    {
        *changes = json!(decision.changes);
    }
    Value::from(object).to_string()
}
