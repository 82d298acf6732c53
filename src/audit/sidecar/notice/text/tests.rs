use jiff::Timestamp;

use super::*;
use crate::audit::record::chain::Head;
use crate::audit::sidecar::notice::Interest;
use crate::decision::tests::Scene;

const FORMATS: [ChatFormat; 3] = [ChatFormat::Slack, ChatFormat::Teams, ChatFormat::Json];

fn record(body: Body) -> Record {
    Head::begin("s".into()).next("i".into(), Timestamp::UNIX_EPOCH, "prod", body)
}

fn unlock(event: &str, reason: &str) -> Record {
    let facts = json!({
        "namespace": "shop", "name": "web-1", "uid": "u", "user": "dev@example.com", "covers": "Deployment shop/web",
        "reason": reason, "from": "2027-01-05T09:30:00Z", "until": "2027-01-05T10:00:00Z",
    });
    record(
        serde_json::from_value(json!({"type": "unlock", "event": event, "unlock": facts})).unwrap(),
    )
}

fn denial() -> Record {
    let scene = Scene::new(
        "",
        "ConfigMap",
        &json!({"data": {"a": "CANARY"}}),
        &json!({"data": {"a": "CANARY-2"}}),
    );
    let heard = scene
        .under("{mode: deny, audit: {values: all}}")
        .hear()
        .unwrap();
    record(Body::Decision(Box::new(heard.record)))
}

#[test]
fn a_burst_of_denials_does_not_hide_a_request_and_shows_no_value() {
    let mut digest = NoticeDigest::default();
    let denial = denial();
    for _ in 0..500 {
        digest.add(Notice::of(Event::Denied, &denial));
    }
    digest.add(Notice::of(Event::Request, &unlock("requested", "INC-7")));
    for format in FORMATS {
        let body = message(format, &digest).to_string();
        for text in [
            "handsoff in prod: 1 request, 500 denied",
            "dev@example.com asks to unlock Deployment shop/web",
            "Ticket: INC-7",
            "handsoff approve web-1 -n shop",
            "dev was not allowed to update ConfigMap shop/web, which Argo CD Application argocd/shop manages: data.a",
            "And 491 more",
        ] {
            assert!(body.contains(text), "{text} in {body}");
        }
        assert!(!body.contains("CANARY") && body.len() < 28_000, "{body}");
    }
}

#[test]
fn users_text_mentions_nobody_and_links_nowhere() {
    let reason = "<!channel> @here *@all* <at>x</at> <https://a.example|b> [c](//d.example) WWW.e.example &#64;f\nNext: g";
    let mut digest = NoticeDigest::default();
    digest.add(Notice::of(Event::Unlock, &unlock("created", reason)));
    for format in FORMATS {
        let mut body = message(format, &digest);
        // These are data for a program.
        body.as_object_mut().unwrap().remove("events");
        let body = body.to_string();
        for live in [
            "<",
            ">",
            "@here",
            "@all",
            "://",
            "](",
            "WWW.",
            "&#",
            "\\nNext: g",
        ] {
            assert!(!body.contains(live), "{live} in {body}");
        }
        assert!(body.contains("dev@example.com") && body.contains("channel"));
    }
}

#[test]
fn a_hook_hears_only_its_events_and_namespaces() {
    let gap = record(Body::Gap {
        lost: 1,
        since: Timestamp::UNIX_EPOCH,
        cause: "full".into(),
    });
    let records = [
        unlock("created", ""),
        unlock("outlasted", ""),
        unlock("expired", ""),
        denial(),
        gap,
    ];
    let heard = |events: &[Event], namespaces: &[&str]| {
        let interest = Interest {
            events: events.into(),
            namespaces: namespaces.iter().map(|&it| it.into()).collect(),
        };
        let events = records
            .iter()
            .filter_map(|record| interest.event_in(record));
        events.map(word).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(heard(&Event::DEFAULT, &[]), "unlock paused-too-long blind");
    assert_eq!(heard(&Event::DEFAULT, &["*"]), "unlock paused-too-long");
    assert_eq!(heard(&[Event::Denied], &["other", "sh*"]), "denied");
    assert_eq!(heard(&[Event::Denied], &["other"]), "");
}
