//! From a request and the evidence to a verdict. This is the only place that turns ownership into allow or deny.

pub(crate) mod actor;
mod advice;
mod budget;
mod cascade;
mod edit;
mod evaluation;
mod exceptions;
mod forecast;
mod identity;
mod indirect;
mod location;
pub(crate) mod message;
mod reach;
#[cfg(test)]
mod recordings;
mod restoring;
mod resuming;
mod rules;
mod side_effects;
mod triggers;
mod unlocking;
mod unmanaged;
mod what_if;

use serde::{Deserialize, Serialize};

use self::actor::Class;
pub(crate) use self::advice::{Advice, Judgement, Outlook};
pub(crate) use self::cascade::Contents;
pub(crate) use self::edit::{Edit, Objects};
pub(crate) use self::forecast::{Fate, Forecast, StandingEdit, is_dependent_field};
pub(crate) use self::location::SourceLocation;
pub(crate) use self::side_effects::TEMPLATE_GENERATION;
pub(crate) use self::unlocking::{PauseStep, Unlocked, unlock_command};
pub(crate) use self::unmanaged::unmanaged_verdict;
pub(crate) use self::what_if::{WhatIf, invented_update};
use crate::gitops::Settings;
use crate::gitops::cache::{Cache, Lookups};
use crate::gitops::ownership::Answer;
use crate::k8s::object::ObjectRef;
pub(crate) use crate::policy::is_guarded_input;
use crate::policy::{Mode, Policy, Verdict, Verdicts};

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
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    MemberList,
    ContainsManaged,
    LowersMode,
    ForeignSync,
    ForgedClaim,
    ManagerChanged,
    Unknown,
    Helm,
    Operation,
    IgnoredFields,
    NotInGit,
    Inherited,
    Uninventoried,
    Shared,
    Disagree,
    Claimed,
    OptedOut,
    Suspended,
    Managed,
    Exempt,
    Automation,
    Unlocked,
    OtherRevision,
    /// The write only restores what Git declares, or removes what was added by hand.
    Reverted,
    /// handsoff itself failed, and let the request through.
    Error,
    /// No manager has the object, in a namespace where Git should have everything.
    Unmanaged,
    /// A sync of an Application that is paused for an incident.
    PausedSync,
    /// It only sets annotations of a custom resource's own domain, which Git does not declare.
    LikelyOperation,
}

impl Reason {
    pub fn verdict(self, verdicts: &Verdicts) -> Verdict {
        match self {
            Self::MemberList
            | Self::ContainsManaged
            | Self::LowersMode
            | Self::ForeignSync | Self::PausedSync | Self::Managed
            // The rule that names the namespace may lower this.
            | Self::Unmanaged => Verdict::Deny,
            Self::ForgedClaim | Self::OptedOut | Self::Unlocked => Verdict::Warn,
            Self::ManagerChanged
            | Self::IgnoredFields
            | Self::NotInGit
            | Self::Reverted
            | Self::Exempt
            | Self::Error => Verdict::Audit,
            Self::Unknown => verdicts.unknown,
            Self::Helm => verdicts.helm,
            Self::OtherRevision => verdicts.other_revision,
            Self::Operation => verdicts.operation, Self::LikelyOperation => verdicts.likely_operation,
            Self::Inherited => verdicts.inherited,
            Self::Uninventoried => verdicts.uninventoried,
            Self::Shared => verdicts.shared,
            Self::Disagree => verdicts.disagree,
            Self::Claimed => verdicts.claimed,
            Self::Suspended => verdicts.suspended,
            Self::Automation => verdicts.automation,
        }
    }

    /// The reason for an actor of `class`. `exempt` or `automation` replaces this one only if its verdict is lower.
    pub fn lowered_for(self, class: Class, verdicts: &Verdicts) -> Self {
        match class {
            Class::Exempt => self.lowered_to(Self::Exempt, verdicts),
            Class::Automation => self.lowered_to(Self::Automation, verdicts),
            Class::Person | Class::Manager | Class::System => self,
        }
    }

    pub fn lowered_to(self, lower: Self, verdicts: &Verdicts) -> Self {
        if lower.verdict(verdicts) < self.verdict(verdicts) {
            lower
        } else {
            self
        }
    }
}

/// A verdict above `allow`, in a mode other than `off`. Any other request needs no message and no record.
#[derive(Debug, Clone)]
pub struct Decision {
    pub object: ObjectRef,
    pub class: Class,
    pub answer: Answer,
    /// The manager that the decision is about, where there is exactly one.
    pub manager: Option<ObjectRef>,
    /// The row of the verdict table that matched.
    pub situation: Reason,
    /// The situation, or what lowered its verdict.
    pub reason: Reason,
    pub verdict: Verdict,
    pub mode: Mode,
    pub contents: Option<Contents>,
    /// Some of the contents may stay: what would keep them could not be read.
    pub may_keep_contents: bool,
    /// The write affects objects outside its namespace, so only a ClusterUnlock covers it.
    pub reaches_beyond: bool,
    pub unlock: Option<Unlocked>,
    /// The time ran out before all of the request was looked at, so the stricter answer was taken.
    pub over_budget: bool,
}

impl Decision {
    fn is_unlocked_without_a_pause(&self) -> bool {
        self.unlock
            .as_ref()
            .is_some_and(|unlocked| !unlocked.unlock.wants_pause())
    }

    pub fn action(&self) -> Verdict {
        self.mode.cap(self.verdict)
    }
}

/// Everything that a decision depends on, beside the request.
#[derive(Clone, Copy)]
pub(crate) struct Evaluator<'a> {
    pub cache: &'a Cache,
    pub policy: &'a Policy,
    pub settings: &'a Settings,
    pub lookups: &'a dyn Lookups,
    pub now: jiff::Timestamp,
}

#[cfg(test)]
pub(crate) mod tests;
