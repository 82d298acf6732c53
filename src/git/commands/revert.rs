//! Takes edits out of a live object: all that were chosen, or none.

use anyhow::{Context as _, anyhow, bail};
use serde_json::Value;

use super::selection::{RefusedEdit, chosen};
use super::survey::Survey;
use crate::cluster::{ApiError, Patch};
use crate::fields::unknown::Unknown;
use crate::git::compare::text::field_of;
use crate::git::compare::{Author, Drift, EditState, HandEdit, Secrecy, scaling};
use crate::git::restore::{self, Recreation, Restoration};
use crate::gitops;
use crate::k8s::manifest::text_of;
use crate::k8s::object::{SECRET, shell_word};

/// Controllers write the status of a workload right after it has changed.
const MAX_ATTEMPTS: usize = 8;

enum Write {
    /// The object as it is to become.
    Update(Value),
    Create(Recreation),
}

pub(crate) struct RevertPlan<'d> {
    drift: &'d Drift,
    pub edits: Vec<&'d HandEdit>,
    write: Result<Write, Vec<RefusedEdit>>,
}

impl<'d> RevertPlan<'d> {
    pub(crate) fn of(
        survey: &Survey<'_>,
        drift: &'d Drift,
        selectors: &[String],
    ) -> anyhow::Result<Self> {
        let edits = chosen(drift, selectors);
        if drift.is_cut {
            bail!("{} has more edits than can be compared", drift.object);
        } else if let Some(unused) = selectors
            .iter()
            .find(|selector| !edits.iter().any(|edit| edit.is_picked_by(selector)))
        {
            bail!("--field {unused} names no open edit of {}", drift.object);
        }
        let reader = &survey.reader;
        let is_scaled = edits.iter().any(|edit| edit.field == scaling::replicas());
        let restoration = Restoration {
            drift,
            edits: &edits,
            are_named: !selectors.is_empty(),
            is_autoscaled: is_scaled
                .then(|| reader.is_autoscaled(&drift.object))
                .flatten(),
            settings: &reader.loaded.settings,
        };
        let refusal = |edit: &HandEdit, cause| RefusedEdit {
            field: field_of(&edit.label, &drift.object),
            cause,
        };
        let refused: Vec<_> = edits
            .iter()
            .filter_map(|edit| Some(refusal(edit, restoration.obstacle(edit)?)))
            .collect();
        let write = match () {
            () if !refused.is_empty() => Err(refused),
            () if drift.live.is_null() => recreation(survey, drift)
                .ok_or("no other member shows how its manager would create it")
                .map_err(|cause| for_all(&edits, cause, refusal)),
            () => restoration
                .target()
                .map(Write::Update)
                .map_err(|cause| for_all(&edits, cause, refusal)),
        };
        Ok(Self {
            drift,
            edits,
            write,
        })
    }

    pub(crate) fn refused(&self) -> &[RefusedEdit] {
        self.write.as_ref().err().map_or(&[], Vec::as_slice)
    }

    /// The command that makes the manager apply the object again.
    pub(crate) fn other_way(&self) -> Option<String> {
        gitops::kind_of(&self.drift.manager)?
            .reapply_command(&self.drift.manager, &self.drift.object)
    }

    pub(crate) fn carry_out(&self, survey: &Survey<'_>) -> anyhow::Result<()> {
        let (reader, drift) = (&survey.reader, self.drift);

        match self.write.as_ref().ok().context("it was refused")? {
            Write::Update(target) => {
                let stored = self
                    .update(survey, target)
                    .map_err(|error| self.explain_refusal(error))?;
                self.hand_back(survey, stored).map_err(|error| self.without_content(error)).context("the values are back, but their fields could not be handed back to the manager")
            }
            Write::Create(Recreation {
                manifest,
                field_manager,
                is_server_side,
            }) => {
                let api = reader.api(&drift.object, text_of(&manifest["apiVersion"]))?;
                let created = if *is_server_side {
                    reader.runtime.block_on(reader.cluster.patch_as(
                        field_manager,
                        &api,
                        &drift.object,
                        &Patch::Apply(manifest.clone()),
                        false,
                    ))
                } else {
                    reader.runtime.block_on(reader.cluster.create_as(
                        field_manager,
                        &api,
                        &drift.object.namespace,
                        manifest,
                    ))
                };
                created
                    .map(drop)
                    .map_err(|error| self.without_content(error))
            }
        }
    }

    /// It is tried again as long as nothing but the status has changed since the object was shown.
    fn update(&self, survey: &Survey<'_>, target: &Value) -> Result<Value, ApiError> {
        let content = |object: &Value| {
            let mut object = object.clone();
            json_patch::merge(
                &mut object,
                &serde_json::json!({"status": null, "metadata": {"resourceVersion": null, "managedFields": null}}),
            );
            object
        };
        let (mut shown, mut target) = (self.drift.live.clone(), target.clone());
        for _ in 1..MAX_ATTEMPTS {
            match survey.reader.update(&shown, &target, false) {
                Err(ApiError::Conflict(message)) => {
                    let now = survey
                        .reader
                        .get(&self.drift.object)?
                        .filter(|now| content(now) == content(&shown))
                        .ok_or(ApiError::Conflict(message))?;
                    for object in [&mut shown, &mut target] {
                        object["metadata"]["resourceVersion"] =
                            now["metadata"]["resourceVersion"].clone();
                    }
                }
                outcome => return outcome,
            }
        }
        survey.reader.update(&shown, &target, false)
    }

    /// The API server gives changed fields to their writer, so ownership takes a request of its own.
    fn hand_back(&self, survey: &Survey<'_>, mut stored: Value) -> Result<(), ApiError> {
        let reader = &survey.reader;
        for _ in 0..MAX_ATTEMPTS {
            let Some(owners) =
                restore::ownership(&stored, self.drift, &reader.loaded.policy.actors.tools)
            else {
                return Ok(());
            };
            let mut target = stored.clone();
            target["metadata"]["managedFields"] = owners;
            match reader.update(&stored, &target, false) {
                Err(ApiError::Conflict(_)) => {
                    stored = reader.in_version_of(
                        reader.get(&self.drift.object)?.unwrap_or_default(),
                        &target,
                    );
                }
                outcome => return outcome.map(drop),
            }
        }
        Err(ApiError::Conflict("the object keeps changing".into()))
    }

    /// A restored field can be invalid beside one that stays, as a probe's handler is beside the one that took its place.
    fn explain_refusal(&self, error: ApiError) -> anyhow::Error {
        let is_invalid = matches!(error, ApiError::Refused(422, _));
        let error = self.without_content(error);
        let all = self.drift.edits.iter().chain(&self.drift.others);
        let left: Vec<_> = all
            .filter(|edit| edit.author != Author::Controller && edit.state != EditState::InGit)
            .filter(|edit| !self.edits.iter().any(|chosen| chosen.field == edit.field))
            .collect();
        if !is_invalid || left.is_empty() {
            return error;
        }
        let labels: Vec<_> = left.iter().map(|edit| edit.label.as_str()).collect();
        let flags: Vec<_> = self
            .edits
            .iter()
            .chain(&left)
            .map(|edit| format!("--field {}", shell_word(&edit.label)))
            .collect();
        anyhow!(
            "nothing was changed, because {error}. If {} must go too, add: {}",
            labels.join(" and "),
            flags.join(" ")
        )
    }

    /// The API server quotes what it refuses.
    fn without_content(&self, error: ApiError) -> anyhow::Error {
        let has_secrets = self.drift.object.is(SECRET)
            || self.edits.iter().any(|edit| edit.secrecy != Secrecy::None);
        match error {
            ApiError::Refused(code, _) if has_secrets => anyhow!(
                "the API server answered {code}; its message is withheld, since it may quote a credential"
            ),
            error => error.into(),
        }
    }
}

fn for_all(
    edits: &[&HandEdit],
    cause: &str,
    refusal: impl Fn(&HandEdit, String) -> RefusedEdit,
) -> Vec<RefusedEdit> {
    edits
        .iter()
        .map(|edit| refusal(edit, cause.into()))
        .collect()
}

fn recreation(survey: &Survey<'_>, drift: &Drift) -> Option<Write> {
    let reader = &survey.reader;
    let listed = reader
        .cache()
        .index
        .get(&drift.manager)
        .into_iter()
        .flat_map(|manager| reader.cache().members_of(manager));
    let members = listed
        .map(|(member, _)| member)
        .chain(survey.samples.get(&drift.manager).cloned());
    let mut models = members.filter_map(|member| reader.get(&member).ok()?);
    let recreation =
        models.find_map(|model| restore::recreation(drift, &model, &reader.loaded.settings))?;
    Unknown::in_value(&recreation.manifest)
        .is_none()
        .then_some(Write::Create(recreation))
}
