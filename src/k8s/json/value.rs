//! Turns users' JSON into a [`Value`].
//!
//! `Value`'s own `Deserialize` must never be given users' data. It takes the key `$serde_json::private::RawValue` for
//! an instruction to parse that key's value, and it drops one of two equal keys without a word.

use std::borrow::Cow;

use serde::de::{self, Deserializer, Visitor};
use serde_json::{Map, Number, Value};

use super::Node;

/// `Value` is dropped and printed by recursion. This is also the most that `serde_json` reads.
const MAX_DEPTH: usize = 127;
/// No program needs more digits to write a double.
const MAX_SIGNIFICANT_DIGITS: usize = 17;

/// How well a [`Value`] stands for the text that it was read from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fidelity {
    Exact,
    /// JSON readers disagree about the text, which has a key twice, a lone surrogate, or more digits than a double
    /// holds. The value is the one that the API server would read.
    Ambiguous,
    /// Null stands for a part that nests too deep, or for a number that is too large for a double.
    Incomplete,
}

impl Node<'_> {
    /// Returns `None` for a value that nests too deep, or holds a number that is too large for a double.
    pub fn to_value(self) -> Option<Value> {
        let (value, fidelity) = self.to_value_with_fidelity();
        (fidelity != Fidelity::Incomplete).then_some(value)
    }

    /// A quick test that every JSON reader reads the text alike. It says no to some texts that are exact too.
    pub(crate) fn is_plainly_exact(self) -> bool {
        /// Keys may be compared pair by pair, which must stay cheap.
        const MAX_VALUES: usize = 2 * MAX_DEPTH;
        let mut containers = 0;
        let is_plain = |node: Self| match node.bytes() {
            [b'{' | b'[', ..] => {
                // Nothing can nest deeper than there are objects and lists.
                containers += 1;
                containers < MAX_DEPTH && node.has_plain_distinct_keys()
            }
            [b'"', ..] => !(node.is_escaped() && node.raw().contains("\\u")),
            [b't' | b'f' | b'n', ..] => true,
            _ => node.raw().parse::<u32>().is_ok(),
        };
        let end = self.token().map_or(self.index, |token| token.next);
        let mut parts = (self.index..end).map(|index| Self { index, ..self });
        self.value_count() <= MAX_VALUES && parts.all(is_plain)
    }

    fn has_plain_distinct_keys(self) -> bool {
        // A key is compared with the earlier ones only if one of them may have the same length and last letter.
        let mut seen = [0_u32; 32];
        self.entries().enumerate().all(|(position, (key, _))| {
            let name = key.bytes();
            let lengths = &mut seen[usize::from(name[name.len() - 2] % 32)];
            let length = 1 << (name.len() % 32);
            let may_be_repeated = *lengths & length != 0;
            *lengths |= length;
            let mut earlier = self.entries().take(position);
            let is_repeated = may_be_repeated && earlier.any(|(other, _)| other.raw() == key.raw());
            !key.is_escaped() && !is_repeated
        })
    }

    pub(crate) fn to_value_with_fidelity(self) -> (Value, Fidelity) {
        let mut converter = Converter(Fidelity::Exact);
        let value = converter.value(self, 0);
        (value, converter.0)
    }
}

/// Holds the worst fidelity so far.
struct Converter(Fidelity);

impl Converter {
    fn note(&mut self, fidelity: Fidelity) {
        self.0 = self.0.max(fidelity);
    }

    fn left_out(&mut self) -> Value {
        self.note(Fidelity::Incomplete);
        Value::Null
    }

    fn value(&mut self, node: Node<'_>, depth: usize) -> Value {
        match node.raw().as_bytes() {
            [b'{' | b'[', ..] if depth == MAX_DEPTH => self.left_out(),
            [b'{', ..] => self.object(node, depth).into(),
            [b'[', ..] => node
                .items()
                .map(|item| self.value(item, depth + 1))
                .collect(),
            [b'"', ..] => self.string(node).into(),
            b"null" => Value::Null,
            b"true" => true.into(),
            b"false" => false.into(),
            _ => self.number(node.raw()),
        }
    }

    fn object(&mut self, node: Node<'_>, depth: usize) -> Map<String, Value> {
        let mut object = Map::new();
        for (key, value) in node.entries() {
            let earlier = object.insert(self.string(key), self.value(value, depth + 1));
            if earlier.is_some() {
                self.note(Fidelity::Ambiguous);
            }
        }
        object
    }

    fn string(&mut self, node: Node<'_>) -> String {
        let text = node.text();
        let may_be_replaced = matches!(&text, Cow::Owned(text) if text.contains('\u{fffd}'));
        if may_be_replaced && serde_json::from_str::<String>(node.raw()).is_err() {
            self.note(Fidelity::Ambiguous);
        }
        text.into_owned()
    }

    /// `3.0` is read as `3`. A record's hash does not tell the two apart, so no reader of records may.
    #[expect(
        clippy::cast_possible_truncation,
        reason = "the number is whole and in range"
    )]
    fn number(&mut self, raw: &str) -> Value {
        const MAX_EXACT_INTEGER: f64 = 9_007_199_254_740_992.0;
        let Ok(number) = raw.parse::<Number>() else {
            return self.left_out();
        };
        let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
            return number.into();
        };
        if significant_digits(raw) > MAX_SIGNIFICANT_DIGITS {
            self.note(Fidelity::Ambiguous);
        }
        if float.fract() == 0.0 && float.abs() <= MAX_EXACT_INTEGER {
            (float as i64).into()
        } else {
            number.into()
        }
    }
}

fn significant_digits(number: &str) -> usize {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    let digits = mantissa.trim_matches(['-', '0', '.']);
    digits.bytes().filter(u8::is_ascii_digit).count()
}

/// Decodes a JSON string that has lone surrogates. Each becomes U+FFFD, as it does in the API server.
pub(super) fn decode_lossy(raw: &str) -> String {
    struct Lossy;
    impl Visitor<'_> for Lossy {
        type Value = String;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a string")
        }

        fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<String, E> {
            /// A surrogate arrives as three invalid bytes, of which this is the first.
            const SURROGATE_START: u8 = 0xed;
            let mut text = String::with_capacity(bytes.len());
            for chunk in bytes.utf8_chunks() {
                text.push_str(chunk.valid());
                if chunk.invalid().first() == Some(&SURROGATE_START) {
                    text.push(char::REPLACEMENT_CHARACTER);
                }
            }
            Ok(text)
        }
    }
    serde_json::Deserializer::from_str(raw)
        .deserialize_bytes(Lossy)
        .unwrap_or_default()
}
