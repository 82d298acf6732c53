//! Compares two renderings, to prove that a change yields the wanted fields and nothing else.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::fields::diff::{Change, Changes, Extent};
use crate::fields::field::{Field, Part};
use crate::fields::path::Step;
use crate::fields::sensitive::label;
use crate::git::compare::creation;
use crate::git::rendering::Rendering;
use crate::k8s::image::Image;
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

/// One field of a live object that Git should have.
pub(crate) struct Wanted<'a> {
    pub object: &'a ObjectRef,
    pub field: &'a Field,
    pub label: &'a str,
    /// Null if the object was deleted.
    pub live: &'a Value,
}

impl Wanted<'_> {
    pub(crate) fn is_deletion(&self) -> bool {
        self.live.is_null()
    }

    pub(crate) fn is_creation(&self) -> bool {
        self.field.0.is_empty() && !self.live.is_null()
    }
}

/// Whether a new item must stand where the live object has it. A chart's templates leave no choice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    AsLive,
    Any,
}

/// The fields in which two renderings differ, apart from the wanted ones.
#[derive(Default)]
pub(crate) struct Differences {
    /// Those that merely follow a wanted field.
    pub followers: BTreeSet<String>,
    pub others: BTreeSet<String>,
    /// Whether one of the followers is the image of another workload.
    pub moves_another_image: bool,
}

/// Charts put a checksum of a ConfigMap on their pods, so that these restart when it changes.
fn is_checksum(change: &Change<'_>) -> bool {
    let names: Vec<_> = change.path.iter().filter_map(Step::field).collect();
    matches!(names[..], [.., "annotations", key] if key.to_lowercase().contains("checksum"))
}

/// Whether it is another use of an image that is being replaced, or a label that tells that image's version.
fn follows_an_image(change: &Change<'_>, [old, new]: [&str; 2]) -> bool {
    let (before, after) = (change.before().text(), change.after().text());
    match change.path.last().and_then(Step::field) {
        Some("image") => before == old && after == new,
        Some("app.kubernetes.io/version") => {
            before == Image::parse(old).tag && after == Image::parse(new).tag
        }
        _ => false,
    }
}

/// Charts tell Go's runtime of its container's limits.
fn follows_a_limit(field: &Field, wanted: &Field) -> bool {
    let variable = |name: &str| {
        field
            .0
            .contains(&Part::Keyed(Map::from_iter([("name".into(), name.into())])))
    };
    let container = wanted
        .0
        .iter()
        .position(|part| *part == Part::Name("resources".into()));
    container.is_some_and(|depth| wanted.start(depth).contains(field))
        && (variable("GOMEMLIMIT") || variable("GOMAXPROCS"))
}

impl Rendering {
    pub(crate) fn has(&self, wanted: &Wanted<'_>) -> bool {
        match self.get(wanted.object) {
            Some(rendered) if wanted.is_creation() => {
                creation::is_yielded_by(rendered, wanted.live)
            }
            Some(rendered) => {
                !wanted.is_deletion() && wanted.field.is_same_in(rendered, wanted.live)
            }
            None => wanted.is_deletion(),
        }
    }

    fn replaced_image<'a>(&'a self, wanted: &Wanted<'a>) -> Option<[&'a str; 2]> {
        let [old, new] = [self.get(wanted.object)?, wanted.live]
            .map(|object| wanted.field.get(object)?.as_str());
        Some([old?, new?]).filter(|_| wanted.field.last_name() == "image")
    }

    pub(crate) fn differences(
        &self,
        after: &Self,
        wanted: &[Wanted<'_>],
        order: Order,
    ) -> Differences {
        let images: Vec<_> = wanted
            .iter()
            .filter_map(|wanted| self.replaced_image(wanted))
            .collect();
        let mut differences = Differences::default();
        for key in self.objects().keys().chain(
            after
                .objects()
                .keys()
                .filter(|key| !self.objects().contains_key(key)),
        ) {
            let (Some(old), Some(new)) = (self.objects().get(key), after.objects().get(key)) else {
                let is_wanted = wanted.iter().any(|it| {
                    (it.is_deletion() && self.key_of(it.object) == Some(key))
                        || (it.is_creation() && after.key_of(it.object) == Some(key))
                });
                differences
                    .others
                    .extend((!is_wanted).then(|| key.to_string()));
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
                // A variable that uses another must come after it.
                let like = if order == Order::AsLive || wanted.live.to_string().contains("$(") {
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
            for change in real {
                let is_image = change.path.last().and_then(Step::field) == Some("image");
                // Another container of the edited object could have been edited too, and was not.
                let is_elsewhere = !is_image
                    || !wanted
                        .iter()
                        .any(|wanted| after.key_of(wanted.object) == Some(key));
                let field = Field::of(&change.path);
                let follows = is_checksum(change)
                    || wanted.iter().any(|wanted| {
                        after.key_of(wanted.object) == Some(key)
                            && follows_a_limit(&field, wanted.field)
                    })
                    || (is_elsewhere
                        && images
                            .iter()
                            .any(|images| follows_an_image(change, *images)));
                differences.moves_another_image |= follows && is_image;
                if follows {
                    &mut differences.followers
                } else {
                    &mut differences.others
                }
                .insert(format!("{} of {key}", label(key, change)));
            }
            differences
                .others
                .extend(changes.cut.then(|| key.to_string()));
        }
        differences
    }

    /// Whether `after` differs only in `manager`, and in ConfigMaps that nothing but `manager` names.
    pub(crate) fn differs_only_for(&self, after: &Self, manager: &ObjectRef) -> bool {
        let manager = self.key_of(manager);
        let is_managers = |changed: &ObjectRef| {
            let name = Value::from(&*changed.name).to_string();
            let mut users = self
                .objects()
                .iter()
                .filter(|(key, object)| *key != changed && object.to_string().contains(&name));
            Some(changed) == manager
                || (changed.kind == "ConfigMap" && users.all(|(key, _)| Some(key) == manager))
        };
        self.objects().keys().eq(after.objects().keys())
            && self
                .objects()
                .iter()
                .all(|(key, object)| after.objects().get(key) == Some(object) || is_managers(key))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rendering(hash: &str, data: &Value, size: u8) -> Rendering {
        let name = format!("settings-{hash}");
        Rendering::new(
            vec![
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}),
                json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"from": name, "size": size}}),
            ],
            "",
            &crate::k8s::api_resources::Catalog::well_known(),
        )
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
            let found = before.differences(
                &rendering("cccccccccc", &data, size),
                &wanted,
                Order::AsLive,
            );
            assert_eq!(found.others.iter().collect::<Vec<_>>(), expected);
        }
    }
}
