//! A cluster that has nothing but Applications.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Call, FakeServer, Reply};
use crate::cluster::built_in;
use crate::cluster::transport::Timing;
use crate::k8s::api_resources::{ApiKind, Scope};

pub(crate) const APPLICATIONS: &str = "/apis/argoproj.io/v1/applications";

pub(crate) fn api() -> ApiKind {
    built_in("argoproj.io", "Application", Scope::Namespaced)
}

pub(crate) fn application(number: usize) -> Value {
    json!({
        "apiVersion": "argoproj.io/v1",
        "kind": "Application",
        "metadata": {"namespace": "argocd", "name": format!("a{number}"), "resourceVersion": number.to_string()},
    })
}

pub(crate) fn discovery() -> Reply {
    let resource = json!({
        "resource": "applications", "responseKind": {"kind": "Application"}, "scope": "Namespaced", "verbs": ["list"],
    });
    let versions = json!([{"version": "v1", "resources": [resource]}]);
    Reply::Json(json!({"items": [{"metadata": {"name": "argoproj.io"}, "versions": versions}]}))
}

/// The answer of a quiet cluster with `count` Applications.
pub(crate) fn healthy(call: &Call, count: usize) -> Reply {
    match call.path() {
        "/api" => Reply::Json(json!({"items": []})),
        "/apis" => discovery(),
        _ if call.is_watch() => Reply::Events(Vec::new()),
        APPLICATIONS => call.page(count, application),
        _ => call.page(0, application),
    }
}

/// Where in the list of Applications each request for a page began.
pub(crate) fn pages_asked(server: &FakeServer) -> Vec<usize> {
    let calls = server.calls().into_iter();
    calls
        .filter(|call| call.path() == APPLICATIONS && !call.is_watch())
        .map(|call| call.number("continue"))
        .collect()
}

pub(crate) fn watches_asked(server: &FakeServer) -> Vec<Call> {
    let mut calls = server.calls();
    calls.retain(|call| call.path() == APPLICATIONS && call.is_watch());
    calls
}

pub(crate) fn short_grace() -> Timing {
    Timing {
        grace: Duration::from_millis(200),
        ..Timing::default()
    }
}

pub(crate) fn short_watches() -> Timing {
    Timing {
        watch_length: Duration::from_secs(1),
        grace: Duration::from_secs(1),
        // A watch that took a dead connection would outlast the test.
        watch_start: Duration::from_mins(1),
        ..Timing::default()
    }
}
