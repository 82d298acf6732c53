//! Loads the keys that seal values, from a file or a Secret.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwapOption;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::audit::record::seal::KeyRing;
use crate::cluster::{ApiError, Cluster, built_in};
use crate::k8s::api_resources::Scope;
use crate::runtime::health::{Component, Health};
use crate::runtime::tasks::Tasks;
use crate::text::files;

const COMPONENT: &str = "seal-keys";
const RELOAD_INTERVAL: Duration = Duration::from_secs(10);

/// Reads the keys from `place`, a file or `secret://NAMESPACE/NAME/KEY`. `cluster` is awaited only for a Secret.
pub(crate) async fn load(
    place: &str,
    cluster: impl Future<Output = Result<Cluster, ApiError>>,
) -> anyhow::Result<KeyRing> {
    let text = match place.strip_prefix("secret://") {
        Some(path) => read_secret(path, cluster).await,
        None => files::read_text(place, 1).map_err(Into::into),
    };
    text.and_then(|text| Ok(KeyRing::parse(&text)?))
        .with_context(|| format!("--seal-keys {place}"))
}

async fn read_secret(
    path: &str,
    cluster: impl Future<Output = Result<Cluster, ApiError>>,
) -> anyhow::Result<String> {
    let [namespace, name, key] = path.split('/').collect::<Vec<_>>()[..] else {
        anyhow::bail!("a Secret is written secret://NAMESPACE/NAME/KEY");
    };
    let api = built_in("", "Secret", Scope::Namespaced);
    let secret = cluster.await?.get(&api, namespace, name).await?;
    let encoded = secret.root().get("data").get(key).string();
    let bytes = BASE64_STANDARD.decode(&*encoded.context("the Secret has no such key")?)?;
    Ok(files::text_of(&bytes)?)
}

/// Loads the keys now, and keeps them current. If a reload fails, the last good keys stay in use.
pub(crate) async fn follow(
    tasks: &Tasks,
    place: Option<String>,
    cluster: &Cluster,
    health: &Arc<Health>,
) -> anyhow::Result<Arc<ArcSwapOption<KeyRing>>> {
    let Some(place) = place else {
        return Ok(Arc::default());
    };
    let ring = load(&place, ready(Ok(cluster.clone()))).await?;
    let current = Arc::new(ArcSwapOption::from_pointee(ring));
    tasks.spawn(
        COMPONENT,
        keep_reloading(
            place,
            cluster.clone(),
            Arc::clone(&current),
            Arc::clone(health),
        ),
    );
    Ok(current)
}

async fn keep_reloading(
    place: String,
    cluster: Cluster,
    current: Arc<ArcSwapOption<KeyRing>>,
    health: Arc<Health>,
) {
    loop {
        health.report(match load(&place, ready(Ok(cluster.clone()))).await {
            Ok(ring) => {
                let message = format!("sealing with {}", ring.sealing_key());
                current.store(Some(Arc::new(ring)));
                Component::up(COMPONENT, message)
            }
            Err(error) => Component::down(
                COMPONENT,
                format!("the last good keys stay in use: {error:#}"),
                "correct them",
            ),
        });
        tokio::time::sleep(RELOAD_INTERVAL).await;
    }
}
