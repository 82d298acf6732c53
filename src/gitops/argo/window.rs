//! The sync window with which handsoff pauses one Application of a project.

use serde_json::{Value, json};

/// Older versions of Argo CD drop a window's description, so the odd duration is what tells ours from others.
const DURATION: &str = "61m";
const SCHEDULE: &str = "* * * * *";

/// It opens every minute, so it never closes.
pub(crate) fn denying(application: &str) -> Value {
    json!({
        "kind": "deny",
        "schedule": SCHEDULE,
        "duration": DURATION,
        "applications": [application],
        "description": "Paused by handsoff for an incident",
    })
}

/// The Application that this window pauses, if it is one of ours.
pub(crate) fn paused_application(window: &Value) -> Option<&str> {
    let is_ours = window["kind"] == "deny"
        && window["schedule"] == SCHEDULE
        && window["duration"] == DURATION;
    match &window["applications"].as_array()?[..] {
        [only] if is_ours => only.as_str(),
        _ => None,
    }
}
