use super::*;
use crate::k8s::json::tests::random_value;

fn patched(text: &str, patch: &Value) -> Option<String> {
    let old = documents(text).unwrap().pop().unwrap_or_default();
    let mut new = old.clone();
    json_patch::merge(&mut new, patch);
    rewrite(text, &old, &new)
}

#[test]
fn only_what_differs_is_rewritten() {
    let env = |names: &[&str]| json!({"env": names.iter().map(|name| json!({"name": name})).collect::<Value>()});
    for (before, patch, after) in [
        (
            "# top\nb: 1   # why\na: 'x'\n",
            json!({"b": 2, "a": "it's"}),
            "# top\nb: 2   # why\na: 'it''s'\n",
        ),
        (
            "tag: \"1\"\nv: x",
            json!({"tag": "2", "v": "1.10"}),
            "tag: \"2\"\nv: \"1.10\"",
        ),
        (
            "a: 1\r\nb:\r\n  c: 2\r\n",
            json!({"b": {"d": "on"}}),
            "a: 1\r\nb:\r\n  c: 2\r\n  d: \"on\"\r\n",
        ),
        (
            "r: {} # none\nz: 1\n",
            json!({"r": {"limits": {"cpu": "500m"}}}),
            "r: # none\n  limits:\n    cpu: 500m\nz: 1\n",
        ),
        ("r:\nz: 1\n", json!({"r": {"a": 1}}), "r:\n  a: 1\nz: 1\n"),
        (
            "m:\n  a: 1\n  # end\n\n# next\nz: 1\n",
            json!({"m": {"b": 2}}),
            "m:\n  a: 1\n  b: 2\n  # end\n\n# next\nz: 1\n",
        ),
        (
            "env:\n- name: a # one\nz: 1\n",
            env(&["a", "b"]),
            "env:\n- name: a # one\n- name: b\nz: 1\n",
        ),
        (
            "env:\n    - name: a-1\n    - name: c\n",
            env(&["z", "a-1", "c"]),
            "env:\n    - name: z\n    - name: a-1\n    - name: c\n",
        ),
        (
            "env:\n  - name: a\n  - name: b\n",
            env(&["b"]),
            "env:\n  - name: b\n",
        ),
        (
            "env: [{name: a}]\nm: { a: 1 }\n",
            json!({"env": [{"name": "a"}, {"name": "b"}], "m": {"b": 2}}),
            "env: [{name: a}, {name: b}]\nm: { a: 1, b: 2 }\n",
        ),
        (
            "{\n  \"a\": 1\n}\n",
            json!({"b": "x"}),
            "{\n  \"a\": 1, \"b\": \"x\"\n}\n",
        ),
        (
            "p: |\n    a: 1\n    # b\nz: 1\n",
            json!({"p": "a: 2\n# b\n"}),
            "p: |\n    a: 2\n    # b\nz: 1\n",
        ),
        (
            "---\n# only a comment\n",
            json!({"a": 1}),
            "---\n# only a comment\na: 1\n",
        ),
        (
            "l:\n- a: 1\n  b: 2 # two\nm: {a: 1, b: 2}\n",
            json!({"l": [{"b": 2}], "m": {"b": null}}),
            "l:\n- b: 2 # two\nm: {a: 1}\n",
        ),
        (
            "---\n# head\na: 1\n",
            json!({"b": 1}),
            "---\n# head\na: 1\nb: 1\n",
        ),
    ] {
        assert_eq!(patched(before, &patch).as_deref(), Some(after), "{before}");
    }
}

#[test]
fn a_change_that_an_anchor_would_carry_further_is_refused() {
    assert_eq!(
        patched("a: &x {v: 1}\nb: *x\n", &json!({"b": {"v": 2}})),
        None
    );
    assert_eq!(
        patched("a: &x\n- 1\nb: *x\n", &json!({"b": {"v": 2}})),
        None
    );
}

#[test]
fn any_value_can_be_added_and_then_replaced() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let [first, second] =
            [(); 2].map(|()| json!({"kept": 1, "v": random_value(&mut random, 3)}));
        // `yamlpath` cannot find a key that is written with escapes, so such a change is refused.
        let plain_keys = |value: Value| {
            value
                .to_string()
                .replace(r#""q\"\\":"#, r#""q":"#)
                .replace(r#""é\n":"#, r#""é":"#)
        };
        let [first, second] =
            [first, second].map(|value| documents(&plain_keys(value)).unwrap().remove(0));
        let text = rewrite("kept: 1 # note\n", &json!({"kept": 1}), &first)
            .unwrap_or_else(|| panic!("{first}"));
        let text = rewrite(&text, &first, &second).unwrap_or_else(|| panic!("{text}\n{second}"));
        assert!(text.starts_with("kept: 1 # note\n"));
    }
}

/// `rewrite` reads its own result back, so what is left to find is a panic, or a comment that got lost.
#[test]
fn fuzz_a_damaged_document_is_changed_rightly_or_refused() {
    const PIECES: [&str; 16] = [
        "\n", "\r\n", "  ", "- ", ": ", " # c\n", "&a ", "*a", "|\n", ">-\n", "{", "]", "'", "é",
        "? ", "\t",
    ];
    let setting = |name| {
        std::env::var(name)
            .ok()
            .map(|text: String| text.parse::<u64>().unwrap())
    };
    let (seed, began) = (setting("FUZZ_SEED").unwrap_or(1), std::time::Instant::now());
    let (mut random, mut changed) = (fastrand::Rng::with_seed(seed), 0);
    while changed < 200 || began.elapsed().as_secs() < setting("FUZZ_SECONDS").unwrap_or(0) {
        let mut text =
            "a:\n  b: 'x' # note\n  c: [1, {d: 2}]\ne:\n  - name: f\n    g: |\n      h\n  - i\n"
                .to_owned();
        for _ in 0..random.usize(..4) {
            text.insert_str(
                text.floor_char_boundary(random.usize(..=text.len())),
                random.choice(PIECES).unwrap(),
            );
        }
        let text = format!("# head\n{text}");
        let Ok([old]) = <[Value; 1]>::try_from(documents(&text).unwrap_or_default()) else {
            continue;
        };
        let mut new = old.clone();
        let pointer = random
            .choice([
                "/a", "/a/b", "/a/c/0", "/a/c/1/d", "/e", "/e/0", "/e/0/g", "/e/1",
            ])
            .unwrap();
        let Some(value) = new.pointer_mut(pointer) else {
            continue;
        };
        *value = random_value(&mut random, 2);
        if let Some(result) = rewrite(&text, &old, &new) {
            assert!(
                result.starts_with("# head") && documents(&result).unwrap() == [new],
                "FUZZ_SEED={seed}: {text:?} became {result:?}"
            );
            changed += 1;
        }
    }
}

#[test]
fn a_comment_outlives_the_scalar_that_it_is_about() {
    assert_eq!(
        patched("a:\n  # why\n  text\n", &json!({"a": 2})).as_deref(),
        Some("a:\n  # why\n  2\n")
    );
    assert_eq!(
        patched("a: | # why\n  text\nb: 1\n", &json!({"a": 2})).as_deref(),
        Some("a: 2 # why\nb: 1\n")
    );
}
