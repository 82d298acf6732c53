//! A parsed jq expression.

use std::cmp::Ordering;

use super::expression::Expression;

pub(super) const MAX_VARIABLES: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum JqFilter {
    Identity,
    Empty,
    Literal(Literal),
    /// Each `as` of an expression has a slot of its own.
    Variable(usize),
    Field(Box<str>),
    Item(usize),
    Every,
    Not,
    Length,
    Type,
    Has(Box<str>),
    Text(TextTest, Box<str>),
    Test(Box<Expression>),
    Try(Box<Self>),
    Select(Box<Self>),
    /// Whether any output is neither null nor false.
    Any(Box<Self>),
    /// A run of one operator is flat, so that only nesting, which is limited, makes the tree deep.
    Chain(JqOperator, Box<[Self]>),
    Compare(Comparison, Box<[Self; 2]>),
    /// The condition and both branches.
    If(Box<[Self; 3]>),
    /// The slot, then the variable's source and the body.
    Bind(usize, Box<[Self; 2]>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Literal {
    Null,
    Bool(bool),
    Number(f64),
    Text(Box<str>),
    EmptyList,
    EmptyMap,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum JqOperator {
    Pipe,
    Comma,
    /// `//`
    Fallback,
    Or,
    And,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum TextTest {
    StartsWith,
    EndsWith,
    Contains,
}

impl Comparison {
    pub(super) fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }
}

impl JqFilter {
    pub(super) fn chain(operator: JqOperator, operands: Vec<Self>) -> Self {
        match <[Self; 1]>::try_from(operands) {
            Ok([only]) => only,
            Err(operands) => Self::Chain(operator, operands.into()),
        }
    }

    pub(super) fn then(self, next: Self) -> Self {
        Self::chain(JqOperator::Pipe, vec![self, next])
    }

    pub(super) fn may_have_several_outputs(&self) -> bool {
        matches!(self, Self::Every | Self::Chain(JqOperator::Comma, _))
            || self.children().iter().any(Self::may_have_several_outputs)
    }

    /// The memory that the filter takes.
    pub(super) fn bytes(&self) -> usize {
        let text = match self {
            Self::Literal(Literal::Text(text))
            | Self::Field(text)
            | Self::Has(text)
            | Self::Text(_, text) => text.len(),
            Self::Test(expression) => size_of::<Expression>() + expression.heap_bytes(),
            _ => 0,
        };
        size_of::<Self>() + text + self.children().iter().map(Self::bytes).sum::<usize>()
    }

    fn children(&self) -> &[Self] {
        match self {
            Self::Try(inner) | Self::Select(inner) | Self::Any(inner) => {
                std::slice::from_ref(&**inner)
            }
            Self::Chain(_, operands) => operands,
            Self::Compare(_, pair) | Self::Bind(_, pair) => &**pair,
            Self::If(parts) => &**parts,
            _ => &[],
        }
    }
}
