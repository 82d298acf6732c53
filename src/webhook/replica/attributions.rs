//! Records whom Argo CD names for a write of its API server. That is known only after the write, so it sways no verdict.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::mpsc;

use crate::audit::journal::Journal;
use crate::audit::record::attribution::Attribution;
use crate::audit::record::decision::Informant;
use crate::audit::record::{Body, DecisionRecord, bounded};
use crate::cluster::Cluster;
use crate::k8s::object::ObjectRef;
use crate::runtime::tasks::Tasks;

const MAX_QUEUED: usize = 256;
const LOOKUPS_AT_ONCE: usize = 16;
const ATTEMPTS: usize = 3;
const TIME_BEFORE_AN_ATTEMPT: Duration = Duration::from_secs(1);
const MAX_USER_BYTES: usize = 256;

struct Write {
    decision: String,
    time: Timestamp,
    object: ObjectRef,
    manager: Option<ObjectRef>,
}

pub(crate) struct Attributions(mpsc::Sender<Write>);

impl Attributions {
    pub(crate) fn spawn(tasks: &Tasks, cluster: Cluster, journal: Arc<Journal>) -> Self {
        let (queue, mut queued) = mpsc::channel(MAX_QUEUED);
        tasks.spawn("attributions", async move {
            futures::stream::poll_fn(|context| queued.poll_recv(context))
                .for_each_concurrent(LOOKUPS_AT_ONCE, |write| {
                    attribute(&cluster, &journal, write)
                })
                .await;
        });
        Self(queue)
    }

    /// `id` is that of the decision's record.
    pub(crate) fn look_for(&self, record: &DecisionRecord, id: &str, time: Timestamp) {
        if record.may_be_attributed() {
            let write = Write {
                decision: id.into(),
                time,
                object: record.object.reference.clone(),
                manager: record.manager.clone(),
            };
            if self.0.try_send(write).is_err() {
                tracing::warn!("too many writes wait for Argo CD's name, so record {id} gets none");
            }
        }
    }
}

async fn attribute(cluster: &Cluster, journal: &Journal, write: Write) {
    for _ in 0..ATTEMPTS {
        tokio::time::sleep(TIME_BEFORE_AN_ATTEMPT).await;
        if let Some(user) = cluster
            .argo_user(&write.object, write.manager.as_ref(), write.time)
            .await
        {
            journal.append(Body::Attribution(Box::new(Attribution {
                decision: write.decision,
                object: write.object,
                user: bounded(&user, MAX_USER_BYTES),
                according_to: Informant::ArgoCd,
            })));
            return;
        }
    }
}
