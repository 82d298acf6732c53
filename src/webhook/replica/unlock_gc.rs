//! Deletes expired unlocks. This only tidies up: an unlock stops working on time even if it is never deleted.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::audit::journal::Journal;
use crate::audit::record::{Body, UnlockEvent, UnlockFacts, UnlockRecord};
use crate::cluster::{ApiError, Cluster, unlock_api};
use crate::watches::policy::PolicyFile;
use crate::watches::reflector::Reflector;

const INTERVAL: Duration = Duration::from_secs(5);

pub(crate) async fn clear_expired(
    cluster: Cluster,
    reflector: Arc<Reflector>,
    policy: Arc<PolicyFile>,
    journal: Arc<Journal>,
) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let now = Timestamp::now();
        let max_duration = policy.current.load().policy.unlock.max_duration.0;
        let expired: Vec<_> = reflector
            .cache()
            .unlocks()
            .filter(|unlock| !unlock.is_deleted && !unlock.is_open(now, max_duration))
            .cloned()
            .collect();
        for unlock in expired {
            let api = unlock_api(&unlock.reference.namespace);
            match cluster.delete(&api, &unlock.reference, &unlock.uid).await {
                Ok(()) => {
                    let until = unlock.end(max_duration);
                    let facts = UnlockFacts::of(
                        &policy.current.load().policy.unlock.with_ticket(unlock),
                        until,
                    );
                    let record = UnlockRecord::new(UnlockEvent::Expired, facts);
                    journal.append(Body::Unlock(Box::new(record)));
                }
                // Another replica was first.
                Err(ApiError::NotFound(_) | ApiError::Conflict(_)) => {}
                Err(error) => tracing::warn!("an expired unlock could not be deleted: {error}"),
            }
        }
    }
}
