//! Reads the API server's own audit log. It holds what an admission review lacks: the impersonator, the source address
//! and whether the write was stored.

mod clouds;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::input::export::{FoundJson, WantedJson};
use crate::k8s::api_resources::Catalog;
use crate::k8s::json::{Document, Node};
use crate::k8s::object::ObjectRef;

const WEBHOOK: &str = "guard.handsoff.dev";
const FAILED_OPEN: &str = "failed-open.validating.webhook.admission.k8s.io/";

pub(crate) static EVENTS: WantedJson = WantedJson {
    may_be_in: |text| {
        ["auditID", "AuditId", "protoPayload"]
            .iter()
            .any(|key| text.contains(key))
    },
    is: |object| object.get("auditID").is_present() || clouds::is_event(object),
    beginnings: &[r#"{"kind":"Event","apiVersion":"audit.k8s.io/"#],
    restored: |_, _| None,
};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ApiAuditEvent {
    pub audit_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub impersonator: Option<String>,
    pub source_address: String,
    pub stored: bool,
}

/// A write that the API server let through without a decision, because its call to the webhook failed.
#[derive(Debug, Serialize)]
#[serde(tag = "type", rename = "failed-open", rename_all = "camelCase")]
pub(crate) struct FailedOpen {
    #[serde(with = "crate::audit::record::milliseconds")]
    pub time: Timestamp,
    pub username: String,
    pub verb: String,
    pub object: ObjectRef,
    pub api_audit: ApiAuditEvent,
}

#[derive(Default)]
pub(crate) struct ApiAudit {
    pub events: u64,
    pub by_record: HashMap<String, ApiAuditEvent>,
    pub failed_open: Vec<FailedOpen>,
    /// Events that were cut short, as a cloud does with large ones.
    pub(crate) damaged: u64,
    /// The audit ids in `failed_open`, since exports overlap.
    listed: HashSet<String>,
}

impl ApiAudit {
    pub(crate) fn add_found(&mut self, found: &FoundJson<'_>) {
        let &FoundJson::Object(event) = found else {
            self.damaged += 1;
            return;
        };
        self.events += 1;
        if !event.raw().contains(WEBHOOK) {
            return;
        }
        match clouds::as_event(event) {
            Some(converted) => self.add_event(Document::from_value(&converted).root()),
            None => self.add_event(event),
        }
    }

    /// Whether the API server's log says that the record's write was not stored.
    pub(crate) fn was_not_stored(&self, record_id: &str) -> bool {
        self.by_record
            .get(record_id)
            .is_some_and(|event| !event.stored)
    }

    fn add_event(&mut self, event: Node<'_>) {
        if event.get("stage").text() != "ResponseComplete"
            || event.get("requestURI").text().contains("dryRun=")
        {
            return;
        }
        if let Some(id) = record_id(event) {
            self.by_record.insert(id, ApiAuditEvent::of(event));
        }
        if has_failed_open(event) && self.listed.insert(event.get("auditID").to_text()) {
            self.failed_open.push(FailedOpen::of(event));
        }
    }
}

impl ApiAuditEvent {
    fn of(event: Node<'_>) -> Self {
        let is_impersonated = event.at("impersonatedUser.username").is_present();
        let source_address = event.get("sourceIPs").items().next().unwrap_or_default();
        Self {
            audit_id: event.get("auditID").to_text(),
            impersonator: is_impersonated.then(|| event.at("user.username").to_text()),
            source_address: source_address.to_text(),
            stored: event
                .at("responseStatus.code")
                .raw()
                .trim_matches('"')
                .starts_with('2'),
        }
    }
}

impl FailedOpen {
    fn of(event: Node<'_>) -> Self {
        let impersonated = event.at("impersonatedUser.username");
        let username = if impersonated.is_present() {
            impersonated
        } else {
            event.at("user.username")
        };
        let received = event.get("requestReceivedTimestamp").text();
        Self {
            time: received.parse().unwrap_or_default(),
            username: username.to_text(),
            verb: event.get("verb").to_text(),
            object: object(event.get("objectRef")),
            api_audit: ApiAuditEvent::of(event),
        }
    }
}

/// Returns the id of the webhook's record, which the webhook leaves in an audit annotation.
fn record_id(event: Node<'_>) -> Option<String> {
    let (_, id) = event.get("annotations").fields().find(|(key, _)| {
        key.strip_suffix("/id")
            .is_some_and(|webhook| webhook.ends_with(WEBHOOK))
    })?;
    Some(id.to_text())
}

fn has_failed_open(event: Node<'_>) -> bool {
    event
        .get("annotations")
        .fields()
        .any(|(key, webhook)| key.starts_with(FAILED_OPEN) && webhook.text().ends_with(WEBHOOK))
}

/// The log names resources, not kinds. If the resource is not a well-known one, its name is used as the kind.
fn object(reference: Node<'_>) -> ObjectRef {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::well_known);
    let group = reference.get("apiGroup").text();
    let resource = reference.get("resource").text();
    let namespace = reference.get("namespace").text();
    let name = reference.get("name").text();
    match CATALOG.find_resource(&group, &resource) {
        Some(api) => ObjectRef::new(&group, &api.kind, api.scoped(&namespace), &name),
        None => ObjectRef::new(&group, &resource, &namespace, &name),
    }
}

#[cfg(test)]
mod tests;
