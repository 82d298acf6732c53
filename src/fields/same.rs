//! Whether a stored value is the one that a manifest gave, although the API server may have respelled it.

use serde_json::Value;

use super::list_keys;

/// Every value under one of these is a quantity.
const QUANTITY_FIELDS: [&str; 5] = ["limits", "requests", "hard", "overhead", "sizeLimit"];

pub(crate) fn holds_quantities(field: &str) -> bool {
    QUANTITY_FIELDS.contains(&field)
}

/// Whether the API server leaves the value out when it stores a built-in kind.
pub(crate) fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_zero),
    }
}

/// Whether the API server fills this value in where a manifest of a built-in kind leaves the field out.
pub(crate) fn is_default(field: &str, value: &Value) -> bool {
    match field {
        "apiVersion" => value == "v1",
        "defaultMode" => value == 420,
        "divisor" => value == "0",
        "dnsPolicy" => value == "ClusterFirst",
        "failureThreshold" => value == 3,
        "imagePullPolicy" => value == "IfNotPresent",
        "internalTrafficPolicy" => value == "Cluster",
        "maxSurge" | "maxUnavailable" => value == "25%",
        "periodSeconds" | "revisionHistoryLimit" => value == 10,
        "progressDeadlineSeconds" => value == 600,
        "resources" | "securityContext" => value.as_object().is_some_and(serde_json::Map::is_empty),
        "restartPolicy" => value == "Always",
        "schedulerName" => value == "default-scheduler",
        "scheme" => value == "HTTP",
        "sessionAffinity" => value == "None",
        "successThreshold" | "timeoutSeconds" => value == 1,
        "terminationGracePeriodSeconds" => value == 30,
        "terminationMessagePath" => value == "/dev/termination-log",
        "terminationMessagePolicy" => value == "File",
        "volumeMode" => value == "Filesystem",
        _ => list_keys::default_of(field).is_some_and(|default| value == default),
    }
}

/// Whether the API server stores this field of a built-in kind even when it is false, zero or empty.
pub(crate) fn keeps_zero(field: &str) -> bool {
    const KEPT: [&str; 20] = [
        "allowPrivilegeEscalation",
        "automountServiceAccountToken",
        "backoffLimit",
        "emptyDir",
        "enableServiceLinks",
        "fsGroup",
        "hostUsers",
        "immutable",
        "maxUnavailable",
        "minAvailable",
        "namespaceSelector",
        "optional",
        "podSelector",
        "privileged",
        "readOnlyRootFilesystem",
        "replicas",
        "runAsGroup",
        "runAsNonRoot",
        "runAsUser",
        "storageClassName",
    ];
    KEPT.contains(&field)
}

pub(crate) fn is_same(declared: &Value, stored: &Value, are_quantities: bool) -> bool {
    match (declared, stored) {
        (Value::Object(declared), Value::Object(stored)) => {
            let is_kept = |(name, value): (&String, &Value)| match stored.get(name) {
                Some(kept) => is_same(value, kept, are_quantities || holds_quantities(name)),
                None => is_zero(value),
            };
            let is_explained = |(name, value): (&String, &Value)| {
                declared.contains_key(name) || is_default(name, value)
            };
            declared.iter().all(is_kept) && stored.iter().all(is_explained)
        }
        (Value::Array(declared), Value::Array(stored)) => {
            declared.len() == stored.len()
                && declared
                    .iter()
                    .zip(stored)
                    .all(|(declared, stored)| is_same(declared, stored, are_quantities))
        }
        _ => declared == stored || (are_quantities && is_same_quantity(declared, stored)),
    }
}

fn is_same_quantity(one: &Value, other: &Value) -> bool {
    amount(one)
        .zip(amount(other))
        .is_some_and(|(one, other)| (one - other).abs() <= one.abs() * 1e-12)
}

fn amount(quantity: &Value) -> Option<f64> {
    let Value::String(text) = quantity else {
        return quantity.as_f64();
    };
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[number.len()..];
    let power = |letters: &str, letter: &str| i32::try_from(letters.find(letter)?).ok();
    let factor = match (unit, unit.strip_suffix('i')) {
        ("", _) => 1.0,
        (_, Some(letter)) => 1024_f64.powi(power(" KMGTPE", letter)?),
        (letter, None) => 1000_f64.powi(power("num kMGTPE", letter)? - 3),
    };
    Some(number.parse::<f64>().ok()? * factor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_api_servers_respellings_are_the_same() {
        for (declared, stored, expected) in [
            (
                json!({"limits": {"cpu": 0.5}}),
                json!({"limits": {"cpu": "500m"}}),
                true,
            ),
            (
                json!({"limits": {"memory": "1024Mi"}}),
                json!({"limits": {"memory": "1Gi"}}),
                true,
            ),
            (
                json!({"limits": {"memory": "1G"}}),
                json!({"limits": {"memory": "1Gi"}}),
                false,
            ),
            (json!({"version": "1.10"}), json!({"version": "1.1"}), false),
            (
                json!([{"port": 80, "name": ""}]),
                json!([{"port": 80, "protocol": "TCP"}]),
                true,
            ),
            (
                json!([{"port": 80}]),
                json!([{"port": 80, "protocol": "UDP"}]),
                false,
            ),
            (json!({}), json!({"automated": {}}), false),
        ] {
            assert_eq!(
                is_same(&declared, &stored, false),
                expected,
                "{declared} {stored}"
            );
        }
    }
}
