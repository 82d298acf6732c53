//! Who manages one object, and what an edit of it would get.

mod text;

use anyhow::{Context, bail};
use serde::Serialize;
use serde_json::json;

use super::dump::dump_evaluator;
use crate::cluster::snapshot::Snapshot;
use crate::cluster::{ApiError, Cluster, Patch};
use crate::decision::WhatIf;
use crate::decision::message::action_in;
use crate::git::commands::open_edits::OpenEdits;
use crate::git::compare;
use crate::gitops;
use crate::gitops::cache::dump::Dump;
use crate::gitops::cache::{Cache, Found, Lookups};
use crate::gitops::ownership::{Answer, Viewer};
use crate::k8s::admission::User;
use crate::k8s::api_resources::Catalog;
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;
use crate::policy::Verdict;
use crate::policy::file::LoadedPolicy;

#[derive(Serialize)]
pub(crate) struct Explanation {
    #[serde(flatten)]
    answer: Answer,
    /// The manager of the object's lead manager, then the manager of that one, and so on.
    above: Vec<ObjectRef>,
    edit: WhatIf,
    /// The fields that have a hand edit which may be open.
    #[serde(rename = "openEdits", skip_serializing_if = "Vec::is_empty")]
    open_edits: Vec<String>,
    /// The evidence as a tree, for people.
    #[serde(skip)]
    tree: String,
}

impl Explanation {
    fn new(answer: Answer, mut edit: WhatIf, cache: &Cache, is_policy_known: bool) -> Self {
        let above = match &answer.lead {
            Some(lead) => cache.managers_above(lead),
            None => Vec::new(),
        };
        // The default policy's mode may not be the cluster's, so showing it would mislead.
        if !is_policy_known {
            edit.mode = None;
            edit.action = None;
        }
        if let Some(action) = edit.answered {
            edit.action = Some(action);
            if action > edit.verdict {
                (edit.verdict, edit.reason) = (action, None);
            }
        }
        Self {
            tree: text::tree(&answer, &edit, cache).draw(),
            answer,
            above,
            edit,
            open_edits: Vec::new(),
        }
    }

    pub(crate) async fn in_cluster(
        cluster: Cluster,
        catalog: Catalog,
        policy: Option<LoadedPolicy>,
        object: &ObjectRef,
    ) -> anyhow::Result<Self> {
        let is_policy_known = policy.is_some();
        let loaded = policy.unwrap_or_default();
        let document = metadata_of(&cluster, &catalog, object).await?;
        let metadata = document.root().get("metadata");
        let user = cluster.who_am_i().await.unwrap_or_default();
        let mut snapshot =
            Snapshot::take_and_warn(cluster.clone(), catalog, &loaded, &object.namespace).await?;
        let subject = gitops::subject(object.clone(), metadata, &loaded.settings);
        let answer = snapshot.answer(subject).await;
        let mut edit = snapshot
            .evaluate(&loaded, |evaluator| {
                evaluator.what_if(object, metadata, &user)
            })
            .await;
        if !is_policy_known || answer.narrowed || !answer.direct.gaps.is_empty() {
            edit.answered = ask_the_webhook(&cluster, &snapshot.cache.catalog, object).await;
        }
        let mut explanation = Self::new(answer, edit, &snapshot.cache, is_policy_known);
        if let Some(manager) = compare::manager_or_release_of(&explanation.answer) {
            explanation.open_edits = OpenEdits::new(cluster)
                .open_fields(&snapshot, &loaded, object, manager)
                .await
                .unwrap_or_default();
        }
        Ok(explanation)
    }

    pub(crate) fn in_dump(
        dump: &Dump,
        policy: Option<LoadedPolicy>,
        object: &ObjectRef,
    ) -> anyhow::Result<Self> {
        let is_policy_known = policy.is_some();
        let loaded = policy.unwrap_or_default();
        let Found::Object(document) = dump.object(object, "") else {
            bail!("{object} not found in the dump")
        };
        let metadata = document.root().get("metadata");
        let subject = gitops::subject(object.clone(), metadata, &loaded.settings);
        let answer = dump
            .cache
            .answer(&subject, &loaded.settings, dump, Viewer::Unrestricted);
        let edit = dump_evaluator(dump, &loaded).what_if(object, metadata, &User::default());
        Ok(Self::new(answer, edit, &dump.cache, is_policy_known))
    }

    pub(crate) fn text(&self) -> String {
        self.tree.clone() + &compare::text::mention(&self.answer.subject, &self.open_edits)
    }
}

/// The webhook knows the managers and the policy that the caller may not read. Silence proves nothing, since it may be away.
async fn ask_the_webhook(
    cluster: &Cluster,
    catalog: &Catalog,
    object: &ObjectRef,
) -> Option<Verdict> {
    let api = catalog.find(&object.group, &object.kind)?;
    let patch = Patch::Merge(json!({"metadata": {"annotations": {"dry-run": "handsoff why"}}}));
    match cluster
        .dry_run_patch(api, &object.namespace, &object.name, &patch)
        .await
    {
        Ok(warnings) => action_in(&warnings),
        Err(error) => error
            .to_string()
            .contains("guard.handsoff.dev\" denied")
            .then_some(Verdict::Deny),
    }
}

async fn metadata_of(
    cluster: &Cluster,
    catalog: &Catalog,
    object: &ObjectRef,
) -> anyhow::Result<Document<'static>> {
    let api = catalog
        .find(&object.group, &object.kind)
        .with_context(|| format!("the server has no kind {}", object.kind))?;
    match cluster
        .get_metadata(api, &object.namespace, &object.name)
        .await
    {
        Err(ApiError::NotFound(_)) => bail!("{object} not found"),
        result => Ok(result?),
    }
}
