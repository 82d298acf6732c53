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
use super::filter::{Comparison, Filter, Literal, MAX_VARIABLES, Operator, TextTest};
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
        operator: Operator,
        operand: fn(&mut Self) -> Option<Filter>,
    ) -> Option<Filter> {
        let mut operands = vec![operand(self)?];
        while self.eat(token) {
            operands.push(operand(self)?);
        }
        Some(Filter::chain(operator, operands))
    }

    fn pipeline(&mut self) -> Option<Filter> {
        self.chain("|", Operator::Pipe, Self::stage_or_binding)
    }

    fn stage_or_binding(&mut self) -> Option<Filter> {
        let start = self.rest.trim_start().len();
        let stage = self.chain(",", Operator::Comma, Self::fallback)?;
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
        Some(Filter::Bind(slot, [stage, body].into()))
    }

    fn fallback(&mut self) -> Option<Filter> {
        self.chain("//", Operator::Fallback, Self::disjunction)
    }

    fn disjunction(&mut self) -> Option<Filter> {
        self.chain("or", Operator::Or, Self::conjunction)
    }

    fn conjunction(&mut self) -> Option<Filter> {
        self.chain("and", Operator::And, Self::comparison)
    }

    fn comparison(&mut self) -> Option<Filter> {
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
                return Some(Filter::Compare(comparison, [left, self.term()?].into()));
            }
        }
        Some(left)
    }

    fn term(&mut self) -> Option<Filter> {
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
                return Some(Filter::chain(Operator::Pipe, steps));
            }
        }
    }

    fn primary(&mut self) -> Option<Filter> {
        if self.eat(".") {
            if self
                .rest
                .starts_with(|next| next == '"' || is_word_character(next))
            {
                return self.field();
            }
            // `..` is recursive descent.
            (!self.rest.starts_with('.')).then_some(Filter::Identity)
        } else if self.rest.starts_with('(') {
            self.parenthesised(Self::pipeline)
        } else if self.eat("if") {
            let branches = self.nested(Self::branches)?;
            self.eat("end").then_some(branches)
        } else if self.eat("$") {
            let name = self.name()?;
            let (_, slot) = self.scope.iter().rfind(|(known, _)| *known == name)?;
            Some(Filter::Variable(*slot))
        } else if let Some(name) = self.name() {
            self.function(name)
        } else {
            self.literal().map(Filter::Literal)
        }
    }

    /// Reads what follows `if` or `elif`.
    fn branches(&mut self) -> Option<Filter> {
        let condition = self.pipeline()?;
        self.require("then")?;
        let then = self.pipeline()?;
        let otherwise = if self.eat("elif") {
            self.nested(Self::branches)?
        } else if self.eat("else") {
            self.pipeline()?
        } else {
            Filter::Identity
        };
        Some(Filter::If([condition, then, otherwise].into()))
    }

    fn function(&mut self, name: &str) -> Option<Filter> {
        let mut text = || self.parenthesised(Self::string);
        Some(match name {
            "null" => Filter::Literal(Literal::Null),
            "true" => Filter::Literal(Literal::Bool(true)),
            "false" => Filter::Literal(Literal::Bool(false)),
            "empty" => Filter::Empty,
            "not" => Filter::Not,
            "length" => Filter::Length,
            "type" => Filter::Type,
            "has" => Filter::Has(text()?),
            "startswith" => Filter::Text(TextTest::StartsWith, text()?),
            "endswith" => Filter::Text(TextTest::EndsWith, text()?),
            "contains" => Filter::Text(TextTest::Contains, text()?),
            "test" => Filter::Test(Expression::unanchored(&text()?)?.into()),
            "select" => Filter::Select(self.parenthesised(Self::pipeline)?.into()),
            "any" => Filter::Any(self.quantified()?.into()),
            "all" => Filter::Any(self.quantified()?.then(Filter::Not).into()).then(Filter::Not),
            "IN" => {
                let sides = [Filter::Identity, self.parenthesised(Self::pipeline)?];
                Filter::Any(Filter::Compare(Comparison::Equal, sides.into()).into())
            }
            _ => return None,
        })
    }

    /// Reads the arguments of `any` or `all`, which are `(condition)`, `(source; condition)` or none.
    fn quantified(&mut self) -> Option<Filter> {
        if !self.rest.trim_start().starts_with('(') {
            return Some(Filter::Every);
        }
        self.parenthesised(|parser| {
            let first = parser.pipeline()?;
            Some(if parser.eat(";") {
                first.then(parser.pipeline()?)
            } else {
                Filter::Every.then(first)
            })
        })
    }

    /// Reads what follows a `.`.
    fn field(&mut self) -> Option<Filter> {
        if self.rest.starts_with('"') {
            return self.string().map(Filter::Field);
        }
        Some(Filter::Field(self.name()?.into()))
    }

    /// Reads what follows a `[`.
    fn subscript(&mut self) -> Option<Filter> {
        if self.eat("]") {
            return Some(Filter::Every);
        }
        let step = if self.rest.trim_start().starts_with('"') {
            Filter::Field(self.string()?)
        } else {
            Filter::Item(self.number()?)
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
fn optional(step: Filter) -> Filter {
    match step {
        Filter::Every => Filter::Try(step.into()),
        Filter::Try(_) => step,
        _ if step.may_have_several_outputs() => step,
        _ => Filter::Try(step.into()),
    }
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

#[cfg(test)]
mod tests;
