use jiff::Timestamp;
use serde_json::json;

use super::Summary;
use crate::audit::fixtures::decision;
use crate::audit::record::Body;
use crate::audit::record::chain::Head;
use crate::audit::review::{log, report};
use crate::audit::verify::Integrity;
use crate::decision::tests::Scene;
use crate::policy::Verdict;
use crate::text;

#[test]
fn retries_are_folded_and_users_text_stays_text() {
    let mut hostile = decision(
        &json!({"spec": {}}),
        &json!({"spec": {"</script><img>": "\u{1b}[2J"}}),
    );
    hostile.action = Verdict::Warn;
    hostile.actor.username = "=cmd|<img>\u{1b}[2J\nx".into();
    let records = [0, 1, 60].map(|second| {
        let time = Timestamp::from_second(second).unwrap();
        Head::begin("s".into()).next(
            second.to_string(),
            time,
            "<img>",
            Body::Decision(Box::new(hostile.clone())),
        )
    });
    let mut summary = Summary::default();
    for record in &records {
        summary.add(record);
    }
    assert_eq!(
        (
            summary.total.total(),
            summary.folded,
            summary.blockable_total
        ),
        (2, 1, 2)
    );

    let page = report::html(&report::Report {
        summary: &summary,
        integrity: &Integrity::default(),
        scope: "<img>",
        incidents: &[],
        changes: &[],
        api_audit: &crate::audit::review::apiserver_log::ApiAudit::default(),
        failed_open: None,
    });
    assert!(!page.contains("<img") && page.contains("&lt;img&gt;") && page.contains("2 reviews"));
    let entry = log::LogEntry::of(&records[0], None);
    let csv = text::table::csv_row(&entry.csv_row());
    assert!(csv.contains(",'=cmd|") && csv.lines().count() == 1, "{csv}");
    assert!(
        ![csv, entry.table_row(), entry.diff()]
            .concat()
            .contains("\u{1b}[2J")
    );
}

#[test]
fn distinct_writes_are_not_folded() {
    let folded = |policy, steps: &[(&str, serde_json::Value, serde_json::Value)]| {
        let mut summary = Summary::default();
        for (version, old, new) in steps {
            let old = json!({"metadata": {"resourceVersion": version}, "spec": {"a": old}});
            let scene = Scene::new("apps", "Deployment", &old, &json!({"spec": {"a": new}}));
            let body = Body::Decision(Box::new(scene.under(policy).hear().unwrap().record));
            summary.add(&Head::begin("s".into()).next("i".into(), Timestamp::UNIX_EPOCH, "", body));
        }
        summary.folded
    };
    let up = |version| (version, json!(2), json!(5));
    let masked = |version| (version, json!("a"), json!("b"));
    assert_eq!(folded("mode: warn", &[up("1"), up("2")]), 1);
    assert_eq!(folded("mode: warn", &[masked("1"), masked("1")]), 1);
    assert_eq!(
        folded("mode: warn", &[up("1"), ("2", json!(5), json!(2)), up("3")]),
        0
    );
    assert_eq!(
        folded("mode: warn", &[up("1"), ("3", json!(3), json!(5))]),
        0
    );
    assert_eq!(
        folded("mode: warn", &[masked("1"), ("2", json!("b"), json!("c"))]),
        0
    );
    assert_eq!(folded("mode: deny", &[up("1"), up("1")]), 0);
}

#[test]
fn a_list_items_key_is_not_masked_beside_itself() {
    let with = |env| json!({"spec": {"env": env}});
    let old = with(json!([{"name": "A", "value": "CANARY"}]));
    let new = with(json!([{"name": "A", "value": "CANARY"}, {"name": "DEBUG", "value": "CANARY"}]));
    let mut change = Scene::new("apps", "Deployment", &old, &new)
        .hear()
        .unwrap()
        .record
        .changes
        .remove(0);
    let shown = json!({"name": "DEBUG", "value": "***"});
    assert_eq!(
        (change.field_name(), &change.new, change.masked),
        ("spec.env[DEBUG]".into(), &Some(shown.clone()), true)
    );
    // As the first release wrote it.
    change.new = Some(json!({"name": "***", "value": "***"}));
    assert_eq!(log::sides(&change).next(), Some(('+', shown.to_string())));
}
