//! What a record says about the way back to Git: where the change belongs, and what the manager will do about it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::bounded;
use crate::decision::{Fate, Forecast, SourceLocation};
use crate::gitops::{Healing, Repository, paths};

const MAX_PLACE_BYTES: usize = 512;

/// The fields of a [`super::DecisionRecord`] that have these names.
pub(crate) struct Guidance {
    pub place: Option<String>,
    pub source: Option<SourceFacts>,
    pub forecast: Option<ForecastFacts>,
}

impl Guidance {
    /// `place` is `locations` in words.
    pub(crate) fn new(
        place: Option<&str>,
        locations: &[SourceLocation],
        forecast: Option<&Forecast>,
    ) -> Self {
        Self {
            place: place.map(|place| bounded(place, MAX_PLACE_BYTES)),
            source: SourceLocation::only_repository(locations).map(SourceFacts::of),
            forecast: forecast.map(ForecastFacts::of),
        }
    }
}

/// A place in a repository. Paths start at the repository's root.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SourceFacts {
    /// The URL, without credentials or a query.
    pub repository: String,
    /// The folder in which the change belongs. The root is `.`.
    pub path: String,
    /// The branch, tag, range or commit that the manager follows.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub revision: String,
    /// The file in which the change belongs, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl SourceFacts {
    fn of(repository: &Repository) -> Self {
        let path = paths::join("", &repository.path).unwrap_or_else(|| repository.path.clone());
        let (folder, file) = if repository.is_file {
            (paths::split(&path).0, Some(path.as_str()))
        } else {
            (path.as_str(), None)
        };
        let folder = if folder.is_empty() { "." } else { folder };
        Self {
            repository: bounded(repository.url(), MAX_PLACE_BYTES),
            path: bounded(folder, MAX_PLACE_BYTES),
            revision: bounded(&repository.revision, 128),
            file: file.map(|file| bounded(file, MAX_PLACE_BYTES)),
        }
    }
}

/// What the manager was expected to do if the write went through.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ForecastFacts {
    pub fate: Fate,
    /// Left out if the manager will not act.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<Occasion>,
    /// The time between two reconciles, as the manager gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval: Option<String>,
}

/// When a manager acts on an edit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    SelfHeal,
    AtOnce,
    NextSync,
    NextReconcile,
    /// It was failing, and acts once it recovers.
    Recovery,
    /// It does not correct drift, so the fate is what an upgrade brings. Under Flux, it only may.
    Upgrade,
}

impl ForecastFacts {
    fn of(
        &Forecast {
            fate, ref healing, ..
        }: &Forecast,
    ) -> Self {
        let (when, interval) = match healing {
            _ if matches!(fate, Fate::Unnoticed | Fate::Waits) => (None, ""),
            Healing::SelfHeal => (Some(Occasion::SelfHeal), ""),
            Healing::AtOnce => (Some(Occasion::AtOnce), ""),
            Healing::NextSync => (Some(Occasion::NextSync), ""),
            Healing::Interval(interval) => (Some(Occasion::NextReconcile), interval.as_str()),
            Healing::OnRecovery => (Some(Occasion::Recovery), ""),
            Healing::Upgrade | Healing::HelmUpgrade => (Some(Occasion::Upgrade), ""),
        };
        Self {
            fate,
            when,
            interval: (!interval.is_empty()).then(|| bounded(interval, 32)),
        }
    }
}
