//! A read-only view of a Kubernetes object's JSON text.
//!
//! One pass records where every value is, and nothing is copied or decoded until it is asked for. That makes subtrees
//! with equal bytes cheap to skip. It also works at any depth, which matters because the API server accepts far deeper
//! nesting than a recursive parser does.
//!
//! Reading is lenient by design. A field that is missing, null or of another type reads as absent, so one odd object
//! never fails a whole list.

pub(crate) mod hash;
mod scanner;
pub(crate) mod transcode;
mod value;

use std::borrow::Cow;

use serde_json::Value;

pub(crate) use self::scanner::{JsonError, Limits};
use self::scanner::{Token, Trailing};
pub(crate) use self::value::Fidelity;

const NO_LIMITS: Limits = Limits {
    values: usize::MAX,
    depth: usize::MAX,
};

#[derive(Debug, Default)]
pub struct Document<'a> {
    text: Cow<'a, str>,
    tokens: Vec<Token>,
}

impl<'a> Document<'a> {
    pub fn parse(text: impl Into<Cow<'a, str>>) -> Option<Self> {
        Self::bounded(text, NO_LIMITS).ok()
    }

    /// Reads the value that the text begins with. The root's span says where it ends.
    pub(crate) fn parse_start(text: &'a str) -> Option<Self> {
        Some(Self {
            tokens: scanner::tokens(text, NO_LIMITS, Trailing::Ignored).ok()?,
            text: text.into(),
        })
    }

    /// Like [`Self::parse`], for untrusted text. Without limits, the index could take many times the memory of the
    /// text.
    pub fn bounded(text: impl Into<Cow<'a, str>>, limits: Limits) -> Result<Self, JsonError> {
        let text = text.into();
        Ok(Self {
            tokens: scanner::tokens(&text, limits, Trailing::Refused)?,
            text,
        })
    }

    pub fn from_value(value: &Value) -> Self {
        Self::parse(value.to_string()).unwrap_or_default()
    }

    pub fn root(&self) -> Node<'_> {
        Node {
            document: Some(self),
            index: 0,
        }
    }
}

/// One value of a [`Document`], or nothing. Null and missing are the same thing: absent.
#[derive(Clone, Copy, Default)]
pub struct Node<'a> {
    document: Option<&'a Document<'a>>,
    index: u32,
}

impl<'a> Node<'a> {
    pub const ABSENT: Self = Self {
        document: None,
        index: 0,
    };

    fn token(self) -> Option<Token> {
        self.document?.tokens.get(self.index as usize).copied()
    }

    /// Where the value lies in the document's text.
    pub fn span(self) -> Option<std::ops::Range<usize>> {
        self.token()
            .map(|token| token.start as usize..token.end as usize)
    }

    /// How many keys and values this one is made of, itself included.
    pub(crate) fn value_count(self) -> usize {
        self.token()
            .map_or(0, |token| (token.next - self.index) as usize)
    }

    /// The value's JSON text.
    pub fn raw(self) -> &'a str {
        self.document
            .and_then(|document| document.text.get(self.span()?))
            .unwrap_or("null")
    }

    /// Like [`Self::raw`], but without the checks that slicing a `str` needs.
    fn bytes(self) -> &'a [u8] {
        self.document
            .and_then(|document| document.text.as_bytes().get(self.span()?))
            .unwrap_or(b"null")
    }

    pub fn is_absent(self) -> bool {
        self.bytes() == b"null"
    }

    pub fn is_present(self) -> bool {
        !self.is_absent()
    }

    pub fn is_object(self) -> bool {
        self.bytes().starts_with(b"{")
    }

    pub fn is_list(self) -> bool {
        self.bytes().starts_with(b"[")
    }

    pub fn is_true(self) -> bool {
        self.raw() == "true"
    }

    pub fn is_false(self) -> bool {
        self.raw() == "false"
    }

    /// Absent, `{}`, `[]` or `""`.
    pub fn is_empty(self) -> bool {
        if self.is_object() || self.is_list() {
            self.children().next().is_none()
        } else {
            matches!(self.raw(), "null" | "\"\"")
        }
    }

    fn is_escaped(self) -> bool {
        self.token().is_some_and(|token| token.escaped)
    }

    pub fn string(self) -> Option<Cow<'a, str>> {
        let raw = self.raw();
        let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
        if self.is_escaped() {
            let decoded = serde_json::from_str(raw).unwrap_or_else(|_| value::decode_lossy(raw));
            Some(Cow::Owned(decoded))
        } else {
            Some(Cow::Borrowed(inner))
        }
    }

    /// The string, or `""` for anything else.
    pub fn text(self) -> Cow<'a, str> {
        self.string().unwrap_or_default()
    }

    pub fn to_text(self) -> String {
        self.text().into_owned()
    }

    fn children(self) -> impl Iterator<Item = Self> + Clone {
        let end = self.token().map_or(0, |token| token.next);
        let mut index = self.index + 1;
        std::iter::from_fn(move || {
            if index >= end {
                return None;
            }
            let child = Self { index, ..self };
            index = child.token().map_or(end, |token| token.next);
            Some(child)
        })
    }

    pub fn items(self) -> impl Iterator<Item = Self> + Clone {
        let list = if self.is_list() { self } else { Self::ABSENT };
        list.children()
    }

    /// The keys and values of an object. Unlike [`Self::fields`], this does not decode the keys.
    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let object = if self.is_object() { self } else { Self::ABSENT };
        let mut children = object.children();
        std::iter::from_fn(move || Some((children.next()?, children.next()?)))
    }

    pub fn fields(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        self.entries().map(|(key, value)| (key.text(), value))
    }

    pub fn get(self, name: &str) -> Self {
        let is_wanted = |key: Self| match (key.is_escaped(), key.bytes()) {
            (false, [_, between_quotes @ .., _]) => between_quotes == name.as_bytes(),
            _ => key.text() == name,
        };
        let found = self.entries().find(|&(key, _)| is_wanted(key));
        found.map_or(Self::ABSENT, |(_, value)| value)
    }

    /// Follows field names separated by dots.
    pub fn at(self, path: &str) -> Self {
        path.split('.').fold(self, Self::get)
    }
}

/// The content is never printed, because a node may be part of a Secret.
impl std::fmt::Debug for Node<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Node({} bytes)", self.raw().len())
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::json;
    use serde_json::value::RawValue;

    use super::*;

    pub fn random_value(random: &mut fastrand::Rng, depth: u32) -> Value {
        const WORDS: [&str; 8] = ["name", "a", "b", "x/y~", "q\"\\", "é\n", "", "[{,:"];
        let word = |random: &mut fastrand::Rng| WORDS[random.usize(..WORDS.len())].to_owned();
        match random.u8(..if depth == 0 { 3 } else { 7 }) {
            0 => json!(random.i8(-2..3)),
            1 => json!(random.bool()),
            2 => json!(word(random)),
            3 | 4 => (0..random.u8(..4))
                .map(|_| random_value(random, depth - 1))
                .collect(),
            _ => (0..random.u8(..4))
                .map(|_| (word(random), random_value(random, depth - 1)))
                .collect(),
        }
    }

    fn rebuild(node: Node<'_>) -> Value {
        if node.is_object() {
            node.fields()
                .map(|(key, value)| (key.into_owned(), rebuild(value)))
                .collect()
        } else if node.is_list() {
            node.items().map(rebuild).collect()
        } else {
            node.string()
                .map_or_else(|| node.to_value().unwrap(), |text| json!(text))
        }
    }

    #[test]
    fn reads_what_serde_json_wrote_compact_or_pretty() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let value = random_value(&mut random, 4);
            for text in [format!("{value}"), format!("{value:#}")] {
                assert_eq!(rebuild(Document::parse(text).unwrap().root()), value);
            }
        }
    }

    #[test]
    fn accepts_exactly_what_serde_json_accepts() {
        const PIECES: [&str; 30] = [
            "{", "}", "[", "]", ",", ":", "\"", "\\", "\\u", "00e9", "\\ud800", "0", "1", "-", "+",
            ".", "e", "E", "true", "nul", "l", " ", "\n", "\0", "\u{1f}", "\u{7f}", "é", "/",
            "eight by", "",
        ];
        let mut random = fastrand::Rng::with_seed(2);
        let mut outcomes = [0; 2];
        for turn in 0..60_000 {
            let mut text = if turn % 2 == 0 {
                random_value(&mut random, 3).to_string()
            } else {
                String::new()
            };
            for _ in 0..random.u8(1..6) {
                let at = random.usize(..=text.len());
                let start = text.floor_char_boundary(at);
                let end = text.floor_char_boundary(at + random.usize(..2));
                text.replace_range(start..end, random.choice(PIECES).unwrap());
            }
            let expected = serde_json::from_str::<&RawValue>(&text).ok();
            let document = Document::parse(&text);
            assert_eq!(
                document.as_ref().map(|it| it.root().raw()),
                expected.map(RawValue::get),
                "{text:?}"
            );
            outcomes[usize::from(expected.is_some())] += 1;
        }
        assert!(outcomes.iter().all(|&count| count > 3000), "{outcomes:?}");
    }

    #[test]
    fn a_limit_is_the_most_that_passes() {
        let error =
            |values, depth| Document::bounded(r#"{"a":[1]}"#, Limits { values, depth }).err();
        assert_eq!(
            [error(4, 2), error(3, 2), error(4, 1)],
            [None, Some(JsonError::Values(3)), Some(JsonError::Depth(1))]
        );
    }

    #[test]
    fn depth_is_no_limit() {
        let text = format!(
            r#"{{"deep":{}{},"after":"x"}}"#,
            "[".repeat(100_000),
            "]".repeat(100_000)
        );
        assert_eq!(
            Document::parse(text).unwrap().root().get("after").text(),
            "x"
        );
    }

    #[test]
    fn other_types_read_as_absent() {
        let document =
            Document::from_value(&json!({"list": ["a", "b"], "null": null, "number": 1}));
        let root = document.root();
        assert!(
            root.at("list.a").is_absent()
                && root.get("null").is_absent()
                && root.at("no.such").is_absent()
        );
        assert_eq!(
            (root.items().count(), root.get("number").string()),
            (0, None)
        );
    }
}
