//! Builds the record of a decision, and keeps it within the size limit of a line.

use serde::Serialize;

use super::decision::{
    Actor, DecisionRecord, Informant, MAX_GROUPS, Object, RequestFacts, SyncFacts,
};
use super::guidance::Guidance;
use super::redact::{self, Redaction};
use super::{MAX_LINE_BYTES, UnlockFacts, bounded};
use crate::decision::actor::{Class, Credential};
use crate::decision::{Contents, Decision, Edit, Reason};
use crate::fields::diff::Change;
use crate::gitops;
use crate::gitops::ownership::OwnershipState;
use crate::k8s::admission::Request;
use crate::k8s::object::ObjectRef;
use crate::policy::{Mode, Verdict};

/// The room that is reserved in a line for the record's ids, time, cluster and hashes.
const MAX_ENVELOPE_BYTES: usize = 1024;

const MAX_REVISIONS: usize = 8;

fn sync_facts(edit: &Edit<'_>) -> Option<SyncFacts> {
    let sync = edit.argo_syncs().next()?;
    let revisions = sync.revisions().into_iter().take(MAX_REVISIONS);
    let is_from_argo = gitops::is_argo_api_server(&edit.request.user_info.username);
    Some(SyncFacts {
        initiated_by: bounded(&sync.initiated_by(), 256),
        revisions: revisions.map(|revision| bounded(&revision, 128)).collect(),
        according_to: if is_from_argo {
            Informant::ArgoCd
        } else {
            Informant::Actor
        },
    })
}

impl DecisionRecord {
    pub fn new(
        edit: &Edit<'_>,
        decision: &Decision,
        place: Option<&str>,
        redaction: Redaction<'_>,
    ) -> Self {
        Self::with_guidance(edit, decision, Guidance::new(place, &[], None), redaction)
    }

    pub(crate) fn with_guidance(
        edit: &Edit<'_>,
        decision: &Decision,
        guidance: Guidance,
        redaction: Redaction<'_>,
    ) -> Self {
        let answer = &decision.answer;
        let mut record = Self {
            state: answer.state,
            manager: decision.manager.as_ref().map(bounded_ref),
            via: answer.via.as_ref().map(|via| bounded_ref(&via.object)),
            mode: decision.mode,
            verdict: decision.verdict,
            action: decision.action(),
            reason: decision.reason,
            situation: (decision.situation != decision.reason).then_some(decision.situation),
            unlock: decision
                .unlock
                .as_ref()
                .map(|unlocked| UnlockFacts::of(&unlocked.unlock, unlocked.until)),
            sync: sync_facts(edit),
            stale: answer.deciding().is_stale(),
            contains: decision.contents.as_ref().map(Contents::total),
            place: guidance.place,
            source: guidance.source,
            forecast: guidance.forecast,
            changes_cut: edit.changes.cut,
            over_budget: decision.over_budget,
            // This supplies the request, the actor and the object.
            ..Self::failed(
                edit.request,
                &decision.object,
                decision.class,
                decision.mode,
            )
        };
        record.object.uid = bounded(&edit.uid(), 64);
        record.object.resource_version =
            bounded(&edit.old.at("metadata.resourceVersion").text(), 64);
        record.add_changes(&decision.object, &edit.changes.list, redaction);
        record
    }

    /// Adds each change in the most detailed form that still fits the line, and stops at the first that has none.
    fn add_changes(
        &mut self,
        object: &ObjectRef,
        changes: &[Change<'_>],
        redaction: Redaction<'_>,
    ) {
        let mut room = MAX_LINE_BYTES.saturating_sub(MAX_ENVELOPE_BYTES + json_length(self));
        for change in changes {
            // The extra byte is for the comma between two changes.
            let fitting = redact::forms(object, change, redaction)
                .map(|form| (json_length(&form) + 1, form))
                .find(|(length, _)| *length <= room);
            let Some((length, form)) = fitting else {
                self.changes_cut = true;
                return;
            };
            room -= length;
            self.changes.push(form);
        }
    }

    /// The record of the same decision, if nobody heard the answer.
    pub(crate) fn into_late(self) -> Self {
        Self {
            action: Verdict::Audit,
            late: true,
            ..self
        }
    }

    /// Builds the record of a request that was let through because evaluating it failed.
    pub fn failed(request: &Request<'_>, object: &ObjectRef, class: Class, mode: Mode) -> Self {
        let user = &request.user_info;
        Self {
            request: RequestFacts {
                uid: bounded(&request.uid, 64),
                operation: request.operation,
                subresource: bounded(&request.sub_resource, 64),
                field_manager: bounded(request.field_manager(), 128),
                version: bounded(request.version(), 63),
            },
            actor: Actor {
                username: bounded(&user.username, 512),
                groups: user
                    .groups
                    .iter()
                    .take(MAX_GROUPS)
                    .map(|group| bounded(group, 160))
                    .collect(),
                class,
                credential: Credential::of(user),
            },
            object: Object {
                reference: bounded_ref(object),
                uid: String::new(),
                resource_version: String::new(),
            },
            state: OwnershipState::Unknown,
            manager: None,
            via: None,
            mode,
            verdict: Verdict::Audit,
            action: Verdict::Audit,
            reason: Reason::Error,
            situation: None,
            contains: None,
            stale: false,
            unlock: None,
            sync: None,
            place: None,
            source: None,
            forecast: None,
            changes: Vec::new(),
            changes_cut: false,
            over_budget: false,
            late: false,
            count: None,
        }
    }
}

fn bounded_ref(object: &ObjectRef) -> ObjectRef {
    ObjectRef {
        group: bounded(&object.group, 253),
        kind: bounded(&object.kind, 63),
        namespace: bounded(&object.namespace, 63),
        name: bounded(&object.name, 512),
        hub: bounded(&object.hub, 63),
    }
}

/// Measures a value as JSON without allocating. A value that cannot be serialized counts as too long for any line.
fn json_length(value: &impl Serialize) -> usize {
    struct Counter(usize);
    impl std::io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    serde_json::to_writer(&mut counter, value).map_or(usize::MAX / 2, |()| counter.0)
}
