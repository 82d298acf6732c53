//! The forecast and the place in Git, in words. Messages, `why` and `unlock` share them.

use crate::decision::{Fate, Forecast, SourceLocation};
use crate::gitops::{self, Healing, Repository};
use crate::k8s::admission::Operation;
use crate::k8s::object::ObjectRef;
use crate::text::shortened;

pub(crate) fn forecast_text(
    Forecast {
        product,
        healing,
        fate,
    }: &Forecast,
    operation: Operation,
) -> String {
    let deed = match (fate, operation) {
        (Fate::Waits, _) => return "it is suspended, so this stays until it is resumed".into(),
        (Fate::Conflict, _) => return "the next helm upgrade will fail on a conflict".into(),
        (Fate::Unnoticed, _) if *healing == Healing::HelmUpgrade => {
            return "helm upgrade will leave this edit, because the chart does not set the field"
                .into();
        }
        (Fate::Unnoticed, _) => {
            return format!(
                "{product} will never notice this edit, because Git does not set the field"
            );
        }
        (Fate::ReplacedAtUpgrade, _) => {
            let deed = if operation == Operation::Delete {
                "recreate"
            } else {
                "replace"
            };
            return format!(
                "{product} never checks it for drift, but the next upgrade will {deed} it"
            );
        }
        (Fate::Recreated, _) => "recreate it",
        (Fate::PartlyUndone, _) => "undo only part of this edit",
        (_, Operation::Create) => "overwrite it",
        (Fate::Undone | Fate::MaybeUndone, _) => "undo this edit",
    };
    let will = if *fate == Fate::MaybeUndone {
        "may"
    } else {
        "will"
    };
    match healing {
        Healing::SelfHeal => format!("self-heal {will} {deed}"),
        Healing::AtOnce => format!("it {will} {deed} at once"),
        Healing::NextSync => format!("the next sync {will} {deed}"),
        Healing::Interval(interval) if !interval.is_empty() => {
            format!("{product} {will} {deed} within {}", shortened(interval, 12))
        }
        Healing::Interval(_) => format!("the next reconcile {will} {deed}"),
        Healing::OnRecovery => format!("it is failing now, and {will} {deed} once it recovers"),
        Healing::HelmUpgrade => format!("the next helm upgrade {will} {deed}"),
        Healing::Upgrade => format!("it does not correct drift, but the next upgrade may {deed}"),
    }
}

pub(crate) fn place_text(locations: &[SourceLocation]) -> Option<String> {
    let mut text = describe(locations.first()?, None);
    for (previous, place) in locations.iter().zip(locations.iter().skip(1)) {
        text += joint(previous, place);
        text += &describe(place, Some(previous));
    }
    Some(text)
}

fn joint(previous: &SourceLocation, next: &SourceLocation) -> &'static str {
    use SourceLocation::{Base, Overrides, Values};
    match (previous, next) {
        (Values(..) | Overrides(..), _) => ", defined in ",
        (_, Overrides(..)) => ", unless it is set in ",
        (_, Base(_)) if !matches!(previous, Base(_)) => ", an overlay of ",
        _ => " or ",
    }
}

fn describe(place: &SourceLocation, previous: Option<&SourceLocation>) -> String {
    match place {
        SourceLocation::Repository(repository) => repository_text(repository),
        SourceLocation::Source(source, path) => with_path(&source.to_string(), path),
        SourceLocation::Values(manager, elsewhere)
        | SourceLocation::Overrides(manager, elsewhere) => values_text(manager, elsewhere),
        SourceLocation::Chart(folder) => {
            let folder = SourceLocation::Repository(folder.clone());
            format!("the chart in {}", briefly(&folder, previous))
        }
        SourceLocation::Base(file) => briefly(file, previous),
    }
}

/// Gives the path alone if `previous` has just named the same repository, because a warning is short.
fn briefly(place: &SourceLocation, previous: Option<&SourceLocation>) -> String {
    use SourceLocation::{Repository, Source};
    let path = match (place, previous) {
        (Repository(this), Some(Repository(named))) if *this == named.under(&this.path) => {
            tidy(&this.path)
        }
        (Source(this, path), Some(Source(named, _))) if this == named => tidy(path),
        _ => None,
    };
    path.map_or_else(|| describe(place, None), str::to_owned)
}

fn repository_text(repository: &Repository) -> String {
    let place = with_path(repository.url(), &repository.path);
    if repository.revision.is_empty() {
        place
    } else {
        format!("{place} ({})", repository.revision)
    }
}

fn values_text(manager: &ObjectRef, elsewhere: &[String]) -> String {
    let part = gitops::kind_of(manager).map_or("values", gitops::ManagerKind::definition);
    if elsewhere.is_empty() {
        format!("the {part} of {manager}")
    } else {
        format!(
            "the {part} of {manager} (also from {})",
            elsewhere.join(", ")
        )
    }
}

fn with_path(head: &str, path: &str) -> String {
    tidy(path).map_or_else(|| head.to_owned(), |path| format!("{head}, {path}"))
}

/// A path as it is shown, or `None` for the root.
fn tidy(path: &str) -> Option<&str> {
    let path = path.trim_start_matches("./").trim_end_matches('/');
    (!matches!(path, "" | ".")).then_some(path)
}
