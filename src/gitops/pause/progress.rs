//! What a manager's status says about the sync that it is in, and about the commits that have reached it.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::gitops::argo::status::SyncStatus;
use crate::gitops::cache::Cache;
use crate::gitops::live::{Live, Unread};
use crate::gitops::{APPLICATION, KUSTOMIZATION, source_reference};
use crate::k8s::json::Document;
use crate::k8s::manifest::{items_of, reference, text_of};
use crate::k8s::object::ObjectRef;

/// The sync operation of an Application.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SyncState {
    /// There is none, or it will apply nothing while the pause lasts, and no old revision afterwards.
    Harmless,
    /// It is about to begin, or waits for a hook. Terminating it would delete that hook, which may be a migration.
    MustFinish,
    /// It waits for a wave's health or for a retry, and would then go on with its revision.
    Waiting,
    /// A window holds it up, and it would go on with its revision once the pause ends.
    Blocked,
}

impl SyncState {
    pub(crate) fn of(application: &Value) -> Self {
        let (operation, state) = (
            &application["operation"],
            &application["status"]["operationState"],
        );
        let results = items_of(&state["syncResult"]["resources"]);
        let has_revision = !results.is_empty() || revisions_of(&operation["sync"]).next().is_some();
        let is_running_hook =
            |result: &Value| result["hookType"].is_string() && result["hookPhase"] == "Running";
        match text_of(&state["phase"]) {
            _ if !operation.is_object() => Self::Harmless,
            "Terminating" => Self::Harmless,
            "Running" if text_of(&state["message"]).contains("blocked by sync window") => {
                if has_revision {
                    Self::Blocked
                } else {
                    Self::Harmless
                }
            }
            "Running" if !results.iter().any(is_running_hook) => Self::Waiting,
            _ => Self::MustFinish,
        }
    }
}

/// The patch with which Argo CD's own API server terminates a sync.
pub(crate) fn termination(application: &Value) -> Value {
    json!({"metadata": {"resourceVersion": application["metadata"]["resourceVersion"]}, "status": {"operationState": {"phase": "Terminating"}}})
}

/// Whether a sync or reconcile is under way. A pause does not stop one that has begun.
pub(crate) fn is_applying(manager: &Value) -> bool {
    let condition = |name: &str| {
        let mut conditions = items_of(&manager["status"]["conditions"]).iter();
        conditions
            .find(|condition| condition["type"] == name)
            .unwrap_or(&Value::Null)
    };
    let (reconciling, ready) = (condition("Reconciling"), condition("Ready"));
    let message = text_of(&reconciling["message"]);
    // Health checks come after the apply, and in an incident they may well take their whole timeout. A HelmRelease that
    // lacks a dependency or its chart keeps the message with which it began.
    let only_waits = message.contains("health check")
        || (message.contains("prerequisites") && ready["status"] == "False");
    let is_reconciling =
        reconciling["status"] == "True" && reconciling["reason"] == "Progressing" && !only_waits;
    is_reconciling || SyncState::of(manager) != SyncState::Harmless
}

pub(crate) fn revisions_of(sync: &Value) -> impl Iterator<Item = &str> {
    let all = items_of(&sync["revisions"])
        .iter()
        .chain([&sync["revision"]]);
    all.filter_map(Value::as_str)
        .filter(|revision| !revision.is_empty())
}

/// When an Application last read Git, or a source of Flux's last did so on request.
pub(crate) fn refreshed_at(object: &Value) -> Timestamp {
    let status = &object["status"];
    let time = status["reconciledAt"]
        .as_str()
        .or(status["lastHandledReconcileAt"].as_str());
    time.and_then(|time| time.parse().ok()).unwrap_or_default()
}

/// Flux gives a commit as `BRANCH@sha1:HEX`.
fn commit_in(revision: &Value) -> Option<String> {
    let commit = text_of(revision).rsplit(['/', ':']).next()?;
    let is_commit =
        [40, 64].contains(&commit.len()) && commit.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_commit.then(|| commit.into())
}

/// How far one manager has come with its source.
struct Link {
    /// The repository and the branch.
    source: Value,
    fetched: Vec<String>,
    /// Whether it has applied what it has fetched, as far as its child goes.
    has_applied: bool,
}

/// What reads Git for a manager: an Application itself, or Flux's source. A packaged chart has none.
pub(crate) fn fetcher_of(cache: &Cache, manager: &Value) -> Option<ObjectRef> {
    let own = reference(manager);
    if own.is(APPLICATION) {
        return Some(own);
    }
    let document = Document::from_value(manager);
    let root = document.root();
    let references = ["spec.sourceRef", "spec.chart.spec.sourceRef"].map(|path| root.at(path));
    let source = references
        .into_iter()
        .find_map(|reference| source_reference(reference, root))?;
    (source.kind != "HelmRepository").then(|| cache.origin_of(&source).0)
}

fn link(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
    child: &ObjectRef,
) -> Result<Option<Link>, Unread> {
    let object = live.get(manager)?;
    let Some(origin) = fetcher_of(cache, object) else {
        return Ok(None);
    };
    let (spec, status) = (&object["spec"], &object["status"]);
    if manager.is(APPLICATION) {
        let own = SyncStatus::read(object);
        let operation = &status["operationState"];
        let has_synced = operation["phase"] == "Succeeded"
            && revisions_of(&operation["syncResult"]).eq(revisions_of(&status["sync"]));
        return Ok(Some(Link {
            source: json!([spec["source"]["repoURL"], spec["source"]["targetRevision"]]),
            fetched: revisions_of(&status["sync"])
                .filter_map(|revision| commit_in(&revision.into()))
                .collect(),
            has_applied: has_synced
                || (own.compared_at.is_some() && !own.differing.contains(child)),
        }));
    }
    let source = live.get(&origin)?;
    let artifact = &source["status"]["artifact"];
    let fetched = commit_in(&artifact["metadata"]["org.opencontainers.image.revision"])
        .or_else(|| commit_in(&artifact["revision"]));
    let applied =
        ["lastAppliedOriginRevision", "lastAppliedRevision"].map(|field| commit_in(&status[field]));
    Ok(Some(Link {
        source: json!([source["spec"]["url"], source["spec"]["ref"]]),
        has_applied: !manager.is(KUSTOMIZATION) || applied.contains(&fetched),
        fetched: fetched.into_iter().collect(),
    }))
}

/// The manager's own link, and those of the parents that define it, each with the manager that it is of.
fn chain(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
) -> Result<Vec<(ObjectRef, Link)>, Unread> {
    let (mut chain, mut child) = (Vec::new(), manager.clone());
    for above in std::iter::once(manager.clone()).chain(cache.managers_above(manager)) {
        chain.extend(link(cache, live, &above, &child)?.map(|link| (above.clone(), link)));
        child = above;
    }
    Ok(chain)
}

/// The commits that have reached a manager.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Arrival {
    /// That of its own source comes first.
    pub commits: Vec<String>,
    /// Whether some commit has reached only a part of the managers above it.
    pub is_under_way: bool,
}

/// A commit must come through the manager's own source, and through each parent that follows the same branch. A parent
/// for which `is_paused` holds only has to have fetched it.
pub(crate) fn arrival(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
    is_paused: impl Fn(&ObjectRef) -> bool,
) -> Result<Arrival, Unread> {
    let chain = chain(cache, live, manager)?;
    let mut arrival = Arrival::default();
    for (_, first) in &chain {
        for commit in &first.fetched {
            let mut of_that_branch = chain.iter().filter(|(_, link)| link.source == first.source);
            let has_it = |(owner, link): &(ObjectRef, Link)| {
                link.fetched.contains(commit)
                    && (owner == manager || is_paused(owner) || link.has_applied)
            };
            if !of_that_branch.all(has_it) {
                arrival.is_under_way = true;
            } else if !arrival.commits.contains(commit) {
                arrival.commits.push(commit.clone());
            }
        }
    }
    Ok(arrival)
}

/// Whether the parent has applied to `manager` what it has fetched.
pub(crate) fn has_parent_applied(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
) -> Result<bool, Unread> {
    let Some(parent) = cache.parent_of(manager) else {
        return Ok(true);
    };
    Ok(link(cache, live, parent, manager)?.is_none_or(|link| link.has_applied))
}
