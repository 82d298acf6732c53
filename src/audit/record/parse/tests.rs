use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::audit::fixtures::{Find, find};
use crate::audit::record::chain::Head;
use crate::audit::record::seal::KeyRing;
use crate::audit::record::{Body, DecisionRecord};
use crate::audit::review::log::LogEntry;
use crate::audit::verify::{IntegrityVerdict, Verifier};
use crate::decision::tests::Scene;
use crate::fuzz;
use crate::k8s::json::Document;

const RELEASED: &str = include_str!("../../../../tests/fixtures/audit-v1/stream.jsonl");

/// The records in a line, and how many damaged ones it has.
fn read(line: &str) -> (Vec<Map<String, Value>>, usize) {
    let (mut records, mut damaged) = (Vec::new(), 0);
    find(line, |find| match find {
        Find::Record(record) => records.push(record),
        Find::Damaged => damaged += 1,
    });
    (records, damaged)
}

fn is_tampered(record: Map<String, Value>) -> bool {
    let mut verifier = Verifier::default();
    verifier.add(record);
    verifier.finish().verdict == IntegrityVerdict::Tampered
}

fn line_of(body: Body) -> String {
    let record = Head::begin("s".into()).next("i".into(), Timestamp::UNIX_EPOCH, "", body);
    String::from_utf8(record.finish().0).unwrap()
}

fn decision_line(record: DecisionRecord) -> String {
    line_of(Body::Decision(Box::new(record)))
}

/// The record of an edit that adds `spec`. It is given as text, because no `Value` holds a lone surrogate.
fn adding(spec: &str, ring: Option<KeyRing>) -> DecisionRecord {
    let mut scene = Scene::new("example.com", "Thing", &json!({}), &json!({"spec": "SPEC"}));
    scene.policy = "audit: {values: all}";
    scene.ring = ring;
    let body = json!({"request": scene.request}).to_string();
    let heard = scene.hear_body(&body.replace(r#""SPEC""#, spec));
    heard.unwrap().record
}

/// JSON text, and the value that a record must hold for it.
fn odd_value(random: &mut fastrand::Rng, depth: u32) -> (String, Value) {
    const STRINGS: [(&str, &str); 10] = [
        (
            "$serde_json::private::RawValue",
            "$serde_json::private::RawValue",
        ),
        (
            "$serde_json::private::Number",
            "$serde_json::private::Number",
        ),
        ("1", "1"),
        ("", ""),
        ("hash", "hash"),
        (r"\u0000\n\/", "\0\n/"),
        (r"\ud800\ud800\n\udfff", "\u{fffd}\u{fffd}\n\u{fffd}"),
        (r"\ud83d\ude00\ufb33", "\u{1f600}\u{fb33}"),
        ("\u{9b}\u{202e}\u{ffff}", "\u{9b}\u{202e}\u{ffff}"),
        (
            r#"{\"schema\":\"handsoff.dev/audit/v1\"}"#,
            r#"{"schema":"handsoff.dev/audit/v1"}"#,
        ),
    ];
    let scalars = [
        ("-0.0", json!(0)),
        ("1.0E2", json!(100)),
        ("9007199254740993", json!(9_007_199_254_740_993_u64)),
        ("18446744073709551615", json!(u64::MAX)),
        ("-9223372036854775808", json!(i64::MIN)),
        ("100000000000000000000000000001", json!(1e29)),
        ("5e-324", json!(5e-324)),
        ("1e999", json!("***")),
        ("false", json!(false)),
    ];
    let width = random.usize(1..4);
    match random.u8(..if depth == 0 { 3 } else { 7 }) {
        0 => {
            let (text, value) = random.choice(STRINGS).unwrap();
            (format!("\"{text}\""), json!(value))
        }
        1 => {
            let (text, value) = random.choice(scalars).unwrap();
            (text.into(), value)
        }
        2 => {
            let float = (random.f64() + 0.1) / 3.0 * 10_f64.powi(random.i32(-300..0));
            (format!("{float:e}"), json!(float))
        }
        3 => {
            let (texts, values): (Vec<_>, Vec<_>) =
                (0..width).map(|_| odd_value(random, depth - 1)).unzip();
            (
                format!("[{},null]", texts.join(",")),
                [values, vec![Value::Null]].concat().into(),
            )
        }
        _ => {
            let (mut texts, mut object) = (Vec::new(), Map::new());
            for _ in 0..width {
                let (key_text, key) = random.choice(STRINGS).unwrap();
                let (text, value) = odd_value(random, depth - 1);
                texts.push(format!("\"{key_text}\": {text}"));
                object.insert(key.into(), value);
            }
            (format!("{{{}}}", texts.join(",")), object.into())
        }
    }
}

#[test]
fn any_change_written_as_a_record_is_read_back_equal_and_verifies() {
    let ring = || KeyRing::parse(&format!("{}=", "A".repeat(43))).unwrap();
    fuzz::run(300, |random| {
        let (text, value) = odd_value(random, 3);
        let nesting = random.choice([1, 1, 1, 25, 40, 130, 3000]).unwrap();
        let text = format!("{}{text}{}", "[".repeat(nesting), "]".repeat(nesting));
        let written = adding(&text, random.bool().then(ring));

        let (mut records, damaged) = read(&decision_line(written.clone()));
        assert_eq!((records.len(), damaged), (1, 0), "{text}");
        let Body::Decision(mut decision) = typed(&records[0]).unwrap().body else {
            unreachable!("a decision was written");
        };
        assert_eq!(*decision, written, "{text}");
        assert!(!is_tampered(records.remove(0)), "{text}");

        assert_eq!(ring().unseal(&mut decision), 0, "{text}");
        let change = decision.changes.remove(0);
        if nesting <= 25 {
            let expected = (0..nesting).fold(value, |inner, _| json!([inner]));
            assert_eq!(change.new, Some(expected), "{text}");
        } else {
            assert!(change.masked, "{text}");
        }
    });
}

#[test]
fn a_deep_second_part_of_a_merge_key_is_left_out() {
    let deep = (0..126).fold(json!(1), |inner, _| json!([inner]));
    let spec =
        |name| json!({"spec": {"ports": [{"port": 80, "protocol": deep, "appProtocol": name}]}});
    let record = crate::audit::fixtures::decision(&spec("a"), &spec("b"));
    assert_eq!(record.changes[0].keys, [json!({"port": 80})]);
    assert!(!is_tampered(read(&decision_line(record)).0.remove(0)));
}

#[test]
fn a_record_that_another_reader_would_read_differently_does_not_verify() {
    let line = decision_line(adding("{\"n\":5,\"text\":\"\u{fffd}\"}", None));
    let deep = format!(r#""n":{}{}"#, "[".repeat(200), "]".repeat(200));
    for (honest, forged) in [
        (r#""actor":"#, r#""actor":{"username":"eve"},"actor":"#),
        (r#""actor":"#, r#""\u0061ctor":{"username":"eve"},"actor":"#),
        (r#""username":"#, r#""username":"eve","username":"#),
        (r#""hash":"#, r#""hash":"0","hash":"#),
        (r#""hash":"#, r#""schema":"other","hash":"#),
        (r#""n":5"#, r#""n":{"$serde_json::private::RawValue":"5"}"#),
        (r#""n":5"#, r#""n":5.00000000000000000001"#),
        (r#""n":5"#, r#""n":1e999"#),
        (r#""n":5"#, &deep),
        ("\u{fffd}", r"\ud800"),
        (
            r#"{"schema":"handsoff.dev"#,
            "{\t\"late\":true,\"schema\":\"h\\u0061ndsoff\\u002edev",
        ),
    ] {
        assert!(line.contains(honest), "{honest}");
        let record = read(&line.replace(honest, forged)).0.remove(0);
        // Exporting the record must not clear it.
        let exported = read(&json!(record).to_string()).0;
        assert!(!exported.into_iter().any(fits_its_hash), "{forged}");
        assert!(
            !fits_its_hash(record.clone()) && is_tampered(record),
            "{forged}"
        );
    }
}

#[test]
fn another_spelling_of_a_number_does_not_hide_a_record() {
    let line = line_of(Body::Gap {
        lost: 30,
        since: Timestamp::UNIX_EPOCH,
        cause: "full".into(),
    });
    for spelling in [":30.0,", ":3e1,"] {
        let respelled = line.replace(":30,", spelling);
        assert_ne!(respelled, line);
        assert_eq!(read(&respelled), read(&line));
    }
}

#[test]
fn a_value_in_a_torn_record_is_not_taken_for_a_record() {
    let line = decision_line(adding(r#"[{"schema":"handsoff.dev/audit/v1"},1]"#, None));
    let torn = &line[..line.len() - 20];
    assert_eq!(read(torn), (Vec::new(), 1));
    assert_eq!(read(&format!("{torn}{line}")), (read(&line).0, 1));
}

/// At a quadratic cost, this would take hours.
#[test]
fn a_record_is_found_among_a_million_small_objects() {
    let record = RELEASED.lines().next().unwrap();
    let line = r#"{"a":1} "#.repeat(1_000_000) + record;
    assert_eq!(read(&line), (read(record).0, 0));
}

#[test]
fn fuzz_the_log_reader_against_serde_json() {
    let lines: Vec<_> = RELEASED.lines().collect();
    let pieces = [fuzz::JSON_PIECES, &[RECORD_START, "\"seq\":1,", "[pod/a] "]].concat();
    let mut verified = 0;
    fuzz::run(3000, |random| {
        let line = *random.choice(&lines).unwrap();
        let original = read(line).0.remove(0);

        let torn = &line[..line.floor_char_boundary(random.usize(..line.len()))];
        let after_a_restart = read(&format!("{torn}{line}")).0;
        assert_eq!(after_a_restart, std::slice::from_ref(&original), "{torn}");

        let text = fuzz::mutate(random, line, &pieces);
        let records = read(&text).0;
        if let Some(document) = Document::parse(&text) {
            let object = document.root();
            let ambiguous =
                untyped(object).contains_key(AMBIGUOUS) && object.get(AMBIGUOUS).is_absent();
            assert!(!(ambiguous && object.is_plainly_exact()), "{text}");
            if let Some(slowly) = typed(&untyped(object)) {
                let quickly = super::read(object).map(|reading| reading.record);
                assert_eq!(quickly, Some(slowly), "{text}");
            }
        }
        if let Ok(other) = serde_json::from_str::<Value>(&text)
            && other["schema"] == original["schema"]
        {
            assert_eq!(records.len(), 1, "{text}");
            if fits_its_hash(records[0].clone()) {
                for (key, value) in &original {
                    assert_eq!(canonical(&other[key]), canonical(value), "{text}");
                }
            }
        }
        for record in records {
            if let Some(typed) = typed(&record) {
                let entry = LogEntry::of(&typed, None);
                assert_eq!(entry.table_row().lines().count(), 1, "{text}");
                let _ = (entry.diff(), entry.csv_row());
            }
            if fits_its_hash(record.clone()) {
                assert_eq!(typed(&record), typed(&original), "{text}");
                verified += 1;
            } else {
                assert!(is_tampered(record), "{text}");
            }
        }
    });
    assert!(verified > 0, "no change was harmless");
}
