//! Where in a file the policy stands: at the top, or under `policy` in the chart's values.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::notation::{Notation, deserialize_as_notation};
use super::{PolicyError, or_default};
use crate::k8s::yaml;

const POLICY_KEY: &str = "policy";

/// Keys of a policy that the chart's values do not have.
const POLICY_ONLY_KEYS: [&str; 13] = [
    "actors",
    "argo",
    "cluster",
    "dryRun",
    "flux",
    "hubs",
    "ignore",
    "message",
    "mode",
    "operations",
    "rules",
    "unlock",
    "verdicts",
];

/// Keys of the chart's values that a policy does not have. They give away values that leave the policy at its default.
const CHART_ONLY_KEYS: [&str; 29] = [
    "affinity",
    "certificates",
    "containerSecurityContext",
    "controller",
    "extraEnv",
    "hostNetwork",
    "priorityClassQuota",
    "fullnameOverride",
    "hubSecrets",
    "image",
    "imagePullSecrets",
    "logLevel",
    "monitoring",
    "nameOverride",
    "networkPolicy",
    "nodeSelector",
    "podAnnotations",
    "podDisruptionBudget",
    "podLabels",
    "podSecurityContext",
    "priorityClassName",
    "rbac",
    "replicaCount",
    "resources",
    "service",
    "sidecarResources",
    "tolerations",
    "topologySpreadConstraints",
    "webhook",
];

/// Both have `audit`, with different keys.
const CHART_AUDIT_KEYS: [&str; 11] = [
    "capMiB",
    "checkpointInterval",
    "notify",
    "persistence",
    "port",
    "retention",
    "sealKeys",
    "signingKey",
    "sinkSecretName",
    "sinks",
    "stdoutFormat",
];

#[derive(Clone, Copy)]
pub(super) enum Layout {
    Policy,
    ChartValues,
}

/// A key at the top of the chart's values. It is refused if it was meant for the policy, which would then lack it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ValuesKey(String);

deserialize_as_notation!(ValuesKey);

impl Notation for ValuesKey {
    fn read(key: &str) -> Result<Self, String> {
        if POLICY_ONLY_KEYS.contains(&key) {
            return Err(format!(
                "in the chart's values, `{key}` belongs under `{POLICY_KEY}`; indent it"
            ));
        }
        if key != POLICY_KEY && is_like_the_policy_key(key) {
            return Err(format!("unknown key; did you mean `{POLICY_KEY}`?"));
        }
        Ok(Self(key.into()))
    }
}

fn is_like_the_policy_key(key: &str) -> bool {
    key == "policies" || strsim::damerau_levenshtein(&key.to_lowercase(), POLICY_KEY) <= 1
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned + Default")]
struct ValuesFile<T> {
    #[serde(default, deserialize_with = "or_default")]
    policy: T,
}

impl Layout {
    #[expect(
        clippy::zero_sized_map_values,
        reason = "serde reads a set from a list, not from a map"
    )]
    pub(super) fn of(text: &str) -> Result<Self, PolicyError> {
        let top: BTreeMap<String, serde_json::Value> = only_document(text)?;
        let has_any = |keys: &[&str]| keys.iter().any(|key| top.contains_key(*key));
        let has_charts_audit = top
            .get("audit")
            .is_some_and(|audit| CHART_AUDIT_KEYS.iter().any(|key| audit.get(key).is_some()));
        let is_values = top.keys().any(|key| is_like_the_policy_key(key))
            || ((has_any(&CHART_ONLY_KEYS) || has_charts_audit) && !has_any(&POLICY_ONLY_KEYS));
        if !is_values {
            return Ok(Self::Policy);
        }
        only_document::<BTreeMap<ValuesKey, IgnoredAny>>(text)?;
        Ok(Self::ChartValues)
    }

    /// Reads the part of the file that holds the policy.
    pub(super) fn read<T: DeserializeOwned + Default>(self, text: &str) -> Result<T, PolicyError> {
        match self {
            Self::Policy => only_document(text),
            Self::ChartValues => Ok(only_document::<ValuesFile<T>>(text)?.policy),
        }
    }
}

fn only_document<T: DeserializeOwned>(text: &str) -> Result<T, PolicyError> {
    let mut documents = yaml::documents::<T>(text)?;
    let document = documents.pop().ok_or(PolicyError::Empty)?;
    if documents.is_empty() {
        Ok(document)
    } else {
        Err(PolicyError::SeveralDocuments)
    }
}
