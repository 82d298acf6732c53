//! Puts together a JSON document that is printed over many lines, as the clouds' command-line tools print theirs.

pub(crate) const MAX_DOCUMENT_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "it holds a JSON document of more than 256 MiB; export it in parts, or with one entry on each line"
)]
pub(crate) struct TooLarge;

#[derive(Default)]
pub(super) struct Documents {
    text: String,
    /// How many brackets are open.
    depth: usize,
}

impl Documents {
    pub(super) fn is_opened_by(line: &str) -> bool {
        line.starts_with(['{', '[']) && line.trim_ascii_end().ends_with(['{', '['])
    }

    pub(super) fn is_open(&self) -> bool {
        !self.text.is_empty()
    }

    /// If the line cannot go on with the open document, that was a stray bracket in a log. Returns its lines.
    pub(super) fn abandon_before(&mut self, line: &str) -> Option<String> {
        if !self.is_open() {
            return None;
        }
        let goes_on = match line.bytes().next() {
            Some(b'{' | b'[') => self.text.trim_ascii_end().ends_with(['[', ',', ':']),
            Some(first) => first.is_ascii_whitespace() || b"\",]}".contains(&first),
            None => true,
        };
        (!goes_on).then(|| self.take())
    }

    /// Returns the document, if the line ends it.
    pub(super) fn add(&mut self, line: &str) -> Result<Option<String>, TooLarge> {
        if self.text.len() + line.len() > MAX_DOCUMENT_BYTES {
            return Err(TooLarge);
        }
        self.text.push_str(line);
        let mut is_in_string = false;
        let mut bytes = line.bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => is_in_string = !is_in_string,
                b'\\' => _ = bytes.next(),
                b'{' | b'[' if !is_in_string => self.depth += 1,
                b'}' | b']' if !is_in_string => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        Ok((self.depth == 0).then(|| self.take()))
    }

    pub(super) fn take(&mut self) -> String {
        std::mem::take(self).text
    }
}
