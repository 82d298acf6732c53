//! Looks a change up in the manifest that was last applied client-side.

use super::Standing;
use super::index::LookupTables;
use super::strategy::{ListStrategy, MapStrategy, Strategies, metadata_list};
use crate::fields::diff::same_scalar;
use crate::fields::path::{Segment, Step};
use crate::k8s::json::Node;

pub(super) struct ManifestSearch<'s, 'a> {
    pub manifest: Node<'a>,
    pub strategies: &'s Strategies,
    pub index: &'s mut LookupTables<'a>,
    pub path: &'s [Step<'s>],
}

impl<'a> ManifestSearch<'_, 'a> {
    pub(super) fn standing(mut self) -> Standing {
        self.below(self.manifest, 0)
    }

    /// `here` is what the manifest has after `depth` steps of the path.
    fn below(&mut self, here: Node<'a>, depth: usize) -> Standing {
        match self.path.get(depth).map(|step| &step.segment) {
            None => self.at_end(here),
            Some(Segment::Field(name)) => self.in_map(here, name, depth),
            Some(Segment::Item { .. }) => self.in_list(here, depth),
        }
    }

    fn at_end(&self, declared: Node<'a>) -> Standing {
        let is_reordered = self.path.last().is_some_and(|step| {
            step.old.is_list()
                && step.new.is_list()
                && matches!(self.strategies.list(self.path), ListStrategy::Merge(_))
        });
        if is_reordered {
            // The items that moved need not be Git's.
            Standing::DeclaredInDoubt
        } else {
            self.whole(declared, self.path.len())
        }
    }

    /// For a value that is applied as a whole. An edit that puts Git's value back leaves nothing to undo.
    fn whole(&self, declared: Node<'a>, depth: usize) -> Standing {
        let step = self.path[..depth].last();
        if step.is_some_and(|step| same_scalar(step.new, declared)) {
            Standing::DeclaredInDoubt
        } else {
            Standing::Declared
        }
    }

    fn in_map(&mut self, map: Node<'a>, name: &str, depth: usize) -> Standing {
        let above = &self.path[..depth];
        let strategy = self.strategies.map(above);
        if strategy == MapStrategy::Replace {
            return self.whole(map, depth);
        }
        let mut value = self.index.field(map, name);
        if value.is_none() && depth == 0 && name == "data" {
            value = self.index.field(map, "stringData");
        } else if value.is_none() && depth == 1 && above[0].field() == Some("data") {
            // A Secret's `stringData` is stored as `data`.
            value = self.index.field(self.manifest.get("stringData"), name);
        }
        match value {
            Some(value) if value.is_present() => self.below(value, depth + 1),
            // Whether a null deletes the field depends on the tool that rendered it.
            Some(_) => Standing::UndeclaredInDoubt,
            None if strategy == MapStrategy::RetainKeys && !map.is_empty() => Standing::Displaced,
            None if self.is_empty_string_map(map, depth) => Standing::UndeclaredInDoubt,
            None => Standing::Undeclared,
        }
    }

    /// Argo CD drops an empty map of strings from a built-in kind before it compares, and then takes any entry for
    /// drift. It makes an exception for the object's annotations.
    fn is_empty_string_map(&self, map: Node<'a>, depth: usize) -> bool {
        let is_own_annotations = depth == 2 && self.path[1].field() == Some("annotations");
        self.strategies.is_built_in
            && map.is_empty()
            && self.path[depth].either().string().is_some()
            && !is_own_annotations
    }

    fn in_list(&mut self, list: Node<'a>, depth: usize) -> Standing {
        let above = &self.path[..depth];
        match (self.strategies.list(above), metadata_list(above)) {
            (ListStrategy::Merge(key), _) => self.in_merged_list(list, key, depth),
            // A controller's finalizer on a custom resource is its own, although an apply replaces the list.
            (_, Some(ListStrategy::Merge(key))) if depth == 2 => {
                match self.in_merged_list(list, key, depth) {
                    Standing::Undeclared => Standing::Displaced,
                    standing => standing,
                }
            }
            (ListStrategy::Replace, _) => self.whole(list, depth),
            (ListStrategy::ReplaceByPosition, _) => match self.whole(list, depth) {
                Standing::Declared if !self.is_compared(list, depth) => Standing::Uncompared,
                standing => standing,
            },
        }
    }

    fn in_merged_list(&mut self, list: Node<'a>, key: Option<&str>, depth: usize) -> Standing {
        let step = &self.path[depth];
        match *self.index.items_like(list, key, step.either()) {
            // As with an empty map, Argo CD sees drift that its sync does not remove.
            [] if list.is_empty() => Standing::UndeclaredInDoubt,
            [] => Standing::Undeclared,
            [item] if step.old.is_present() => self.below(item, depth + 1),
            // The key is ambiguous, as with one port number for two protocols, or Git's item is being put back.
            _ => Standing::DeclaredInDoubt,
        }
    }

    /// Whether the change is left once the fields that Git's items lack are stripped.
    fn is_compared(&mut self, list: Node<'a>, depth: usize) -> bool {
        let mut here = list;
        for step in &self.path[depth..] {
            let next = match &step.segment {
                Segment::Field(name) => self.index.field(here, name),
                Segment::Item {
                    old: Some(_),
                    new: Some(position),
                    ..
                } => match self.index.item_at(here, *position) {
                    None => return true,
                    item => item,
                },
                Segment::Item { .. } => return true,
            };
            let Some(next) = next else {
                return false;
            };
            here = next;
        }
        true
    }
}
