//! The URL of a sink or a store. It may hold credentials, so neither it nor any part of it is ever shown in an error.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde::de::{DeserializeOwned, IntoDeserializer};

use crate::text::files;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UrlError {
    #[error("the URL must begin with http://, https:// or postgres://")]
    Scheme,
    #[error(
        "the URL cannot be read; an @ after the host, and @, /, ? or # in a password, must be percent-encoded"
    )]
    Malformed,
    #[error("after #, a URL takes only {0}; a # in a password must be written %23")]
    Option(&'static str),
    #[error("a sink's name has only letters, digits and hyphens, and is not stdout")]
    Name,
    #[error("`{0}` must be one of {1}")]
    Word(&'static str, &'static str),
    #[error("{0}: {1}")]
    File(String, std::io::Error),
}

pub(super) struct SinkUrl {
    pub url: String,
    /// The options in the URL's fragment (after `#`), which is never sent to the server.
    pub options: BTreeMap<String, String>,
}

pub(super) fn is_postgres(text: &str) -> bool {
    text.starts_with("postgres://") || text.starts_with("postgresql://")
}

/// Returns `text`, or the file's content if it is `@FILE`. That form keeps a URL with credentials
/// out of the process list.
pub(super) fn expand(text: &str) -> Result<String, UrlError> {
    let Some(path) = text.strip_prefix('@') else {
        return Ok(text.into());
    };
    let content = files::read_text(path, 1).map_err(|error| UrlError::File(path.into(), error))?;
    Ok(content.trim().into())
}

/// Splits `a=1&b=2` into keys and percent-decoded values.
pub(super) fn pairs(text: &str) -> impl Iterator<Item = (&str, String)> {
    text.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let value = percent_decode_str(value).decode_utf8_lossy();
        (key, value.into_owned())
    })
}

/// Whether a password seems to hold an unencoded `@`, `/` or `?`. Part of it would then be parsed
/// as the host, and hosts are shown in messages.
fn has_misplaced_at_sign(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (authority, after) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    authority.matches('@').count() > 1 || after.contains('@')
}

impl SinkUrl {
    /// What logs, metrics and records call it.
    pub(crate) fn name(&self) -> Result<Option<&str>, UrlError> {
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        match self.options.get("name") {
            Some(name) if name.is_empty() || name == "stdout" || !is_plain(name) => {
                Err(UrlError::Name)
            }
            name => Ok(name.map(String::as_str)),
        }
    }

    /// The items of an option that is a list, separated by commas.
    pub(crate) fn list(&self, option: &str) -> impl Iterator<Item = String> {
        let items = self
            .options
            .get(option)
            .into_iter()
            .flat_map(|list| list.split(','));
        items
            .map(|item| item.trim().to_ascii_lowercase())
            .filter(|item| !item.is_empty())
    }

    /// Reads the items of an option as the variants of an enum, which `allowed` names.
    pub(crate) fn words<T: DeserializeOwned>(
        &self,
        option: &'static str,
        allowed: &'static str,
    ) -> Result<Vec<T>, UrlError> {
        let read = |word: String| T::deserialize(word.into_deserializer());
        let words: Result<_, serde::de::value::Error> = self.list(option).map(read).collect();
        words.map_err(|_| UrlError::Word(option, allowed))
    }

    /// `known` lists the options that may be given, separated by commas.
    pub(super) fn parse(text: &str, known: &'static str) -> Result<Self, UrlError> {
        let (url, fragment) = text.split_once('#').unwrap_or((text, ""));
        let options: BTreeMap<_, _> = pairs(fragment)
            .map(|(key, value)| (key.to_owned(), value))
            .collect();
        if has_misplaced_at_sign(url) {
            return Err(UrlError::Malformed);
        }
        let is_known = |key: &String| known.split(", ").any(|option| option == key);
        if !options.keys().all(is_known) {
            return Err(UrlError::Option(known));
        }
        Ok(Self {
            url: url.into(),
            options,
        })
    }
}
