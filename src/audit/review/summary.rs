//! Gathers the figures for `audit report`, in memory that does not grow with the input.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use jiff::Timestamp;

use super::retries::{Retries, WriteId};
use super::timeline::ActionCounts;
use super::timeline::Timeline;
use crate::audit::record::{Body, DecisionRecord, Record, UnlockEvent, UnlockFacts};
use crate::decision::Reason;
use crate::policy::Verdict;

pub(crate) const MAX_ROWS: usize = 2000;
const MAX_UNLOCKS: usize = 300;
const MAX_EDITS_PER_UNLOCK: usize = 10;
const MAX_CHANGES_PER_ROW: usize = 12;
const MAX_KEYS: usize = 20_000;

/// Counts by key. Past [`MAX_KEYS`] the rarer half is dropped, so counts can then be too low.
pub(crate) struct Ranking<K> {
    counts: HashMap<K, u64>,
    pub is_exact: bool,
}

impl<K> Default for Ranking<K> {
    fn default() -> Self {
        Self {
            counts: HashMap::new(),
            is_exact: true,
        }
    }
}

impl<K: Hash + Ord> Ranking<K> {
    pub(crate) fn add(&mut self, key: K, weight: u64) {
        if self.counts.len() == MAX_KEYS {
            let mut all: Vec<_> = self.counts.drain().collect();
            all.sort_unstable_by_key(|(_, count)| std::cmp::Reverse(*count));
            self.counts.extend(all.into_iter().take(MAX_KEYS / 2));
            self.is_exact = false;
        }
        let count = self.counts.entry(key).or_default();
        *count = count.saturating_add(weight);
    }

    pub(crate) fn top(&self, limit: usize) -> Vec<(&K, u64)> {
        let mut all: Vec<_> = self
            .counts
            .iter()
            .map(|(key, count)| (key, *count))
            .collect();
        all.sort_unstable_by_key(|&(key, count)| (std::cmp::Reverse(count), key));
        all.truncate(limit);
        all
    }
}

#[derive(Clone)]
pub(crate) struct Write {
    pub time: Timestamp,
    pub id: String,
    pub cluster: String,
    pub decision: DecisionRecord,
    pub reviews: u32,
    pub argo_user: Option<String>,
}

impl Write {
    fn of(record: &Record, decision: &DecisionRecord) -> Self {
        let mut decision = decision.clone();
        decision.changes_cut |= decision.changes.len() > MAX_CHANGES_PER_ROW;
        decision.changes.truncate(MAX_CHANGES_PER_ROW);
        Self {
            time: record.time,
            id: record.id.clone(),
            cluster: record.cluster.clone(),
            decision,
            reviews: 1,
            argo_user: None,
        }
    }
}

pub(crate) struct UnlockSummary {
    pub facts: UnlockFacts,
    pub cluster: String,
    pub created_by: Option<String>,
    pub ended: Option<Timestamp>,
    pub edit_count: u64,
    pub edits: Vec<Write>,
}

#[derive(Default)]
pub(crate) struct Summary {
    pub total: ActionCounts,
    /// Keyed by the number of hours since the epoch.
    pub hours: BTreeMap<i64, ActionCounts>,
    pub users: Ranking<String>,
    pub objects: Ranking<String>,
    pub reasons: Ranking<Reason>,
    /// Writes that went through with the verdict `deny`, by user and manager.
    pub blockable: Ranking<(String, String)>,
    pub blockable_total: u64,
    /// The latest unlocks, keyed by start time and UID.
    pub unlocks: BTreeMap<(Timestamp, String), UnlockSummary>,
    pub are_unlocks_cut: bool,
    /// The latest writes.
    pub writes: BTreeMap<WriteId, Write>,
    /// How many records were retries of a write that is already counted.
    pub folded: u64,
    pub(crate) timeline: Timeline,
    /// How many of the writes were edits that were let through.
    pub(crate) round_git: u64,
    retries: Retries,
}

impl Summary {
    pub(crate) fn add(&mut self, record: &Record) {
        match &record.body {
            Body::Decision(decision) => self.add_decision(record, decision),
            Body::Attribution(named) => {
                if let Some(write) = self
                    .writes
                    .values_mut()
                    .rfind(|write| write.id == named.decision)
                {
                    write.argo_user = Some(named.user.clone());
                }
            }
            Body::Unlock(unlock)
                if matches!(
                    unlock.event,
                    UnlockEvent::Created | UnlockEvent::Ended | UnlockEvent::Expired
                ) =>
            {
                let Some(summary) = self.unlock_summary(&unlock.unlock, &record.cluster) else {
                    return;
                };
                match unlock.event {
                    UnlockEvent::Created => summary.created_by.clone_from(&unlock.by),
                    UnlockEvent::Ended => summary.ended = Some(record.time),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    /// Finds or adds the unlock's summary. Returns `None` if the unlock is older than all those that are kept.
    fn unlock_summary(&mut self, facts: &UnlockFacts, cluster: &str) -> Option<&mut UnlockSummary> {
        let key = (facts.from, facts.uid.clone());
        self.unlocks
            .entry(key.clone())
            .or_insert_with(|| UnlockSummary {
                facts: facts.clone(),
                cluster: cluster.into(),
                created_by: None,
                ended: None,
                edit_count: 0,
                edits: Vec::new(),
            });
        if self.unlocks.len() > MAX_UNLOCKS {
            self.unlocks.pop_first();
            self.are_unlocks_cut = true;
        }
        self.unlocks.get_mut(&key)
    }

    fn add_decision(&mut self, record: &Record, decision: &DecisionRecord) {
        if let Some(original) = self.retries.original_of(record, decision) {
            self.folded += 1;
            self.writes
                .entry(original)
                .and_modify(|write| write.reviews += 1);
            return;
        }
        self.count(record, decision);
        if let Some(facts) = &decision.unlock
            && let Some(summary) = self.unlock_summary(facts, &record.cluster)
        {
            summary.edit_count += 1;
            if summary.edits.len() < MAX_EDITS_PER_UNLOCK {
                summary.edits.push(Write::of(record, decision));
            }
        }
        let id = (record.time, record.id.clone());
        self.writes.insert(id, Write::of(record, decision));
        if self.writes.len() > MAX_ROWS {
            self.writes.pop_first();
        }
    }

    /// Adds the decision to the totals and rankings.
    fn count(&mut self, record: &Record, decision: &DecisionRecord) {
        let weight = decision.writes();
        let user = &decision.actor.username;
        let counts = ActionCounts::of(decision.action, weight);
        self.total.add(counts);
        self.timeline.add(record.time, counts);
        if decision.goes_round_git() {
            self.round_git += weight;
        }
        self.hours
            .entry(record.time.as_second().div_euclid(3600))
            .or_default()
            .add(counts);
        self.users.add(user.clone(), weight);
        self.objects
            .add(decision.object.reference.to_string(), weight);
        self.reasons.add(decision.reason, weight);
        if decision.verdict == Verdict::Deny && decision.action < Verdict::Deny {
            let manager = decision
                .manager
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default();
            self.blockable.add((user.clone(), manager), weight);
            self.blockable_total += weight;
        }
    }
}

#[cfg(test)]
mod tests;
