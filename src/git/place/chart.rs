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
    /// The release's values alone.
    pub own: Value,
    /// Every word in the templates' actions.
    pub words: BTreeSet<String>,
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

    /// Whether `values` has each of the fields.
    pub(crate) fn is_within(&self, values: &Value) -> bool {
        self.fields.iter().all(|field| field.get(values).is_some())
    }

    pub(crate) fn is_removal(&self) -> bool {
        self.fields
            .iter()
            .all(|field| field.get(&self.values).is_none())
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

/// The usual spellings of a field below the values of its container, its Pod or its object, each with the value there.
fn tails_of(goal: &Goal<'_>) -> Vec<(ValuePath, Value)> {
    let [field] = goal.fields else {
        return Vec::new();
    };
    let is_structure = |part: &&Part| !matches!(part, Part::Name(name) if !["spec", "template", "jobTemplate", "metadata", "containers", "initContainers"].contains(&&**name));
    let start = field.0.iter().take_while(is_structure).count();
    // Helm replaces a list as a whole.
    let end = start
        + field.0[start..]
            .iter()
            .take_while(|part| matches!(part, Part::Name(_)))
            .count();
    let tail: ValuePath = Field(field.0[start..end].to_vec())
        .names()
        .map(str::to_owned)
        .collect();
    let value = |length: usize| {
        field
            .start(length)
            .get(goal.wanted)
            .cloned()
            .unwrap_or_default()
    };
    let under = |names: &[&str], rest: &[String]| {
        names
            .iter()
            .map(|name| (*name).to_owned())
            .chain(rest.iter().cloned())
            .collect::<ValuePath>()
    };
    let mut tails = Vec::new();
    if let Some(Part::Keyed(key)) = field.0.get(end)
        && let Some(Value::String(name)) = key.get("name")
    {
        let item = value(end + 1);
        tails.push((
            [&tail[..], std::slice::from_ref(name)].concat(),
            item["value"].clone(),
        ));
    }
    if let Some((first, rest)) = tail.split_first() {
        tails.push((tail.clone(), value(end)));
        match first.strip_suffix("Probe") {
            Some(probe) => tails.push((under(&["probes", probe, "spec"], rest), value(end))),
            None if !field.names().any(|name| name.ends_with("ontainers"))
                && field.names().any(|name| name == "template") =>
            {
                tails.push((under(&["pod"], &tail), value(end)));
            }
            None => {}
        }
    }
    tails
}

/// A template may put items of its own around those of a value. Returns that value as it must be for `new`.
fn part_of_list(value: &Value, old: &Value, new: &Value) -> Option<Value> {
    let (own, old, new) = (value.as_array()?, old.as_array()?, new.as_array()?);
    let start = if own.is_empty() {
        old.len()
    } else {
        old.windows(own.len()).position(|items| items == own)?
    };
    let part = new
        .strip_prefix(&old[..start])?
        .strip_suffix(&old[start + own.len()..])?;
    (own.len() < old.len()).then(|| part.into())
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
            // A path with a name that nothing in the goal has is probably that of another component.
            let affinity = goal.affinity(path.iter().map(String::as_str));
            let is_new = Field::named(path).get(&self.own).is_none();
            let rank = (
                is_new,
                path.len().saturating_sub(affinity),
                std::cmp::Reverse(affinity),
            );
            let settings = self
                .as_image(path, goal)
                .into_iter()
                .chain(self.as_namesake(path, goal));
            named.extend(settings.map(|setting| (rank, setting)));
        }
        named.sort_by_key(|(rank, _)| *rank);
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
        let best: Vec<_> = named.by_ref().take(MAX_GUESSES / 10).collect();
        let good: Vec<_> = named.by_ref().take(MAX_GUESSES / 3).collect();
        settings(likely)
            .take(MAX_GUESSES / 4)
            .chain(best)
            .chain(self.beside_own(goal).into_iter().take(MAX_GUESSES / 4))
            .chain(good)
            .chain(settings(unlikely))
            .chain(named)
            .take(MAX_GUESSES)
            .collect()
    }

    /// A generic chart names nothing in its defaults, and takes a part of a Pod's spec under keys that the release chooses.
    fn beside_own(&self, goal: &Goal<'_>) -> Vec<Setting> {
        let mut homes = BTreeSet::from([Vec::new()]);
        add_paths(&self.own, &Vec::new(), &mut homes);
        let mut homes: Vec<_> = homes
            .into_iter()
            .filter(|path| {
                Field::named(path)
                    .get(&self.own)
                    .is_some_and(Value::is_object)
            })
            .collect();
        // What is named after the container holds its fields, and what is named after the object holds the others.
        let context = format!("{} {:?}", goal.object.name, goal.fields);
        let is_of_a_container = goal
            .fields
            .iter()
            .any(|field| field.names().any(|name| name.ends_with("ontainers")));
        homes.sort_by_key(|path| {
            let own = Field::named(path).get(&self.own).unwrap_or(&Value::Null);
            let is_named = path
                .last()
                .is_some_and(|name| name == "main" || context.contains(&**name));
            let is_a_container = ["image", "env", "resources"]
                .iter()
                .any(|key| own.get(key).is_some());
            (is_a_container != is_of_a_container, !is_named, path.len())
        });
        let tails: Vec<_> = tails_of(goal)
            .into_iter()
            .filter(|(tail, _)| tail.first().is_some_and(|name| self.words.contains(name)))
            .collect();
        let at = |home: &ValuePath| {
            tails
                .iter()
                .map(|(tail, value)| Setting::of(vec![([&home[..], tail].concat(), value.clone())]))
                .collect::<Vec<_>>()
        };
        homes.iter().flat_map(at).collect()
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
        let mut changes = Vec::new();
        let own = ["repository", "name", "image"]
            .iter()
            .find_map(|key| Some((*key, parts[key].as_str()?)));
        if let Some((key, own)) = own.filter(|(_, own)| !own.is_empty()) {
            match (
                new.repository
                    .strip_prefix(old.repository.strip_suffix(own)?),
                new.repository.split_once('/'),
            ) {
                _ if new.repository == old.repository => {}
                (Some(rest), _) => changes.push(at(key, rest)),
                (None, Some((registry, rest))) => {
                    changes.extend([at("registry", registry), at(key, rest)]);
                }
                (None, None) => return None,
            }
        } else if new.repository != old.repository || !self.referenced.contains(&at("tag", "").0) {
            // A template may choose the repository itself, and still take a tag.
            return None;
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
            // A chart may sort them further, as into `env.plain` and `env.secret`.
            let is_a_sort_of = |own: &str| {
                path.iter()
                    .rev()
                    .nth(1)
                    .is_some_and(|outer| outer == own && own == "env")
            };
            if !matches!(part, Part::Name(own) if resembles(name, own) || is_a_sort_of(own)) {
                continue;
            }
            let rest = Field(field.0[at + 1..].to_vec());
            if rest.0.iter().all(|part| matches!(part, Part::Name(_))) {
                let own_part = wanted
                    .as_ref()
                    .zip(field.get(goal.rendered))
                    .and_then(|(new, old)| part_of_list(present, old, new));
                settings.extend(own_part.map(|list| Setting::of(vec![(path.clone(), list)])));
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
