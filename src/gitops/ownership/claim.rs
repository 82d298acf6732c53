//! What an object's own metadata says about its manager.

use serde::Serialize;

use crate::k8s::object::{ObjectRef, OwnerReference};

/// An object, reduced to what ownership needs.
#[derive(Debug, Clone, Default)]
pub struct Subject {
    pub reference: ObjectRef,
    pub uid: String,
    pub claims: Vec<Claim>,
    pub controller: Option<OwnerReference>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Claim {
    pub manager: ObjectRef,
    pub source: &'static str,
    /// The claim was written for another object.
    pub copied: bool,
    #[serde(skip)]
    pub inheritance: Inheritance,
    /// Whether managers of this kind keep a member list.
    #[serde(skip)]
    pub recording: bool,
}

/// When a claim on an object that has a controller may just have been inherited from that controller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Inheritance {
    Never,
    Always,
    /// Only when the manager is missing or does not list the object.
    WhenDisowned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Recorded,
    NotRecording,
    Unresolved,
    Withheld,
    Unreadable,
    Remote,
    Missing,
    Omitted,
    Unchecked,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct CheckedClaim {
    #[serde(flatten)]
    pub claim: Claim,
    pub check: Check,
    pub weak: bool,
}

impl Claim {
    pub fn names(&self, manager: &ObjectRef) -> bool {
        names(&self.manager, manager)
    }

    pub(super) fn checked(&self, check: Check, has_controller: bool) -> CheckedClaim {
        let inherited = match self.inheritance {
            Inheritance::Never => false,
            Inheritance::Always => true,
            Inheritance::WhenDisowned => matches!(check, Check::Omitted | Check::Missing),
        };
        CheckedClaim {
            claim: self.clone(),
            check,
            weak: self.copied || (has_controller && inherited),
        }
    }
}

/// Whether `claimed` refers to `manager`. A claim without a namespace matches a manager in any namespace.
pub(super) fn names(claimed: &ObjectRef, manager: &ObjectRef) -> bool {
    claimed.name == manager.name
        && claimed.kind == manager.kind
        && claimed.group == manager.group
        && (claimed.namespace.is_empty() || claimed.namespace == manager.namespace)
}
