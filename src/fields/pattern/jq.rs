//! Parses the part of jq that picks fields.
//!
//! The expressions come from tenants, so their size is bounded, and nothing is supported that recurses on its input,
//! builds values or reads the environment. The grammar is:
//!
//! ```text
//! pipeline    = (stage "|")* (stage | term "as" variable "|" pipeline)
//! stage       = fallback ("," fallback)*
//! fallback    = disjunction ("//" disjunction)*
//! disjunction = conjunction ("or" conjunction)*
//! conjunction = comparison ("and" comparison)*
//! comparison  = term (("==" | "!=" | "<" | "<=" | ">" | ">=") term)?
//! term        = ("." | field | "(" pipeline ")" | "if" branches "end" | variable | function | literal) suffix*
//! suffix      = field | "."? "[" (string | position)? "]" | "?"
//! field       = "." name | "." string
//! branches    = pipeline "then" pipeline ("elif" branches | "else" pipeline)?
//! ```

use super::expression::Expression;
use super::filter::{Comparison, JqFilter, JqOperator, Literal, MAX_VARIABLES, TextTest};
use super::{Pattern, alternatives};

const MAX_EXPRESSION_BYTES: usize = 1024;
const MAX_NESTING: usize = 8;

impl Pattern {
    /// Returns one pattern for each alternative, or `None` if the expression is outside the supported subset.
    pub fn jq(text: &str) -> Option<Vec<Self>> {
        if text.len() > MAX_EXPRESSION_BYTES {
            return None;
        }
        let mut parser = Parser {
            rest: text,
            ..Parser::default()
        };
        let filter = parser.pipeline()?;
        if !parser.rest.trim().is_empty() {
            return None;
        }
        let alternatives = alternatives::of(&filter)?.into_iter();
        Some(alternatives.map(|parts| Self(parts.into())).collect())
    }
}

/// A recursive-descent parser. Each rule consumes its text from `rest`, and returns `None` if the text is unsupported.
#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    /// The variables in scope and their slots, the innermost last.
    scope: Vec<(&'a str, usize)>,
    slots_taken: usize,
    /// How much text was left where the term that ended last began.
    last_term_start: usize,
}

impl<'a> Parser<'a> {
    /// Consumes `token` if it comes next and is not the start of a longer word, and says whether it did.
    fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else {
            return false;
        };
        if token.ends_with(is_word_character) && rest.starts_with(is_word_character) {
            return false;
        }
        self.rest = rest;
        true
    }

    fn require(&mut self, token: &str) -> Option<()> {
        self.eat(token).then_some(())
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        if self.depth >= MAX_NESTING {
            return None;
        }
        self.depth += 1;
        let value = inner(self);
        self.depth -= 1;
        value
    }

    fn parenthesised<T>(&mut self, inner: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.require("(")?;
        let value = self.nested(inner)?;
        self.eat(")").then_some(value)
    }

    fn chain(
        &mut self,
        token: &str,
        operator: JqOperator,
        operand: fn(&mut Self) -> Option<JqFilter>,
    ) -> Option<JqFilter> {
        let mut operands = vec![operand(self)?];
        while self.eat(token) {
            operands.push(operand(self)?);
        }
        Some(JqFilter::chain(operator, operands))
    }

    fn pipeline(&mut self) -> Option<JqFilter> {
        self.chain("|", JqOperator::Pipe, Self::stage_or_binding)
    }

    fn stage_or_binding(&mut self) -> Option<JqFilter> {
        let start = self.rest.trim_start().len();
        let stage = self.chain(",", JqOperator::Comma, Self::fallback)?;
        if !self.eat("as") {
            return Some(stage);
        }
        // Versions of jq disagree on what `.a // .b as $x` binds, so the source must be a single term.
        if self.last_term_start != start || self.slots_taken == MAX_VARIABLES {
            return None;
        }
        self.require("$")?;
        let name = self.name()?;
        self.require("|")?;
        let slot = self.slots_taken;
        self.slots_taken += 1;
        self.scope.push((name, slot));
        let body = self.pipeline()?;
        self.scope.pop();
        Some(JqFilter::Bind(slot, [stage, body].into()))
    }

    fn fallback(&mut self) -> Option<JqFilter> {
        self.chain("//", JqOperator::Fallback, Self::disjunction)
    }

    fn disjunction(&mut self) -> Option<JqFilter> {
        self.chain("or", JqOperator::Or, Self::conjunction)
    }

    fn conjunction(&mut self) -> Option<JqFilter> {
        self.chain("and", JqOperator::And, Self::comparison)
    }

    fn comparison(&mut self) -> Option<JqFilter> {
        let left = self.term()?;
        for (token, comparison) in [
            ("==", Comparison::Equal),
            ("!=", Comparison::NotEqual),
            ("<=", Comparison::AtMost),
            (">=", Comparison::AtLeast),
            ("<", Comparison::Less),
            (">", Comparison::Greater),
        ] {
            if self.eat(token) {
                return Some(JqFilter::Compare(comparison, [left, self.term()?].into()));
            }
        }
        Some(left)
    }

    fn term(&mut self) -> Option<JqFilter> {
        self.rest = self.rest.trim_start();
        let start = self.rest.len();
        let mut steps = vec![self.primary()?];
        loop {
            if let Some(rest) = self.rest.strip_prefix('.') {
                self.rest = rest;
                // `.a.[0]` means the same as `.a[0]`.
                if !rest.starts_with('[') {
                    steps.push(self.field()?);
                }
            } else if self.eat("[") {
                steps.push(self.subscript()?);
            } else if self.eat("?") {
                let last = steps.pop()?;
                steps.push(optional(last));
            } else {
                self.last_term_start = start;
                return Some(JqFilter::chain(JqOperator::Pipe, steps));
            }
        }
    }

    fn primary(&mut self) -> Option<JqFilter> {
        if self.eat(".") {
            if self
                .rest
                .starts_with(|next| next == '"' || is_word_character(next))
            {
                return self.field();
            }
            // `..` is recursive descent.
            (!self.rest.starts_with('.')).then_some(JqFilter::Identity)
        } else if self.rest.starts_with('(') {
            self.parenthesised(Self::pipeline)
        } else if self.eat("if") {
            let branches = self.nested(Self::branches)?;
            self.eat("end").then_some(branches)
        } else if self.eat("$") {
            let name = self.name()?;
            let (_, slot) = self.scope.iter().rfind(|(known, _)| *known == name)?;
            Some(JqFilter::Variable(*slot))
        } else if let Some(name) = self.name() {
            self.function(name)
        } else {
            self.literal().map(JqFilter::Literal)
        }
    }

    /// Reads what follows `if` or `elif`.
    fn branches(&mut self) -> Option<JqFilter> {
        let condition = self.pipeline()?;
        self.require("then")?;
        let then = self.pipeline()?;
        let otherwise = if self.eat("elif") {
            self.nested(Self::branches)?
        } else if self.eat("else") {
            self.pipeline()?
        } else {
            JqFilter::Identity
        };
        Some(JqFilter::If([condition, then, otherwise].into()))
    }

    fn function(&mut self, name: &str) -> Option<JqFilter> {
        let mut text = || self.parenthesised(Self::string);
        Some(match name {
            "null" => JqFilter::Literal(Literal::Null),
            "true" => JqFilter::Literal(Literal::Bool(true)),
            "false" => JqFilter::Literal(Literal::Bool(false)),
            "empty" => JqFilter::Empty,
            "not" => JqFilter::Not,
            "length" => JqFilter::Length,
            "type" => JqFilter::Type,
            "has" => JqFilter::Has(text()?),
            "startswith" => JqFilter::Text(TextTest::StartsWith, text()?),
            "endswith" => JqFilter::Text(TextTest::EndsWith, text()?),
            "contains" => JqFilter::Text(TextTest::Contains, text()?),
            "test" => JqFilter::Test(Expression::unanchored(&text()?)?.into()),
            "select" => JqFilter::Select(self.parenthesised(Self::pipeline)?.into()),
            "any" => JqFilter::Any(self.quantified()?.into()),
            "all" => {
                JqFilter::Any(self.quantified()?.then(JqFilter::Not).into()).then(JqFilter::Not)
            }
            "IN" => {
                let sides = [JqFilter::Identity, self.parenthesised(Self::pipeline)?];
                JqFilter::Any(JqFilter::Compare(Comparison::Equal, sides.into()).into())
            }
            _ => return None,
        })
    }

    /// Reads the arguments of `any` or `all`, which are `(condition)`, `(source; condition)` or none.
    fn quantified(&mut self) -> Option<JqFilter> {
        if !self.rest.trim_start().starts_with('(') {
            return Some(JqFilter::Every);
        }
        self.parenthesised(|parser| {
            let first = parser.pipeline()?;
            Some(if parser.eat(";") {
                first.then(parser.pipeline()?)
            } else {
                JqFilter::Every.then(first)
            })
        })
    }

    /// Reads what follows a `.`.
    fn field(&mut self) -> Option<JqFilter> {
        if self.rest.starts_with('"') {
            return self.string().map(JqFilter::Field);
        }
        Some(JqFilter::Field(self.name()?.into()))
    }

    /// Reads what follows a `[`.
    fn subscript(&mut self) -> Option<JqFilter> {
        if self.eat("]") {
            return Some(JqFilter::Every);
        }
        let step = if self.rest.trim_start().starts_with('"') {
            JqFilter::Field(self.string()?)
        } else {
            JqFilter::Item(self.number()?)
        };
        self.eat("]").then_some(step)
    }

    fn literal(&mut self) -> Option<Literal> {
        if self.eat("[") {
            self.eat("]").then_some(Literal::EmptyList)
        } else if self.eat("{") {
            self.eat("}").then_some(Literal::EmptyMap)
        } else if self.rest.starts_with('"') {
            self.string().map(Literal::Text)
        } else {
            self.number().map(Literal::Number)
        }
    }

    /// Consumes nothing unless a name comes next.
    fn name(&mut self) -> Option<&'a str> {
        let is_name = self
            .rest
            .starts_with(|first: char| first.is_ascii_alphabetic() || first == '_');
        is_name.then(|| self.take_while(is_word_character))
    }

    fn number<T: serde::de::DeserializeOwned>(&mut self) -> Option<T> {
        self.rest = self.rest.trim_start();
        let text = self.take_while(|next| is_word_character(next) || next == '-' || next == '.');
        serde_json::from_str(text).ok()
    }

    fn string(&mut self) -> Option<Box<str>> {
        let mut strings = serde_json::Deserializer::from_str(self.rest).into_iter::<Box<str>>();
        let string = strings.next()?.ok()?;
        self.rest = self.rest.get(strings.byte_offset()..)?;
        Some(string)
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let length = self.rest.find(|character| !is_wanted(character));
        let (taken, rest) = self.rest.split_at(length.unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }
}

/// `step?`. jq keeps the outputs that come before an error, and the interpreter does not. Where there may be some, the
/// error is left to stand, so that the expression picks nothing.
fn optional(step: JqFilter) -> JqFilter {
    match step {
        JqFilter::Every => JqFilter::Try(step.into()),
        JqFilter::Try(_) => step,
        _ if step.may_have_several_outputs() => step,
        _ => JqFilter::Try(step.into()),
    }
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests;
