//! Gathers the records of each ticket into one incident.

pub(crate) mod changes;
pub(crate) mod text;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use self::changes::ChangeLog;
use super::retries::Retries;
use crate::api::pause::Outcome;
use crate::audit::record::{
    Body, DecisionRecord, Op, Record, UnlockEvent, UnlockFacts, UnlockRecord,
};
use crate::decision::Reason;
use crate::k8s::object::ObjectRef;
use crate::policy::Verdict;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Incident {
    pub ticket: String,
    pub clusters: BTreeSet<String>,
    pub users: BTreeSet<String>,
    /// Whoever approved an unlock, or granted one to another person.
    pub approvers: BTreeSet<String>,
    /// The objects that were edited.
    pub objects: BTreeSet<ObjectRef>,
    pub opened: Timestamp,
    pub edits: u64,
    pub first_edit: Option<Timestamp>,
    pub last_edit: Option<Timestamp>,
    pub outcome: Outcome,
    pub revision: Option<String>,
    /// Why the outcome is what it is.
    pub note: &'static str,
}

/// What the records say of one unlock.
#[derive(Default)]
struct Door {
    until: Timestamp,
    was_ended: bool,
    was_paused: bool,
    /// Whoever made the unlock for another person.
    granter: Option<String>,
    resumed: Option<Box<UnlockRecord>>,
    /// Whether an edit added a field or an object. Argo CD's comparison does not see those.
    has_added: bool,
}

impl Door {
    fn why_open(&self, now: Timestamp) -> Option<&'static str> {
        if !self.was_ended && self.until > now {
            Some("an unlock is open")
        } else {
            (self.was_paused && self.resumed.is_none()).then_some("a manager is still paused")
        }
    }
}

const FORCED: &str = "a manager was resumed without waiting for Git";

/// An object in a cluster.
type IncidentPlace = (String, ObjectRef);

struct Gathered {
    incident: Incident,
    /// By the unlock's UID.
    doors: BTreeMap<String, Door>,
    /// When each object was last edited, and under which unlock.
    last_edits: BTreeMap<IncidentPlace, (Timestamp, String)>,
}

#[derive(Default)]
pub(crate) struct Incidents {
    by_ticket: BTreeMap<String, Gathered>,
    /// When a hand edit of each object was last taken back.
    reverts: BTreeMap<IncidentPlace, Timestamp>,
    retries: Retries,
    /// `None` unless they are asked for, since they take memory.
    changes: Option<ChangeLog>,
}

impl Incidents {
    pub(crate) fn add(&mut self, record: &Record) {
        match &record.body {
            Body::Decision(decision) if decision.action != Verdict::Deny => {
                self.add_decision(record, decision);
            }
            Body::Unlock(unlock) => self.add_event(record, unlock),
            Body::Attribution(named) => {
                if let Some(changes) = &mut self.changes {
                    changes.attribute(named);
                }
            }
            _ => {}
        }
    }

    fn gathered(&mut self, cluster: &str, facts: &UnlockFacts) -> &mut Gathered {
        let gathered = self
            .by_ticket
            .entry(facts.ticket().into())
            .or_insert_with(|| Gathered {
                incident: Incident {
                    ticket: facts.ticket().into(),
                    clusters: BTreeSet::new(),
                    users: BTreeSet::new(),
                    approvers: BTreeSet::new(),
                    objects: BTreeSet::new(),
                    opened: facts.from,
                    edits: 0,
                    first_edit: None,
                    last_edit: None,
                    outcome: Outcome::Unknown,
                    revision: None,
                    note: "",
                },
                doors: BTreeMap::new(),
                last_edits: BTreeMap::new(),
            });
        let incident = &mut gathered.incident;
        incident.opened = incident.opened.min(facts.from);
        incident
            .clusters
            .extend((!cluster.is_empty()).then(|| cluster.into()));
        incident.users.insert(facts.user.clone());
        incident.approvers.extend(
            facts
                .approved_by
                .iter()
                .chain(&facts.granted_by)
                .filter(|name| **name != facts.user)
                .cloned(),
        );
        gathered.doors.entry(facts.uid.clone()).or_default().until = facts.until;
        gathered
    }

    fn add_event(&mut self, record: &Record, event: &UnlockRecord) {
        use UnlockEvent::{
            Approved, Created, Ended, Expired, Outlasted, Paused, Refused, Requested, Resumed,
            Undone, Withdrawn,
        };
        if matches!(event.event, Refused | Requested | Approved | Withdrawn) {
            return;
        }
        let facts = &event.unlock;
        let gathered = self.gathered(&record.cluster, facts);
        let door = gathered.doors.entry(facts.uid.clone()).or_default();
        match event.event {
            Created => {
                door.granter = event.by.clone().filter(|by| *by != facts.user);
                gathered.incident.approvers.extend(door.granter.clone());
            }
            Ended | Expired => door.was_ended = true,
            Paused | Outlasted | Undone => door.was_paused = true,
            // A checkout can settle the outcome of a pause that has ended, and records come in any order.
            Resumed
                if door
                    .resumed
                    .as_ref()
                    .is_some_and(|known| known.outcome == Some(Outcome::InGit)) => {}
            Resumed => door.resumed = Some(Box::new(event.clone())),
            Refused | Requested | Approved | Withdrawn => {}
        }
    }

    fn add_decision(&mut self, record: &Record, decision: &DecisionRecord) {
        if self.retries.original_of(record, decision).is_some() {
            return;
        }
        if let Some(changes) = self.changes.as_mut().filter(|_| decision.goes_round_git()) {
            changes.add(record, decision);
        }
        let place = || (record.cluster.clone(), decision.object.reference.clone());
        if decision.situation() == Reason::Reverted {
            let latest = self.reverts.entry(place()).or_default();
            *latest = record.time.max(*latest);
            return;
        }
        let Some(facts) = decision
            .unlock
            .as_ref()
            .filter(|_| decision.goes_round_git())
        else {
            return;
        };
        let Gathered {
            incident,
            doors,
            last_edits,
        } = self.gathered(&record.cluster, facts);
        incident.objects.insert(decision.object.reference.clone());
        incident.edits += decision.writes();
        incident.first_edit = incident.first_edit.into_iter().chain([record.time]).min();
        incident.last_edit = incident.last_edit.max(Some(record.time));
        doors.entry(facts.uid.clone()).or_default().has_added |= decision.situation()
            == Reason::Unmanaged
            || decision.changes.iter().any(|change| change.op == Op::Add);
        let latest = last_edits.entry(place()).or_default();
        *latest = (record.time, facts.uid.clone()).max(latest.clone());
    }

    /// The incidents, oldest first.
    pub(crate) fn finish(&self, now: Timestamp) -> Vec<Incident> {
        let judged = self.by_ticket.values().map(|gathered| {
            let (outcome, note) = self.outcome(gathered, now);
            let resumes = gathered
                .doors
                .values()
                .filter_map(|door| door.resumed.as_ref());
            let revisions: BTreeSet<_> = resumes
                .filter_map(|resumed| resumed.revision.as_deref())
                .collect();
            Incident {
                revision: (!revisions.is_empty()).then(|| Vec::from_iter(revisions).join(",")),
                outcome,
                note,
                ..gathered.incident.clone()
            }
        });
        let mut incidents: Vec<_> = judged.collect();
        incidents.sort_by_key(|incident| incident.opened);
        incidents
    }

    /// For an edit whose unlock and pause are over, or that had none.
    fn outcome_of_edit(
        &self,
        place: &IncidentPlace,
        time: Timestamp,
        door: Option<&Door>,
    ) -> (Outcome, &'static str) {
        let resumed = door.and_then(|door| door.resumed.as_ref());
        let is_argos_word =
            door.is_some_and(|door| door.has_added) && resumed.is_some_and(|it| it.by.is_none());
        match resumed.and_then(|resumed| resumed.outcome) {
            Some(Outcome::InGit | Outcome::Reverted) if is_argos_word => (
                Outcome::Unknown,
                "Argo CD found no difference, but it does not see what was added; `drift --repo` tells",
            ),
            Some(outcome @ (Outcome::InGit | Outcome::Reverted | Outcome::Superseded)) => {
                (outcome, "")
            }
            Some(Outcome::Forced) => (Outcome::Forced, FORCED),
            Some(Outcome::Undone) => (Outcome::Undone, "a sync ran while the manager was paused"),
            _ if self.reverts.get(place).is_some_and(|revert| *revert > time) => {
                (Outcome::Reverted, "")
            }
            Some(Outcome::Open) => (
                Outcome::Open,
                "when the pause ended, Git lacked something that was added",
            ),
            _ => (
                Outcome::Unknown,
                "the records do not say what became of the edits; `drift --repo` tells",
            ),
        }
    }

    fn outcome(
        &self,
        Gathered {
            doors, last_edits, ..
        }: &Gathered,
        now: Timestamp,
    ) -> (Outcome, &'static str) {
        let outcome_of = |door: &Door| door.resumed.as_ref()?.outcome;
        if let Some(note) = doors.values().filter_map(|door| door.why_open(now)).max() {
            return (Outcome::Open, note);
        }
        if doors
            .values()
            .any(|door| outcome_of(door) == Some(Outcome::Forced))
        {
            return (Outcome::Forced, FORCED);
        }
        let of_object = |(place, (time, uid)): (&IncidentPlace, &(Timestamp, String))| {
            self.outcome_of_edit(place, *time, doors.get(uid))
        };
        last_edits
            .iter()
            .map(of_object)
            .max()
            .unwrap_or((Outcome::Unknown, "no edit was recorded"))
    }
}
