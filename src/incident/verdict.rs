//! The one rule that ends a pause: what resuming would do to each change of the incident.

use serde::Serialize;
use serde_json::Value;

use super::changes::Origin;
use crate::api::pause::Outcome;
use crate::git::compare::text::{Credentials, brief, field_of};
use crate::git::compare::{Author, Drift, EditState, HandEdit, Version, creation};
use crate::k8s::manifest::reference;
use crate::k8s::object::ObjectRef;
use crate::text::credentials;

/// The order is that of how little each allows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ChangeState {
    InGit,
    /// Resuming leaves it, and it is not known whether Git has it.
    Unchecked,
    /// Resuming leaves it, but Git lacks it.
    NotInGit,
    /// Resuming would undo it, and it may be older than the incident.
    MaybeOlder,
    /// Git has gained another value for the field.
    Superseded,
    Unknown,
    WouldBeUndone,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Finding {
    pub object: ObjectRef,
    /// Empty for the object as a whole.
    pub field: String,
    pub state: ChangeState,
    /// As JSON, masked where it may be a credential.
    pub live: Option<String>,
    pub git: Option<String>,
    pub message: String,
}

impl Finding {
    fn of_object(object: &ObjectRef, state: ChangeState, message: String) -> Self {
        Self {
            object: object.clone(),
            field: String::new(),
            state,
            live: None,
            git: None,
            message,
        }
    }

    pub(crate) fn unknown(object: &ObjectRef, cause: &str) -> Self {
        Self::of_object(
            object,
            ChangeState::Unknown,
            format!(
                "it is not known what resuming would do to {object}: {}",
                credentials::hide(cause)
            ),
        )
    }

    /// `versions` are what each manager of its namespace would apply.
    pub(crate) fn of_creation(live: &Value, versions: &[Version]) -> Self {
        let object = reference(live);
        let (state, remark) = match (
            versions.iter().find_map(Version::value),
            versions.iter().find_map(Version::cause),
        ) {
            (Some(rendered), _) if creation::is_yielded_by(rendered, live) => {
                (ChangeState::InGit, "Git has it")
            }
            (Some(_), _) => (ChangeState::Superseded, "Git has it with other content"),
            (None, Some(_)) => (ChangeState::Unchecked, "it is not known whether Git has it"),
            (None, None) => (ChangeState::NotInGit, "Git lacks it"),
        };
        Self::of_object(
            &object,
            state,
            format!("{object} was created by hand, and {remark}"),
        )
    }

    /// Returns `None` for a difference that is not the incident's, or that is a controller's.
    pub(crate) fn of_edit(drift: &Drift, edit: &HandEdit, origin: Origin) -> Option<Self> {
        let is_whole = edit.field.0.is_empty();
        let next = if is_whole { &drift.next } else { &edit.next };
        let has_git_changed = !is_whole && edit.applied.cause().is_none() && edit.applied != *next;
        let cause = next.cause().or(edit.cause.as_deref().filter(|_| is_whole));
        let state = match origin {
            _ if edit.author == Author::Controller => return None,
            Origin::Apart => return None,
            Origin::Untimed if edit.state == EditState::InGit || edit.outlives_an_apply => {
                return None;
            }
            Origin::During if edit.author == Author::UnknownWriter && edit.outlives_an_apply => {
                return None;
            }
            _ if edit.state == EditState::InGit => ChangeState::InGit,
            _ if cause.is_some() => ChangeState::Unknown,
            _ if edit.outlives_an_apply => ChangeState::NotInGit,
            _ if has_git_changed => ChangeState::Superseded,
            Origin::Untimed => ChangeState::MaybeOlder,
            Origin::Noted | Origin::During => ChangeState::WouldBeUndone,
        };
        let shown = |value: Option<&Value>| {
            Some(brief(
                drift,
                edit,
                value.filter(|_| !is_whole)?,
                Credentials::Masked,
            ))
        };
        let (live, git) = (shown(edit.live.as_ref()), shown(edit.git().value()));
        let field = if is_whole && edit.live.is_some() {
            drift.object.to_string()
        } else {
            field_of(&edit.label, &drift.object)
        };
        let values = match (
            live.as_deref().unwrap_or("removed"),
            git.as_deref().unwrap_or("no value"),
        ) {
            _ if is_whole => "Git still has the object".into(),
            (live, _) if edit.git().cause().is_some() => format!("it is {live}"),
            (live, git) if cause.is_some() => format!("it is {live}, and Git had {git}"),
            (live, git) => format!("it is {live}, and Git has {git}"),
        };
        let message = match state {
            ChangeState::InGit => format!("Git has {field}"),
            ChangeState::Unchecked | ChangeState::NotInGit => {
                format!("resuming leaves {field}, but Git lacks it: {values}")
            }
            ChangeState::MaybeOlder => format!(
                "resuming would undo {field}, which may be older than this incident: {values}"
            ),
            ChangeState::Superseded => {
                format!("Git has gained another value for {field}: {values}")
            }
            ChangeState::Unknown => format!(
                "resuming may undo {field}: {values} ({})",
                cause.unwrap_or_default()
            ),
            ChangeState::WouldBeUndone => format!("resuming would undo {field}: {values}"),
        };
        Some(Self {
            object: drift.object.clone(),
            field: edit.label.clone(),
            state,
            live,
            git,
            message,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Ends(Outcome),
    /// It ends as superseded if the person accepts Git's values.
    Asks,
    Holds,
}

pub(crate) fn verdict_on(findings: &[Finding]) -> Verdict {
    match findings.iter().map(|finding| finding.state).max() {
        None => Verdict::Ends(Outcome::Reverted),
        Some(ChangeState::InGit) => Verdict::Ends(Outcome::InGit),
        Some(ChangeState::Unchecked) => Verdict::Ends(Outcome::Unknown),
        Some(ChangeState::NotInGit) => Verdict::Ends(Outcome::Open),
        Some(ChangeState::MaybeOlder | ChangeState::Superseded) => Verdict::Asks,
        Some(ChangeState::Unknown | ChangeState::WouldBeUndone) => Verdict::Holds,
    }
}
