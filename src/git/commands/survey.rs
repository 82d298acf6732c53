//! What `drift`, `backport` and `revert` share: a cluster as the caller sees it, the audit, and the repositories.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use indicatif::ProgressDrawTarget;
use serde_json::Value;

use super::coverage::SurveyCoverage;
use crate::audit::input::RecordSources;
use crate::audit::input::filtered_records::FilteredRecords;
use crate::audit::review::filter::RecordFilter;
use crate::cluster::helm_records::RecordError;
use crate::cluster::installation::load_policy;
use crate::cluster::snapshot::Snapshot;
use crate::cluster::{ApiError, Connector};
use crate::git::checkout::{Checkout, scratch};
use crate::git::cluster_reader::ClusterReader;
use crate::git::compare::audit_history::AuditHistory;
use crate::git::compare::{self, Drift, HandEdit, Version, Versions, scaling};
use crate::git::release::{Context, Release, Repositories, Unrendered};
use crate::git::render::Renderer;
use crate::gitops::argo::ui_events::API_SERVER;
use crate::gitops::ownership::Answer;
use crate::gitops::{self, paths};
use crate::k8s::api_resources::{ApiKind, split_kind_and_name};
use crate::k8s::json::Document;
use crate::k8s::manifest::reference;
use crate::k8s::object::ObjectRef;

/// What the user gave to go by, beside the cluster.
#[derive(Clone, Copy, Default)]
pub(crate) struct Inputs<'a> {
    pub repository: Option<&'a Path>,
    pub may_fetch: bool,
    /// The commit to take as the head of the checkout and of its branch.
    pub commit: Option<&'a str>,
    /// The folder of a manager that cannot be read.
    pub path: Option<&'a str>,
    /// The values file of a plain Helm release.
    pub values: Option<&'a str>,
    pub skips_plain_helm: bool,
    /// Whether it runs again and again with few rights, and so tries no write and no member of a kind that it may not list.
    pub is_unattended: bool,
    pub policy: Option<&'a Path>,
    /// Sources of audit records. An empty one stands for the installation.
    pub audit: &'a [String],
}

pub(crate) struct Survey<'a> {
    connector: &'a Connector,
    pub reader: ClusterReader,
    renderer: Renderer,
    pub repositories: Repositories,
    pub history: AuditHistory,
    pub coverage: SurveyCoverage,
    /// One existing member of each manager whose list cannot be read.
    pub(super) samples: HashMap<ObjectRef, ObjectRef>,
    pub(super) skips_plain_helm: bool,
    pub(super) is_unattended: bool,
    /// The Applications that the last walk has found with parameters on top of Git.
    pub(super) overridden: Vec<Drift>,
}

impl<'a> Survey<'a> {
    pub(crate) fn open(inputs: &Inputs<'_>, connector: &'a Connector) -> anyhow::Result<Self> {
        let open = |folder: &Path| {
            Checkout::open(folder)
                .map(|checkout| checkout.fixed_at(inputs.commit))
                .with_context(|| format!("--repo {}", folder.display()))
        };
        let inside = |flag: &str, path: Option<&str>| {
            path.map(|path| {
                paths::join("", path).with_context(|| format!("{flag} leads out of the repository"))
            })
            .transpose()
        };
        let repositories = Repositories::new(
            inputs.repository.map(open).transpose()?,
            inputs.may_fetch,
            inside("--path", inputs.path)?,
            inside("--values", inputs.values)?,
        );
        let runtime = &connector.runtime;
        if repositories.are_given() {
            scratch::remove_on_interrupt(runtime)?;
        }
        let reader = runtime.block_on(async {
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
            anyhow::Ok(ClusterReader::new(
                runtime.clone(),
                cluster,
                loaded,
                snapshot,
            ))
        })?;
        let renderer = Renderer::new(
            reader.cluster.clone(),
            runtime.clone(),
            Arc::clone(&reader.cache().catalog),
        );
        let mut survey = Self {
            connector,
            reader,
            renderer,
            repositories,
            history: AuditHistory::default(),
            coverage: SurveyCoverage::default(),
            samples: HashMap::new(),
            skips_plain_helm: inputs.skips_plain_helm,
            is_unattended: inputs.is_unattended,
            overridden: Vec::new(),
        };
        if !inputs.audit.is_empty() {
            survey.read_audit(inputs.audit)?;
        }
        Ok(survey)
    }

    /// Without a source, it reads the installation.
    pub(crate) fn read_audit(&mut self, sources: &[String]) -> anyhow::Result<()> {
        let sources = RecordSources {
            sources: sources
                .iter()
                .filter(|source| !source.is_empty())
                .cloned()
                .collect(),
            installation: None,
        };
        FilteredRecords::new(RecordFilter::default(), None)
            .read(&sources, self.connector, |record| self.history.add(record))
            .context("--audit")
    }

    pub(super) fn context(&self) -> Context<'_> {
        Context {
            reader: &self.reader,
            renderer: &self.renderer,
            repositories: &self.repositories,
        }
    }

    /// Shows a count of the renderings on a terminal while `work` runs.
    pub(crate) fn with_progress<T>(&self, work: impl FnOnce() -> T) -> T {
        let progress = &self.renderer.progress;
        progress.set_draw_target(ProgressDrawTarget::stderr());
        let result = work();
        progress.finish_and_clear();
        progress.set_draw_target(ProgressDrawTarget::hidden());
        result
    }

    pub(crate) fn renderings(&self) -> u64 {
        self.renderer.progress.position()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.connector.namespace_in(&self.reader.cluster)
    }

    pub(crate) fn resolve(&self, kind_and_name: &str) -> anyhow::Result<ObjectRef> {
        let (kind, name) = split_kind_and_name(kind_and_name)?;
        Ok(self
            .reader
            .cache()
            .catalog
            .object_named(kind, name, self.namespace())?)
    }

    pub(super) fn manager_in<'e>(&self, answer: &'e Answer) -> Option<&'e ObjectRef> {
        if self.skips_plain_helm {
            compare::manager_of(answer)
        } else {
            compare::manager_or_release_of(answer)
        }
    }

    pub(crate) fn manager_of(&mut self, live: &Value) -> anyhow::Result<ObjectRef> {
        let ClusterReader {
            runtime,
            loaded,
            snapshot,
            ..
        } = &mut self.reader;
        let object = reference(live);
        let subject = gitops::subject(
            object.clone(),
            Document::from_value(&live["metadata"]).root(),
            &loaded.settings,
        );
        let answer = runtime.block_on(snapshot.answer(subject));
        self.manager_in(&answer).cloned().with_context(|| match &answer.via {
            Some(owner) => format!("{object} is not in Git itself; it belongs to {}", owner.object),
            None => format!("neither Argo CD nor Flux is known to manage {object}; `handsoff why` shows the evidence"),
        })
    }

    /// The edits of one object, which must be a member or a manager.
    pub(crate) fn inspect(&mut self, object: &ObjectRef) -> anyhow::Result<Drift> {
        let live = self.reader.get(object)?;
        let manager = match (&live, self.reader.cache().parent_of(object)) {
            (Some(live), _) => match (self.manager_of(live), gitops::kind_of(object)) {
                (Err(_), Some(_)) => return Ok(Drift::without_edits(object, object, live.clone())),
                // One that was deleted and created again has lost the marks that lead to its manager.
                (Err(error), None) => return self.find_by_its_siblings(object)?.ok_or(error),
                (Ok(manager), _) => manager,
            },
            (None, Some(lister)) => lister.clone(),
            (None, None) => {
                return self
                    .find_by_its_siblings(object)?
                    .with_context(|| format!("{object} not found"));
            }
        };
        let release = self.open_release(&manager, live.as_ref());
        Ok(self.compare(&release, object, live))
    }

    /// Where the manager's list cannot be read, only its other members lead to it.
    fn find_by_its_siblings(&mut self, object: &ObjectRef) -> anyhow::Result<Option<Drift>> {
        let mut found = None;
        let may_be_unlisted =
            !self.skips_plain_helm || self.reader.cache().index.gaps().next().is_some();
        if !object.namespace.is_empty() && may_be_unlisted {
            let coverage = std::mem::take(&mut self.coverage);
            self.walk(Some(&object.namespace), |drift| {
                found = found
                    .take()
                    .or(Some(drift).filter(|drift| drift.object == *object));
                Ok(())
            })?;
            self.coverage = coverage;
        }
        Ok(found)
    }

    pub(super) fn sample_of(&self, manager: &ObjectRef) -> Option<Value> {
        self.reader.get(self.samples.get(manager)?).ok()?
    }

    /// What the manager would apply next of an object that need not be its member yet.
    pub(crate) fn next_of(&self, manager: &ObjectRef, object: &ObjectRef) -> Version {
        Release::open(self.context(), manager, self.sample_of(manager).as_ref())
            .next_of(self.context(), object)
    }

    pub(super) fn open_release(&mut self, manager: &ObjectRef, member: Option<&Value>) -> Release {
        self.renderer.forget_members();
        let release = Release::open(self.context(), manager, member);
        self.samples.extend(
            member
                .filter(|_| !release.is_readable)
                .map(|member| (manager.clone(), reference(member))),
        );
        self.coverage
            .without_record
            .extend(release.lacks_its_record().then(|| manager.clone()));
        if let Some(error @ RecordError::Passing(_)) = release.record_error() {
            self.coverage.add_error(format!("{manager}: {error}"));
        }
        match &release.git {
            Some(Err(unrendered)) => self.coverage.add_unrendered(manager, unrendered),
            Some(Ok(git)) => {
                self.coverage.has_rendered_any = true;
                if let Some(obstacle) = git.next_obstacle() {
                    self.coverage.add_warning(format!(
                        "what {manager} would apply next is not known: {obstacle}"
                    ));
                }
            }
            None => {}
        }
        release
    }

    pub(super) fn compare(
        &mut self,
        release: &Release,
        object: &ObjectRef,
        live: Option<Value>,
    ) -> Drift {
        let (reader, manager) = (&self.reader, &release.manager);
        if release.disowns(object, live.is_some()) {
            return Drift::without_edits(object, manager, live.unwrap_or_default());
        }
        let member = release.versions(self.context(), object, live);
        let may_be_autoscaled = scaling::is_scaled_unseen(object, &member.live)
            || member.applied.value().is_some_and(|applied| {
                applied["spec"]["replicas"] != member.live["spec"]["replicas"]
            });
        let versions = Versions {
            object,
            manager,
            live: &member.live,
            applied: &member.applied,
            next: &member.next,
            may_hold_secrets: member.may_hold_secrets,
            sync_status: release.sync_status.as_ref(),
            is_next_compared: matches!(&release.git, Some(Ok(git)) if git.is_next_compared),
            history: &self.history,
            is_autoscaled: may_be_autoscaled && reader.is_autoscaled(object) == Some(true),
            helm_method: release.helm_method,
        };
        let mut drift = if member.live.is_null() {
            compare::deletion(&versions, reader.cache())
        } else {
            let trial = versions
                .trial(&reader.loaded.policy, &reader.loaded.settings)
                .filter(|_| !self.is_unattended);
            let stored = trial.and_then(|trial| reader.update(&member.live, &trial, true).ok());
            reader.evaluate(|evaluator| versions.compare(evaluator, stored.as_ref()))
        };
        if release.is_vouched_for(reader.cache(), object) {
            drift.unseen = None;
        }

        let is_confirmed = release
            .sync_status
            .as_ref()
            .is_some_and(|status| status.differing.contains(object));
        if self.is_unattended && !is_confirmed {
            drift.doubt_removals();
        }
        if let Some(cause) = member.failure {
            self.coverage
                .add_unrendered(manager, &Unrendered::Failed(cause));
        }
        self.coverage.add_drift(&drift);
        self.add_argo_users(&mut drift);
        drift
    }

    /// Where the audit does not tell, Argo CD's Events may, for as long as they last.
    pub(super) fn add_argo_users(&self, drift: &mut Drift) {
        let is_unnamed = |edit: &&mut HandEdit| {
            edit.tool.as_deref() == Some(API_SERVER) && edit.argo_user.is_none()
        };
        let mut by_time = HashMap::new();
        for edit in drift.edits.iter_mut().filter(is_unnamed) {
            let ask = |time| {
                self.reader.runtime.block_on(self.reader.cluster.argo_user(
                    &drift.object,
                    Some(&drift.manager),
                    time,
                ))
            };
            edit.argo_user = edit
                .since
                .and_then(|time| by_time.entry(time).or_insert_with(|| ask(time)).clone());
        }
    }

    /// Whether an edit of this object may still stand, although the last walk has not found it.
    pub(crate) fn may_have_missed(&self, object: &ObjectRef, manager: &ObjectRef) -> bool {
        let cache = self.reader.cache();
        self.is_unlisted(object)
            || self.coverage.unread.contains(object)
            || cache
                .index
                .gaps()
                .any(|gap| gap.kind == manager.kind && gap.hub == manager.hub)
    }

    /// Whether the object's kind could not be listed.
    pub(super) fn is_unlisted(&self, object: &ObjectRef) -> bool {
        let api = self
            .reader
            .cache()
            .catalog
            .find(&object.group, &object.kind);
        self.coverage
            .gaps
            .contains_key(&api.map_or(object.group.clone(), ApiKind::resource_name))
    }

    /// The row for the object's own suspension, unless its edits include that.
    pub(crate) fn suspension_beside(&self, drift: &Drift) -> Option<Drift> {
        self.suspension(&drift.object)
            .ok()?
            .filter(|row| !drift.overlaps(row))
    }

    /// The row for a manager that a person has suspended.
    pub(crate) fn suspension(&self, manager: &ObjectRef) -> Result<Option<Drift>, ApiError> {
        let cache = self.reader.cache();
        let is_suspect = cache
            .index
            .get(manager)
            .is_some_and(|known| known.may_be_suspended_by_hand() && !cache.is_held(known));
        let Some(live) = is_suspect
            .then(|| self.reader.get(manager))
            .transpose()?
            .flatten()
        else {
            return Ok(None);
        };
        let unknown = Version::Unknown(String::new());
        Ok(compare::suspension(&Versions {
            object: manager,
            manager: cache.parent_of(manager).unwrap_or(manager),
            live: &live,
            applied: &unknown,
            next: &unknown,
            may_hold_secrets: false,
            sync_status: None,
            is_next_compared: false,
            history: &self.history,
            is_autoscaled: false,
            helm_method: None,
        }))
    }
}
