//! Watches the ConfigMap that holds the policy. The kubelet takes a minute or more to update the mounted file, and going
//! back from deny mode cannot wait for that.

use std::sync::Arc;

use super::policy::PolicyFile;
use crate::cluster::{Cluster, Query, Watch, WatchEvent, built_in};
use crate::k8s::api_resources::{ApiKind, Scope};
use crate::k8s::json::Node;
use crate::k8s::json::hash::sha256;
use crate::runtime::health::{Component, Health};

const COMPONENT: &str = "policy-map";
const POLICY_KEY: &str = "policy.yaml";
const CONDITIONS_KEY: &str = "match-conditions.sha256";

#[derive(Clone)]
pub(crate) struct PolicyMap {
    pub cluster: Cluster,
    pub namespace: String,
    pub name: String,
}

fn api() -> ApiKind {
    built_in("", "ConfigMap", Scope::Namespaced)
}

pub(crate) fn digest_in(map: Node<'_>) -> String {
    sha256(map.get("data").get(POLICY_KEY).text().as_bytes())
}

impl PolicyMap {
    pub(crate) async fn follow(self, policy: Arc<PolicyFile>, health: Arc<Health>) {
        let query = Query {
            namespace: &self.namespace,
            name: Some(&self.name),
            ..Query::default()
        };
        let mut last_digest = policy.current.load().digest.clone();
        let mut take = |map: Node<'_>, is_listed: bool| {
            let text = map.get("data").get(POLICY_KEY).to_text();
            let digest = digest_in(map);
            // While the watch was down, the file may have put something else in force.
            let is_stale = is_listed && policy.current.load().digest != digest;
            policy.set_map_watched(true);
            if digest != last_digest || is_stale {
                last_digest = digest;
                policy.reload(Ok(text));
            }
        };
        let api = api();
        let mut watch = Watch::new(&self.cluster, &api, query);
        loop {
            let on_event = |event: WatchEvent<'_>| match event {
                WatchEvent::Listed(map) => take(map, true),
                WatchEvent::Applied(map) => take(map, false),
                WatchEvent::ListEnds => {
                    health.report(Component::up(COMPONENT, "watching"));
                }
                WatchEvent::ListBegins | WatchEvent::Deleted(_) => {}
            };
            let error = watch.run(on_event).await;
            policy.set_map_watched(false);
            let message = format!("a new policy takes a minute or more to arrive: {error}");
            health.report(Component::degraded(
                COMPONENT,
                message,
                "check handsoff's RBAC",
            ));
        }
    }

    /// Whether these are the match conditions that the chart derives from the policy.
    pub(crate) async fn accounts_for(&self, expressions: &[&str]) -> bool {
        let map = self.cluster.get(&api(), &self.namespace, &self.name).await;
        let digest = sha256(expressions.join("\n").as_bytes());
        map.is_ok_and(|map| map.root().get("data").get(CONDITIONS_KEY).text() == digest)
    }
}
