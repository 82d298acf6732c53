//! Who last wrote each field, by the audit records and by the webhook's notes on an unlock.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use crate::api::writes::NotedWrite;
use crate::audit::record::{Body, Record};
use crate::decision::Reason;
use crate::decision::actor::Class;
use crate::k8s::admission::Operation;
use crate::k8s::object::ObjectRef;
use crate::policy::Verdict;

pub(super) struct RecordedWrite {
    pub user: String,
    pub time: Timestamp,
    pub ticket: Option<String>,
    /// Of its record.
    id: String,
    uid: String,
    /// The value that was written, if the record has all of it.
    value: Option<Value>,
}

/// Each object's writes by the field's label. A create or a delete has an empty one.
#[derive(Default)]
pub(crate) struct AuditHistory {
    writes: BTreeMap<ObjectRef, BTreeMap<String, RecordedWrite>>,
    /// Whom Argo CD names, by the id of the write's record.
    argo_users: BTreeMap<String, String>,
}

impl AuditHistory {
    pub(crate) fn add(&mut self, record: &Record) {
        if let Body::Attribution(named) = &record.body {
            self.argo_users
                .insert(named.decision.clone(), named.user.clone());
        }
        let Body::Decision(decision) = &record.body else {
            return;
        };
        let is_by_hand = matches!(decision.actor.class, Class::Person | Class::Exempt);
        if !is_by_hand || decision.action == Verdict::Deny || decision.reason == Reason::Reverted {
            return;
        }
        let changes = decision.changes.iter().map(|change| {
            (
                change.field_name(),
                change.new.clone().filter(|_| !change.masked),
            )
        });
        let is_of_the_whole = decision.request.operation != Operation::Update;
        for (label, value) in changes.chain(is_of_the_whole.then(|| (String::new(), None))) {
            let write = RecordedWrite {
                user: decision.actor.username.clone(),
                time: record.time,
                ticket: decision
                    .unlock
                    .as_ref()
                    .map(|unlock| unlock.ticket().to_owned()),
                id: record.id.clone(),
                uid: decision.object.uid.clone(),
                value,
            };
            self.keep_if_latest(&decision.object.reference, label, write);
        }
    }

    pub(crate) fn add_noted(&mut self, noted: &NotedWrite, user: &str, ticket: &str) {
        for label in noted
            .fields
            .iter()
            .cloned()
            .chain(noted.fields.is_empty().then(String::new))
        {
            let write = RecordedWrite {
                user: user.into(),
                time: noted.time,
                ticket: Some(ticket.into()),
                id: String::new(),
                uid: String::new(),
                value: noted
                    .replicas
                    .filter(|_| label == "spec.replicas")
                    .map(Value::from),
            };
            self.keep_if_latest(&noted.object, label, write);
        }
    }

    fn keep_if_latest(&mut self, object: &ObjectRef, label: String, write: RecordedWrite) {
        let writes = self.writes.entry(object.clone()).or_default();
        if writes
            .get(&label)
            .is_none_or(|known| known.time <= write.time)
        {
            writes.insert(label, write);
        }
    }

    pub(super) fn argo_user(&self, write: &RecordedWrite) -> Option<String> {
        self.argo_users.get(&write.id).cloned()
    }

    pub(crate) fn has(&self, object: &ObjectRef) -> bool {
        self.writes.contains_key(object)
    }

    pub(crate) fn objects_of<'a>(&'a self, ticket: &'a str) -> impl Iterator<Item = &'a ObjectRef> {
        let has_ticket = |entry: &RecordedWrite| entry.ticket.as_deref() == Some(ticket);
        self.writes
            .iter()
            .filter(move |(_, writes)| writes.values().any(has_ticket))
            .map(|(object, _)| object)
    }

    /// The last write to the field, to a value around it or to a part of it. A write that left another value than
    /// `value` is not the one that stands.
    pub(super) fn latest(
        &self,
        object: &ObjectRef,
        live: &Value,
        label: &str,
        value: Option<&Value>,
    ) -> Option<&RecordedWrite> {
        let lies_under = |inner: &str, outer: &str| {
            inner
                .strip_prefix(outer)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let (written, entry) = self
            .writes
            .get(object)?
            .iter()
            .filter(|(written, entry)| {
                (lies_under(written, label) || lies_under(label, written))
                    && (entry.uid.is_empty()
                        || live.is_null()
                        || live["metadata"]["uid"] == entry.uid)
            })
            .max_by_key(|(_, entry)| entry.time)?;
        let is_overwritten =
            written == label && entry.value.is_some() && entry.value.as_ref() != value;
        (!is_overwritten).then_some(entry)
    }
}
