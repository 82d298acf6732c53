//! Who manages an object. This module weighs evidence and never picks a winner that the evidence does not support.
//!
//! A manager's [`MemberList`] says what it holds; an object's [`Claim`]s say whom it belongs to. The [`Index`] finds
//! the lists that name an object, [`Evidence`] checks each claim against them, and [`answer`] walks up the
//! controller chain to the first strong evidence. Nothing here knows what Argo CD's or Flux's JSON looks like.

mod areas;
mod chain;
mod claim;
mod evidence;
mod index;
mod members;

pub(crate) use self::areas::Area;
pub(crate) use self::chain::{Answer, ChainEnd, OwnerState, answer};
pub(crate) use self::claim::{Check, CheckedClaim, Claim, Inheritance, Subject};
pub(crate) use self::evidence::{Access, Evidence, OwnershipState, Viewer};
pub(crate) use self::index::{Gap, GapReason, Index, Lineage, Manager};
pub(crate) use self::members::{ListState, MemberEntry, MemberList, Role, Spelling, Unreadable};

#[cfg(test)]
mod tests;
