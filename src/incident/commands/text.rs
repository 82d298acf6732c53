//! The output of `unlock`, `approve` and `lock`.

use crate::api::pause::{Frozen, Pause, Phase};
use crate::api::unlock::{Coverage, Unlock, approve_command};
use crate::decision::message::MANAGER_NOT_READABLE;
use crate::decision::message::advice::forecast_text;
use crate::decision::{Fate, Outlook};
use crate::gitops::manager_title;
use crate::incident::verdict::{ChangeState, Finding, Verdict};
use crate::k8s::admission::Operation;
use crate::k8s::object::{ObjectRef, shell_word};
use crate::text::{credentials, printable};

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
    let scope = match &*unlock.reference.namespace {
        "" => String::new(),
        namespace => format!(" -n {namespace}"),
    };
    lines([
        format!("Pause: {message}."),
        format!(
            "After your fix: handsoff backport{scope} --ticket {} --repo . --commit",
            shell_word(&unlock.reason)
        ),
        format!("Once that is merged: handsoff lock {target} --repo ."),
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

/// What the approver is asked to agree to.
pub(crate) fn asked(request: &Unlock, frozen: &Frozen) -> String {
    let pause = if request.wants_pause() {
        ", with a pause"
    } else {
        ""
    };
    let granter = request
        .spec
        .granted_by
        .iter()
        .map(|name| format!("Asked for by: {name}"));
    let freezing = (!frozen.is_empty()).then(|| format!("The pause also freezes {frozen}."));
    let opening = format!(
        "{} asks to edit {} for {}{pause}.",
        request.user,
        request.target(),
        request.spec.duration
    );
    lines(
        [opening, format!("The reason is: {}", request.reason)]
            .into_iter()
            .chain(granter)
            .chain(freezing),
    )
}

pub(crate) fn findings(findings: &[Finding]) -> String {
    let open = findings
        .iter()
        .filter(|finding| finding.state != ChangeState::InGit);
    lines(open.map(|finding| credentials::hide(&finding.message)))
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
        format!(
            "To pause it, unlock with --pause.{}",
            if outlook.pause.is_empty() {
                ""
            } else {
                " Or by hand:"
            }
        ),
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

/// What became of a pause when its unlock was ended. `verdict` is that of a comparison with a checkout.
pub(crate) fn pause_outcome(pause: &Pause, verdict: Option<Verdict>) -> String {
    let (name, message) = (&pause.reference, &pause.status.message);
    lines([match pause.status.phase {
        Phase::Ended => format!("The pause has ended ({name}): {message}."),
        Phase::Refused => format!("Nothing was paused ({name}): {message}."),
        Phase::Outlasting if verdict == Some(Verdict::Asks) => {
            format!("The pause stays ({name}). To accept Git's values, repeat this with --yes.")
        }
        Phase::Outlasting if verdict == Some(Verdict::Holds) => {
            format!("The pause stays ({name}). Once Git has the edits, repeat this.")
        }
        Phase::Outlasting => format!("The pause stays ({name}): {message}."),
        Phase::Resuming => {
            format!(
                "The pause is ending ({name}): {message}. A manager is not resumed yet, or waits for its parent to apply Git."
            )
        }
        Phase::Pausing | Phase::Holding | Phase::Checking => format!(
            "The pause stays ({name}): the controller has not answered; see `handsoff status`."
        ),
    }])
}

pub(crate) fn requested_pause(request: &Unlock) -> String {
    let ObjectRef {
        namespace, name, ..
    } = &request.reference;
    lines([
        format!(
            "The pause was requested ({}). It begins when an approver runs:",
            request.reference
        ),
        format!("  {}", approve_command(namespace, name)),
    ])
}
