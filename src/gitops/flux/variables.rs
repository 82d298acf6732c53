//! Flux's `postBuild` variables.

use std::collections::BTreeMap;

use regex_lite::{Captures, Regex};

const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute: disabled";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Variables {
    pub known: BTreeMap<String, String>,
    /// Whether every source of variables was read. If not, an unknown one stays as it is written.
    pub is_complete: bool,
}

impl Variables {
    /// Takes kustomize's output. It knows `${NAME}`, with or without a default, and the escape `$${`.
    pub(crate) fn substitute(&self, yaml: &str) -> String {
        let Ok(variable) = Regex::new(r"\$\$\{|\$\{(\w+)(?::?[=-]([^}]*))?\}") else {
            return yaml.into();
        };
        let value = |found: &Captures<'_>| -> String {
            let Some(name) = found.get(1) else {
                return "${".into();
            };
            match (self.known.get(name.as_str()), found.get(2)) {
                (Some(value), _) if !value.is_empty() => value.clone(),
                (None, None) if !self.is_complete => found[0].into(),
                (_, default) => default.map_or("", |default| default.as_str()).into(),
            }
        };
        let document = |text: &str| {
            if text.contains(OPT_OUT) {
                text.into()
            } else {
                variable.replace_all(text, &value).into_owned()
            }
        };
        yaml.split_inclusive("\n---\n").map(document).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_variables_and_defaults_are_filled_in() {
        let text = "a: ${A} ${B:=2} ${C} $${A}";
        for (is_complete, expected) in [(true, "a: 1 2  ${A}"), (false, "a: 1 2 ${C} ${A}")] {
            let variables = Variables {
                known: [("A".into(), "1".into())].into(),
                is_complete,
            };
            assert_eq!(variables.substitute(text), expected);
        }
    }
}
