//! Finds the cluster and the user as kubectl does.

use std::net::IpAddr;
use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::ApiError;

#[derive(Debug, Clone, Default)]
pub(crate) struct Impersonation {
    pub user: Option<String>,
    pub uid: Option<String>,
    pub groups: Vec<String>,
}

impl Impersonation {
    pub(super) fn apply_to(&self, config: &mut kube::Config) {
        if self.user.is_some() {
            let user = &mut config.auth_info;
            user.impersonate.clone_from(&self.user);
            user.impersonate_uid.clone_from(&self.uid);
            user.impersonate_groups = Some(self.groups.clone());
        }
    }
}

pub(super) async fn load(
    path: Option<&Path>,
    context: Option<&str>,
) -> Result<kube::Config, ApiError> {
    let config = match path.map_or_else(read_usual_files, Kubeconfig::read_from) {
        Ok(file) => configure(file, context).await,
        Err(error) if path.is_none() && context.is_none() => {
            kube::Config::incluster().map_err(|_| error)
        }
        Err(error) => Err(error),
    };
    config.map_err(|error| {
        ApiError::Configuration(match error {
            // A parse error quotes the lines around it, and those hold credentials.
            KubeconfigError::Parse(_) => "it is not a valid kubeconfig file".into(),
            other => other.to_string(),
        })
    })
}

/// Unlike the library, kubectl passes over a missing file in `$KUBECONFIG`, and over an empty `current-context`.
fn read_usual_files() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let present: Vec<_> = std::env::split_paths(&listed)
        .filter(|path| path.exists())
        .collect();
    if present.is_empty() {
        return Kubeconfig::read();
    }
    present
        .iter()
        .try_fold(Kubeconfig::default(), |merged, path| {
            let mut next = Kubeconfig::read_from(path)?;
            next.current_context.take_if(|name| name.is_empty());
            merged.merge(next)
        })
}

async fn configure(
    file: Kubeconfig,
    context: Option<&str>,
) -> Result<kube::Config, KubeconfigError> {
    let has_own_proxy = names_a_proxy(&file, context.or(file.current_context.as_deref()));
    let options = KubeConfigOptions {
        context: context.map(str::to_owned),
        ..KubeConfigOptions::default()
    };
    let mut config = kube::Config::from_custom_kubeconfig(file, &options).await?;
    // For kubectl, `HTTPS_PROXY` never applies to loopback.
    if !has_own_proxy && config.cluster_url.host().is_some_and(is_loopback) {
        config.proxy_url = None;
    }
    Ok(config)
}

fn names_a_proxy(file: &Kubeconfig, context: Option<&str>) -> bool {
    let proxy = || {
        let context = file
            .contexts
            .iter()
            .find(|named| Some(&*named.name) == context)?;
        let name = &context.context.as_ref()?.cluster;
        let cluster = file.clusters.iter().find(|named| named.name == *name)?;
        cluster.cluster.as_ref()?.proxy_url.as_ref()
    };
    proxy().is_some_and(|url| !url.is_empty())
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}
