//! Compares two renderings, to prove that a change yields the wanted fields and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::fields::diff::{Changes, Extent};
use crate::fields::field::Field;
use crate::fields::sensitive::label;
use crate::k8s::json::Document;
use crate::k8s::manifest::{as_stored, reference};
use crate::k8s::object::ObjectRef;

/// The objects that a manager would apply.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Rendering {
    /// Generated names lack their hashes here, so that a changed literal does not count as a change to all that uses it.
    objects: BTreeMap<ObjectRef, Value>,
    /// The objects that this has altered, as they were rendered.
    originals: BTreeMap<ObjectRef, Value>,
}

/// One field of a live object that Git should have.
pub(crate) struct Wanted<'a> {
    pub object: &'a ObjectRef,
    pub field: &'a Field,
    pub label: &'a str,
    pub live: &'a Value,
}

/// Whether a new item must stand where the live object has it. A chart's templates leave no choice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    AsLive,
    Any,
}

/// The name of a generated ConfigMap or Secret, without the hash of its content.
fn without_hash(object: &ObjectRef) -> Option<&str> {
    let (stem, hash) = object.name.rsplit_once('-')?;
    let is_hash = hash.len() == 10 && hash.chars().all(|c| "2456789bcdfghkmt".contains(c));
    (is_hash && ["ConfigMap", "Secret"].contains(&&*object.kind)).then_some(stem)
}

fn rename(value: &mut Value, names: &BTreeMap<String, String>) {
    match value {
        Value::String(text) => {
            if let Some(stem) = names.get(text) {
                text.clone_from(stem);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| rename(item, names)),
        Value::Object(fields) => fields.values_mut().for_each(|field| rename(field, names)),
        _ => {}
    }
}

impl Rendering {
    pub(crate) fn new(objects: Vec<Value>) -> Self {
        let stems = objects
            .iter()
            .map(reference)
            .filter_map(|object| Some((object.name.clone(), without_hash(&object)?.to_owned())));
        let stems = stems.collect();
        let mut rendering = Self::default();
        for original in objects.into_iter().map(as_stored) {
            let mut object = original.clone();
            rename(&mut object, &stems);
            if object != original {
                rendering.originals.insert(reference(&object), original);
            }
            rendering.objects.insert(reference(&object), object);
        }
        rendering
    }

    pub(crate) fn as_applied(&self, object: &ObjectRef) -> Option<Value> {
        let key = self.key_of(object)?;
        self.originals.get(key).or(self.objects.get(key)).cloned()
    }

    /// A manifest may leave its namespace to the manager, or give one to an object that can have none.
    fn key_of(&self, object: &ObjectRef) -> Option<&ObjectRef> {
        let name = without_hash(object).unwrap_or(&object.name);
        let mut namesakes = self
            .objects
            .keys()
            .filter(|key| key.name == name && key.kind == object.kind && key.group == object.group);
        let exact = namesakes
            .clone()
            .find(|key| key.namespace == object.namespace);
        exact.or_else(|| {
            namesakes.find(|key| key.namespace.is_empty() || object.namespace.is_empty())
        })
    }

    pub(crate) fn get(&self, object: &ObjectRef) -> Option<&Value> {
        self.objects.get(self.key_of(object)?)
    }

    pub(crate) fn has(&self, wanted: &Wanted<'_>) -> bool {
        self.get(wanted.object)
            .is_some_and(|rendered| wanted.field.is_same_in(rendered, wanted.live))
    }

    /// Each field that differs in `after`, apart from the wanted ones that it has.
    pub(crate) fn other_differences(
        &self,
        after: &Self,
        wanted: &[Wanted<'_>],
        order: Order,
    ) -> BTreeSet<String> {
        let mut differences = BTreeSet::new();
        for key in self.objects.keys().chain(
            after
                .objects
                .keys()
                .filter(|key| !self.objects.contains_key(key)),
        ) {
            let (Some(old), Some(new)) = (self.objects.get(key), after.objects.get(key)) else {
                differences.insert(key.to_string());
                continue;
            };
            if old == new {
                continue;
            }
            let mut expected = old.clone();
            for wanted in wanted
                .iter()
                .filter(|wanted| after.key_of(wanted.object) == Some(key) && after.has(wanted))
            {
                let like = if order == Order::AsLive {
                    wanted.live
                } else {
                    new
                };
                wanted
                    .field
                    .set(&mut expected, wanted.field.get(new).cloned(), like);
            }
            let [expected, new] = [&expected, new].map(Document::from_value);
            let changes = Changes::between(expected.root(), new.root(), Extent::Object).leaves();
            let real = changes
                .list
                .iter()
                .filter(|change| !change.is_between_empties());
            differences.extend(real.map(|change| format!("{} of {key}", label(key, change))));
            differences.extend(changes.cut.then(|| key.to_string()));
        }
        differences
    }

    /// Whether `after` differs only in `manager`, and in ConfigMaps that nothing but `manager` names.
    pub(crate) fn differs_only_for(&self, after: &Self, manager: &ObjectRef) -> bool {
        let manager = self.key_of(manager);
        let is_managers = |changed: &ObjectRef| {
            let name = Value::from(&*changed.name).to_string();
            let mut users = self
                .objects
                .iter()
                .filter(|(key, object)| *key != changed && object.to_string().contains(&name));
            Some(changed) == manager
                || (changed.kind == "ConfigMap" && users.all(|(key, _)| Some(key) == manager))
        };
        self.objects.keys().eq(after.objects.keys())
            && self
                .objects
                .iter()
                .all(|(key, object)| after.objects.get(key) == Some(object) || is_managers(key))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rendering(hash: &str, data: &Value, size: u8) -> Rendering {
        let name = format!("settings-{hash}");
        Rendering::new(vec![
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}),
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"from": name, "size": size}}),
        ])
    }

    #[test]
    fn a_new_hash_is_no_difference_and_any_other_field_is() {
        let live = json!({"data": {"a": "2"}});
        let wanted = [Wanted {
            object: &ObjectRef::new("", "ConfigMap", "shop", "settings-bbbbbbbbbb"),
            field: &Field::named(["data", "a"]),
            label: "data.a",
            live: &live,
        }];
        let before = rendering("bbbbbbbbbb", &json!({"a": "1"}), 1);
        for (data, size, expected) in [
            (json!({"a": "2"}), 1, vec![]),
            (json!({"a": "3"}), 1, vec!["data.a of ConfigMap settings"]),
            (json!({"a": "2"}), 2, vec!["spec.size of Deployment web"]),
        ] {
            let found = before.other_differences(
                &rendering("cccccccccc", &data, size),
                &wanted,
                Order::AsLive,
            );
            assert_eq!(found.iter().collect::<Vec<_>>(), expected);
        }
    }
}
