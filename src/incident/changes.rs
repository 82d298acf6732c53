//! Which changes belong to an incident.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::api::unlock::{Coverage, Unlock};
use crate::api::writes::{NotedWrite, NotedWrites, WriteEffect};
use crate::audit::record::{ChangeRecord, DecisionRecord, Op};
use crate::audit::review::filter::words_of;
use crate::decision::{Edit, Reason};
use crate::fields::managed;
use crate::git::compare::audit_history::AuditHistory;
use crate::git::compare::{Drift, HandEdit};
use crate::gitops::ownership::OwnershipState;
use crate::k8s::admission::Operation;
use crate::k8s::object::{ObjectRef, OwnerReference};

/// What the webhook notes of a write that an unlock has covered. It is `None` for one that Git could not hold.
pub(crate) fn note_of(
    edit: &Edit<'_>,
    record: &DecisionRecord,
    now: Timestamp,
) -> Option<NotedWrite> {
    let object = &record.object.reference;
    let is_member = record.via.is_none()
        && !matches!(
            record.state,
            OwnershipState::None | OwnershipState::Unknown | OwnershipState::Claimed
        );
    let is_for_the_moment = ["Pod", "Job"].contains(&&*object.kind)
        || OwnerReference::controller_in(edit.new.get("metadata")).is_some();
    let additions = record
        .changes
        .iter()
        .filter(|change| change.op == Op::Add)
        .count();
    let effect = match record.situation() {
        Reason::Reverted => WriteEffect::Reverted,
        _ if !record.goes_round_git() => return None,
        _ if !is_member => {
            (edit.is(Operation::Create) && !is_for_the_moment).then_some(WriteEffect::Created)?
        }
        _ if additions == 0 => WriteEffect::Changed,
        _ if additions == record.changes.len() => WriteEffect::Added,
        _ => WriteEffect::ChangedAndAdded,
    };
    let changes = record.changes.iter().filter(|_| !record.changes_cut);
    let fields: Vec<_> = changes.map(ChangeRecord::field_name).collect();
    Some(NotedWrite {
        object: object.clone(),
        effect,
        replicas: edit
            .new
            .at("spec.replicas")
            .raw()
            .parse()
            .ok()
            .filter(|_| fields.iter().any(|field| field == "spec.replicas")),
        fields,
        time: now,
        unlock: record.unlock.as_ref()?.uid.clone(),
        earlier_times: earlier_times(edit),
    })
}

fn earlier_times(edit: &Edit<'_>) -> BTreeMap<String, BTreeMap<Timestamp, Timestamp>> {
    let moved = managed::entries(edit.old.get("metadata")).filter_map(|old| {
        let new = managed::entries(edit.new.get("metadata"))
            .find(|new| new.is_same_writer(old) && new.time() != old.time())?;
        Some((
            old.manager().into(),
            [(new.time().parse().ok()?, old.time().parse().ok()?)].into(),
        ))
    });
    moved.collect()
}

/// When an edit was made, and by whom, as far as that is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The webhook has seen it made under one of the incident's unlocks.
    Noted,
    /// During the incident, but by somebody else or while the webhook was away.
    During,
    /// Kubernetes keeps no time for a scale, a removal or a deletion.
    Untimed,
    /// It is older, or another incident's.
    Apart,
}

/// All of the unlocks that have one ticket.
#[derive(Debug, Default)]
pub(crate) struct Incident {
    ticket: String,
    began: Timestamp,
    /// What each unlock covers, with the namespace that the unlock is in.
    pub scopes: Vec<(String, Coverage)>,
    /// That of its first unlock.
    pub baseline: Option<String>,
    writes: NotedWrites,
    /// Each of these has a pause of its own, which keeps its edits safe.
    others: Vec<(String, NotedWrites)>,
    user: String,
}

/// Without a `reasonPattern` the ticket is the whole reason, so any one of its words names it too.
pub(crate) fn has_ticket(reason: &str, ticket: &str) -> bool {
    words_of(reason).any(|word| word == ticket)
}

impl Incident {
    /// Returns `None` if there is no unlock.
    pub(crate) fn of<'a>(
        ticket: &str,
        unlocks: impl IntoIterator<Item = (Unlock, &'a NotedWrites)>,
    ) -> Option<Self> {
        let mut incident = Self {
            ticket: ticket.into(),
            began: Timestamp::MAX,
            ..Self::default()
        };
        let mut first = String::new();
        for (unlock, writes) in unlocks {
            let scope = unlock
                .coverage()
                .map(|coverage| (unlock.reference.namespace.clone(), coverage.clone()));
            incident
                .scopes
                .extend(scope.filter(|scope| !incident.scopes.contains(scope)));
            if unlock.created < incident.began {
                (incident.began, incident.baseline) = (unlock.created, unlock.spec.baseline);
                first = unlock.uid;
            }
            incident.writes.add_all(writes);
            incident.user = unlock.user;
        }
        // The first unlock that is known may have begun with an earlier one's edits in place. Its time has whole seconds.
        let may_be_earlier = |write: &NotedWrite| {
            write.unlock != first && write.time.as_second() <= incident.began.as_second()
        };
        if incident.writes.iter().any(may_be_earlier) {
            incident.baseline = None;
        }
        (!incident.scopes.is_empty()).then_some(incident)
    }

    pub(crate) fn ticket(&self) -> &str {
        &self.ticket
    }

    pub(crate) fn add_other(&mut self, reason: &str, writes: &NotedWrites) {
        self.others.push((reason.into(), writes.clone()));
    }

    /// The comparison then knows these fields for a person's, whatever their field manager.
    pub(crate) fn add_to(&self, history: &mut AuditHistory) {
        let others = self
            .others
            .iter()
            .map(|(reason, writes)| (reason, "somebody else", writes));
        for (ticket, user, writes) in others.chain([(&self.ticket, &*self.user, &self.writes)]) {
            for write in writes
                .iter()
                .filter(|write| write.effect != WriteEffect::Reverted)
            {
                history.add_noted(write, user, ticket);
            }
        }
    }

    /// Whether the webhook's notes say which changes are the incident's.
    pub(crate) fn has_notes(&self) -> bool {
        self.writes.are_kept()
    }

    pub(crate) fn covers(&self, member: &ObjectRef, manager: &ObjectRef) -> bool {
        self.scopes.iter().any(|(home, coverage)| {
            // A member's metadata may name its manager without a namespace.
            let mut manager = manager.clone();
            if let (Coverage::Members(named), true) = (coverage, manager.namespace.is_empty()) {
                manager.namespace.clone_from(&named.namespace);
            }
            coverage.covers_member(home, member, &manager)
        })
    }

    fn objects_with(&self, is_wanted: impl Fn(WriteEffect) -> bool) -> BTreeSet<&ObjectRef> {
        self.writes
            .iter()
            .filter(|write| is_wanted(write.effect))
            .map(|write| &write.object)
            .collect()
    }

    pub(crate) fn created(&self) -> BTreeSet<&ObjectRef> {
        self.objects_with(|effect| effect == WriteEffect::Created)
    }

    pub(crate) fn edited_members(&self) -> BTreeSet<&ObjectRef> {
        &self.objects_with(|effect| effect != WriteEffect::Created) - &self.created()
    }

    pub(crate) fn origin_of(&self, drift: &Drift, edit: &HandEdit) -> Origin {
        let notes = || {
            self.writes.iter().filter(|write| {
                write.object == drift.object && write.effect != WriteEffect::Reverted
            })
        };
        let is_ticket_of = |reason: &str| {
            edit.ticket
                .as_ref()
                .is_some_and(|ticket| has_ticket(reason, ticket) || has_ticket(ticket, reason))
        };
        // Its tool was last used before the incident, and since then only for what is noted.
        let is_explained = |since: Timestamp| {
            let earlier = |time: &Timestamp| {
                notes().find_map(|write| {
                    write
                        .earlier_times
                        .get(edit.tool.as_ref()?)?
                        .get(time)
                        .copied()
                        .filter(|earlier| earlier < time)
                })
            };
            std::iter::successors(Some(since), earlier).any(|time| time <= self.began)
        };
        match edit.since {
            _ if is_ticket_of(&self.ticket) => Origin::Noted,
            _ if self.others.iter().any(|(reason, _)| is_ticket_of(reason)) => Origin::Apart,
            Some(since) if since <= self.began => Origin::Apart,
            _ if notes().any(|write| write.fields.is_empty()) => Origin::Noted,
            Some(since) if is_explained(since) => Origin::Apart,
            Some(_) => Origin::During,
            None => Origin::Untimed,
        }
    }
}
