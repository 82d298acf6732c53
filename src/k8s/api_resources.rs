//! The kinds that a cluster serves, and the names that kubectl accepts for them.

use super::object::{Kind, ObjectRef};
use crate::text::Usage;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ApiKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub short_names: Vec<String>,
    pub scope: Scope,
    pub listable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Namespaced,
    Cluster,
}

/// The kinds that a cluster serves. They are in the server's order of preference, which decides what an ambiguous name
/// means.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Catalog {
    pub kinds: Vec<ApiKind>,
    /// Groups whose discovery failed: a kind missing from one of these may still exist.
    pub partial_groups: Vec<String>,
}

/// Splits `deploy/web`.
pub(crate) fn split_kind_and_name(text: &str) -> Result<(&str, &str), Usage> {
    text.split_once('/')
        .filter(|(kind, name)| !kind.is_empty() && !name.is_empty())
        .ok_or_else(|| Usage("name one object as KIND/NAME, such as deploy/web".into()))
}

#[derive(Debug, thiserror::Error)]
#[error("the server has no resource type \"{0}\"")]
pub(crate) struct UnknownKind(String);

impl Catalog {
    /// The object that kubectl would mean by this kind and name.
    pub(crate) fn object_named(
        &self,
        kind: &str,
        name: &str,
        namespace: &str,
    ) -> Result<ObjectRef, UnknownKind> {
        let api = self.resolve(kind).ok_or_else(|| UnknownKind(kind.into()))?;
        Ok(ObjectRef::new(
            &api.group,
            &api.kind,
            api.scoped(namespace),
            name,
        ))
    }

    pub fn find(&self, group: &str, kind: &str) -> Option<&ApiKind> {
        self.kinds
            .iter()
            .find(|api| api.kind == kind && api.group == group)
    }

    pub fn get(&self, kind: Kind) -> Option<&ApiKind> {
        self.find(kind.group, kind.kind)
    }

    pub fn find_resource(&self, group: &str, plural: &str) -> Option<&ApiKind> {
        self.kinds
            .iter()
            .find(|api| api.plural == plural && api.group == group)
    }

    pub fn is_partial(&self, group: &str) -> bool {
        self.partial_groups.iter().any(|partial| partial == group)
    }

    /// Resolves `deploy`, `Deployment`, `deployments.apps` or `deployments.v1.apps`.
    pub fn resolve(&self, name: &str) -> Option<&ApiKind> {
        self.matching(name).next()
    }

    /// Every kind that `name` could mean, best first.
    pub fn matching(&self, name: &str) -> impl Iterator<Item = &ApiKind> {
        let name = name.to_ascii_lowercase();
        let (name, suffix) = name.split_once('.').unwrap_or((&name, ""));
        let in_group = self.kinds.iter().filter(|api| {
            let versioned = suffix
                .strip_prefix(&api.version)
                .map(|rest| rest.trim_start_matches('.'));
            suffix.is_empty() || suffix == api.group || versioned == Some(&api.group)
        });
        let by_name = in_group
            .clone()
            .filter(|api| api.plural == name || api.kind.eq_ignore_ascii_case(name));
        let by_short_name =
            in_group.filter(|api| api.short_names.iter().any(|short| short == name));
        by_name.chain(by_short_name).collect::<Vec<_>>().into_iter()
    }

    /// The kinds that have short names, for when there is no server to ask.
    pub fn well_known() -> Self {
        let mut catalog = Self::default();
        for (scope, table) in [
            (Scope::Namespaced, NAMESPACED),
            (Scope::Cluster, CLUSTER_SCOPED),
        ] {
            for (group, kind, short_names) in table {
                catalog
                    .kinds
                    .push(ApiKind::guessed(group, "v1", kind, scope, short_names));
            }
        }
        catalog
    }
}

impl ApiKind {
    /// As RBAC's messages give it, such as `deployments.apps`.
    pub(crate) fn resource_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
            .trim_end_matches('.')
            .into()
    }

    /// For use without discovery data. The plural is guessed from the kind by the rules of English.
    pub fn guessed(
        group: &str,
        version: &str,
        kind: &str,
        scope: Scope,
        short_names: &[&str],
    ) -> Self {
        let lower = kind.to_ascii_lowercase();
        let plural = match lower.strip_suffix('y') {
            Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
            _ if lower == "endpoints" => lower,
            _ if lower.ends_with(['s', 'x']) => format!("{lower}es"),
            _ => format!("{lower}s"),
        };
        let short_names = short_names.iter().map(|&name| name.into()).collect();
        Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            plural,
            short_names,
            scope,
            listable: true,
        }
    }

    pub fn api_version(&self) -> String {
        super::object::api_version(&self.group, &self.version)
    }

    /// Returns `namespace` for a namespaced kind, and an empty string for a cluster-scoped one.
    pub fn scoped<'a>(&self, namespace: &'a str) -> &'a str {
        match self.scope {
            Scope::Namespaced => namespace,
            Scope::Cluster => "",
        }
    }
}

/// Each row has a group, a kind and its short names.
type Table = &'static [(&'static str, &'static str, &'static [&'static str])];

const NAMESPACED: Table = &[
    ("", "ConfigMap", &["cm"]),
    ("", "Endpoints", &["ep"]),
    ("", "Event", &["ev"]),
    ("", "LimitRange", &["limits"]),
    ("", "PersistentVolumeClaim", &["pvc"]),
    ("", "Pod", &["po"]),
    ("", "ReplicationController", &["rc"]),
    ("", "ResourceQuota", &["quota"]),
    ("", "Secret", &[]),
    ("", "Service", &["svc"]),
    ("", "ServiceAccount", &["sa"]),
    ("apps", "DaemonSet", &["ds"]),
    ("apps", "Deployment", &["deploy"]),
    ("apps", "ReplicaSet", &["rs"]),
    ("apps", "StatefulSet", &["sts"]),
    ("autoscaling", "HorizontalPodAutoscaler", &["hpa"]),
    ("batch", "CronJob", &["cj"]),
    ("batch", "Job", &[]),
    ("networking.k8s.io", "Ingress", &["ing"]),
    ("networking.k8s.io", "NetworkPolicy", &["netpol"]),
    ("policy", "PodDisruptionBudget", &["pdb"]),
    ("rbac.authorization.k8s.io", "Role", &[]),
    ("rbac.authorization.k8s.io", "RoleBinding", &[]),
    ("argoproj.io", "Application", &["app", "apps"]),
    ("argoproj.io", "ApplicationSet", &["appset", "appsets"]),
    ("argoproj.io", "AppProject", &["appproj", "appprojs"]),
    ("kustomize.toolkit.fluxcd.io", "Kustomization", &["ks"]),
    ("helm.toolkit.fluxcd.io", "HelmRelease", &["hr"]),
    ("fluxcd.controlplane.io", "ResourceSet", &["rset"]),
    ("source.toolkit.fluxcd.io", "GitRepository", &["gitrepo"]),
    ("source.toolkit.fluxcd.io", "HelmRepository", &["helmrepo"]),
    ("source.toolkit.fluxcd.io", "OCIRepository", &["ocirepo"]),
];

const CLUSTER_SCOPED: Table = &[
    ("", "Namespace", &["ns"]),
    ("", "Node", &["no"]),
    ("", "PersistentVolume", &["pv"]),
    (
        "admissionregistration.k8s.io",
        "MutatingWebhookConfiguration",
        &[],
    ),
    (
        "admissionregistration.k8s.io",
        "ValidatingAdmissionPolicy",
        &[],
    ),
    (
        "admissionregistration.k8s.io",
        "ValidatingAdmissionPolicyBinding",
        &[],
    ),
    (
        "admissionregistration.k8s.io",
        "ValidatingWebhookConfiguration",
        &[],
    ),
    (
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        &["crd", "crds"],
    ),
    ("apiregistration.k8s.io", "APIService", &[]),
    ("networking.k8s.io", "IngressClass", &[]),
    ("rbac.authorization.k8s.io", "ClusterRole", &[]),
    ("rbac.authorization.k8s.io", "ClusterRoleBinding", &[]),
    ("scheduling.k8s.io", "PriorityClass", &["pc"]),
    ("storage.k8s.io", "StorageClass", &["sc"]),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_the_names_that_kubectl_takes() {
        let catalog = Catalog::well_known();
        for name in [
            "deploy",
            "Deployment",
            "DEPLOYMENTS",
            "deployments.apps",
            "deployment.v1.apps",
        ] {
            assert_eq!(
                catalog.resolve(name).map(|api| api.kind.as_str()),
                Some("Deployment"),
                "{name}"
            );
        }
        for name in ["networkpolicies", "ingresses", "endpoints", "pods.v1"] {
            assert!(catalog.resolve(name).is_some(), "{name}");
        }
        assert_eq!(catalog.resolve("deployments.batch"), None);
    }
}
