//! The notations for managers and for durations.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::Serialize;

use super::KindPattern;
use super::notation::{Notation, deserialize_as_notation, is_made_of};
use crate::gitops;
use crate::k8s::object::{Kind, ObjectRef, glob};

deserialize_as_notation!(ManagerPattern, Span);

const MANAGER_SPELLING: &str = "a manager is written NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME";

/// `NAME`, `NAMESPACE/NAME` or `KIND/NAMESPACE/NAME`, with globs.
#[derive(Debug, Clone, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct ManagerPattern {
    /// `None` if the text is no kind at all, and so matches nothing.
    kind: Option<KindPattern>,
    namespace: String,
    name: String,
}

impl std::str::FromStr for ManagerPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::read_leniently(text).map_err(|_| MANAGER_SPELLING)
    }
}

impl Notation for ManagerPattern {
    fn read(text: &str) -> Result<Self, String> {
        let [kind, namespace, name] = manager_parts(text)
            .filter(|[_, namespace, name]| is_made_of(namespace, "-*?") && is_made_of(name, "-.*?"))
            .ok_or(MANAGER_SPELLING)?;
        Ok(Self {
            kind: Some(manager_kind(kind)?),
            namespace: namespace.into(),
            name: name.to_ascii_lowercase(),
        })
    }

    fn literally(text: &str) -> Option<Self> {
        let [kind, namespace, name] = manager_parts(text)?;
        Some(Self {
            kind: KindPattern::literally(kind),
            namespace: namespace.into(),
            name: name.to_ascii_lowercase(),
        })
    }
}

/// Returns the kind, the namespace and the name.
fn manager_parts(text: &str) -> Option<[&str; 3]> {
    let parts = match text.split('/').collect::<Vec<_>>()[..] {
        [name] => ["*", "*", name],
        [namespace, name] => ["*", namespace, name],
        [kind, namespace, name] => [kind, namespace, name],
        _ => return None,
    };
    // With upper case, what stands for the namespace is most likely a kind.
    (!parts.contains(&"") && !parts[1].contains(char::is_uppercase)).then_some(parts)
}

fn manager_kind(text: &str) -> Result<KindPattern, String> {
    let kinds: Vec<Kind> = gitops::KINDS.iter().map(|kind| kind.kind()).collect();
    let matches_any = |pattern: &KindPattern| {
        kinds
            .iter()
            .any(|kind| pattern.matches(kind.group, kind.kind))
    };
    KindPattern::read(text)
        .ok()
        .filter(matches_any)
        .ok_or_else(|| {
            let names: Vec<_> = kinds.iter().map(|kind| kind.kind).collect();
            format!("a manager's kind is one of {}", names.join(", "))
        })
}

impl ManagerPattern {
    pub fn matches(&self, manager: &ObjectRef) -> bool {
        glob(&self.name, &manager.name)
            && glob(&self.namespace, &manager.namespace)
            && self
                .kind
                .as_ref()
                .is_some_and(|kind| kind.matches(&manager.group, &manager.kind))
    }
}

/// A duration such as 90s, 30m or 1h30m.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct Span(pub SignedDuration);

impl std::str::FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let duration = text.parse().ok().filter(SignedDuration::is_positive);
        duration
            .map(Self)
            .ok_or("a duration is positive and has a unit of h, m or s, such as 30m or 4h")
    }
}

impl Notation for Span {
    fn read(text: &str) -> Result<Self, String> {
        Ok(text.parse::<Self>()?)
    }
}

impl std::fmt::Display for Span {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&format!("{:#}", self.0).replace(' ', ""))
    }
}

impl Serialize for Span {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
