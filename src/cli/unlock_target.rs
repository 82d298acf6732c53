//! The flags that name what `handsoff unlock` and `handsoff lock` act on.

use anyhow::{Context, bail};

use super::object_name::ObjectName;
use crate::api::unlock::{self, Coverage};
use crate::cluster::Connector;
use crate::gitops;
use crate::incident::commands::target::UnlockTarget;
use crate::k8s::object::{NAMESPACE, ObjectRef};
use crate::text::Usage;

#[derive(clap::Args)]
pub(crate) struct TargetFlags {
    #[command(flatten)]
    pub object: ObjectName,
    /// KIND/NAME is a manager, such as an Application: cover the objects that it deploys
    #[arg(long)]
    pub members: bool,
    /// Cover only the members in this namespace. This needs an Unlock there, not a ClusterUnlock
    #[arg(
        long,
        requires = "members",
        conflicts_with = "cluster",
        value_name = "NAMESPACE"
    )]
    within: Option<String>,
    /// Use a ClusterUnlock, which is needed for a write that has effects outside its namespace
    #[arg(long)]
    cluster: bool,
    /// Act for this user instead of yourself. Unlocking for others needs the right to grant
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
}

impl TargetFlags {
    fn coverage(&self, object: &ObjectRef) -> anyhow::Result<Coverage> {
        if self.members {
            if gitops::kind_of(object).is_none() {
                bail!(Usage(format!(
                    "--members needs a manager, and {object} is not one"
                )));
            }
            return Ok(Coverage::Members(object.into()));
        }
        if object.is(NAMESPACE) {
            return Ok(Coverage::Namespace(object.name.clone()));
        }
        Ok(Coverage::Object(object.into()))
    }

    pub(crate) async fn resolve(&self, connector: &Connector) -> anyhow::Result<UnlockTarget> {
        // Report a malformed name before connecting.
        self.object.split()?;
        let cluster = connector.connect().await?;
        let catalog = cluster.discover().await?;
        catalog
            .get(unlock::UNLOCK)
            .context("this cluster has no Unlock resource; it comes with handsoff's chart")?;
        let object = self
            .object
            .resolve(&catalog, connector.namespace_in(&cluster))?;
        let coverage = self.coverage(&object)?;
        let user = match &self.user {
            Some(user) => user.clone(),
            None => cluster.who_am_i().await?.username,
        };
        Ok(UnlockTarget {
            cluster,
            catalog,
            object,
            coverage,
            user,
            is_user_named: self.user.is_some(),
            within: self.within.clone(),
            is_cluster_wide: self.cluster,
        })
    }
}
