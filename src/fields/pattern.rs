//! Patterns that pick fields of an object, written as JSON pointers or in a subset of jq.

mod alternatives;
pub(crate) mod expression;
mod filter;
mod interpreter;
mod jq;
mod operand;
pub(crate) mod work;

use std::sync::Arc;

use self::filter::JqFilter;
use self::interpreter::Interpreter;
use self::work::Work;
use super::diff::Change;
use super::path::{Segment, Step};
use crate::k8s::json::Node;
use wildmatch::WildMatch;

#[derive(Debug, Clone, PartialEq)]
pub struct Pattern(pub(super) Box<[PatternPart]>);

#[derive(Debug, Clone, PartialEq)]
pub(super) enum PatternPart {
    /// A field's name or, if it is a number, an item's position.
    Name(Box<str>),
    /// A glob for a field's name.
    Glob(Box<WildMatch>),
    Every,
    Select(Arc<JqFilter>),
    /// Sets the variable in this slot, for the conditions that follow.
    Bind(usize, Arc<JqFilter>),
}

impl Pattern {
    pub fn pointer(text: &str) -> Option<Self> {
        let pointer = json_patch::jsonptr::Pointer::parse(text).ok()?;
        Some(Self(
            pointer
                .tokens()
                .map(|token| PatternPart::Name(token.decoded().into()))
                .collect(),
        ))
    }

    pub fn fields(names: &[&str]) -> Self {
        Self(
            names
                .iter()
                .map(|&name| PatternPart::Name(name.into()))
                .collect(),
        )
    }

    /// A pointer in which `*` stands for any one field or item, or for any part of a field's name.
    pub fn wildcard_pointer(text: &str) -> Option<Self> {
        let widen = |part| match part {
            PatternPart::Name(name) if &*name == "*" => PatternPart::Every,
            PatternPart::Name(name) if name.contains('*') => {
                PatternPart::Glob(WildMatch::new(&name).into())
            }
            other => other,
        };
        Some(Self(
            Self::pointer(text)?.0.into_iter().map(widen).collect(),
        ))
    }

    /// The fields that the pattern names before its first wildcard.
    pub(crate) fn leading_names(&self) -> Vec<&str> {
        let steps = self
            .0
            .iter()
            .filter(|part| !matches!(part, PatternPart::Select(_)));
        steps
            .map_while(|part| match part {
                PatternPart::Name(name) => Some(name.as_ref()),
                _ => None,
            })
            .collect()
    }

    /// Like [`Self::covers`], but from a recorded path alone. Returns `None` if the answer depends on the object.
    pub fn covers_pointer(&self, tokens: &[String]) -> Option<bool> {
        let mut tokens = tokens.iter();
        let mut depends_on_object = false;
        for part in &self.0 {
            match part {
                PatternPart::Select(_) | PatternPart::Bind(..) => depends_on_object = true,
                PatternPart::Every => {
                    tokens.next()?;
                }
                PatternPart::Glob(glob) => {
                    if !glob.matches(tokens.next()?) {
                        return Some(false);
                    }
                }
                PatternPart::Name(name) => {
                    if **name != **tokens.next()? {
                        return Some(false);
                    }
                }
            }
        }
        if depends_on_object { None } else { Some(true) }
    }

    /// Whether the change is at or under a picked field. That must hold in both the old and the new object, which
    /// `roots` gives. Otherwise an edit could bring an item under the pattern by renaming or moving it.
    pub fn covers(&self, change: &Change<'_>, roots: [Node<'_>; 2]) -> bool {
        self.covers_within(change, roots, &Work::default())
    }

    /// Like [`Self::covers`], but false once `work` is used up.
    pub(crate) fn covers_within(
        &self,
        change: &Change<'_>,
        roots: [Node<'_>; 2],
        work: &Work,
    ) -> bool {
        // The path comes first, because it rules most patterns out without reading the object.
        work.spend(self.0.len()).is_ok()
            && self.leads_to(change)
            && self.conditions_hold(change, roots, work)
    }

    /// The memory that the pattern takes. A condition that alternatives share is counted for each.
    pub(crate) fn bytes(&self) -> usize {
        let of_part = |part: &PatternPart| match part {
            PatternPart::Name(name) => name.len(),
            PatternPart::Glob(glob) => size_of::<WildMatch>() + size_of_val(glob.pattern_chars()),
            PatternPart::Every => 0,
            PatternPart::Select(filter) | PatternPart::Bind(_, filter) => {
                2 * size_of::<usize>() + filter.bytes()
            }
        };
        size_of::<Self>() + size_of_val(&*self.0) + self.0.iter().map(of_part).sum::<usize>()
    }

    fn leads_to(&self, change: &Change<'_>) -> bool {
        let mut steps = change.path.iter();
        let mut parts = self.0.iter().filter(|part| part.is_step());
        parts.all(|part| steps.next().is_some_and(|step| part.picks(step)))
    }

    fn conditions_hold(&self, change: &Change<'_>, roots: [Node<'_>; 2], work: &Work) -> bool {
        if self.0.iter().all(PatternPart::is_step) {
            return true;
        }
        roots.into_iter().enumerate().all(|(side, root)| {
            let mut below = change.path.iter().map(|step| [step.old, step.new][side]);
            let mut interpreter = Interpreter::new(work);
            let mut here = root;
            self.0.iter().all(|part| match part {
                // A side that lacks the field has nothing for the pattern to pick.
                _ if here.is_absent() => true,
                PatternPart::Select(filter) => {
                    let question = (std::ptr::from_ref(part).addr(), side);
                    work.verdict(question, here, || interpreter.accepts(filter, here))
                }
                PatternPart::Bind(slot, source) => interpreter.bind(*slot, source, here),
                PatternPart::Name(_) | PatternPart::Glob(_) | PatternPart::Every => {
                    here = below.next().unwrap_or_default();
                    true
                }
            })
        })
    }
}

impl PatternPart {
    fn is_step(&self) -> bool {
        !matches!(self, Self::Select(_) | Self::Bind(..))
    }

    fn picks(&self, step: &Step<'_>) -> bool {
        match (self, &step.segment) {
            (Self::Name(name), Segment::Field(field)) => **name == **field,
            (Self::Name(name), Segment::Item { old, new, .. }) => [old, new]
                .into_iter()
                .flatten()
                .all(|position| name.parse() == Ok(*position)),
            (Self::Glob(glob), _) => step.field().is_some_and(|field| glob.matches(field)),
            _ => true,
        }
    }
}
