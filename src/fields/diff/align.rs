//! Pairs the items of two lists, so that inserting one env var is one change and not a shift of all the others.

use std::collections::HashMap;

use crate::fields::list_keys;
use crate::fields::path::{ItemKey, Segment, Step};
use crate::k8s::json::Node;

/// A change to a longer list is reported as one change, which bounds the memory that a request can use.
const MAX_LIST_ITEMS: usize = 50_000;

/// Maps each item's key to its position. Returns `None` unless every item has a key and no two are equal.
fn positions(key: ItemKey, list: Node<'_>) -> Option<HashMap<[&str; 2], usize>> {
    let mut positions = HashMap::new();
    for (position, item) in list.items().enumerate() {
        if positions.insert(key.of(item)?, position).is_some() {
            return None;
        }
    }
    Some(positions)
}

pub(crate) fn has_merge_key(list_name: &str, list: Node<'_>) -> bool {
    list_keys::candidates(list_name).any(|key| positions(key, list).is_some())
}

/// Returns a step for each item that differs. Changed items come first, then removals from the back, then additions
/// from the front, so that every position is right when they are applied in that order.
///
/// Returns `None` if the list must be reported as one change, because it is too long or its remaining items were
/// reordered.
pub(crate) fn align<'a>(
    list_name: &str,
    old: Node<'a>,
    new: Node<'a>,
) -> Option<impl Iterator<Item = Step<'a>> + use<'a>> {
    let is_too_long = |list: Node<'_>| list.items().nth(MAX_LIST_ITEMS).is_some();
    if is_too_long(old) || is_too_long(new) {
        return None;
    }
    let old_items: Vec<_> = old.items().collect();
    let new_items: Vec<_> = new.items().collect();
    // `kept` has the old and the new position of each item that is in both lists.
    let (key, kept) = match by_key(list_name, old, new) {
        Some((key, kept)) => (Some(key), kept),
        None => (None, by_position(&old_items, &new_items)),
    };
    if !kept.is_sorted_by_key(|&(_, new)| new) {
        return None;
    }
    let removed = (0..old_items.len())
        .rev()
        .filter(|at| kept.binary_search_by_key(at, |pair| pair.0).is_err());
    let added =
        (0..new_items.len()).filter(|at| kept.binary_search_by_key(at, |pair| pair.1).is_err());
    let changed = kept
        .iter()
        .filter(|&&(old, new)| old_items[old].raw() != new_items[new].raw());
    let pairs: Vec<_> = (changed.map(|&(old, new)| (Some(old), Some(new))))
        .chain(removed.map(|old| (Some(old), None)))
        .chain(added.map(|new| (None, Some(new))))
        .collect();
    Some(pairs.into_iter().map(move |(old, new)| Step {
        segment: Segment::Item { old, new, key },
        old: old.map_or(Node::ABSENT, |at| old_items[at]),
        new: new.map_or(Node::ABSENT, |at| new_items[at]),
    }))
}

/// Pairs items by the first candidate key that identifies every item of both lists.
fn by_key(list_name: &str, old: Node<'_>, new: Node<'_>) -> Option<(ItemKey, Vec<(usize, usize)>)> {
    for key in list_keys::candidates(list_name) {
        if positions(key, old).is_some()
            && let Some(new_positions) = positions(key, new)
        {
            let pairs = old.items().enumerate().filter_map(|(old_position, item)| {
                let new_position = new_positions.get(&key.of(item)?)?;
                Some((old_position, *new_position))
            });
            return Some((key, pairs.collect()));
        }
    }
    None
}

/// Pairs items from the front, except that an equal tail is paired from the back. One insertion or removal anywhere
/// in the list is then a single change.
fn by_position(old: &[Node<'_>], new: &[Node<'_>]) -> Vec<(usize, usize)> {
    let shorter = old.len().min(new.len());
    let same = |(old, new): &(&Node<'_>, &Node<'_>)| old.raw() == new.raw();
    let head = old.iter().zip(new).take_while(same).count();
    let tail = old
        .iter()
        .rev()
        .zip(new.iter().rev())
        .take(shorter - head)
        .take_while(same)
        .count();
    let front = (0..shorter - tail).map(|position| (position, position));
    front
        .chain((old.len() - tail..old.len()).zip(new.len() - tail..))
        .collect()
}
