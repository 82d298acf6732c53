//! Finds out with the caller's rights whether resuming is safe, where the manager cannot tell.

use anyhow::{Context, bail, ensure};

use crate::api::pause::Pause;
use crate::api::unlock::Coverage;
use crate::cluster::{ApiError, Connector};
use crate::git::compare::State;
use crate::git::workbench::{Inputs, Survey};
use crate::gitops::ownership::GapReason;
use crate::incident::covered_members;
use crate::incident::sync_evidence::baseline;
use crate::k8s::object::ObjectRef;

fn only_object(coverage: &Coverage, survey: &Survey<'_>) -> Option<ObjectRef> {
    let Coverage::Object(named) = coverage else {
        return None;
    };
    let kinds = survey.snapshot.cache.catalog.kinds.iter();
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
    survey.finds_every_removal = true;
    let commit = survey
        .checkout
        .as_ref()
        .context("--repo is needed")?
        .clean_head()?;
    let coverage = pause.coverage().context("the unlock covers nothing")?;
    let cache = &survey.snapshot.cache;
    let mut covered = covered_members(cache, &pause.reference.namespace, &coverage);
    if let Some(object) = only_object(&coverage, &survey) {
        if covered.is_empty() {
            covered.insert(
                survey.manager_of(survey.fetch(&object)?.root())?,
                vec![object],
            );
        }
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
    for (manager, members) in covered {
        for member in members {
            check_member(&mut survey, &member, &manager)?;
        }
    }
    Ok(commit)
}

fn check_member(
    survey: &mut Survey<'_>,
    member: &ObjectRef,
    manager: &ObjectRef,
) -> anyhow::Result<()> {
    let is_in_git = survey.rendered(member, manager).is_some();
    survey.check_checkout()?;
    ensure!(survey.is_rendered(manager), "it cannot render {manager}");
    let live = match survey.fetch(member) {
        Err(error) if matches!(error.downcast_ref(), Some(ApiError::NotFound(_))) => {
            ensure!(!is_in_git, "{member} was deleted, and Git still has it");
            return Ok(());
        }
        live => live?,
    };
    let drift = survey.find(live.root(), manager);
    ensure!(
        !drift.is_cut,
        "{member} has more edits than can be compared"
    );
    match drift.edits.iter().find(|edit| edit.state != State::InGit) {
        Some(edit) => bail!(
            "it lacks the edit to {} of {member}; `handsoff backport` writes it",
            edit.label
        ),
        None => Ok(()),
    }
}
