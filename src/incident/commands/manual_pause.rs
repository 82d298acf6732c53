//! Tells a person how to pause a manager that the controller cannot reach.

use super::inspection::Inspection;
use super::text::lines;
use crate::cluster::{ApiError, Cluster};
use crate::decision::{PauseStep, unlock_command};
use crate::gitops::cache::Cache;
use crate::gitops::live::Live;
use crate::gitops::ownership::Viewer;
use crate::gitops::pause::plan::{self, Pauser};
use crate::k8s::object::ObjectRef;

struct Instructions {
    opening: String,
    pausing: Vec<String>,
    resuming: Vec<String>,
}

pub(crate) async fn instructions(inspection: &mut Inspection<'_>) -> String {
    let target = inspection.target;
    let Some((manager, loaded, snapshot)) = inspection.manager().await else {
        return "No one manager of it is known to you; `handsoff why` shows the evidence.\n".into();
    };
    if !manager.hub.is_empty() {
        let steps = snapshot.evaluate(loaded, |evaluator| {
            evaluator.pause_steps(&manager, Viewer::Unrestricted)
        });
        return Instructions::on_hub(&steps.await).text();
    }
    if snapshot.cache.index.get(&manager).is_some()
        && let Ok(instructions) =
            Instructions::here(&target.cluster, &snapshot.cache, &manager).await
    {
        return instructions.text();
    }
    // Which pause holds depends on what manages the manager, so no command is guessed.
    lines([
        format!("You may not read {manager}. For the steps that pause it, ask its owner to run:"),
        format!("  {} --pause", unlock_command(&target.object, false)),
    ])
}

impl Instructions {
    fn on_hub(steps: &[PauseStep]) -> Self {
        Self {
            opening: "To pause it on the hub, with your own rights there:".into(),
            pausing: steps.iter().map(PauseStep::command).collect(),
            resuming: steps.iter().rev().filter_map(PauseStep::inverse).collect(),
        }
    }

    /// What the controller would write.
    async fn here(cluster: &Cluster, cache: &Cache, manager: &ObjectRef) -> Result<Self, ApiError> {
        let mut live = Live::default();
        let plan = |cache: &Cache, live: &Live| {
            plan::plan(
                cache,
                Pauser::Controller {
                    live,
                    has_auto_sync_switch: true,
                },
                manager,
            )
        };
        let plan = cluster.with_live(|| cache, &mut live, plan).await?;
        let mut all = Self {
            opening: "To pause it by hand:".into(),
            pausing: Vec::new(),
            resuming: Vec::new(),
        };
        for hold in plan.holds.iter().filter(|_| plan.obstacle.is_none()) {
            let object = &hold.object;
            let stored = live.0.remove(object).unwrap_or_default();
            if hold.pause_field.is_on(&stored, hold.application.as_deref()) {
                continue;
            }
            if !cluster
                .may_i("patch", &(object.kind.to_lowercase() + "s"), object)
                .await?
            {
                all.opening = format!(
                    "You may not patch {object}. To pause it, ask somebody who may to run:"
                );
            }
            if !hold.pause_field.is_operation() && cache.index.recorders(object).next().is_some() {
                all.pausing.push(unlock_command(object, false));
            }
            let [pause, resume] =
                hold.pause_field
                    .patch_commands(object, &stored, hold.application.as_deref());
            all.pausing.push(pause);
            all.resuming.push(resume);
        }
        Ok(all)
    }

    fn text(self) -> String {
        if self.pausing.is_empty() {
            return String::new();
        }
        let indented =
            |commands: Vec<String>| commands.into_iter().map(|command| format!("  {command}"));
        let mut text = vec![self.opening];
        text.extend(indented(self.pausing));
        text.push("To resume it, once Git has the fix:".into());
        text.extend(indented(self.resuming));
        lines(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gitops::KUSTOMIZATION;
    use crate::gitops::pause::pause_field::PauseField;

    #[test]
    fn on_a_hub_a_child_is_paused_after_its_parent_and_resumed_before_it() {
        let step = |name| {
            PauseStep::Set(
                ObjectRef {
                    hub: "fleet".into(),
                    ..KUSTOMIZATION.named("flux", name)
                },
                PauseField::Suspend,
            )
        };
        let text = Instructions::on_hub(&[step("root"), step("shop")]).text();
        let commands: Vec<_> = text
            .lines()
            .filter_map(|line| {
                line.strip_prefix("  flux ")?
                    .strip_suffix(" -n flux --context fleet")
            })
            .collect();
        assert_eq!(
            commands,
            [
                "suspend kustomization root",
                "suspend kustomization shop",
                "resume kustomization shop",
                "resume kustomization root"
            ]
        );
    }
}
