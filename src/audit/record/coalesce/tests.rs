use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::Coalescer;
use crate::audit::fixtures::decision;
use crate::audit::record::MAX_LINE_BYTES;

#[test]
fn repeats_are_folded_into_one_record_with_a_count() {
    let first = decision(&json!({}), &json!({"a": 1}));
    let other = decision(&json!({}), &json!({"b": 1}));
    let mut coalescer = Coalescer::default();
    let now = Timestamp::UNIX_EPOCH;
    let ids = [(&first, "1"), (&first, "2"), (&other, "3"), (&first, "4")]
        .map(|(record, id)| coalescer.fold(record, id, now));
    assert_eq!(ids, [None, Some("1".into()), None, Some("1".into())]);
    assert_eq!(
        coalescer.close(now + SignedDuration::from_secs(59)).count(),
        0
    );
    assert_eq!(
        coalescer
            .close(now + SignedDuration::from_secs(60))
            .map(|record| record.count)
            .collect::<Vec<_>>(),
        [Some(2)]
    );
    assert_eq!(coalescer.fold(&first, "5", now), None);
}

#[test]
fn a_window_holds_no_more_than_a_line_and_gives_the_latest_repeat_back() {
    let record = decision(&json!({}), &json!({"a": vec![json!({"b": 0}); 1400]}));
    let mut coalescer = Coalescer::default();
    for id in ["1", "2"] {
        coalescer.fold(&record, id, Timestamp::UNIX_EPOCH);
    }
    let held: usize = coalescer
        .windows
        .values()
        .map(|window| window.latest.len())
        .sum();
    assert!((10_000..MAX_LINE_BYTES).contains(&held), "{held}");
    let closed: Vec<_> = coalescer.close(Timestamp::MAX).collect();
    assert_eq!(closed[0].changes, record.changes);
}
