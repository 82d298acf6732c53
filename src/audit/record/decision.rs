//! The body of a `decision` record.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::UnlockFacts;
use super::guidance::{ForecastFacts, SourceFacts};
use crate::decision::Reason;
use crate::decision::actor::{Class, Credential};
use crate::gitops::ownership::OwnershipState;
use crate::k8s::admission::{Operation, User};
use crate::k8s::json::transcode;
use crate::k8s::object::ObjectRef;
use crate::policy::{Mode, Verdict};

pub(crate) const MAX_GROUPS: usize = 24;

/// A decision of the webhook. It does not prove that the write was stored.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(
    clippy::struct_excessive_bools,
    reason = "these are independent marks in a published format"
)]
pub struct DecisionRecord {
    pub request: RequestFacts,
    pub actor: Actor,
    pub object: Object,
    pub state: OwnershipState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manager: Option<ObjectRef>,
    /// The ancestor whose evidence gave the state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<ObjectRef>,
    /// The manager's hub could not be reached, and its last known list decided.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
    pub mode: Mode,
    /// What deny mode would do.
    pub verdict: Verdict,
    /// What was done.
    pub action: Verdict,
    pub reason: Reason,
    /// The reason before `exempt`, `automation` or `unlocked` replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub situation: Option<Reason>,
    /// How many guarded objects a delete would take with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contains: Option<usize>,
    /// The unlock that covered the write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unlock: Option<UnlockFacts>,
    /// The sync or rollback that the write asks Argo CD for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<SyncFacts>,
    /// Where in Git the change belongs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
    /// The first place in a repository that `place` names. Left out if it names several that may be meant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceFacts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forecast: Option<ForecastFacts>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<ChangeRecord>,
    /// There were more changes than fit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes_cut: bool,
    /// The time ran out before all of the request was looked at, so the stricter answer was taken.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub over_budget: bool,
    /// The API server had given up on the call, so its `failurePolicy` decided, and the write may have been stored.
    /// The action is then `audit`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
    /// How many repeats of an `automation` decision this record stands for. The first had a record of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RequestFacts {
    pub uid: String,
    pub operation: Operation,
    #[serde(default)]
    pub subresource: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub field_manager: String,
    /// The API version that the paths of the changes belong to.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Actor {
    pub username: String,
    #[serde(default)]
    pub groups: Vec<String>,
    pub class: Class,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credential: Option<Credential>,
}

impl Actor {
    /// Rebuilds those parts of the user that an actor's class depends on.
    pub fn to_user(&self) -> User {
        Credential::user(self.credential, &self.username, &self.groups)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Object {
    #[serde(flatten)]
    pub reference: ObjectRef,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// The version that was stored before the write.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resource_version: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChangeRecord {
    pub op: Op,
    /// A JSON pointer.
    pub path: String,
    /// The path with list items named by their key, where it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// For each list on the path, the item's merge key, or null.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(deserialize_with = "transcode::values")]
    pub keys: Vec<Value>,
    /// The steps of the path, counted from 0, that are numbers but are keys of a map and not positions in a list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numeric_keys: Vec<usize>,
    /// The outermost map or list on the path that was absent or empty before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub creates: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "transcode::optional_value")]
    pub old: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "transcode::optional_value")]
    pub new: Option<Value>,
    /// Values were left out, or have `***` in place of text.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub masked: bool,
    /// The values without their masks, encrypted: `FINGERPRINT:BASE64`, of a nonce and a secretbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sealed: Option<String>,
}

impl ChangeRecord {
    /// The path as every message and command shows it, such as `spec.containers[web].image`.
    pub(crate) fn field_name(&self) -> String {
        if let Some(field) = &self.field {
            return field.clone();
        }
        let tokens = self.tokens();
        let list_steps = self.list_steps(&tokens);
        let steps = tokens.iter().enumerate().map(|(at, token)| {
            if list_steps.contains(&at) || token.is_empty() || token.contains(['.', '[', ']', ' '])
            {
                format!("[{token}]")
            } else if at == 0 {
                token.clone()
            } else {
                format!(".{token}")
            }
        });
        steps.collect()
    }

    /// One of the change's values, with the key of its list item unmasked. The path shows that key anyway.
    pub(crate) fn with_key_shown(&self, mut value: Value) -> Value {
        if let (Value::Object(item), Some(Value::Object(key))) = (&mut value, self.keys.last())
            && self.is_of_item()
        {
            for (name, part) in key {
                item.entry(name)
                    .and_modify(|masked| masked.clone_from(part));
            }
        }
        value
    }

    /// `field` if the record has it, and otherwise the pointer.
    pub fn label(&self) -> &str {
        self.field.as_deref().unwrap_or(&self.path)
    }

    /// The decoded tokens of the path. There are none if the path is not a valid JSON pointer.
    pub fn tokens(&self) -> Vec<String> {
        let Ok(pointer) = json_patch::jsonptr::Pointer::parse(&self.path) else {
            return Vec::new();
        };
        pointer
            .tokens()
            .map(|token| token.decoded().into_owned())
            .collect()
    }

    /// The positions of those of the path's `tokens` that index a list.
    pub(crate) fn list_steps(&self, tokens: &[String]) -> Vec<usize> {
        // A change with values has one of `keys` for each list.
        if self.keys.is_empty() && (self.old.is_some() || self.new.is_some()) {
            return Vec::new();
        }
        (0..tokens.len())
            .filter(|at| is_number(&tokens[*at]) && !self.numeric_keys.contains(at))
            .collect()
    }

    /// Whether the path ends at an item of a list.
    pub(crate) fn is_of_item(&self) -> bool {
        let tokens = self.tokens();
        let last_list = self.list_steps(&tokens).pop();
        last_list.is_some_and(|at| at + 1 == tokens.len())
    }

    /// Whether [`Self::list_steps`] may be wrong. A record from before `numericKeys` says only how many lists there are.
    pub(crate) fn has_unclear_path(&self) -> bool {
        !self.keys.is_empty() && self.list_steps(&self.tokens()).len() != self.keys.len()
    }
}

/// Whether a step of a JSON pointer could be a position in a list.
pub(super) fn is_number(step: &str) -> bool {
    step.parse::<usize>().is_ok()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Op {
    Add,
    Remove,
    Replace,
}

impl DecisionRecord {
    /// The row of the verdict table that matched, before `exempt`, `automation` or `unlocked` replaced it.
    pub fn situation(&self) -> Reason {
        self.situation.unwrap_or(self.reason)
    }

    /// Whether this is an edit that was let through, and that Git does not know of. Operations and the like are none.
    pub(crate) fn goes_round_git(&self) -> bool {
        use Reason::{IgnoredFields, ManagerChanged, NotInGit, Operation, Reverted};
        self.action != Verdict::Deny
            && !matches!(
                self.situation(),
                Operation | IgnoredFields | NotInGit | ManagerChanged | Reverted
            )
    }

    /// How many writes this record stands for.
    pub fn writes(&self) -> u64 {
        self.count.unwrap_or(1).min(u32::MAX.into())
    }
}

/// What an Application's `operation` says. Kubernetes vouches for none of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncFacts {
    /// The user's name in Argo CD.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub initiated_by: String,
    /// One for each source. There are none if the sync leaves the revision to the spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<String>,
    pub according_to: Informant,
}

/// Whose word the facts of a sync are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Informant {
    /// Argo CD's API server made the write, after it had authenticated the user.
    ArgoCd,
    /// The actor made the write directly, and could have named anybody.
    Actor,
}
