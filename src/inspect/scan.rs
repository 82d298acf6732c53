//! The ownership of everything: one row for each object, and the counts over them.

pub(crate) mod printer;
mod text;
pub(crate) mod walk;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::decision::{Evaluator, Reason};
use crate::fields::managed::{self, Ownership};
use crate::gitops::cache::Cache;
use crate::gitops::ownership::{Answer, Check, CheckedClaim, Gap, ListState, OwnershipState};
use crate::gitops::{Manager, helm};
use crate::k8s::admission::User;
use crate::k8s::json::Node;
use crate::k8s::object::ObjectRef;
use crate::policy::Verdict;

/// How many examples of each problem the table shows. JSON and CSV have them all.
pub(crate) const MAX_EXAMPLES: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Problem {
    Shared,
    Disagree,
    /// Its manager is gone, or omits it.
    Orphan,
    /// Its managedFields show a person's tool.
    Edited,
    /// Nothing manages it, a person seems to have made or changed it, and a rule of the policy has `unmanaged`.
    Unmanaged,
}

#[derive(Debug, Clone, Serialize)]
pub(crate) struct ScanRow {
    pub object: ObjectRef,
    pub state: OwnershipState,
    pub manager: Option<ObjectRef>,
    pub via: Option<ObjectRef>,
    /// What deny mode would do about a person's edit.
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    pub unguardable: bool,
    /// Each problem with a line that describes it.
    pub problems: BTreeMap<Problem, String>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct ObjectCounts {
    pub objects: u64,
    /// Those whose edit deny mode would stop.
    pub guarded: u64,
}

#[derive(Debug, Serialize)]
pub(crate) struct UnreadableManager {
    pub manager: ObjectRef,
    pub cause: &'static str,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct ScanSummary {
    #[serde(flatten)]
    pub total: ObjectCounts,
    pub unguardable: u64,
    pub states: BTreeMap<OwnershipState, ObjectCounts>,
    pub managers: BTreeMap<String, ObjectCounts>,
    pub namespaces: BTreeMap<String, ObjectCounts>,
    pub problems: BTreeMap<Problem, u64>,
    pub unreadable: Vec<UnreadableManager>,
    pub suspended: Vec<ObjectRef>,
    /// What could not be read, with the cause.
    pub gaps: BTreeMap<String, String>,
    #[serde(skip)]
    pub examples: BTreeMap<Problem, Vec<(ObjectRef, String)>>,
}

fn names(managers: &[ObjectRef]) -> String {
    managers
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(" and ")
}

fn orphan_cause(
    CheckedClaim { claim, check, .. }: &CheckedClaim,
    answer: &Answer,
    cache: &Cache,
) -> Option<String> {
    let mut named = cache.index.named(&claim.manager).peekable();
    // A tracking id gives no namespace, which leaves its check unresolved. Looking at every Application of
    // that name settles it.
    let check = match check {
        Check::Unresolved if !answer.direct.gaps.is_empty() => return None,
        Check::Unresolved if named.peek().is_none() => Check::Missing,
        Check::Unresolved if named.all(|manager| manager.list.state == ListState::Recorded) => {
            Check::Omitted
        }
        check => *check,
    };
    match check {
        Check::Missing => Some(format!("{} does not exist", claim.manager)),
        Check::Omitted => Some(format!("{} does not list it", claim.manager)),
        _ => None,
    }
}

fn editors(metadata: Node<'_>) -> Vec<String> {
    let is_restart = |entry: &Ownership<'_>| {
        entry.manager() == "kubectl-rollout" && entry.set().raw().contains("restartedAt")
    };
    let describe = |entry: Ownership<'_>| match &*entry.time() {
        "" => entry.manager().into_owned(),
        time => format!("{} at {time}", entry.manager()),
    };
    managed::entries(metadata)
        .filter(|entry| entry.is_by_hand() && !is_restart(entry))
        .map(describe)
        .collect()
}

/// What controllers make belongs in no repository, so it is left out.
fn sign_of_a_hand(object: &ObjectRef, metadata: Node<'_>) -> Option<String> {
    let editors = editors(metadata);
    if !editors.is_empty() {
        return Some(editors.join(", "));
    }
    if helm::is_rendered(metadata) {
        return Some("installed with Helm".into());
    }
    let is_built_in = matches!(
        (&*object.kind, &*object.name),
        ("ServiceAccount", "default") | ("ConfigMap", "kube-root-ca.crt") | ("Endpoints", _)
    );
    let shows_no_maker =
        managed::entries(metadata).next().is_none() && metadata.get("ownerReferences").is_empty();
    (shows_no_maker && !is_built_in).then(|| "it does not say what made it".into())
}

fn ownership_problem(answer: &Answer, cache: &Cache) -> Option<(Problem, String)> {
    if answer.via.is_some() {
        return None;
    }
    let evidence = &answer.direct;
    let listers = names(&evidence.recorders);
    let mut claims = evidence
        .claims
        .iter()
        .filter(|checked| !checked.weak && checked.claim.recording);
    match answer.state {
        OwnershipState::Shared => Some((Problem::Shared, format!("listed by {listers}"))),
        OwnershipState::Disagree => {
            let others = claims.filter(|checked| checked.check != Check::Recorded);
            let others: Vec<_> = others
                .map(|checked| checked.claim.manager.clone())
                .collect();
            Some((
                Problem::Disagree,
                format!("listed by {listers}, claims {}", names(&others)),
            ))
        }
        OwnershipState::Claimed => {
            let cause = claims.find_map(|claim| orphan_cause(claim, answer, cache))?;
            Some((Problem::Orphan, cause))
        }
        _ => None,
    }
}

fn is_listed(state: OwnershipState) -> bool {
    match state {
        OwnershipState::Shared
        | OwnershipState::Disagree
        | OwnershipState::Agree
        | OwnershipState::Listed => true,
        OwnershipState::Claimed | OwnershipState::Unknown | OwnershipState::None => false,
    }
}

/// The managers that are in `namespace` or deploy to it, and those that generate them. An empty name stands for all.
fn managers_concerning<'a>(cache: &'a Cache, namespace: &str) -> BTreeSet<&'a ObjectRef> {
    let bears_on_it = |manager: &&Manager| {
        let Manager {
            reference, list, ..
        } = manager;
        namespace.is_empty()
            || reference.namespace == namespace
            || *list.default_namespace == *namespace
            || list.entries().any(|entry| entry.namespace == namespace)
    };
    let local = cache
        .index
        .managers()
        .filter(|manager| manager.list.is_local());
    let mut concerned = BTreeSet::new();
    for manager in local.filter(bears_on_it) {
        concerned.insert(&manager.reference);
        concerned.extend(
            manager
                .lineage
                .generator
                .as_deref()
                .map(|(generator, _)| generator),
        );
    }
    concerned
}

impl ScanRow {
    pub(crate) fn evaluate(evaluator: Evaluator<'_>, answer: &Answer, metadata: Node<'_>) -> Self {
        let mut problems = BTreeMap::from_iter(ownership_problem(answer, evaluator.cache));
        if !answer.direct.recorders.is_empty() {
            let editors = editors(metadata);
            if !editors.is_empty() {
                problems.insert(Problem::Edited, editors.join(", "));
            }
        }
        let edit = evaluator.what_if(&answer.subject, metadata, &User::default());
        if edit.reason == Some(Reason::Unmanaged)
            && let Some(sign) = sign_of_a_hand(&answer.subject, metadata)
        {
            problems.insert(Problem::Unmanaged, sign);
        }
        Self {
            object: answer.subject.clone(),
            state: answer.state,
            manager: answer.lead.clone(),
            via: answer.via.as_ref().map(|via| via.object.clone()),
            verdict: edit.verdict,
            reason: edit.reason,
            unguardable: edit.unguardable,
            problems,
        }
    }
}

impl ScanSummary {
    pub(crate) fn add(&mut self, row: &ScanRow) {
        let manager = row
            .manager
            .as_ref()
            .map(|manager| self.managers.entry(manager.to_string()).or_default());
        let namespace = self
            .namespaces
            .entry(row.object.namespace.clone())
            .or_default();
        for counts in [
            &mut self.total,
            self.states.entry(row.state).or_default(),
            namespace,
        ]
        .into_iter()
        .chain(manager)
        {
            counts.objects += 1;
            counts.guarded += u64::from(row.verdict == Verdict::Deny);
        }
        self.unguardable += u64::from(row.unguardable && is_listed(row.state));
        for (problem, detail) in &row.problems {
            *self.problems.entry(*problem).or_default() += 1;
            let examples = self.examples.entry(*problem).or_default();
            if examples.len() < MAX_EXAMPLES {
                examples.push((row.object.clone(), detail.clone()));
            }
        }
    }

    /// Adds the managers that concern `namespace`, or all of them if that is empty.
    pub(crate) fn add_managers(&mut self, cache: &Cache, namespace: &str) {
        let mut managers: Vec<_> = cache
            .index
            .managers()
            .filter(|manager| manager.list.is_local())
            .collect();
        managers.sort_by_key(|manager| &manager.reference);
        // An unreadable list might hold an object of any namespace.
        let unreadable = managers
            .iter()
            .filter(|manager| manager.list.state != ListState::Recorded);
        self.unreadable = unreadable
            .map(|it| UnreadableManager {
                manager: it.reference.clone(),
                cause: it.list.state.cause(),
            })
            .collect();
        let concerned = managers_concerning(cache, namespace);
        let suspended = managers
            .into_iter()
            // An ApplicationSet that only creates leaves its Applications to hand edits, as a pause does.
            .filter(|manager| {
                manager.profile.paused || manager.profile.leaves_edits || cache.is_held(manager)
            })
            .filter(|manager| concerned.contains(&manager.reference));
        self.suspended = suspended.map(|manager| manager.reference.clone()).collect();
        for Gap {
            kind, hub, reason, ..
        } in cache.index.gaps()
        {
            let place = if hub.is_empty() {
                String::new()
            } else {
                format!(" on hub {hub}")
            };
            let reason = serde_json::json!(reason)
                .as_str()
                .unwrap_or_default()
                .into();
            self.gaps.insert(format!("{kind} managers{place}"), reason);
        }
    }
}
