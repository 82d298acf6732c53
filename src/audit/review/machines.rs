//! What a record says about whether its actor is a machine. None of it is proof: the client picks its field manager,
//! and an administrator picks the names.

use crate::audit::record::DecisionRecord;
use crate::fields::writers::is_scripting_tool;
use crate::fields::writers::{DASHBOARD_WORDS, HANDSOFF, Writer, has_word};
use crate::gitops;
use crate::k8s::object::service_account;

/// Fewer writes than this may well be a person's.
pub(crate) const MACHINE_WRITES: u64 = 5;

const MACHINE_WORDS: [&str; 22] = [
    "agent",
    "argocd",
    "atlantis",
    "automation",
    "autoscaler",
    "backup",
    "bot",
    "ci",
    "controller",
    "cron",
    "deployer",
    "jenkins",
    "operator",
    "pipeline",
    "pulumi",
    "robot",
    "rotator",
    "runner",
    "scaler",
    "spinnaker",
    "syncer",
    "terraform",
];

/// Words in the names that people sign in with, or share.
const PEOPLES_WORDS: [&str; 9] = [
    "admin",
    "anonymous",
    "breakglass",
    "clusteradmin",
    "clusteruser",
    "kubeadmin",
    "masterclient",
    "oidc",
    "user",
];

/// What a write came from, by its field manager.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Client {
    GitOpsController,
    PeoplesTool,
    OtherProgram,
    /// An update with no field manager, which is what most controllers send, and some dashboards.
    Unnamed,
    /// A scale, a create or a delete with no field manager. kubectl sends those too.
    Anything,
}

impl Client {
    pub(crate) fn of(record: &DecisionRecord) -> Self {
        let request = &record.request;
        let field_manager = request.field_manager.to_ascii_lowercase();
        if field_manager.is_empty() {
            let is_update = !record.changes.is_empty() && request.subresource.is_empty();
            return if is_update {
                Self::Unnamed
            } else {
                Self::Anything
            };
        }
        if gitops::field_managers().contains(&&*field_manager)
            || field_manager == gitops::argo::accounts::APPLICATION_CONTROLLER
        {
            Self::GitOpsController
        } else if (Writer::of(&field_manager) == Writer::Tool && !is_scripting_tool(&field_manager))
            || field_manager == HANDSOFF
        {
            Self::PeoplesTool
        } else {
            Self::OtherProgram
        }
    }
}

/// Whose name a user name sounds like.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bearer {
    Person,
    Machine,
    Either,
}

impl Bearer {
    pub(crate) fn of(username: &str) -> Self {
        let account = service_account(username);
        if gitops::is_argo_api_server(username)
            || username.contains("/AWSReservedSSO_")
            || has_word(username, &DASHBOARD_WORDS)
        {
            return Self::Person;
        }
        // A mail address may follow the name of a role or of an issuer, and its domain says nothing.
        if let Some((before, domain)) = username.rsplit_once('@') {
            let local = before.rsplit(['/', ':', '#']).next().unwrap_or(before);
            return if has_word(local, &MACHINE_WORDS) || domain.ends_with(".gserviceaccount.com") {
                Self::Machine
            } else {
                Self::Person
            };
        }
        let name = account.map_or(username, |(_, name)| name);
        if has_word(name, &MACHINE_WORDS) {
            Self::Machine
        } else if has_word(name, &PEOPLES_WORDS) {
            Self::Person
        } else if account.is_some() {
            Self::Machine
        } else {
            Self::Either
        }
    }
}
