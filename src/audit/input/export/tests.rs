use std::fmt::Write;

use serde_json::{Value, json};

use super::*;
use crate::audit::record::parse::{RECORDS, fits_its_hash, typed, untyped};
use crate::audit::sidecar::formats::{Purpose, WireFormat, in_envelopes};
use crate::fuzz;

const RELEASED: &str = include_str!("../../../../tests/fixtures/audit-v1/stream.jsonl");

/// The ids of the records that fit their hash, how many do not, and how many are damaged.
fn read(text: &str) -> (Vec<String>, usize, usize) {
    let text = &crate::text::files::text_of(text.as_bytes()).unwrap();
    let (mut ids, mut altered, mut damaged) = (Vec::new(), 0, 0);
    let mut each = |found: FoundJson<'_>| match found {
        FoundJson::Object(node) if fits_its_hash(untyped(node)) => {
            ids.push(typed(&untyped(node)).unwrap().id);
        }
        FoundJson::Object(_) => altered += 1,
        FoundJson::Damaged => damaged += 1,
    };
    let mut unwrapper = Unwrapper::new(&RECORDS);
    for line in text.split_inclusive('\n') {
        unwrapper.add_line(line, &mut each).unwrap();
    }
    unwrapper.finish(&mut each);
    ids.sort();
    (ids, altered, damaged)
}

fn pieces(line: &str, size: usize) -> Vec<String> {
    let characters: Vec<_> = line.chars().collect();
    characters.chunks(size).map(String::from_iter).collect()
}

/// The stream in each shape that a pipeline gives back. A runtime cuts lines at `size`.
fn exports(stream: &str, size: usize) -> Vec<String> {
    let list = |wrap: &dyn Fn(&str) -> Value| stream.lines().map(wrap).collect::<Vec<_>>();
    let lines = |wrap: &dyn Fn(&str) -> Value| {
        list(wrap)
            .iter()
            .map(|it| it.to_string() + "\r\n")
            .collect::<String>()
    };
    let object = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    let (mut runtime, mut docker, mut shipped) = (String::new(), String::new(), String::new());
    for line in stream.lines() {
        let pieces = pieces(line, size);
        for (piece, position) in pieces.iter().zip(1..) {
            let (tag, end) = if position == pieces.len() {
                ("F", "\n")
            } else {
                ("P", "")
            };
            let _ = writeln!(
                runtime,
                "2027-01-05T09:30:00.1Z stdout {tag} {piece}\n2027-01-05T09:30:00.2Z stderr F {{\"a\":1}}"
            );
            let _ = writeln!(
                docker,
                "{}",
                json!({"log": format!("{piece}{end}"), "stream": "stdout", "time": "t"})
            );
            let _ = writeln!(
                docker,
                "{}",
                json!({"log": "other\n", "stream": "stderr", "time": "t"})
            );
            let _ = writeln!(
                shipped,
                "{}",
                json!({"message": json!({"log": piece, "_p": tag}).to_string(), "timestamp": 1})
            );
        }
    }
    vec![
        runtime,
        docker,
        shipped,
        format!(
            "\u{feff}{:#}",
            json!({"events": list(&|line| json!({"message": line, "timestamp": 1}))})
        ),
        format!(
            "{:#}",
            json!(list(
                &|line| json!({"jsonPayload": object(line), "insertId": "i"})
            ))
        ),
        format!("{}", json!(list(&|line| json!(line)))),
        json!({"tables": [{"rows": list(&|line| json!(["t", line]))}]}).to_string(),
        json!({"data": {"result": [{"stream": {}, "values": list(&|line| json!(["1", line]))}]}})
            .to_string(),
        lines(&|line| json!({"preview": false, "result": {"_raw": line}})),
        stream.lines().fold(String::new(), |text, line| {
            format!("{text}{:#}\n", object(line))
        }),
        format!("{{\n{stream}"),
        lines(&|line| {
            let mut record = object(line);
            json_patch::merge(
                &mut record,
                &json!({"@timestamp": "t", "kubernetes": {"pod_name": "a"}, "source": "stdout"}),
            );
            record
        }),
    ]
}

#[test]
fn every_export_gives_every_record_and_a_changed_field_still_shows() {
    let expected = read(RELEASED);
    assert_eq!(expected.0.len(), RELEASED.lines().count());
    let enveloped = String::from_utf8(in_envelopes(RELEASED.as_bytes())).unwrap();
    let forged = RELEASED.replacen("dev@", "eve@", 1);
    fuzz::run(4, |random| {
        let size = random.usize(40..400);
        for export in [exports(RELEASED, size), exports(&enveloped, size)].concat() {
            assert_eq!(read(&export), expected, "{export}");
        }
        for export in exports(&forged, size) {
            assert_eq!(read(&export).1, 1, "{export}");
        }
    });
}

#[test]
fn every_wire_format_carries_every_record() {
    for format in [
        WireFormat::Otlp,
        WireFormat::Loki,
        WireFormat::Elasticsearch,
        WireFormat::Splunk,
    ] {
        let body =
            String::from_utf8(format.encode(RELEASED.as_bytes(), Purpose::Delivery)).unwrap();
        assert_eq!(read(&body), read(RELEASED), "{format:?}");
    }
}

#[test]
fn a_piece_whose_end_never_comes_costs_no_other_record() {
    let line = RELEASED.lines().next().unwrap();
    let [torn, whole] = [&line[..60], line].map(|log| json!({"log": log}));
    assert_eq!(
        read(&format!("{torn}\n{whole}\n{torn}")),
        (read(line).0, 0, 2)
    );
}

#[test]
fn an_added_key_that_changes_the_meaning_is_tampering() {
    let line = RELEASED
        .lines()
        .find(|line| line.contains(r#""type":"decision""#))
        .unwrap();
    for key in [
        r#""count":9"#,
        r#""late":true"#,
        r#""ACTION":"allow""#,
        r#""ambiguous":"""#,
    ] {
        let added = line.replacen(r#""hash":"#, &format!(r#"{key},"pod":"a","hash":"#), 1);
        assert_eq!(read(&added), (Vec::new(), 1, 0), "{key}");
    }
}

#[test]
fn a_record_in_a_broken_wrapper_counts_as_damaged() {
    let wrapped = json!({"log": RELEASED.lines().next()}).to_string();
    assert_eq!(read(&wrapped[..wrapped.len() - 1]), (Vec::new(), 0, 1));
}
