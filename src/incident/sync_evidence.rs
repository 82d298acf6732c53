//! What managers' statuses say about whether Git has an edit.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::gitops::cache::Cache;
use crate::gitops::live::{Live, Unread};
use crate::gitops::{APPLICATION, KUSTOMIZATION, source_reference};
use crate::k8s::json::Document;
use crate::k8s::json::hash::{canonical, sha256};
use crate::k8s::object::{ObjectRef, SECRET};

/// How the covered objects compare with Git. The order is that of how little they allow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Likeness {
    #[default]
    Same,
    /// Argo CD cannot compare at present.
    Failing,
    /// A suspended Flux does not compare.
    Uncompared,
    Different,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct ManagersVerdict {
    pub likeness: Likeness,
    /// When the least recent of the Applications last read Git.
    pub time: Option<Timestamp>,
    pub revisions: Vec<String>,
    /// Changes whenever a revision or a source's parameters do.
    pub fingerprint: String,
}

fn revisions_of(sync: &Value) -> impl Iterator<Item = &str> {
    let several = sync["revisions"].as_array().into_iter().flatten();
    several.chain([&sync["revision"]]).filter_map(Value::as_str)
}

pub(crate) fn compared_at(application: &Value) -> Timestamp {
    let time = application["status"]["reconciledAt"].as_str();
    time.and_then(|time| time.parse().ok()).unwrap_or_default()
}

impl ManagersVerdict {
    /// `is_covered` is asked about a member and its manager.
    pub(crate) fn of<'a>(
        managers: impl IntoIterator<Item = (&'a ObjectRef, &'a Value)>,
        is_covered: impl Fn(&ObjectRef, &ObjectRef) -> bool,
    ) -> Self {
        let mut all = Self::default();
        let mut sources = Vec::new();
        for (manager, object) in managers.into_iter().filter(|(_, object)| !object.is_null()) {
            if !manager.is(APPLICATION) {
                all.likeness = all.likeness.max(Likeness::Uncompared);
                continue;
            }
            let sync = &object["status"]["sync"];
            let differs = |entry: &Value| {
                let [group, kind, namespace, name] = ["group", "kind", "namespace", "name"]
                    .map(|field| entry[field].as_str().unwrap_or_default());
                entry["status"] == "OutOfSync"
                    && is_covered(&ObjectRef::new(group, kind, namespace, name), manager)
            };
            let likeness = if sync["status"] != "Synced" && sync["status"] != "OutOfSync" {
                Likeness::Failing
            } else if object["status"]["resources"]
                .as_array()
                .into_iter()
                .flatten()
                .any(differs)
            {
                Likeness::Different
            } else {
                Likeness::Same
            };
            all.likeness = all.likeness.max(likeness);
            all.time = all.time.into_iter().chain([compared_at(object)]).min();
            all.revisions.extend(revisions_of(sync).map(str::to_owned));
            sources.push(&sync["comparedTo"]);
        }
        all.fingerprint = sha256(&canonical(&json!([all.revisions, sources])))[..16].into();
        all
    }
}

/// How far one manager has come with its source.
struct CommitProgress {
    /// The repository and the branch.
    source: Value,
    has_fetched: bool,
    has_applied: bool,
}

fn progress(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
    commit: &str,
) -> Result<Option<CommitProgress>, Unread> {
    let object = live.get(manager)?;
    let (spec, status) = (&object["spec"], &object["status"]);
    if manager.is(APPLICATION) {
        let has_commit = |sync| revisions_of(sync).any(|revision| revision == commit);
        let has_fetched = has_commit(&status["sync"]);
        let operation = &status["operationState"];
        let has_synced = operation["phase"] == "Succeeded" && has_commit(&operation["syncResult"]);
        return Ok(Some(CommitProgress {
            source: json!([spec["source"]["repoURL"], spec["source"]["targetRevision"]]),
            has_fetched,
            has_applied: has_fetched && (status["sync"]["status"] == "Synced" || has_synced),
        }));
    }
    let document = Document::from_value(object);
    let root = document.root();
    let references = ["spec.sourceRef", "spec.chart.spec.sourceRef"].map(|path| root.at(path));
    let source = references
        .into_iter()
        .find_map(|reference| source_reference(reference, root));
    let Some(source) = source.filter(|source| source.kind != "HelmRepository") else {
        return Ok(None);
    };
    let source = live.get(&cache.origin_of(&source).0)?;
    let names_commit = |value: &Value| value.to_string().contains(commit);
    Ok(Some(CommitProgress {
        source: json!([source["spec"]["url"], source["spec"]["ref"]]),
        has_fetched: names_commit(&source["status"]["artifact"]),
        has_applied: !manager.is(KUSTOMIZATION)
            || names_commit(&status["lastAppliedRevision"])
            || names_commit(&status["lastAppliedOriginRevision"]),
    }))
}

/// Whether `commit` has reached the manager: through its own source, and through the parents that define it.
/// A parent for which `is_paused` holds only has to have fetched it.
pub(crate) fn has_arrived(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
    commit: &str,
    is_paused: impl Fn(&ObjectRef) -> bool,
) -> Result<bool, Unread> {
    let parents = cache.managers_above(manager);
    let mut chain = Vec::new();
    for link in std::iter::once(manager).chain(&parents) {
        let may_wait = link == manager || is_paused(link);
        chain.extend(progress(cache, live, link, commit)?.map(|progress| (progress, may_wait)));
    }
    let Some((first, _)) = chain.iter().find(|(progress, _)| progress.has_fetched) else {
        return Ok(false);
    };
    let mut of_that_branch = chain
        .iter()
        .filter(|(progress, _)| progress.source == first.source);
    Ok(of_that_branch
        .all(|(progress, may_wait)| progress.has_fetched && (*may_wait || progress.has_applied)))
}

/// Whether each parent that has fetched `commit` has also applied it.
pub(crate) fn parents_have_applied(
    cache: &Cache,
    live: &Live,
    manager: &ObjectRef,
    commit: &str,
) -> Result<bool, Unread> {
    for parent in cache.managers_above(manager) {
        if progress(cache, live, &parent, commit)?
            .is_some_and(|it| it.has_fetched && !it.has_applied)
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Stays the same for as long as nobody changes what the object declares. A Secret's values take no part in it.
pub(crate) fn baseline(reference: &ObjectRef, mut object: Value) -> String {
    let metadata = object["metadata"].take();
    if reference.is(SECRET) {
        return sha256(&canonical(&[
            &metadata["uid"],
            &metadata["resourceVersion"],
        ]));
    }
    let mut annotations = metadata["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    annotations.remove("deployment.kubernetes.io/revision");
    object["status"] = Value::Null;
    sha256(&canonical(&json!([
        metadata["uid"],
        metadata["labels"],
        annotations,
        object
    ])))
}
