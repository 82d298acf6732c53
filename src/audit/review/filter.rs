//! The filters of the `audit` commands.

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::apiserver_log::FailedOpen;
use crate::audit::record::{Body, DecisionRecord, Record, UnlockFacts};
use crate::audit::verify::Period;
use crate::decision::Reason;
use crate::k8s::json::Node;
use crate::k8s::object::{ObjectRef, glob};
use crate::policy::{KindPattern, ManagerPattern, Verdict, any_or_empty};

/// A record must match at least one entry of every list that is not empty.
#[derive(Debug, Default)]
pub(crate) struct RecordFilter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub clusters: Vec<String>,
    pub users: Vec<String>,
    pub namespaces: Vec<String>,
    pub kinds: Vec<KindPattern>,
    pub names: Vec<String>,
    pub managers: Vec<ManagerPattern>,
    pub actions: Vec<Verdict>,
    pub verdicts: Vec<Verdict>,
    pub reasons: Vec<Reason>,
    pub tickets: Vec<String>,
    pub ids: Vec<String>,
    /// Only the edits that were let through.
    pub went_round_git: bool,
}

/// An unlock's reason as a whole, and each of its words.
pub(crate) fn words_of(reason: &str) -> impl Iterator<Item = &str> {
    reason
        .split(|c: char| c.is_whitespace() || ":,;()[]".contains(c))
        .chain([reason])
}

fn matches_any(patterns: &[String], text: &str) -> bool {
    any_or_empty(patterns, |pattern| glob(pattern, text))
}

fn read_word<T: DeserializeOwned>(node: Node<'_>) -> Option<T> {
    serde_json::from_str(node.raw()).ok()
}

impl RecordFilter {
    pub(crate) fn period(&self) -> Period {
        Period {
            since: self.since,
            until: self.until,
        }
    }

    /// Rules out most of what [`Self::picks`] would, without the cost of reading the whole record.
    pub(crate) fn may_pick(&self, record: Node<'_>) -> bool {
        let has = |patterns: &[String], path| {
            patterns.is_empty() || matches_any(patterns, &record.at(path).text())
        };
        let is_one_of = |verdicts: &[Verdict], key| {
            any_or_empty(verdicts, |verdict| {
                read_word(record.get(key)).is_none_or(|word: Verdict| word == *verdict)
            })
        };
        let is_in_period = || {
            record
                .get("time")
                .text()
                .parse()
                .ok()
                .is_none_or(|time| self.period().includes(time))
        };
        let may_pick_decision = || {
            let object = record.get("object");
            let home = if object.get("namespace").is_empty() {
                "object.name"
            } else {
                "object.namespace"
            };
            let has_reason = |reason: &Reason| {
                ["reason", "situation"]
                    .iter()
                    .any(|key| read_word(record.get(key)) == Some(*reason))
            };
            has(&self.users, "actor.username")
                && has(&self.namespaces, home)
                && has(&self.names, "object.name")
                && any_or_empty(&self.kinds, |kind| {
                    kind.matches(&object.get("group").text(), &object.get("kind").text())
                })
                && is_one_of(&self.actions, "action")
                && is_one_of(&self.verdicts, "verdict")
                && any_or_empty(&self.reasons, has_reason)
                && (self.tickets.is_empty() || record.get("unlock").is_present())
        };
        has(&self.ids, "id")
            && has(&self.clusters, "cluster")
            && (self.period().is_all_time() || is_in_period())
            && (record.get("type").text() != "decision" || may_pick_decision())
    }

    fn picks_ticket(&self, unlock: Option<&UnlockFacts>) -> bool {
        self.tickets.is_empty()
            || unlock.is_some_and(|unlock| self.picks_ticket_named(unlock.ticket()))
    }

    /// Without a `reasonPattern` the ticket is the whole reason, so any one of its words may match too.
    pub(crate) fn picks_ticket_named(&self, ticket: &str) -> bool {
        words_of(ticket).any(|word| matches_any(&self.tickets, word))
    }

    fn picks_object(&self, object: &ObjectRef) -> bool {
        matches_any(&self.namespaces, object.home())
            && matches_any(&self.names, &object.name)
            && any_or_empty(&self.kinds, |kind| {
                kind.matches(&object.group, &object.kind)
            })
    }

    /// Records other than decisions are matched by time, cluster and id, and unlock records also by user, namespace and
    /// ticket. A `ClusterUnlock` may concern any namespace.
    pub(crate) fn picks(&self, record: &Record) -> bool {
        self.period().includes(record.time)
            && matches_any(&self.clusters, &record.cluster)
            && matches_any(&self.ids, &record.id)
            && match &record.body {
                Body::Decision(decision) => self.picks_decision(decision),
                Body::Unlock(record) => {
                    let unlock = &record.unlock;
                    matches_any(&self.users, &unlock.user)
                        && (unlock.namespace.is_empty()
                            || matches_any(&self.namespaces, &unlock.namespace))
                        && self.picks_ticket(Some(unlock))
                }
                Body::Attribution(named) => {
                    matches_any(&self.users, &named.user)
                        && self.picks_object(&named.object)
                        && self.tickets.is_empty()
                }
                _ => self.tickets.is_empty(),
            }
    }

    fn picks_decision(&self, decision: &DecisionRecord) -> bool {
        let manager = decision.manager.as_ref();
        matches_any(&self.users, &decision.actor.username)
            && self.picks_object(&decision.object.reference)
            && self.picks_ticket(decision.unlock.as_ref())
            && (!self.went_round_git || decision.goes_round_git())
            && any_or_empty(&self.managers, |pattern| {
                manager.is_some_and(|manager| pattern.matches(manager))
            })
            && any_or_empty(&self.actions, |&action| action == decision.action)
            && any_or_empty(&self.verdicts, |&verdict| verdict == decision.verdict)
            && any_or_empty(&self.reasons, |&reason| {
                reason == decision.reason || Some(reason) == decision.situation
            })
    }

    /// A write that failed open has no manager, action, verdict or reason, so a filter on any of those excludes it.
    pub(crate) fn picks_failed_open(&self, write: &FailedOpen) -> bool {
        !self.needs_a_decision()
            && self.tickets.is_empty()
            && self.ids.is_empty()
            && (!self.went_round_git || write.api_audit.stored)
            && self.period().includes(write.time)
            && matches_any(&self.users, &write.username)
            && self.picks_object(&write.object)
    }

    pub(crate) fn needs_a_decision(&self) -> bool {
        !(self.managers.is_empty()
            && self.actions.is_empty()
            && self.verdicts.is_empty()
            && self.reasons.is_empty())
    }

    /// Describes the filter for a reader who does not see the command line. Returns "" if nothing is filtered.
    pub(crate) fn describe(&self) -> String {
        let mut parts = Vec::new();
        if let Some(since) = self.since {
            parts.push(format!("from {since:.0}"));
        }
        if let Some(until) = self.until {
            parts.push(format!("before {until:.0}"));
        }
        for (label, patterns) in [
            ("cluster", &self.clusters),
            ("user", &self.users),
            ("namespace", &self.namespaces),
            ("name", &self.names),
            ("ticket", &self.tickets),
            ("id", &self.ids),
        ] {
            if !patterns.is_empty() {
                parts.push(format!("{label} {}", patterns.join(" or ")));
            }
        }
        if self.needs_a_decision() || !self.kinds.is_empty() {
            parts.push("some kinds, managers or outcomes".into());
        }
        if self.went_round_git {
            parts.push("bypassed Git".into());
        }
        if parts.is_empty() {
            return String::new();
        }
        format!("Only decisions that match: {}.", parts.join(", "))
    }
}
