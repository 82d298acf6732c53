//! Generated files and documented structure stay equal to the code.

mod imports;
mod launcher;
mod operations;

use std::path::Path;

use serde_json::{Value, json};

use crate::fixtures::patched;

pub fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap_or_default()
}

#[track_caller]
fn assert_generated(path: &str, content: &impl serde::Serialize) {
    assert_current(
        path,
        &(serde_json::to_string_pretty(content).unwrap() + "\n"),
    );
}

/// Asserts that the file holds `content` as JSON. With `UPDATE=1`, it writes the file first.
#[track_caller]
fn assert_current(path: &str, content: &str) {
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join(path), content).unwrap();
    }
    assert!(
        read(path) == content,
        "{path} is stale; run `UPDATE=1 cargo test project`"
    );
}

#[test]
fn the_policy_schema_is_current() {
    assert_generated(
        "docs/schemas/policy.json",
        &handsoff::testing::Policy::json_schema(),
    );
}

#[test]
fn the_record_schema_is_current() {
    assert_generated(
        "docs/schemas/record.json",
        &handsoff::testing::Record::json_schema(),
    );
}

#[test]
fn the_crds_are_current() {
    for kind in handsoff::testing::OWN_KINDS {
        assert_generated(
            &format!("charts/handsoff/crds/{}s.json", kind.kind.to_lowercase()),
            &handsoff::testing::unlock_crd(kind),
        );
    }
}

#[test]
fn every_kind_of_manager_is_in_the_roles_and_in_the_manual() {
    let names = |roles: &str, resource: &str| {
        let rules = roles
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        rules
            .flat_map(|line| line.split(|c: char| !c.is_alphanumeric()))
            .any(|word| word == resource)
    };
    for (kind, reaches_other_clusters) in handsoff::testing::manager_kinds() {
        let name = kind.kind;
        let resource = format!("{}s", kind.kind.to_lowercase());
        assert!(
            names(&read("charts/handsoff/templates/rbac.yaml"), &resource),
            "{name}"
        );
        assert_eq!(
            names(&read("examples/hub-rbac.yaml"), &resource),
            reaches_other_clusters,
            "{name}"
        );
        assert!(
            read("docs/decisions.md").contains(&format!("`{name}`")),
            "{name}"
        );
    }
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let pages = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs"))
        .unwrap()
        .flatten();
    let pages = pages
        .map(|page| format!("docs/{}", page.file_name().display()))
        .filter(|page| page.contains(".md"));
    for page in pages.chain(["README.md".into(), "certs/README.md".into()]) {
        assert!(
            page == "README.md" || read("README.md").contains(&page),
            "the README does not list {page}"
        );
        for link in read(&page)
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = Path::new(env!("CARGO_MANIFEST_DIR")).join(&page);
            let target = if file.is_empty() {
                target
            } else {
                target.with_file_name(file)
            };
            let text = std::fs::read_to_string(&target).unwrap_or_default();
            let mut headings = text
                .lines()
                .filter_map(|line| Some(line.strip_prefix("##")?.trim_start_matches(['#', ' '])));
            let is_there = anchor.is_empty()
                || headings.any(|heading| {
                    heading
                        .to_lowercase()
                        .replace(' ', "-")
                        .replace(['`', ':'], "")
                        == anchor
                });
            assert!(target.exists() && is_there, "{page}: {link}");
        }
    }
}

#[test]
fn the_charts_built_in_actors_are_current() {
    assert_generated(
        "charts/handsoff/files/actors.json",
        &handsoff::testing::built_in_globs(),
    );
}

/// Derives a schema from a default in `values.yaml`. It allows only the keys that the default has,
/// except in empty maps and in maps that are passed to Kubernetes unchanged.
fn schema_like(value: &Value, key: &str) -> Value {
    let text = json!({"type": "string"});
    let strict = |properties: Value, required: &[&str]| {
        json!({
            "type": "object",
            "additionalProperties": false,
            "properties": properties,
            "required": required,
        })
    };
    let list_of = |items: Value| json!({"type": "array", "items": items});
    match (key, value) {
        ("policy", _) => patched(
            json!(handsoff::testing::Policy::json_schema()),
            &json!({"$schema": null}),
        ),
        ("failurePolicy", _) => json!({"enum": ["Ignore", "Fail"]}),
        ("mode", _) => json!({"enum": ["selfManaged", "certManager", "files"]}),
        ("logLevel", _) => json!({"enum": ["error", "warn", "info", "debug"]}),
        ("timeoutSeconds", _) => json!({"type": "integer", "minimum": 1, "maximum": 30}),
        ("replicaCount", _) => json!({"type": "integer", "minimum": 0}),
        ("maxUnavailable", _) => json!({"type": ["integer", "string"]}),
        ("stdoutFormat", _) => json!({"enum": ["ndjson", "envelope"]}),
        ("sinks" | "notify", _) => list_of(strict(json!({"url": text, "urlFile": text}), &[])),
        ("retention", _) => json!({"type": "string", "pattern": "^([0-9]+[hms])*$"}),
        (
            "shutdownDelay" | "caLifetime" | "leafLifetime" | "checkpointInterval" | "interval"
            | "tooLong",
            _,
        ) => {
            json!({"type": "string", "pattern": "^([0-9]+[hms])+$"})
        }
        ("hubSecrets", _) => list_of(strict(
            json!({"hub": text, "secretName": text, "key": text}),
            &["hub", "secretName"],
        )),
        ("extraOwnerKinds" | "extraKinds", _) => list_of(strict(
            json!({"apiGroups": list_of(text.clone()), "resources": list_of(text)}),
            &["apiGroups", "resources"],
        )),
        (
            "resources"
            | "sidecarResources"
            | "podSecurityContext"
            | "containerSecurityContext"
            | "labels",
            _,
        ) => {
            json!({"type": "object"})
        }
        (_, Value::Object(fields)) if fields.is_empty() => json!({"type": "object"}),
        (_, Value::Object(fields)) => strict(
            fields
                .iter()
                .map(|(key, value)| (key.clone(), schema_like(value, key)))
                .collect(),
            &[],
        ),
        (_, Value::Array(_)) => json!({"type": "array"}),
        (_, Value::Bool(_)) => json!({"type": "boolean"}),
        (_, Value::Number(_)) => json!({"type": "integer", "minimum": 1}),
        _ => text,
    }
}

#[test]
fn the_charts_schema_is_current() {
    let mut values: Value = handsoff::testing::yaml_documents(&read("charts/handsoff/values.yaml"))
        .unwrap()
        .remove(0);
    // Helm passes `global` to every subchart, so the schema must allow it.
    values["global"] = json!({});
    let mut schema = schema_like(&values, "");
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    assert_generated("charts/handsoff/values.schema.json", &schema);
}

#[test]
fn alerts_dashboard_and_manual_name_the_metrics_that_exist() {
    let source = read("src/webhook/metrics.rs");
    let others = [
        "unlock_requests_pending",
        "controller_leader",
        "pauses",
        "drift_edits",
        "drift_oldest_edit_age_seconds",
        "drift_uncompared",
        "monitor_last_pass_timestamp_seconds",
        "monitor_interval_seconds",
        "monitor_failures",
    ];
    let their_source = read("src/incident/controller/admin.rs") + &read("src/monitor/admin.rs");
    assert!(
        others
            .iter()
            .all(|name| their_source.contains(&format!("\"{name}\"")))
    );
    let exported: Vec<_> = source
        .split("metric!(")
        .skip(1)
        .filter_map(|rest| rest.trim_start().strip_prefix('"')?.split('"').next())
        .chain(others)
        .collect();
    let manual = read("docs/monitoring.md");
    let dashboard = read("charts/handsoff/files/dashboard.json");
    assert!(serde_json::from_str::<Value>(&dashboard).is_ok() && exported.len() > 10);
    assert_eq!(
        exported
            .iter()
            .find(|name| !manual.contains(&format!("`handsoff_{name}"))),
        None
    );
    let alerts = read("charts/handsoff/files/alerts.yaml")
        + &read("charts/handsoff/files/monitor-alerts.yaml");
    for used in [manual, dashboard, alerts]
        .concat()
        .split("handsoff_")
        .skip(1)
    {
        let name = used
            .split(|c: char| !c.is_ascii_lowercase() && c != '_')
            .next()
            .unwrap();
        assert!(
            exported.contains(&name.trim_end_matches("_total").trim_end_matches("_bucket")),
            "{name}"
        );
    }
}

#[test]
fn the_chart_has_the_crates_version() {
    let version = env!("CARGO_PKG_VERSION");
    assert!(
        read("charts/handsoff/Chart.yaml")
            .contains(&format!("version: {version}\nappVersion: {version}\n"))
    );
}

#[test]
fn every_policy_in_the_manual_is_valid() {
    let pages = ["docs/policy.md", "docs/decisions.md"].map(read).concat();
    let policies: Vec<_> = pages
        .split("```yaml\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap())
        .collect();
    assert!(policies.len() > 2);
    for policy in policies {
        assert_eq!(
            handsoff::testing::Policy::parse(policy).err(),
            None,
            "{policy}"
        );
    }
}
