//! Visits every object that may have a hand edit. Only metadata is listed, and only suspects are read whole.

use std::collections::BTreeMap;

use futures::StreamExt;

use super::Survey;
use crate::cluster::ApiError;
use crate::cluster::walk::{ClusterWalk, Page};
use crate::git::compare::{self, Drift};
use crate::gitops;
use crate::gitops::ownership::Subject;
use crate::k8s::json::Node;
use crate::k8s::object::{LAST_APPLIED, ObjectRef};

const READS_AT_ONCE: usize = 16;

impl Survey<'_> {
    /// Calls `each` for every object with an edit, in `namespace` or else in all. Returns what could not be read.
    pub(crate) fn walk(
        &mut self,
        namespace: Option<&str>,
        mut each: impl FnMut(Drift) -> anyhow::Result<()>,
    ) -> anyhow::Result<BTreeMap<String, String>> {
        let (runtime, cluster) = (&self.connector.runtime, self.cluster.clone());
        let mut walk = runtime.block_on(ClusterWalk::begin(
            &cluster,
            &self.snapshot.cache.catalog,
            namespace,
        ))?;
        while let Some(page) = runtime.block_on(walk.next())? {
            if let Err(error) = self.visit_page(&page, &mut each)? {
                runtime.block_on(walk.note_gap(&page.api, error))?;
            }
        }
        Ok(walk.gaps)
    }

    /// The inner error is one of reading, after which the walk may go on with the next kind.
    fn visit_page(
        &mut self,
        page: &Page,
        each: &mut impl FnMut(Drift) -> anyhow::Result<()>,
    ) -> anyhow::Result<Result<(), ApiError>> {
        let runtime = &self.connector.runtime;
        let suspects = runtime.block_on(self.suspects(page));
        let answers = runtime.block_on(self.snapshot.answers(&suspects));
        let managed: Vec<_> = answers
            .iter()
            .filter_map(|answer| Some((&answer.subject, compare::manager_of(answer)?)))
            .collect();
        for batch in managed.chunks(READS_AT_ONCE) {
            let reads = futures::stream::iter(batch)
                .map(|(object, _)| self.cluster.get(&page.api, &object.namespace, &object.name));
            let objects: Vec<_> = runtime.block_on(reads.buffered(READS_AT_ONCE).collect());
            for (live, (_, manager)) in objects.into_iter().zip(batch) {
                match live.map(|live| self.find(live.root(), manager)) {
                    Ok(drift) if !drift.edits.is_empty() => each(drift)?,
                    Ok(_) | Err(ApiError::NotFound(_)) => {}
                    Err(error) => return Ok(Err(error)),
                }
            }
        }
        Ok(Ok(()))
    }

    async fn suspects(&mut self, page: &Page) -> Vec<Subject> {
        let mut suspects = Vec::new();
        for (object, metadata) in page.objects() {
            if compare::is_touched(metadata)
                || compare::scaling::may_be_scaled_unseen(&object, metadata)
                || self.finder.trail.has(&object)
                || self.may_lack_a_field(&object, metadata).await
            {
                suspects.push(gitops::subject(object, metadata, &self.loaded.settings));
            }
        }
        suspects
    }

    /// Removing a field leaves no trace in the metadata, but Argo CD then finds the object out of sync.
    async fn may_lack_a_field(&mut self, object: &ObjectRef, metadata: Node<'_>) -> bool {
        let has_manifest =
            self.checkout.is_some() || metadata.get("annotations").get(LAST_APPLIED).is_present();
        let mut listers = self
            .snapshot
            .cache
            .index
            .recorders(object)
            .map(|(manager, _)| &manager.reference);
        let Some(application) =
            listers.find(|manager| has_manifest && manager.is(gitops::APPLICATION))
        else {
            return false;
        };
        let progress = self.finder.progress_of(&self.snapshot, application).await;
        progress.is_some_and(|progress| progress.differs(object))
    }
}
