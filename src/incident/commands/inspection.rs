//! What can be read about an unlock's object and its managers. It only serves to inform the user, so a read that fails
//! or is slow must not hold up an unlock during an incident.

use std::path::Path;
use std::time::Duration;

use anstream::eprintln;
use anyhow::{Context, bail};
use tokio::time::timeout;

use super::target::UnlockTarget;
use crate::cluster::ApiError;
use crate::cluster::installation::load_policy;
use crate::cluster::snapshot::Snapshot;
use crate::decision::Outlook;
use crate::gitops;
use crate::k8s::json::{Document, Node};
use crate::k8s::object::ObjectRef;
use crate::policy::file::LoadedPolicy;
use crate::text::printable;

/// For each of the two reads that may come before the unlock is created.
const GLANCE_TIMEOUT: Duration = Duration::from_secs(2);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Inspection<'a> {
    pub target: &'a UnlockTarget,
    policy: Option<&'a Path>,
    document: Option<Document<'static>>,
    known: Option<(LoadedPolicy, Snapshot)>,
}

impl<'a> Inspection<'a> {
    /// Reads the object alone, and catches a misspelt name. A missing object is an error only if it is soon certain
    /// that no manager lists it, because the user may need the unlock to create it again.
    pub(crate) async fn glance(
        target: &'a UnlockTarget,
        policy: Option<&'a Path>,
    ) -> anyhow::Result<Self> {
        load_policy(policy, None).await?;
        let object = &target.object;
        let api = target.catalog.find(&object.group, &object.kind);
        let api = api.with_context(|| format!("the server has no kind {}", object.kind))?;
        let mut inspection = Self {
            target,
            policy,
            document: None,
            known: None,
        };
        let warning = match timeout(
            GLANCE_TIMEOUT,
            target.cluster.get(api, &object.namespace, &object.name),
        )
        .await
        {
            Ok(Ok(document)) => {
                return Ok(Self {
                    document: Some(document),
                    ..inspection
                });
            }
            Ok(Err(ApiError::NotFound(_))) if inspection.is_certainly_unlisted().await => {
                bail!("{object} not found")
            }
            Ok(Err(ApiError::NotFound(_))) => "does not exist now",
            Ok(Err(_)) | Err(_) => "could not be read, so check its spelling",
        };
        eprintln!("warning: {} {warning}", printable(&object.to_string()));
        Ok(inspection)
    }

    pub(crate) fn object(&self) -> Option<Node<'_>> {
        self.document.as_ref().map(Document::root)
    }

    async fn is_certainly_unlisted(&mut self) -> bool {
        let object = &self.target.object;
        self.read_managers(GLANCE_TIMEOUT)
            .await
            .is_some_and(|(_, snapshot)| {
                let index = &snapshot.cache.index;
                index.recorders(object).next().is_none() && index.gaps().next().is_none()
            })
    }

    async fn read_managers(&mut self, limit: Duration) -> Option<&mut (LoadedPolicy, Snapshot)> {
        let UnlockTarget {
            cluster,
            catalog,
            object,
            ..
        } = self.target;
        let read = async {
            let loaded = load_policy(self.policy, Some(cluster))
                .await
                .ok()?
                .unwrap_or_default();
            let snapshot =
                Snapshot::take(cluster.clone(), catalog.clone(), &loaded, &object.namespace)
                    .await
                    .ok()?;
            Some((loaded, snapshot))
        };
        if self.known.is_none() {
            self.known = timeout(limit, read).await.ok().flatten();
        }
        self.known.as_mut()
    }

    /// The object's manager, and all that is known of the cluster.
    pub(super) async fn manager(&mut self) -> Option<(ObjectRef, &LoadedPolicy, &Snapshot)> {
        self.read_managers(SNAPSHOT_TIMEOUT).await;
        let (loaded, snapshot) = self.known.as_mut()?;
        let object = self.target.object.clone();
        let metadata = self
            .document
            .as_ref()
            .map_or(Node::ABSENT, |document| document.root().get("metadata"));
        let answer = snapshot
            .answer(gitops::subject(object.clone(), metadata, &loaded.settings))
            .await;
        Some((
            if self.target.covers_members() {
                object
            } else {
                answer.lead?
            },
            loaded,
            snapshot,
        ))
    }

    /// What the manager will do to a hand edit, if that is known.
    pub(crate) async fn outlook(&mut self) -> Option<Outlook> {
        let (manager, loaded, snapshot) = self.manager().await?;
        snapshot
            .evaluate(loaded, |evaluator| evaluator.outlook(&manager))
            .await
    }
}
