//! Text for people and from people: tables, counts, what is safe to print, and reading a user's file.

pub(crate) mod credentials;
pub(crate) mod data;
pub(crate) mod files;
pub(crate) mod output;
pub(crate) mod table;

use serde::Serialize;

/// Stands for a value that may not be shown.
pub(crate) const MASK: &str = "***";

/// A mistake in what the user typed that clap cannot detect. It makes the exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub String);

/// Returns the serialized name of an enum variant, which is also the name that the documentation uses.
pub(crate) fn word(value: impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(word)) => word,
        _ => String::new(),
    }
}

/// Replaces control characters with spaces, so that text from users cannot start a new line, move the cursor or
/// reverse the writing direction.
pub(crate) fn printable(text: &str) -> String {
    text.replace(is_unprintable, " ")
}

fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Truncates `text` to at most `max_bytes`, including the `...` that marks the cut.
pub(crate) fn shortened(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let end = text.floor_char_boundary(max_bytes.saturating_sub(3));
    format!("{}...", &text[..end])
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
