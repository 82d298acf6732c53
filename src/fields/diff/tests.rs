use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::fields::declared;
use crate::fields::path::Step;
use crate::fields::pattern::Pattern;
use crate::k8s::json::Document;
use crate::k8s::json::tests::random_value;
use crate::k8s::object::LAST_APPLIED;

fn with_changes<T>(
    old: &Value,
    new: &Value,
    look: impl FnOnce(Changes<'_>, [Node<'_>; 2]) -> T,
) -> T {
    let old = Document::from_value(old);
    let new = Document::from_value(new);
    look(
        Changes::between(old.root(), new.root(), Extent::Object),
        [old.root(), new.root()],
    )
}

#[test]
fn changed_paths() {
    let env = |names: &[&str]| json!({"env": names.iter().map(|name| json!({"name": name, "value": "1"})).collect::<Value>()});
    let port = |protocol, target| json!({"port": 53, "protocol": protocol, "targetPort": target});
    for (old, new, expected) in [
        (env(&["A", "B"]), env(&["X", "A", "B"]), "env[X]"),
        (env(&["A", "B", "C"]), env(&["B"]), "env[C] env[A]"),
        (env(&["A", "B"]), env(&["B", "A"]), "env"),
        (json!({}), env(&["DEBUG"]), "env[DEBUG]"),
        (
            json!({"ports": [port("TCP", 1), port("UDP", 1)]}),
            json!({"ports": [port("UDP", 2)]}),
            "ports[53].targetPort ports[53]",
        ),
        (
            json!({"args": ["a", "b"]}),
            json!({"args": ["x", "a", "b"]}),
            "args[0]",
        ),
        (
            json!({"metadata": {}}),
            json!({"metadata": {"labels": {"a.b/c": "1"}}}),
            "metadata.labels[a.b/c]",
        ),
        (
            json!({"metadata": {"labels": {}, "x": null}}),
            json!({"metadata": {"annotations": {}, "finalizers": []}}),
            "",
        ),
        (
            json!({}),
            json!({"namespaceSelector": {}}),
            "namespaceSelector",
        ),
        (json!({"a": 1}), json!({"a": 1.0}), ""),
        (
            json!({"a": 9_007_199_254_740_993_u64}),
            json!({"a": 9_007_199_254_740_992_u64}),
            "a",
        ),
        (json!({"a": 1}), json!({"a": "1"}), "a"),
        (
            json!({"spec": {"status": 1}}),
            json!({"spec": {"status": 2}, "status": 1}),
            "spec.status",
        ),
        (
            json!({"metadata": {"generation": 1}}),
            json!({"metadata": {"resourceVersion": "2", "managedFields": [{}], "annotations": {LAST_APPLIED: "{}"}}}),
            "",
        ),
    ] {
        let labels = with_changes(&old, &new, |changes, _| {
            changes
                .list
                .iter()
                .map(|change| change.path.label(usize::MAX))
                .collect::<Vec<_>>()
        });
        assert_eq!(labels.join(" "), expected, "{old} -> {new}");
    }
}

#[test]
fn size_and_depth_are_bounded_and_never_excused() {
    let wide: Value = (0..=MAX_CHANGES)
        .map(|key| (key.to_string(), json!(1)))
        .collect();
    with_changes(&json!({}), &wide, |changes, _| {
        assert!(changes.list.len() == MAX_CHANGES && !changes.all(|_| true));
    });
    let deep = |leaf| {
        Document::parse(format!(
            "{}{leaf}{}",
            r#"{"a":"#.repeat(10_000),
            "}".repeat(10_000)
        ))
        .unwrap()
    };
    let old = deep(1);
    let new = deep(2);
    let changes = Changes::between(old.root(), new.root(), Extent::Object).leaves();
    assert_eq!(
        changes
            .list
            .iter()
            .map(|change| change.path.len())
            .collect::<Vec<_>>(),
        [MAX_PATH_DEPTH]
    );
}

#[test]
fn patterns_cover_what_they_pick_and_no_more() {
    let pod = |name, image| json!({"spec": {"containers": [{"name": "web", "image": "1"}, {"name": name, "image": image}]}});
    let covers = |text: &str, new: &Value| {
        let patterns = if text.starts_with('/') {
            Pattern::wildcard_pointer(text).map(|one| vec![one])
        } else {
            Pattern::jq(text)
        };
        let covered = |changes: Changes<'_>, roots: [Node<'_>; 2]| {
            changes.leaves().all(|change| {
                patterns
                    .iter()
                    .flatten()
                    .any(|pattern| pattern.covers(change, roots))
            })
        };
        patterns
            .is_some()
            .then(|| with_changes(&pod("proxy", "1"), new, covered))
    };
    for (text, expected) in [
        ("/spec/containers/1/image", Some(true)),
        ("/spec/containers/*", Some(true)),
        ("/spec/containers/0", Some(false)),
        ("/spec/containers/1/image/deeper", Some(false)),
        (".spec.containers[]?.image", Some(true)),
        (r#"."spec"["containers"].[1] | .name, .image"#, Some(true)),
        (
            r#".spec.containers[] | select(.name == "proxy").image"#,
            Some(true),
        ),
        (
            r#"(.spec.containers[] | select(.name != "web" and (.name | startswith("pro")))) | .image"#,
            Some(true),
        ),
        (
            r#".spec.containers[] | select(.name == "web" or .missing)"#,
            Some(false),
        ),
        (
            r#".spec.containers[] | select(.name | contains("ox") | not)"#,
            Some(false),
        ),
        (r#".spec.containers[] | select(.image == "2")"#, Some(false)),
        ("..", None),
        (".spec.", None),
        ("env", None),
        ("halt", None),
        (".a | repeat(.)", None),
        (".a[1:2]", None),
        (r#".a | select(.b | test("x"))"#, Some(false)),
        (r#".a | select(.b | match("x"))"#, None),
        (r#".["\(env)"]"#, None),
        (&format!("{}.a{}", "(".repeat(20), ")".repeat(20)), None),
        (&".a,.b|".repeat(30), None),
    ] {
        assert_eq!(covers(text, &pod("proxy", "2")), expected, "{text}");
    }
    assert_eq!(
        covers(
            r#".spec.containers[] | select(.name == "proxy")"#,
            &pod("other", "1")
        ),
        Some(false)
    );
}

#[test]
fn what_git_declares() {
    let old = json!({"spec": {"replicas": 1, "args": ["a"], "resources": {}, "env": [{"name": "A", "value": "1"}]}});
    let last_applied = json!({"annotations": {LAST_APPLIED: json!({"apiVersion": "v1", "spec": {"args": ["a"], "resources": {}, "env": old["spec"]["env"]}}).to_string()}});
    let fields = json!({"f:spec": {"f:args": {}, "f:resources": {}, "f:env": {"k:{\"name\":\"A\"}": {".": {}, "f:value": {}}}}});
    let managed = json!({"managedFields": [{"manager": "git", "fieldsV1": fields}, {"manager": "hpa", "fieldsV1": {"f:spec": {"f:replicas": {}}}}]});
    for (spec, expected) in [
        (json!({"replicas": 2}), false),
        (json!({"args": ["a", "b"]}), true),
        (json!({"resources": {"limits": {"cpu": "1"}}}), false),
        (json!({"env": [{"name": "A", "value": "2"}]}), true),
        (json!({"env": null}), true),
        (
            json!({"env": [{"name": "A", "value": "1"}, {"name": "B"}]}),
            false,
        ),
    ] {
        let mut new = old.clone();
        json_patch::merge(&mut new["spec"], &spec);
        for metadata in [&last_applied, &managed].map(Document::from_value) {
            let declared = declared::Declared::read(metadata.root(), &["git"]);
            assert_eq!(
                with_changes(&old, &new, |changes, _| declared
                    .holds(&changes.leaves().list[0])),
                expected,
                "{spec}"
            );
        }
    }
}

fn mutate(random: &mut fastrand::Rng, value: &mut Value) {
    let choice = random.u8(..8);
    match value {
        Value::Array(items) if choice == 0 => random.shuffle(items),
        Value::Array(items) if choice == 1 => {
            items.insert(
                random.usize(..=items.len()),
                json!({"name": random.u8(..9)}),
            );
        }
        Value::Array(items) if choice == 2 => items.retain(|_| random.bool()),
        Value::Object(fields) if choice == 2 => fields.retain(|_, _| random.bool()),
        Value::Array(items) if choice > 3 => {
            for item in items {
                mutate(random, item);
            }
        }
        Value::Object(fields) if choice > 3 => {
            for field in fields.values_mut() {
                mutate(random, field);
            }
        }
        _ if choice == 3 => *value = random_value(random, 2),
        _ => {}
    }
}

/// Skipping equal bytes and aligning by key must not change what an update is found to do.
#[test]
fn the_changes_as_a_patch_turn_the_old_object_into_the_new() {
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..5000 {
        let keyed: Value = (0..random.u8(1..5))
            .map(|name| json!({"name": name, "x": random_value(&mut random, 2)}))
            .collect();
        let old = json!({"keyed": keyed, "free": random_value(&mut random, 4)});
        let mut new = old.clone();
        new.as_object_mut()
            .unwrap()
            .values_mut()
            .for_each(|field| mutate(&mut random, field));
        let operations = with_changes(&old, &new, |changes, _| {
            let operation = |change: &Change<'_>| {
                // A keyed list that is added or removed is reported item by item, but a patch takes it whole.
                let depth = change
                    .path
                    .iter()
                    .position(|step| step.old.is_absent() || step.new.is_absent())
                    .unwrap_or(change.path.len() - 1);
                let step = &change.path[depth];
                let op = if step.old.is_absent() {
                    "add"
                } else if step.new.is_absent() {
                    "remove"
                } else {
                    "replace"
                };
                (
                    depth + 1 < change.path.len(),
                    json!({"op": op, "path": change.path.pointer_to(depth + 1), "value": step.new.to_value()}),
                )
            };
            let mut operations: Vec<_> = changes.list.iter().map(operation).collect();
            operations.dedup_by(|later, earlier| later.0 && later == earlier);
            operations
                .into_iter()
                .map(|(_, operation)| operation)
                .collect::<Value>()
        });
        let mut patched = old.clone();
        json_patch::patch(
            &mut patched,
            &serde_json::from_value::<json_patch::Patch>(operations.clone()).unwrap(),
        )
        .unwrap();
        assert_eq!(patched, new, "{old} with {operations}");
        assert_eq!(
            operations == json!([]),
            json_patch::diff(&old, &new).is_empty(),
            "{old} -> {new}"
        );
    }
}

/// The plain way: both objects parsed whole and compared field by field, with a list as one value.
fn plain_diff(path: &str, old: &Value, new: &Value) -> BTreeSet<String> {
    let Some((old_fields, new_fields)) = old.as_object().zip(new.as_object()) else {
        return (old != new).then(|| path.to_owned()).into_iter().collect();
    };
    let below = |key: &String| plain_diff(&format!("{path}/{key}"), &old[key], &new[key]);
    old_fields
        .keys()
        .chain(new_fields.keys())
        .flat_map(below)
        .collect()
}

fn with_fields_shuffled(value: &Value, random: &mut fastrand::Rng) -> String {
    let Some(fields) = value.as_object() else {
        return value.to_string();
    };
    let mut fields: Vec<_> = fields
        .iter()
        .map(|(key, value)| format!("{}:{}", json!(key), with_fields_shuffled(value, random)))
        .collect();
    random.shuffle(&mut fields);
    format!("{{{}}}", fields.join(","))
}

#[test]
fn skipping_equal_bytes_finds_what_a_plain_comparison_does() {
    let mut random = fastrand::Rng::with_seed(21);
    for _ in 0..3000 {
        let old = json!({"spec": random_value(&mut random, 4)});
        let mut new = old.clone();
        json_patch::merge(&mut new["spec"], &random_value(&mut random, 3));
        // Writing the same values differently must not change the result.
        let spellings = [
            new.to_string(),
            format!("{new:#}"),
            with_fields_shuffled(&new, &mut random),
        ];
        let before = Document::parse(old.to_string()).unwrap();
        let after = Document::parse(random.choice(spellings).unwrap()).unwrap();
        let changes = Changes::between(before.root(), after.root(), Extent::Object);
        let down_to_a_list = |change: &Change<'_>| {
            change
                .path
                .iter()
                .map_while(Step::field)
                .flat_map(|name| ["/", name])
                .collect::<String>()
        };
        assert_eq!(
            changes
                .list
                .iter()
                .map(down_to_a_list)
                .collect::<BTreeSet<_>>(),
            plain_diff("", &old, &new),
            "{old} {new}"
        );
    }
}

#[test]
fn deep_or_long_paths_cut_the_list_before_they_take_much_memory() {
    for (depth, key_length, is_cut) in [(6, 10, false), (44, 1, true), (1, 100_000, true)] {
        let [old, new] = [1, 2].map(|value| {
            let leaves: Value = (0..MAX_CHANGES).map(|at| (at.to_string(), value)).collect();
            let nested = (0..depth).fold(leaves, |inner, _| json!({"k".repeat(key_length): inner}));
            Document::from_value(&nested)
        });
        let changes = Changes::between(old.root(), new.root(), Extent::Object);
        let bytes: usize = changes.list.iter().map(|change| change.path.bytes()).sum();
        assert_eq!(changes.cut, is_cut, "{depth}");
        assert!(!changes.is_empty() && bytes < 2 << 20, "{depth}: {bytes}");
    }
}
