//! Who last wrote each field, by the audit records.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;

use crate::audit::record::{Body, Record};
use crate::decision::Reason;
use crate::decision::actor::Class;
use crate::gitops;
use crate::k8s::object::ObjectRef;
use crate::policy::Verdict;

pub(super) struct Entry {
    pub user: String,
    pub time: Timestamp,
    pub ticket: Option<String>,
    uid: String,
    /// The value that was written, if the record has all of it.
    value: Option<Value>,
}

#[derive(Default)]
struct Writes {
    /// By the field's label.
    fields: BTreeMap<String, Entry>,
    tools: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Trail(BTreeMap<ObjectRef, Writes>);

impl Trail {
    pub(crate) fn add(&mut self, record: &Record) {
        let Body::Decision(decision) = &record.body else {
            return;
        };
        let is_by_hand = matches!(decision.actor.class, Class::Person | Class::Exempt);
        if !is_by_hand
            || decision.action == Verdict::Deny
            || decision.reason == Reason::Reverted
            || decision.changes.is_empty()
        {
            return;
        }
        let writes = self.0.entry(decision.object.reference.clone()).or_default();
        let tool = &decision.request.field_manager;
        if !tool.is_empty() && !gitops::field_managers().contains(&tool.as_str()) {
            writes.tools.insert(tool.clone());
        }
        for change in &decision.changes {
            let label = change.field_name();
            if writes
                .fields
                .get(&label)
                .is_none_or(|known| known.time <= record.time)
            {
                let entry = Entry {
                    user: decision.actor.username.clone(),
                    time: record.time,
                    ticket: decision
                        .unlock
                        .as_ref()
                        .map(|unlock| unlock.ticket().to_owned()),
                    uid: decision.object.uid.clone(),
                    value: change.new.clone().filter(|_| !change.masked),
                };
                writes.fields.insert(label, entry);
            }
        }
    }

    pub(crate) fn has(&self, object: &ObjectRef) -> bool {
        self.0.contains_key(object)
    }

    pub(crate) fn objects_of<'a>(&'a self, ticket: &'a str) -> impl Iterator<Item = &'a ObjectRef> {
        let has_ticket = |entry: &Entry| entry.ticket.as_deref() == Some(ticket);
        self.0
            .iter()
            .filter(move |(_, writes)| writes.fields.values().any(has_ticket))
            .map(|(object, _)| object)
    }

    pub(super) fn shows_tool(&self, object: &ObjectRef, tool: &str) -> bool {
        self.0
            .get(object)
            .is_some_and(|writes| writes.tools.contains(tool))
    }

    /// The last write to the field, to a value around it or to a part of it. A write that left another value than
    /// `value` is not the one that stands.
    pub(super) fn latest(
        &self,
        object: &ObjectRef,
        live: &Value,
        label: &str,
        value: Option<&Value>,
    ) -> Option<&Entry> {
        let lies_under = |inner: &str, outer: &str| {
            inner
                .strip_prefix(outer)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let (written, entry) = self
            .0
            .get(object)?
            .fields
            .iter()
            .filter(|(written, entry)| {
                (lies_under(written, label) || lies_under(label, written))
                    && (entry.uid.is_empty() || live["metadata"]["uid"] == entry.uid)
            })
            .max_by_key(|(_, entry)| entry.time)?;
        let is_overwritten =
            written == label && entry.value.is_some() && entry.value.as_ref() != value;
        (!is_overwritten).then_some(entry)
    }
}
