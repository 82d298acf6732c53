//! What any long-running process needs: health, listeners, TLS, background tasks and retries.

pub(crate) mod admin;
pub(crate) mod backoff;
pub(crate) mod health;
pub(crate) mod http;
pub(crate) mod log_queue;
pub(crate) mod tasks;
pub(crate) mod tls;
