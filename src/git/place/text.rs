//! Changes the text of one YAML document so that it holds a new value, and keeps its comments, order and quoting.
//!
//! `yamlpath` says where each value lies. Only the bytes of what differs are replaced.

use std::ops::Range;

use serde_json::{Value, json};
use yamlpath::{Component, Document, Route};

use super::emit;
use crate::k8s::manifest::documents;

enum Step<'a> {
    Replace(Route<'a>, &'a Value),
    Remove(Route<'a>),
    /// Adds a key to the map at the route.
    Add(Route<'a>, &'a str, &'a Value),
    /// Adds an item to the list at the route: before the one at this position, or else last.
    Insert(Route<'a>, Option<usize>, &'a Value),
}

impl<'a> Step<'a> {
    fn route(&self) -> &Route<'a> {
        let (Self::Replace(route, _)
        | Self::Remove(route)
        | Self::Add(route, ..)
        | Self::Insert(route, ..)) = self;
        route
    }
}

/// Of a repeated key the last one counts, and `yamlpath` finds the first. So the earlier ones on the route get another name of
/// the same length.
fn without_repeats(text: &str, route: &Route<'_>) -> Option<Document> {
    let mut document = match route.parent() {
        Some(parent) => without_repeats(text, &parent)?,
        None => Document::new(text).ok()?,
    };
    while let Some(renamed) =
        with_first_key_renamed(&document, route).filter(|renamed| renamed.query_exists(route))
    {
        document = renamed;
    }
    Some(document)
}

fn with_first_key_renamed(document: &Document, route: &Route<'_>) -> Option<Document> {
    let (start, end) = document.query_key_only(route).ok()?.location.byte_span;
    let mut text = document.source().to_owned();
    let key = text
        .get(start..end)
        .filter(|key| text[end..].contains(key.trim_matches(['"', '\''])))?;
    let at = start + key.find(|c: char| c.is_ascii_alphanumeric())?;
    text.replace_range(at..=at, "_");
    Document::new(text).ok()
}

/// Returns `None` unless the new text reads as exactly `new`. It may not, if an anchor or a tag is in the way.
pub fn rewrite(text: &str, old: &Value, new: &Value) -> Option<String> {
    let is_crlf =
        text.contains("\r\n") && text.matches('\n').count() == text.matches("\r\n").count();
    let mut text = if is_crlf {
        text.replace("\r\n", "\n")
    } else {
        text.to_owned()
    };
    if old.is_null() {
        let separator = if text.is_empty() || text.ends_with('\n') {
            ""
        } else {
            "\n"
        };
        text = format!("{text}{separator}{}\n", emit::block(new, 0));
    } else {
        let mut steps = Vec::new();
        plan(&Route::default(), old, new, &mut steps);
        for step in steps {
            let (span, replacement) =
                Source(&without_repeats(&text, step.route())?).splice(&step)?;
            // The value of an alias lies at its anchor, which comes before the key.
            text.get(span.clone())?;
            text.replace_range(span, &replacement);
        }
    }
    let is_right = documents(&text).is_ok_and(|read| read == std::slice::from_ref(new));
    is_right.then(|| {
        if is_crlf {
            text.replace('\n', "\r\n")
        } else {
            text
        }
    })
}

fn plan<'a>(route: &Route<'a>, old: &'a Value, new: &'a Value, steps: &mut Vec<Step<'a>>) {
    if old == new {
        return;
    }
    let are_filled = emit::has_children(old) && emit::has_children(new);
    match (old, new) {
        (Value::Object(old), Value::Object(new)) if are_filled => {
            for (key, value) in new {
                match old.get(key) {
                    Some(earlier) => plan(&route.with_key(key.as_str()), earlier, value, steps),
                    None => steps.push(Step::Add(route.clone(), key, value)),
                }
            }
            let removed = old.keys().filter(|key| !new.contains_key(*key));
            steps.extend(removed.map(|key| Step::Remove(route.with_key(key.as_str()))));
        }
        (Value::Array(old), Value::Array(new)) if are_filled => plan_list(route, old, new, steps),
        _ => steps.push(Step::Replace(route.clone(), new)),
    }
}

/// Leaves the equal items at the end alone, so that one insertion or removal anywhere is one step.
fn plan_list<'a>(route: &Route<'a>, old: &'a [Value], new: &'a [Value], steps: &mut Vec<Step<'a>>) {
    let tail = old
        .iter()
        .rev()
        .zip(new.iter().rev())
        .take_while(|(old, new)| old == new)
        .count();
    let (old, new) = (&old[..old.len() - tail], &new[..new.len() - tail]);
    for (at, item) in new.iter().enumerate() {
        match old.get(at) {
            Some(earlier) => plan(&route.with_key(at), earlier, item, steps),
            None => steps.push(Step::Insert(route.clone(), (tail > 0).then_some(at), item)),
        }
    }
    steps.extend(
        (new.len()..old.len())
            .rev()
            .map(|at| Step::Remove(route.with_key(Component::Index(at)))),
    );
}

/// The bytes to replace, and what to put there.
type Splice = (Range<usize>, String);

struct Source<'a>(&'a Document);

impl Source<'_> {
    fn text(&self) -> &str {
        self.0.source()
    }

    /// Where the value lies, without the comments and blank lines after it. A value that is left out has no place.
    fn span(&self, route: &Route<'_>) -> Option<Range<usize>> {
        let feature = if route.is_empty() {
            self.0.top_feature().ok()?
        } else {
            self.0.query_exact(route).ok()??
        };
        let (start, mut end) = feature.location.byte_span;
        loop {
            end = start + self.text()[start..end].trim_end().len();
            let line = self.line_start(end).max(start);
            let content = self.text()[line..end].trim_start();
            if line == start
                || !content.starts_with('#')
                || !self.0.offset_inside_comment(end - content.len())
            {
                return Some(start..end);
            }
            end = line;
        }
    }

    fn line_start(&self, at: usize) -> usize {
        self.text()[..at].rfind('\n').map_or(0, |found| found + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        self.text()[at..]
            .find('\n')
            .map_or(self.text().len(), |found| at + found)
    }

    fn column(&self, at: usize) -> usize {
        self.text()[self.line_start(at)..at].chars().count()
    }

    fn is_flow(&self, span: &Range<usize>) -> bool {
        self.text()[span.clone()].starts_with(['{', '['])
    }

    /// A JSON file must stay JSON.
    fn in_flow(&self, value: &Value) -> String {
        let is_json = self
            .text()
            .trim_start()
            .strip_prefix('{')
            .is_some_and(|rest| rest.trim_start().starts_with('"'));
        if is_json {
            value.to_string()
        } else {
            emit::flow(value)
        }
    }

    fn splice(&self, step: &Step<'_>) -> Option<Splice> {
        match step {
            Step::Replace(route, value) => self.replace(route, value),
            Step::Remove(route) => Some((self.entry(route)?, String::new())),
            Step::Add(route, key, value) => {
                let pair = format!("{}: {}", self.in_flow(&(*key).into()), self.in_flow(value));
                Some(self.append(&self.span(route)?, &pair, &json!({*key: value})))
            }
            Step::Insert(route, None, item) => {
                Some(self.append(&self.span(route)?, &self.in_flow(item), &json!([item])))
            }
            Step::Insert(route, Some(position), item) => {
                let list = self.span(route)?;
                let next = self.span(&route.with_key(*position))?.start;
                if self.is_flow(&list) {
                    return Some((next..next, format!("{}, ", self.in_flow(item))));
                }
                let (dash, indent) = (self.text()[..next].rfind('-')?, self.column(list.start));
                Some((
                    dash..dash,
                    format!("{}\n{:indent$}", emit::block(&json!([item]), indent), ""),
                ))
            }
        }
    }

    /// The bytes that go with a key or an item, in a collection that has others.
    fn entry(&self, route: &Route<'_>) -> Option<Range<usize>> {
        let (text, parent) = (self.text(), self.span(&route.parent().unwrap_or_default())?);
        let is_item = text[parent.clone()].starts_with(['[', '-']);
        let value = self.span(route);
        let (start, first_end) = match &value {
            Some(value) if is_item => (value.start, value.end),
            _ => self.0.query_key_only(route).ok()?.location.byte_span,
        };
        let end = value.map_or(first_end, |value| value.end);
        if self.is_flow(&parent) {
            return Some(match text[end..].trim_start().strip_prefix(',') {
                Some(rest) => start..text.len() - rest.trim_start().len(),
                None => text[..start].rfind(',')?..end,
            });
        }
        let start = if is_item {
            text[..start].rfind('-')?
        } else {
            start
        };
        let (line, rest) = (self.line_start(start), &text[self.line_end(end)..]);
        if text[line..start].trim().is_empty() {
            Some(line..text.len() - rest.strip_prefix('\n').unwrap_or(rest).len())
        } else {
            // It follows a dash, so the next entry moves up into its place.
            Some(start..text.len() - rest.trim_start().len())
        }
    }

    /// Adds `in_flow` to a flow collection, or the one entry of `in_block` to a block one.
    fn append(&self, collection: &Range<usize>, in_flow: &str, in_block: &Value) -> Splice {
        if self.is_flow(collection) {
            let inside = self.text()[..collection.end - 1]
                .trim_end()
                .trim_end_matches(',');
            return (inside.len()..inside.len(), format!(", {in_flow}"));
        }
        let (end, indent) = (self.line_end(collection.end), self.column(collection.start));
        (
            end..end,
            format!("\n{:indent$}{}", "", emit::block(in_block, indent)),
        )
    }

    fn replace(&self, route: &Route<'_>, value: &Value) -> Option<Splice> {
        let span = self.span(route);
        if route.is_empty() {
            return Some((span?, emit::block(value, 0)));
        }
        if let (Some(span), Value::String(new)) = (&span, value)
            && let Some(restyled) = in_style_of(&self.text()[span.clone()], new)
        {
            return Some((span.clone(), restyled));
        }
        let parent = self.span(&route.parent().unwrap_or_default())?;
        if self.is_flow(&parent) {
            return Some((span?, self.in_flow(value)));
        }
        let indent = self.column(parent.start);
        if self.text()[parent].starts_with("- ") {
            return Some((span?, emit::block(value, indent + 2)));
        }
        let key_end = self.0.query_key_only(route).ok()?.location.byte_span.1;
        let after_colon = key_end + self.text()[key_end..].find(':')? + 1;
        // Comments between the key and its value stay where they are.
        if let Some(span) = span.clone().filter(|span| {
            self.text()
                .get(after_colon..span.start)
                .is_some_and(|gap| gap.contains('#'))
        }) {
            return Some((span.clone(), emit::block(value, self.column(span.start))));
        }
        let value_end = span.as_ref().map_or(after_colon, |span| span.end);
        // A comment at the end of the line stays on the line of the key.
        let line_end = self.line_end(value_end);
        let comment = span
            .and_then(|span| header_comment(&self.text()[span]))
            .unwrap_or(&self.text()[value_end..line_end]);
        let written = emit::after_key(value, indent);
        let (first_line, rest) = written.split_at(written.find('\n').unwrap_or(written.len()));
        Some((
            after_colon..line_end,
            format!("{first_line}{comment}{rest}"),
        ))
    }
}

/// The comment on the first line of a block scalar, with the space before it.
fn header_comment(scalar: &str) -> Option<&str> {
    let header = scalar.strip_prefix(['|', '>'])?.lines().next()?;
    header
        .find('#')
        .map(|at| &header[header[..at].trim_end().len()..])
}

/// `new` in the quotes or the block that `old` has. Returns `None` if it has neither, or `new` does not fit them.
fn in_style_of(old: &str, new: &str) -> Option<String> {
    match old.chars().next()? {
        '\'' if !new.contains(char::is_control) => Some(format!("'{}'", new.replace('\'', "''"))),
        '"' | '\'' => Some(Value::from(new).to_string()),
        '|' if emit::fits_a_block(new) => {
            let (header, body) = old.split_once('\n')?;
            let first = body.lines().find(|line| !line.trim().is_empty())?;
            let comment = header.trim_start_matches(['|', '-', '+']);
            let lines = emit::block_lines(new, first.len() - first.trim_start().len());
            Some(format!("{}{comment}{lines}", emit::block_header(new)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
