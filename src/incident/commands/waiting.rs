//! Waits for the controller, by reading the resources that it writes.

use std::time::{Duration, Instant};

use anyhow::Context;

use crate::api::pause::{Pause, Phase};
use crate::api::unlock::Unlock;
use crate::cluster::own_resources::OwnResources;
use crate::cluster::{ApiError, Cluster};
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Longer than it takes a replica of the controller to take over from one that was killed.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const PAUSING_TIMEOUT: Duration = Duration::from_mins(1);

/// The controller opens the unlock, and then deletes the request.
pub(crate) async fn for_approval(cluster: &Cluster, request: &Unlock) -> anyhow::Result<Unlock> {
    while cluster.get_own(&request.reference).await?.is_some() {
        tokio::time::sleep(2 * POLL_INTERVAL).await;
    }
    let own = OwnResources::read(cluster, &request.reference.namespace).await?;
    let opened = own
        .unlocks
        .into_iter()
        .find(|listed| listed.is_opened_from(request));
    Ok(opened
        .context("the request was turned down, or has lapsed")?
        .unlock)
}

/// Reads a request. For one with a pause, it waits until the controller has said what that would freeze.
pub(crate) async fn for_request(
    cluster: &Cluster,
    reference: &ObjectRef,
) -> Result<Option<Document<'static>>, ApiError> {
    let began = Instant::now();
    loop {
        let found = cluster.get_own(reference).await?;
        let is_unseen = |found: &Document<'_>| {
            found.root().at("spec.pause").is_true() && !found.root().at("status.isSeen").is_true()
        };
        if !found.as_ref().is_some_and(is_unseen) || began.elapsed() >= ANSWER_TIMEOUT {
            return Ok(found);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Reads the pause until `is_settled`, or until the time is up. Returns `None` if it does not exist by then.
pub(crate) async fn for_phase(
    cluster: &Cluster,
    reference: &ObjectRef,
    limit: Duration,
    is_settled: impl Fn(Option<&Pause>) -> bool,
) -> Result<Option<Pause>, ApiError> {
    let began = Instant::now();
    loop {
        let pause = cluster
            .get_own(reference)
            .await?
            .and_then(|found| Pause::read(found.root()));
        if is_settled(pause.as_ref()) || began.elapsed() >= limit {
            return Ok(pause);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Returns the pause once it holds or was refused, or as it is when the time is up. Without a controller there is none.
pub(crate) async fn for_pause(
    cluster: &Cluster,
    unlock: &Unlock,
) -> Result<Option<Pause>, ApiError> {
    let reference = Pause::reference_for(unlock);
    if for_phase(cluster, &reference, ANSWER_TIMEOUT, |pause| pause.is_some())
        .await?
        .is_none()
    {
        return Ok(None);
    }
    let has_settled =
        |pause: Option<&Pause>| pause.is_none_or(|pause| pause.status.phase != Phase::Pausing);
    for_phase(cluster, &reference, PAUSING_TIMEOUT, has_settled).await
}
