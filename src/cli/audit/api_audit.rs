//! The flag that names the API server's own audit log.

use std::path::PathBuf;

use crate::audit::input::apiserver_log;
use crate::audit::review::apiserver_log::ApiAudit;

#[derive(clap::Args)]
pub(super) struct ApiAuditFlags {
    /// The Kubernetes API server's own audit log, also as EKS, GKE or AKS export it: adds the impersonator, source address and outcome, and lists writes that failed open
    #[arg(long, value_name = "FILE")]
    api_audit: Vec<PathBuf>,
}

impl ApiAuditFlags {
    pub(super) fn read(&self) -> anyhow::Result<ApiAudit> {
        apiserver_log::read(&self.api_audit)
    }
}
