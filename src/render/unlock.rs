//! What `unlock` and `lock` say.

use super::message::forecast_text;
use super::{manager_title, printable};
use crate::decision::{Fate, Outlook, PauseStep};
use crate::resource::ObjectRef;
use crate::review::Operation;
use crate::unlock::{Coverage, Unlock};

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| printable(&line) + "\n").collect()
}

pub fn command(object: &ObjectRef, reaches_beyond: bool) -> String {
    let scope = if reaches_beyond { " --cluster" } else { "" };
    format!("handsoff unlock {}{scope} --for 30m --reason \"...\"", object.for_kubectl())
}

pub fn pause_command(step: &PauseStep) -> String {
    match step {
        PauseStep::Unlock(manager) => command(manager, false),
        PauseStep::Run(command) => command.clone(),
    }
}

pub fn created(unlock: &Unlock, target: &ObjectRef, outlook: Option<&Outlook>) -> String {
    let Some(coverage) = unlock.coverage() else { return String::new() };
    let until = unlock.end(jiff::SignedDuration::MAX);
    let mut text = vec![format!("Unlocked {coverage} for {} until {until:.0} ({}).", unlock.user, unlock.reference)];
    match outlook {
        Some(Outlook { manager, forecast, .. }) if forecast.fate == Fate::Waits => {
            text.push(format!("{} is suspended, so your edits stay until it is resumed.", manager_title(manager)));
        }
        Some(Outlook { manager, forecast, pause }) => {
            let forecast = forecast_text(forecast, Operation::Update);
            text.push(format!(
                "{} still applies Git. If you change a field that Git sets, {forecast}.",
                manager_title(manager)
            ));
            text.push("To pause it:".into());
            text.extend(pause.iter().map(|step| format!("  {}", pause_command(step))));
        }
        None => text
            .push("A manager may still undo your edits. The warning on each edit says so, and how to pause it.".into()),
    }
    let members = if matches!(coverage, Coverage::Members(_)) { " --members" } else { "" };
    text.push(format!("To end it early: handsoff lock {}{members}", target.for_kubectl()));
    lines(text)
}

pub fn ended(unlock: &Unlock) -> String {
    let coverage = unlock.coverage().map(ToString::to_string).unwrap_or_default();
    lines([format!(
        "Locked {coverage} again ({}). If you paused a manager, resume it once Git has the change.",
        unlock.reference
    )])
}
