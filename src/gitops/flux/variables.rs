//! Flux's `postBuild` variables.

use std::collections::BTreeMap;

use regex_lite::{Captures, Regex};

use crate::fields::unknown::Unknown;

const OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute: disabled";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Variables {
    /// One whose value is not known holds a mark.
    pub known: BTreeMap<String, String>,
    /// Why any other variable may have a value all the same.
    pub others: Option<Unknown>,
}

impl Variables {
    /// Notes a source that was not read. It may override any variable before it.
    pub(super) fn add_unread(&mut self, unknown: Unknown) {
        self.known.clear();
        self.others = self
            .others
            .filter(|earlier| earlier.is_secret())
            .or(Some(unknown));
    }

    /// Takes kustomize's output. It knows `${NAME}`, with or without a default, and the escape `$$`.
    pub(crate) fn substitute(&self, yaml: &str) -> String {
        let expression =
            Regex::new(r"\$\$|\$\{(\w+)(?::?[=-]([^${}]*))?\}|\$\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}");
        // Without any variable, Flux leaves the text as it is.
        let Some(expression) = expression
            .ok()
            .filter(|_| !self.known.is_empty() || self.others.is_some())
        else {
            return yaml.into();
        };
        let has_secret = || {
            self.others.is_some_and(Unknown::is_secret)
                || self
                    .known
                    .values()
                    .any(|value| *value == Unknown::Secret.mark())
        };
        let value = |found: &Captures<'_>| -> String {
            let Some(name) = found.get(1) else {
                return match &found[0] {
                    "$$" => "$".into(),
                    _ if has_secret() => Unknown::Secret.mark(),
                    _ => Unknown::Variable.mark(),
                };
            };
            match (self.known.get(name.as_str()), self.others) {
                (Some(value), _) if !value.is_empty() => value.clone(),
                (None, Some(unknown)) => unknown.mark(),
                _ => found.get(2).map_or("", |default| default.as_str()).into(),
            }
        };
        let document = |text: &str| {
            if text.contains(OPT_OUT) {
                text.into()
            } else {
                expression.replace_all(text, &value).into_owned()
            }
        };
        yaml.split_inclusive("\n---\n").map(document).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_substituted_as_flux_does_and_what_is_not_known_is_marked() {
        let mut variables = Variables::default();
        assert_eq!(variables.substitute("${A} a$$b"), "${A} a$$b");
        variables.known.insert("A".into(), "1".into());
        assert_eq!(
            variables.substitute("${A} ${B} ${B:=x} $A a$$b $${A}"),
            "1  x $A a$b ${A}"
        );
        for text in ["${A/1/2}", "${B:=${A}}", "${#A}"] {
            assert_eq!(variables.substitute(text), Unknown::Variable.mark());
        }
        variables.add_unread(Unknown::Secret);
        for text in ["${A}", "${DB:=localhost}", "${A^^}"] {
            assert_eq!(variables.substitute(text), Unknown::Secret.mark());
        }
        assert_eq!(
            variables.substitute(&format!("{OPT_OUT} ${{A}}")),
            format!("{OPT_OUT} ${{A}}")
        );
    }
}
