//! Works out what another policy would have decided, as far as a record holds enough to tell.

mod exceptions;
pub(crate) mod text;

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) use self::exceptions::{own_changes, precedes_exceptions};
use crate::audit::record::{DecisionRecord, MAX_GROUPS};
use crate::decision::actor::{self, Class, Credential};
use crate::decision::{Reason, unmanaged_verdict};
use crate::fields::writers::is_interactive;
use crate::gitops::ownership::OwnershipState;
use crate::k8s::object::service_account;
use crate::k8s::selector::Labels;
use crate::policy::{Placement, Policy, Rule, Verdict};

const MAX_EXAMPLES: usize = 5;

/// Why a record cannot be judged.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Doubt {
    NamespaceLabels,
    OtherObjects,
    SeveralManagers,
    IgnoreRules,
    DeclaredFields,
    Groups,
    Error,
    Credential,
    Operations,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Replay {
    pub records: u64,
    /// Numbers of decisions, keyed by the recorded action and then by the action under the replayed policy.
    pub actions: BTreeMap<Verdict, BTreeMap<Verdict, u64>>,
    pub blocked: BTreeMap<String, Blocked>,
    pub unjudged: BTreeMap<Doubt, Unjudged>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Blocked {
    pub decisions: u64,
    /// How many of those decisions were not denials at the time.
    pub newly: u64,
    pub objects: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Unjudged {
    pub records: u64,
    pub ids: Vec<String>,
}

fn keep_example(examples: &mut Vec<String>, example: String) {
    if examples.len() < MAX_EXAMPLES && !examples.contains(&example) {
        examples.push(example);
    }
}

impl Replay {
    pub(crate) fn add(&mut self, id: &str, record: &DecisionRecord, policy: &Policy) {
        self.records += 1;
        let action = match action(record, policy) {
            Ok(action) => action,
            Err(doubt) => {
                let unjudged = self.unjudged.entry(doubt).or_default();
                unjudged.records += 1;
                keep_example(&mut unjudged.ids, id.into());
                return;
            }
        };
        let replayed = self.actions.entry(record.action).or_default();
        *replayed.entry(action).or_default() += record.writes();
        if action == Verdict::Deny {
            let blocked = self
                .blocked
                .entry(record.actor.username.clone())
                .or_default();
            blocked.decisions += record.writes();
            if record.action != Verdict::Deny {
                blocked.newly += record.writes();
            }
            keep_example(&mut blocked.objects, record.object.reference.to_string());
        }
    }
}

pub(crate) fn action(record: &DecisionRecord, policy: &Policy) -> Result<Verdict, Doubt> {
    if record.reason == Reason::Error {
        return Err(Doubt::Error);
    }
    let may_lack_groups = record.actor.groups.len() >= MAX_GROUPS;
    if may_lack_groups && names_groups(policy) {
        return Err(Doubt::Groups);
    }
    let (class, other_class) = possible_classes(record, policy);
    let action = action_for(class, record, policy)?;
    if other_class != class && action_for(other_class, record, policy)? != action {
        return Err(Doubt::Credential);
    }
    Ok(action)
}

fn is_from_kubectl(record: &DecisionRecord) -> bool {
    is_interactive(&record.request.field_manager)
}

/// The two classes that the actor may have under the policy. They are the same if the record leaves no doubt.
fn possible_classes(record: &DecisionRecord, policy: &Policy) -> (Class, Class) {
    let actor = &record.actor;
    let class_with = |credential| {
        let user = Credential::user(credential, &actor.username, &actor.groups);
        actor::classify(&user, is_from_kubectl(record), policy, |_| false)
    };
    let class = class_with(actor.credential);
    let other_class = match actor.credential {
        // The earliest records leave the credential out for a legacy token too.
        None if service_account(&actor.username).is_some() => class_with(Some(Credential::Legacy)),
        // The object may have shown that a person held the token, and then only a list makes it automation.
        Some(Credential::Legacy)
            if actor.class == Class::Person
                && class == Class::Automation
                && !actor::is_known_automation(&actor.to_user(), policy) =>
        {
            Class::Person
        }
        _ => class,
    };
    (class, other_class)
}

fn action_for(class: Class, record: &DecisionRecord, policy: &Policy) -> Result<Verdict, Doubt> {
    if class.passes() {
        return Ok(Verdict::Allow);
    }
    let mut reason = exceptions::situation(record, policy)?.lowered_for(class, &policy.verdicts);
    if record.unlock.is_some() {
        reason = reason.lowered_to(Reason::Unlocked, &policy.verdicts);
    }
    let mut verdict = reason.verdict(&policy.verdicts);
    if record.situation() == Reason::Unmanaged {
        let of_rule = by_rules(record, policy, Verdict::Allow, |rule| {
            rule.unmanaged.unwrap_or(Verdict::Allow)
        })?;
        let is_spared = class == Class::Automation
            || reason == Reason::Operation
            || reason == Reason::IgnoredFields;
        verdict = if is_spared {
            Verdict::Allow
        } else {
            verdict.min(unmanaged_verdict(
                of_rule,
                record.state,
                record.request.operation,
            ))
        };
    }
    if class == Class::Automation
        && record.request.subresource == "scale"
        && record.actor.credential == Some(Credential::PodBound)
    {
        verdict = verdict.min(Verdict::Audit);
    }
    let action = by_rules(record, policy, policy.mode, |rule| rule.mode)?.cap(verdict);
    // Automation is allowed if it changes only its own fields. That was not checked for a write that was recorded
    // under another class.
    let may_be_own_fields =
        class == Class::Automation && record.actor.class != class && !is_from_kubectl(record);
    if may_be_own_fields && action == Verdict::Deny {
        Err(Doubt::DeclaredFields)
    } else {
        Ok(action)
    }
}

fn names_groups(policy: &Policy) -> bool {
    let actors = &policy.actors;
    [
        &actors.people,
        &actors.managers,
        &actors.automation,
        &actors.exempt,
    ]
    .into_iter()
    .flatten()
    .any(|name| name.starts_with("group:"))
}

/// Whether some manager lists or claims an object in this state.
fn has_any_manager(state: OwnershipState) -> bool {
    match state {
        OwnershipState::Shared
        | OwnershipState::Disagree
        | OwnershipState::Agree
        | OwnershipState::Listed
        | OwnershipState::Claimed => true,
        OwnershipState::Unknown | OwnershipState::None => false,
    }
}

/// Whether one of the policy's mode rules applies to a recorded write.
enum ReplayedRule {
    Yes,
    No,
    Unknown(Doubt),
}

/// Returns a setting of the first rule that applies. A rule that may or may not apply is harmless if the setting is the
/// same either way.
fn by_rules<T: PartialEq + Copy>(
    record: &DecisionRecord,
    policy: &Policy,
    default: T,
    setting_of: fn(&Rule) -> T,
) -> Result<T, Doubt> {
    let object = &record.object.reference;
    let reaches_others = matches!(
        record.situation(),
        Reason::ContainsManaged | Reason::LowersMode
    );
    let is_contested = record.manager.is_none() && has_any_manager(record.state);
    let placement = Placement {
        group: &object.group,
        kind: &object.kind,
        namespace: object.home(),
        labels: &Labels::new(),
        manager: record.manager.as_ref(),
    };
    let mut setting = default;
    let mut uncertain = Vec::new();
    for rule in &policy.rules {
        let rule_match = if reaches_others {
            ReplayedRule::Unknown(Doubt::OtherObjects)
        } else if !rule.matches_names(placement) {
            ReplayedRule::No
        } else if is_contested && !rule.managers.is_empty() {
            ReplayedRule::Unknown(Doubt::SeveralManagers)
        } else if !rule.matches_manager(placement) {
            ReplayedRule::No
        } else if rule.namespace_selector.is_some() {
            ReplayedRule::Unknown(Doubt::NamespaceLabels)
        } else {
            ReplayedRule::Yes
        };
        match rule_match {
            ReplayedRule::Yes => {
                setting = setting_of(rule);
                break;
            }
            ReplayedRule::No => {}
            ReplayedRule::Unknown(doubt) => uncertain.push((setting_of(rule), doubt)),
        }
    }
    match uncertain.iter().find(|(other, _)| *other != setting) {
        Some(&(_, doubt)) => Err(doubt),
        None => Ok(setting),
    }
}

#[cfg(test)]
mod tests;
