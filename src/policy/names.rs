//! The names of namespaces, users and accounts in a policy.

use serde::Deserializer;

use super::notation::{Notation, is_glob, is_made_of};

const GROUP_PREFIX: &str = "group:";
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";

/// Kubernetes' own groups, which no user is named after.
const BUILT_IN_GROUPS: [&str; 6] = [
    "system:authenticated",
    "system:bootstrappers",
    "system:masters",
    "system:nodes",
    "system:serviceaccounts",
    "system:unauthenticated",
];

pub(super) struct NamespaceGlob;

/// A misspelled one is not corrected, because the chart builds its `matchConditions` from the same text.
pub(super) struct ActorGlob;

pub(super) struct AccountName;

impl Notation for NamespaceGlob {
    fn read(text: &str) -> Result<Self, String> {
        if !is_made_of(text, "-*?") {
            return Err(
                "a namespace is written as its name alone, in letters, digits and `-`, with `*` and `?` as globs, \
                 such as team-*"
                    .into(),
            );
        }
        Ok(Self)
    }
}

impl Notation for ActorGlob {
    fn read(text: &str) -> Result<Self, String> {
        match actor_mistake(text) {
            Some(spelling) => Err(spelling.into()),
            None => Ok(Self),
        }
    }
}

impl Notation for AccountName {
    fn read(text: &str) -> Result<Self, String> {
        if !is_made_of(text, "-.") || text.contains(char::is_uppercase) {
            return Err(
                "the account is written as its name alone, in lower case and with no namespace"
                    .into(),
            );
        }
        Ok(Self)
    }
}

fn actor_mistake(text: &str) -> Option<&'static str> {
    const USER: &str = "a user is written as its name alone, and a group as group:NAME";
    const GROUP: &str = "a group is written group:NAME, in lower case and with no space";
    const ACCOUNT: &str = "a service account is written system:serviceaccount:NAMESPACE:NAME, \
                           and all of a namespace's as group:system:serviceaccounts:NAMESPACE";
    if let Some(group) = text.strip_prefix(GROUP_PREFIX) {
        if group.is_empty() || group.starts_with(' ') {
            return Some(GROUP);
        }
        return group.starts_with(ACCOUNT_PREFIX).then_some(ACCOUNT);
    }
    if let Some(account) = text.strip_prefix(ACCOUNT_PREFIX) {
        return (!may_match_an_account(account)).then_some(ACCOUNT);
    }
    if text.is_empty() || text.starts_with("User:") {
        return Some(USER);
    }
    if BUILT_IN_GROUPS.contains(&text) {
        return Some("that is a group, and a group is written group:NAME");
    }
    let lower = text.to_ascii_lowercase();
    let unprefixed = lower.strip_prefix("system:").unwrap_or(&lower);
    match unprefixed.split_once([':', '/'])?.0 {
        "group" | "groups" => Some(GROUP),
        "sa" | "serviceaccount" | "serviceaccounts" | "service-account" => Some(ACCOUNT),
        _ => None,
    }
}

/// Whether a glob can match some `NAMESPACE:NAME`.
fn may_match_an_account(text: &str) -> bool {
    let parts: Vec<_> = text.split(':').collect();
    let has_both_parts = parts.len() == 2 || (parts.len() == 1 && is_glob(text));
    has_both_parts
        && !parts.contains(&"")
        && is_made_of(text, "-.:*?")
        && !text.contains(char::is_uppercase)
}

/// Whether a user name, put into one of the lists of `actors`, would stand for that user and nobody else.
pub(crate) fn names_one_user(username: &str) -> bool {
    !is_glob(username) && !username.starts_with(GROUP_PREFIX) && actor_mistake(username).is_none()
}

/// No namespace has a capital letter in its name.
pub(super) fn in_lower_case<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let globs: Vec<String> = super::not_empty(from)?;
    Ok(globs.iter().map(|glob| glob.to_ascii_lowercase()).collect())
}
