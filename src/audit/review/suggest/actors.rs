//! Finds the machines that were taken for people.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::Offset;

use super::evidence::{DenialSamples, Examples, is_truncated};
use crate::audit::record::{DecisionRecord, Record, bounded};
use crate::audit::review::machines::{Bearer, Client, MACHINE_WRITES};
use crate::decision::actor::{self, Class};
use crate::policy::{Policy, names_one_user};

const MAX_ACTORS: usize = 10_000;
/// As many as a record keeps.
const MAX_NAME_BYTES: usize = 512;
/// Enough where the user's name is a machine's, or the field manager a GitOps controller's.
const WRITES_OF_A_NAMED_MACHINE: u64 = 3;
/// People sleep, so they do not write in this many different hours of the day.
const ROUND_THE_CLOCK_HOURS: u32 = 20;
/// Argo CD takes this name for a write or two when it moves an object to server-side apply.
const MIGRATING_FIELD_MANAGER: &str = crate::fields::writers::CLIENT_SIDE_APPLY;

/// Why an actor is thought to be a machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ground {
    GitOpsFieldManager,
    OtherFieldManager,
    Name,
    RoundTheClock,
    /// It never named a field manager, which is as true of some dashboards. That is too little for an entry.
    Inconclusive,
    /// It named a program's field manager, but too seldom for an entry.
    TooFewWrites,
}

impl Ground {
    pub(crate) fn is_enough(self) -> bool {
        !matches!(self, Self::Inconclusive | Self::TooFewWrites)
    }
}

pub(crate) struct ActorSuggestion {
    pub name: ActorName,
    pub ground: Ground,
    pub field_managers: Examples,
    pub evidence: DenialSamples,
}

impl ActorSuggestion {
    /// Whether its entry lets this user's writes through.
    pub(super) fn covers(&self, username: &str) -> bool {
        self.ground.is_enough()
            && self.name.glob().is_some()
            && self.name == ActorName::of(username)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ActorName {
    User(String),
    /// An AWS role up to the session's name, which differs each time that the role is assumed.
    Role(String),
}

impl ActorName {
    fn of(username: &str) -> Self {
        let username = bounded(username, MAX_NAME_BYTES);
        let role = username
            .rsplit_once('/')
            .map(|(role, _session)| role)
            .filter(|role| role.starts_with("arn:aws") && role.contains(":assumed-role/"));
        match role {
            Some(role) => Self::Role(role.into()),
            None => Self::User(username),
        }
    }

    pub(crate) fn text(&self) -> &str {
        match self {
            Self::User(text) | Self::Role(text) => text,
        }
    }

    /// The glob for this actor, if there is one that matches nobody else.
    pub(crate) fn glob(&self) -> Option<String> {
        if !names_one_user(self.text()) || is_truncated(self.text()) {
            return None;
        }
        Some(match self {
            Self::User(name) => name.clone(),
            Self::Role(role) => format!("{role}/*"),
        })
    }
}

#[derive(Default)]
struct SeenWriter {
    /// One sign of a person outweighs any number of other writes.
    is_person: bool,
    gitops_writes: u64,
    migrations: u64,
    other_program_writes: u64,
    unnamed_writes: u64,
    /// One bit for each hour of the day.
    hours: u32,
    field_managers: Examples,
    evidence: DenialSamples,
}

#[derive(Default)]
pub(super) struct MachineCandidates {
    /// Nobody is ever dropped from it, because a person who came back would have lost the signs of being one.
    seen: BTreeMap<ActorName, SeenWriter>,
    pub is_full: bool,
}

impl MachineCandidates {
    pub(super) fn observe(&mut self, time: Timestamp, decision: &DecisionRecord, policy: &Policy) {
        let name = ActorName::of(&decision.actor.username);
        if self.seen.len() >= MAX_ACTORS && !self.seen.contains_key(&name) {
            self.is_full = true;
            return;
        }
        let seen = self.seen.entry(name).or_default();
        let field_manager = &decision.request.field_manager;
        let writes = decision.writes();
        match Client::of(decision) {
            Client::GitOpsController => seen.gitops_writes += writes,
            Client::OtherProgram => seen.other_program_writes += writes,
            Client::Unnamed => seen.unnamed_writes += writes,
            Client::PeoplesTool if field_manager == MIGRATING_FIELD_MANAGER => {
                seen.migrations += writes;
            }
            Client::PeoplesTool => seen.is_person = true,
            Client::Anything => {}
        }
        seen.is_person |= is_a_persons(decision, policy);
        seen.hours |= 1 << Offset::UTC.to_datetime(time).hour();
        if !field_manager.is_empty() {
            seen.field_managers.add(field_manager);
        }
    }

    pub(super) fn add_denial(&mut self, record: &Record, decision: &DecisionRecord) {
        // Listing automation as automation would change nothing.
        let is_in_too_strict_a_class = decision.actor.class == Class::Person
            || Client::of(decision) == Client::GitOpsController;
        let seen = self.seen.get_mut(&ActorName::of(&decision.actor.username));
        if let Some(seen) = seen.filter(|_| is_in_too_strict_a_class) {
            seen.evidence.add(record, decision);
        }
    }

    /// The actors with the most denials come first.
    pub(super) fn suggestions(self) -> Vec<ActorSuggestion> {
        let suggest = |(name, seen): (ActorName, SeenWriter)| {
            Some(ActorSuggestion {
                ground: seen.ground(Bearer::of(name.text()))?,
                name,
                field_managers: seen.field_managers,
                evidence: seen.evidence,
            })
        };
        let mut suggestions: Vec<_> = self.seen.into_iter().filter_map(suggest).collect();
        suggestions.sort_by_key(|suggestion| std::cmp::Reverse(suggestion.evidence.denials));
        suggestions
    }
}

/// The signs of a person other than the tool.
fn is_a_persons(decision: &DecisionRecord, policy: &Policy) -> bool {
    let actor = &decision.actor;
    // An account with any of the recorded credentials is automation, unless something showed a person behind it.
    let was_found_out = actor.class == Class::Person && actor.credential.is_some();
    was_found_out
        || decision.unlock.is_some()
        || Bearer::of(&actor.username) == Bearer::Person
        || actor::is_named_a_person(&actor.to_user(), policy)
}

impl SeenWriter {
    fn ground(&self, bearer: Bearer) -> Option<Ground> {
        if self.is_person || self.evidence.denials == 0 {
            return None;
        }
        let enough = if bearer == Bearer::Machine {
            WRITES_OF_A_NAMED_MACHINE
        } else {
            MACHINE_WRITES
        };
        if self.gitops_writes >= WRITES_OF_A_NAMED_MACHINE
            && self.gitops_writes > self.migrations + self.other_program_writes
        {
            return Some(Ground::GitOpsFieldManager);
        }
        // Without a controller's writes around them, those were `kubectl apply`.
        if self.migrations > 0 {
            return None;
        }
        if self.other_program_writes >= enough {
            Some(Ground::OtherFieldManager)
        } else if self.other_program_writes + self.unnamed_writes < enough {
            (self.gitops_writes + self.other_program_writes > 0).then_some(Ground::TooFewWrites)
        } else if bearer == Bearer::Machine {
            Some(Ground::Name)
        } else if self.hours.count_ones() >= ROUND_THE_CLOCK_HOURS {
            Some(Ground::RoundTheClock)
        } else {
            Some(Ground::Inconclusive)
        }
    }
}
