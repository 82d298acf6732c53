use serde_json::{Value, json};

use super::*;
use crate::fields::diff::{Changes, Extent};
use crate::fields::pattern::alternatives::MAX_ALTERNATIVES;
use crate::fields::pattern::work::Work;
use crate::fuzz;
use crate::k8s::json::Document;
use crate::k8s::json::tests::random_value;

/// For each change, whether one of the expressions covers it, and whether any work was left after all of them.
fn coverage(texts: &[&str], old: &Value, new: &Value) -> (Vec<bool>, bool) {
    let parse = |text: &&str| Pattern::jq(text).unwrap_or_else(|| panic!("unsupported: {text}"));
    let patterns: Vec<_> = texts.iter().flat_map(parse).collect();
    let documents = [old, new].map(Document::from_value);
    let roots = [documents[0].root(), documents[1].root()];
    let changes = Changes::between(roots[0], roots[1], Extent::Object).leaves();
    let work = Work::default();
    let covered = changes.list.iter().map(|change| {
        patterns
            .iter()
            .any(|pattern| pattern.covers_within(change, roots, &work))
    });
    (covered.collect(), work.spend(0).is_ok())
}

fn covers(text: &str, old: &Value, patch: &Value) -> bool {
    let mut new = old.clone();
    json_patch::merge(&mut new, patch);
    let (covered, _) = coverage(&[text], old, &new);
    assert!(!covered.is_empty(), "{patch} changes nothing");
    !covered.contains(&false)
}

#[test]
fn conditions_mean_what_they_do_in_jq() {
    let old = json!({
        "x": 1, "n": 2, "text": "é\nb", "off": false, "nil": null, "none": [], "bare": {},
        "map": {"k": "v"}, "list": [{"name": "a"}, {"name": "gen-b"}],
    });
    for (condition, expected) in [
        (r#"(.gone // {}) | has("k")"#, false),
        (r#"(.map // {}) | has("k")"#, true),
        (r#"has("nil") and (has("gone") | not)"#, true),
        ("(.off // .nil // 3) == 3", true),
        (
            "(.list | length) > 1 and (.text | length) == 3 and (.gone | length) <= 0",
            true,
        ),
        (".off | length >= 0", false),
        (".n < 2 or .n > 2", false),
        (".n == 2.0 and .n >= -1", true),
        (
            r#"null < false and true < 0 and 9 < "" and "z" < [] and .list < {}"#,
            true,
        ),
        (
            ".bare == {} and .none == [] and .nil == null and .map != {}",
            true,
        ),
        (".bare == [] or .gone == {}", false),
        (
            "if .n == 1 then false elif .n == 2 then .map else false end",
            true,
        ),
        ("if .off then false end", true),
        ("empty", false),
        ("empty // true", true),
        (r#".map.k as $k | .list | $k == "v""#, true),
        ("1 as $a | (2 as $a | $a == 2) and $a == 1", true),
        (r#".list[1].name | test("^gen-.$")"#, true),
        (r#".list[0].name | test("gen")"#, false),
        (r#".list | any(.name == "a")"#, true),
        (r#"all(.list[]; .name == "a")"#, false),
        (".none | all and (any | not)", true),
        (r#".list[].name == "gen-b""#, true),
        (r#".map.k | IN("u", "v")"#, true),
        (r#".map | type == "object""#, true),
        // An error is neither true nor false.
        (".text.k | not", false),
        (r#".n | test("2") | not"#, false),
        (".text.k? // true", true),
        ("(.map == .map)? // true", false),
    ] {
        let text = format!("select({condition}) | .x");
        assert_eq!(
            covers(&text, &old, &json!({"x": 2})),
            expected,
            "{condition}"
        );
    }
}

#[test]
fn branches_pick_a_field_only_if_both_objects_agree() {
    const SWITCH: &str = "if .mode == 1 then .a elif .mode == 2 then .b else empty end, .mode";
    const BOUND: &str = ".mode? as $mode | if $mode == 1 then .a else null end, .mode";
    let old = json!({"mode": 1, "a": 1, "b": 1, "off": false, "map": {"k": 1}});
    for (text, patch, expected) in [
        (SWITCH, json!({"a": 2}), true),
        (SWITCH, json!({"b": 2}), false),
        (SWITCH, json!({"mode": 2, "a": 2}), false),
        (SWITCH, json!({"mode": 2, "b": 2}), false),
        (BOUND, json!({"a": 2}), true),
        (BOUND, json!({"mode": 2, "a": 2}), false),
        (
            ".mode as $m | .map[] | select($m == 1)",
            json!({"map": {"k": 2}}),
            true,
        ),
        (
            ".mode as $m | .map[] | select($m == 2)",
            json!({"map": {"k": 2}}),
            false,
        ),
        (".a // .b", json!({"a": 2}), true),
        (".a // .b", json!({"b": 2}), false),
        (".a // .b", json!({"a": null}), false),
        (".off // .gone // .b", json!({"b": 2}), true),
        ("(.map // {})[]", json!({"map": {"k": 2}}), true),
        (".extra | select(. == {})", json!({"extra": {}}), true),
        (
            ".extra | select(. == {})",
            json!({"extra": {"k": 1}}),
            false,
        ),
        ("empty", json!({"a": 2}), false),
    ] {
        assert_eq!(covers(text, &old, &patch), expected, "{text} with {patch}");
    }
}

#[test]
fn what_is_no_path_or_has_no_bound_is_unsupported() {
    for text in [
        "",
        "null",
        ".a, null",
        ".a | length",
        ".a == 1",
        ".a | to_entries[]",
        ".a | ..",
        ".a |= 1",
        "select($ENV)",
        "(.a as $x | .b) | select($x)",
        ".a // .b as $x | .c",
        ".a as $x | $x.b",
        "if .a then .b",
        "select(.a == [1])",
        "select(1 < 2 < 3)",
        ".[-1]",
        r#"select(test("("))"#,
        r#"select(test("[a-z]{1000}"))"#,
        r#"select(test("a"; "i"))"#,
        &format!("{}.", ". as $x | ".repeat(MAX_VARIABLES + 1)),
        &format!("if . then .a {} end", "elif . then .a ".repeat(MAX_NESTING)),
    ] {
        assert_eq!(Pattern::jq(text), None, "{text}");
    }
}

/// Two objects that share a long string with escapes, and differ in 100 fields beside it.
fn with_blob(lines: usize) -> [Value; 2] {
    [1, 2].map(|value| {
        let mut spec: Value = (0..100)
            .map(|key| (format!("k{key}"), json!(value)))
            .collect();
        spec["blob"] = json!("some line\n".repeat(lines) + "needle");
        json!({"spec": spec})
    })
}

#[test]
fn a_condition_is_paid_for_once_and_only_where_the_path_fits() {
    let mut texts = vec![r#"select(.spec.blob | contains("m1")) | .spec"#; 255];
    texts.push(r#"select(.spec.blob | contains("needle")) | .spec"#);
    let [old, new] = with_blob(5000);
    assert_eq!(coverage(&texts, &old, &new), (vec![true; 100], true));

    texts[..255].fill(r#"select(.spec.blob | contains("m1")) | .elsewhere"#);
    let [old, new] = with_blob(50_000);
    assert_eq!(coverage(&texts, &old, &new), (vec![true; 100], true));
}

#[test]
fn past_the_budget_nothing_is_covered() {
    let [old, new] = with_blob(50_000);
    let cubic = "select(any(.spec[] as $a | .spec[] as $b | .spec[] | empty; .)) | .spec";
    for costly in [
        vec![r#"select(.spec.blob | contains("m1")) | .spec"#; 255],
        vec![r#"select(.spec.blob | test("m1") | not) | .spec"#],
        vec![r#"select((.spec.blob | test("m1"))? // true) | .spec"#],
        vec![cubic],
    ] {
        let texts = [&costly[..], &[".spec"]].concat();
        assert_eq!(
            coverage(&texts, &old, &new),
            (vec![false; 100], false),
            "{}",
            costly[0]
        );
    }
}

#[test]
fn the_longest_expressions_do_not_overflow_the_stack() {
    for piece in [".a", "|.", "?", "//.", ",.", " or .", "[]?"] {
        let text = format!("select(.a{}) | .x", piece.repeat(1000 / piece.len()));
        let (covered, _) = coverage(&[&text], &json!({"x": 1}), &json!({"x": 2}));
        assert_eq!(
            covered,
            [["//.", ",.", " or ."].contains(&piece)],
            "{piece}"
        );
    }
}

fn random_expression(random: &mut fastrand::Rng, depth: u32) -> String {
    const LEAVES: [&str; 16] = [
        ".",
        ".a",
        ".b?",
        ".name",
        ".[]",
        ".[]?",
        ".[0]",
        "empty",
        "null",
        "{}",
        "1",
        "length",
        "not",
        "$v",
        r#"has("a")"#,
        r#"test("a.")"#,
    ];
    const FORMS: [&str; 12] = [
        "@ | @",
        "@, @",
        "(@ // @)",
        "select(@)",
        "select(@ < @)",
        "select(@ and @)",
        "select(any(@; @))",
        "(@)?",
        "(@).a",
        "if @ then @ else @ end",
        "if @ then @ elif @ then @ end",
        "((@) as $v | @)",
    ];
    if depth == 0 || random.u8(..4) == 0 {
        return random.choice(LEAVES).unwrap().into();
    }
    let mut pieces = random.choice(FORMS).unwrap().split('@');
    let start = pieces.next().unwrap().to_owned();
    pieces.fold(start, |text, piece| {
        text + &random_expression(random, depth - 1) + piece
    })
}

#[test]
fn fuzz_the_jq_parser_within_its_limits() {
    const DAMAGE: [&str; 16] = [
        "", "(", ")", "[", "]", "\"", "\\", "é", "\u{2003}", ".", "$", "|", ",", "?", " end ",
        "1e999",
    ];
    let mut outcomes = [0; 2];
    fuzz::run(20_000, |random| {
        let depth = random.u32(1..7);
        let mut text = random_expression(random, depth);
        for _ in 0..random.u8(..6).saturating_sub(3) {
            let at = random.usize(..=text.len());
            let range =
                text.floor_char_boundary(at)..text.floor_char_boundary(at + random.usize(..3));
            let times = random.choice([1, 1, 1, 400]).unwrap();
            text.replace_range(range, &random.choice(DAMAGE).unwrap().repeat(times));
        }
        let patterns = Pattern::jq(&text);
        outcomes[usize::from(patterns.is_some())] += 1;
        let Some(patterns) = patterns else { return };
        assert!(
            text.len() <= MAX_EXPRESSION_BYTES && patterns.len() <= MAX_ALTERNATIVES,
            "{text}"
        );
        assert!(
            patterns
                .iter()
                .all(|pattern| pattern.bytes() <= 128 * text.len()),
            "{text}"
        );
        let [old, new] = [(); 2].map(|()| json!({"a": random_value(random, 3)}));
        // What one change leaves in the work's memory must not alter the answer for another.
        let documents = [&old, &new].map(Document::from_value);
        let roots = documents.each_ref().map(Document::root);
        let changes = Changes::between(roots[0], roots[1], Extent::Object).leaves();
        let afresh = changes
            .list
            .iter()
            .map(|change| patterns.iter().any(|it| it.covers(change, roots)));
        assert_eq!(
            coverage(&[&text], &old, &new),
            (afresh.collect(), true),
            "{text}"
        );
    });
    assert!(outcomes.iter().all(|&count| count > 2000), "{outcomes:?}");
}
