//! What can be added to a `kustomization.yaml`, and which files are an overlay's own.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::document::{SourceDocument, escaped, scalars};
use super::{Edits, Files, Goal, emit};
use crate::fields::field::{Field, Part};
use crate::gitops::paths;
use crate::gitops::source_settings::KUSTOMIZATION_FILES;
use crate::gitops::source_settings::is_exact_version;
use crate::k8s::image::Image;
use crate::k8s::manifest::{documents, items_of, text_of};

/// The names by which this kustomization may know the object: without its own prefix and suffix, or with them.
pub(super) fn names(kustomization: &Value, goal: &Goal<'_>) -> Vec<String> {
    let name = text_of(&goal.rendered["metadata"]["name"]);
    let bare = name
        .strip_prefix(text_of(&kustomization["namePrefix"]))
        .unwrap_or(name);
    let bare = bare
        .strip_suffix(text_of(&kustomization["nameSuffix"]))
        .unwrap_or(bare);
    // The manager may add a prefix or a suffix of its own.
    let inner = [
        bare.split_once('-').map(|parts| parts.1),
        bare.rsplit_once('-').map(|parts| parts.0),
    ];
    let mut names: Vec<_> = [bare, name]
        .into_iter()
        .chain(inner.into_iter().flatten())
        .map(str::to_owned)
        .collect();
    names.dedup();
    names
}

/// Uses the fields that kustomize has for an image, a count of replicas, or a generated key.
pub(crate) fn idioms(kustomization: &SourceDocument<'_>, goal: &Goal<'_>) -> Vec<Edits> {
    let mut proposals = Vec::new();
    if let Some(images) = goal.changed_image() {
        proposals.extend(kustomization.propose(|value| set_image(value, &images)));
    }
    let [field] = goal.fields else {
        return proposals;
    };
    let path: Vec<_> = field.names().collect();
    for name in names(&kustomization.value, goal) {
        let entry = |list| {
            Field::named([list]).child(Part::Keyed(serde_json::Map::from_iter([(
                "name".into(),
                json!(name),
            )])))
        };
        proposals.extend(match (&path[..], field.get(goal.wanted)) {
            (["spec", "replicas"], Some(count)) => {
                let field = entry("replicas").child(Part::Name("count".into()));
                kustomization.propose(|value| field.set(value, Some(count.clone()), &Value::Null))
            }
            (["data", key], text) => {
                let generator = entry("configMapGenerator");
                kustomization.propose(|value| set_literal(value, &generator, key, text))
            }
            _ => None,
        });
    }
    proposals
}

fn set_image(kustomization: &mut Value, [old, new]: &[Image<'_>; 2]) {
    let mut entries = items_of(&kustomization["images"]).to_vec();
    let yields_old =
        |entry: &Value| *entry.get("newName").unwrap_or(&entry["name"]) == old.repository;
    let at = entries.iter().position(yields_old).unwrap_or(entries.len());
    entries.resize(entries.len().max(at + 1), json!({"name": old.repository}));
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    json_patch::merge(
        &mut entries[at],
        &json!({"newTag": given(new.tag), "digest": given(new.digest)}),
    );
    if new.repository != old.repository {
        entries[at]["newName"] = new.repository.into();
    }
    Field::named(["images"]).set(kustomization, Some(entries.into()), &Value::Null);
}

fn set_literal(kustomization: &mut Value, generator: &Field, key: &str, text: Option<&Value>) {
    let Some(mut entry) = generator.get(kustomization).cloned() else {
        return;
    };
    let mut literals = items_of(&entry["literals"]).to_vec();
    literals.retain(|literal| text_of(literal).split('=').next() != Some(key));
    literals.extend(text.map(|text| json!(format!("{key}={}", text_of(text)))));
    entry["literals"] = literals.into();
    generator.set(kustomization, Some(entry), &Value::Null);
}

/// A strategic merge patch is easier to read and survives a reordered base. A JSON patch can do what that cannot: remove
/// a field, put an item last, or reach into a custom resource's list.
pub(crate) fn patch_entries(name: &str, goal: &Goal<'_>) -> Vec<Value> {
    let mut merge = json!({"apiVersion": goal.rendered["apiVersion"], "kind": goal.object.kind, "metadata": {"name": name}});
    goal.apply_to(&mut merge);
    let can_merge = goal.fields.iter().all(|field| field.get(&merge).is_some());
    let patches = can_merge
        .then_some(merge)
        .into_iter()
        .chain([operations(goal).into()]);
    patches.map(|patch| json!({"target": {"kind": goal.object.kind, "name": name}, "patch": patch_text(&patch)})).collect()
}

/// kustomize trims a patch, which would take the line end off a text that stands last in it.
fn patch_text(patch: &Value) -> String {
    let text = emit::block(patch, 0);
    let is_last_in_it = |block: &str| {
        block.ends_with('\n')
            && block
                .lines()
                .last()
                .is_some_and(|line| text.ends_with(line))
    };
    if scalars(patch)
        .into_iter()
        .any(|(_, scalar)| is_last_in_it(text_of(scalar)))
    {
        text + "\n# This keeps the line end above.\n"
    } else {
        text + "\n"
    }
}

pub(crate) fn new_patches(kustomization: &SourceDocument<'_>, goal: &Goal<'_>) -> Vec<Edits> {
    let entries = names(&kustomization.value, goal)
        .into_iter()
        .flat_map(|name| patch_entries(&name, goal));
    entries
        .filter_map(|entry| kustomization.propose(|value| push(value, "patches", entry)))
        .collect()
}

/// Each position in a list is guarded by a test of the item's name, so that a reordered base fails the build.
fn operations(goal: &Goal<'_>) -> Vec<Value> {
    let mut operations = Vec::new();
    let mut object = goal.rendered.clone();
    for field in goal.fields {
        let before = object.clone();
        field.copy(goal.wanted, &mut object);
        // The operation is on the first part that is missing on either side, or else on the field itself.
        let length = (field.depth_in(&before).min(field.depth_in(&object)) + 1).min(field.0.len());
        let mut path = String::new();
        for (depth, part) in field.0[..length].iter().enumerate() {
            let parent = field.start(depth);
            let position = |object| {
                items_of(parent.get(object)?)
                    .iter()
                    .position(|item| part.get(&json!([item])).is_some())
            };
            let step = match (part, position(&before)) {
                (Part::Name(name), _) => escaped(name),
                (Part::Position(at), _) => at.to_string(),
                (_, Some(at)) => at.to_string(),
                (_, None) => position(&object)
                    .filter(|&at| {
                        parent
                            .get(&before)
                            .is_some_and(|list| at < items_of(list).len())
                    })
                    .map_or("-".into(), |at| at.to_string()),
            };
            path = format!("{path}/{step}");
            if let Part::Keyed(key) = part
                && position(&before).is_some()
                && let Some((name, value)) = key.iter().find(|(name, _)| *name != "protocol")
            {
                operations
                    .push(json!({"op": "test", "path": format!("{path}/{name}"), "value": value}));
            }
        }
        let changed = field.start(length);
        operations.push(match (changed.get(&before), changed.get(&object)) {
            (_, None) => json!({"op": "remove", "path": path}),
            (None, Some(value)) => json!({"op": "add", "path": path, "value": value}),
            (Some(_), Some(value)) => json!({"op": "replace", "path": path, "value": value}),
        });
    }
    operations
}

/// What a text in a kustomization may stand for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Named {
    /// A file or a folder, if the repository has one there.
    Path {
        path: String,
        is_configuration: bool,
    },
    Outside(String),
    Remote {
        is_pinned: bool,
    },
}

/// Fields that hold data, or paths inside an object. Any other text may name a file, whatever its field is called.
const NOT_FILES: [&str; 15] = [
    "repo",
    "valuesinline",
    "annotations",
    "commonannotations",
    "commonlabels",
    "fieldspecs",
    "fields",
    "images",
    "jsonop",
    "labels",
    "literals",
    "options",
    "patch",
    "targets",
    "source",
];
/// Fields whose files can name further files.
const CONFIGURATIONS: [&str; 3] = ["generators", "transformers", "validators"];

/// kustomize takes a field's name in any letter case.
pub(crate) fn named_in(kustomization: &Value, folder: &str) -> Vec<Named> {
    let mut all = Vec::new();
    for (pointer, scalar) in scalars(kustomization) {
        let pointer = pointer.to_lowercase();
        let is_under = |fields: &[&str]| pointer.split('/').any(|step| fields.contains(&step));
        let text = text_of(scalar);
        if text.is_empty() || is_under(&NOT_FILES) {
            continue;
        }
        let is_configuration = is_under(&CONFIGURATIONS);
        if text.contains(['\n', '{']) && !text.starts_with(['/', '.']) {
            let inline = documents(text)
                .ok()
                .filter(|_| is_configuration)
                .unwrap_or_default();
            all.extend(
                inline
                    .iter()
                    .filter(|it| it.is_object())
                    .flat_map(|configuration| named_in(configuration, folder)),
            );
            continue;
        }
        let is_url = text.contains("://")
            || ["git@", "github.com/"]
                .iter()
                .any(|start| text.starts_with(start));
        // A generator names a file as `KEY=PATH`.
        let name = if is_url {
            text
        } else {
            text.split_once('=').map_or(text, |(_, path)| path)
        };
        all.push(match paths::join(folder, name) {
            _ if is_url && !text.to_lowercase().contains("file:") => Named::Remote {
                is_pinned: is_pinned(text),
            },
            Some(path) if !is_url && !name.starts_with('/') => Named::Path {
                path,
                is_configuration,
            },
            _ => Named::Outside(name.into()),
        });
    }
    all
}

/// Whether a URL names a commit or a version, and not a branch.
fn is_pinned(url: &str) -> bool {
    let is_commit =
        |part: &str| part.len() == 40 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    url.split(['/', '=', '&'])
        .any(|part| is_commit(part) || is_exact_version(part))
}

/// The paths that the kustomization in `folder` takes in, itself among them. `all` holds every kustomization file.
pub(crate) fn reach(all: &Files, folder: &str, reached: &mut BTreeSet<String>) {
    let Some((file, text)) = KUSTOMIZATION_FILES
        .iter()
        .find_map(|name| all.get_key_value(&paths::join(folder, name)?))
    else {
        return;
    };
    if !reached.insert(file.clone()) {
        return;
    }
    let kustomization = documents(text)
        .unwrap_or_default()
        .pop()
        .unwrap_or_default();
    for named in named_in(&kustomization, folder) {
        if let Named::Path { path, .. } = named {
            reach(all, &path, reached);
            reached.insert(path);
        }
    }
}

/// The files that kustomizations other than the one in `folder`, and its parts, take in. One in a folder above merely
/// gathers it, and so is no other overlay.
pub(crate) fn used_by_others(all: &Files, folder: &str) -> BTreeSet<String> {
    let mut own = BTreeSet::new();
    reach(all, folder, &mut own);
    let mut used = BTreeSet::new();
    for file in all.keys().filter(|file| !own.contains(*file)) {
        let other = paths::split(file).0;
        // Without a kustomization of its own, Flux takes in all that lies below the folder.
        let is_part = own.is_empty() && paths::below(folder, other).is_some();
        if !is_part && paths::below(other, folder).is_none() {
            reach(all, other, &mut used);
        }
    }
    used
}

pub(crate) fn push(kustomization: &mut Value, list: &str, entry: Value) {
    let entries = [items_of(&kustomization[list]), &[entry]].concat();
    Field::named([list]).set(kustomization, Some(entries.into()), &Value::Null);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_way_to_name_a_file_leads_out_of_the_repository_unseen() {
        let is_outside = |text: &str| {
            named_in(&documents(text).unwrap()[0], "app")
                .iter()
                .any(|named| matches!(named, Named::Outside(_)))
        };
        for text in [
            "configMapGenerator: [{files: [k=/outside/file]}]",
            "secretGenerator: [{ENVS: [../../.env]}]",
            "resources: ['file:///srv/other']",
            "openapi: {path: /etc/passwd}",
            "generators: [\"kind: ConfigMapGenerator\\nfiles: [/etc/passwd]\"]",
            "generators: ['{kind: ConfigMapGenerator, files: [/etc/passwd]}']",
        ] {
            assert!(is_outside(text), "{text}");
        }
        assert!(!is_outside(
            "resources: [../base, 'https://example.com/a?ref=v1.0.0']\nconfigMapGenerator: [{literals: [HOME=/root]}]"
        ));
    }

    #[test]
    fn a_base_is_shared_and_an_overlay_is_not() {
        let all = Files::from(
            [
                ("app/kustomization.yaml", "resources: [prod]"),
                ("app/base/kustomization.yaml", "resources: [web.yaml]"),
                (
                    "app/prod/kustomization.yaml",
                    "resources: [../base]\npatches: [{path: size.yaml}]",
                ),
                (
                    "app/dev/kustomization.yml",
                    "resources: [../base]\nconfigMapGenerator: [{files: [a=../prod/a.conf]}]",
                ),
            ]
            .map(|(file, text)| (file.into(), text.into())),
        );
        let used = used_by_others(&all, "app/prod");
        for (file, is_used) in [
            ("app/base/web.yaml", true),
            ("app/prod/a.conf", true),
            ("app/prod/size.yaml", false),
            ("app/prod/kustomization.yaml", false),
        ] {
            assert_eq!(used.contains(file), is_used, "{file}");
        }
        assert!(used_by_others(&all, "app/base").contains("app/base/kustomization.yaml"));
    }
}
