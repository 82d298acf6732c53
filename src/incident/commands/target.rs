//! What `handsoff unlock` and `handsoff lock` act on.

use crate::api::unlock::Coverage;
use crate::cluster::Cluster;
use crate::k8s::api_resources::Catalog;
use crate::k8s::object::{ObjectRef, shell_word};

pub(crate) struct UnlockTarget {
    pub cluster: Cluster,
    pub catalog: Catalog,
    pub object: ObjectRef,
    pub coverage: Coverage,
    /// Who may edit.
    pub user: String,
    /// Whether `user` was named, and need not be the caller.
    pub is_user_named: bool,
    /// The only namespace in which a manager's members are covered.
    pub within: Option<String>,
    /// Whether a ClusterUnlock was asked for.
    pub is_cluster_wide: bool,
}

impl UnlockTarget {
    pub(crate) fn covers_members(&self) -> bool {
        matches!(self.coverage, Coverage::Members(_))
    }

    /// The namespace in which a new unlock is created. It is empty for a ClusterUnlock.
    pub(crate) fn unlock_namespace(&self) -> &str {
        // A manager's members may be in any namespace, unless `--within` names one.
        if self.within.is_none() && (self.is_cluster_wide || self.covers_members()) {
            return "";
        }
        self.home()
    }

    /// The namespace from `--within`, or else the object's own.
    pub(crate) fn home(&self) -> &str {
        self.within.as_deref().unwrap_or(self.object.home())
    }

    /// The arguments that name this target to `handsoff lock`.
    pub(crate) fn as_arguments(&self) -> String {
        let mut arguments = vec![self.object.for_kubectl()];
        if self.covers_members() {
            arguments.push("--members".into());
        }
        if let Some(namespace) = &self.within {
            arguments.push(format!("--within {namespace}"));
        }
        if self.is_user_named {
            arguments.push(format!("--user {}", shell_word(&self.user)));
        }
        arguments.join(" ")
    }
}
