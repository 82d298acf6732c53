//! The parts of a policy that pick objects: the rules that set a mode, and the ignored fields.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{FieldPath, KindPattern, ManagerPattern, Mode, Verdict};
use crate::k8s::object::{ObjectRef, glob};
use crate::k8s::selector::{Labels, Selector};

/// Matches when each of its conditions does.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    /// Globs for the namespace's name.
    #[serde(
        default,
        deserialize_with = "super::names::in_lower_case",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(min = 1))]
    pub namespaces: Vec<String>,
    /// A selector on the namespace's labels.
    #[serde(default, deserialize_with = "super::not_null")]
    #[schemars(with = "Selector")]
    pub namespace_selector: Option<Selector>,
    #[serde(default, deserialize_with = "super::not_empty")]
    #[schemars(length(min = 1))]
    pub kinds: Vec<KindPattern>,
    #[serde(default, deserialize_with = "super::not_empty")]
    #[schemars(length(min = 1))]
    pub managers: Vec<ManagerPattern>,
    pub mode: Mode,
    /// What deny mode does when a person creates or changes an object that no GitOps manager has. The default is allow.
    #[serde(default)]
    pub unmanaged: Option<Verdict>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ignore {
    /// If left out, every kind.
    #[serde(default, deserialize_with = "super::not_empty")]
    #[schemars(length(min = 1))]
    pub kinds: Vec<KindPattern>,
    /// Globs for the namespace's name. If left out, everywhere.
    #[serde(
        default,
        deserialize_with = "super::names::in_lower_case",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(min = 1))]
    pub namespaces: Vec<String>,
    pub paths: Vec<FieldPath>,
}

/// The object whose mode is wanted, as far as rules can tell objects apart.
#[derive(Debug, Clone, Copy)]
pub struct Placement<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    /// Empty for a cluster-scoped object, which matches no condition on namespaces.
    pub namespace: &'a str,
    pub labels: &'a Labels,
    pub manager: Option<&'a ObjectRef>,
}

/// An empty list is no condition.
pub(crate) fn any_or_empty<T>(patterns: &[T], test: impl FnMut(&T) -> bool) -> bool {
    patterns.is_empty() || patterns.iter().any(test)
}

impl Rule {
    pub(super) fn matches(&self, placement: Placement<'_>) -> bool {
        self.matches_names(placement)
            && self.matches_manager(placement)
            && self
                .namespace_selector
                .as_ref()
                .is_none_or(|selector| selector.matches(placement.labels))
    }

    /// The conditions that need only the kind and the namespace, not its labels or the manager.
    pub fn matches_names(
        &self,
        Placement {
            group,
            kind,
            namespace,
            ..
        }: Placement<'_>,
    ) -> bool {
        any_or_empty(&self.namespaces, |pattern| {
            !namespace.is_empty() && glob(pattern, namespace)
        }) && (self.namespace_selector.is_none() || !namespace.is_empty())
            && any_or_empty(&self.kinds, |pattern| pattern.matches(group, kind))
    }

    pub fn matches_manager(&self, Placement { manager, .. }: Placement<'_>) -> bool {
        any_or_empty(&self.managers, |pattern| {
            manager.is_some_and(|manager| pattern.matches(manager))
        })
    }
}

impl Ignore {
    pub fn applies_to(&self, object: &ObjectRef) -> bool {
        any_or_empty(&self.kinds, |pattern| {
            pattern.matches(&object.group, &object.kind)
        }) && any_or_empty(&self.namespaces, |pattern| glob(pattern, object.home()))
    }
}
