//! Tells a person how to pause a manager that the controller cannot reach.

use super::inspection::Inspection;
use super::text::lines;
use crate::decision::PauseStep;
use crate::gitops::ownership::Viewer;
use crate::k8s::object::ObjectRef;

pub(crate) async fn instructions(inspection: &mut Inspection<'_>) -> String {
    let target = inspection.target;
    let Some((manager, loaded, snapshot)) = inspection.manager().await else {
        return "No one manager of it is known to you; `handsoff why` shows the evidence.\n".into();
    };
    if snapshot.cache.index.get(&manager).is_none() {
        return unreadable(&manager, &target.object);
    }
    let steps = snapshot
        .evaluate(loaded, |evaluator| {
            evaluator.pause_steps(&manager, Viewer::Unrestricted)
        })
        .await;
    let mut opening = if manager.hub.is_empty() {
        "To pause it by hand:".into()
    } else {
        "To pause it on the hub, with your own rights there:".into()
    };
    for step in &steps {
        if let PauseStep::Set(object, _) = step
            && object.hub.is_empty()
            && target
                .cluster
                .may_i("patch", &(object.kind.to_lowercase() + "s"), object)
                .await
                == Ok(false)
        {
            opening =
                format!("You may not patch {object}. To pause it, ask somebody who may to run:");
        }
    }
    listing(opening, &steps)
}

/// Which pause holds depends on what manages the manager, so no command is guessed.
fn unreadable(manager: &ObjectRef, object: &ObjectRef) -> String {
    lines([
        format!("You may not read {manager}. Ask its owner to pause it; this shows them how:"),
        format!(
            "  handsoff unlock {} --pause --reason \"...\"",
            object.for_kubectl()
        ),
    ])
}

fn listing(opening: String, steps: &[PauseStep]) -> String {
    if steps.is_empty() {
        return String::new();
    }
    let mut text = vec![opening];
    text.extend(steps.iter().map(|step| format!("  {}", step.command())));
    text.push("To resume it, once Git has the fix:".into());
    text.extend(
        steps
            .iter()
            .rev()
            .filter_map(PauseStep::inverse)
            .map(|command| format!("  {command}")),
    );
    lines(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gitops::KUSTOMIZATION;
    use crate::gitops::pause::pause_field::PauseField;

    #[test]
    fn a_child_is_paused_after_its_parent_and_resumed_before_it() {
        let step = |name| {
            PauseStep::Set(
                KUSTOMIZATION.named("flux-system", name),
                PauseField::Suspend,
            )
        };
        assert_eq!(
            listing("Pause:".into(), &[step("root"), step("shop")]).replace(" -n flux-system", ""),
            "Pause:\n  flux suspend kustomization root\n  flux suspend kustomization shop\n\
             To resume it, once Git has the fix:\n  flux resume kustomization shop\n  flux resume kustomization root\n"
        );
    }
}
