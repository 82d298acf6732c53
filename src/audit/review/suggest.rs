//! Finds the denials in a stream that look false, and the narrowest policy entries that would stop them.

mod actors;
mod evidence;
pub(crate) mod text;
mod triggers;

pub(crate) use self::actors::{ActorSuggestion, Ground};
pub(crate) use self::evidence::{DenialSamples, Examples};
pub(crate) use self::triggers::TriggerSuggestion;
use super::replay;
use crate::audit::record::{Body, DecisionRecord, Record};
use crate::policy::{Mode, Policy, Verdict, Verdicts};

/// Keeps the output far below the size limit of a policy file.
const MAX_SUGGESTIONS: usize = 100;

pub(crate) struct Suggester {
    /// The policy in force, as if it denied everywhere.
    policy: Policy,
    actors: actors::MachineCandidates,
    triggers: triggers::Triggers,
    decisions: u64,
    denials: u64,
}

pub(crate) struct Suggestions {
    pub decisions: u64,
    /// The decisions that deny mode would still deny.
    pub denials: u64,
    pub actors: Vec<ActorSuggestion>,
    pub triggers: Vec<TriggerSuggestion>,
    /// Whether a limit on memory or on the output left something out.
    pub is_cut: bool,
}

impl Suggester {
    pub(crate) fn new(in_force: Option<Policy>) -> Self {
        Self {
            policy: Policy {
                mode: Mode::Deny,
                rules: Vec::new(),
                ..in_force.unwrap_or_else(with_recorded_verdicts)
            },
            actors: actors::MachineCandidates::default(),
            triggers: triggers::Triggers::default(),
            decisions: 0,
            denials: 0,
        }
    }

    pub(crate) fn add(&mut self, record: &Record) {
        let Body::Decision(decision) = &record.body else {
            return;
        };
        self.decisions += 1;
        // A write that passed can still show that its actor is a person.
        self.actors.observe(record.time, decision, &self.policy);
        if self.would_be_denied(decision) {
            self.denials += 1;
            self.actors.add_denial(record, decision);
            self.triggers.add_denial(record, decision, &self.policy);
        }
    }

    /// Where a replay cannot tell, the recorded verdict stands.
    fn would_be_denied(&self, decision: &DecisionRecord) -> bool {
        decision.verdict == Verdict::Deny
            && replay::action(decision, &self.policy).unwrap_or(Verdict::Deny) == Verdict::Deny
    }

    pub(crate) fn finish(self) -> Suggestions {
        let is_full = self.actors.is_full || self.triggers.is_full;
        let mut actors = self.actors.suggestions();
        let mut triggers = self.triggers.suggestions();
        // The entry of a machine already lets its writes through, and opens nothing to people.
        triggers.retain(|trigger| {
            let is_let_through = |user: &String| actors.iter().any(|actor| actor.covers(user));
            trigger.users.is_cut || !trigger.users.kept.iter().all(is_let_through)
        });
        let is_cut = is_full || actors.len().max(triggers.len()) > MAX_SUGGESTIONS;
        actors.truncate(MAX_SUGGESTIONS);
        triggers.truncate(MAX_SUGGESTIONS);
        Suggestions {
            decisions: self.decisions,
            denials: self.denials,
            actors,
            triggers,
            is_cut,
        }
    }
}

/// Stands in for a policy that is not known. It excuses no situation of an object that was recorded as denied.
fn with_recorded_verdicts() -> Policy {
    Policy {
        verdicts: Verdicts {
            shared: Verdict::Deny,
            disagree: Verdict::Deny,
            claimed: Verdict::Deny,
            uninventoried: Verdict::Deny,
            inherited: Verdict::Deny,
            ..Verdicts::default()
        },
        ..Policy::default()
    }
}

#[cfg(test)]
mod tests;
