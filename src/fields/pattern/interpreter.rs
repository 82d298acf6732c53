//! Runs a jq filter as a condition on one value.

use super::filter::{Comparison, JqFilter, JqOperator, MAX_VARIABLES, TextTest};
use super::operand::{JqFailure, Operand};
use super::work::{STEP, Text, Work};
use crate::k8s::json::Node;

/// Bounds the memory that a filter takes while it runs.
const MAX_OUTPUTS: usize = 4096;

type Outputs<'a> = Result<Vec<Operand<'a>>, JqFailure>;

#[derive(Clone)]
pub(super) struct Interpreter<'a> {
    work: &'a Work,
    variables: [Operand<'a>; MAX_VARIABLES],
}

impl<'a> Interpreter<'a> {
    pub(super) fn new(work: &'a Work) -> Self {
        Self {
            work,
            variables: Default::default(),
        }
    }

    /// Whether `select(filter)` passes `node` on. An error picks nothing, as in Argo CD.
    pub(super) fn accepts(&self, filter: &'a JqFilter, node: Node<'a>) -> bool {
        self.run_on(filter, node)
            .is_ok_and(|outputs| outputs.iter().any(Operand::is_truthy))
    }

    /// Sets a variable, and says whether `source` had exactly one output to set it to.
    pub(super) fn bind(&mut self, slot: usize, source: &'a JqFilter, node: Node<'a>) -> bool {
        let outputs = self.run_on(source, node);
        let Ok([value]) = outputs.as_deref() else {
            return false;
        };
        self.variables[slot] = value.clone();
        true
    }

    fn run_on(&self, filter: &'a JqFilter, node: Node<'a>) -> Outputs<'a> {
        self.run(filter, &Operand::of_node(node, self.work)?)
    }

    fn run(&self, filter: &'a JqFilter, input: &Operand<'a>) -> Outputs<'a> {
        let work = self.work;
        work.spend(STEP)?;
        let one = |output| Ok(vec![output]);
        let read = |node| one(Operand::of_node(node, work)?);
        let answer = |holds| one(Operand::Bool(holds));
        match filter {
            JqFilter::Identity => one(input.clone()),
            JqFilter::Empty => Ok(Vec::new()),
            JqFilter::Literal(literal) => one(Operand::of_literal(literal)),
            JqFilter::Variable(slot) => one(self.variables[*slot].clone()),
            JqFilter::Field(name) => read(input.field(name, work)?.unwrap_or_default()),
            JqFilter::Item(position) => read(input.item(*position, work)?),
            JqFilter::Every => self.each(input.members()?, read),
            JqFilter::Not => answer(!input.is_truthy()),
            JqFilter::Length => one(Operand::Number(input.length(work)?)),
            JqFilter::Type => one(Operand::Text(Text::Borrowed(input.kind().1))),
            JqFilter::Has(name) => answer(input.field(name, work)?.is_some()),
            JqFilter::Text(test, part) => answer(self.has_part(*test, input.text()?, part)?),
            JqFilter::Test(expression) => answer(expression.matches(input.text()?, work)?),
            JqFilter::Try(inner) => match self.run(inner, input) {
                Err(JqFailure::WrongType) => Ok(Vec::new()),
                outputs => outputs,
            },
            JqFilter::Select(condition) => {
                let outputs = self.run(condition, input)?;
                let passes = outputs.into_iter().filter(Operand::is_truthy);
                self.each(passes, |_| one(input.clone()))
            }
            JqFilter::Any(inner) => answer(self.run(inner, input)?.iter().any(Operand::is_truthy)),
            JqFilter::Chain(operator, operands) => self.chain(*operator, operands, input),
            JqFilter::Compare(comparison, sides) => self.compare(*comparison, sides, input),
            JqFilter::If(parts) => {
                let [condition, then, otherwise] = &**parts;
                self.each(self.run(condition, input)?, |value| {
                    self.run(if value.is_truthy() { then } else { otherwise }, input)
                })
            }
            JqFilter::Bind(slot, parts) => {
                let [source, body] = &**parts;
                self.each(self.run(source, input)?, |value| {
                    let mut inner = self.clone();
                    inner.variables[*slot] = value;
                    inner.run(body, input)
                })
            }
        }
    }

    /// Joins the outputs for all of `values`.
    fn each<T>(
        &self,
        values: impl IntoIterator<Item = T>,
        outputs_for: impl Fn(T) -> Outputs<'a>,
    ) -> Outputs<'a> {
        let mut outputs = Vec::new();
        for value in values {
            let more = outputs_for(value)?;
            self.work.spend(more.len() * STEP)?;
            outputs.extend(more);
            if outputs.len() > MAX_OUTPUTS {
                return Err(JqFailure::TooCostly);
            }
        }
        Ok(outputs)
    }

    fn chain(
        &self,
        operator: JqOperator,
        operands: &'a [JqFilter],
        input: &Operand<'a>,
    ) -> Outputs<'a> {
        match operator {
            JqOperator::Pipe => operands
                .iter()
                .try_fold(vec![input.clone()], |values, next| {
                    self.each(values, |value| self.run(next, &value))
                }),
            JqOperator::Comma => self.each(operands, |operand| self.run(operand, input)),
            JqOperator::Fallback => self.first_truthy(operands, input),
            JqOperator::Or => self.until(true, operands, input),
            JqOperator::And => self.until(false, operands, input),
        }
    }

    fn first_truthy(&self, operands: &'a [JqFilter], input: &Operand<'a>) -> Outputs<'a> {
        let Some((last, others)) = operands.split_last() else {
            return Ok(Vec::new());
        };
        for operand in others {
            let mut outputs = self.run(operand, input)?;
            outputs.retain(Operand::is_truthy);
            if !outputs.is_empty() {
                return Ok(outputs);
            }
        }
        self.run(last, input)
    }

    /// `or` runs its operands until one is true, and `and` until one is false.
    fn until(&self, decisive: bool, operands: &'a [JqFilter], input: &Operand<'a>) -> Outputs<'a> {
        let mut answers = vec![Operand::Bool(!decisive)];
        for operand in operands {
            answers = self.each(answers, |answer| {
                if answer.is_truthy() == decisive {
                    return Ok(vec![answer]);
                }
                let outputs = self.run(operand, input)?.into_iter();
                Ok(outputs
                    .map(|output| Operand::Bool(output.is_truthy()))
                    .collect())
            })?;
        }
        Ok(answers)
    }

    fn compare(
        &self,
        comparison: Comparison,
        [left, right]: &'a [JqFilter; 2],
        input: &Operand<'a>,
    ) -> Outputs<'a> {
        self.each(self.run(right, input)?, |right| {
            self.each(self.run(left, input)?, |left| {
                let ordering = left.compare(&right, self.work)?;
                Ok(vec![Operand::Bool(comparison.holds(ordering))])
            })
        })
    }

    fn has_part(&self, test: TextTest, whole: &str, part: &str) -> Result<bool, JqFailure> {
        self.work.spend(part.len())?;
        Ok(match test {
            TextTest::StartsWith => whole.starts_with(part),
            TextTest::EndsWith => whole.ends_with(part),
            TextTest::Contains => {
                self.work.spend(whole.len())?;
                whole.contains(part)
            }
        })
    }
}
