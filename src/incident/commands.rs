//! What `unlock`, `approve` and `lock` do, with the caller's own rights.

pub(crate) mod data;
pub(crate) mod end_check;
pub(crate) mod ending;
pub(crate) mod gathering;
pub(crate) mod inspection;
pub(crate) mod manual_pause;
pub(crate) mod opening;
pub(crate) mod selection;
pub(crate) mod target;
pub(crate) mod text;
pub(crate) mod waiting;
