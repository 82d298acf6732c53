//! What a field is: its path, the keys of its lists, whether it has changed, who wrote it, and the patterns that pick it.

pub(crate) mod declared;
pub(crate) mod diff;
pub(crate) mod field;
mod list_keys;
pub(crate) mod managed;
pub(crate) mod path;
pub(crate) mod pattern;
pub(crate) mod same;
pub(crate) mod sensitive;
pub(crate) mod unknown;
pub(crate) mod writers;
