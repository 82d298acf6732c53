//! The output of `unlock`, `approve` and `lock` for scripts.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::api::pause::Pause;
use crate::api::unlock::Unlock;

/// An unlock, or a request.
pub(crate) fn unlock(unlock: &Unlock) -> Value {
    json!({
        "kind": unlock.reference.kind,
        "namespace": unlock.reference.namespace,
        "name": unlock.reference.name,
        "user": unlock.user,
        "target": unlock.target(),
        "reason": unlock.reason,
        "until": unlock.end(SignedDuration::MAX),
    })
}

pub(crate) fn pause(
    Pause {
        reference, status, ..
    }: &Pause,
) -> Value {
    json!({
        "kind": reference.kind,
        "namespace": reference.namespace,
        "name": reference.name,
        "phase": status.phase,
        "message": status.message,
        "outcome": status.outcome,
        "revision": status.revision,
        "frozen": status.frozen,
    })
}
