//! Turns a jq filter into the paths that `del(filter)` removes.

use std::sync::Arc;

use super::PatternPart;
use super::filter::{JqFilter, JqOperator};

pub(super) const MAX_ALTERNATIVES: usize = 16;

/// Each `,`, `//` and branch of an `if` adds an alternative.
type Alternatives = Vec<Vec<PatternPart>>;

/// Returns `None` if the filter computes a value instead of picking one, or has too many alternatives.
pub(super) fn of(filter: &JqFilter) -> Option<Alternatives> {
    let only = |part| Some(vec![vec![part]]);
    let alternatives = match filter {
        JqFilter::Identity => Some(vec![Vec::new()]),
        JqFilter::Empty => Some(Vec::new()),
        JqFilter::Field(name) => only(PatternPart::Name(name.clone())),
        JqFilter::Item(position) => only(PatternPart::Name(position.to_string().into())),
        JqFilter::Every => only(PatternPart::Every),
        // A path that does not fit the object picks nothing anyway.
        JqFilter::Try(inner) => of(inner),
        JqFilter::Select(condition) => only(select(JqFilter::clone(condition))),
        JqFilter::Chain(JqOperator::Pipe, stages) => stages
            .iter()
            .try_fold(vec![Vec::new()], |heads, stage| joined(&heads, &of(stage)?)),
        JqFilter::Chain(JqOperator::Comma, operands) => {
            let each: Option<Vec<_>> = operands.iter().map(of).collect();
            Some(each?.concat())
        }
        JqFilter::Chain(JqOperator::Fallback, operands) => of_fallback(operands),
        JqFilter::If(parts) => {
            let [condition, then, otherwise] = &**parts;
            let holds = select(condition.clone());
            let fails = select(condition.clone().then(JqFilter::Not));
            Some([after(holds, then)?, after(fails, otherwise)?].concat())
        }
        JqFilter::Bind(slot, parts) => {
            let [source, body] = &**parts;
            let bind = PatternPart::Bind(*slot, Arc::new(source.clone()));
            joined(&[vec![bind]], &of(body)?)
        }
        _ => None,
    };
    alternatives.filter(|alternatives| alternatives.len() <= MAX_ALTERNATIVES)
}

/// `first // rest` picks what `first` does unless that is null or false, and otherwise what `rest` does.
fn of_fallback(operands: &[JqFilter]) -> Option<Alternatives> {
    if operands.len() > MAX_ALTERNATIVES {
        return None;
    }
    let (first, rest) = operands.split_first()?;
    let is_set = JqFilter::Any(first.clone().into());
    let rest = JqFilter::chain(JqOperator::Fallback, rest.to_vec());
    let otherwise = after(select(is_set.clone().then(JqFilter::Not)), &rest)?;
    let mut picked = joined(&of(first)?, &[vec![select(JqFilter::Identity)]])?;
    // Adding or removing the first field changes whether the others are ignored, which is a difference itself.
    if !otherwise.is_empty() {
        picked = joined(&[vec![select(is_set)]], &picked)?;
    }
    Some([picked, otherwise].concat())
}

/// A branch that is taken on a condition. People write a literal there, as in `else null`, to pick nothing.
fn after(condition: PatternPart, branch: &JqFilter) -> Option<Alternatives> {
    match branch {
        JqFilter::Literal(_) => Some(Vec::new()),
        _ => joined(&[vec![condition]], &of(branch)?),
    }
}

/// Every head, continued with every tail.
fn joined(heads: &[Vec<PatternPart>], tails: &[Vec<PatternPart>]) -> Option<Alternatives> {
    if heads.len() * tails.len() > MAX_ALTERNATIVES {
        return None;
    }
    let pairs = heads
        .iter()
        .flat_map(|head| tails.iter().map(move |tail| [&head[..], tail].concat()));
    Some(pairs.collect())
}

fn select(condition: JqFilter) -> PatternPart {
    PatternPart::Select(Arc::new(condition))
}
