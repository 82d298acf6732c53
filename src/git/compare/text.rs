//! The hand edits that still stand, for people and as data.

use serde_json::{Value, json};

use super::{Drift, HandEdit, InGit};
use crate::decision::message::advice::forecast_text;
use crate::gitops::manager_title;
use crate::k8s::admission::Operation;
use crate::k8s::object::ObjectRef;
use crate::text::{count, printable, shortened, word};

const MAX_VALUE_BYTES: usize = 200;

fn next_step(edit: &HandEdit) -> Option<String> {
    Some(forecast_text(edit.forecast.as_ref()?, Operation::Update))
}

pub(crate) fn row(drift: &Drift, edit: &HandEdit) -> Value {
    let git = match &edit.git {
        InGit::Value(value) => Some(drift.shown(value)),
        InGit::NotSet | InGit::Unknown => None,
    };
    json!({
        "object": drift.object,
        "manager": drift.manager,
        "field": edit.label,
        "state": edit.state,
        "cause": edit.cause,
        "live": edit.live.as_ref().map(|value| drift.shown(value)),
        "git": git,
        "gitKnown": edit.git != InGit::Unknown,
        "user": edit.user,
        "tool": edit.tool,
        "since": edit.since,
        "ticket": edit.ticket,
        "fate": edit.forecast.as_ref().map(|forecast| forecast.fate),
        "forecast": next_step(edit),
    })
}

pub(crate) fn text<'a>(drift: &Drift, edits: impl IntoIterator<Item = &'a HandEdit>) -> String {
    let mut lines = vec![format!(
        "{}, managed by {}",
        drift.object,
        manager_title(&drift.manager)
    )];
    for edit in edits {
        let value = |value: &Value| shortened(&drift.shown(value).to_string(), MAX_VALUE_BYTES);
        let git = match &edit.git {
            InGit::Value(declared) => value(declared),
            InGit::NotSet => "not set".into(),
            InGit::Unknown => "not known without --repo".into(),
        };
        let details = [
            ("because:", edit.cause.map(str::to_owned)),
            (
                "live:",
                Some(edit.live.as_ref().map_or("removed".into(), value)),
            ),
            ("in Git:", Some(git)),
            ("by:", author(edit)),
            ("since:", edit.since.map(|time| format!("{time:.0}"))),
            ("ticket:", edit.ticket.clone()),
            ("next:", next_step(edit)),
        ];
        lines.push(format!("  {}: {}", edit.label, word(edit.state)));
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

fn author(edit: &HandEdit) -> Option<String> {
    match (&edit.user, &edit.tool) {
        (Some(user), Some(tool)) => Some(format!("{user}, with {tool}")),
        (None, Some(tool)) => Some(format!("somebody with {tool}")),
        (user, None) => user.clone(),
    }
}

/// A unified diff. A file that holds a Secret is shown without the lines around the change.
pub(crate) fn diff(file: &str, old: &str, new: &str) -> String {
    let context = if old.contains("Secret") { 0 } else { 3 };
    let diff = similar::TextDiff::from_lines(old, new);
    let text = diff
        .unified_diff()
        .context_radius(context)
        .header(&format!("a/{file}"), &format!("b/{file}"))
        .to_string();
    text.lines().map(|line| printable(line) + "\n").collect()
}
