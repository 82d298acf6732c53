//! Takes out of a patch the changes that the records cannot reproduce, and the later ones that build on them.

use super::PatchError;
use crate::audit::record::{ChangeRecord, Op};
use crate::text::MASK;

/// A patch that lacks more fields than this is refused. Every change is compared with each of them.
const MAX_OMISSIONS: usize = 200;

pub(crate) struct Omission {
    /// The path as it is shown to people.
    pub field: String,
    pub cause: Cause,
    reach: OmittedPart,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Masked,
    Sealed,
    UnclearPath,
    /// It changes what an earlier omission wrote, or counts list positions that the omission moved.
    Dependent,
}

impl Omission {
    /// Why there is no whole patch. It holds for the first omission, which never depends on another.
    pub(crate) fn to_error(&self) -> PatchError {
        let field = self.field.clone();
        match self.cause {
            Cause::Sealed => PatchError::Sealed(field),
            Cause::UnclearPath => PatchError::UnclearPath(field),
            Cause::Masked | Cause::Dependent => PatchError::Masked(field),
        }
    }
}

/// The part of an object that a change writes or moves.
#[derive(PartialEq)]
struct OmittedPart {
    path: Vec<String>,
    /// If set, `path` is a list, and only its items from this position on are reached.
    from_item: Option<usize>,
}

impl OmittedPart {
    fn of(change: &ChangeRecord) -> Self {
        let mut path = change.tokens();
        let moves_items = change.op != Op::Replace && change.is_of_item();
        let position = path.pop_if(|_| moves_items);
        Self {
            path,
            from_item: position.and_then(|position| position.parse().ok()),
        }
    }

    fn holds(&self, other: &Self) -> bool {
        let Some(rest) = other.path.strip_prefix(self.path.as_slice()) else {
            return false;
        };
        let position = rest.first().and_then(|step| step.parse::<usize>().ok());
        (self.from_item.zip(position)).is_none_or(|(first, position)| position >= first)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.holds(other) || other.holds(self)
    }
}

/// Why the record does not hold the change's whole path and new value, if it does not.
fn defect(change: &ChangeRecord) -> Option<Cause> {
    let contains_mask = |new: &serde_json::Value| new.to_string().contains(&format!("\"{MASK}\""));
    let lacks_value =
        change.op != Op::Remove && change.masked && change.new.as_ref().is_none_or(contains_mask);
    if lacks_value && change.sealed.is_some() {
        Some(Cause::Sealed)
    } else if lacks_value || change.path.ends_with('…') {
        Some(Cause::Masked)
    } else {
        change.has_unclear_path().then_some(Cause::UnclearPath)
    }
}

/// Removes from `edits` what a patch must leave out, and lists it. Fails if too little would be left.
pub(super) fn take_from(edits: &mut [Vec<ChangeRecord>]) -> Result<Vec<Omission>, PatchError> {
    let mut omissions: Vec<Omission> = Vec::new();
    for changes in &mut *edits {
        for change in std::mem::take(changes) {
            let reach = OmittedPart::of(&change);
            let is_dependent = omissions.iter().any(|known| known.reach.overlaps(&reach));
            let Some(cause) = defect(&change).or(is_dependent.then_some(Cause::Dependent)) else {
                changes.push(change);
                continue;
            };
            let field = change.field_name();
            let is_known = |known: &Omission| known.field == field && known.reach == reach;
            if !omissions.iter().any(is_known) {
                omissions.push(Omission {
                    field,
                    cause,
                    reach,
                });
            }
            if omissions.len() > MAX_OMISSIONS {
                return Err(omissions[0].to_error());
            }
        }
    }
    match omissions.first() {
        Some(first) if edits.iter().all(Vec::is_empty) => Err(first.to_error()),
        _ => Ok(omissions),
    }
}
