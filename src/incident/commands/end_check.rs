//! Finds out with the caller's rights whether resuming is safe, where the manager cannot tell.

use anyhow::{Context, bail, ensure};

use crate::api::pause::Pause;
use crate::api::unlock::Coverage;
use crate::cluster::Connector;
use crate::git::commands::survey::{Inputs, Survey};
use crate::git::compare::EditState;
use crate::git::compare::text::field_of;
use crate::gitops::ownership::GapReason;
use crate::incident::covered_members;
use crate::incident::sync_evidence::baseline;
use crate::k8s::object::ObjectRef;

fn only_object(coverage: &Coverage, survey: &Survey<'_>) -> Option<ObjectRef> {
    let Coverage::Object(named) = coverage else {
        return None;
    };
    let kinds = survey.reader.cache().catalog.kinds.iter();
    kinds
        .map(|api| ObjectRef::new(&api.group, &api.kind, &named.namespace, &named.name))
        .find(|object| named.is(object))
}

/// Whether the unlocked object is as it was when the unlock began, and had no hand edit then.
pub(super) fn is_unedited(pause: &Pause, inputs: &Inputs<'_>, connector: &Connector) -> bool {
    let check = || {
        let before = pause.spec.unlock.spec.baseline.as_ref()?;
        let mut survey = Survey::open(
            &Inputs {
                repository: None,
                ..*inputs
            },
            connector,
        )
        .ok()?;
        let drift = survey
            .inspect(&only_object(&pause.coverage()?, &survey)?)
            .ok()?;
        Some(drift.edits.is_empty() && baseline(&drift.object, drift.live) == *before)
    };
    check().unwrap_or(false)
}

/// The commit of the checkout, if that renders every covered object as it is now.
pub(super) fn commit_with_the_edits(
    pause: &Pause,
    inputs: &Inputs<'_>,
    connector: &Connector,
) -> anyhow::Result<String> {
    let mut survey = Survey::open(inputs, connector)?;
    let commit = survey
        .repositories
        .checkout
        .as_ref()
        .context("--repo is needed")?
        .clean_head()?
        .to_owned();
    let coverage = pause.coverage().context("the unlock covers nothing")?;
    let cache = survey.reader.cache();
    let mut covered: Vec<_> = covered_members(cache, &pause.reference.namespace, &coverage)
        .into_values()
        .flatten()
        .collect();
    if let Some(object) = only_object(&coverage, &survey) {
        covered = vec![object];
    } else {
        let is_blind = cache
            .index
            .gaps()
            .any(|gap| gap.reason == GapReason::Forbidden);
        ensure!(
            !covered.is_empty() && (!is_blind || matches!(coverage, Coverage::Members(_))),
            "you may not list the managers, so what the unlock covers is not known"
        );
    }
    for member in covered {
        check_member(&mut survey, &member)?;
    }
    Ok(commit)
}

fn check_member(survey: &mut Survey<'_>, member: &ObjectRef) -> anyhow::Result<()> {
    let drift = survey.inspect(member)?;
    survey.coverage.check()?;
    if let Some(cause) = drift.next.cause() {
        bail!("it cannot render {}: {cause}", drift.manager);
    }
    ensure!(
        !drift.is_cut,
        "{member} has more edits than can be compared"
    );
    match drift
        .edits
        .iter()
        .find(|edit| edit.state != EditState::InGit)
    {
        Some(_) if drift.live.is_null() => bail!("{member} was deleted, and Git still has it"),
        Some(edit) => bail!(
            "it lacks the edit to {}; `handsoff backport` writes it",
            field_of(&edit.label, member)
        ),
        None => Ok(()),
    }
}
