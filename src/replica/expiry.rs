//! Clears away expired unlocks. This is tidiness: they stop working on time without it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::audit::journal::Journal;
use crate::cluster::{Cluster, Failure, unlock_api};
use crate::mirror::Mirror;
use crate::policy_file::PolicyFile;
use crate::record::{Body, UnlockEvent, UnlockFacts, UnlockRecord};

const INTERVAL: Duration = Duration::from_secs(5);

pub async fn clear_expired(cluster: Cluster, mirror: Arc<Mirror>, policy: Arc<PolicyFile>, journal: Arc<Journal>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (now, cap) = (Timestamp::now(), policy.current.load().policy.unlock.max_duration.0);
        let expired: Vec<_> = mirror
            .world()
            .unlocks()
            .filter(|unlock| !unlock.is_deleted && !unlock.is_open(now, cap))
            .cloned()
            .collect();
        for unlock in expired {
            match cluster.delete(&unlock_api(&unlock.reference.namespace), &unlock.reference, &unlock.uid).await {
                Ok(()) => {
                    let unlock = UnlockFacts::of(&unlock, unlock.end(cap));
                    journal.append(Body::Unlock(Box::new(UnlockRecord {
                        event: UnlockEvent::Expired,
                        by: None,
                        unlock,
                        cause: None,
                    })));
                }
                // Another replica was first.
                Err(Failure::NotFound(_) | Failure::Conflict(_)) => {}
                Err(failure) => tracing::warn!("an expired unlock could not be deleted: {failure}"),
            }
        }
    }
}
