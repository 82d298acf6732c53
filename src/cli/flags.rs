//! The flags that several commands share: which cluster or dump to read, and which policy.

use std::path::Path;
use std::path::PathBuf;

use serde::Serialize;

use crate::cluster::installation::load_policy;
use crate::cluster::{Cluster, Connector, Impersonation, Timing};
use crate::git::commands::survey::Inputs;
use crate::policy::file::LoadedPolicy;
use crate::text::{data, output};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct ClusterFlags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, env = "HANDSOFF_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, env = "HANDSOFF_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate. May be repeated
    #[arg(long, global = true, requires = "as_user", value_name = "GROUP")]
    as_group: Vec<String>,
    /// The UID to impersonate
    #[arg(long, global = true, requires = "as_user", value_name = "UID")]
    as_uid: Option<String>,
}

impl ClusterFlags {
    pub(crate) fn connector(self, runtime: tokio::runtime::Handle) -> Connector {
        Connector {
            runtime,
            kubeconfig: self.kubeconfig,
            context: self.context,
            impersonation: Impersonation {
                user: self.as_user,
                uid: self.as_uid,
                groups: self.as_group,
            },
            namespace: self.namespace,
            timing: Timing::default(),
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct EvidenceFlags {
    /// Read a dump (`kubectl get -o yaml` or `-o json`) instead of a cluster: a file, a folder, or - for stdin
    #[arg(long, value_name = "PATH")]
    pub from: Vec<PathBuf>,
    #[command(flatten)]
    pub policy: PolicyFlag,
}

#[derive(clap::Args)]
pub(crate) struct PolicyFlag {
    /// The policy file [default: the installed one, if you may read it]
    #[arg(long, env = "HANDSOFF_POLICY", value_name = "FILE")]
    policy: Option<PathBuf>,
}

impl PolicyFlag {
    pub(crate) fn file(&self) -> Option<&Path> {
        self.policy.as_deref()
    }

    pub(crate) async fn load(
        &self,
        cluster: Option<&Cluster>,
    ) -> anyhow::Result<Option<LoadedPolicy>> {
        load_policy(self.file(), cluster).await
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Yaml,
}

impl Format {
    /// Text for the person. It goes to stderr where stdout holds data.
    pub(crate) fn say(self, text: &str) -> anyhow::Result<()> {
        if self == Self::Text {
            return output::print(text);
        }
        anstream::eprint!("{text}");
        Ok(())
    }

    pub(crate) fn print(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        output::print(&match self {
            Self::Text => text(),
            Self::Json => data::pretty_json(value)? + "\n",
            Self::Yaml => data::yaml(value)?,
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct SurveyFlags {
    /// Audit records, which add the person and the ticket: a SOURCE as for `audit log`, or nothing for the installation's
    #[arg(long, num_args = 0..=1, action = clap::ArgAction::Append, default_missing_value = "", value_name = "SOURCE")]
    audit: Vec<String>,
    /// The manager's folder in the repository, if you may not read the manager and the checkout does not define it. For a plain Helm release, its chart's folder
    #[arg(long, value_name = "DIR")]
    path: Option<String>,
    /// The values file of a plain Helm release, by its path in the repository
    #[arg(long, value_name = "FILE")]
    values: Option<String>,
    #[command(flatten)]
    policy: PolicyFlag,
}

impl SurveyFlags {
    pub(crate) fn inputs<'a>(&'a self, repository: Option<&'a Path>) -> Inputs<'a> {
        Inputs {
            repository,
            values: self.values.as_deref(),
            path: self.path.as_deref(),
            policy: self.policy.file(),
            audit: &self.audit,
            ..Inputs::default()
        }
    }
}
