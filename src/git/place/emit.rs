//! Writes values as YAML that fits into a file which people keep.
//!
//! Kubernetes' tools read YAML 1.1, in which `on`, `1.10` and `0755` are not text. So text is quoted unless it is plainly
//! none of those.

use serde_json::{Map, Value};

/// These lead a map, as people write it. Other keys follow in alphabetical order.
const LEADING_KEYS: [&str; 9] = [
    "target",
    "apiVersion",
    "kind",
    "metadata",
    "name",
    "op",
    "path",
    "newName",
    "repository",
];

fn is_plain(text: &str) -> bool {
    const WORDS: [&str; 11] = [
        "true", "false", "yes", "no", "on", "off", "y", "n", "null", "nan", "inf",
    ];
    let is_ordinary = |c: char| c.is_ascii_alphanumeric() || "-_./:@=+".contains(c);
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let is_quantity =
        unit.len() < text.len() && ["m", "k", "M", "G", "Ki", "Mi", "Gi", "Ti"].contains(&unit);
    let is_version = text.starts_with(|c: char| c.is_ascii_digit())
        && text.matches('.').count() > 1
        && !text.contains(':');
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/' || c == '_')
        || text
            .strip_prefix("--")
            .is_some_and(|name| name.starts_with(char::is_alphabetic));
    (is_word || is_quantity || is_version)
        && text.chars().all(is_ordinary)
        && !text.ends_with(':')
        && !WORDS.contains(&&*text.to_lowercase())
}

/// Whether the text can stand in a literal block.
pub(super) fn fits_a_block(text: &str) -> bool {
    !text.starts_with([' ', '\n', '\t'])
        && !text.is_empty()
        && !text.ends_with("\n\n")
        && !text.contains(|c: char| c.is_control() && c != '\n' && c != '\t')
}

/// The lines of a literal block, each after a line break.
pub(super) fn block_lines(text: &str, indent: usize) -> String {
    let line = |line: &str| {
        format!(
            "\n{:1$}{line}",
            "",
            if line.is_empty() { 0 } else { indent }
        )
    };
    text.lines().map(line).collect()
}

pub(super) fn block_header(text: &str) -> &'static str {
    if text.ends_with('\n') { "|" } else { "|-" }
}

fn entries(fields: &Map<String, Value>) -> Vec<(&String, &Value)> {
    let mut entries: Vec<_> = fields.iter().collect();
    entries.sort_by_key(|(key, _)| {
        LEADING_KEYS
            .iter()
            .position(|leading| leading == key)
            .unwrap_or(usize::MAX)
    });
    entries
}

pub(super) fn key(name: &str) -> String {
    flow(&name.into())
}

/// On one line.
pub(super) fn flow(value: &Value) -> String {
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(flow).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(fields) => {
            let pairs = entries(fields)
                .into_iter()
                .map(|(name, value)| format!("{}: {}", key(name), flow(value)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}

/// What follows the colon of a key that stands in column `indent`.
pub(super) fn after_key(value: &Value, indent: usize) -> String {
    match value {
        Value::String(text) if text.contains('\n') && fits_a_block(text) => {
            format!(" {}{}", block_header(text), block_lines(text, indent + 2))
        }
        _ if has_children(value) => format!("\n{:1$}{2}", "", indent + 2, block(value, indent + 2)),
        _ => format!(" {}", flow(value)),
    }
}

pub(super) fn has_children(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| !fields.is_empty())
        || value.as_array().is_some_and(|items| !items.is_empty())
}

/// In block style, beginning in column `indent`. The first line is not indented, and the last has no line break.
pub(crate) fn block(value: &Value, indent: usize) -> String {
    let lines: Vec<_> = match value {
        Value::Object(fields) if !fields.is_empty() => entries(fields)
            .into_iter()
            .map(|(name, value)| format!("{}:{}", key(name), after_key(value, indent)))
            .collect(),
        Value::Array(items) if !items.is_empty() => items
            .iter()
            .map(|item| format!("- {}", block(item, indent + 2)))
            .collect(),
        other => vec![flow(other)],
    };
    lines.join(&format!("\n{:indent$}", ""))
}
