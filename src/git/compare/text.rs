//! The hand edits that still stand, for people and as data.

use serde_json::{Value, json};

use super::{Drift, HandEdit, Secrecy, Version};
use crate::audit::record::attribution::by_argos_word;
use crate::decision::Forecast;
use crate::decision::message::advice::forecast_text;
use crate::fields::sensitive::credential::holds_credential;
use crate::gitops::manager_title;
use crate::k8s::admission::Operation;
use crate::k8s::object::{ObjectRef, SECRET};
use crate::text::{MASK, count, printable, shortened, word};

const MAX_VALUE_BYTES: usize = 200;

/// Whether values that may be credentials are shown. Those of a Secret never are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Credentials {
    Masked,
    Shown,
}

impl Credentials {
    fn shown(self, drift: &Drift, edit: &HandEdit, value: &Value) -> Value {
        let is_hidden =
            edit.secrecy != Secrecy::None && (self == Self::Masked || drift.object.is(SECRET));
        if is_hidden {
            MASK.into()
        } else {
            value.clone()
        }
    }
}

/// A value on one line, masked if it may be a credential.
pub(crate) fn brief(
    drift: &Drift,
    edit: &HandEdit,
    value: &Value,
    credentials: Credentials,
) -> String {
    shortened(
        &credentials.shown(drift, edit, value).to_string(),
        MAX_VALUE_BYTES,
    )
}

pub(crate) fn next_step(edit: &HandEdit) -> Option<String> {
    let operation = if edit.field.0.is_empty() {
        Operation::Delete
    } else {
        Operation::Update
    };
    Some(forecast_text(edit.forecast.as_ref()?, operation))
}

pub(crate) fn row(drift: &Drift, edit: &HandEdit, credentials: Credentials) -> Value {
    let shown = |value: Option<&Value>| value.map(|value| credentials.shown(drift, edit, value));
    json!({
        "object": drift.object,
        "manager": drift.manager,
        "field": edit.label,
        "state": edit.state,
        "cause": edit.cause,
        "live": shown(edit.live.as_ref()),
        "git": shown(edit.git().value()),
        "gitKnown": edit.git().cause().is_none(),
        "applied": shown(edit.applied.value()),
        "appliedKnown": edit.applied.cause().is_none(),
        "user": edit.user,
        "argoUser": edit.argo_user,
        "tool": edit.tool,
        "since": edit.since,
        "ticket": edit.ticket,
        "fate": edit.forecast.as_ref().map(Forecast::fate_by_itself),
        "forecast": next_step(edit),
    })
}

/// The field, or else what was done to the whole object.
pub(crate) fn subject(edit: &HandEdit) -> &str {
    match (edit.field.0.is_empty(), &edit.live) {
        (false, _) => &edit.label,
        (true, None) => "deleted",
        (true, Some(_)) => "created anew",
    }
}

/// The field in a sentence.
pub(crate) fn field_of(label: &str, object: &ObjectRef) -> String {
    if label.is_empty() {
        format!("the deletion of {object}")
    } else {
        format!("{label} of {object}")
    }
}

pub(crate) fn text<'a>(
    drift: &Drift,
    edits: impl IntoIterator<Item = &'a HandEdit>,
    credentials: Credentials,
) -> String {
    let mut lines = vec![if drift.manager == drift.object {
        manager_title(&drift.manager)
    } else {
        format!(
            "{}, managed by {}",
            drift.object,
            manager_title(&drift.manager)
        )
    }];
    for edit in edits {
        let is_whole = edit.field.0.is_empty();
        let value = |value: &Value| brief(drift, edit, value, credentials);
        let version = |version: &Version| match version {
            Version::Is(declared) => value(declared),
            Version::Absent => "not set".into(),
            Version::Unknown(_) => "not known".into(),
        };
        let git = match &edit.next {
            Version::Unknown(_) if edit.applied.cause().is_none() => {
                version(&edit.applied) + ", as last applied"
            }
            next => version(next),
        };
        let details = [
            ("because:", edit.cause.clone()),
            (
                "live:",
                (!is_whole).then(|| edit.live.as_ref().map_or("removed".into(), value)),
            ),
            (
                "applied:",
                (!is_whole && edit.applied != *edit.git()).then(|| version(&edit.applied)),
            ),
            ("in Git:", (!is_whole).then_some(git)),
            ("by:", author(edit)),
            ("since:", edit.since.map(|time| format!("{time:.0}"))),
            ("ticket:", edit.ticket.clone()),
            ("next:", next_step(edit)),
        ];
        lines.push(format!("  {}: {}", subject(edit), word(edit.state)));
        lines.extend(
            details
                .into_iter()
                .filter_map(|(name, text)| Some(format!("    {name:<9}{}", text?))),
        );
    }
    if drift.is_cut {
        lines.push("  It has more edits than can be listed.".into());
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// A line for `why`, or nothing if there is no edit.
pub(crate) fn mention(object: &ObjectRef, fields: &[String]) -> String {
    if fields.is_empty() {
        return String::new();
    }
    let (edits, fields) = (
        count(fields.len(), "open hand edit"),
        shortened(&fields.join(", "), MAX_VALUE_BYTES),
    );
    format!(
        "\n{}\n",
        printable(&format!(
            "It has {edits}: {fields}. See `handsoff drift {}`.",
            object.for_kubectl()
        ))
    )
}

/// Who made the edit, as far as that is known.
pub(crate) fn author(edit: &HandEdit) -> Option<String> {
    if let Some(user) = &edit.argo_user {
        return Some(format!("Argo CD's UI or API, last {}", by_argos_word(user)));
    }
    match (&edit.user, &edit.tool) {
        (Some(user), Some(tool)) => Some(format!("{user}, with {tool}")),
        (None, Some(tool)) => Some(format!("somebody with {tool}")),
        (user, None) => user.clone(),
    }
}

/// Whether each line may give a credential. A variable's name and its value stand on lines of their own.
fn lines_with_credentials(text: &str) -> Vec<bool> {
    let (mut name, mut flag, mut is_in_key) = ("", "", false);
    let is_hidden = |line| {
        let content = str::trim_start_matches(line, [' ', '-', '{']);
        name = content
            .strip_prefix("name:")
            .map_or(name, |rest| rest.split(',').next().unwrap_or_default());
        is_in_key ^= line.contains("PRIVATE KEY");
        let assignment = content
            .split_once("value:")
            .map(|(_, value)| format!("{}={value}", name.trim()));
        let argument = std::mem::replace(&mut flag, if line.contains("--") { content } else { "" });
        let arguments = format!("{argument}={content}").replace(',', "=");
        let follows_flag =
            (line.contains("--") || !argument.is_empty()) && holds_credential(&arguments);
        is_in_key
            || follows_flag
            || holds_credential(&assignment.unwrap_or_else(|| content.replace("kind", "")))
    };
    text.lines().map(is_hidden).collect()
}

/// A unified diff, without the text of lines that may give a credential. A file that holds a Secret is shown without the
/// lines around the change.
pub(crate) fn diff(file: &str, old: Option<&str>, new: Option<&str>) -> String {
    let name =
        |side, text: Option<&str>| text.map_or("/dev/null".into(), |_| format!("{side}/{file}"));
    let mut lines = vec![
        format!("--- {}", name("a", old)),
        format!("+++ {}", name("b", new)),
    ];
    let [old, new] = [old, new].map(Option::unwrap_or_default);
    let has_secret = old
        .lines()
        .any(|line| line.contains("kind") && line.contains("Secret"));
    let hidden = [old, new].map(lines_with_credentials);
    let diff = similar::TextDiff::from_lines(old, new);
    for hunk in diff
        .unified_diff()
        .context_radius(if has_secret { 0 } else { 3 })
        .iter_hunks()
    {
        lines.push(hunk.header().to_string());
        for change in hunk.iter_changes() {
            let line = change.value().trim_end_matches(['\r', '\n']);
            let mut places = [change.old_index(), change.new_index()]
                .into_iter()
                .zip(&hidden);
            let is_hidden = places
                .any(|(at, hidden)| at.and_then(|at| hidden.get(at)) == Some(&true))
                || (has_secret && change.new_index().is_none());
            let indent = &line[..line.len() - line.trim_start().len()];
            lines.push(if is_hidden {
                format!("{}{indent}{MASK}", change.tag())
            } else {
                format!("{}{line}", change.tag())
            });
        }
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
