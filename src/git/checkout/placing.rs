//! Finds the change that yields a field: it renders one proposal after another, and keeps the first that is proven.

use std::collections::BTreeSet;

use serde_json::Value;

use super::release::Release;
use crate::git::place::chart::Setting;
use crate::git::place::document::{Piece, pieces};
use crate::git::place::proof::{Order, Rendering, Wanted};
use crate::git::place::{self, Files, Goal, Proposal, manifests, tracing};
use crate::gitops::source_settings::{Build, Helm, Values};
use crate::k8s::object::SECRET;

/// How many of the other fields that a change would alter are named.
const MAX_NAMED: usize = 3;

pub(crate) struct Unplaced {
    pub field: String,
    pub cause: String,
}

/// Whose file a proposal changes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Manager,
    Definer,
}

/// The search for one field.
struct Search<'s, 'a> {
    release: &'s Release<'a>,
    target: &'s Wanted<'s>,
    all: &'s [Wanted<'s>],
    /// The other fields that the closest miss would have changed.
    closest: Option<BTreeSet<String>>,
    /// The chart's values that yield the field, if it was only their place that was lacking.
    setting: Option<String>,
}

struct Proven {
    proposal: Proposal,
    defined: Option<Rendering>,
    builds: Vec<Build>,
    rendering: Rendering,
}

impl Release<'_> {
    /// Returns the fields that could not be placed. The changes for the others are kept in the workspace.
    pub(crate) fn place(&mut self, all: &[Wanted<'_>]) -> anyhow::Result<Vec<Unplaced>> {
        let mut unplaced = Vec::new();
        for target in all {
            if self.rendering.has(target) {
                continue;
            }
            let mut search = Search {
                release: self,
                target,
                all,
                closest: None,
                setting: None,
            };
            match search.run() {
                Ok(proven) => {
                    self.checkout.workspace.keep(proven.proposal)?;
                    if let (Some(definer), Some(defined)) = (&mut self.definer, proven.defined) {
                        definer.rendering = defined;
                    }
                    (self.builds, self.rendering) = (proven.builds, proven.rendering);
                }
                Err(cause) => unplaced.push(Unplaced {
                    field: format!("{} of {}", target.label, target.object),
                    cause,
                }),
            }
        }
        Ok(unplaced)
    }

    fn overlay_of(&self, builds: &[Build]) -> Option<String> {
        builds.iter().find_map(|build| match build {
            Build::Kustomize(kustomize) => self.renderer.kustomization_in(&kustomize.folder),
            _ => None,
        })
    }

    fn definers_files(&self) -> Files {
        let files = self
            .definer
            .as_ref()
            .map(|definer| self.own_files(definer.manager.as_ref(), &definer.builds));
        files.unwrap_or_default()
    }
}

impl Search<'_, '_> {
    fn run(&mut self) -> Result<Proven, String> {
        let Self {
            release, target, ..
        } = *self;
        if target.object.is(SECRET) {
            return Err("backport never writes to a Secret".into());
        }
        let rendered = release
            .rendering
            .get(target.object)
            .ok_or_else(|| format!("the checkout does not render it for {}", release.manager))?;
        let goal = Goal {
            object: target.object,
            fields: std::slice::from_ref(target.field),
            wanted: target.live,
            rendered,
        };
        let (own, definers) = (
            release.own_files(Some(&release.manager), &release.builds),
            release.definers_files(),
        );
        let charts: Vec<_> = release
            .builds
            .iter()
            .enumerate()
            .filter_map(|(at, build)| match build {
                Build::Helm(helm) => Some((at, helm)),
                _ => None,
            })
            .collect();
        let order = if charts.is_empty() {
            Order::AsLive
        } else {
            Order::Any
        };
        let overlay = release.overlay_of(&release.builds);

        // A value that the manager itself gives wins over its files, so there a change of the files proves nothing.
        let found = self
            .first_proven(
                Side::Manager,
                place::proposals(&own, overlay.as_deref(), &goal),
                order,
            )
            .or_else(|| {
                self.first_proven(
                    Side::Definer,
                    tracing::proposals(&definers, &pieces(&definers), &goal),
                    order,
                )
            })
            .or_else(|| {
                charts
                    .iter()
                    .find_map(|(at, helm)| self.in_values(*at, helm, &goal, [&own, &definers]))
            });
        found.ok_or_else(|| self.cause(&goal, &own, !charts.is_empty()))
    }

    fn cause(&self, goal: &Goal<'_>, own: &Files, has_chart: bool) -> String {
        let manager = &self.release.manager;
        if let Some(setting) = &self.setting {
            format!(
                "the value {setting} yields it, but {manager} has no values file of its own, and is not defined in a file of its own in this checkout"
            )
        } else if let Some(others) = &self.closest {
            let named: Vec<_> = others.iter().take(MAX_NAMED).map(String::as_str).collect();
            let more = if others.len() > MAX_NAMED {
                ", and more"
            } else {
                ""
            };
            format!(
                "the change that yields it would also change {}{more}",
                named.join(", ")
            )
        } else if let Some(file) = manifests::variable_in(&pieces(own), goal) {
            format!(
                "{file} takes it from a variable, which is not set in a file that is {manager}'s alone"
            )
        } else if has_chart {
            "no value of the chart was found that yields it".into()
        } else if own.is_empty() {
            format!("the files of {manager} are shared with another overlay or manager")
        } else {
            format!(
                "no change to the files that are {manager}'s alone yields it; a shared base, or a setting of the manager, may give the value"
            )
        }
    }

    fn passes(&mut self, after: &Rendering, order: Order) -> bool {
        if !after.has(self.target) {
            return false;
        }
        let release = self.release;
        let others =
            &release.rendering.other_differences(after, self.all, order) - &release.volatile;
        let is_clean = others.is_empty();
        if !is_clean
            && self
                .closest
                .as_ref()
                .is_none_or(|closest| others.len() < closest.len())
        {
            self.closest = Some(others);
        }
        is_clean
    }

    fn first_proven(
        &mut self,
        side: Side,
        proposals: Vec<Proposal>,
        order: Order,
    ) -> Option<Proven> {
        let release = self.release;
        let render = || {
            let Some(definer) = release.definer.as_ref().filter(|_| side == Side::Definer) else {
                return Some((
                    None,
                    release.builds.clone(),
                    release.renderer.render(&release.builds).ok()?,
                ));
            };
            let definitions = release.renderer.render(&definer.builds).ok()?;
            if definitions == definer.rendering
                || !definer
                    .rendering
                    .differs_only_for(&definitions, &release.manager)
            {
                return None;
            }
            let builds = release.builds_under(Some(&definitions)).ok()?;
            let rendering = release.renderer.render(&builds).ok()?;
            Some((Some(definitions), builds, rendering))
        };
        proposals.into_iter().find_map(|proposal| {
            let (definitions, builds, rendering) = release
                .checkout
                .workspace
                .with_text(&proposal.file, &proposal.text, render)
                .ok()??;
            self.passes(&rendering, order).then_some(Proven {
                proposal,
                defined: definitions,
                builds,
                rendering,
            })
        })
    }

    /// Finds the chart's value first, and then a place for it.
    fn in_values(
        &mut self,
        position: usize,
        helm: &Helm,
        goal: &Goal<'_>,
        [own, definers]: [&Files; 2],
    ) -> Option<Proven> {
        let release = self.release;
        let setting = release
            .renderer
            .chart_values(helm)
            .ok()?
            .guesses(goal)
            .into_iter()
            .find(|setting| {
                let mut trial = helm.clone();
                trial.values.push(Values::Inline(setting.values.clone()));
                let mut builds = release.builds.clone();
                builds[position] = Build::Helm(trial);
                release
                    .renderer
                    .render(&builds)
                    .is_ok_and(|after| self.passes(&after, Order::Any))
            })?;
        self.setting = Some(setting.names());
        let in_values_files = |files| {
            let homes = pieces(files).into_iter().filter(Piece::may_hold_values);
            let proposals = homes.flat_map(|piece| {
                [false, true]
                    .map(|keeps_null| piece.propose(|values| setting.apply_to(values, keeps_null)))
            });
            let mut proposals: Vec<_> = proposals.flatten().collect();
            proposals.dedup();
            proposals
        };
        self.first_proven(Side::Manager, in_values_files(own), Order::Any)
            .or_else(|| self.first_proven(Side::Definer, in_values_files(definers), Order::Any))
            .or_else(|| {
                self.first_proven(
                    Side::Definer,
                    self.in_the_manager(helm, &setting, definers)?,
                    Order::Any,
                )
            })
    }

    /// The manager's own values are one more field of a manifest, which its definer renders.
    fn in_the_manager(
        &self,
        helm: &Helm,
        setting: &Setting,
        files: &Files,
    ) -> Option<Vec<Proposal>> {
        let release = self.release;
        let definer = release.definer.as_ref()?;
        let rendered = definer.rendering.get(&release.manager)?;
        let mut values = helm.inline.get(rendered).cloned().unwrap_or_default();
        setting.apply_to(&mut values, false);
        let mut wanted = rendered.clone();
        helm.inline.set(&mut wanted, Some(values), &Value::Null);
        let fields: Vec<_> = setting
            .fields
            .iter()
            .map(|field| helm.inline.join(field))
            .collect();
        let goal = Goal {
            object: &release.manager,
            fields: &fields,
            wanted: &wanted,
            rendered,
        };
        Some(place::proposals(
            files,
            release.overlay_of(&definer.builds).as_deref(),
            &goal,
        ))
    }
}
