//! Looks for the place that a field's present value comes from: an image's tag, a generator's literal, a value in a
//! patch or in a values file. Any scalar that spells the value, or the part of it that changes, may be that place.

use serde_json::Value;

use super::document::{SourceDocument, scalars};
use super::{Edits, Files, Goal};
use crate::k8s::manifest::documents;

/// Each guess costs a rendering, and a value such as `1` stands in many places.
const MAX_GUESSES: usize = 24;
/// These may well equal an image's tag, but changing them would pick another chart or commit.
const PINS: [&str; 3] = ["/targetRevision", "/chart/spec/version", "/metadata/name"];

fn spelling(scalar: &Value) -> Option<String> {
    match scalar {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(scalar.to_string()),
        _ => None,
    }
}

/// What `source` must become, if the value that it goes into changes from `old` to `new`.
fn follow(source: &str, old: &str, new: &str) -> Option<String> {
    if source == old {
        return Some(new.into());
    }
    if let Some(key) = source.strip_suffix(old).filter(|key| key.ends_with('=')) {
        return Some(format!("{key}{new}"));
    }
    let is_boundary = |c: Option<char>| c.is_none_or(|c| !c.is_alphanumeric() && c != '.');
    old.rmatch_indices(source)
        .filter(|_| !source.is_empty())
        .find_map(|(at, _)| {
            let (before, after) = (&old[..at], &old[at + source.len()..]);
            let is_whole =
                is_boundary(before.chars().next_back()) && is_boundary(after.chars().next());
            Some(
                new.strip_prefix(before)?
                    .strip_suffix(after)
                    .filter(|_| is_whole)?
                    .into(),
            )
        })
}

/// A number or a boolean stays one if the new text is one too.
fn typed_like(source: &Value, text: String) -> Value {
    let read = documents(&text).ok().and_then(|mut read| read.pop());
    read.filter(|read| {
        !source.is_string() && !read.is_string() && spelling(read).as_ref() == Some(&text)
    })
    .unwrap_or(Value::String(text))
}

/// The scalars of `holder` that the goal's value may come from, each with its pointer, its new value, and a rank.
pub(super) fn sources(holder: &Value, goal: &Goal<'_>) -> Vec<(String, Value, usize)> {
    let Some((old, new)) = goal
        .replacement()
        .and_then(|(_, old, new)| spelling(old).zip(spelling(new)))
    else {
        return Vec::new();
    };
    let guess = |(pointer, scalar): (String, &Value)| {
        let value = typed_like(scalar, follow(&spelling(scalar)?, &old, &new)?);
        let rank = goal.affinity(pointer.split('/'));
        (!PINS.iter().any(|pin| pointer.ends_with(pin))).then_some((pointer, value, rank))
    };
    scalars(holder).into_iter().filter_map(guess).collect()
}

pub(crate) fn proposals(files: &Files, all: &[SourceDocument<'_>], goal: &Goal<'_>) -> Vec<Edits> {
    let mut guesses = Vec::new();
    for source in all.iter().filter(|source| source.value["kind"] != "Secret") {
        let nearness = goal.affinity(source.file.split(['/', '.']));
        let found = sources(&source.value, goal).into_iter();
        guesses
            .extend(found.map(|(pointer, value, rank)| (rank + nearness, source, pointer, value)));
    }
    guesses.sort_by_key(|(rank, ..)| std::cmp::Reverse(*rank));
    let in_yaml =
        guesses
            .into_iter()
            .take(MAX_GUESSES)
            .filter_map(|(_, source, pointer, value)| {
                source.propose(|holder| {
                    holder
                        .pointer_mut(&pointer)
                        .into_iter()
                        .for_each(|scalar| *scalar = value.clone());
                })
            });
    in_other_files(files, goal)
        .into_iter()
        .chain(in_yaml)
        .collect()
}

/// A generator takes a key's value from a whole file, or from a line of an env file.
fn in_other_files(files: &Files, goal: &Goal<'_>) -> Vec<Edits> {
    let Some((field, Value::String(old), Value::String(new))) = goal.replacement() else {
        return Vec::new();
    };
    let key = field.names().next_back().unwrap_or_default();
    let changed = |text: &str| {
        if text == old {
            return Some(new.clone());
        }
        let setting = format!("{key}={old}");
        let is_setting = |line: &str| line.trim_end_matches(['\r', '\n']) == setting;
        let rewrite = |line: &str| {
            if is_setting(line) {
                line.replace(&setting, &format!("{key}={new}"))
            } else {
                line.into()
            }
        };
        text.lines()
            .any(is_setting)
            .then(|| text.split_inclusive('\n').map(rewrite).collect())
    };
    files
        .iter()
        .filter_map(|(file, text)| Some(super::edit_of(file, changed(text)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_follows_the_part_of_the_value_that_it_gives() {
        for (source, old, new, expected) in [
            ("2", "2", "5", Some("5")),
            ("1.0", "shop/web:1.0", "shop/web:1.1", Some("1.1")),
            (
                "shop/web",
                "shop/web:1.0",
                "mirror/web:1.0",
                Some("mirror/web"),
            ),
            ("shop/web", "shop/web:1.0", "shop/web:1.1", None),
            ("0", "shop/web:1.0", "shop/web:1.1", None),
            ("LEVEL=info", "info", "debug", Some("LEVEL=debug")),
            ("", "a", "ab", None),
        ] {
            assert_eq!(follow(source, old, new).as_deref(), expected, "{source}");
        }
    }
}
