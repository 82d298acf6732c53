//! A budget for matching patterns against one review.
//!
//! Tenants choose both the rules and the object, so limits on each alone do not bound their product. The budget counts
//! work and not time, so that every replica gives the same answer.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use crate::k8s::json::Node;

/// One unit is about the cost of reading one byte.
const MAX_UNITS: usize = 50_000_000;
/// The cost of anything that allocates or hashes.
pub(crate) const STEP: usize = 64;

/// The work that is left, and results that need not be paid for twice. Those are found by address, so a `Work` must
/// not outlive the patterns and the objects that it is used with.
#[derive(Default)]
pub(crate) struct Work {
    spent: Cell<usize>,
    decoded: RefCell<HashMap<usize, Arc<str>>>,
    /// The node that each condition last saw on each side, and whether it held. One is enough, because the changes
    /// under a node are next to each other.
    verdicts: RefCell<HashMap<MatchQuestion, (usize, bool)>>,
}

/// The address of a condition, and 0 for the old object or 1 for the new.
type MatchQuestion = (usize, usize);

/// The budget is used up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Exhausted;

#[derive(Clone)]
pub(super) enum Text<'a> {
    Borrowed(&'a str),
    Decoded(Arc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Decoded(text) => text,
        }
    }
}

impl Work {
    pub(crate) fn spend(&self, units: usize) -> Result<(), Exhausted> {
        self.spent.set(self.spent.get().saturating_add(units));
        if self.spent.get() > MAX_UNITS {
            return Err(Exhausted);
        }
        Ok(())
    }

    /// The text of a string node. One with escapes is decoded only once.
    pub(super) fn text<'a>(&self, node: Node<'a>) -> Result<Text<'a>, Exhausted> {
        let mut decoded = self.decoded.borrow_mut();
        if let Some(text) = decoded.get(&address(node)) {
            return Ok(Text::Decoded(Arc::clone(text)));
        }
        match node.text() {
            Cow::Borrowed(text) => Ok(Text::Borrowed(text)),
            Cow::Owned(text) => {
                self.spend(STEP + text.len())?;
                let text = decoded.entry(address(node)).or_insert(text.into());
                Ok(Text::Decoded(Arc::clone(text)))
            }
        }
    }

    /// The last answer to `question` if that was about `node`, and otherwise what `decide` says.
    pub(super) fn verdict(
        &self,
        question: MatchQuestion,
        node: Node<'_>,
        decide: impl FnOnce() -> bool,
    ) -> bool {
        if self.spend(STEP).is_err() {
            return false;
        }
        if let Some(&(seen, verdict)) = self.verdicts.borrow().get(&question)
            && seen == address(node)
        {
            return verdict;
        }
        let verdict = decide();
        self.verdicts
            .borrow_mut()
            .insert(question, (address(node), verdict));
        verdict
    }
}

/// No two values start at the same byte.
fn address(node: Node<'_>) -> usize {
    node.raw().as_ptr().addr()
}
