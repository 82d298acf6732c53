//! The record that names the person behind a write through Argo CD's UI or API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::decision::{DecisionRecord, Informant};
use crate::gitops;
use crate::k8s::object::ObjectRef;
use crate::policy::Verdict;

/// Argo CD's word on who was behind an earlier decision. It comes from an Event, which others could have forged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attribution {
    /// The id of the decision's record.
    pub decision: String,
    pub object: ObjectRef,
    /// The name under which the person has signed in to Argo CD.
    pub user: String,
    pub according_to: Informant,
}

/// Such a name as it is shown.
pub(crate) fn by_argos_word(user: &str) -> String {
    format!("{user}, says Argo CD")
}

impl DecisionRecord {
    /// Argo CD notes no write that was denied, and a sync names its person itself.
    pub(crate) fn may_be_attributed(&self) -> bool {
        gitops::is_argo_api_server(&self.actor.username)
            && self.action != Verdict::Deny
            && self.sync.is_none()
    }
}
