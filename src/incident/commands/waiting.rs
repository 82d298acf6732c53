//! Waits for the controller, by reading the resources that it writes.

use std::time::{Duration, Instant};

use anyhow::Context;

use crate::api::pause::{Pause, Phase};
use crate::api::unlock::{Resource, Unlock, kind_in};
use crate::cluster::{ApiError, Cluster};
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Longer than it takes a replica of the controller to take over from one that was killed.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const PAUSING_TIMEOUT: Duration = Duration::from_mins(1);

pub(crate) async fn until_gone(cluster: &Cluster, object: &ObjectRef) -> Result<(), ApiError> {
    while cluster.get_own(object).await?.is_some() {
        tokio::time::sleep(2 * POLL_INTERVAL).await;
    }
    Ok(())
}

/// The controller opens the unlock under the request's name, and then deletes the request.
pub(crate) async fn for_approval(
    cluster: &Cluster,
    request: &Unlock,
) -> anyhow::Result<Document<'static>> {
    let ObjectRef {
        namespace, name, ..
    } = &request.reference;
    until_gone(cluster, &request.reference).await?;
    let opened = cluster
        .get_own(&kind_in(namespace).named(namespace, name))
        .await?;
    opened.context("the request was turned down, or has lapsed")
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

/// Returns what the controller says once the pause holds, or else why it does not.
pub(crate) async fn for_pause(
    cluster: &Cluster,
    unlock: &Unlock,
) -> Result<Result<String, String>, ApiError> {
    let namespace = &unlock.reference.namespace;
    let reference = Resource::Pause
        .kind_in(namespace)
        .named(namespace, &Pause::name_for(unlock));
    if for_phase(cluster, &reference, ANSWER_TIMEOUT, |pause| pause.is_some())
        .await?
        .is_none()
    {
        return Ok(Err(
            "handsoff's controller does not answer; see `handsoff status`".into(),
        ));
    }
    let has_settled =
        |pause: Option<&Pause>| pause.is_none_or(|pause| pause.status.phase != Phase::Pausing);
    Ok(
        match for_phase(cluster, &reference, PAUSING_TIMEOUT, has_settled).await? {
            Some(Pause { status, .. }) if status.phase == Phase::Holding => Ok(status.message),
            Some(Pause { status, .. }) if !status.message.is_empty() => Err(status.message),
            _ => Err("the controller has not paused the manager; see `kubectl get pauses`".into()),
        },
    )
}
