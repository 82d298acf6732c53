//! Which of an object's edits `revert` and `backport` act on, and how they refuse one.

use serde::Serialize;

use crate::fields::field::Field;
use crate::git::compare::{Drift, EditState, HandEdit};
use crate::gitops;

#[derive(Clone, Serialize)]
pub(crate) struct RefusedEdit {
    pub field: String,
    pub cause: String,
}

/// A suspension protects a fix. Neither undoing it nor making it last is what taking edits out or in is meant to do.
fn is_suspension(drift: &Drift, edit: &HandEdit) -> bool {
    gitops::kind_of(&drift.object)
        .is_some_and(|kind| Field::named(kind.pause_field().path().iter().copied()) == edit.field)
}

/// Without `--field`, the edits that are a person's. With it, those fields, whoever has written them.
pub(super) fn chosen<'d>(drift: &'d Drift, selectors: &[String]) -> Vec<&'d HandEdit> {
    let mut edits: Vec<_> = if selectors.is_empty() {
        drift
            .edits
            .iter()
            .filter(|edit| !is_suspension(drift, edit))
            .collect()
    } else {
        drift
            .edits
            .iter()
            .chain(&drift.others)
            .filter(|edit| selectors.iter().any(|selector| edit.is_picked_by(selector)))
            .collect()
    };
    edits.retain(|edit| edit.state != EditState::InGit);
    edits
}
