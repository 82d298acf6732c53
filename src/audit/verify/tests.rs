use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Integrity, IntegrityVerdict, Verifier};
use crate::audit::fixtures::{self, Find, scaled};
use crate::audit::record::chain::Head;
use crate::audit::record::checkpoint::{Checkpoint, Witnessed};
use crate::audit::record::signing::SigningKey;
use crate::audit::record::{Body, Component, Phase};
use crate::k8s::json::hash::{canonical, sha256};
use crate::text::word;

/// The positions of a replica's two streams in [`Replica::heads`].
const WEBHOOK: usize = 0;
const SIDECAR: usize = 1;

fn key() -> SigningKey {
    SigningKey::parse(&SigningKey::generate_pem().unwrap()).unwrap()
}

/// One replica's output, with a clock in seconds.
struct Replica<'a> {
    heads: [Head; 2],
    key: &'a SigningKey,
    lines: Vec<Value>,
}

impl<'a> Replica<'a> {
    fn start(name: &str, second: i64, key: &'a SigningKey) -> Self {
        let mut replica = Self {
            heads: [
                Head::begin(name.into()),
                Head::begin(format!("sidecar-{name}")),
            ],
            key,
            lines: Vec::new(),
        };
        for (stream, component) in [(SIDECAR, Component::Sidecar), (WEBHOOK, Component::Serve)] {
            replica.write(
                stream,
                second,
                Body::Start {
                    component,
                    version: "0".into(),
                    host: name.into(),
                },
            );
        }
        replica
    }

    fn write(&mut self, stream: usize, second: i64, body: Body) {
        let head = &self.heads[stream];
        let time = Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second);
        let mut record = head.next(format!("{}-{}", head.stream, head.seq), time, "prod", body);
        if stream == SIDECAR {
            record.sign(self.key);
        }
        let (line, head) = record.finish();
        self.heads[stream] = head;
        self.lines.push(serde_json::from_slice(&line).unwrap());
    }

    fn edit(mut self, second: i64) -> Self {
        self.write(WEBHOOK, second, Body::Decision(Box::new(scaled())));
        self
    }

    fn checkpoint(mut self, second: i64) -> Self {
        let Head { stream, seq, hash } = self.heads[WEBHOOK].clone();
        let heads = vec![Witnessed {
            stream,
            seq,
            hash,
            from: 1,
            live: true,
        }];
        self.write(
            SIDECAR,
            second,
            Body::Checkpoint(Checkpoint {
                heads,
                interval_seconds: Some(10),
                ..Checkpoint::default()
            }),
        );
        self
    }

    fn stop(mut self, second: i64) -> Vec<Value> {
        self.write(WEBHOOK, second, Body::Stop(Checkpoint::default()));
        self = self.checkpoint(second);
        self.write(SIDECAR, second, Body::Stop(Checkpoint::default()));
        self.lines
    }
}

fn text(lines: &[Value]) -> String {
    lines.iter().map(|line| line.to_string() + "\n").collect()
}

fn verify(text: &str, keys: &[&SigningKey]) -> Integrity {
    let mut verifier = Verifier::new(keys.iter().map(|key| key.public()).collect(), false);
    for line in text.lines() {
        fixtures::find(line, |find| match find {
            Find::Record(record) => verifier.add(record),
            Find::Damaged => verifier.note_damaged_lines(1),
        });
    }
    verifier.finish()
}

fn kinds(integrity: &Integrity) -> String {
    integrity
        .counts
        .keys()
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}

fn rehash(record: &mut Value) {
    record.as_object_mut().unwrap().remove("hash");
    record["hash"] = json!(sha256(&canonical(record)));
}

fn complete_run(key: &SigningKey) -> Vec<Value> {
    Replica::start("a", 0, key)
        .edit(1)
        .edit(2)
        .checkpoint(10)
        .edit(11)
        .stop(12)
}

#[test]
fn any_one_altered_removed_or_inserted_record_is_found() {
    let key = key();
    let lines = complete_run(&key);
    assert_eq!(
        verify(&text(&lines), &[&key]).verdict,
        IntegrityVerdict::Complete
    );
    for at in 0..lines.len() {
        let after = |change: &dyn Fn(&mut Vec<Value>)| {
            let mut lines = lines.clone();
            change(&mut lines);
            verify(&text(&lines), &[&key]).verdict
        };
        let backdate =
            |lines: &mut Vec<Value>| lines[at]["time"] = json!("1970-01-01T00:00:05.000Z");
        let alter_and_rehash = |lines: &mut Vec<Value>| {
            backdate(lines);
            rehash(&mut lines[at]);
        };
        assert_eq!(after(&backdate), IntegrityVerdict::Tampered, "{at}");
        assert_eq!(after(&alter_and_rehash), IntegrityVerdict::Tampered, "{at}");
        let insert = |lines: &mut Vec<Value>| {
            lines.push(lines[at].clone());
            alter_and_rehash(lines);
        };
        assert_eq!(after(&insert), IntegrityVerdict::Tampered, "{at}");
        // A log without its first or last line looks like any excerpt, so that is not tampering.
        let is_edge = at == 0 || at + 1 == lines.len();
        assert_eq!(
            after(&|lines| drop(lines.remove(at))),
            if is_edge {
                IntegrityVerdict::Intact
            } else {
                IntegrityVerdict::Tampered
            },
            "{at}"
        );
    }
}

#[test]
fn a_rewritten_chain_and_a_forged_checkpoint_are_found() {
    let other = key();
    let key = key();
    let is_from_sidecar = |line: &Value| line["stream"] != "a";
    let shorter = Replica::start("a", 0, &other)
        .edit(2)
        .edit(3)
        .checkpoint(10)
        .edit(11)
        .stop(12);
    let mut rewritten: Vec<_> = shorter
        .iter()
        .filter(|line| !is_from_sidecar(line))
        .cloned()
        .collect();
    rewritten.extend(complete_run(&key).into_iter().filter(is_from_sidecar));
    assert_eq!(kinds(&verify(&text(&rewritten), &[&key])), "altered");
    assert!(kinds(&verify(&text(&shorter), &[&key])).starts_with("forged"));
    assert_eq!(
        verify(&text(&shorter), &[&key, &other]).verdict,
        IntegrityVerdict::Complete,
        "a rotated key"
    );

    let mut stripped = complete_run(&key);
    stripped.retain(|line| line["type"] != "stop" && line["seq"].as_u64() < Some(3));
    let checkpoint = stripped.last_mut().unwrap();
    checkpoint.as_object_mut().unwrap().remove("signature");
    rehash(checkpoint);
    assert!(kinds(&verify(&text(&stripped), &[&key])).starts_with("forged"));

    let only_checkpoints: Vec<_> = complete_run(&key)
        .into_iter()
        .filter(is_from_sidecar)
        .collect();
    assert_eq!(kinds(&verify(&text(&only_checkpoints), &[&key])), "removed");
}

#[test]
fn what_is_not_proven_is_reported_but_is_no_tampering() {
    let key = key();
    let start = |name, second| Replica::start(name, second, &key);
    let with = |bodies: Vec<Body>| {
        let mut replica = start("a", 0);
        for (body, second) in bodies.into_iter().zip(1..) {
            replica.write(WEBHOOK, second, body);
        }
        replica.stop(9)
    };
    let blind = |phase| Body::Blind {
        subject: "watch".into(),
        phase,
        cause: "forbidden".into(),
    };
    let frozen = || start("a", 0).checkpoint(10).checkpoint(100).stop(101);
    let covering = (1..10)
        .fold(start("b", 5), |replica, beat| {
            replica.checkpoint(5 + 10 * beat)
        })
        .stop(102);
    for (lines, expected, period) in [
        (
            start("a", 0).checkpoint(1).edit(2).lines,
            "unsigned unstopped",
            None,
        ),
        (complete_run(&key)[3..].to_vec(), "partial", None),
        (
            with(vec![Body::Gap {
                lost: 7,
                since: Timestamp::UNIX_EPOCH,
                cause: "full".into(),
            }]),
            "gap",
            Some((0, 1)),
        ),
        (
            with(vec![blind(Phase::Begin), blind(Phase::End)]),
            "blind",
            Some((1, 2)),
        ),
        (with(vec![blind(Phase::Begin)]), "blind", Some((1, 9))),
        (
            [start("a", 0).stop(5), start("b", 8).stop(9)].concat(),
            "silent",
            Some((5, 8)),
        ),
        (frozen(), "silent", Some((10, 100))),
        ([frozen(), covering].concat(), "", None),
    ] {
        let integrity = verify(&text(&lines), &[&key]);
        let first = integrity
            .findings
            .first()
            .and_then(|finding| Some((finding.from?.as_second(), finding.to?.as_second())));
        assert_eq!((&*kinds(&integrity), first), (expected, period));
        assert_eq!(
            integrity.verdict,
            if expected.is_empty() {
                IntegrityVerdict::Complete
            } else {
                IntegrityVerdict::Intact
            }
        );
    }
    assert_eq!(kinds(&verify(&text(&complete_run(&key)), &[])), "unsigned");
}

#[test]
fn nothing_that_a_log_shipper_does_looks_like_tampering() {
    let key = key();
    let mut random = fastrand::Rng::with_seed(5);
    let records = [
        complete_run(&key),
        Replica::start("b", 3, &key).edit(4).stop(20),
    ]
    .concat();
    for _ in 0..100 {
        let mut lines = vec![
            r#"{"level":"INFO","message":"guard.handsoff.dev {"}"#.to_owned(),
            "plain {".into(),
            String::new(),
        ];
        for record in &records {
            let mut fields: Vec<_> = record
                .as_object()
                .unwrap()
                .iter()
                .map(|(key, value)| format!("\"{key}\": {value}"))
                .collect();
            random.shuffle(&mut fields);
            let line = format!("{{{}}}", fields.join(", "))
                .replace('/', if random.bool() { "\\/" } else { "/" });
            let torn = r#"{"schema":"handsoff.dev/audit/v1","id":"x","actor":{"usern"#;
            for _ in 0..random.usize(1..3) {
                let prefix = random
                    .choice([
                        "",
                        "\u{feff}",
                        "[pod/handsoff-1/audit] 2027-01-05T09:30:00Z ",
                        "{x} stdout F ",
                    ])
                    .unwrap();
                lines.push(format!("{prefix}{line}\r"));
            }
            // A sidecar writes `schema` first.
            let mut rest = record.clone();
            rest.as_object_mut().unwrap().remove("schema");
            lines.push(format!(
                r#"{torn}{{"schema":"handsoff.dev/audit/v1",{}"#,
                &rest.to_string()[1..]
            ));
        }
        random.shuffle(&mut lines);
        let integrity = verify(&lines.join("\n"), &[&key]);
        assert_eq!(
            (integrity.verdict, integrity.records),
            (IntegrityVerdict::Complete, records.len() as u64),
            "{:?}",
            integrity.findings
        );
    }
}

/// A replica that is still running, with an edit and a checkpoint every ten seconds until second 100.
fn running(key: &SigningKey) -> Replica<'_> {
    let start = Replica::start("a", 0, key);
    (0..10).fold(start, |replica, tens| {
        replica.edit(tens * 10 + 5).checkpoint(tens * 10 + 10)
    })
}

fn verify_period(lines: &[Value], key: &SigningKey, since: i64, until: i64) -> Integrity {
    let [since, until] = [since, until].map(|second| Timestamp::from_second(second).ok());
    let mut verifier = Verifier::new(vec![key.public()], false);
    verifier.keep_to(super::Period { since, until }, super::Period::default());
    for line in lines {
        verifier.add(line.as_object().unwrap().clone());
    }
    verifier.finish()
}

fn second_of(line: &Value) -> i64 {
    line["time"]
        .as_str()
        .unwrap()
        .parse::<Timestamp>()
        .unwrap()
        .as_second()
}

#[test]
fn a_closed_period_of_a_running_replica_is_complete() {
    let key = key();
    let lines = running(&key).edit(103).lines;
    assert_eq!(kinds(&verify(&text(&lines), &[&key])), "unsigned unstopped");
    for (since, until, expected) in [
        (0, 95, ""),
        (32, 58, ""),
        (36, 38, ""),
        (30, 104, "silent unsigned unstopped"),
        (-50, 30, "silent"),
        (500, 600, "silent"),
    ] {
        assert_eq!(
            kinds(&verify_period(&lines, &key, since, until)),
            expected,
            "{since} to {until}"
        );
    }
    assert_eq!(verify_period(&lines, &key, 32, 58).records, 5);

    let export = |from, to| -> Vec<_> {
        lines
            .iter()
            .filter(|line| (from..to).contains(&second_of(line)))
            .cloned()
            .collect()
    };
    assert_eq!(kinds(&verify_period(&export(28, 62), &key, 32, 58)), "");
    assert_eq!(
        kinds(&verify_period(&export(32, 62), &key, 32, 58)),
        "silent partial"
    );
}

#[test]
fn no_record_of_a_period_can_be_changed_removed_or_moved_out_of_it() {
    let key = key();
    let lines = running(&key).lines;
    for at in 0..lines.len() {
        let second = second_of(&lines[at]);
        let move_to = |time: &'static str, rehashes: bool| {
            let mut lines = lines.clone();
            lines[at]["time"] = json!(time);
            if rehashes {
                rehash(&mut lines[at]);
            }
            lines
        };
        let removed = [&lines[..at], &lines[at + 1..]].concat();
        let verdict = |lines: &[Value]| verify_period(lines, &key, 32, 58).verdict;
        if (32..58).contains(&second) {
            assert_eq!(verdict(&removed), IntegrityVerdict::Tampered, "{second}");
            for time in ["1970-01-01T00:00:01.000Z", "1970-01-01T00:01:39.000Z"] {
                for rehashes in [false, true] {
                    assert_eq!(
                        verdict(&move_to(time, rehashes)),
                        IntegrityVerdict::Tampered,
                        "{second} to {time}"
                    );
                }
            }
        } else if !(20..=70).contains(&second) {
            assert_eq!(verdict(&removed), IntegrityVerdict::Complete, "{second}");
            assert_eq!(
                verdict(&move_to("1970-01-01T00:00:01.000Z", false)),
                IntegrityVerdict::Complete,
                "{second}"
            );
        }
    }
}

#[test]
fn a_period_has_only_the_blindness_that_reaches_into_it() {
    let key = key();
    let blind = |phase| Body::Blind {
        subject: "hub/a".into(),
        phase,
        cause: "down".into(),
    };
    let mut replica = Replica::start("a", 0, &key);
    for second in (10..=100).step_by(10) {
        match second {
            20 => replica.write(WEBHOOK, 15, blind(Phase::Begin)),
            60 => replica.write(WEBHOOK, 55, blind(Phase::End)),
            _ => {}
        }
        replica = replica.checkpoint(second);
    }
    for (since, until, expected) in [(2, 12, ""), (32, 42, "blind"), (72, 82, "")] {
        assert_eq!(
            kinds(&verify_period(&replica.lines, &key, since, until)),
            expected,
            "{since} to {until}"
        );
    }
}

#[test]
fn signatures_cover_a_period_only_if_nothing_can_have_been_cut_or_added() {
    let key = key();
    let whole = running(&key).edit(101).lines;
    let only = |is_kept: &dyn Fn(&Value) -> bool| {
        whole
            .iter()
            .filter(|line| is_kept(line))
            .cloned()
            .collect::<Vec<_>>()
    };
    let long = (1..40).fold(Replica::start("a", 0, &key), |replica, tens| {
        replica.checkpoint(tens * 10)
    });
    let restarted = [complete_run(&key), Replica::start("b", 20, &key).stop(30)].concat();
    for (what, lines, since, now, expected) in [
        ("a running stream", whole.clone(), None, 105, true),
        (
            "a running stream, in a period",
            whole.clone(),
            Some(20),
            105,
            true,
        ),
        ("a finished run", complete_run(&key), None, 999, true),
        (
            "no checkpoints",
            only(&|line| line["type"] != "checkpoint"),
            None,
            105,
            false,
        ),
        (
            "the second half cut off",
            whole[..12].to_vec(),
            None,
            105,
            false,
        ),
        (
            "the later runs cut off",
            complete_run(&key),
            Some(1),
            105,
            false,
        ),
        ("a run cut out", restarted, None, 999, false),
        (
            "the first edits cut off",
            only(&|line| line["seq"].as_u64() > Some(if line["stream"] == "a" { 4 } else { 1 })),
            None,
            105,
            false,
        ),
        ("a backdated edit", long.edit(5).lines, None, 395, false),
        (
            "a period that begins before the records",
            whole.clone(),
            Some(-500),
            105,
            false,
        ),
    ] {
        let time = |second| Timestamp::from_second(second).unwrap();
        let mut verifier = Verifier::new(vec![key.public()], false).at(time(now));
        verifier.keep_to(
            super::Period {
                since: since.map(time),
                until: None,
            },
            super::Period::default(),
        );
        for line in lines {
            verifier.add(line.as_object().unwrap().clone());
        }
        let integrity = verifier.finish();
        assert_eq!(
            integrity.is_covered,
            Some(expected),
            "{what}: {:?}",
            integrity.findings
        );
        assert_eq!(
            integrity.verdict == IntegrityVerdict::Complete,
            expected,
            "{what}"
        );
    }
}

#[test]
fn a_replica_whose_streams_are_all_removed_is_missed_by_the_other() {
    let key = key();
    let mut first = Replica::start("a", 0, &key);
    first.write(
        WEBHOOK,
        1,
        Body::Peers {
            streams: [("pod-b".into(), "b".into())].into(),
        },
    );
    let [first, second] =
        [first, Replica::start("b", 0, &key)].map(|replica| text(&replica.edit(2).stop(5)));
    let both = verify(&format!("{first}{second}"), &[&key]);
    assert_eq!(
        (both.verdict, both.is_covered),
        (IntegrityVerdict::Complete, Some(true))
    );
    let one = verify(&first, &[&key]);
    assert_eq!(
        (one.verdict, one.is_covered),
        (IntegrityVerdict::Intact, Some(false))
    );
    assert!(one.findings[0].message.contains("pod-b"));
}
