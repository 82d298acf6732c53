use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::changes::Incident;
use super::pause_state::{self, Sighting};
use super::sync_evidence::{Likeness, ManagersVerdict};
use crate::api::pause::{Outcome, Pause, Phase};
use crate::api::unlock::Unlock;
use crate::api::writes::NotedWrites;
use crate::gitops::cache::dump::Dump;
use crate::gitops::live::Live;
use crate::gitops::pause::mark::{Holder, Mark, Purpose};
use crate::gitops::pause::pause_field::PauseField;
use crate::gitops::pause::plan::{self, Pauser};
use crate::gitops::{APPLICATION, Settings, window};
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

fn patched(mut value: Value, patch: &Value) -> Value {
    json_patch::merge(&mut value, patch);
    value
}

fn application(name: &str, members: &[(&str, &str)], patch: &Value) -> Value {
    let entry = |&(kind, name): &(&str, &str)| json!({"group": "argoproj.io", "kind": kind, "namespace": "argocd", "name": name, "status": "Synced"});
    let application = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": name, "namespace": "argocd"},
        "spec": {"project": "default", "destination": {"name": "in-cluster"}, "syncPolicy": {"automated": {}}},
        "status": {"reconciledAt": "2027-01-01T00:00:00Z", "resources": members.iter().map(entry).collect::<Value>()},
    });
    patched(application, patch)
}

/// The plan for `shop`, as `NAME:SWITCH` in the order of writing.
fn plan(objects: &[Value], has_auto_sync_switch: bool) -> String {
    let mut dump = Dump::new(Settings::default());
    let mut live = Live::default();
    for object in objects {
        dump.add(&object.to_string()).unwrap();
        live.0.insert(
            ObjectRef::of(Document::from_value(object).root()),
            object.clone(),
        );
    }
    let set = ObjectRef::new("argoproj.io", "ApplicationSet", "argocd", "set");
    live.0.entry(set).or_default();
    let pauser = Pauser::Controller {
        live: &live,
        has_auto_sync_switch,
    };
    let plan = plan::plan(&dump.cache, pauser, &APPLICATION.named("argocd", "shop")).unwrap();
    let holds: Vec<_> = plan
        .holds
        .iter()
        .map(|hold| format!("{}:{:?}", hold.object.name, hold.pause_field))
        .collect();
    holds.join(" ")
}

#[test]
fn an_application_gets_the_narrowest_pause_that_holds() {
    let enabled = |value: bool| json!({"spec": {"syncPolicy": {"automated": {"enabled": value}}}});
    let fields = json!({"f:spec": {"f:syncPolicy": {"f:automated": {"f:enabled": {}}}}});
    let by_hand = json!({"metadata": {"managedFields": [{"manager": "kubectl-patch", "operation": "Update", "fieldsV1": fields}]}});
    let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "set", "uid": "u", "controller": true});
    let skipping =
        json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "true"}}});
    let windows = json!([{"kind": "allow"}]);
    let (child, both) = (
        &[("Application", "shop")][..],
        &[("Application", "shop"), ("AppProject", "default")][..],
    );
    for (shop, under_root, windows, has_switch, expected) in [
        (json!({}), child, Value::Null, true, "shop:AutoSync"),
        (json!({}), child, Value::Null, false, "default:Windows"),
        (enabled(true), &[], Value::Null, true, "shop:AutoSync"),
        (
            patched(enabled(true), &by_hand),
            child,
            Value::Null,
            true,
            "shop:AutoSync",
        ),
        (enabled(true), both, Value::Null, true, "default:Windows"),
        (
            enabled(true),
            child,
            windows.clone(),
            true,
            "default:Windows",
        ),
        (
            enabled(true),
            both,
            windows,
            true,
            "root:AutoSync default:Windows",
        ),
        (
            json!({"metadata": {"ownerReferences": [owner]}}),
            &[],
            Value::Null,
            true,
            "default:Windows",
        ),
        (enabled(false), child, Value::Null, true, ""),
        (skipping, child, Value::Null, true, ""),
        (
            json!({"spec": {"syncPolicy": null}}),
            child,
            Value::Null,
            true,
            "",
        ),
        (
            enabled(true),
            child,
            json!([window::denying("shop")]),
            true,
            "",
        ),
    ] {
        let project = json!({
            "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject",
            "metadata": {"name": "default", "namespace": "argocd"}, "spec": {"syncWindows": windows},
        });
        let objects = [
            application("shop", &[], &shop),
            application("root", under_root, &json!({})),
            project,
        ];
        assert_eq!(plan(&objects, has_switch), expected, "{shop} {windows}");
    }
}

#[test]
fn any_order_of_holds_and_releases_pauses_while_one_is_left_and_ends_as_it_began() {
    let starts = [
        (
            PauseField::AutoSync,
            json!({"syncPolicy": {"automated": {}}}),
        ),
        (
            PauseField::AutoSync,
            json!({"syncPolicy": {"automated": {"enabled": true}}}),
        ),
        (PauseField::Suspend, json!({})),
        (PauseField::Suspend, json!({"suspend": false})),
        (PauseField::Annotation, json!({})),
        (PauseField::Windows, json!({})),
        (PauseField::Windows, json!({"syncWindows": []})),
        (
            PauseField::Windows,
            json!({"syncWindows": [{"kind": "allow"}, window::denying("theirs")]}),
        ),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (pause_field, spec) = random.choice(&starts).unwrap().clone();
        let start = json!({"metadata": {"resourceVersion": "1", "annotations": {}}, "spec": spec});
        let holders = [("1", "a"), ("2", "a"), ("3", "b")].map(|(pause, application)| Holder {
            pause: pause.into(),
            manager: APPLICATION.named("argocd", application),
            application: (pause_field == PauseField::Windows).then(|| application.into()),
        });
        let (mut object, mut is_holding) = (start.clone(), [false; 3]);
        let steps: Vec<_> = (0..8).map(|_| (random.usize(..3), random.bool())).collect();
        for (at, holds) in steps
            .into_iter()
            .chain([(0, false), (1, false), (2, false)])
        {
            let patch_for = |object: &Value| {
                if holds {
                    pause_field.hold(object, &holders[at], &Purpose::default(), false)
                } else {
                    pause_field.release(object, |holder| *holder == holders[at])
                }
            };
            // The last release takes two patches.
            for _ in 0..2 {
                if let Some(patch) = patch_for(&object) {
                    json_patch::merge(&mut object, &patch);
                }
            }
            assert_eq!(patch_for(&object), None, "a repeat changes nothing");
            is_holding[at] = holds;
            for holder in &holders {
                let is_wanted = (0..3).any(|other| {
                    is_holding[other] && holders[other].application == holder.application
                });
                assert_eq!(
                    pause_field.is_on(&object, holder.application.as_deref()),
                    is_wanted,
                    "{object}"
                );
            }
        }
        assert_eq!((Mark::of(&object), object), (None, start));
    }
}

#[test]
fn a_pause_ends_only_on_a_comparison_from_after_its_unlock() {
    use Likeness::{Different, Failing, Same, Uncompared};
    let closed: Timestamp = "2027-01-01T00:00:00.5Z".parse().unwrap();
    let after = |seconds| closed + SignedDuration::from_secs(seconds);
    for (phase, differed_from, likeness, compared, now, expected) in [
        (Phase::Holding, None, Same, 5, 9, (Phase::Checking, None)),
        (Phase::Checking, None, Same, -1, 9, (Phase::Checking, None)),
        (
            Phase::Checking,
            None,
            Same,
            -1,
            31,
            (Phase::Outlasting, None),
        ),
        (
            Phase::Checking,
            None,
            Same,
            1,
            3,
            (Phase::Resuming, Some(Outcome::Unknown)),
        ),
        (
            Phase::Checking,
            Some("new"),
            Same,
            1,
            3,
            (Phase::Resuming, Some(Outcome::Reverted)),
        ),
        (
            Phase::Checking,
            Some("old"),
            Same,
            1,
            3,
            (Phase::Resuming, Some(Outcome::InGit)),
        ),
        (
            Phase::Checking,
            Some("old"),
            Failing,
            1,
            3,
            (Phase::Outlasting, None),
        ),
        (
            Phase::Checking,
            None,
            Different,
            1,
            3,
            (Phase::Outlasting, None),
        ),
        (
            Phase::Outlasting,
            None,
            Uncompared,
            1,
            3,
            (Phase::Outlasting, None),
        ),
        (
            Phase::Outlasting,
            None,
            Same,
            -1,
            99,
            (Phase::Outlasting, None),
        ),
        (
            Phase::Outlasting,
            Some("old"),
            Same,
            50,
            99,
            (Phase::Resuming, Some(Outcome::InGit)),
        ),
    ] {
        let spec = json!({"user": "dev", "reason": "INC-1", "duration": "1m", "namespace": "shop"});
        let origin = json!({"name": "u", "uid": "u", "target": "", "from": closed, "until": closed, "spec": spec});
        let object = json!({"spec": {"unlock": origin}, "status": {"phase": phase, "since": closed, "differedFrom": differed_from, "refresh": (phase == Phase::Checking).then(|| json!({"since": closed, "check": 0}))}});
        let pause = Pause::read(Document::from_value(&object).root()).unwrap();
        let comparison = ManagersVerdict {
            likeness,
            time: Some(after(compared)),
            revisions: vec!["abc".into()],
            fingerprint: "new".into(),
            synced: Vec::new(),
        };
        let seen = Sighting {
            now: after(now),
            holds_anything: true,
            is_refreshed: compared > 0,
            comparison,
            ..Sighting::default()
        };
        let next = pause_state::next(&pause, pause.status.clone(), &seen);
        assert_eq!((next.phase, next.outcome), expected, "{object} {seen:?}");
    }
}

#[test]
fn an_unlock_that_follows_an_edit_within_a_second_has_no_baseline() {
    let baseline_after = |unlock: &str, time: &str| {
        let object =
            json!({"group": "apps", "kind": "Deployment", "namespace": "shop", "name": "web"});
        let stored = Document::from_value(&json!({
            "metadata": {"uid": "own", "namespace": "shop", "name": "u", "creationTimestamp": "2027-01-01T00:00:10Z"},
            "spec": {"user": "dev", "reason": "INC-1", "duration": "30m", "object": object, "baseline": "digest"},
            "status": {"writes": {"byDigest": {"1": {"object": object, "effect": "changed", "time": time, "unlock": unlock}}}},
        }));
        let writes = NotedWrites::of(stored.root());
        Incident::of("INC-1", [(Unlock::read(stored.root()), &writes)])
            .unwrap()
            .baseline
    };
    assert!(baseline_after("own", "2027-01-01T00:00:10.3Z").is_some());
    assert!(baseline_after("later", "2027-01-01T00:00:11Z").is_some());
    assert!(baseline_after("earlier", "2027-01-01T00:00:10.3Z").is_none());
}
