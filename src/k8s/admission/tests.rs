use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::*;
use crate::fuzz;
use crate::k8s::json::Fidelity;
use crate::k8s::json::tests::random_value;

fn review(random: &mut fastrand::Rng) -> String {
    let user = json!({"username": "dev", "groups": ["a"], "extra": {"object": ["b"]}});
    let (object, old) = (random_value(random, 4), random_value(random, 4));
    format!(
        r#"{{"request":{{"uid":"u","kind":{{"kind":"K"}},"name":"n","operation":"UPDATE","userInfo":{user},"object":{object},"oldObject":{old:#},"dryRun":false,"options":{{"fieldManager":"m"}}}}}}"#
    )
}

fn facts(request: &Request<'_>) -> impl PartialEq + std::fmt::Debug + use<> {
    let names = [&*request.uid, &request.name, request.field_manager()];
    let user = request.user_info.clone();
    (
        names.map(str::to_owned),
        user,
        request.operation,
        request.dry_run,
    )
}

/// Compares numbers as doubles, because `serde_json` tells `1.0` from `1`.
fn canonical(value: &Value) -> String {
    serde_json_canonicalizer::to_string(value).unwrap()
}

#[test]
fn fuzz_the_review_scanner_against_serde_json() {
    let mut outcomes = [0; 2];
    fuzz::run(4000, |random| {
        let whole = review(random);
        let text = fuzz::mutate(random, &whole, fuzz::JSON_PIECES);
        let review = Review::new(text.as_bytes()).unwrap();
        let is_json = serde_json::from_str::<IgnoredAny>(&text).is_ok();
        assert_eq!(review.objects().is_ok(), is_json, "{text}");
        outcomes[usize::from(is_json)] += 1;

        let direct = Request::parse(text.as_bytes()).map(|request| facts(&request));
        assert_eq!(review.request().map(|it| facts(&it)), direct, "{text}");
        if let Some(head) = Request::head_of(text.as_bytes())
            && let (Ok(early), Ok(late)) = (Request::parse(&head), review.request())
        {
            assert_eq!(early.user_info, late.user_info, "{text}");
        }

        let Some(document) = Document::parse(&text) else {
            return;
        };
        let (value, fidelity) = document.root().to_value_with_fidelity();
        // With this key, it is `serde_json` that is wrong.
        if text.contains("$serde_json") {
            return;
        }
        let Ok(expected) = serde_json::from_str::<Value>(&text) else {
            assert_ne!(fidelity, Fidelity::Exact, "{text}");
            return;
        };
        assert_eq!(canonical(&value), canonical(&expected), "{text}");
        if fidelity == Fidelity::Exact {
            for (node, name) in review
                .objects()
                .unwrap()
                .iter()
                .zip(["oldObject", "object"])
            {
                let found = canonical(&node.to_value().unwrap());
                assert_eq!(found, canonical(&expected["request"][name]), "{text}");
            }
        }
    });
    assert!(outcomes.iter().all(|&count| count > 400), "{outcomes:?}");
}
