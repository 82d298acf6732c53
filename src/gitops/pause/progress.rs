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

/// How far one manager has come with one of its sources.
struct Link {
    manager: ObjectRef,
    fetcher: ObjectRef,
    /// The repository and the branch.
    source: Value,
    fetched: Option<String>,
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

fn links(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
    child: &ObjectRef,
) -> Result<Vec<Link>, Unread> {
    let object = live.get(manager)?;
    let Some(fetcher) = fetcher_of(cache, object) else {
        return Ok(Vec::new());
    };
    let (spec, status) = (&object["spec"], &object["status"]);
    if manager.is(APPLICATION) {
        let own = SyncStatus::read(object);
        let operation = &status["operationState"];
        let has_synced = operation["phase"] == "Succeeded"
            && revisions_of(&operation["syncResult"]).eq(revisions_of(&status["sync"]));
        let link = |source: &Value, revision: &Value| Link {
            manager: manager.clone(),
            fetcher: fetcher.clone(),
            source: json!([source["repoURL"], source["targetRevision"]]),
            fetched: commit_in(revision),
            has_applied: has_synced
                || (own.compared_at.is_some() && !own.differing.contains(child)),
        };
        return Ok(match items_of(&spec["sources"]) {
            [] => vec![link(&spec["source"], &status["sync"]["revision"])],
            sources => (sources.iter().enumerate())
                .map(|(index, source)| link(source, &status["sync"]["revisions"][index]))
                .collect(),
        });
    }
    let source = live.get(&fetcher)?;
    let artifact = &source["status"]["artifact"];
    let commit = commit_in(&artifact["metadata"]["org.opencontainers.image.revision"])
        .or_else(|| commit_in(&artifact["revision"]));
    let applied =
        ["lastAppliedOriginRevision", "lastAppliedRevision"].map(|field| commit_in(&status[field]));
    Ok(vec![Link {
        manager: manager.clone(),
        fetcher,
        source: json!([source["spec"]["url"], source["spec"]["ref"]]),
        has_applied: !manager.is(KUSTOMIZATION) || applied.contains(&commit),
        fetched: commit,
    }])
}

/// The manager's own links, and those of the parents that define it.
fn chain(cache: &Cache, live: &Live, manager: &ObjectRef) -> Result<Vec<Link>, Unread> {
    let (mut chain, mut child) = (Vec::new(), manager.clone());
    for above in std::iter::once(manager.clone()).chain(cache.managers_above(manager)) {
        chain.extend(links(cache, live, &above, &child)?);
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
    for first in &chain {
        let Some(commit) = &first.fetched else {
            continue;
        };
        let mut of_that_branch = chain.iter().filter(|link| link.source == first.source);
        let has_it = |link: &Link| {
            link.fetched == first.fetched
                && (link.manager == *manager || is_paused(&link.manager) || link.has_applied)
        };
        if !of_that_branch.all(has_it) {
            arrival.is_under_way = true;
        } else if !arrival.commits.contains(commit) {
            arrival.commits.push(commit.clone());
        }
    }
    Ok(arrival)
}

/// The fetchers of a manager and its parents that follow one branch, but have fetched different commits. That happens
/// when a commit lands between their fetches, and lasts until they fetch again.
pub(crate) fn out_of_step(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
) -> Result<Vec<ObjectRef>, Unread> {
    let chain = chain(cache, live, manager)?;
    let disagrees = |link: &&Link| {
        let mut of_that_branch = chain.iter().filter(|other| other.source == link.source);
        of_that_branch.any(|other| other.fetched != link.fetched)
    };
    let fetchers = chain.iter().filter(disagrees).map(|link| &link.fetcher);
    Ok(fetchers.cloned().collect())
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
    let links = links(cache, live, parent, manager)?;
    Ok(links.iter().all(|link| link.has_applied))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gitops::Settings;
    use crate::gitops::cache::WatchedKind;

    /// The Applications `root` and `web`, where the first defines the second. Each source is a repository and a commit.
    fn scene(root: &[(&str, char)], web: &[(&str, char)]) -> (Cache, Live) {
        let (mut cache, mut live) = (Cache::default(), Live::default());
        let child = json!({"group": "argoproj.io", "kind": "Application", "namespace": "argocd", "name": "web"});
        for (name, sources, members) in [("root", root, json!([child])), ("web", web, json!([]))] {
            let (sources, revisions): (Vec<_>, Vec<_>) = (sources.iter())
                .map(|(url, digit)| (json!({"repoURL": url}), digit.to_string().repeat(40)))
                .unzip();
            let (mut spec, sync) = match (&sources[..], &revisions[..]) {
                ([source], [revision]) => {
                    (json!({"source": source}), json!({"revision": revision}))
                }
                _ => (json!({"sources": sources}), json!({"revisions": revisions})),
            };
            spec["destination"] = json!({"name": "in-cluster"});
            let object = json!({
                "apiVersion": "argoproj.io/v1alpha1",
                "kind": "Application",
                "metadata": {"namespace": "argocd", "name": name},
                "spec": spec,
                "status": {"sync": sync, "resources": members},
            });
            let watched = WatchedKind::of(&reference(&object)).unwrap();
            cache
                .upsert(watched.digest(Document::from_value(&object).root(), &Settings::default()));
            live.0.insert(reference(&object), object);
        }
        (cache, live)
    }

    #[test]
    fn a_commit_has_arrived_once_every_parent_on_its_branch_has_it() {
        type Sources<'a> = &'a [(&'a str, char)];
        let rows: [(Sources<'_>, Sources<'_>, &str, &[&str]); 5] = [
            (&[("apps", 'a')], &[("apps", 'a')], "a", &[]),
            (&[("apps", 'a')], &[("apps", 'b')], "", &["web", "root"]),
            (&[("fleet", 'a')], &[("apps", 'b')], "ba", &[]),
            (
                &[("fleet", 'a'), ("charts", 'c')],
                &[("apps", 'b'), ("charts", 'c')],
                "bca",
                &[],
            ),
            (
                &[("apps", 'a')],
                &[("apps", 'b'), ("charts", 'c')],
                "c",
                &["web", "root"],
            ),
        ];
        for (root, web, arrived, to_ask_again) in rows {
            let (cache, live) = scene(root, web);
            let manager = APPLICATION.named("argocd", "web");
            let arrival = arrival(&cache, &live, &manager, |_| true).unwrap();
            let digits: String = arrival.commits.iter().map(|commit| &commit[..1]).collect();
            assert_eq!(digits, arrived, "{root:?} {web:?}");
            assert_eq!(arrival.is_under_way, !to_ask_again.is_empty());
            let fetchers = out_of_step(&cache, &live, &manager).unwrap();
            let names: Vec<_> = fetchers.iter().map(|fetcher| &fetcher.name).collect();
            assert_eq!(names, to_ask_again, "{root:?} {web:?}");
        }
    }
}
