//! Turns a jq filter into the paths that `del(filter)` removes.

use std::sync::Arc;

use super::Part;
use super::filter::{Filter, Operator};

pub(super) const MAX_ALTERNATIVES: usize = 16;

/// Each `,`, `//` and branch of an `if` adds an alternative.
type Alternatives = Vec<Vec<Part>>;

/// Returns `None` if the filter computes a value instead of picking one, or has too many alternatives.
pub(super) fn of(filter: &Filter) -> Option<Alternatives> {
    let only = |part| Some(vec![vec![part]]);
    let alternatives = match filter {
        Filter::Identity => Some(vec![Vec::new()]),
        Filter::Empty => Some(Vec::new()),
        Filter::Field(name) => only(Part::Name(name.clone())),
        Filter::Item(position) => only(Part::Name(position.to_string().into())),
        Filter::Every => only(Part::Every),
        // A path that does not fit the object picks nothing anyway.
        Filter::Try(inner) => of(inner),
        Filter::Select(condition) => only(select(Filter::clone(condition))),
        Filter::Chain(Operator::Pipe, stages) => stages
            .iter()
            .try_fold(vec![Vec::new()], |heads, stage| joined(&heads, &of(stage)?)),
        Filter::Chain(Operator::Comma, operands) => {
            let each: Option<Vec<_>> = operands.iter().map(of).collect();
            Some(each?.concat())
        }
        Filter::Chain(Operator::Fallback, operands) => of_fallback(operands),
        Filter::If(parts) => {
            let [condition, then, otherwise] = &**parts;
            let holds = select(condition.clone());
            let fails = select(condition.clone().then(Filter::Not));
            Some([after(holds, then)?, after(fails, otherwise)?].concat())
        }
        Filter::Bind(slot, parts) => {
            let [source, body] = &**parts;
            let bind = Part::Bind(*slot, Arc::new(source.clone()));
            joined(&[vec![bind]], &of(body)?)
        }
        _ => None,
    };
    alternatives.filter(|alternatives| alternatives.len() <= MAX_ALTERNATIVES)
}

/// `first // rest` picks what `first` does unless that is null or false, and otherwise what `rest` does.
fn of_fallback(operands: &[Filter]) -> Option<Alternatives> {
    if operands.len() > MAX_ALTERNATIVES {
        return None;
    }
    let (first, rest) = operands.split_first()?;
    let is_set = Filter::Any(first.clone().into());
    let rest = Filter::chain(Operator::Fallback, rest.to_vec());
    let otherwise = after(select(is_set.clone().then(Filter::Not)), &rest)?;
    let mut picked = joined(&of(first)?, &[vec![select(Filter::Identity)]])?;
    // Adding or removing the first field changes whether the others are ignored, which is a difference itself.
    if !otherwise.is_empty() {
        picked = joined(&[vec![select(is_set)]], &picked)?;
    }
    Some([picked, otherwise].concat())
}

/// A branch that is taken on a condition. People write a literal there, as in `else null`, to pick nothing.
fn after(condition: Part, branch: &Filter) -> Option<Alternatives> {
    match branch {
        Filter::Literal(_) => Some(Vec::new()),
        _ => joined(&[vec![condition]], &of(branch)?),
    }
}

/// Every head, continued with every tail.
fn joined(heads: &[Vec<Part>], tails: &[Vec<Part>]) -> Option<Alternatives> {
    if heads.len() * tails.len() > MAX_ALTERNATIVES {
        return None;
    }
    let pairs = heads
        .iter()
        .flat_map(|head| tails.iter().map(move |tail| [&head[..], tail].concat()));
    Some(pairs.collect())
}

fn select(condition: Filter) -> Part {
    Part::Select(Arc::new(condition))
}
