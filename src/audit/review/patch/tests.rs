use jiff::Timestamp;
use serde_json::{Value, json};

use super::omissions::Cause;
use super::{Collector, Patch, PatchError, PatchPart};
use crate::audit::fixtures::{decision, scaled};
use crate::audit::record::DecisionRecord;
use crate::decision::tests::Scene;
use crate::k8s::admission::Operation;
use crate::policy::Verdict;

/// Dates the decisions one second apart, and adds them in reverse to show that the order of the input does not matter.
fn collected(decisions: &[DecisionRecord]) -> Collector {
    let mut collector = Collector::default();
    for (second, decision) in decisions.iter().enumerate().rev() {
        let time = Timestamp::from_second(second.try_into().unwrap()).unwrap();
        collector.add(time, "id", "", decision);
    }
    collector
}

fn patch_of(decisions: &[DecisionRecord]) -> Result<Patch, PatchError> {
    let patch = collected(decisions).finish_in_part()?;
    match patch.omissions.first() {
        Some(first) => Err(first.to_error()),
        None => Ok(patch),
    }
}

fn apply(object: &mut Value, operations: Vec<Value>) {
    let patch: json_patch::Patch = serde_json::from_value(operations.into()).unwrap();
    json_patch::patch(object, &patch).unwrap();
}

/// The spec that `patch` makes of `object`, which must be the same in both of the patch's forms.
#[track_caller]
fn patched_spec(object: &Value, patch: &Patch) -> Value {
    let (mut by_operations, mut by_parts) = (object.clone(), object.clone());
    apply(&mut by_operations, patch.operations());
    for part in patch.parts() {
        match part {
            PatchPart::Merge(merge) => json_patch::merge(&mut by_parts, &merge),
            PatchPart::Operations(operations) => apply(&mut by_parts, operations),
        }
    }
    assert_eq!(by_operations["spec"], by_parts["spec"]);
    by_parts["spec"].take()
}

#[test]
fn a_patch_of_random_edits_turns_the_old_object_into_the_new() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..500 {
        let mut spec =
            || json!({"spec": {"x": crate::k8s::json::tests::random_value(&mut random, 3)}});
        let first = spec();
        let mut decisions = Vec::new();
        let mut last = first.clone();
        for _ in 0..3 {
            let change = spec();
            let mut scene = Scene::new("example.com", "Thing", &last, &change);
            scene.policy = "audit: {values: all}";
            // Each is reviewed twice, as on a conflict.
            decisions.extend(
                scene
                    .hear()
                    .into_iter()
                    .flat_map(|heard| [heard.record.clone(), heard.record]),
            );
            json_patch::merge(&mut last, &change);
        }
        let Ok(patch) = patch_of(&decisions) else {
            assert_eq!(first, last);
            continue;
        };
        assert_eq!(patched_spec(&first, &patch), last["spec"]);
    }
}

#[test]
fn a_patch_is_refused_where_it_would_be_wrong() {
    let masked = Scene::new(
        "apps",
        "Deployment",
        &json!({"spec": {}}),
        &json!({"spec": {"note": "text"}}),
    );
    let masked = DecisionRecord {
        action: Verdict::Warn,
        ..masked.hear().unwrap().record
    };
    let mut elsewhere = scaled();
    elsewhere.object.reference.name = "other".into();
    let mut deleted = scaled();
    deleted.request.operation = Operation::Delete;
    for (decisions, expected) in [
        (
            vec![scaled(), masked],
            "the new value of spec.note is masked",
        ),
        (
            vec![DecisionRecord {
                action: Verdict::Deny,
                ..scaled()
            }],
            "no hand edit",
        ),
        (
            vec![DecisionRecord {
                changes_cut: true,
                ..scaled()
            }],
            "only some of its changes",
        ),
        (
            vec![scaled(), elsewhere],
            "Deployment shop/other, Deployment shop/web",
        ),
        (vec![scaled(), deleted], "was deleted by hand"),
    ] {
        assert!(
            patch_of(&decisions)
                .err()
                .unwrap()
                .to_string()
                .contains(expected),
            "{expected}"
        );
    }
}

#[test]
fn two_removals_at_one_position_are_two_edits() {
    let args = |args: &[&str]| json!({"spec": {"args": args}});
    let removals = [
        decision(&args(&["a", "b", "c"]), &args(&["b", "c"])),
        decision(&args(&["b", "c"]), &args(&["c"])),
    ];
    let operations = patch_of(&removals).unwrap().operations();
    assert_eq!(
        operations
            .iter()
            .map(|it| json!([it["op"], it["value"]]))
            .collect::<Value>(),
        json!([
            ["test", "a"],
            ["remove", null],
            ["test", "b"],
            ["remove", null]
        ])
    );
}

fn with_spec(spec: &Value) -> Value {
    json!({"spec": spec})
}

#[test]
fn a_number_that_is_a_map_key_is_not_taken_for_a_position() {
    let env = |value| json!({"80": {"env": [{"name": "A", "value": value}]}});
    for (old, new) in [
        (json!({"80": [1, 2]}), json!({"80": [1, 3]})),
        (json!({"0": {"1": [1, 2]}}), json!({"0": {"1": [2]}})),
        (json!({"a": 1}), json!({"a": 1, "0": [1]})),
        (json!({"a": [{"0": 1}]}), json!({"a": [{"0": 2}]})),
        (json!({"0": [{"1": [5]}]}), json!({"0": [{"1": [6]}]})),
        (env("a"), env("b")),
    ] {
        let old = with_spec(&old);
        let patch = patch_of(&[decision(&old, &with_spec(&new))]).unwrap();
        assert_eq!(patched_spec(&old, &patch), new);
    }

    let numbered = json!({"data": {"80": "a", "443": "b"}});
    let scene = Scene::new("", "ConfigMap", &numbered, &json!({"data": {"80": null}}));
    let removal = scene.under("audit: {values: none}").hear().unwrap().record;
    let parts = patch_of(&[removal]).unwrap().parts();
    assert!(
        matches!(&parts[..], [PatchPart::Merge(merge)] if merge["data"] == json!({"80": null}))
    );
}

#[test]
fn an_older_record_is_used_only_where_its_numbers_are_clear() {
    let older = |old: Value, new: Value| {
        let mut record = decision(&with_spec(&old), &with_spec(&new));
        record.changes[0].numeric_keys.clear();
        patch_of(&[record]).map(|patch| patched_spec(&with_spec(&old), &patch))
    };
    assert_eq!(
        older(json!({"80": 1}), json!({"80": 2})),
        Ok(json!({"80": 2}))
    );
    assert!(matches!(
        older(json!({"80": [1, 2]}), json!({"80": [1, 3]})),
        Err(PatchError::UnclearPath(_))
    ));
}

/// The patch for edits that lead through `specs`, recorded with the default masking.
fn patch_through(specs: &[Value]) -> Result<Patch, PatchError> {
    let record = |pair: &[Value]| {
        let scene = Scene::new(
            "apps",
            "Deployment",
            &with_spec(&pair[0]),
            &with_spec(&pair[1]),
        );
        scene.under("mode: warn").hear().unwrap().record
    };
    collected(&specs.windows(2).map(record).collect::<Vec<_>>()).finish_in_part()
}

fn omitted(patch: &Patch) -> Vec<(&str, Cause)> {
    let omissions = patch.omissions.iter();
    omissions.map(|it| (it.field.as_str(), it.cause)).collect()
}

#[test]
fn a_masked_value_costs_only_its_own_change() {
    let first = json!({"replicas": 2, "note": "a"});
    let patch = patch_through(&[
        first.clone(),
        json!({"replicas": 5, "note": "b"}),
        json!({"replicas": 6, "note": "c"}),
    ])
    .unwrap();
    assert_eq!(omitted(&patch), [("spec.note", Cause::Masked)]);
    assert_eq!(
        patched_spec(&with_spec(&first), &patch),
        json!({"replicas": 6, "note": "a"})
    );

    let nothing_left = patch_through(&[first, json!({"note": "b"})]);
    assert_eq!(
        nothing_left.err(),
        Some(PatchError::Masked("spec.note".into()))
    );
}

#[test]
fn changes_that_build_on_an_omitted_item_are_omitted_too() {
    let spec = |images: &[&str]| {
        let container = |image: &&str| json!({"name": image.split(':').next(), "image": image, "workingDir": "/"});
        json!({"containers": images.iter().map(container).collect::<Value>()})
    };
    let first = spec(&["web:1", "log:1"]);
    let patch = patch_through(&[
        first.clone(),
        spec(&["web:1", "new:1", "log:1"]),
        spec(&["web:2", "new:2", "log:2"]),
        spec(&["new:2", "log:2"]),
        spec(&["new:3", "log:2"]),
    ])
    .unwrap();
    assert_eq!(
        patched_spec(&with_spec(&first), &patch),
        spec(&["web:2", "log:1"])
    );
    assert_eq!(
        omitted(&patch),
        [
            ("spec.containers[new]", Cause::Masked),
            ("spec.containers[new].image", Cause::Dependent),
            ("spec.containers[log].image", Cause::Dependent),
            ("spec.containers[web]", Cause::Dependent),
            ("spec.containers[new].image", Cause::Dependent),
        ]
    );
}
