//! A serving certificate and key that something else, such as cert-manager, keeps up to date in two files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{COMPONENT, ServingCertificate, TlsError};
use crate::runtime::health::{Component, Health};
use crate::runtime::tasks::Tasks;

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    std::fs::read(path).map_err(|error| TlsError::Unreadable(path.display().to_string(), error))
}

/// Loads the certificate and its key now, and again whenever their content changes.
pub(crate) fn spawn_reloader(
    tasks: &Tasks,
    [chain_path, key_path]: [PathBuf; 2],
    serving: Arc<ServingCertificate>,
    health: Arc<Health>,
) -> Result<(), TlsError> {
    let mut reloader = Reloader {
        chain_path,
        key_path,
        serving,
        loaded: None,
    };
    health.report(reloader.load()?);
    tasks.spawn("certificate-files", async move {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            health.report(reloader.load().unwrap_or_else(|error| {
                Component::down(
                    COMPONENT,
                    format!("the last good pair stays in use: {error}"),
                    "write a certificate and key that match",
                )
            }));
        }
    });
    Ok(())
}

struct Reloader {
    chain_path: PathBuf,
    key_path: PathBuf,
    serving: Arc<ServingCertificate>,
    /// The content of the two files when they were last accepted.
    loaded: Option<[Vec<u8>; 2]>,
}

impl Reloader {
    fn load(&mut self) -> Result<Component, TlsError> {
        let pair = [read(&self.chain_path)?, read(&self.key_path)?];
        if self.loaded.as_ref() != Some(&pair) {
            let [chain, key] = &pair;
            self.serving.replace(chain, key)?;
            self.loaded = Some(pair);
        }
        Ok(self.serving.health())
    }
}
