//! The steps that pause a manager which the controller cannot reach.

use super::inspection::Inspection;
use super::text::by_hand::{self, Step};
use crate::cluster::{ApiError, Cluster};
use crate::gitops::cache::Cache;
use crate::gitops::live::Live;
use crate::gitops::pause::plan::Planner;
use crate::k8s::object::ObjectRef;

pub(crate) async fn instructions(inspection: &mut Inspection<'_>) -> String {
    let cluster = &inspection.target.cluster;
    let Some((manager, loaded, snapshot)) = inspection.manager().await else {
        return by_hand::NO_MANAGER.into();
    };
    let cache = &snapshot.cache;
    let known = cache.index.get(&manager);
    let is_on_a_hub =
        !manager.hub.is_empty() || (known.is_none() && !loaded.policy.hubs.is_empty());
    if is_on_a_hub {
        let generator = known.and_then(|known| known.lineage.generator.as_deref());
        return by_hand::on_hub(&manager, generator.map(|(generator, _)| generator));
    }
    match local_steps(cluster, cache, &manager).await {
        Ok(steps) if known.is_some() => by_hand::here(&steps),
        _ => by_hand::unreadable(&manager),
    }
}

async fn local_steps(
    cluster: &Cluster,
    cache: &Cache,
    manager: &ObjectRef,
) -> Result<Vec<Step>, ApiError> {
    let mut live = Live::default();
    let plan = |cache: &Cache, live: &Live| {
        Planner {
            cache,
            live,
            has_auto_sync_switch: true,
        }
        .plan(manager)
    };
    let plan = cluster.with_live(|| cache, &mut live, plan).await?;
    let mut steps = Vec::new();
    for hold in plan.holds.into_iter().filter(|_| plan.obstacle.is_none()) {
        let resource = hold.object.kind.to_lowercase() + "s";
        let is_guarded = cache.index.recorders(&hold.object).next().is_some();
        steps.push(Step {
            is_permitted: cluster.may_i("patch", &resource, &hold.object).await?,
            is_guarded,
            patches: hold.switch.by_hand(
                &live.0.remove(&hold.object).unwrap_or_default(),
                hold.application.as_deref(),
            ),
            hold,
        });
    }
    Ok(steps)
}
