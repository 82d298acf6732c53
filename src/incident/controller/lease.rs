//! Leader election. The Lease also names what is paused, for `handsoff status` and for the warning at an uninstall.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::audit::journal::{host_name, new_id};
use crate::cluster::{ApiError, Cluster, Patch, built_in};
use crate::k8s::api_resources::{ApiKind, Scope};

use crate::runtime::health::{Component, Health};
use crate::text::shortened;

/// Another replica takes over a Lease that has not changed for this long.
const DURATION: Duration = Duration::from_secs(10);
/// A leader stops acting this long after it began its last renewal that worked.
const VALID_FOR: Duration = Duration::from_secs(8);
const INTERVAL: Duration = Duration::from_secs(2);
/// For a reader, whose clock may differ from the leader's.
const SILENT_AFTER: SignedDuration = SignedDuration::from_mins(1);
const PAUSED: &str = "handsoff.dev/paused";
const COMPONENT: &str = "lease";

fn api() -> ApiKind {
    built_in("coordination.k8s.io", "Lease", Scope::Namespaced)
}

pub(crate) struct Lease {
    cluster: Cluster,
    namespace: String,
    name: String,
    identity: String,
    renewed: Mutex<Option<Instant>>,
    /// `None` until this replica has made a pass.
    paused: Mutex<Option<String>>,
}

/// What a Lease says to `handsoff status`.
pub(crate) struct Leadership {
    pub has_leader: bool,
    pub paused: String,
}

pub(crate) async fn read(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
) -> Result<Leadership, ApiError> {
    let lease = cluster.get(&api(), namespace, name).await?;
    let lease = lease.root();
    let renewed: Timestamp = lease
        .at("spec.renewTime")
        .text()
        .parse()
        .unwrap_or_default();
    Ok(Leadership {
        has_leader: !lease.at("spec.holderIdentity").is_empty()
            && Timestamp::now().duration_since(renewed) < SILENT_AFTER,
        paused: lease.at("metadata.annotations").get(PAUSED).to_text(),
    })
}

impl Lease {
    pub(crate) fn new(cluster: Cluster, namespace: &str, name: &str) -> Self {
        Self {
            cluster,
            namespace: namespace.into(),
            name: name.into(),
            identity: format!("{}_{}", host_name(), new_id()),
            renewed: Mutex::default(),
            paused: Mutex::default(),
        }
    }

    pub(super) fn is_held(&self) -> bool {
        self.renewed
            .lock()
            .is_some_and(|at| at.elapsed() < VALID_FOR)
    }

    pub(super) fn note_paused(&self, names: &[String]) {
        *self.paused.lock() = Some(shortened(&names.join(", "), 2048));
    }

    pub(crate) async fn campaign(self: Arc<Self>, health: Arc<Health>) {
        // The Lease's version, and when it was first seen. Only this replica's own clock counts.
        let mut observed = (String::new(), Instant::now());
        loop {
            health.report(match self.renew(&mut observed).await {
                Ok(()) | Err(ApiError::Conflict(_)) => Component::up(
                    COMPONENT,
                    if self.is_held() {
                        "leading"
                    } else {
                        "standing by"
                    },
                ),
                Err(error) => Component::down(
                    COMPONENT,
                    error.to_string(),
                    "check the controller's right to its Lease",
                ),
            });
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn renew(&self, observed: &mut (String, Instant)) -> Result<(), ApiError> {
        let began = Instant::now();
        let lease = match self.cluster.get(&api(), &self.namespace, &self.name).await {
            Err(ApiError::NotFound(_)) => {
                self.cluster
                    .create(
                        &api(),
                        &self.namespace,
                        json!({"metadata": {"name": self.name}}),
                    )
                    .await?
            }
            lease => lease?,
        };
        let version = lease.root().at("metadata.resourceVersion").to_text();
        let holder = lease.root().at("spec.holderIdentity").to_text();
        if version != observed.0 {
            *observed = (version.clone(), began);
        }
        if holder.is_empty() || holder == self.identity || observed.1.elapsed() >= DURATION {
            self.write(json!(self.identity), json!(version)).await?;
            *self.renewed.lock() = Some(began);
        } else {
            *self.paused.lock() = None;
        }
        Ok(())
    }

    async fn write(&self, holder: Value, version: Value) -> Result<(), ApiError> {
        let mut patch = json!({"spec": {
            "holderIdentity": holder,
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": format!("{:.6}", Timestamp::now()),
        }});
        if !version.is_null() {
            patch["metadata"]["resourceVersion"] = version;
        }
        if let Some(paused) = &*self.paused.lock() {
            patch["metadata"]["annotations"][PAUSED] =
                json!((!paused.is_empty()).then_some(paused));
        }
        self.cluster
            .patch(&api(), &self.namespace, &self.name, &Patch::Merge(patch))
            .await
            .map(drop)
    }

    /// Lets another replica take over at once, and logs what stays paused if none does.
    pub(crate) async fn resign(&self) {
        if let Some(paused) = self
            .paused
            .lock()
            .as_ref()
            .filter(|paused| !paused.is_empty())
        {
            tracing::warn!(paused, "these stay paused until a controller runs again");
        }
        if self.is_held() {
            let _ = self.write(Value::Null, Value::Null).await;
        }
    }
}
