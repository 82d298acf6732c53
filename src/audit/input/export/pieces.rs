//! Holds the pieces of lines that a container runtime has cut, until their ends arrive.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::audit::record::MAX_LINE_BYTES;
use crate::k8s::json::Node;

/// A record in an envelope is at most twice as long as the record. The rest is room for a torn one before it.
const MAX_JOINED_BYTES: usize = 4 * MAX_LINE_BYTES;
const MAX_ORIGINS: usize = 256;
/// The fields by which shippers tell one container's output from another's.
const ORIGIN_FIELDS: [&str; 5] = [
    "stream",
    "logStreamName",
    "container_id",
    "kubernetes.pod_name",
    "PodName",
];

/// A line of a container's log file: `TIME STREAM P|F TEXT`, where `P` says that more of the line follows.
pub(super) struct RuntimePiece<'a> {
    stream: &'a str,
    is_last: bool,
    text: &'a str,
}

pub(super) fn runtime_line(line: &str) -> Option<RuntimePiece<'_>> {
    if !line.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let mut words = line.splitn(4, ' ').skip(1);
    let stream = words
        .next()
        .filter(|stream| matches!(*stream, "stdout" | "stderr"))?;
    let tag = words.next().filter(|tag| tag.starts_with(['P', 'F']))?;
    let text = words
        .next()
        .unwrap_or_default()
        .trim_end_matches(['\r', '\n']);
    Some(RuntimePiece {
        stream,
        is_last: tag.starts_with('F'),
        text,
    })
}

/// Names the output that the string under `key` is from.
pub(super) fn origin(wrapper: Node<'_>, key: &str) -> String {
    ORIGIN_FIELDS
        .iter()
        .map(|path| wrapper.at(path).raw())
        .chain([key])
        .collect()
}

#[derive(Default)]
pub(super) struct Pieces(BTreeMap<String, String>);

impl Pieces {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has_room_for(&self, line: &str) -> bool {
        line.len() <= MAX_JOINED_BYTES && self.0.len() < MAX_ORIGINS
    }

    pub(super) fn keep(&mut self, origin: String, line: String) {
        self.0.insert(origin, line);
    }

    pub(super) fn take(&mut self, origin: &str) -> Option<String> {
        self.0.remove(origin)
    }

    pub(super) fn take_all(&mut self) -> Vec<String> {
        std::mem::take(&mut self.0).into_values().collect()
    }

    /// Returns the line, if this piece ends it.
    pub(super) fn add_runtime_piece<'a>(
        &mut self,
        piece: &RuntimePiece<'a>,
    ) -> Option<Cow<'a, str>> {
        let line = match self.take(piece.stream) {
            Some(earlier) => Cow::Owned(earlier + piece.text),
            None => Cow::Borrowed(piece.text),
        };
        if piece.is_last || !self.has_room_for(&line) {
            return Some(line);
        }
        self.keep(piece.stream.into(), line.into());
        None
    }
}
