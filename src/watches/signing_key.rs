//! Loads the key that signs checkpoints, from a file or from the Secret that an installation's sidecars share.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::audit::record::signing::SigningKey;
use crate::cluster::{ApiError, Connector, Patch, built_in};
use crate::k8s::api_resources::Scope;
use crate::text::files;

const KEY: &str = "audit.key";
/// The sidecar delivers nothing while it waits.
const TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) fn from_file(path: &Path) -> anyhow::Result<SigningKey> {
    let read = || anyhow::Ok(SigningKey::parse(&files::read_text(path, 1)?)?);
    read().with_context(|| format!("--signing-key {}", path.display()))
}

/// The first sidecar to find the Secret empty makes the key.
pub(crate) fn from_secret(connector: &Connector, name: &str) -> anyhow::Result<SigningKey> {
    let load = async {
        let cluster = connector.connect().await?;
        let (api, namespace) = (
            built_in("", "Secret", Scope::Namespaced),
            connector.namespace_in(&cluster),
        );
        loop {
            let secret = cluster.get(&api, namespace, name).await?;
            if let Some(encoded) = secret.root().get("data").get(KEY).string() {
                return anyhow::Ok(SigningKey::parse(&files::text_of(
                    &BASE64_STANDARD.decode(&*encoded)?,
                )?)?);
            }
            let patch = json!({
                "metadata": {"resourceVersion": secret.root().at("metadata.resourceVersion").text()},
                "data": {KEY: BASE64_STANDARD.encode(SigningKey::generate_pem()?)},
            });
            match cluster
                .patch(&api, namespace, name, &Patch::Merge(patch))
                .await
            {
                Ok(_) | Err(ApiError::Conflict(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    };
    let in_time = connector
        .runtime
        .block_on(async { tokio::time::timeout(TIMEOUT, load).await });
    in_time
        .context("the API server did not answer")
        .flatten()
        .with_context(|| format!("--signing-secret {name}"))
}
