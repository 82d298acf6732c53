//! The policy's terms for unlocks: how long, with which ticket, and whether a second person must agree.

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use super::notation::{Notation, deserialize_as_notation};
use super::{Span, any_or_empty};
use crate::api::unlock;
use crate::k8s::object::glob;

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Unlock {
    /// The longest that an unlock can last. The default is 4h.
    pub max_duration: Span,
    /// A regular expression that the reason must match. What it matches is the ticket.
    pub reason_pattern: Option<ReasonPattern>,
    /// Where an unlock needs a second person's approval.
    #[serde(deserialize_with = "super::not_null")]
    #[schemars(with = "Approval")]
    pub approval: Option<Approval>,
}

impl Default for Unlock {
    fn default() -> Self {
        Self {
            max_duration: Span(SignedDuration::from_hours(4)),
            reason_pattern: None,
            approval: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    /// Globs for the namespace's name. If left out, everywhere. A ClusterUnlock always needs approval.
    #[serde(
        default,
        deserialize_with = "super::names::in_lower_case",
        skip_serializing_if = "Vec::is_empty"
    )]
    #[schemars(length(min = 1))]
    pub namespaces: Vec<String>,
}

#[derive(Debug, Clone, JsonSchema)]
#[schemars(with = "String")]
pub struct ReasonPattern(regex_lite::Regex);

deserialize_as_notation!(ReasonPattern);

impl Notation for ReasonPattern {
    fn read(text: &str) -> Result<Self, String> {
        let pattern = regex_lite::Regex::new(text).map(Self);
        pattern.map_err(|error| format!("it is not a regular expression: {error}"))
    }
}

impl PartialEq for ReasonPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Eq for ReasonPattern {}

/// `handsoff unlock` knows a refusal by these words. The chart's admission policy has the same.
pub(crate) const NEEDS_APPROVAL: &str = "it needs approval by a second person";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Objection {
    #[error("its reason must name a ticket that matches {0} (the policy's unlock.reasonPattern)")]
    NoTicket(String),
    #[error("{NEEDS_APPROVAL}; make an UnlockRequest, as `handsoff unlock` does")]
    NotApproved,
}

impl Unlock {
    pub(crate) fn ticket_in(&self, reason: &str) -> Option<String> {
        let found = self.reason_pattern.as_ref()?.0.find(reason)?;
        (!found.is_empty()).then(|| found.as_str().into())
    }

    /// A cluster-scoped unlock can reach into any namespace.
    pub(crate) fn needs_approval(&self, namespace: &str) -> bool {
        self.approval.as_ref().is_some_and(|approval| {
            namespace.is_empty()
                || any_or_empty(&approval.namespaces, |pattern| glob(pattern, namespace))
        })
    }

    pub(crate) fn check_reason(&self, reason: &str) -> Result<(), Objection> {
        match &self.reason_pattern {
            Some(pattern) if !pattern.0.is_match(reason) => {
                Err(Objection::NoTicket(pattern.0.as_str().into()))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn check(&self, unlock: &unlock::Unlock) -> Result<(), Objection> {
        self.check_reason(&unlock.reason)?;
        if unlock.spec.approved_by.is_none() && self.needs_approval(&unlock.reference.namespace) {
            return Err(Objection::NotApproved);
        }
        Ok(())
    }

    /// This is asked at every use, so it also holds for an unlock whose creation the webhook did not see.
    pub(crate) fn honours(&self, unlock: &unlock::Unlock, now: Timestamp) -> bool {
        unlock.is_open(now, self.max_duration.0) && self.check(unlock).is_ok()
    }

    pub(crate) fn with_ticket(&self, unlock: unlock::Unlock) -> unlock::Unlock {
        unlock::Unlock {
            ticket: self.ticket_in(&unlock.reason),
            ..unlock
        }
    }
}
