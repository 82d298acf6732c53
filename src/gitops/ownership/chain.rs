//! Follows controller owner references upwards to find out who manages an object.

use serde::Serialize;

use super::claim::Subject;
use super::evidence::{Access, Evidence, OwnershipState, Viewer};
use super::index::Index;
use crate::k8s::object::{ObjectRef, OwnerReference};

/// The most objects in a chain, including the subject.
const MAX_OBJECTS: usize = 16;

/// Who manages an object. `docs/decisions.md` describes the fields, which `handsoff why` prints.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub subject: ObjectRef,
    pub state: OwnershipState,
    pub lead: Option<ObjectRef>,
    pub direct: Evidence,
    pub via: Option<Evidence>,
    pub between: Vec<Evidence>,
    pub chain_end: Option<ChainEnd>,
    pub stop: Option<Stop>,
    pub narrowed: bool,
    /// Every ancestor that the walk reached, nearest first.
    #[serde(skip)]
    pub ancestors: Vec<ObjectRef>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChainEnd {
    Cycle,
    Truncated,
    Unfollowed,
}

/// An owner reference that could not be followed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Stop {
    /// The object that holds the reference.
    pub at: ObjectRef,
    pub reference: OwnerReference,
    pub owner: OwnerState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OwnerState {
    Gone,
    Replaced,
    Excluded,
    Unresolvable,
    Withheld,
    Unknown,
}

/// Works out who manages `subject`.
///
/// `find_owner` receives a child and its controller reference. It is called only until strong evidence is found.
pub(crate) fn answer<P>(
    index: &Index<P>,
    subject: &Subject,
    viewer: Viewer<'_>,
    find_owner: impl Fn(&ObjectRef, &OwnerReference) -> Result<Subject, OwnerState>,
) -> Answer {
    let mut answer = Answer {
        subject: subject.reference.clone(),
        state: OwnershipState::Unknown,
        lead: None,
        direct: Evidence::gather(index, subject, viewer),
        via: None,
        between: Vec::new(),
        chain_end: None,
        stop: None,
        narrowed: matches!(viewer, Viewer::Restricted(_)),
        ancestors: Vec::new(),
    };
    if !answer.direct.is_strong() {
        answer.walk_owners(index, subject.controller.clone(), viewer, find_owner);
    }
    answer.fall_back_to_weak_claims();
    if let Some((state, lead)) = answer.deciding().weigh() {
        answer.lead = lead.cloned();
        answer.state = state;
    } else if answer.saw_everything() {
        answer.state = OwnershipState::None;
    }
    answer
}

impl Answer {
    /// The evidence that gave the state.
    pub fn deciding(&self) -> &Evidence {
        self.via.as_ref().unwrap_or(&self.direct)
    }

    /// Gathers evidence about one owner after another, until some is strong or the chain ends.
    fn walk_owners<P>(
        &mut self,
        index: &Index<P>,
        mut controller: Option<OwnerReference>,
        viewer: Viewer<'_>,
        find_owner: impl Fn(&ObjectRef, &OwnerReference) -> Result<Subject, OwnerState>,
    ) {
        while let Some(reference) = controller {
            let owner = match self.next_owner(reference, viewer, &find_owner) {
                Ok(owner) => owner,
                Err(end) => {
                    self.chain_end = Some(end);
                    return;
                }
            };
            let evidence = Evidence::gather(index, &owner, viewer);
            self.ancestors.push(owner.reference);
            if evidence.is_strong() {
                self.via = Some(evidence);
                return;
            }
            let adds_doubt = self.direct.is_complete() && !evidence.is_complete();
            if !evidence.claims.is_empty() || adds_doubt {
                self.between.push(evidence);
            }
            controller = owner.controller;
        }
    }

    /// Reads the owner of the last object in the chain. If the reference cannot be followed, `stop` is set to say why.
    fn next_owner(
        &mut self,
        reference: OwnerReference,
        viewer: Viewer<'_>,
        find_owner: impl Fn(&ObjectRef, &OwnerReference) -> Result<Subject, OwnerState>,
    ) -> Result<Subject, ChainEnd> {
        let child = self.ancestors.last().unwrap_or(&self.subject);
        let found = follow(child, &reference, viewer, find_owner);
        if let Ok(owner) = &found
            && (owner.reference == self.subject || self.ancestors.contains(&owner.reference))
        {
            return Err(ChainEnd::Cycle);
        }
        if self.ancestors.len() + 1 == MAX_OBJECTS {
            return Err(ChainEnd::Truncated);
        }
        match found {
            Ok(owner) => Ok(owner),
            Err(owner) => {
                self.stop = Some(Stop {
                    at: child.clone(),
                    reference,
                    owner,
                });
                Err(ChainEnd::Unfollowed)
            }
        }
    }

    /// Without strong evidence, the nearest claim that is not copied decides: the subject's own, or else an owner's.
    fn fall_back_to_weak_claims(&mut self) {
        if self.via.is_none()
            && !self.direct.has_own_claim()
            && let Some(nearest) = self.between.iter().position(Evidence::has_own_claim)
        {
            self.via = Some(self.between.remove(nearest));
        }
    }

    /// Whether every list and every owner could be read, so that finding no manager means that there is none.
    fn saw_everything(&self) -> bool {
        let has_no_further_owner = match &self.stop {
            Some(stop) => matches!(
                stop.owner,
                OwnerState::Gone | OwnerState::Replaced | OwnerState::Excluded
            ),
            None => self.chain_end.is_none(),
        };
        // If the subject's evidence is complete, `between` holds every owner whose evidence is not.
        has_no_further_owner
            && self.direct.is_complete()
            && self.between.iter().all(Evidence::is_complete)
    }
}

fn follow(
    child: &ObjectRef,
    reference: &OwnerReference,
    viewer: Viewer<'_>,
    find_owner: impl Fn(&ObjectRef, &OwnerReference) -> Result<Subject, OwnerState>,
) -> Result<Subject, OwnerState> {
    if reference.kind == "Event" && matches!(reference.group(), "" | "events.k8s.io") {
        return Err(OwnerState::Excluded);
    }
    if reference.kind.is_empty()
        || reference.name.is_empty()
        || reference.api_version.matches('/').count() > 1
    {
        return Err(OwnerState::Unresolvable);
    }
    let owner = find_owner(child, reference)?;
    // A dump may have had its UIDs stripped. In that case there is no sign that the owner was replaced.
    let replaced = !owner.uid.is_empty() && !reference.uid.is_empty() && owner.uid != reference.uid;
    match viewer.access(&owner.reference) {
        Access::Denied => Err(OwnerState::Withheld),
        Access::Undecided => Err(OwnerState::Unknown),
        Access::Allowed if replaced => Err(OwnerState::Replaced),
        Access::Allowed => Ok(owner),
    }
}
