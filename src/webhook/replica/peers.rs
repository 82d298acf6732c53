//! Records which other replicas run, since nothing else would show that all records of one are missing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::status_map::StatusMap;
use crate::audit::journal::{Journal, host_name};
use crate::audit::record::Body;

const INTERVAL: Duration = Duration::from_secs(15);
/// So that the records of any period of this length name them.
const REPEAT_AFTER: Duration = Duration::from_mins(10);

pub(crate) async fn keep_recorded(map: StatusMap, journal: Arc<Journal>) {
    let (mut recorded, mut recorded_at) = (BTreeMap::new(), Instant::now());
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Ok(posted) = map.read().await else {
            continue;
        };
        let running = posted
            .into_iter()
            .filter(|other| !other.is_silent() && other.status.replica != host_name());
        let streams: BTreeMap<_, _> = running
            .filter_map(|other| Some((other.status.replica, other.stream?)))
            .collect();
        if !streams.is_empty()
            && (streams != recorded || recorded_at.elapsed() >= REPEAT_AFTER)
            && journal.append(Body::Peers {
                streams: streams.clone(),
            })
        {
            (recorded, recorded_at) = (streams, Instant::now());
        }
    }
}
