//! Who is asking.

use serde::{Deserialize, Serialize};

use crate::gitops::argo::accounts as argo;
use crate::gitops::{flux, is_argo_api_server};
use crate::k8s::admission::User;
use crate::k8s::object::{glob, service_account};
use crate::policy::Policy;

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    Person,
    Manager,
    System,
    Exempt,
    Automation,
}

const POD_NAME: &str = "authentication.kubernetes.io/pod-name";
const CREDENTIAL_ID: &str = "authentication.kubernetes.io/credential-id";

/// How a service account came to be the caller, where its class depends on that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Credential {
    Impersonated,
    PodBound,
    // A long-lived token from a Secret.
    Legacy,
}

impl Credential {
    /// `None` for a user who is no service account, and for a requested token that is bound to no pod.
    pub fn of(user: &User) -> Option<Self> {
        service_account(&user.username)?;
        // An aggregated API server drops the UID but keeps `extra`. Only impersonation has neither.
        if user.extra.contains_key(POD_NAME) {
            Some(Self::PodBound)
        } else if user.extra.contains_key(CREDENTIAL_ID) {
            None
        } else if user.uid.is_empty() {
            Some(Self::Impersonated)
        } else {
            Some(Self::Legacy)
        }
    }

    /// A user of whom [`Self::of`] gives `credential`.
    pub fn user(credential: Option<Self>, username: &str, groups: &[String]) -> User {
        let mut user = User {
            username: username.into(),
            groups: groups.into(),
            ..User::default()
        };
        if credential != Some(Self::Impersonated) {
            user.uid = "known".into();
        }
        let extra = match credential {
            Some(Self::PodBound) => Some(POD_NAME),
            None => Some(CREDENTIAL_ID),
            Some(Self::Impersonated | Self::Legacy) => None,
        };
        user.extra.extend(extra.map(|key| (key.into(), Vec::new())));
        user
    }
}

/// Built-in names hold at most one `*`, at their start or end. No manager's namespace may hold one: anybody who can
/// make a namespace could then name a service account after a controller.
type NamePatterns = &'static [&'static str];

const MANAGER_ACCOUNTS: &[(&str, NamePatterns)] = &[
    (argo::NAMESPACE, argo::CONTROLLERS),
    (argo::OPENSHIFT_NAMESPACE, argo::CONTROLLERS),
    (argo::REMOTE_MANAGER.0, &[argo::REMOTE_MANAGER.1]),
    (flux::NAMESPACE, flux::CONTROLLERS),
];

/// The controller manager's accounts in `kube-system`. Its tokens are never bound to a pod, which tells it from an
/// add-on that is also called something-controller.
const CONTROLLER_MANAGER_ACCOUNTS: NamePatterns = &[
    "*-controller",
    "generic-garbage-collector",
    "horizontal-pod-autoscaler",
    "legacy-service-account-token-cleaner",
    "persistent-volume-binder",
    "pod-garbage-collector",
    "root-ca-cert-publisher",
    "bootstrap-signer",
    "token-cleaner",
    "cloud-provider",
];

const SYSTEM_USERS: NamePatterns = &[
    "system:apiserver",
    "system:kube-controller-manager",
    "system:kube-scheduler",
    "system:kube-proxy",
    "system:cloud-controller-manager",
    "system:node:*",
    // EKS
    "eks:*",
    // GKE
    "system:addon-manager",
    "system:cluster-autoscaler",
    "system:clustermetrics",
    "system:gcp-controller-manager",
    "system:gke-*",
    "system:l7-lb-controller",
    "system:managed-certificate-controller",
    "system:vpa-recommender",
    // AKS
    "aksService",
    "hcpService",
    // k3s and RKE2
    "system:k3s-*",
    "k3s-cloud-controller-manager",
    "system:rke2-*",
    "rke2-cloud-controller-manager",
    // OpenShift
    "system:openshift-*",
    "system:serviceaccount:openshift-apiserver:*",
    "system:serviceaccount:openshift-cluster-version:*",
    "system:serviceaccount:openshift-controller-manager:*",
    "system:serviceaccount:openshift-infra:*",
    "system:serviceaccount:openshift-kube-apiserver:*",
    "system:serviceaccount:openshift-kube-controller-manager:*",
    "system:serviceaccount:openshift-kube-scheduler:*",
];

/// Names that machines have. No list is complete, so these are families of names. Their writes get a warning at
/// most, unless they come from kubectl.
const LIKELY_MACHINES: NamePatterns = &[
    "system:*",
    "gardener.cloud:system:*",
    "*.gserviceaccount.com",
    "acsService",
    "cloud-controller-manager",
    "kube-apiserver*",
    "kube-controller-manager",
    "kubelet*",
];

/// The names in those families that people have. Service accounts have rules of their own.
const UNLIKELY_MACHINES: NamePatterns = &[
    "system:admin",
    "system:anonymous",
    "system:serviceaccount:*",
];

/// Accounts of a platform's own namespaces. Its control plane often runs outside the cluster, so its tokens are bound
/// to no pod.
const PLATFORM_ACCOUNTS: NamePatterns = &[
    "system:serviceaccount:kube-system:*",
    "system:serviceaccount:cattle-*",
    "system:serviceaccount:gke-*",
    "system:serviceaccount:openshift-*",
];

/// The built-in lists as globs, from which the chart builds its `matchConditions`.
pub fn built_in_globs() -> serde_json::Value {
    let accounts = |home: &str, names: &[&str]| {
        names
            .iter()
            .map(|name| format!("system:serviceaccount:{home}:{name}"))
            .collect::<Vec<_>>()
    };
    let managers = MANAGER_ACCOUNTS
        .iter()
        .flat_map(|(home, names)| accounts(home, names));
    serde_json::json!({
        "people": accounts("*", &[&format!("*{}", argo::API_SERVER)]),
        "controllers": managers.chain(SYSTEM_USERS.iter().map(|&name| name.into())).collect::<Vec<_>>(),
        "controllerManager": accounts("kube-system", CONTROLLER_MANAGER_ACCOUNTS),
        "likelyMachines": LIKELY_MACHINES,
        "unlikelyMachines": UNLIKELY_MACHINES,
        "platformAccounts": PLATFORM_ACCOUNTS,
    })
}

fn is_among(names: NamePatterns, name: &str) -> bool {
    names.iter().any(
        |pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
            (Some(end), _) => name.ends_with(end),
            (_, Some(start)) => name.starts_with(start),
            _ => name == *pattern,
        },
    )
}

fn is_listed(patterns: &[String], user: &User) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.strip_prefix("group:") {
            Some(pattern) => user.groups.iter().any(|group| glob(pattern, group)),
            None => glob(pattern, &user.username),
        })
}

impl Class {
    /// Whether its requests are allowed unseen.
    pub fn passes(self) -> bool {
        matches!(self, Self::Manager | Self::System)
    }
}

/// `is_impersonated_by_manager` is asked, with its namespace and name, only about an impersonated service account.
pub fn classify(
    user: &User,
    from_kubectl: bool,
    policy: &Policy,
    is_impersonated_by_manager: impl FnOnce((&str, &str)) -> bool,
) -> Class {
    let account = service_account(&user.username);
    let credential = Credential::of(user);
    let impersonated = credential == Some(Credential::Impersonated);
    let pod_bound = credential == Some(Credential::PodBound);
    if is_named_a_person(user, policy) || (impersonated && from_kubectl) {
        return Class::Person;
    }
    if is_listed(&policy.actors.managers, user)
        || policy
            .hubs
            .iter()
            .any(|hub| is_listed(&hub.identities, user))
        || (impersonated && account.is_some_and(is_impersonated_by_manager))
    {
        return Class::Manager;
    }
    let (namespace, name) = account.unwrap_or_default();
    let is_manager = MANAGER_ACCOUNTS
        .iter()
        .any(|(home, names)| *home == namespace && is_among(names, name));
    let is_system = is_among(SYSTEM_USERS, &user.username)
        || (namespace == "kube-system"
            && !pod_bound
            && is_among(CONTROLLER_MANAGER_ACCOUNTS, name));
    if impersonated && is_manager && namespace == flux::NAMESPACE {
        // Flux impersonates its own accounts, through a flag that no object shows.
        Class::Automation
    } else if impersonated && (is_manager || is_system) {
        Class::Person
    } else if is_manager {
        Class::Manager
    } else if is_system {
        Class::System
    } else if is_listed(&policy.actors.exempt, user) {
        Class::Exempt
    } else if is_known_automation(user, policy)
        || impersonated
        || (!from_kubectl && is_likely_a_machine(user))
    {
        Class::Automation
    } else {
        Class::Person
    }
}

pub(crate) fn is_named_a_person(user: &User, policy: &Policy) -> bool {
    is_listed(&policy.actors.people, user) || is_argo_api_server(&user.username)
}

/// Whether this is automation for certain, and not only by its name or by the kind of its token.
pub(crate) fn is_known_automation(user: &User, policy: &Policy) -> bool {
    is_listed(&policy.actors.automation, user) || Credential::of(user) == Some(Credential::PodBound)
}

/// Such an account may be an operator's, or that of a person or a job with kubectl. An autoscaler's is neither.
pub(crate) fn is_unlisted_pod(user: &User, policy: &Policy) -> bool {
    let is_autoscaler = service_account(&user.username)
        .is_some_and(|(_, name)| name == "keda-operator" || name.contains("autoscaler"));
    Credential::of(user) == Some(Credential::PodBound)
        && !is_listed(&policy.actors.automation, user)
        && !is_autoscaler
}

fn is_likely_a_machine(user: &User) -> bool {
    let name = &user.username;
    Credential::of(user) == Some(Credential::Legacy)
        || is_among(PLATFORM_ACCOUNTS, name)
        || (is_among(LIKELY_MACHINES, name) && !is_among(UNLIKELY_MACHINES, name))
}

/// Whether an account has the name of one of Argo CD's controllers, in whichever namespace.
pub(super) fn is_named_like_an_argo_controller(name: &str) -> bool {
    is_among(argo::CONTROLLERS, name)
}

#[cfg(test)]
mod tests;
