//! The lists and claims about one object, and the state that they add up to.

use serde::{Deserialize, Serialize};

use super::claim::{Check, CheckedClaim, Claim, Subject};
use super::index::{Gap, Index, Manager, is_doubtful};
use super::members::ListState;
use crate::k8s::object::ObjectRef;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Allowed,
    Denied,
    Undecided,
}

/// Whom an answer is for.
#[derive(Clone, Copy)]
pub enum Viewer<'a> {
    Unrestricted,
    /// The function says whether the caller may read an object.
    Restricted(&'a dyn Fn(&ObjectRef) -> Access),
}

impl Viewer<'_> {
    pub fn access(self, object: &ObjectRef) -> Access {
        match self {
            Self::Unrestricted => Access::Allowed,
            Self::Restricted(check) => check(object),
        }
    }

    pub fn may_read(self, object: &ObjectRef) -> bool {
        self.access(object) == Access::Allowed
    }
}

#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "State")]
pub enum OwnershipState {
    Shared,
    Disagree,
    Agree,
    Listed,
    Claimed,
    Unknown,
    None,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Evidence {
    pub object: ObjectRef,
    /// The managers that deploy to this cluster and list the object.
    pub recorders: Vec<ObjectRef>,
    pub claims: Vec<CheckedClaim>,
    /// How many local lists might hold the object, but cannot be relied on to say so.
    pub unreadable: usize,
    /// How many managers that deploy to another cluster list an object like this one.
    pub remote: usize,
    pub gaps: Vec<Gap>,
    /// Whether a check of the viewer's access to a manager got no answer.
    pub undecided: bool,
}

impl Evidence {
    pub fn gather<P>(index: &Index<P>, subject: &Subject, viewer: Viewer<'_>) -> Self {
        let mut evidence = Self {
            object: subject.reference.clone(),
            recorders: Vec::new(),
            claims: Vec::new(),
            unreadable: index.doubtful(),
            remote: 0,
            gaps: index.gaps().cloned().collect(),
            undecided: false,
        };
        // The managers that list an object of this kind and name, but do not say in which namespace.
        let mut unplaced = Vec::new();
        for hit in index.hits(&subject.reference) {
            let Manager {
                reference, list, ..
            } = hit.manager;
            if !list.is_local() {
                if hit.role.is_some() {
                    evidence.remote += 1;
                }
            } else if hit.role.is_none() {
                // Doubtful lists have been counted already.
                if !is_doubtful(list) {
                    evidence.unreadable += 1;
                }
                unplaced.push(reference);
            } else {
                // A partial list leaves no doubt about an object that it does name.
                if is_doubtful(list) {
                    evidence.unreadable -= 1;
                }
                match viewer.access(reference) {
                    Access::Allowed => evidence.recorders.push(reference.clone()),
                    Access::Denied => {}
                    Access::Undecided => evidence.undecided = true,
                }
            }
        }
        for claim in &subject.claims {
            let check = evidence.check(claim, index, viewer, &unplaced);
            evidence
                .claims
                .push(claim.checked(check, subject.controller.is_some()));
        }
        evidence
    }

    fn check<P>(
        &mut self,
        claim: &Claim,
        index: &Index<P>,
        viewer: Viewer<'_>,
        unplaced: &[&ObjectRef],
    ) -> Check {
        if self.recorders.iter().any(|recorder| claim.names(recorder)) {
            return Check::Recorded;
        }
        if !claim.recording {
            return Check::NotRecording;
        }
        if claim.manager.namespace.is_empty() {
            return Check::Unresolved;
        }
        match viewer.access(&claim.manager) {
            Access::Allowed => {}
            Access::Denied => return Check::Withheld,
            Access::Undecided => {
                self.undecided = true;
                return Check::Unchecked;
            }
        }
        match index
            .claimed(&claim.manager)
            .map(|manager| manager.list.state)
        {
            Some(ListState::Unreadable(_) | ListState::Partial) => Check::Unreadable,
            Some(ListState::Remote) => Check::Remote,
            Some(ListState::Recorded) if unplaced.iter().any(|manager| claim.names(manager)) => {
                Check::Unreadable
            }
            _ if !index.covers(&claim.manager) => Check::Unchecked,
            Some(ListState::Recorded) => Check::Omitted,
            None => Check::Missing,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.unreadable == 0 && self.remote == 0 && self.gaps.is_empty() && !self.undecided
    }

    /// Whether a recorder is on a hub that cannot be read now, so that only its last known list is available.
    pub fn is_stale(&self) -> bool {
        let is_cut_off = |recorder: &ObjectRef| {
            self.gaps
                .iter()
                .any(|gap| gap.hub == recorder.hub && gap.covers(recorder))
        };
        self.recorders
            .iter()
            .any(|recorder| !recorder.hub.is_empty() && is_cut_off(recorder))
    }

    pub fn is_strong(&self) -> bool {
        !self.recorders.is_empty() || self.claims.iter().any(|claim| !claim.weak)
    }

    pub fn has_own_claim(&self) -> bool {
        self.claims.iter().any(|checked| !checked.claim.copied)
    }

    /// The claims that decide the state. Copied claims never count. Helm's annotations count only if no Argo CD or Flux
    /// manager lists or claims the object, because both of them leave those annotations behind.
    pub fn counting_claims(&self) -> impl Iterator<Item = &Claim> + Clone {
        let own = self
            .claims
            .iter()
            .map(|checked| &checked.claim)
            .filter(|claim| !claim.copied);
        let outranked = !self.recorders.is_empty() || own.clone().any(|claim| claim.recording);
        own.filter(move |claim| claim.recording || !outranked)
    }

    /// The state and its lead, or `None` if there is neither a recorder nor a claim that counts.
    pub(super) fn weigh(&self) -> Option<(OwnershipState, Option<&ObjectRef>)> {
        let first_claim = self.counting_claims().next();
        let all_claims_name = |manager| self.counting_claims().all(|claim| claim.names(manager));
        Some(match (self.recorders.as_slice(), first_claim) {
            ([], None) => return None,
            ([], Some(first)) => {
                // A claim with a namespace identifies the manager better than one without.
                let best = self
                    .counting_claims()
                    .find(|claim| !claim.manager.namespace.is_empty())
                    .unwrap_or(first);
                let lead = all_claims_name(&best.manager).then_some(&best.manager);
                (OwnershipState::Claimed, lead)
            }
            ([recorder], None) => (OwnershipState::Listed, Some(recorder)),
            ([recorder], Some(_)) if all_claims_name(recorder) => {
                (OwnershipState::Agree, Some(recorder))
            }
            ([_], Some(_)) => (OwnershipState::Disagree, None),
            _ => (OwnershipState::Shared, self.only_claimed_recorder()),
        })
    }

    /// The recorder that the claims name, if they name exactly one.
    fn only_claimed_recorder(&self) -> Option<&ObjectRef> {
        let claims = self.counting_claims();
        let mut claimed = self
            .recorders
            .iter()
            .filter(|recorder| claims.clone().any(|claim| claim.names(recorder)));
        match (claimed.next(), claimed.next()) {
            (Some(only), None) => Some(only),
            _ => None,
        }
    }
}
