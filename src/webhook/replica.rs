//! Background tasks that look after the installation, away from the request path.

pub(crate) mod attributions;
pub(crate) mod certificates;
pub(crate) mod events;
pub(crate) mod peers;
pub(crate) mod probe;
pub(crate) mod secret_path;
pub(crate) mod status_map;
pub(crate) mod unlock_gc;
pub(crate) mod webhook_config;
pub(crate) mod write_notes;
