//! Names for Kubernetes objects and kinds, and the parts of metadata that several modules read.

use serde::{Deserialize, Serialize};

use super::json::Node;

pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A kind that handsoff knows by name. It has no API version, because all versions serve the same objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub group: &'static str,
    pub kind: &'static str,
}

pub(crate) const NAMESPACE: Kind = Kind {
    group: "",
    kind: "Namespace",
};
pub(crate) const SECRET: Kind = Kind {
    group: "",
    kind: "Secret",
};
pub(crate) const CRD: Kind = Kind {
    group: "apiextensions.k8s.io",
    kind: "CustomResourceDefinition",
};

impl Kind {
    pub fn named(self, namespace: &str, name: &str) -> ObjectRef {
        ObjectRef::new(self.group, self.kind, namespace, name)
    }
}

/// `group` is empty for the core group, `namespace` for a cluster-scoped object.
#[derive(
    Debug, Clone, Default, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[expect(
    clippy::derived_hash_with_manual_eq,
    reason = "equality is that of all fields"
)]
pub struct ObjectRef {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// The hub that the object is on. It is left out for an object in this cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub hub: String,
}

impl PartialEq for ObjectRef {
    fn eq(&self, other: &Self) -> bool {
        // An empty string points at no memory, which makes glibc's `memcmp` slow on CPUs with AVX-512. `hub` nearly
        // always is one, and the derived comparison took 3% of a review.
        let is_same = |left: &str, right: &str| {
            left.len() == right.len() && (left.is_empty() || left == right)
        };
        let Self {
            group,
            kind,
            namespace,
            name,
            hub,
        } = self;
        is_same(name, &other.name)
            && is_same(namespace, &other.namespace)
            && is_same(kind, &other.kind)
            && is_same(group, &other.group)
            && is_same(hub, &other.hub)
    }
}

impl ObjectRef {
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            hub: String::new(),
        }
    }

    pub fn of(object: Node<'_>) -> Self {
        let metadata = object.get("metadata");
        Self::new(
            group_of(&object.get("apiVersion").text()),
            &object.get("kind").text(),
            &metadata.get("namespace").text(),
            &metadata.get("name").text(),
        )
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.kind && self.group == kind.group
    }

    /// `namespace/name`, or the name alone.
    pub fn qualified_name(&self) -> String {
        if self.namespace.is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.namespace, self.name)
        }
    }

    /// The namespace whose mode applies to the object. For a Namespace object, that is the namespace itself.
    pub fn home(&self) -> &str {
        if self.is(NAMESPACE) {
            &self.name
        } else {
            &self.namespace
        }
    }

    /// The object as kubectl arguments that are safe to paste into a shell, such as `deployment/web -n shop`.
    pub fn for_kubectl(&self) -> String {
        let Self {
            group,
            kind,
            namespace,
            name,
            ..
        } = self;
        let kind = kind.to_lowercase();
        // Another API group may have a kind with the same name as a custom one.
        let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
        let target = if is_custom {
            format!("{kind}.{group}/{name}")
        } else {
            format!("{kind}/{name}")
        };
        let target = shell_word(&target);
        if namespace.is_empty() {
            target
        } else {
            format!("{target} -n {namespace}")
        }
    }

    /// The API server never shows these kinds to a webhook.
    pub fn is_unguardable(&self) -> bool {
        self.group == "admissionregistration.k8s.io"
    }
}

impl std::fmt::Display for ObjectRef {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} {}", self.kind, self.qualified_name())?;
        if self.hub.is_empty() {
            Ok(())
        } else {
            write!(formatter, " on hub {}", self.hub)
        }
    }
}

/// Quotes `text` for a shell, unless it is safe as it is.
pub(crate) fn shell_word(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c));
    if is_plain {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

pub(crate) fn api_version(group: &str, version: &str) -> String {
    if group.is_empty() {
        version.into()
    } else {
        format!("{group}/{version}")
    }
}

pub fn group_of(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

impl OwnerReference {
    pub fn controller_in(metadata: Node<'_>) -> Option<Self> {
        let owner = metadata
            .get("ownerReferences")
            .items()
            .find(|owner| owner.get("controller").is_true())?;
        let field = |name| owner.get(name).to_text();
        Some(Self {
            api_version: field("apiVersion"),
            kind: field("kind"),
            name: field("name"),
            uid: field("uid"),
        })
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }
}

/// Splits `system:serviceaccount:NAMESPACE:NAME`.
pub(crate) fn service_account(username: &str) -> Option<(&str, &str)> {
    username
        .strip_prefix("system:serviceaccount:")?
        .split_once(':')
}

/// `*` matches any run of characters, `?` any one.
pub(crate) fn glob(pattern: &str, text: &str) -> bool {
    if pattern.contains(['*', '?']) {
        wildmatch::WildMatch::new(pattern).matches(text)
    } else {
        pattern == text
    }
}

/// The groups with a dot whose types are compiled into the API server. Others under `k8s.io`, such as the Gateway API's, are
/// custom resources.
const BUILT_IN_GROUPS: [&str; 11] = [
    "admissionregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

pub(crate) fn is_built_in(group: &str) -> bool {
    !group.contains('.') || BUILT_IN_GROUPS.contains(&group)
}
