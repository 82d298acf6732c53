//! Marks that stand in a manifest for values which cannot be reproduced.
//!
//! A mark is a plain word, so it passes through kustomize and Helm like any other text.

use serde_json::Value;

const PREFIX: &str = "handsoffunknown";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unknown {
    Encrypted,
    Secret,
    Variable,
    Chance,
    Revision,
}

impl Unknown {
    const ALL: [Self; 5] = [
        Self::Encrypted,
        Self::Secret,
        Self::Variable,
        Self::Chance,
        Self::Revision,
    ];

    pub(crate) fn mark(self) -> String {
        format!("{PREFIX}{self:?}").to_lowercase()
    }

    pub(crate) fn cause(self) -> &'static str {
        match self {
            Self::Encrypted => "Git has the value encrypted",
            Self::Secret => "the value comes from a Secret",
            Self::Variable => "the value comes from a variable that could not be worked out",
            Self::Chance => "the chart makes the value by chance, by the time or by a look-up",
            Self::Revision => "it is not known which commit the manager has applied",
        }
    }

    pub(crate) fn is_secret(self) -> bool {
        matches!(self, Self::Encrypted | Self::Secret)
    }

    pub(crate) fn in_text(text: &str) -> Option<Self> {
        let mut all = Self::ALL.into_iter().filter(|_| text.contains(PREFIX));
        all.find(|unknown| text.contains(&unknown.mark()))
    }

    /// The first mark anywhere in `value`.
    pub(crate) fn in_value(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => Self::in_text(text),
            Value::Array(items) => items.iter().find_map(Self::in_value),
            Value::Object(fields) => fields
                .iter()
                .find_map(|(name, value)| Self::in_text(name).or_else(|| Self::in_value(value))),
            _ => None,
        }
    }

    /// Marks each part of `value` that `other` has otherwise.
    pub(crate) fn mark_differences(self, value: &mut Value, other: &Value) {
        match (value, other) {
            (value, other) if value == other => {}
            (Value::Object(fields), Value::Object(others)) => {
                for name in others.keys() {
                    fields.entry(name).or_insert(Value::Null);
                }
                for (name, field) in fields {
                    self.mark_differences(field, &other[name]);
                }
            }
            (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
                for (item, other) in items.iter_mut().zip(others) {
                    self.mark_differences(item, other);
                }
            }
            (value, _) => *value = self.mark().into(),
        }
    }
}
