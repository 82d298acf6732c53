//! How a client-side apply merges each map and list. These are the patch strategies of the Kubernetes API.

use crate::fields::list_keys;
use crate::fields::path::Step;
use crate::k8s::json::Node;
use crate::k8s::object::group_of;
use crate::k8s::object::is_built_in;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ListStrategy {
    /// Items are paired by this field or, without one, by their value.
    Merge(Option<&'static str>),
    Replace,
    /// Replaced too, but Argo CD compares only the fields that Git's item at the same position has.
    ReplaceByPosition,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MapStrategy {
    Merge,
    /// Fields that Git lacks are dropped, and the others are merged.
    RetainKeys,
    Replace,
}

/// The strategies of one kind.
pub(super) struct Strategies {
    kind: String,
    pub is_built_in: bool,
}

impl Strategies {
    pub(super) fn of(manifest: Node<'_>) -> Self {
        let api_version = manifest.get("apiVersion").text();
        Self {
            kind: manifest.get("kind").to_text(),
            is_built_in: is_built_in(group_of(&api_version)),
        }
    }

    pub(super) fn list(&self, path: &[Step<'_>]) -> ListStrategy {
        if !self.is_built_in {
            return ListStrategy::ReplaceByPosition;
        }
        let (parent, name) = last_fields(path);
        if (self.kind.as_str(), parent, name) == ("StatefulSet", "spec", "volumeClaimTemplates") {
            return ListStrategy::ReplaceByPosition;
        }
        merging(&self.kind, parent, name).unwrap_or(ListStrategy::Replace)
    }

    pub(super) fn map(&self, path: &[Step<'_>]) -> MapStrategy {
        if !self.is_built_in {
            return MapStrategy::Merge;
        }
        let (parent, name) = last_fields(path);
        match (self.kind.as_str(), parent, name) {
            ("PodDisruptionBudget", "spec", "selector") => MapStrategy::Replace,
            ("Deployment", "spec", "strategy") | (_, "spec", "volumes" | "resourceClaims") => {
                MapStrategy::RetainKeys
            }
            _ => MapStrategy::Merge,
        }
    }
}

/// The lists in metadata that many controllers share.
pub(super) fn metadata_list(path: &[Step<'_>]) -> Option<ListStrategy> {
    let (parent, name) = last_fields(path);
    merging("", parent, name).filter(|_| parent == "metadata")
}

fn merging(kind: &str, parent: &str, list_name: &str) -> Option<ListStrategy> {
    let key = list_keys::merged_by(kind, parent, list_name)?;
    Some(ListStrategy::Merge(key.0.first().copied()))
}

/// The last two field names of a path, skipping list items. A missing one is `""`.
fn last_fields<'p>(path: &'p [Step<'_>]) -> (&'p str, &'p str) {
    let mut names = path.iter().rev().filter_map(Step::field);
    let name = names.next().unwrap_or_default();
    (names.next().unwrap_or_default(), name)
}
