//! Finds fields and items in long maps and lists, which an update with many changes searches again and again.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::fields::diff::same_scalar;
use crate::fields::managed::SetKey;
use crate::k8s::json::{Document, Node};

/// Up to this many entries, a search is cheaper than a table.
const MAX_SEARCHED: usize = 16;

/// Each table is built when it is first needed, and is found again by where its map or list lies in memory.
#[derive(Default)]
pub(super) struct LookupTables<'a> {
    fields: HashMap<usize, HashMap<Cow<'a, str>, Node<'a>>>,
    lists: HashMap<usize, Vec<Node<'a>>>,
    keyed_lists: HashMap<usize, HashMap<String, Vec<Node<'a>>>>,
    field_sets: HashMap<usize, ItemSets<'a>>,
}

impl<'a> LookupTables<'a> {
    pub(super) fn field(&mut self, map: Node<'a>, name: &str) -> Option<Node<'a>> {
        if map.entries().nth(MAX_SEARCHED).is_none() {
            let found = map.fields().find(|(key, _)| key == name);
            return found.map(|(_, value)| value);
        }
        let table = self.fields.entry(address(map));
        let table = table.or_insert_with(|| map.fields().collect());
        table.get(name).copied()
    }

    pub(super) fn item_at(&mut self, list: Node<'a>, position: usize) -> Option<Node<'a>> {
        let items = self.lists.entry(address(list));
        let items = items.or_insert_with(|| list.items().collect());
        items.get(position).copied()
    }

    /// The items of `list` that have the same `key` field as `item`. Without a key, an item is its own key.
    pub(super) fn items_like(
        &mut self,
        list: Node<'a>,
        key: Option<&str>,
        item: Node<'_>,
    ) -> &[Node<'a>] {
        let key_of = |item: Node<'_>| spelling(key.map_or(item, |key| item.get(key)));
        let table = self.keyed_lists.entry(address(list)).or_insert_with(|| {
            let mut table = HashMap::<_, Vec<_>>::new();
            for item in list.items() {
                table.entry(key_of(item)).or_default().push(item);
            }
            table
        });
        table.get(&key_of(item)).map_or(&[], Vec::as_slice)
    }

    /// The part of a list's field set that is about `item`.
    pub(super) fn item_set(&mut self, set: Node<'a>, item: Node<'_>) -> Option<Node<'a>> {
        if set.entries().nth(MAX_SEARCHED).is_none() {
            return search_item_set(set, item);
        }
        let table = self.field_sets.entry(address(set));
        table.or_insert_with(|| ItemSets::of(set)).get(item)
    }
}

fn address(node: Node<'_>) -> usize {
    node.raw().as_ptr().addr()
}

/// One text for all the ways to write a scalar, such as `1` and `1.0`.
fn spelling(scalar: Node<'_>) -> String {
    if let Some(text) = scalar.string() {
        return format!("\"{text}");
    }
    let raw = scalar.raw();
    match raw.parse::<f64>() {
        Ok(number) if raw.contains(['.', 'e', 'E']) => number.to_string(),
        _ => raw.to_owned(),
    }
}

/// A list's field set, by the names of the key fields and then by their values. Items of one list can differ in the
/// names, because a key field may be optional. A scalar item has no names.
struct ItemSets<'a>(HashMap<Vec<String>, HashMap<Vec<String>, Node<'a>>>);

impl<'a> ItemSets<'a> {
    fn of(set: Node<'a>) -> Self {
        let mut tables = HashMap::<_, HashMap<_, _>>::new();
        for (name, item_set) in set.fields() {
            if let Some(key) = item_key(&name) {
                let names = key.root().fields().map(|(name, _)| name.into_owned());
                let names: Vec<_> = names.collect();
                // Each way to name an item is tried for each change. Only a forged field set has many.
                if tables.len() == MAX_SEARCHED && !tables.contains_key(&names) {
                    continue;
                }
                let values = key_values(&names, key.root());
                tables.entry(names).or_default().insert(values, item_set);
            }
        }
        Self(tables)
    }

    fn get(&self, item: Node<'_>) -> Option<Node<'a>> {
        let matches = self.0.iter().filter_map(|(names, table)| {
            Some((names.len(), *table.get(&key_values(names, item))?))
        });
        let closest = matches.max_by_key(|&(names, _)| names);
        closest.map(|(_, set)| set)
    }
}

fn key_values(names: &[String], item: Node<'_>) -> Vec<String> {
    if names.is_empty() {
        return vec![spelling(item)];
    }
    names.iter().map(|name| spelling(item.get(name))).collect()
}

fn item_key(name: &str) -> Option<Document<'_>> {
    match SetKey::parse(name)? {
        SetKey::Item(key) => Some(key),
        SetKey::Field(_) | SetKey::Position(_) => None,
    }
}

/// Like [`LookupTables::item_set`], without a table.
fn search_item_set<'a>(set: Node<'a>, item: Node<'_>) -> Option<Node<'a>> {
    let identifies = |key: Node<'_>| {
        if key.is_object() {
            key.fields()
                .all(|(name, value)| same_scalar(item.get(&name), value))
        } else {
            same_scalar(item, key)
        }
    };
    set.fields()
        .find(|(name, _)| item_key(name).is_some_and(|key| identifies(key.root())))
        .map(|(_, item_set)| item_set)
}
