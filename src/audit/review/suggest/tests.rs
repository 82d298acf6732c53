use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Suggester;
use crate::audit::fixtures::{decision, scaled};
use crate::audit::record::{Body, DecisionRecord, Record, SCHEMA};
use crate::audit::review::{replay, suggest};
use crate::policy::{Policy, Verdict};

const ROLE: &str = "arn:aws:sts::111122223333:assumed-role/ArgoCDCapability";

fn by(username: &str, field_manager: &str, mut write: DecisionRecord) -> DecisionRecord {
    write.actor.username = username.into();
    write.request.field_manager = field_manager.into();
    write
}

fn annotating(key: &str, old: Option<&str>) -> DecisionRecord {
    let annotated = |value| json!({"metadata": {"annotations": {key: value}}});
    let old = old.map_or(json!({}), annotated);
    by("dev", "kubectl-annotate", decision(&old, &annotated("new")))
}

fn times(count: usize, write: DecisionRecord) -> Vec<DecisionRecord> {
    vec![write; count]
}

/// The output for these writes, made an hour apart.
fn output(writes: &[DecisionRecord], in_force: Option<Policy>) -> String {
    let mut suggester = Suggester::new(in_force);
    for (seq, write) in (1u32..).zip(writes) {
        suggester.add(&Record {
            schema: SCHEMA.into(),
            id: format!("r{seq}"),
            time: Timestamp::UNIX_EPOCH + SignedDuration::from_hours(seq.into()),
            cluster: String::new(),
            stream: "s".into(),
            seq: seq.into(),
            prev: String::new(),
            body: Body::Decision(Box::new(write.clone())),
            hash: String::new(),
        });
    }
    suggest::text::suggestions(&suggester.finish())
}

fn entries(output: &str) -> Value {
    Policy::parse(output)
        .unwrap()
        .check_entries(output)
        .unwrap();
    serde_saphyr::from_str(output).unwrap()
}

#[test]
fn the_suggested_policy_lets_false_denials_through_and_still_denies_edits() {
    let syncs =
        (0..5).map(|session| by(&format!("{ROLE}/{session}"), "argocd-controller", scaled()));
    let routine = [
        syncs.collect(),
        times(
            1,
            by(&format!("{ROLE}/9"), "kubectl-client-side-apply", scaled()),
        ),
        times(3, by("terraform", "Terraform", scaled())),
        times(3, annotating("example.com/flush", None)),
    ]
    .concat();
    let edits = [
        times(9, by("dev", "kubectl-edit", scaled())),
        times(9, by(&format!("{ROLE}Admin/1"), "kubectl-edit", scaled())),
        times(1, annotating("example.com/owner", None)),
    ]
    .concat();
    let all = [routine.clone(), edits.clone()].concat();
    let text = output(&all, None);
    assert_eq!(
        entries(&text),
        json!({
            "actors": {"managers": [format!("{ROLE}/*")], "automation": ["terraform"]},
            "operations": [{"kinds": ["apps/Deployment"], "paths": ["/metadata/annotations/example.com~1flush"]}],
        })
    );
    assert!(
        text.contains("# Denials: 3, from 1970-01-01T07:00:00Z to 1970-01-01T09:00:00Z"),
        "{text}"
    );

    let before = Policy::parse("mode: deny").unwrap();
    let after = Policy::parse(&format!("mode: deny\n{text}")).unwrap();
    for write in &routine {
        assert_eq!(replay::action(write, &before), Ok(Verdict::Deny));
        assert!(replay::action(write, &after).unwrap() < Verdict::Deny);
    }
    for write in &edits {
        assert_eq!(replay::action(write, &after), Ok(Verdict::Deny));
    }
    assert_eq!(entries(&output(&all, Some(after))), json!({}));
}

#[test]
fn people_and_settings_are_not_suggested() {
    let sso = "arn:aws:sts::1:assumed-role/AWSReservedSSO_Ops_1/dev";
    let with_kubectl_once = [
        times(9, by("ci", "Terraform", scaled())),
        times(1, by("ci", "kubectl-edit", scaled())),
    ];
    for writes in [
        times(30, by("dev@example.com", "my-script", scaled())),
        times(30, by(sso, "argocd-controller", scaled())),
        times(30, by("kubernetes-admin", "", scaled())),
        times(30, by("dev", "k9s", scaled())),
        times(30, by("dev", "kubectl-client-side-apply", scaled())),
        times(9, by("dev", "", scaled())),
        times(2, by("terraform", "Terraform", scaled())),
        with_kubectl_once.concat(),
        times(2, annotating("example.com/flush", None)),
        times(9, annotating("example.com/sync-interval", Some("old"))),
        times(9, annotating("prometheus.io/scrape", None)),
        times(9, annotating("argocd.argoproj.io/tracking-id", None)),
    ] {
        let text = output(&writes, None);
        assert_eq!(entries(&text), json!({}), "{text}");
    }
}

#[test]
fn a_likely_machine_with_too_few_writes_is_named_in_a_comment() {
    let sync = by(&format!("{ROLE}/1"), "argocd-controller", scaled());
    let text = output(&[sync], None);
    assert_eq!(entries(&text), json!({}));
    assert!(
        text.contains(&format!("# Not suggested: \"{ROLE}\"")),
        "{text}"
    );
}

#[test]
fn a_name_stays_text_and_never_widens_an_entry() {
    for name in [
        "bot\nmode: \"off\"\n#",
        "bot\u{1b}[2J\u{9b}\r",
        "bot\u{2028}\u{85}\u{202e}",
        "bot\\\", {a: b} # &x !y é",
    ] {
        let mut write = by(name, "tool\n- x\u{1b}", scaled());
        write.object.reference.name = name.into();
        let text = output(&times(5, write), None);
        assert_eq!(entries(&text), json!({"actors": {"automation": [name]}}));
        assert!(
            text.chars().all(|c| matches!(c, '\n' | ' '..='~' | 'é')),
            "{text}"
        );
    }
    for name in ["*", "bot-?", "group:bot", "arn:aws:sts::1:assumed-role/*/x"] {
        let text = output(&times(5, by(name, "tool", scaled())), None);
        assert_eq!(entries(&text), json!({}));
        assert!(text.contains("# Not suggested"), "{text}");
    }
    let text = output(&times(5, annotating("*/flush", None)), None);
    assert_eq!(entries(&text), json!({}));
}
