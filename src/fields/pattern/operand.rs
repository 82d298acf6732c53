//! The values that a jq filter works on. They point into the object or the filter, and are never copies.

use std::cmp::Ordering;

use super::filter::Literal;
use super::work::{Exhausted, STEP, Text, Work};
use crate::k8s::json::Node;

/// The cost of passing over one item or field.
const VISIT: usize = 8;

#[derive(Clone, Default)]
pub(super) enum Operand<'a> {
    #[default]
    Null,
    Bool(bool),
    Number(f64),
    Text(Text<'a>),
    List(Node<'a>),
    Map(Node<'a>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum JqFailure {
    /// An error in jq too, which `?` suppresses.
    WrongType,
    /// jq would have an answer, but it is not known.
    TooCostly,
}

impl From<Exhausted> for JqFailure {
    fn from(_: Exhausted) -> Self {
        Self::TooCostly
    }
}

impl<'a> Operand<'a> {
    pub(super) fn of_node(node: Node<'a>, work: &Work) -> Result<Self, JqFailure> {
        work.spend(STEP)?;
        Ok(match node.raw() {
            "null" => Self::Null,
            "true" => Self::Bool(true),
            "false" => Self::Bool(false),
            _ if node.is_list() => Self::List(node),
            _ if node.is_object() => Self::Map(node),
            raw if raw.starts_with('"') => Self::Text(work.text(node)?),
            raw => {
                work.spend(raw.len())?;
                Self::Number(raw.parse().map_err(|_| JqFailure::WrongType)?)
            }
        })
    }

    pub(super) fn of_literal(literal: &'a Literal) -> Self {
        match literal {
            Literal::Null => Self::Null,
            Literal::Bool(value) => Self::Bool(*value),
            Literal::Number(value) => Self::Number(*value),
            Literal::Text(text) => Self::Text(Text::Borrowed(text)),
            Literal::EmptyList => Self::List(Node::ABSENT),
            Literal::EmptyMap => Self::Map(Node::ABSENT),
        }
    }

    pub(super) fn is_truthy(&self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false))
    }

    pub(super) fn text(&self) -> Result<&str, JqFailure> {
        match self {
            Self::Text(text) => Ok(text),
            _ => Err(JqFailure::WrongType),
        }
    }

    /// The type's place in jq's order of values, and its name.
    pub(super) fn kind(&self) -> (u8, &'static str) {
        match self {
            Self::Null => (0, "null"),
            Self::Bool(_) => (1, "boolean"),
            Self::Number(_) => (2, "number"),
            Self::Text(_) => (3, "string"),
            Self::List(_) => (4, "array"),
            Self::Map(_) => (5, "object"),
        }
    }

    /// Returns `None` if there is no such field, which differs from one that is null.
    pub(super) fn field(&self, name: &str, work: &Work) -> Result<Option<Node<'a>>, JqFailure> {
        let map = match self {
            Self::Null => Node::ABSENT,
            Self::Map(map) => *map,
            _ => return Err(JqFailure::WrongType),
        };
        for (key, value) in map.entries() {
            work.spend(VISIT + key.raw().len())?;
            if key.text() == name {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    pub(super) fn item(&self, position: usize, work: &Work) -> Result<Node<'a>, JqFailure> {
        let list = match self {
            Self::Null => Node::ABSENT,
            Self::List(list) => *list,
            _ => return Err(JqFailure::WrongType),
        };
        for (at, item) in list.items().enumerate() {
            work.spend(VISIT)?;
            if at == position {
                return Ok(item);
            }
        }
        Ok(Node::ABSENT)
    }

    /// The items of a list, or the values of a map.
    pub(super) fn members(&self) -> Result<impl Iterator<Item = Node<'a>> + use<'a>, JqFailure> {
        let (Self::List(node) | Self::Map(node)) = *self else {
            return Err(JqFailure::WrongType);
        };
        Ok(node.items().chain(node.entries().map(|(_, value)| value)))
    }

    pub(super) fn length(&self, work: &Work) -> Result<f64, JqFailure> {
        let count = match self {
            Self::Null => 0,
            Self::Number(number) => return Ok(number.abs()),
            Self::Text(text) => {
                work.spend(text.len())?;
                text.chars().count()
            }
            _ => {
                let count = self.members()?.count();
                work.spend(count * VISIT)?;
                count
            }
        };
        let count = u32::try_from(count).map_err(|_| JqFailure::TooCostly)?;
        Ok(count.into())
    }

    /// Two lists or two maps are compared only if one of them is empty.
    pub(super) fn compare(&self, other: &Self, work: &Work) -> Result<Ordering, JqFailure> {
        Ok(match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => left.cmp(right),
            (Self::Number(left), Self::Number(right)) => {
                left.partial_cmp(right).ok_or(JqFailure::WrongType)?
            }
            (Self::Text(left), Self::Text(right)) => {
                work.spend(left.len().min(right.len()))?;
                str::cmp(left, right)
            }
            (Self::List(left), Self::List(right)) | (Self::Map(left), Self::Map(right)) => {
                if !left.is_empty() && !right.is_empty() {
                    return Err(JqFailure::TooCostly);
                }
                right.is_empty().cmp(&left.is_empty())
            }
            _ => self.kind().cmp(&other.kind()),
        })
    }
}
