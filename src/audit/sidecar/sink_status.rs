//! The status of each sink. The sidecar has no port, so it writes this to a file in the journal's
//! folder, and `serve` reports it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::runtime::health::Component;

const FILE: &str = "sinks.status";
const STALE_AFTER: SignedDuration = SignedDuration::from_secs(90);

#[derive(Serialize, Deserialize)]
pub(crate) struct SinkStatuses {
    pub time: Timestamp,
    pub sinks: BTreeMap<String, SinkStatus>,
    /// Why the signing key cannot be read, if it cannot.
    #[serde(default)]
    pub key_trouble: Option<String>,
    /// The public halves, in PEM, of every key that has signed in this folder.
    #[serde(default)]
    pub public_keys: Vec<String>,
}

#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SinkStatus {
    pub backlog: u64,
    /// The error that stops delivery now, if there is one.
    pub trouble: Option<String>,
    /// How many records this run of the sidecar has given up delivering.
    #[serde(default)]
    pub skipped: u64,
}

impl SinkStatuses {
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        let path = folder.join(FILE);
        let mut statuses: Self = serde_json::from_slice(&std::fs::read(&path).ok()?).ok()?;
        statuses.time = path.metadata().ok()?.modified().ok()?.try_into().ok()?;
        Some(statuses)
    }

    /// Confirms what the file says. Only its time changes, which spares the disk a write.
    pub(crate) fn touch(folder: &Path) -> std::io::Result<()> {
        File::open(folder.join(FILE))?.set_modified(SystemTime::now())
    }

    pub(crate) fn write(&self, folder: &Path) -> std::io::Result<()> {
        crate::audit::journal::cursor::replace_file(&folder.join(FILE), &serde_json::to_vec(self)?)
    }

    pub(crate) fn components(&self, now: Timestamp) -> impl Iterator<Item = Component> {
        let is_stale = now.duration_since(self.time) > STALE_AFTER;
        let key = self.key_trouble.iter().map(|error| {
            Component::degraded(
                "signing-key",
                format!("checkpoints are not signed: {error}"),
                "provide the key; it is picked up without a restart",
            )
        });
        let sinks = self.sinks.iter().map(move |(name, status)| {
            let name = format!("sink/{name}");
            if is_stale {
                return Component::degraded(
                    name,
                    format!("the sidecar has not reported since {:.0}", self.time),
                    "look at the container `audit`, and at the free space on the journal's volume",
                );
            }
            let skipped = match status.skipped {
                0 => String::new(),
                count => format!("; records skipped: {count}"),
            };
            match &status.trouble {
                Some(error) => Component::degraded(
                    name,
                    format!("{error}{skipped}"),
                    "fix the sink before the journal reaches its cap, or it loses records",
                ),
                None => Component::up(name, format!("delivering{skipped}")),
            }
        });
        sinks.chain(key)
    }
}
