//! Kubernetes label selectors, in their structured and their string form.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::json::Node;

pub(crate) type Labels = BTreeMap<String, String>;

pub(crate) fn labels_of(map: Node<'_>) -> Labels {
    map.fields()
        .map(|(key, value)| (key.into_owned(), value.to_text()))
        .collect()
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.matches(labels))
    }

    /// Reads the form that `kubectl -l` takes.
    pub fn parse(text: &str) -> Option<Self> {
        // Commas separate terms, except inside a set such as `env in (dev, prod)`.
        let mut inside_set = false;
        let terms = text.split(|character| {
            match character {
                '(' => inside_set = true,
                ')' => inside_set = false,
                _ => {}
            }
            character == ',' && !inside_set
        });
        let terms = terms.map(str::trim).filter(|term| !term.is_empty());
        Some(Self {
            match_expressions: terms.map(Requirement::parse).collect::<Option<_>>()?,
            ..Self::default()
        })
    }
}

impl Requirement {
    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        match self.operator {
            Operator::In => value.is_some_and(|value| self.values.contains(value)),
            Operator::NotIn => value.is_none_or(|value| !self.values.contains(value)),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }

    fn parse(term: &str) -> Option<Self> {
        let (key, operator, values) = if let Some((head, set)) = term.split_once('(') {
            let (key, word) = head.trim().rsplit_once(' ')?;
            let operator = match word {
                "in" => Operator::In,
                "notin" => Operator::NotIn,
                _ => return None,
            };
            (key, operator, set.strip_suffix(')')?.split(',').collect())
        } else if let Some((key, value)) = term.split_once("!=") {
            (key, Operator::NotIn, vec![value])
        } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
            (key, Operator::In, vec![value])
        } else if let Some(key) = term.strip_prefix('!') {
            (key, Operator::DoesNotExist, vec![])
        } else {
            (term, Operator::Exists, vec![])
        };
        let key = key.trim();
        let is_key = !key.is_empty()
            && key
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        is_key.then(|| Self {
            key: key.into(),
            operator,
            values: values.iter().map(|v| v.trim().into()).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn string_selectors() {
        let labels = Labels::from([("env".into(), "prod".into()), ("tier".into(), "web".into())]);
        for (text, expected) in [
            ("", Some(true)),
            ("env=prod,tier==web", Some(true)),
            ("env!=prod", Some(false)),
            ("env in (dev, prod), !canary, tier", Some(true)),
            ("env notin (dev,prod)", Some(false)),
            ("missing", Some(false)),
            ("env within (a)", None),
            ("replicas>2", None),
        ] {
            assert_eq!(
                Selector::parse(text).map(|selector| selector.matches(&labels)),
                expected,
                "{text}"
            );
        }
    }
}
