//! Watches our own webhook configuration. The API server asks no webhook about a change to a webhook
//! configuration, so such a change cannot be denied, only recorded.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};

use super::secret_path::{self, is_guard};
use crate::audit::journal::Journal;
use crate::audit::record::{Body, Phase};
use crate::cluster::installation::webhook_configurations;
use crate::cluster::{Cluster, Query, Watch, WatchEvent};
use crate::k8s::json::Node;
use crate::runtime::health::{Component, Health};
use crate::watches::policy_map::PolicyMap;
use crate::webhook::callers::{Callers, SECRET_PREFIX};

pub(super) const COMPONENT: &str = "registration";

#[derive(PartialEq)]
enum SeenConfiguration {
    Missing,
    /// The webhooks, without the secret path, and without `caBundle` if we manage that ourselves.
    Present(Vec<Value>),
}

impl SeenConfiguration {
    /// What keeps edits from being sent to us, and how to mend it.
    fn trouble(&self) -> Option<(&'static str, &'static str)> {
        let has_selector = |webhook: &Value| {
            let mut parts = webhook["objectSelector"].as_object().into_iter().flatten();
            parts.any(|(_, part)| ![json!(null), json!({}), json!([])].contains(part))
        };
        match self {
            Self::Missing => Some(("is missing", "restore it with `helm upgrade` or a sync")),
            Self::Present(webhooks) if webhooks.iter().any(has_selector) => Some((
                "is switched off by an objectSelector",
                "remove the selector, as docs/operating.md shows",
            )),
            Self::Present(_) => None,
        }
    }
}

/// The match conditions of the entries that guard, if they are all that differs from `before`.
fn only_new_conditions<'a>(
    before: &SeenConfiguration,
    now: &'a SeenConfiguration,
) -> Option<Vec<&'a str>> {
    let (SeenConfiguration::Present(before), SeenConfiguration::Present(now)) = (before, now)
    else {
        return None;
    };
    let without_conditions = |webhook: &Value| {
        let mut rest = webhook.clone();
        json_patch::merge(&mut rest, &json!({"matchConditions": null}));
        rest
    };
    let guards = now
        .iter()
        .filter(|webhook| webhook["name"].as_str().is_some_and(is_guard));
    let conditions = guards
        .filter_map(|webhook| webhook["matchConditions"].as_array())
        .flatten();
    before
        .iter()
        .map(without_conditions)
        .eq(now.iter().map(without_conditions))
        .then(|| {
            conditions
                .filter_map(|condition| condition["expression"].as_str())
                .collect()
        })
}

pub(crate) struct WebhookConfigWatcher {
    pub cluster: Cluster,
    pub name: String,
    pub health: Arc<Health>,
    pub journal: Arc<Journal>,
    pub changed: Arc<Notify>,
    pub callers: Arc<Callers>,
    /// Whether we manage `caBundle`. Its changes are then not recorded, because it changes with every rotation, and is
    /// restored at once if somebody else touches it.
    pub keeps_ca_bundle: bool,
}

impl WebhookConfigWatcher {
    /// With `policy`, new match conditions that follow from it are not taken for a loss of sight.
    pub(crate) async fn run_beside(self, policy: Option<PolicyMap>) {
        let (sender, mut sightings) = mpsc::unbounded_channel();
        let observe = async {
            let mut last = None;
            while let Some(now) = sightings.recv().await {
                self.observe(last.as_ref(), &now, policy.as_ref()).await;
                last = Some(now);
            }
        };
        tokio::join!(self.watch(|seen| drop(sender.send(seen))), observe);
    }

    async fn watch(&self, on_seen: impl Fn(SeenConfiguration)) {
        let query = Query {
            name: Some(&self.name),
            ..Query::default()
        };
        let mut listed = SeenConfiguration::Missing;
        let api = webhook_configurations();
        let mut watch = Watch::new(&self.cluster, &api, query);
        loop {
            let on_event = |event: WatchEvent<'_>| match event {
                WatchEvent::ListBegins => listed = SeenConfiguration::Missing,
                WatchEvent::Listed(object) => listed = self.read(object),
                WatchEvent::ListEnds => {
                    on_seen(std::mem::replace(&mut listed, SeenConfiguration::Missing));
                }
                WatchEvent::Applied(object) => on_seen(self.read(object)),
                WatchEvent::Deleted(_) => on_seen(SeenConfiguration::Missing),
            };
            let error = watch.run(on_event).await;
            self.health.report(Component::down(
                COMPONENT,
                format!("it cannot be watched: {error}"),
                "check handsoff's RBAC",
            ));
        }
    }

    fn read(&self, configuration: Node<'_>) -> SeenConfiguration {
        secret_path::follow(&self.callers, &self.health, configuration);
        let mut webhooks: Vec<_> = configuration
            .get("webhooks")
            .items()
            .filter_map(Node::to_value)
            .collect();
        for webhook in &mut webhooks {
            if self.keeps_ca_bundle {
                json_patch::merge(webhook, &json!({"clientConfig": {"caBundle": null}}));
            }
            // Reviews are served at each of these.
            let path = webhook["clientConfig"]["service"]["path"].as_str();
            if path.is_some_and(|path| path == "/validate" || path.starts_with(SECRET_PREFIX)) {
                json_patch::merge(
                    webhook,
                    &json!({"clientConfig": {"service": {"path": null}}}),
                );
            }
        }
        SeenConfiguration::Present(webhooks)
    }

    /// Records how the configuration differs from the `last` one seen, and reports its state.
    async fn observe(
        &self,
        last: Option<&SeenConfiguration>,
        now: &SeenConfiguration,
        policy: Option<&PolicyMap>,
    ) {
        self.changed.notify_one();
        self.callers.doubted.notify_one();
        let describe =
            |what: &str| format!("the ValidatingWebhookConfiguration {} {what}", self.name);
        let blindness = match (
            last.and_then(SeenConfiguration::trouble),
            now.trouble(),
            last,
        ) {
            (None, Some((what, _)), _) => Some((Phase::Begin, what)),
            (Some(_), None, _) => Some((Phase::End, "is in place")),
            (None, None, Some(last)) if last != now && !follows_from(policy, last, now).await => {
                Some((Phase::Change, "was changed"))
            }
            _ => None,
        };
        if let Some((phase, what)) = blindness {
            self.journal.append(Body::Blind {
                subject: COMPONENT.into(),
                phase,
                cause: describe(what),
            });
        }
        self.health.report(match now.trouble() {
            None => Component::up(COMPONENT, describe("is in place")),
            Some((what, fix)) => Component::down(
                COMPONENT,
                describe(&format!("{what}, so nothing is guarded")),
                fix,
            ),
        });
    }
}

async fn follows_from(
    policy: Option<&PolicyMap>,
    last: &SeenConfiguration,
    now: &SeenConfiguration,
) -> bool {
    match (policy, only_new_conditions(last, now)) {
        (Some(policy), Some(expressions)) => policy.accounts_for(&expressions).await,
        _ => false,
    }
}
