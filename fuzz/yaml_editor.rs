//! A coverage-guided fuzzer for the code that changes users' YAML files. `./dev fuzz` runs it.
//!
//! An input is a document, a line `%%`, and a merge patch for that document.

#![no_main]

use handsoff::testing::{rewrite_yaml, yaml_values};
use serde_json::Value;

/// The samples have this in their comments.
const COMMENT: &str = "# keep";

fn only_value(text: &str) -> Option<Value> {
    let [value] = <[Value; 1]>::try_from(yaml_values(text).ok()?).ok()?;
    value.is_object().then_some(value)
}

/// Whether no key and no item goes away, so that no comment has a reason to.
fn keeps_every_entry(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) if !old.is_empty() => old
            .iter()
            .all(|(key, old)| new.get(key).is_some_and(|new| keeps_every_entry(old, new))),
        (Value::Array(_) | Value::Object(_), _) => old == new,
        _ => true,
    }
}

fn check(input: &str) -> Option<()> {
    let (text, patch) = input.split_once("%%\n")?;
    let old = only_value(text)?;
    let mut new = old.clone();
    json_patch::merge(&mut new, &only_value(patch)?);
    let result = rewrite_yaml(text, &old, &new)?;

    assert_eq!(only_value(&result).as_ref(), Some(&new), "{result:?}");
    assert!(old != new || result == text, "{result:?}");
    if keeps_every_entry(&old, &new) && !format!("{old}{new}").contains("keep") {
        let comments = |text: &str| text.matches(COMMENT).count();
        assert_eq!(comments(text), comments(&result), "{result:?}");
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    check(input);
});
