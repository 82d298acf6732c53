//! Lists, watches and the reflector, against an API server that fails.

use std::time::Duration;

use serde_json::json;

use super::fake::applications::{api, application, healthy, pages_asked};
use super::fake::{Call, FakeServer, Reply};
use super::transport::Timing;
use super::{ApiError, Query, Watch, WatchEvent};

#[tokio::test]
async fn a_command_waits_out_throttling_of_discovery_and_of_each_page() {
    let mut refused = std::collections::HashSet::new();
    let server = FakeServer::start(move |call| {
        if refused.insert(call.0.clone()) {
            return Reply::Refusal(429, None);
        }
        healthy(call, 60)
    })
    .await;
    let cluster = server.cluster(Timing::default());
    assert_eq!(cluster.discover().await.unwrap().kinds.len(), 1);
    let mut count = 0;
    let outcome = cluster.list(&api(), Query::default(), |_| count += 1).await;
    assert_eq!((outcome, count), (Ok(()), 60));
    assert_eq!(pages_asked(&server), [0, 0, 50, 50]);
}

#[tokio::test]
async fn a_command_does_not_retry_what_it_cannot_wait_out() {
    for (code, pause) in [(429, Some(3600)), (503, None)] {
        let server = FakeServer::start(move |_| Reply::Refusal(code, pause)).await;
        let cluster = server.cluster(Timing::default());
        let outcome = cluster.list(&api(), Query::default(), |_| {}).await;
        assert_eq!(outcome, Err(ApiError::Refused(code, "not now".into())));
        assert_eq!(server.calls().len(), 1);
    }
}

#[tokio::test]
async fn a_write_is_repeated_only_if_it_was_not_carried_out() {
    for (code, calls) in [(429, 2), (504, 1)] {
        let mut refusal = Some(Reply::Refusal(code, Some(0)));
        let server =
            FakeServer::start(move |_| refusal.take().unwrap_or(Reply::Json(application(1)))).await;
        let cluster = server.cluster(Timing::default());
        let outcome = cluster.create(&api(), "argocd", application(1)).await;
        assert_eq!((outcome.is_ok(), server.calls().len()), (calls == 2, calls));
    }
}

#[test]
fn silence_is_noticed_and_a_failure_to_reconnect_is_reported_within_45_seconds() {
    let timing = Timing::default();
    let first_retry = Duration::from_secs(1);
    assert!(timing.watch_start >= timing.grace);
    assert!(
        timing.watch_length + timing.grace + first_retry + timing.watch_start
            < Duration::from_secs(45)
    );
}

#[tokio::test]
async fn the_back_off_grows_while_a_watch_is_refused_and_is_reset_when_it_works() {
    let forbidden = json!({"type": "ERROR", "object": {"code": 403}});
    let mut watches = vec![
        Reply::Events(vec![
            json!({"type": "ADDED", "object": application(7)}),
            forbidden,
        ]),
        Reply::Refusal(403, None),
        Reply::Refusal(403, None),
    ];
    let server = FakeServer::start(move |call| {
        let reply = watches.pop_if(|_| call.is_watch());
        reply.unwrap_or_else(|| healthy(call, 1))
    })
    .await;
    let (cluster, api) = (server.cluster(Timing::default()), api());
    let mut watch = Watch::new(&cluster, &api, Query::default());
    for expected in [1, 2, 1] {
        assert!(matches!(watch.run(|_| {}).await, ApiError::Forbidden(_)));
        assert_eq!(watch.relists(), expected);
    }
}

/// Small Applications, but for twelve of 700 KB and one that alone is larger than a page.
fn mixed_page(call: &Call) -> Reply {
    call.page(400, |number| {
        let bytes = match number {
            60..72 => 700_000,
            72 => 4_500_000,
            _ => 0,
        };
        // `serde_json` refuses to pass over this key, and any tenant can write it.
        let odd = json!({"$serde_json::private::RawValue": "["});
        json!({"number": number, "odd": odd, "padding": "x".repeat(bytes)})
    })
}

#[tokio::test]
async fn pages_shrink_for_large_items_and_grow_again() {
    let server = FakeServer::start(mixed_page).await;
    let cluster = server.cluster(Timing::default());
    let mut pages = cluster.pages(&api(), Query::default());
    let mut numbers: Vec<usize> = Vec::new();
    while let Some(page) = pages.next().await.unwrap() {
        let items = page.root().get("items").items();
        assert!(page.root().raw().len() <= 4 << 20 || items.clone().count() == 1);
        numbers.extend(items.map(|item| item.get("number").raw().parse::<usize>().unwrap()));
    }
    assert_eq!(numbers, (0..400).collect::<Vec<_>>());
    assert_eq!(server.calls().last().unwrap().number("limit"), 50);
}

#[tokio::test]
async fn small_items_come_in_full_pages() {
    let server = FakeServer::start(|call| {
        if call.is_watch() {
            Reply::Refusal(403, None)
        } else {
            healthy(call, 1000)
        }
    })
    .await;
    let (cluster, api) = (server.cluster(Timing::default()), api());
    let mut listed = 0;
    let count =
        |event: WatchEvent<'_>| listed += usize::from(matches!(event, WatchEvent::Listed(_)));
    Watch::new(&cluster, &api, Query::default())
        .run(count)
        .await;
    assert_eq!((listed, pages_asked(&server).len()), (1000, 20));
}
