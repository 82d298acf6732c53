//! One manager, and the applied and next versions of its members.

mod definer;
mod definitions;
mod git_side;
mod guess;
pub(super) mod placing;
mod plain_helm;
mod readers;
mod repositories;
mod target;

use std::rc::Rc;

use serde_json::Value;

pub(super) use self::git_side::GitSide;
pub(crate) use self::readers::Readers;
pub(super) use self::repositories::{Context, Repositories, Unrendered};
pub(super) use self::target::Target;
use super::compare::check::RenderingCheck;
use super::compare::{self, Version};
use super::rendering::Rendering;
use crate::cluster::helm_records::RecordError;
use crate::fields::declared::Declared;
use crate::fields::field::Field;
use crate::gitops::argo::status::SyncStatus;
use crate::gitops::cache::Cache;
use crate::gitops::flux::source_settings::{has_secret_inputs, release_storage};
use crate::gitops::source_settings::{Origin, Related, Surroundings};
use crate::gitops::{self, APPLICATION, HELM_RELEASE, helm};
use crate::k8s::json::Document;
use crate::k8s::manifest::{as_stored, reference, text_of};
use crate::k8s::object::{CRD, ObjectRef};

pub(super) struct Release {
    pub manager: ObjectRef,
    pub sync_status: Option<SyncStatus>,
    pub is_readable: bool,
    /// Whether values may come from a Secret, as far as the manager can be read.
    has_secret_inputs: bool,
    /// What Helm's record has, and whether all of it was applied. It is `None` for other managers.
    record: Option<Result<(Rendering, bool), RecordError>>,
    /// For a plain Helm release, what an upgrade that has failed or is under way would apply.
    attempt: Option<Rendering>,
    /// For a plain Helm release whose record could be read.
    pub helm_method: Option<helm::ApplyMethod>,
    /// `None` if no repository was given.
    pub git: Option<Result<GitSide, Unrendered>>,
}

pub(super) struct MemberVersions {
    /// In the API version of its manifest. It is null for a member that does not exist.
    pub live: Value,
    pub applied: Version,
    pub next: Version,
    pub may_hold_secrets: bool,
    /// Why the repository's rendering of it cannot be believed.
    pub failure: Option<String>,
}

impl Release {
    /// `member` is any live object of the manager's. It tells about a manager that cannot be read.
    pub(super) fn open(context: Context<'_>, manager: &ObjectRef, member: Option<&Value>) -> Self {
        if manager.is(helm::RELEASE) {
            return Self::open_plain(context, manager);
        }
        let reader = context.reader;
        let live = match reader.related(manager) {
            Related::Found(live) => Some(live),
            Related::Missing | Related::Unreadable => None,
        };
        let read_record = || {
            let claimed = member.and_then(|member| {
                helm::release_of(Document::from_value(&member["metadata"]).root())
            });
            let (namespace, name) = live
                .as_ref()
                .map(release_storage)
                .or(claimed)
                .ok_or_else(|| RecordError::Lasting("its release is not known".into()))?;
            // Flux keeps the record beside the HelmRelease, unless that says otherwise.
            let record = reader
                .release_records(&namespace, &name)
                .or_else(|cause| match live {
                    None => reader.release_records(&manager.namespace, &name),
                    Some(_) => Err(cause),
                })?
                .latest;
            Ok((
                Rendering::new(record.objects, &record.namespace, &reader.cache().catalog),
                record.is_deployed,
            ))
        };
        let mut release = Self {
            manager: manager.clone(),
            sync_status: live
                .as_ref()
                .filter(|_| manager.is(APPLICATION))
                .map(SyncStatus::read),
            is_readable: live.is_some(),
            has_secret_inputs: live
                .as_ref()
                .map_or(!manager.is(APPLICATION), has_secret_inputs),
            record: manager.is(HELM_RELEASE).then(read_record),
            attempt: None,
            helm_method: None,
            git: None,
        };
        if context.repositories.are_given() {
            release.git = Some(match live {
                Some(live) => GitSide::of_live(context, &release, &live),
                None => guess::git_side(context, &release, member),
            });
        }
        release
    }

    /// The repository that the manager reads, or else the one that defines it.
    pub(super) fn origin(&self) -> Option<Origin> {
        let git = self.git.as_ref()?.as_ref().ok()?;
        git.origin
            .clone()
            .or_else(|| Some(git.definer.as_ref()?.manager.as_ref()?.1.clone()))
    }

    /// Whether Argo CD itself compares the members with Git, and so would notice a removed field.
    pub(super) fn is_comparing(&self, cache: &Cache) -> bool {
        let is_running = cache
            .index
            .get(&self.manager)
            .is_some_and(|manager| !manager.profile.paused);
        is_running
            && self
                .sync_status
                .as_ref()
                .is_some_and(|status| status.compared_at.is_some())
    }

    pub(super) fn is_vouched_for(&self, cache: &Cache, object: &ObjectRef) -> bool {
        self.is_comparing(cache)
            && self
                .sync_status
                .as_ref()
                .is_some_and(|status| !status.differing.contains(object))
    }

    pub(super) fn record_error(&self) -> Option<&RecordError> {
        self.record.as_ref()?.as_ref().err()
    }

    /// Whether Helm may have a record that would show more, as opposed to having none.
    pub(super) fn lacks_its_record(&self) -> bool {
        match &self.record {
            Some(Err(error)) => *error != RecordError::Absent,
            Some(Ok((_, is_deployed))) => !is_deployed && self.manager.is(HELM_RELEASE),
            None => false,
        }
    }

    fn deployed_record(&self) -> Option<&Rendering> {
        self.record
            .as_ref()?
            .as_ref()
            .ok()
            .filter(|(_, is_deployed)| *is_deployed)
            .map(|(record, _)| record)
    }

    /// The members that the record and the rendering show, whether or not the manager's list can be read. Returns `None` if
    /// neither is known.
    pub(super) fn applied_members(&self, context: Context<'_>) -> Option<Vec<ObjectRef>> {
        let rendered = || self.git.as_ref()?.as_ref().ok()?.applied_in_full(context);
        let members = |rendering: &Rendering| rendering.manifests().map(reference).collect();
        self.deployed_record()
            .map(members)
            .or_else(|| rendered().map(|rendering| members(&rendering)))
    }

    /// The manifest as the cluster has recorded it.
    fn recorded(&self, context: Context<'_>, object: &ObjectRef, live: &Value) -> Option<Value> {
        let field_manager = gitops::field_manager_of(&self.manager);
        let tools = &context.reader.loaded.policy.actors.tools;
        let annotated = || {
            Declared::of_manager(
                Document::from_value(&live["metadata"]).root(),
                &[field_manager],
                tools,
            )
            .map(as_stored)
        };
        match &self.record {
            Some(_) => self
                .applied_after_an_attempt(context, object, live)
                .or_else(|| self.deployed_record()?.as_applied(object).cloned()),
            None => annotated(),
        }
    }

    /// Fails with the first field in which the rendering is not what the cluster shows that the manager applied.
    fn check(
        &self,
        context: Context<'_>,
        rendering: &Rendering,
        live: &Value,
        recorded: Option<&Value>,
    ) -> Result<(), String> {
        let (reader, object) = (context.reader, reference(live));
        let rendered = rendering
            .as_applied(&object)
            .ok_or_else(|| format!("it does not yield {object}"))?;
        if recorded.is_none() && text_of(&rendered["metadata"]["name"]) != object.name {
            return Err(format!(
                "it yields {object} with other content, and so under another name"
            ));
        }
        let live = &reader.in_version_of(live.clone(), rendered);
        let check = RenderingCheck {
            rendered,
            live,
            manager: &self.manager,
            settings: &reader.loaded.settings,
        };
        let mut fields = recorded.map_or_else(
            || check.against_ownership(),
            |record| check.against_record(record),
        );
        let as_rendered = |fields: &[Field], shown: &Value| {
            let mut object = shown.clone();
            for field in fields {
                field.copy(rendered, &mut object);
            }
            object
        };
        // A mutating webhook may have changed the manager's write. It then does the same to a dry run.
        if recorded.is_none()
            && !fields.is_empty()
            && let Ok(stored) = reader.update(live, &as_rendered(&fields, live), true)
        {
            fields.retain(|field| {
                field.get(rendered).is_none() || field.get(&stored) != field.get(live)
            });
        }
        if fields.is_empty() {
            return Ok(());
        }
        let mut shown = recorded.unwrap_or(live).clone();
        shown["metadata"] = if recorded.is_some()
            && !fields
                .iter()
                .any(|field| field.names().next() == Some("metadata"))
        {
            live
        } else {
            &shown
        }["metadata"]
            .clone();
        let first = reader.evaluate(|evaluator| {
            let mut labels = Vec::new();
            compare::each_edit(
                evaluator,
                &object,
                [&as_rendered(&fields, &shown), &shown],
                |_, label, _| labels.push(label),
            );
            labels.into_iter().next()
        });
        first.map_or(Ok(()), |label| {
            Err(format!(
                "it yields another {label} of {object} than the manager has applied"
            ))
        })
    }

    /// Whether a rendering has each object of Helm's record as that has it.
    fn agrees_with(&self, context: Context<'_>, rendering: &Rendering, record: &Rendering) -> bool {
        record.manifests().all(|recorded| {
            let settings = &context.reader.loaded.settings;
            let check = |rendered| {
                RenderingCheck {
                    rendered,
                    live: recorded,
                    manager: &self.manager,
                    settings,
                }
                .against_record(recorded)
            };
            rendering
                .as_applied(&reference(recorded))
                .is_some_and(|rendered| check(rendered).is_empty())
        })
    }

    pub(super) fn unknown_cause(&self) -> String {
        let is_plain = self.manager.is(helm::RELEASE);
        match (&self.git, &self.record) {
            (Some(Err(unrendered)), _) => format!("Git cannot be rendered: {}", unrendered.cause()),
            (_, Some(Err(cause))) if is_plain => cause.to_string(),
            _ if is_plain => {
                "it is of a plain Helm release; name its values file with --values".into()
            }
            (_, Some(Err(cause))) => format!("{cause}; --repo or --fetch tells"),
            _ => "what its manager applied is not known without --repo or --fetch".into(),
        }
    }

    pub(super) fn next_of(&self, context: Context<'_>, object: &ObjectRef) -> Version {
        match &self.git {
            Some(Ok(git)) => git
                .next(context)
                .map_or_else(Version::Unknown, |rendering| version_in(&rendering, object)),
            _ => Version::Unknown(self.unknown_cause()),
        }
    }

    pub(super) fn versions(
        &self,
        context: Context<'_>,
        object: &ObjectRef,
        live: Option<Value>,
    ) -> MemberVersions {
        let mut live = live.unwrap_or_default();
        let mut recorded = self.recorded(context, object, &live);
        if let Some(Ok((record, false))) = &self.record
            && !live.is_null()
            && self.check(context, record, &live, None).is_ok()
        {
            recorded = record.as_applied(object).cloned();
        }
        let unknown = || Version::Unknown(self.unknown_cause());
        let (mut applied, mut next, mut failure) = (
            recorded.clone().map_or_else(unknown, Version::Is),
            unknown(),
            None,
        );
        if let Some(Ok(git)) = &self.git {
            match self.believed_rendering(context, git, object, &live, recorded.as_ref()) {
                Ok(rendering) => {
                    if recorded.is_none() {
                        applied = match rendering.doubt {
                            Some(doubt) => Version::Unknown(doubt.into()),
                            None => version_in(&rendering, object),
                        };
                    }
                    next = self.next_of(context, object);
                }
                Err(cause) => {
                    next = Version::Unknown(format!("Git cannot be rendered: {cause}"));
                    applied = recorded.map_or_else(|| next.clone(), Version::Is);
                    // Helm installs a chart's CRDs apart from the release, and only once.
                    failure = Some(cause).filter(|_| !(object.is(CRD) && self.record.is_some()));
                }
            }
        }
        if let (Some(manifest), false) = (applied.value(), live.is_null()) {
            live = context.reader.in_version_of(live, manifest);
        }
        MemberVersions {
            may_hold_secrets: self.has_secret_inputs && next.cause().is_some(),
            live,
            applied,
            next,
            failure,
        }
    }

    /// A rendering that the cluster bears out. Unless there is a record, it is that of the applied commit.
    fn believed_rendering(
        &self,
        context: Context<'_>,
        git: &GitSide,
        object: &ObjectRef,
        live: &Value,
        recorded: Option<&Value>,
    ) -> Result<Rc<Rendering>, String> {
        let next = recorded.map(|_| git.next(context));
        let mut cause = None;
        for rendered in next.into_iter().chain(git.applied(context, object)) {
            let checked = rendered.and_then(|rendering| match live {
                Value::Null => Ok(rendering),
                live => self
                    .check(context, &rendering, live, recorded)
                    .map(|()| rendering),
            });
            match checked {
                Ok(rendering) => return Ok(rendering),
                Err(why) => cause = cause.filter(|_| recorded.is_none()).or(Some(why)),
            }
        }
        Err(cause.unwrap_or_else(|| "no commit is old enough to be the one that it applied".into()))
    }
}

fn version_in(rendering: &Rendering, object: &ObjectRef) -> Version {
    rendering
        .as_applied(object)
        .cloned()
        .map_or(Version::Absent, Version::Is)
}
