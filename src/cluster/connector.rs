//! Which cluster a command talks to, and as whom.

use std::path::PathBuf;

use super::{ApiError, Cluster, Impersonation, Timing};

/// Connects only when asked, because many commands need no cluster.
#[derive(Clone)]
pub(crate) struct Connector {
    /// Commands enter the runtime themselves, because those that use the blocking PostgreSQL client must stay outside it.
    pub runtime: tokio::runtime::Handle,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub impersonation: Impersonation,
    /// From `-n`.
    pub namespace: Option<String>,
    pub timing: Timing,
}

impl Connector {
    pub(crate) async fn connect(&self) -> Result<Cluster, ApiError> {
        Cluster::connect_as(
            self.kubeconfig.as_deref(),
            self.context.as_deref(),
            &self.impersonation,
            self.timing,
        )
        .await
    }

    /// The namespace from `-n`, or else that of the kubeconfig context.
    pub(crate) fn namespace_in<'a>(&'a self, cluster: &'a Cluster) -> &'a str {
        self.namespace
            .as_deref()
            .unwrap_or(cluster.default_namespace())
    }
}
