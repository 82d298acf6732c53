//! What `drift`, `backport` and `revert` share: a cluster as the caller sees it, the audit, and a checkout.

mod objects;
mod walk;

use std::collections::HashMap;
use std::path::Path;

use anstream::eprintln;
use anyhow::Context;

use self::objects::LiveObjects;
use super::checkout::{Checkout, GitSide, Release};
use super::compare::{self, Drift, Rendered};
use super::live_edits::Finder;
use crate::audit::input::RecordSources;
use crate::audit::input::filtered_records::FilteredRecords;
use crate::audit::review::filter::RecordFilter;
use crate::cluster::installation::load_policy;
use crate::cluster::snapshot::Snapshot;
use crate::cluster::{Cluster, Connector};
use crate::gitops;
use crate::k8s::api_resources::split_kind_and_name;
use crate::k8s::json::{Document, Node};
use crate::k8s::object::ObjectRef;
use crate::policy::file::LoadedPolicy;
use crate::text::{credentials, printable};

/// What the user gave to go by, beside the cluster.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub repository: Option<&'a Path>,
    pub policy: Option<&'a Path>,
    /// Sources of audit records. An empty one stands for the installation.
    pub audit: &'a [String],
}

pub(crate) struct Survey<'a> {
    pub connector: &'a Connector,
    pub cluster: Cluster,
    pub loaded: LoadedPolicy,
    pub snapshot: Snapshot,
    pub finder: Finder,
    pub checkout: Option<Checkout>,
    /// Whether a field that the checkout has and the live object lacks counts as removed by hand, even if it may be new in Git.
    pub finds_every_removal: bool,
    /// Each manager that the checkout could not render, with the cause.
    unrendered: HashMap<ObjectRef, String>,
    /// What it renders for the members of each other one.
    renderings: HashMap<ObjectRef, GitSide>,
}

impl<'a> Survey<'a> {
    pub(crate) fn open(inputs: &Inputs<'_>, connector: &'a Connector) -> anyhow::Result<Self> {
        let open = |folder: &Path| {
            Checkout::open(folder).with_context(|| format!("--repo {}", folder.display()))
        };
        let checkout = inputs.repository.map(open).transpose()?;
        let (cluster, loaded, snapshot) = connector.runtime.block_on(async {
            let cluster = connector.connect().await?;
            let loaded = load_policy(inputs.policy, Some(&cluster))
                .await?
                .unwrap_or_default();
            let namespace = connector.namespace_in(&cluster);
            let snapshot = Snapshot::take_and_warn(
                cluster.clone(),
                cluster.discover().await?,
                &loaded,
                namespace,
            )
            .await?;
            anyhow::Ok((cluster, loaded, snapshot))
        })?;
        let finder = Finder::new(cluster.clone());
        let mut survey = Self {
            connector,
            cluster,
            loaded,
            snapshot,
            finder,
            checkout,
            finds_every_removal: false,
            unrendered: HashMap::new(),
            renderings: HashMap::new(),
        };
        if !inputs.audit.is_empty() {
            survey.read_audit(inputs.audit)?;
        }
        Ok(survey)
    }

    /// Without a source, it reads the installation.
    pub(crate) fn read_audit(&mut self, sources: &[String]) -> anyhow::Result<()> {
        let named = sources
            .iter()
            .filter(|source| !source.is_empty())
            .cloned()
            .collect();
        FilteredRecords::new(RecordFilter::default(), None)
            .read(
                &RecordSources {
                    sources: named,
                    installation: None,
                },
                self.connector,
                |record| self.finder.trail.add(record),
            )
            .context("--audit")
    }

    pub(crate) fn namespace(&self) -> &str {
        self.connector.namespace_in(&self.cluster)
    }

    pub(crate) fn resolve(&self, kind_and_name: &str) -> anyhow::Result<ObjectRef> {
        let (kind, name) = split_kind_and_name(kind_and_name)?;
        Ok(self
            .snapshot
            .cache
            .catalog
            .object_named(kind, name, self.namespace())?)
    }

    pub(crate) fn fetch(&self, object: &ObjectRef) -> anyhow::Result<Document<'static>> {
        self.connector
            .runtime
            .block_on(self.finder.fetch(&self.snapshot, object))
    }

    pub(crate) fn manager_of(&mut self, live: Node<'_>) -> anyhow::Result<ObjectRef> {
        let object = ObjectRef::of(live);
        let subject = gitops::subject(object.clone(), live.get("metadata"), &self.loaded.settings);
        let answer = self
            .connector
            .runtime
            .block_on(self.snapshot.answer(subject));
        compare::manager_of(&answer).cloned().with_context(|| match &answer.via {
            Some(owner) => format!("{object} is not in Git itself; it belongs to {}", owner.object),
            None => format!("neither Argo CD nor Flux is known to manage {object}; `handsoff why` shows the evidence"),
        })
    }

    /// The edits of one object, which must be managed.
    pub(crate) fn inspect(&mut self, object: &ObjectRef) -> anyhow::Result<Drift> {
        let live = self.fetch(object)?;
        let manager = self.manager_of(live.root())?;
        Ok(self.find(live.root(), &manager))
    }

    pub(crate) fn find(&mut self, live: Node<'_>, manager: &ObjectRef) -> Drift {
        let rendered = self.rendered(&ObjectRef::of(live), manager);
        let found = self.finder.find(
            &self.snapshot,
            &self.loaded,
            live,
            manager,
            rendered.as_ref(),
        );
        self.connector.runtime.block_on(found)
    }

    pub(crate) fn rendered(&mut self, object: &ObjectRef, manager: &ObjectRef) -> Option<Rendered> {
        let checkout = self.checkout.as_ref()?;
        if !self.renderings.contains_key(manager) && !self.unrendered.contains_key(manager) {
            let objects = self.objects();
            let result = Release::open(checkout, &objects, manager).map(Release::into_git_side);
            match result {
                Ok(side) => drop(self.renderings.insert(manager.clone(), side)),
                Err(error) => drop(
                    self.unrendered
                        .insert(manager.clone(), format!("{error:#}")),
                ),
            }
        }
        let mut rendered = self.renderings.get(manager)?.rendered(object)?;
        rendered.is_applied |= self.finds_every_removal;
        Some(rendered)
    }

    pub(crate) fn objects(&self) -> LiveObjects<'_> {
        LiveObjects {
            runtime: &self.connector.runtime,
            cluster: &self.cluster,
            snapshot: &self.snapshot,
            finder: &self.finder,
            helm_flags: std::cell::OnceCell::new(),
        }
    }

    pub(crate) fn is_rendered(&self, manager: &ObjectRef) -> bool {
        self.renderings.contains_key(manager)
    }

    /// A checkout that renders none of the managers in question is the wrong one. Of several, some may be elsewhere.
    pub(crate) fn check_checkout(&self) -> anyhow::Result<()> {
        let mut causes: Vec<_> = self
            .unrendered
            .iter()
            .map(|(manager, cause)| format!("--repo cannot render {manager}: {cause}"))
            .collect();
        causes.sort();
        anyhow::ensure!(
            causes.is_empty() || !self.renderings.is_empty(),
            "{}",
            causes.join("\n")
        );
        for cause in causes {
            eprintln!("warning: {}", printable(&credentials::hide(&cause)));
        }
        Ok(())
    }
}
