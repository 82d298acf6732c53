//! Names one field, so that it can be found in other versions of an object: the live one, Git's, or a patch for it.

use serde_json::{Map, Value};

use super::list_keys;
use super::managed::SetKey;
use super::path::{ItemKey, Path, Segment};
use super::same::{holds_quantities, is_same};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Part {
    Name(String),
    /// The item of a list that has these key fields.
    Keyed(Map<String, Value>),
    /// The item of a list of scalars that has this value.
    Scalar(Value),
    Position(usize),
}

impl Part {
    fn position_in(&self, items: &[Value]) -> Option<usize> {
        match self {
            Self::Name(_) => None,
            Self::Keyed(key) => items.iter().position(|item| has_key(item, key)),
            Self::Scalar(value) => items.iter().position(|item| item == value),
            Self::Position(at) => (*at < items.len()).then_some(*at),
        }
    }

    pub(crate) fn get<'a>(&self, parent: &'a Value) -> Option<&'a Value> {
        let found = match self {
            Self::Name(name) => parent.get(name),
            _ => parent.get(self.position_in(parent.as_array()?)?),
        };
        found.filter(|value| !value.is_null())
    }

    /// Whether this is the key of `item`.
    pub(crate) fn names_item(&self, item: &Value) -> bool {
        match self {
            Self::Keyed(key) => has_key(item, key),
            Self::Scalar(value) => item == value,
            Self::Name(_) | Self::Position(_) => false,
        }
    }

    /// The part that names `item` in a list with this name.
    pub(crate) fn of_item(list_name: &str, item: &Value) -> Option<Self> {
        let is_scalar = |value: &Value| value.is_string() || value.is_number();
        list_keys::candidates(list_name).find_map(|ItemKey(names)| match names.first() {
            None => is_scalar(item).then(|| Self::Scalar(item.clone())),
            Some(first) => is_scalar(&item[first]).then(|| {
                let key = names
                    .iter()
                    .filter_map(|&name| Some((name.to_owned(), key_field(item, name)?)));
                Self::Keyed(key.collect())
            }),
        })
    }

    /// The part that a key of a field set stands for.
    pub(crate) fn of_set_key(key: SetKey<'_>) -> Option<Self> {
        Some(match key {
            SetKey::Field(name) => Self::Name(name.into()),
            SetKey::Position(at) => Self::Position(at),
            SetKey::Item(key) => match key.root().to_value()? {
                Value::Object(fields) => Self::Keyed(fields),
                scalar => Self::Scalar(scalar),
            },
        })
    }
}

fn key_field(item: &Value, name: &str) -> Option<Value> {
    item.get(name)
        .cloned()
        .or_else(|| list_keys::default_of(name).map(Value::from))
}

fn has_key(item: &Value, key: &Map<String, Value>) -> bool {
    key.iter().all(|(name, value)| match item.get(name) {
        Some(own) => own == value,
        None => list_keys::default_of(name).is_some_and(|default| value == default),
    })
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Field(pub Vec<Part>);

impl Field {
    pub(crate) fn named(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(
            names
                .into_iter()
                .map(|name| Part::Name(name.into()))
                .collect(),
        )
    }

    /// Ends at a list without keys whose length has changed, because a position there names another item elsewhere.
    pub(crate) fn of(path: &Path<'_>) -> Self {
        let mut parts = Vec::new();
        for (at, step) in path.iter().enumerate() {
            parts.push(match &step.segment {
                Segment::Field(name) => Part::Name(name.to_string()),
                Segment::Item { key: Some(key), .. } => match key.to_value(step.either()) {
                    Some(Value::Object(mut fields)) => {
                        let defaults = key
                            .0
                            .iter()
                            .filter_map(|&name| Some((name, list_keys::default_of(name)?)));
                        for (name, default) in defaults {
                            fields.entry(name).or_insert(default.into());
                        }
                        Part::Keyed(fields)
                    }
                    _ => Part::Scalar(step.either().to_value().unwrap_or_default()),
                },
                Segment::Item { old, .. } => {
                    let list = &path[at.saturating_sub(1)];
                    match old {
                        Some(position) if list.old.items().count() == list.new.items().count() => {
                            Part::Position(*position)
                        }
                        _ => break,
                    }
                }
            });
        }
        Self(parts)
    }

    pub(crate) fn child(&self, part: Part) -> Self {
        Self([&self.0[..], &[part]].concat())
    }

    pub(crate) fn join(&self, rest: &Self) -> Self {
        Self([&self.0[..], &rest.0].concat())
    }

    /// Whether `other` is this field, or lies in it.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    /// The name of the field itself, or of the list that it is an item of.
    pub(crate) fn last_name(&self) -> &str {
        self.names().next_back().unwrap_or_default()
    }

    pub(crate) fn is_item(&self) -> bool {
        !matches!(self.0.last(), Some(Part::Name(_)) | None)
    }

    pub(crate) fn start(&self, length: usize) -> Self {
        Self(self.0.iter().take(length).cloned().collect())
    }

    pub(crate) fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// A null counts as absent.
    pub(crate) fn get<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0
            .iter()
            .try_fold(object, |parent, part| part.get(parent))
    }

    /// How many of the parts `object` has.
    pub(crate) fn depth_in(&self, object: &Value) -> usize {
        let mut here = object;
        self.0
            .iter()
            .take_while(|part| part.get(here).inspect(|child| here = child).is_some())
            .count()
    }

    /// Whether the field has the same value in both, or is in neither.
    pub(crate) fn is_same_in(&self, declared: &Value, stored: &Value) -> bool {
        match (self.get(declared), self.get(stored)) {
            (Some(declared), Some(stored)) => {
                is_same(declared, stored, self.names().any(holds_quantities))
            }
            (declared, stored) => declared.is_none() && stored.is_none(),
        }
    }

    /// Gives `object` the field as `source` has it.
    pub(crate) fn copy(&self, source: &Value, object: &mut Value) {
        self.set(object, self.get(source).cloned(), source);
    }

    /// Sets or removes the field. `like` says where a new item goes in its list, and which emptied parents stay.
    pub(crate) fn set(&self, object: &mut Value, value: Option<Value>, like: &Value) {
        match value {
            Some(value) => put("", &self.0, object, value, like),
            None => remove(&self.0, object, Some(like)),
        }
    }
}

/// `name` is that of the field whose value is `here`.
fn put(name: &str, parts: &[Part], here: &mut Value, value: Value, like: &Value) {
    let Some((part, rest)) = parts.split_first() else {
        *here = value;
        return;
    };
    if here.is_null() {
        *here = if matches!(part, Part::Name(_)) {
            Map::new().into()
        } else {
            Value::Array(Vec::new())
        };
    }
    let child = match (part, here) {
        (Part::Name(name), Value::Object(fields)) => fields.entry(name).or_insert(Value::Null),
        (Part::Keyed(_) | Part::Scalar(_), Value::Array(items))
            if part.position_in(items).is_none() =>
        {
            let at = place_for(name, part, items, like);
            items.insert(
                at,
                if let Part::Keyed(key) = part {
                    key.clone().into()
                } else {
                    Value::Null
                },
            );
            &mut items[at]
        }
        (_, Value::Array(items)) => match part.position_in(items) {
            Some(at) => &mut items[at],
            None => return,
        },
        _ => return,
    };
    let name = if let Part::Name(name) = part {
        name
    } else {
        ""
    };
    put(
        name,
        rest,
        child,
        value,
        part.get(like).unwrap_or(&Value::Null),
    );
}

/// Before the first of its successors in `like` that `items` has too, and otherwise last.
fn place_for(list_name: &str, part: &Part, items: &[Value], like: &Value) -> usize {
    let model = like.as_array().map_or(&[][..], Vec::as_slice);
    let successors = part
        .position_in(model)
        .map_or(&[][..], |at| &model[at + 1..]);
    let mut positions = successors
        .iter()
        .filter_map(|successor| Part::of_item(list_name, successor)?.position_in(items));
    positions.next().unwrap_or(items.len())
}

fn remove(parts: &[Part], here: &mut Value, like: Option<&Value>) {
    let Some((part, rest)) = parts.split_first() else {
        return;
    };
    let like = like.and_then(|like| part.get(like));
    let must_go = |child: &mut Value| {
        let is_empty = |value: &Value| {
            value.as_object().is_some_and(Map::is_empty)
                || value.as_array().is_some_and(Vec::is_empty)
        };
        let was_empty = is_empty(child);
        remove(rest, child, like);
        rest.is_empty() || (like.is_none() && !was_empty && is_empty(child))
    };
    match (part, here) {
        (Part::Name(name), Value::Object(fields)) => {
            fields.retain(|own, child| own != name || !must_go(child));
        }
        (_, Value::Array(items)) => {
            if let Some(at) = part.position_in(items)
                && must_go(&mut items[at])
            {
                items.remove(at);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fields::diff::{Changes, Extent};
    use crate::k8s::json::Document;

    #[test]
    fn copying_each_changed_field_turns_one_version_into_the_other() {
        let env = |names: &[&str]| {
            names
                .iter()
                .map(|name| json!({"name": name, "value": "1"}))
                .collect::<Value>()
        };
        for (one, other) in [
            (
                json!({"env": env(&["a", "c"])}),
                json!({"env": env(&["z", "a", "b", "c", "d"])}),
            ),
            (
                json!({"x": 1}),
                json!({"x": 1, "env": env(&["a"]), "limits": {"cpu": "1"}}),
            ),
            (
                json!({"args": ["a", "b"]}),
                json!({"args": ["a", "x", "b"]}),
            ),
            (
                json!({"rules": [{"host": "a"}], "keep": {}}),
                json!({"rules": [{"host": "b"}], "keep": {"a": 1}}),
            ),
            (
                json!({"finalizers": ["a"]}),
                json!({"finalizers": ["a", "b"]}),
            ),
        ] {
            for (from, to) in [(&one, &other), (&other, &one)] {
                let [old, new] = [from, to].map(Document::from_value);
                let mut copy = from.clone();
                for change in Changes::between(old.root(), new.root(), Extent::Object)
                    .leaves()
                    .list
                {
                    Field::of(&change.path).copy(to, &mut copy);
                }
                assert_eq!(&copy, to);
            }
        }
    }
}
