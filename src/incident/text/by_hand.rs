//! The commands that pause and resume a manager without the controller.

use serde_json::Value;

use super::{command, lines};
use crate::gitops;
use crate::gitops::pause::pause_field::Switch;
use crate::gitops::pause::plan::Hold;
use crate::k8s::object::{ObjectRef, shell_word};

pub(crate) const NO_MANAGER: &str =
    "No one manager of it is known to you; `handsoff why` shows the evidence.\n";

pub(crate) struct Step {
    pub hold: Hold,
    /// The patch that pauses, and the one that resumes.
    pub patches: [Value; 2],
    /// Whether the caller may patch the object.
    pub is_permitted: bool,
    /// Whether the object is itself in Git.
    pub is_guarded: bool,
}

fn listing(opening: String, pausing: Vec<String>, resuming: Vec<String>) -> String {
    let indented =
        |commands: Vec<String>| commands.into_iter().map(|command| format!("  {command}"));
    let pausing = std::iter::once(opening).chain(indented(pausing));
    lines(
        pausing
            .chain(["To resume it, once Git has the fix:".into()])
            .chain(indented(resuming)),
    )
}

pub(crate) fn here(steps: &[Step]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    // Flux removes the fields that have one of kubectl's own field managers.
    let patch = |step: &Step, patch: &Value| {
        let patch = shell_word(&patch.to_string());
        format!(
            "kubectl patch {} --field-manager handsoff --type merge -p {patch}",
            step.hold.object.for_kubectl()
        )
    };
    let pausing = steps.iter().flat_map(|step| {
        let is_an_edit =
            step.is_guarded && matches!(step.hold.switch, Switch::AutoSync | Switch::Windows);
        let unlock = is_an_edit.then(|| command(&step.hold.object, false));
        unlock.into_iter().chain([patch(step, &step.patches[0])])
    });
    let opening = match steps.iter().find(|step| !step.is_permitted) {
        Some(step) => format!(
            "You may not patch {}. To pause it, ask somebody who may to run:",
            step.hold.object
        ),
        None => "To pause it by hand:".into(),
    };
    listing(
        opening,
        pausing.collect(),
        steps
            .iter()
            .map(|step| patch(step, &step.patches[1]))
            .collect(),
    )
}

/// The usual commands for the manager and its generator, each followed by `suffix`.
fn usual(
    opening: String,
    manager: &ObjectRef,
    generator: Option<&ObjectRef>,
    suffix: &str,
) -> String {
    // An Argo CD tracking id names no namespace.
    let namespace = if manager.namespace.is_empty() {
        "argocd"
    } else {
        &manager.namespace
    };
    let manager = ObjectRef {
        namespace: namespace.into(),
        ..manager.clone()
    };
    let objects: Vec<_> = generator.into_iter().chain([&manager]).collect();
    let checks = objects
        .iter()
        .map(|object| format!("kubectl auth can-i patch {}{suffix}", object.for_kubectl()));
    let pauses = || {
        objects
            .iter()
            .filter_map(|object| Some(gitops::kind_of(object)?.pause(object)))
    };
    let pausing = checks.chain(pauses().map(|pause| pause.command + suffix));
    listing(
        opening,
        pausing.collect(),
        pauses().rev().map(|pause| pause.inverse + suffix).collect(),
    )
}

/// Rights on a hub cannot be checked from here, so the first commands do that.
pub(crate) fn on_hub(manager: &ObjectRef, generator: Option<&ObjectRef>) -> String {
    let context = if manager.hub.is_empty() {
        "HUB"
    } else {
        &manager.hub
    };
    usual(
        "To pause it on the hub, with your own rights there:".into(),
        manager,
        generator,
        &format!(" --context {}", shell_word(context)),
    )
}

pub(crate) fn unreadable(manager: &ObjectRef) -> String {
    usual(
        format!("You may not read {manager}. To pause it, ask its owner to run:"),
        manager,
        None,
        "",
    )
}
