//! Finds the annotations that are set again and again to make something happen. Records mask their values, so the
//! shape of the writes has to tell.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};

use jiff::{SignedDuration, Timestamp};

use super::evidence::{DenialSamples, Examples, is_truncated};
use crate::audit::record::{ChangeRecord, DecisionRecord, Op, Record};
use crate::audit::review::replay;
use crate::decision::is_guarded_input;
use crate::policy::{FieldPath, KindPattern, Notation, Policy, Verdict, is_glob};

const MAX_ANNOTATIONS: usize = 4096;
const MAX_OBJECTS_EACH: usize = 256;
const MAX_ENTRY_BYTES: usize = 1024;
/// How often one object's annotation must have been set.
const REPEATS: u64 = 3;
/// Attempts that are closer together may be one person who tries a denied edit again.
const OCCASION: SignedDuration = SignedDuration::from_mins(10);

/// Parts of keys that name an action.
const ACTION_WORDS: [&str; 16] = [
    "drain",
    "flush",
    "kick",
    "reconcile",
    "redeploy",
    "refresh",
    "reload",
    "renew",
    "requested",
    "rerun",
    "restart",
    "retry",
    "rotate",
    "sync",
    "timestamp",
    "trigger",
];

/// Parts of keys that hold settings, however often people change them.
const SETTINGS: [&str; 8] = [
    crate::gitops::argo::SYNC_WAVE,
    "azure.workload.identity/",
    "eks.amazonaws.com/",
    "iam.gke.io/",
    "ingress.kubernetes.io/",
    "kubernetes.io/description",
    "prometheus.io/",
    "service.beta.kubernetes.io/",
];

pub(crate) struct TriggerSuggestion {
    /// `GROUP/KIND`
    pub kind: String,
    pub path: String,
    /// The most times that it was set on one object.
    pub repeats: u64,
    pub users: Examples,
    pub evidence: DenialSamples,
}

/// The writes of one annotation to one object.
#[derive(Default)]
struct TriggerWrites {
    sets: u64,
    /// The new values that took the place of an earlier one.
    replacements: u64,
    occasions: u64,
    last_occasion: Option<Timestamp>,
}

/// The writes of one annotation to the objects of one kind.
#[derive(Default)]
struct SeenTrigger {
    names_an_action: bool,
    /// An annotation that was missing at some time is not one that Git declares.
    was_added: bool,
    by_object: HashMap<u64, TriggerWrites>,
    users: Examples,
    evidence: DenialSamples,
}

#[derive(Default)]
pub(super) struct Triggers {
    /// By kind and path.
    seen: BTreeMap<(String, String), SeenTrigger>,
    hasher: RandomState,
    pub is_full: bool,
}

impl Triggers {
    pub(super) fn add_denial(
        &mut self,
        record: &Record,
        decision: &DecisionRecord,
        policy: &Policy,
    ) {
        let Some((change, key)) = lone_annotation(decision) else {
            return;
        };
        let may_be_a_trigger =
            !is_guarded_input(&["metadata", "annotations", &key], &policy.settings())
                && !SETTINGS.iter().any(|part| key.contains(part));
        let Some(entry) = exact_entry(decision, change).filter(|_| may_be_a_trigger) else {
            return;
        };
        if self.seen.len() >= MAX_ANNOTATIONS && !self.seen.contains_key(&entry) {
            self.is_full = true;
            return;
        }
        let seen = self.seen.entry(entry).or_default();
        seen.names_an_action = names_an_action(&key);
        seen.was_added |= change.op == Op::Add;
        seen.users.add(&decision.actor.username);
        seen.evidence.add(record, decision);

        let object = (&record.cluster, &decision.object.reference);
        match seen.writes_to(self.hasher.hash_one(object)) {
            Some(writes) => writes.add(record.time, change.op, decision.action),
            None => self.is_full = true,
        }
    }

    /// The annotations with the most denials come first.
    pub(super) fn suggestions(self) -> Vec<TriggerSuggestion> {
        let suggest = |((kind, path), seen): ((String, String), SeenTrigger)| {
            Some(TriggerSuggestion {
                kind,
                path,
                repeats: seen.repeats()?,
                users: seen.users,
                evidence: seen.evidence,
            })
        };
        let mut suggestions: Vec<_> = self.seen.into_iter().filter_map(suggest).collect();
        suggestions.sort_by_key(|suggestion| std::cmp::Reverse(suggestion.evidence.denials));
        suggestions
    }
}

impl SeenTrigger {
    /// When there is no room, objects that were written only once make way.
    fn writes_to(&mut self, object: u64) -> Option<&mut TriggerWrites> {
        if self.by_object.len() >= MAX_OBJECTS_EACH && !self.by_object.contains_key(&object) {
            self.by_object.retain(|_, writes| writes.sets > 1);
            if self.by_object.len() >= MAX_OBJECTS_EACH {
                return None;
            }
        }
        Some(self.by_object.entry(object).or_default())
    }

    /// The most times that one object's annotation was set in the way of a trigger, if any was.
    fn repeats(&self) -> Option<u64> {
        let is_like_a_trigger = |writes: &&TriggerWrites| {
            let is_repeated = writes.replacements >= REPEATS - 1 || writes.occasions >= REPEATS;
            writes.sets >= REPEATS && (self.names_an_action || (self.was_added && is_repeated))
        };
        let triggered = self.by_object.values().filter(is_like_a_trigger);
        triggered.map(|writes| writes.sets).max()
    }
}

impl TriggerWrites {
    fn add(&mut self, time: Timestamp, op: Op, action: Verdict) {
        if op == Op::Remove {
            return;
        }
        self.sets += 1;
        if op == Op::Replace && action != Verdict::Deny {
            self.replacements += 1;
        }
        let is_apart = |last| time.duration_since(last).abs() >= OCCASION;
        if self.last_occasion.is_none_or(is_apart) {
            self.occasions += 1;
            self.last_occasion = Some(time);
        }
    }
}

/// Whether the key's name ends in an action, as `force-sync` and `restartedAt` do and `sync-interval` does not.
fn names_an_action(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let trimmed = ["now", "at", "-", "_"]
        .iter()
        .fold(&*key, |rest, end| rest.strip_suffix(end).unwrap_or(rest));
    ACTION_WORDS.iter().any(|word| {
        let ending = trimmed.rsplit_once(word).map(|(_, ending)| ending);
        matches!(ending, Some("" | "d" | "ed"))
    })
}

/// The change and the annotation's key, if the write does nothing else and a row of `operations` could excuse it.
fn lone_annotation(decision: &DecisionRecord) -> Option<(&ChangeRecord, String)> {
    if decision.changes_cut || replay::precedes_exceptions(decision.situation()) {
        return None;
    }
    let [change] = replay::own_changes(decision)[..] else {
        return None;
    };
    match &change.tokens()[..] {
        [.., metadata, map, key] if metadata == "metadata" && map == "annotations" => {
            Some((change, key.clone()))
        }
        _ => None,
    }
}

/// The kind and the path as a policy spells them, if it would read them as just these.
fn exact_entry(decision: &DecisionRecord, change: &ChangeRecord) -> Option<(String, String)> {
    let object = &decision.object.reference;
    let group = if object.group.is_empty() {
        "core"
    } else {
        &object.group
    };
    let kind = format!("{group}/{}", object.kind);
    let path = &change.path;
    let is_literal =
        |text: &str| text.len() <= MAX_ENTRY_BYTES && !is_glob(text) && !is_truncated(text);
    let is_exact = is_literal(&kind)
        && is_literal(path)
        && FieldPath::read(path).is_ok()
        && (path.starts_with("/metadata/annotations/") || path.starts_with("/spec/"))
        && KindPattern::read(&kind)
            .is_ok_and(|pattern| pattern.matches(&object.group, &object.kind));
    is_exact.then(|| (kind, path.clone()))
}
