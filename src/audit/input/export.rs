//! Finds JSON objects of one sort in what log pipelines give back.
//!
//! An object may follow a prefix, lie inside other JSON as a value or as a string, be spread over lines by a
//! pretty-printer, or be cut into pieces by a container runtime. No pipeline is known by name.

mod documents;
mod pieces;

use self::documents::Documents;
pub(crate) use self::documents::{MAX_DOCUMENT_BYTES, TooLarge};
use self::pieces::Pieces;
use crate::k8s::json::{Document, Node};

/// Each false start costs a parse, so this limit keeps a line full of braces cheap.
const MAX_FALSE_STARTS: usize = 8;
/// How deep in objects, lists and strings an object is looked for. An OTLP export needs about ten levels.
const MAX_DEPTH: usize = 24;

/// The sort of object that is looked for.
pub(crate) struct WantedJson {
    /// Whether a text may hold one, however it is quoted. Other text is not parsed.
    pub may_be_in: fn(&str) -> bool,
    pub is: fn(Node<'_>) -> bool,
    /// How its own line begins, by which a part of one is known.
    pub beginnings: &'static [&'static str],
    /// Given the object around it and one, returns its text with what a pipeline has moved out of it, if anything.
    pub restored: fn(Node<'_>, Node<'_>) -> Option<String>,
}

impl WantedJson {
    fn begins(&self, text: &str) -> bool {
        self.beginnings.iter().any(|start| text.starts_with(start))
    }

    /// Whether the text has the beginning of one inside a JSON string.
    fn is_quoted_in(&self, text: &str) -> bool {
        self.beginnings
            .iter()
            .any(|start| text.contains(&start.replace('"', "\\\"")))
    }

    fn next_beginning<'a>(&self, text: &'a str) -> &'a str {
        let mut braces = text.match_indices('{').map(|(at, _)| &text[at..]);
        braces.find(|rest| self.begins(rest)).unwrap_or_default()
    }
}

pub(crate) enum FoundJson<'a> {
    Object(Node<'a>),
    /// Text that begins like one but is incomplete, such as the line that a killed process was writing.
    Damaged,
}

type OnFound<'a> = dyn FnMut(FoundJson<'_>) + 'a;

/// Takes the lines of one input, in order.
pub(crate) struct Unwrapper {
    wanted: &'static WantedJson,
    documents: Documents,
    pieces: Pieces,
}

impl Unwrapper {
    pub(crate) fn new(wanted: &'static WantedJson) -> Self {
        Self {
            wanted,
            documents: Documents::default(),
            pieces: Pieces::default(),
        }
    }

    pub(crate) fn add_line(&mut self, line: &str, each: &mut OnFound<'_>) -> Result<(), TooLarge> {
        if let Some(abandoned) = self.documents.abandon_before(line) {
            self.search_lines(&abandoned, each);
        }
        if self.documents.is_open() || (Documents::is_opened_by(line) && !self.wanted.begins(line))
        {
            if let Some(document) = self.documents.add(line)? {
                self.search_text(&document, 0, each);
            }
        } else {
            self.search_line(line, each);
        }
        Ok(())
    }

    /// Gives up on whatever is still incomplete at the input's end.
    pub(crate) fn finish(&mut self, each: &mut OnFound<'_>) {
        let unfinished = self.documents.take();
        if !unfinished.is_empty() {
            self.search_text(&unfinished, 0, each);
            each(FoundJson::Damaged);
        }
        for text in self.pieces.take_all() {
            self.search_text(&text, 0, each);
        }
    }

    fn search_lines(&mut self, text: &str, each: &mut OnFound<'_>) {
        for line in text.lines() {
            self.search_line(line, each);
        }
    }

    fn search_line(&mut self, line: &str, each: &mut OnFound<'_>) {
        match pieces::runtime_line(line) {
            Some(piece) => {
                if let Some(whole) = self.pieces.add_runtime_piece(&piece) {
                    self.search_text(&whole, 0, each);
                }
            }
            None => self.search_text(line, 0, each),
        }
    }

    pub(crate) fn search_text(&mut self, text: &str, depth: usize, each: &mut OnFound<'_>) {
        if self.pieces.is_empty() && !(self.wanted.may_be_in)(text) {
            return;
        }
        if text.starts_with('[')
            && let Some(list) = Document::parse(text)
        {
            return self.search_node(list.root(), depth, each);
        }
        let mut rest = text;
        let mut false_starts = 0;
        let mut follows_damage = false;
        while false_starts < MAX_FALSE_STARTS
            && let Some(candidate) = from_next_object(rest)
        {
            if let Some(document) = Document::parse_start(candidate) {
                let object = document.root();
                rest = &candidate[object.raw().len()..];
                // A changed value inside a damaged record may look like a record.
                let is_nested = follows_damage && rest.starts_with([',', ']', '}']);
                if !is_nested {
                    self.search_node(object, depth, each);
                }
            } else {
                rest = &candidate[1..];
                false_starts += 1;
                if self.wanted.begins(candidate) {
                    each(FoundJson::Damaged);
                    follows_damage = true;
                }
            }
            if follows_damage {
                // A restarted process writes its next record on the same line.
                rest = self.wanted.next_beginning(rest);
            }
        }
        if false_starts > 0 && !follows_damage && self.wanted.is_quoted_in(text) {
            each(FoundJson::Damaged);
        }
    }

    /// Never looks inside a wanted object, whose values are users' text.
    fn search_node(&mut self, node: Node<'_>, depth: usize, each: &mut OnFound<'_>) {
        if depth > MAX_DEPTH {
            return;
        }
        if node.is_object() && (self.wanted.is)(node) {
            return each(FoundJson::Object(node));
        }
        let fields = node.entries().map(|(key, value)| (key.raw(), value));
        for (key, value) in fields.chain(node.items().map(|item| ("", item))) {
            if let Some(whole) = (self.wanted.restored)(node, value).and_then(Document::parse) {
                self.search_node(whole.root(), depth + 1, each);
            } else if value.is_object() || value.is_list() {
                self.search_node(value, depth + 1, each);
            } else if let Some(text) = value.string() {
                self.search_string(&text, || pieces::origin(node, key), depth + 1, each);
            }
        }
    }

    /// A string that a shipper has stored may be only a piece of a line, and need not say so.
    fn search_string(
        &mut self,
        text: &str,
        origin: impl Fn() -> String,
        depth: usize,
        each: &mut OnFound<'_>,
    ) {
        let is_whole = |text: &str| text.ends_with('\n') || Document::parse(text).is_some();
        let begins = self.wanted.begins(text);
        let earlier = if self.pieces.is_empty() {
            None
        } else {
            self.pieces.take(&origin())
        };
        let line = match earlier {
            Some(earlier) if begins && Document::parse(format!("{earlier}{text}")).is_none() => {
                self.search_text(&earlier, depth, each);
                text.into()
            }
            Some(earlier) => earlier + text,
            None if begins => text.into(),
            None if text.contains('{') => return self.search_text(text, depth, each),
            None => return,
        };
        if is_whole(&line) || !self.pieces.has_room_for(&line) {
            self.search_text(&line, depth, each);
        } else {
            self.pieces.keep(origin(), line);
        }
    }
}

fn from_next_object(text: &str) -> Option<&str> {
    text.match_indices('{')
        .map(|(at, _)| &text[at..])
        .find(|candidate| candidate[1..].trim_ascii_start().starts_with('"'))
}

#[cfg(test)]
mod tests;
