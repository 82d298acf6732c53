use serde_json::{Value, json};

use super::Standing::*;
use super::Standing::{self};
use super::{Declared as Applied, Owners};
use crate::fields::diff::{Changes, Extent};
use crate::k8s::json::Document;

fn standings(applied: &Applied<'_>, old: &Value, new: &Value) -> Vec<Standing> {
    let [old, new] = [old, new].map(Document::from_value);
    let leaves = Changes::between(old.root(), new.root(), Extent::Object).leaves();
    let lookup = applied.lookup();
    let standings = leaves.list.iter().map(|change| lookup.standing(change));
    standings.collect()
}

/// `value` under the dotted `path`, in which `[]` stands for a list with one item named `a`.
fn nested(path: &str, value: &str) -> Value {
    let value = serde_saphyr::from_str(value).unwrap();
    path.rsplit('.').fold(value, |mut inner: Value, name| {
        if name == "[]" {
            inner["name"] = json!("a");
            json!([inner])
        } else {
            json!({name: inner})
        }
    })
}

#[test]
fn client_side_apply_merges_by_kind_and_path() {
    let table = "
        v1 ServiceAccount | imagePullSecrets | [{name: a}] | [{name: a}, {name: b}] | Declared
        v1 ServiceAccount | secrets | [{name: a}] | [{name: a}, {name: b}] | Undeclared
        v1 Pod | spec.imagePullSecrets | [{name: a}] | [{name: a}, {name: b}] | Undeclared
        v1 Pod | spec.tolerations | [{key: a}] | [{key: a, value: b}] | Declared
        v1 Pod | spec.containers.[].resources.claims | [{name: a}] | [{name: a}, {name: b}] | Declared
        v1 Pod | spec.containers.[].env | [{name: a}, {name: b}] | [{name: b}, {name: a}] | DeclaredInDoubt
        v1 Pod | spec.containers.[].env | [] | [{name: a}] | UndeclaredInDoubt
        v1 Pod | spec.containers.[].resources | {} | {limits: {cpu: 1}} | Undeclared
        v1 Pod | spec.nodeSelector | {} | {a: b} | UndeclaredInDoubt
        v1 Pod | metadata.annotations | {} | {a: b} | Undeclared
        v1 Pod | spec.priority | null | 1 | UndeclaredInDoubt
        v1 Pod | spec.volumes.[] | {emptyDir: {}} | {emptyDir: {}, secret: {secretName: a}} | Displaced
        v1 Pod | spec.volumes.[].emptyDir | {medium: a} | {medium: a, sizeLimit: 1} | Undeclared
        v1 Service | spec.ports | [{port: 1}] | [{port: 1}, {port: 2}] | Undeclared
        v1 Service | spec.ports | [{port: 1}] | [{port: 1}, {port: 1, protocol: UDP}] | DeclaredInDoubt
        v1 Endpoints | subsets.[].ports | [{port: 1}] | [{port: 1}, {port: 2}] | Declared
        discovery.k8s.io/v1 EndpointSlice | ports | [{port: 1}] | [{port: 1, name: a}] | Declared
        batch/v1 CronJob | spec.jobTemplate.spec.template.spec.initContainers.[].ports | [{containerPort: 1}] | [{containerPort: 1}, {containerPort: 2}] | Undeclared
        apps/v1 Deployment | spec.strategy | {type: a} | {type: a, rollingUpdate: {maxSurge: 1}} | Displaced
        apps/v1 StatefulSet | spec.volumeClaimTemplates | [{spec: {a: 1}}] | [{spec: {a: 1, b: 1}}] | Uncompared
        policy/v1 PodDisruptionBudget | spec.selector.matchLabels | {a: b} | {a: b, c: d} | Declared
        admissionregistration.k8s.io/v1 MutatingWebhookConfiguration | webhooks | [{name: a}] | [{name: a, timeoutSeconds: 1}] | Undeclared
        gateway.networking.k8s.io/v1 Gateway | spec.listeners | [{name: a}] | [{name: a, port: 1}] | Uncompared
        example.com/v1 Widget | spec.containers | [{name: a}] | [{name: a}, {name: b}] | Declared
        example.com/v1 Widget | spec.parts.[].sizes | [{a: 1}] | [{a: 2}] | Declared
        example.com/v1 Widget | spec.parts.[].sizes | [{a: 1}] | [{a: 1, b: 2}] | Uncompared
        example.com/v1 Widget | metadata.finalizers | [a] | [a, b] | Displaced";
    for row in table.trim().lines() {
        let [kind, path, old, new, expected] = row.trim().split(" | ").collect::<Vec<_>>()[..]
        else {
            panic!("bad row: {row}")
        };
        let (api_version, kind) = kind.split_once(' ').unwrap();
        let [old, new] = [old, new].map(|value| nested(path, value));
        let mut manifest = old.clone();
        manifest["apiVersion"] = json!(api_version);
        manifest["kind"] = json!(kind);
        let applied = Applied::LastApplied(Document::from_value(&manifest));
        let found = standings(&applied, &old, &new);
        assert_eq!(format!("{found:?}"), format!("[{expected}]"), "{row}");
    }
}

#[test]
fn putting_back_what_git_sets_is_no_certain_drift() {
    let git = json!({"spec": {"replicas": 2, "args": ["a"]}});
    let drifted = json!({"spec": {"replicas": 5, "args": ["a", "b"]}});
    let applied = Applied::LastApplied(Document::from_value(&git));
    assert_eq!(standings(&applied, &drifted, &git), [DeclaredInDoubt; 2]);
}

#[test]
fn string_data_declares_data() {
    let old = json!({"data": {"a": "MQ==", "b": "MQ=="}});
    let new = json!({"data": {"a": "Mg==", "b": "Mg=="}});
    let set = Document::from_value(&json!({"f:stringData": {"f:a": {}}}));
    for applied in [
        Applied::LastApplied(Document::from_value(&json!({"stringData": {"a": "1"}}))),
        Applied::FieldSets(vec![set.root()]),
    ] {
        assert_eq!(standings(&applied, &old, &new), [Declared, Undeclared]);
    }
}

#[test]
fn long_lists_and_maps_give_the_same_answers_as_short_ones() {
    for length in [4, 1000] {
        let object = |value: u8, step| {
            let numbers = || (0..length).step_by(step);
            let env = numbers().map(|at| json!({"name": format!("\"{at}"), "value": value}));
            let map = numbers().map(|at| (format!("{at:04}"), value));
            json!({"env": env.collect::<Value>(), "map": map.collect::<Value>()})
        };
        let mut set = json!({});
        for at in (0..length).step_by(2) {
            let key = json!({"name": format!("\"{at}")});
            set["f:env"][format!("k:{key}")] = json!({"f:value": {}});
            set["f:map"][format!("f:{at:04}")] = json!({});
        }
        let metadata = Document::from_value(&json!({"managedFields": [{"fieldsV1": set}]}));
        let set = Document::from_value(&set);
        let expected = [Declared, Undeclared].repeat(length);
        let [old, new] = [object(1, 1), object(2, 1)];
        for applied in [
            Applied::LastApplied(Document::from_value(&object(1, 2))),
            Applied::FieldSets(vec![set.root()]),
        ] {
            assert_eq!(standings(&applied, &old, &new), expected);
        }
        let [old, new] = [&old, &new].map(Document::from_value);
        let changes = Changes::between(old.root(), new.root(), Extent::Object);
        let owners = Owners::of(metadata.root());
        for (change, standing) in changes.list.iter().zip(expected) {
            assert_eq!(owners.any(change, |_| true), standing == Declared);
        }
    }
}
