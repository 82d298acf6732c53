//! Validates JSON text and records where its values are, in a single pass.
//!
//! `serde_json` can validate text but reports no positions, and running it as a separate pass costs a seventh of a
//! decision. A test checks that the two accept the same grammar.

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("it is not valid JSON")]
    Syntax,
    #[error("it holds more than {0} keys and values")]
    Values(usize),
    #[error("it nests deeper than {0} levels")]
    Depth(usize),
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub values: usize,
    pub depth: usize,
}

/// A key or a value.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Token {
    pub start: u32,
    pub end: u32,
    /// The first token that is not part of this value.
    pub next: u32,
    /// Whether this is a string that contains an escape sequence.
    pub escaped: bool,
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    tokens: Vec<Token>,
    /// The objects and lists that enclose `at`: for each, the index of its token and the bracket that will close it.
    open: Vec<(usize, u8)>,
    limits: Limits,
}

/// What the scanner has just read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Last {
    /// A complete value, so another one needs a comma first.
    Value,
    OpeningBracket,
}

/// What becomes of text after the first value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trailing {
    Refused,
    Ignored,
}

pub(super) fn tokens(
    text: &str,
    limits: Limits,
    trailing: Trailing,
) -> Result<Vec<Token>, JsonError> {
    // Tokens hold their positions as `u32`.
    if u32::try_from(text.len()).is_err() {
        return Err(JsonError::Values(limits.values));
    }
    let mut scanner = Scanner {
        text: text.as_bytes(),
        at: 0,
        tokens: Vec::with_capacity((text.len() / 6).min(4096)),
        open: Vec::with_capacity(16),
        limits,
    };
    loop {
        let last = scanner.value()?;
        if !scanner.seek_value(last)? {
            break;
        }
    }
    if trailing == Trailing::Refused && scanner.peek().is_some() {
        return Err(JsonError::Syntax);
    }
    Ok(scanner.tokens)
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "the text's length was checked"
)]
impl Scanner<'_> {
    /// Skips white space, and returns the next byte without consuming it.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.get(self.at)? {
                b' ' | b'\t' | b'\r' | b'\n' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn take(&mut self, wanted: u8) -> bool {
        // Compact JSON has no white space, so the next byte is tried first.
        let is_there = self.text.get(self.at) == Some(&wanted) || self.peek() == Some(wanted);
        self.at += usize::from(is_there);
        is_there
    }

    #[inline]
    fn push_token(&mut self, start: usize, escaped: bool) -> Result<(), JsonError> {
        if self.tokens.len() == self.limits.values {
            return Err(JsonError::Values(self.limits.values));
        }
        let next = self.tokens.len() as u32 + 1;
        self.tokens.push(Token {
            start: start as u32,
            end: self.at as u32,
            next,
            escaped,
        });
        Ok(())
    }

    /// Reads a scalar, or the opening bracket of an object or a list.
    fn value(&mut self) -> Result<Last, JsonError> {
        let first = self.peek().ok_or(JsonError::Syntax)?;
        let start = self.at;
        self.at += 1;
        match first {
            b'"' => self.rest_of_string()?,
            b'{' | b'[' => {
                if self.open.len() == self.limits.depth {
                    return Err(JsonError::Depth(self.limits.depth));
                }
                let closer = if first == b'{' { b'}' } else { b']' };
                self.open.push((self.tokens.len(), closer));
                self.push_token(start, false)?;
                return Ok(Last::OpeningBracket);
            }
            _ => {
                let rest = after_word_or_number(&self.text[start..]).ok_or(JsonError::Syntax)?;
                self.at = self.text.len() - rest.len();
                self.push_token(start, false)?;
            }
        }
        Ok(Last::Value)
    }

    /// Moves past any closing brackets, comma and key to the start of the next value. Returns false if there is none,
    /// because the outermost value is complete.
    fn seek_value(&mut self, mut last: Last) -> Result<bool, JsonError> {
        while let Some(&(opener, closer)) = self.open.last() {
            if self.peek() == Some(closer) {
                self.at += 1;
                self.open.pop();
                self.tokens[opener].end = self.at as u32;
                self.tokens[opener].next = self.tokens.len() as u32;
                last = Last::Value;
            } else {
                if last == Last::Value {
                    self.expect(b',')?;
                }
                if closer == b'}' {
                    self.expect(b'"')?;
                    self.rest_of_string()?;
                    self.expect(b':')?;
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[inline]
    fn expect(&mut self, wanted: u8) -> Result<(), JsonError> {
        if self.take(wanted) {
            Ok(())
        } else {
            Err(JsonError::Syntax)
        }
    }

    /// Reads a string whose opening quote has just been consumed.
    #[expect(
        clippy::inline_always,
        reason = "most strings are so short that the call costs as much"
    )]
    #[inline(always)]
    fn rest_of_string(&mut self) -> Result<(), JsonError> {
        let start = self.at - 1;
        let mut rest = &self.text[self.at..];
        let mut escaped = false;
        loop {
            rest = match after_plain_text(rest) {
                [b'"', after @ ..] => {
                    self.at = self.text.len() - after.len();
                    return self.push_token(start, escaped);
                }
                [
                    b'\\',
                    b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
                    after @ ..,
                ] => after,
                [b'\\', b'u', a, b, c, d, after @ ..]
                    if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) =>
                {
                    after
                }
                _ => return Err(JsonError::Syntax),
            };
            escaped = true;
        }
    }
}

/// Returns the text from the first quote, backslash or control character onwards. It tests eight bytes at a time.
#[inline]
fn after_plain_text(mut text: &[u8]) -> &[u8] {
    const fn each(byte: u8) -> u64 {
        u64::from_le_bytes([byte; 8])
    }
    // Subtracting sets the top bit of each byte that is below `bound`. The borrow can also mark later bytes, so only
    // the first mark is reliable. To find a given byte, XOR turns it into zero, which is below 1.
    let below = |word: u64, bound| word.wrapping_sub(each(bound)) & !word & each(0x80);
    while let Some((word, after)) = text.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        match below(word ^ each(b'"'), 1) | below(word ^ each(b'\\'), 1) | below(word, b' ') {
            0 => text = after,
            found => return &text[found.trailing_zeros() as usize / 8..],
        }
    }
    let plain = text
        .iter()
        .take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' '))
        .count();
    &text[plain..]
}

fn after_word_or_number(text: &[u8]) -> Option<&[u8]> {
    ["true", "false", "null"]
        .into_iter()
        .find_map(|word| text.strip_prefix(word.as_bytes()))
        .or_else(|| after_number(text))
}

fn after_number(text: &[u8]) -> Option<&[u8]> {
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let after_integer = unsigned
        .strip_prefix(b"0")
        .or_else(|| after_digits(unsigned))?;
    let after_fraction = match after_integer.strip_prefix(b".") {
        Some(fraction) => after_digits(fraction)?,
        None => after_integer,
    };
    match after_fraction {
        [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] => {
            after_digits(exponent)
        }
        rest => Some(rest),
    }
}
