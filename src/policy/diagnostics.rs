//! Reads a policy's file a second time, for the line of an entry that can never match.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::layout::Layout;
use super::names::{AccountName, ActorGlob, NamespaceGlob};
use super::notation::WellSpelled;
use super::unreachable_rules::{self, Futile, Section};
use super::{FieldPath, KindPattern, ManagerPattern, Policy, PolicyError};
use crate::k8s::yaml::YamlError;

/// The parts of a policy that hold names. To read them is to check their spelling.
#[derive(Default, Deserialize)]
struct Names {
    rules: Option<Vec<Spanned<CheckedEntry>>>,
    ignore: Option<Vec<Spanned<CheckedEntry>>>,
    operations: Option<Vec<Spanned<CheckedEntry>>>,
    #[serde(rename = "actors")]
    _actors: Option<BTreeMap<String, Vec<WellSpelled<ActorGlob>>>>,
    #[serde(rename = "flux")]
    _flux: Option<Flux>,
    #[serde(rename = "hubs")]
    _hubs: Option<Vec<Hub>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CheckedEntry {
    paths: Vec<Spanned<WellSpelled<FieldPath>>>,
    #[serde(rename = "namespaces")]
    _namespaces: Vec<WellSpelled<NamespaceGlob>>,
    #[serde(rename = "kinds")]
    _kinds: Vec<WellSpelled<KindPattern>>,
    #[serde(rename = "managers")]
    _managers: Vec<WellSpelled<ManagerPattern>>,
}

#[derive(Deserialize)]
struct Flux {
    #[serde(rename = "defaultServiceAccount")]
    _default_service_account: Option<WellSpelled<AccountName>>,
}

#[derive(Deserialize)]
struct Hub {
    #[serde(rename = "identities")]
    _identities: Vec<WellSpelled<ActorGlob>>,
}

impl Policy {
    /// Refuses the first entry that can never match. `text` is what this policy was parsed from.
    ///
    /// This is no part of parsing, because such an entry must not keep a webhook from starting.
    pub(crate) fn check_entries(&self, text: &str) -> Result<(), PolicyError> {
        let names: Names = Layout::of(text)?.read(text)?;
        match unreachable_rules::first_in(self) {
            None => Ok(()),
            Some(futile) => Err(PolicyError::Yaml(YamlError {
                line: names.line_of(&futile),
                cause: format!("this can never match: {}", futile.cause),
            })),
        }
    }
}

impl Names {
    fn line_of(&self, futile: &Futile) -> Option<u64> {
        let entries = match futile.section {
            Section::Rules => &self.rules,
            Section::Ignore => &self.ignore,
            Section::Operations => &self.operations,
        };
        let entry = entries.as_ref()?.get(futile.entry)?;
        let location = match futile.path {
            Some(position) => &entry.value.paths.get(position)?.referenced,
            None => &entry.referenced,
        };
        Some(location.line())
    }
}

#[cfg(test)]
mod tests;
