//! The output of `unlock`, `approve` and `lock`.

use crate::api::pause::{Pause, Phase};
use crate::api::unlock::{Coverage, Unlock, approve_command};
use crate::decision::message::MANAGER_NOT_READABLE;
use crate::decision::message::advice::forecast_text;
use crate::decision::{Fate, Outlook};
use crate::gitops::manager_title;
use crate::k8s::admission::Operation;
use crate::k8s::object::ObjectRef;
use crate::text::printable;

pub(super) fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines
        .into_iter()
        .map(|line| printable(&line) + "\n")
        .collect()
}

/// `target` holds the arguments with which `handsoff lock` ends this unlock.
pub(crate) fn created(unlock: &Unlock, target: &str, outlook: Option<&Outlook>) -> String {
    let Some(coverage) = unlock.coverage() else {
        return String::new();
    };
    let mut text = Vec::new();
    match outlook {
        Some(outlook) => text.extend(outlook_lines(outlook)),
        None if matches!(coverage, Coverage::Namespace(_)) => {
            text.push(
                "Managers may still undo your edits. Try one with --dry-run=server: its warning says more.".into(),
            );
        }
        None => text.push(MANAGER_NOT_READABLE.into()),
    }
    text.push(format!("To end it early: handsoff lock {target}"));
    opened(unlock) + &lines(text)
}

pub(crate) fn opened(unlock: &Unlock) -> String {
    let until = unlock.end(jiff::SignedDuration::MAX);
    lines([format!(
        "Unlocked {} for {} until {until:.0} ({}).",
        unlock.target(),
        unlock.user,
        unlock.reference
    )])
}

pub(crate) fn paused(unlock: &Unlock, message: &str, target: &str) -> String {
    let object = match unlock.coverage() {
        Some(Coverage::Object(_)) => target.split(" --user").next().unwrap_or(target).to_owned(),
        _ if unlock.reference.namespace.is_empty() => "-A".into(),
        _ => format!("-n {}", unlock.reference.namespace),
    };
    lines([
        format!("Pause: {message}."),
        format!("After your fix: handsoff backport {object} --repo . --commit, and push"),
        format!("To end it early: handsoff lock {target}"),
    ])
}

pub(crate) fn requested(request: &Unlock) -> String {
    let ObjectRef {
        namespace, name, ..
    } = &request.reference;
    lines([
        format!(
            "Unlocking {} needs a second person ({}). Ask an approver to run:",
            request.target(),
            request.reference
        ),
        format!("  {}", approve_command(namespace, name)),
    ])
}

pub(crate) fn approved(request: &Unlock) -> String {
    let pause = if request.wants_pause() {
        ", with a pause"
    } else {
        ""
    };
    lines([format!(
        "Approved: {} may edit {} for {}{pause}. The reason is: {}",
        request.user,
        request.target(),
        request.spec.duration,
        request.reason
    )])
}

/// Says what the manager will do about an edit, and how to pause it.
fn outlook_lines(outlook: &Outlook) -> Vec<String> {
    let manager = manager_title(&outlook.manager);
    if outlook.forecast.fate == Fate::Waits {
        return vec![format!(
            "{manager} is suspended, so your edits stay until it is resumed."
        )];
    }
    let forecast = forecast_text(&outlook.forecast, Operation::Update);
    let mut lines = vec![
        format!("{manager} still applies Git. If you change a field that Git sets, {forecast}."),
        "To pause it, unlock with --pause. Or by hand:".into(),
    ];
    for step in &outlook.pause {
        lines.push(format!("  {}", step.command()));
    }
    lines
}

pub(crate) fn ended(unlock: &Unlock) -> String {
    let by_hand = if unlock.wants_pause() {
        ""
    } else {
        " If you paused a manager, resume it once Git has the change."
    };
    lines([format!(
        "Locked {} again ({}).{by_hand}",
        unlock.target(),
        unlock.reference
    )])
}

pub(crate) fn withdrawn(request: &Unlock) -> String {
    lines([format!(
        "Withdrew the request for {} ({}).",
        request.target(),
        request.reference
    )])
}

pub(crate) fn still_covering(unlock: &Unlock) -> String {
    let until = unlock.end(jiff::SignedDuration::MAX);
    lines([format!(
        "Still open: {} lets {} edit {} until {until:.0} ({}). --all ends it too.",
        unlock.reference,
        unlock.user,
        unlock.target(),
        unlock.reason
    )])
}

/// What became of a pause when its unlock was ended.
pub(crate) fn pause_outcome(pause: &Pause) -> String {
    let (name, message) = (&pause.reference, &pause.status.message);
    lines([match pause.status.phase {
        Phase::Ended => format!("The pause has ended ({name}): {message}."),
        Phase::Refused => format!("Nothing was paused ({name}): {message}."),
        Phase::Outlasting => {
            format!("The pause stays ({name}): {message}. --force resumes anyway.")
        }
        Phase::Resuming => {
            format!("The pause is ending ({name}): {message}, and a parent has yet to apply them.")
        }
        Phase::Pausing | Phase::Holding | Phase::Checking => format!(
            "The pause stays ({name}): the controller has not answered; see `handsoff status`."
        ),
    }])
}
