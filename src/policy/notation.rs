//! Reads the small notations inside a policy file. Each is checked as it is read, so that an error has a line.

use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, de};

pub(crate) trait Notation: Sized {
    /// The error gives the right spelling. It never repeats the text, because errors are logged and recorded.
    fn read(text: &str) -> Result<Self, String>;

    /// The literal meaning of a text that `read` refuses, but that a policy in force may hold.
    fn literally(_text: &str) -> Option<Self> {
        None
    }

    fn read_leniently(text: &str) -> Result<Self, String> {
        Self::read(text).or_else(|error| Self::literally(text).ok_or(error))
    }
}

/// Deserializes only from a text that is spelled right as a `T`.
pub(super) struct WellSpelled<T>(PhantomData<T>);

impl<'de, T: Notation> Deserialize<'de> for WellSpelled<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Visitor(T::read))?;
        Ok(Self(PhantomData))
    }
}

/// Reads from inside the visitor, where the YAML reader still knows the line.
pub(super) struct Visitor<T>(pub fn(&str) -> Result<T, String>);

impl<T> de::Visitor<'_> for Visitor<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("text")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        (self.0)(text).map_err(E::custom)
    }
}

macro_rules! deserialize_as_notation {
    ($($type:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::policy::notation::Visitor(Self::read_leniently))
            }
        }
    )*};
}

pub(super) use deserialize_as_notation;

pub(crate) fn is_glob(text: &str) -> bool {
    text.contains(['*', '?'])
}

/// Whether the text holds only ASCII letters, digits and the characters of `others`.
pub(super) fn is_made_of(text: &str, others: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}
