//! Notes the writes that were made under an unlock on that unlock and on its pause, away from the request path.

use std::time::Duration;

use moka::sync::Cache;
use tokio::sync::mpsc;

use crate::api::pause::Pause;
use crate::api::unlock::Unlock;
use crate::api::writes::{NotedWrite, NotedWrites};
use crate::cluster::{ApiError, Cluster};
use crate::k8s::object::ObjectRef;
use crate::runtime::tasks::Tasks;

const MAX_QUEUED: usize = 4096;
/// Far below what etcd stores, so that the controller can always write its part of the status.
const MAX_OBJECT_BYTES: usize = 512 << 10;
const ATTEMPTS: u32 = 4;
const TIME_BETWEEN_ATTEMPTS: Duration = Duration::from_millis(500);

/// A note that gets lost makes `lock` ask about an edit. It never makes it end a pause.
pub(crate) struct WriteNotes(mpsc::Sender<(ObjectRef, NotedWrite)>);

impl WriteNotes {
    pub(crate) fn spawn(tasks: &Tasks, cluster: Cluster) -> Self {
        let (queue, queued) = mpsc::channel(MAX_QUEUED);
        tasks.spawn("write-notes", write_queued(cluster, queued));
        Self(queue)
    }

    pub(crate) fn add(&self, unlock: &Unlock, write: &NotedWrite) {
        let pause = unlock.wants_pause().then(|| Pause::reference_for(unlock));
        for holder in pause.into_iter().chain([unlock.reference.clone()]) {
            if self.0.try_send((holder, write.clone())).is_err() {
                tracing::warn!(
                    "a write could not be noted on {}: too many are waiting",
                    unlock.reference
                );
            }
        }
    }
}

async fn write_queued(cluster: Cluster, mut queued: mpsc::Receiver<(ObjectRef, NotedWrite)>) {
    let full: Cache<ObjectRef, ()> = Cache::builder()
        .time_to_idle(Duration::from_hours(1))
        .build();
    while let Some((holder, write)) = queued.recv().await {
        for attempt in 1..=ATTEMPTS {
            let patch = if full.contains_key(&holder) {
                NotedWrites::cut_patch()
            } else {
                write.as_patch()
            };
            match cluster.patch_own_by_name(&holder, patch).await {
                Ok(stored) if stored.root().raw().len() > MAX_OBJECT_BYTES => {
                    full.insert(holder.clone(), ());
                }
                Ok(_) | Err(ApiError::NotFound(_)) => {}
                Err(error) if attempt < ATTEMPTS && error.will_pass() => {
                    tokio::time::sleep(TIME_BETWEEN_ATTEMPTS).await;
                    continue;
                }
                Err(error) => tracing::warn!("a write could not be noted on {holder}: {error}"),
            }
            break;
        }
    }
}
