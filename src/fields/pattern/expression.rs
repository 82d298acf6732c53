//! Tenants' regular expressions.
//!
//! A dozen characters can compile to tens of kilobytes. So only the text is kept, and it is compiled for each use, at
//! the cost of that review's [`Work`].

use regex_lite::{Regex, RegexBuilder};

use super::work::{Exhausted, STEP, Work};

const MAX_TEXT_BYTES: usize = 2048;
/// Matching takes memory for every group at every state.
const MAX_GROUPS: usize = 32;
/// The library does not tell a compiled expression's size, so it is taken to be the first of these limits that fits.
const SIZES: [usize; 3] = [1 << 10, 1 << 13, 1 << 16];

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Expression {
    Exactly(Box<str>),
    Regex { text: Box<str>, size: usize },
}

impl Expression {
    /// An expression that must match the whole of a string.
    pub(crate) fn anchored(text: &str) -> Option<Self> {
        let is_plain = |character: char| character.is_ascii_alphanumeric() || character == '-';
        if text.chars().all(is_plain) {
            return Some(Self::Exactly(text.into()));
        }
        Self::checked(&format!("^(?:{text})$"), &SIZES)
    }

    /// An expression that may match anywhere. It may meet long strings, so it must be smaller.
    pub(super) fn unanchored(text: &str) -> Option<Self> {
        Self::checked(text, &SIZES[..2])
    }

    fn checked(text: &str, sizes: &[usize]) -> Option<Self> {
        if text.len() > MAX_TEXT_BYTES {
            return None;
        }
        let (size, regex) = sizes
            .iter()
            .find_map(|&size| Some((size, compile(text, size)?)))?;
        (regex.captures_len() <= MAX_GROUPS).then(|| Self::Regex {
            text: text.into(),
            size,
        })
    }

    pub(crate) fn matches(&self, subject: &str, work: &Work) -> Result<bool, Exhausted> {
        match self {
            Self::Exactly(text) => Ok(**text == *subject),
            Self::Regex { text, size } => {
                let compiling = size * 4 + text.len() * STEP;
                // At worst every state, of about 32 bytes, is visited for every byte, at about 8 units a visit.
                let matching = (size / 4).saturating_mul(subject.len());
                work.spend(compiling.saturating_add(matching))?;
                Ok(compile(text, *size).is_some_and(|regex| regex.is_match(subject)))
            }
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let (Self::Exactly(text) | Self::Regex { text, .. }) = self;
        text.len()
    }
}

fn compile(text: &str, size: usize) -> Option<Regex> {
    RegexBuilder::new(text).size_limit(size).build().ok()
}
