//! What a sync operation asks Argo CD to apply.
//!
//! What the Application is known to have compared or deployed is read from the stored object, never from the request.

use crate::fields::diff::equivalent;
use crate::k8s::json::Node;

/// Git does not shorten a commit id further.
const MIN_COMMIT_PREFIX: usize = 7;

/// A sync or rollback that a write to an Application asks for.
#[derive(Clone, Copy)]
pub(crate) struct SyncRequest<'a> {
    operation: Node<'a>,
    spec: Node<'a>,
    stored_status: Node<'a>,
}

impl<'a> SyncRequest<'a> {
    /// The syncs that the write starts or changes.
    pub(crate) fn all_in(old: Node<'a>, new: Node<'a>) -> impl Iterator<Item = Self> {
        // The controller resumes a running operation from the copy in the status.
        let is_running = new.at("status.operationState.phase").text() == "Running";
        let resumed = is_running.then_some("status.operationState.operation");
        std::iter::once("operation")
            .chain(resumed)
            .filter_map(move |path| {
                let operation = new.at(path);
                let sync = operation.get("sync");
                let is_unchanged =
                    old.get("operation").is_present() && equivalent(old.at(path).get("sync"), sync);
                let is_asked =
                    new.get("operation").is_present() && sync.is_present() && !is_unchanged;
                is_asked.then(|| Self {
                    operation,
                    spec: new.get("spec"),
                    stored_status: old.get("status"),
                })
            })
    }

    /// The user's name in Argo CD, as whoever made the write states it.
    pub(crate) fn initiated_by(self) -> String {
        self.operation.at("initiatedBy.username").to_text()
    }

    /// One revision for each source, or none if the sync leaves that to the spec.
    pub(crate) fn revisions(self) -> Vec<String> {
        revisions_in(self.sync())
    }

    /// Whether it deploys a revision that Argo CD has neither compared nor deployed, and that the spec does not name.
    pub(crate) fn is_of_other_revision(self) -> bool {
        let targets =
            self.own_sources()
                .map(|source| match source.get("targetRevision").to_text() {
                    target if target.is_empty() => "HEAD".into(),
                    target => target,
                });
        let mut known = vec![
            targets.collect(),
            revisions_in(self.stored_status.get("sync")),
        ];
        known.extend(self.history().map(revisions_in));
        let is_known = |(position, revision): (usize, &String)| {
            let mut candidates = known.iter().filter_map(|revisions| revisions.get(position));
            revision.is_empty() || candidates.any(|known| names_revision(revision, known))
        };
        !self.is_dry_run() && !self.revisions().iter().enumerate().all(is_known)
    }

    /// Whether it applies anything but the Application's own sources, present or past. Argo CD's API server copies
    /// the present ones into every sync, and those of a history entry into a rollback.
    fn is_foreign(self) -> bool {
        let sync = self.sync();
        let is_own = |field| {
            let asked = sync.get(field);
            let mut holders = std::iter::once(self.spec).chain(self.history());
            // A typed client writes a missing source as one with an empty `repoURL`.
            asked.is_empty()
                || is_blank(asked)
                || holders.any(|holder| equivalent(asked, holder.get(field)))
        };
        let is_own_source = is_own("source")
            || is_hydrated_source(sync.get("source"), self.spec.get("sourceHydrator"));
        let applies_own = sync.get("manifests").is_empty() && is_own_source && is_own("sources");
        !applies_own && !self.is_dry_run()
    }

    fn sync(self) -> Node<'a> {
        self.operation.get("sync")
    }

    pub(crate) fn is_dry_run(self) -> bool {
        self.sync().get("dryRun").is_true()
    }

    fn history(self) -> impl Iterator<Item = Node<'a>> {
        self.stored_status.get("history").items()
    }

    fn own_sources(self) -> impl Iterator<Item = Node<'a>> {
        let sources = self.spec.get("sources");
        let only = sources.is_empty().then(|| self.spec.get("source"));
        sources.items().chain(only)
    }
}

pub(super) fn brings_foreign_content(old: Node<'_>, new: Node<'_>) -> bool {
    SyncRequest::all_in(old, new).any(SyncRequest::is_foreign)
}

/// Whether an update of the status changes which revisions and sources a later sync may name.
pub(super) fn rewrites_known_revisions(old: Node<'_>, new: Node<'_>) -> bool {
    let is_same_entry = |(old, new): (Node<'_>, Node<'_>)| {
        revisions_in(old) == revisions_in(new)
            && ["source", "sources"].iter().all(|field| {
                let old = old.get(field);
                let new = new.get(field);
                equivalent(old, new) || (is_blank(old) && is_blank(new))
            })
    };
    let old_history = old.get("history").items();
    let new_history = new.get("history").items();
    revisions_in(old.get("sync")) != revisions_in(new.get("sync"))
        || old_history.clone().count() != new_history.clone().count()
        || !old_history.zip(new_history).all(is_same_entry)
}

/// Argo CD does not sync a commit that changes nothing in the cluster, such as one that adopts a hand edit.
pub(super) fn has_unapplied_revision(status: Node<'_>) -> bool {
    let applied = status.get("history").items().last().unwrap_or_default();
    let compared = status.get("sync");
    let is_same_source = |field| {
        let [applied, compared] = [applied.get(field), compared.get("comparedTo").get(field)];
        equivalent(applied, compared) || (is_blank(applied) && is_blank(compared))
    };
    revisions_in(applied) != revisions_in(compared)
        || !is_same_source("source")
        || !is_same_source("sources")
}

/// The `revisions` of a sync, a sync status or a history entry, or else its one `revision`.
fn revisions_in(holder: Node<'_>) -> Vec<String> {
    let several = holder.get("revisions");
    let only =
        Some(holder.get("revision")).filter(|revision| several.is_empty() && !revision.is_empty());
    several.items().chain(only).map(Node::to_text).collect()
}

fn names_revision(given: &str, known: &str) -> bool {
    let is_commit_prefix =
        given.len() >= MIN_COMMIT_PREFIX && given.bytes().all(|byte| byte.is_ascii_hexdigit());
    given == known || (is_commit_prefix && known.starts_with(given))
}

fn is_blank(source: Node<'_>) -> bool {
    !source.is_list() && source.fields().all(|(_, value)| value.is_empty())
}

/// Whether `source` says nothing except where the Application's source hydrator puts its output.
fn is_hydrated_source(source: Node<'_>, hydrator: Node<'_>) -> bool {
    source.fields().all(|(field, value)| {
        let equals = |path| hydrator.at(path).raw() == value.raw();
        match field.as_ref() {
            "repoURL" => equals("drySource.repoURL") || equals("syncSource.repoURL"),
            "path" => equals("syncSource.path"),
            "targetRevision" => equals("syncSource.targetBranch"),
            _ => value.is_empty(),
        }
    })
}
