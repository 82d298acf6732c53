//! What a survey could not compare. No all-clear is given beside any of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::cluster::ApiError;
use crate::git::compare::{Author, Drift, EditState};
use crate::git::release::Unrendered;
use crate::k8s::object::ObjectRef;
use crate::text::{count, shortened};

/// Without these, a survey says next to nothing.
const WORKLOADS: [&str; 3] = ["deployments.apps", "statefulsets.apps", "daemonsets.apps"];
const MAX_LIST_BYTES: usize = 200;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SurveyCoverage {
    /// The kinds that could not be read, with the cause.
    pub gaps: BTreeMap<String, String>,
    /// How many objects may have an edit that would not show, by the cause.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub uncompared: BTreeMap<String, usize>,
    /// How many fields were added by each writer that is known neither as a person's tool nor as a controller.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unknown_writers: BTreeMap<String, usize>,
    /// How many of Git's fields each controller has changed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub controllers: BTreeMap<String, usize>,
    /// What makes the command fail.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    errors: BTreeSet<String>,
    /// The managers whose manifests are in another repository.
    #[serde(skip)]
    elsewhere: BTreeMap<ObjectRef, String>,
    /// The members that could not be read.
    #[serde(skip)]
    pub unread: BTreeSet<ObjectRef>,
    /// The releases of which Helm's record is not known.
    #[serde(skip)]
    pub without_record: BTreeSet<ObjectRef>,
    #[serde(skip)]
    warnings: BTreeSet<String>,
    #[serde(skip)]
    pub(super) has_rendered_any: bool,
}

fn listed(counts: &BTreeMap<String, usize>) -> String {
    let entries: Vec<_> = counts
        .iter()
        .map(|(name, fields)| format!("{name} ({})", count(*fields, "field")))
        .collect();
    entries.join(", ")
}

impl SurveyCoverage {
    pub(super) fn add_uncompared(&mut self, cause: &str, objects: usize) {
        if objects > 0 {
            *self.uncompared.entry(cause.into()).or_default() += objects;
        }
    }

    pub(super) fn add_drift(&mut self, drift: &Drift) {
        if let Some(cause) = &drift.unseen {
            self.add_uncompared(cause, 1);
        }
        for other in drift
            .others
            .iter()
            .filter(|other| other.state != EditState::InGit)
        {
            let counts = if other.author == Author::Controller {
                &mut self.controllers
            } else {
                &mut self.unknown_writers
            };
            *counts
                .entry(other.tool.clone().unwrap_or_else(|| "an autoscaler".into()))
                .or_default() += 1;
        }
    }

    pub(super) fn add_unrendered(&mut self, manager: &ObjectRef, unrendered: &Unrendered) {
        let message = format!("cannot render {manager}: {}", unrendered.cause());
        match unrendered {
            Unrendered::Elsewhere(_) => drop(self.elsewhere.insert(manager.clone(), message)),
            Unrendered::Failed(_) => self.add_error(message),
        }
    }

    pub(crate) fn is_elsewhere(&self, manager: &ObjectRef) -> bool {
        self.elsewhere.contains_key(manager)
    }

    pub(super) fn add_error(&mut self, error: String) {
        self.errors.insert(error);
    }

    pub(super) fn add_unread(&mut self, title: &str, object: &ObjectRef, error: &ApiError) {
        self.unread.insert(object.clone());
        self.add_error(format!("{title} could not be read: {error}"));
    }

    pub(super) fn add_warning(&mut self, warning: String) {
        self.warnings.insert(warning);
    }

    pub(super) fn add_gaps(&mut self, gaps: BTreeMap<String, String>) {
        let workloads = gaps
            .iter()
            .filter(|(kind, _)| WORKLOADS.contains(&kind.as_str()));
        self.errors
            .extend(workloads.map(|(kind, cause)| format!("{kind} could not be listed: {cause}")));
        self.gaps.extend(gaps);
    }

    /// A checkout that renders none of the managers in question is the wrong one. Of several, some may be elsewhere.
    fn errors(&self) -> impl Iterator<Item = &String> {
        self.errors
            .iter()
            .chain(self.elsewhere.values().filter(|_| !self.has_rendered_any))
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let errors: Vec<_> = self.errors().map(String::as_str).collect();
        anyhow::ensure!(errors.is_empty(), "{}", errors.join("\n"));
        Ok(())
    }

    /// Why a changed or removed field may have gone unseen.
    pub(crate) fn blind_spot(&self) -> Option<&String> {
        self.errors
            .iter()
            .chain(self.elsewhere.values())
            .chain(self.uncompared.keys())
            .next()
    }

    /// Whether every object that could be read was compared in full.
    pub(crate) fn has_compared_all(&self) -> bool {
        self.blind_spot().is_none() && self.unknown_writers.is_empty()
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.has_compared_all() && self.gaps.is_empty()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut lines: Vec<_> = self
            .elsewhere
            .values()
            .filter(|_| self.has_rendered_any)
            .chain(&self.warnings)
            .cloned()
            .collect();
        if !self.gaps.is_empty() {
            let names = self
                .gaps
                .keys()
                .map(String::as_str)
                .collect::<Vec<_>>()
                .join(", ");
            lines.push(format!(
                "{} could not be read: {}",
                count(self.gaps.len(), "kind"),
                shortened(&names, MAX_LIST_BYTES)
            ));
        }
        lines.extend(self.uncompared.iter().map(|(cause, objects)| {
            format!(
                "{} could not be compared in full: {cause}",
                count(*objects, "object")
            )
        }));
        if !self.unknown_writers.is_empty() {
            lines.push(format!("not known to be a person's tool or a controller: {}; name a tool in the policy's actors.tools", listed(&self.unknown_writers)));
        }
        if !self.controllers.is_empty() {
            lines.push(format!(
                "changed by controllers, and not listed: {}",
                listed(&self.controllers)
            ));
        }
        lines
    }

    pub(crate) fn warn(&self) {
        self.warnings()
            .iter()
            .for_each(|line| crate::text::output::warn(line));
    }
}
