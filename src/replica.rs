//! What a replica does about its own installation, away from the request path.

pub mod certificates;
pub mod events;
pub mod expiry;
pub mod registration;
pub mod status_map;
