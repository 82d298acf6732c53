//! Guesses which of a chart's values yields a field.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Goal, tracing};
use crate::fields::field::{Field, Part};
use crate::k8s::manifest::items_of;

/// Each guess costs a rendering.
const MAX_GUESSES: usize = 60;

type ValuePath = Vec<String>;

/// What is known of the values that a release's chart takes.
pub(crate) struct ChartValues {
    /// The chart's defaults, with the release's values merged into them.
    pub effective: Value,
    /// The values that the templates name. A chart need not have a default for each.
    pub referenced: BTreeSet<ValuePath>,
}

/// Values to set, on top of the release's own. Helm replaces a list as a whole, so no field leads into one.
pub(crate) struct Setting {
    pub fields: Vec<Field>,
    /// Holds the fields. A null takes a default away.
    pub values: Value,
}

impl Setting {
    fn of(changes: Vec<(ValuePath, Value)>) -> Self {
        let mut setting = Self {
            fields: Vec::new(),
            values: json!({}),
        };
        for (path, value) in changes {
            let field = Field::named(path);
            field.set(&mut setting.values, Some(value), &Value::Null);
            setting.fields.push(field);
        }
        setting
    }

    /// A null takes the value out of `values`. If that is not enough, as over a default, `keeps_null` writes it.
    pub(crate) fn apply_to(&self, values: &mut Value, keeps_null: bool) {
        for field in &self.fields {
            let value = field
                .get(&self.values)
                .cloned()
                .or(keeps_null.then_some(Value::Null));
            field.set(values, value, &Value::Null);
        }
    }

    pub(crate) fn names(&self) -> String {
        let names = self
            .fields
            .iter()
            .map(|field| field.names().collect::<Vec<_>>().join("."));
        names.collect::<Vec<_>>().join(" and ")
    }
}

pub(crate) fn references_in(template: &str) -> impl Iterator<Item = ValuePath> {
    template.split(".Values.").skip(1).map(|rest| {
        let path = rest
            .split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c))
            .next();
        path.unwrap_or_default()
            .split('.')
            .map(str::to_owned)
            .collect()
    })
}

fn add_paths(value: &Value, at: &ValuePath, paths: &mut BTreeSet<ValuePath>) {
    for (name, child) in value.as_object().into_iter().flatten() {
        let path = [&at[..], std::slice::from_ref(name)].concat();
        add_paths(child, &path, paths);
        paths.insert(path);
    }
}

/// Whether a value of this name may fill the field of that name, as `extraEnvVars` fills `env`.
fn resembles(value: &str, field: &str) -> bool {
    let value = value.to_lowercase();
    match field {
        "replicas" => value.contains("replica"),
        "data" => value.contains("config") || value.contains("env") || value == "data",
        "metadata" | "spec" | "template" => false,
        _ => value.contains(&field.to_lowercase()),
    }
}

impl ChartValues {
    /// Many charts have a list of manifests that they deploy as they are.
    fn extra_manifests(&self, paths: &BTreeSet<ValuePath>, goal: &Goal<'_>) -> Vec<Setting> {
        const NAMES: [&str; 4] = [
            "extraDeploy",
            "extraManifests",
            "extraObjects",
            "extraResources",
        ];
        let lists = paths
            .iter()
            .filter(|path| path.last().is_some_and(|name| NAMES.contains(&&**name)));
        let with_it = |path: &ValuePath| {
            let known = Field::named(path)
                .get(&self.effective)
                .map_or(&[][..], items_of);
            Setting::of(vec![(
                path.clone(),
                known.iter().chain([goal.wanted]).cloned().collect(),
            )])
        };
        lists.map(with_it).collect()
    }

    /// The likeliest come first.
    pub(crate) fn guesses(&self, goal: &Goal<'_>) -> Vec<Setting> {
        let mut paths = self.referenced.clone();
        add_paths(&self.effective, &Vec::new(), &mut paths);
        if goal.wanted.is_null() {
            return self.switches(paths, goal);
        } else if goal.rendered.is_null() {
            return self.extra_manifests(&paths, goal);
        }
        let mut named = Vec::new();
        for path in &paths {
            let rank = (
                goal.affinity(path.iter().map(String::as_str)),
                std::cmp::Reverse(path.len()),
            );
            let settings = self
                .as_image(path, goal)
                .into_iter()
                .chain(self.as_namesake(path, goal));
            named.extend(settings.map(|setting| (rank, setting)));
        }
        // A path with a name that nothing in the goal has is probably that of another component.
        named.sort_by_key(|((affinity, length), _)| {
            (
                length.0.saturating_sub(*affinity),
                std::cmp::Reverse(*affinity),
            )
        });
        let mut traced = tracing::sources(&self.effective, goal);
        traced.sort_by_key(|(.., rank)| std::cmp::Reverse(*rank));
        let (likely, unlikely): (Vec<_>, Vec<_>) =
            traced.into_iter().partition(|(.., rank)| *rank > 0);
        let settings = |traced: Vec<(String, Value, usize)>| {
            traced
                .into_iter()
                .filter_map(|(pointer, value, _)| self.at_pointer(&pointer, value))
        };
        let mut named = named.into_iter().map(|(_, setting)| setting);
        let best: Vec<_> = named.by_ref().take(MAX_GUESSES / 2).collect();
        settings(likely)
            .take(MAX_GUESSES / 4)
            .chain(best)
            .chain(settings(unlikely))
            .chain(named)
            .take(MAX_GUESSES)
            .collect()
    }

    /// For a deletion, turns off each value that is on.
    fn switches(&self, paths: BTreeSet<ValuePath>, goal: &Goal<'_>) -> Vec<Setting> {
        let mut on: Vec<_> = paths
            .into_iter()
            .filter(|path| Field::named(path).get(&self.effective) == Some(&Value::Bool(true)))
            .collect();
        let kind = goal.object.kind.to_lowercase();
        let likeness = |path: &ValuePath| {
            goal.affinity(path.iter().map(String::as_str))
                + path
                    .iter()
                    .filter(|name| kind.contains(&name.to_lowercase()))
                    .count()
        };
        on.sort_by_key(|path| std::cmp::Reverse(likeness(path)));
        on.into_iter()
            .take(MAX_GUESSES)
            .map(|path| Setting::of(vec![(path, false.into())]))
            .collect()
    }

    fn at_pointer(&self, pointer: &str, value: Value) -> Option<Setting> {
        let mut changed = self.effective.clone();
        *changed.pointer_mut(pointer)? = value;
        let (mut path, mut here) = (Vec::new(), &changed);
        for token in json_patch::jsonptr::Pointer::parse(pointer).ok()?.tokens() {
            let Some(child) = here.get(&*token.decoded()) else {
                break;
            };
            path.push(token.decoded().into_owned());
            here = child;
        }
        Some(Setting::of(vec![(path, here.clone())]))
    }

    /// Charts split an image into `registry`, `repository`, `tag` and `digest`, or into some of those.
    fn as_image(&self, path: &ValuePath, goal: &Goal<'_>) -> Option<Setting> {
        let [old, new] = goal.changed_image()?;
        let parts = Field::named(path).get(&self.effective)?;
        let at =
            |name: &str, value: &str| ([&path[..], &[name.into()]].concat(), Value::from(value));
        let (key, own) = ["repository", "name", "image"]
            .iter()
            .find_map(|key| Some((*key, parts[key].as_str()?)))?;
        let registry = old
            .repository
            .strip_suffix(own)
            .filter(|_| !own.is_empty())?;
        let mut changes = Vec::new();
        match (
            new.repository.strip_prefix(registry),
            new.repository.split_once('/'),
        ) {
            _ if new.repository == old.repository => {}
            (Some(rest), _) => changes.push(at(key, rest)),
            (None, Some((registry, rest))) => {
                changes.extend([at("registry", registry), at(key, rest)]);
            }
            (None, None) => return None,
        }
        let others = [
            ("tag", old.tag, new.tag),
            ("digest", old.digest, new.digest),
        ];
        changes.extend(
            others
                .iter()
                .filter(|(_, old, new)| old != new)
                .map(|(name, _, new)| at(name, new)),
        );
        Some(Setting::of(changes))
    }

    /// Takes the value at `path` for a part of the object that has a like name, and goes on from there as the field does.
    fn as_namesake(&self, path: &ValuePath, goal: &Goal<'_>) -> Vec<Setting> {
        let ([field], Some(name)) = (goal.fields, path.last()) else {
            return Vec::new();
        };
        let present = Field::named(path)
            .get(&self.effective)
            .unwrap_or(&Value::Null);
        let wanted = field.get(goal.wanted).cloned();
        let mut settings = Vec::new();
        for (at, part) in field.0.iter().enumerate().rev() {
            if !matches!(part, Part::Name(own) if resembles(name, own)) {
                continue;
            }
            let rest = Field(field.0[at + 1..].to_vec());
            if rest.0.iter().all(|part| matches!(part, Part::Name(_))) {
                if !present.is_array() || rest.0.is_empty() {
                    let path = path.iter().cloned().chain(rest.names().map(str::to_owned));
                    settings.push(Setting::of(vec![(
                        path.collect(),
                        wanted.clone().unwrap_or_default(),
                    )]));
                }
                continue;
            }
            let item = field.start(at + 2).get(goal.wanted);
            if present.is_array() || present.is_null() {
                let mut list = Value::from(items_of(present));
                rest.set(&mut list, wanted.clone(), &Value::Null);
                settings.push(Setting::of(vec![(path.clone(), list)]));
            }
            // Many charts take a list of named values, such as `env`, as a map.
            if let (Some(Part::Keyed(key)), false) = (rest.0.first(), present.is_array())
                && let Some(Value::String(key)) = key.get("name")
            {
                let path = [&path[..], std::slice::from_ref(key)].concat();
                settings.push(Setting::of(vec![(
                    path,
                    item.map_or(Value::Null, |item| item["value"].clone()),
                )]));
            }
        }
        settings
    }
}
