//! Finds the change that yields a field: it renders one proposal after another, and keeps the first that is proven.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::Value;

use super::target::{Outcome, Side, Target};
use crate::fields::field::Field;
use crate::fields::unknown::Unknown;
use crate::git::compare::creation::manifest_of;
use crate::git::place::chart::Setting;
use crate::git::place::document::{SourceDocument, source_documents};
use crate::git::place::proof::{Order, Wanted};
use crate::git::place::{
    self, Edits, Files, Goal, creation, deletion, kustomization, manifests, tracing,
};
use crate::git::rendering::Rendering;
use crate::gitops::argo::helm_charts::{InflatedChart, inflated_charts};
use crate::gitops::source_settings::{Build, Helm, Values};
use crate::gitops::{HELM_RELEASE, helm, paths};
use crate::k8s::manifest::items_of;
use crate::k8s::object::SECRET;

/// How many of the other fields that a change would alter are named.
const MAX_NAMED: usize = 3;

/// The search for one field.
struct Search<'s, 'a> {
    target: &'s Target<'a>,
    wanted: &'s Wanted<'s>,
    all: &'s [Wanted<'s>],
    /// The other fields that the closest miss would have changed.
    closest: Option<BTreeSet<String>>,
    /// The chart's values that yield the field, if it was only their place that was lacking.
    setting: Option<String>,
    /// The value of the chart that is likeliest to have to do with the field.
    nearest: Option<String>,
    /// Whether the values of a chart have been given up on.
    is_a_patch: bool,
}

/// Argo CD and Flux both read `$$` as one `$`, where they substitute at all.
fn double_dollars(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.replace('$', "$$"),
        Value::Array(items) => items.iter_mut().for_each(double_dollars),
        Value::Object(fields) => fields.values_mut().for_each(double_dollars),
        _ => {}
    }
}

impl Target<'_> {
    /// Keeps the change that yields `wanted`, or fails with the cause. `all` may change along with it.
    pub(crate) fn place(&mut self, wanted: &Wanted<'_>, all: &[Wanted<'_>]) -> Result<(), String> {
        if !self.outcome.rendering.has(wanted) {
            let mut search = Search {
                target: self,
                wanted,
                all,
                closest: None,
                setting: None,
                nearest: None,
                is_a_patch: false,
            };
            let (outcome, is_a_patch) = (search.run()?, search.is_a_patch);
            self.outcome = outcome;
            self.notes.extend(is_a_patch.then(|| format!("The chart has no value for {} of {} alone, so this is a patch of what it renders.", wanted.label, wanted.object)));
        }
        Ok(())
    }

    pub(crate) fn rendering(&self) -> Rc<Rendering> {
        Rc::clone(&self.outcome.rendering)
    }
}

impl Search<'_, '_> {
    fn run(&mut self) -> Result<Outcome, String> {
        let Self { target, wanted, .. } = *self;
        let rendering = &target.outcome.rendering;
        if wanted.object.is(SECRET) {
            return Err("backport never writes to a Secret".into());
        } else if rendering.is_encrypted(wanted.object) {
            return Err("Git has this object encrypted; change it with sops".into());
        } else if wanted.is_creation() {
            return self.create();
        }
        let rendered = rendering
            .get(wanted.object)
            .ok_or_else(|| format!("the checkout does not render it for {}", target.manager))?;
        if let Some(unknown) = wanted
            .field
            .get(rendered)
            .filter(|value| value.is_string())
            .and_then(Unknown::in_value)
        {
            return Err(unknown.cause().into());
        }
        let goal = Goal {
            object: wanted.object,
            fields: std::slice::from_ref(wanted.field),
            wanted: wanted.live,
            rendered,
        };
        let files = [Side::Manager, Side::Definer].map(|side| target.own_files(side));
        let mut found = self.reach(&goal, &files);
        if found.is_none()
            && wanted
                .field
                .get(wanted.live)
                .is_some_and(|value| value.to_string().contains('$'))
        {
            let mut escaped = wanted.live.clone();
            let mut value = wanted.field.get(wanted.live).cloned();
            value.iter_mut().for_each(double_dollars);
            wanted.field.set(&mut escaped, value, wanted.live);
            found = self.reach(
                &Goal {
                    wanted: &escaped,
                    ..goal
                },
                &files,
            );
        }
        found.ok_or_else(|| self.cause(&goal, &files[0]))
    }

    fn create(&mut self) -> Result<Outcome, String> {
        let Self { target, wanted, .. } = *self;
        if target.outcome.rendering.get(wanted.object).is_some() {
            return Err("Git has this object already, with other content".into());
        }
        let goal = Goal {
            object: wanted.object,
            fields: &[],
            wanted: &manifest_of(wanted.live),
            rendered: &Value::Null,
        };
        let [own, definers] = [Side::Manager, Side::Definer].map(|side| target.own_files(side));
        let overlay = target.overlay(Side::Manager);
        let in_a_file = |file: String| creation::proposals(&own, overlay.as_deref(), &file, &goal);
        let proposals = target
            .new_file_for(wanted.object)
            .map(in_a_file)
            .unwrap_or_default();
        self.first_proven(Side::Manager, proposals, Order::Any)
            .or_else(|| target.charts().find_map(|(at, helm)| self.in_values(at, helm, &goal, [&own, &definers])))
            .ok_or_else(|| match (&target.obstacle, target.charts().next(), &self.setting) {
                (None, None, _) => format!("no new file that is {}'s alone yields it under this name and with this content", target.manager),
                (None, Some(_), None) => "the chart has no list of extra manifests that yields it".into(),
                _ => self.cause(&goal, &own),
            })
    }

    fn reach(&mut self, goal: &Goal<'_>, [own, definers]: &[Files; 2]) -> Option<Outcome> {
        let target = self.target;
        let charts: Vec<_> = target.charts().collect();
        let order = if charts.is_empty() {
            Order::AsLive
        } else {
            Order::Any
        };
        let overlay = target.overlay(Side::Manager);
        let propose = if self.wanted.is_deletion() {
            deletion::proposals
        } else {
            place::proposals
        };
        // A value that the manager itself gives wins over its files, so there a change of the files proves nothing.
        self.in_inflated_charts(goal, own)
            .or_else(|| self.narrowest_proven(propose(own, overlay.as_deref(), goal), order))
            .or_else(|| {
                self.first_proven(
                    Side::Definer,
                    tracing::proposals(definers, &source_documents(definers), goal),
                    order,
                )
            })
            .or_else(|| {
                charts
                    .iter()
                    .find_map(|(at, helm)| self.in_values(*at, helm, goal, [own, definers]))
            })
            .or_else(|| self.by_post_renderer(goal, definers))
    }

    fn cause(&self, goal: &Goal<'_>, own: &Files) -> String {
        let manager = self.target.manager;
        let is_packaged = self
            .target
            .charts()
            .any(|(_, helm)| helm.is_packaged_by_version);
        if let Some(obstacle) = &self.target.obstacle {
            format!("no commit here would reach {manager}: {obstacle}")
        } else if let (Some(setting), true) = (&self.setting, is_packaged) {
            format!(
                "the value {setting} yields it, but Flux reads the chart's files again only for a new chart version, and {manager} is not defined in a file of its own in this checkout"
            )
        } else if let (Some(setting), true) = (&self.setting, manager.is(helm::RELEASE)) {
            format!(
                "the value {setting} yields it, but the release does not take that from this file, or another manager reads the file"
            )
        } else if let Some(setting) = &self.setting {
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
        } else if let Some(file) = manifests::variable_in(&source_documents(own), goal) {
            format!(
                "{file} takes it from a variable, which is not set in a file that is {manager}'s alone"
            )
        } else if self.target.charts().next().is_some() {
            let nearest = self
                .nearest
                .as_ref()
                .map(|names| format!("; the nearest is {names}"))
                .unwrap_or_default();
            let patch = if manager.is(HELM_RELEASE) {
                "no post-renderer could be added to its HelmRelease here"
            } else if manager.is(helm::RELEASE) {
                "Helm has no patches"
            } else {
                "Argo CD cannot patch a Helm source"
            };
            format!(
                "no value of the chart was found that yields it{nearest}. Since {patch}, add a value to the chart"
            )
        } else if own.is_empty() {
            format!("the files of {manager} are shared with another overlay or manager")
        } else {
            format!(
                "no change to the files that are {manager}'s alone yields it; a shared base, or a setting of the manager, may give the value"
            )
        }
    }

    fn passes(&mut self, after: &Rendering, order: Order) -> bool {
        if !after.has(self.wanted) {
            return false;
        }
        let others = self
            .target
            .outcome
            .rendering
            .differences(after, self.all, order)
            .others;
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

    fn first_proven(&mut self, side: Side, proposals: Vec<Edits>, order: Order) -> Option<Outcome> {
        let target = self.target;
        let mut outcomes = proposals
            .into_iter()
            .filter_map(|edits| target.try_edits(side, edits));
        outcomes.find(|outcome| self.passes(&outcome.rendering, order))
    }

    /// Like [`Self::first_proven`], but another workload's image follows only if no proposal leaves it alone. A new entry
    /// in an overlay's `images` would otherwise tie together workloads that merely had the same image.
    fn narrowest_proven(&mut self, proposals: Vec<Edits>, order: Order) -> Option<Outcome> {
        let target = self.target;
        let mut wider = None;
        for edits in proposals {
            let Some(outcome) = self.first_proven(Side::Manager, vec![edits], order) else {
                continue;
            };
            let differences =
                target
                    .outcome
                    .rendering
                    .differences(&outcome.rendering, self.all, order);
            if !differences.moves_another_image {
                return Some(outcome);
            }
            wider.get_or_insert(outcome);
        }
        wider
    }

    /// Finds the chart's value first, and then a place for it.
    fn in_values(
        &mut self,
        position: usize,
        helm: &Helm,
        goal: &Goal<'_>,
        files: [&Files; 2],
    ) -> Option<Outcome> {
        let (context, setup) = (self.target.context, &self.target.outcome.setup);
        let values = context.renderer.chart_values(&setup.tree, helm).ok()?;
        let guesses = values.guesses(goal);
        self.nearest = guesses
            .iter()
            .find(|setting| setting.is_within(&values.effective))
            .map(Setting::names);
        for setting in guesses {
            // A null on top would not take a key out of the release's own values, so that is tried in its place.
            if setting.is_removal()
                && setting.is_within(&values.own)
                && let Some(outcome) = self.with_setting(helm, &setting, files)
            {
                return Some(outcome);
            }
            let (mut trial, mut with_it) = (setup.clone(), helm.clone());
            with_it.values.push(Values::Inline(setting.values.clone()));
            trial.settings.builds[position] = Build::Helm(Box::new(with_it));
            if trial
                .render(context)
                .is_ok_and(|after| self.passes(&after, Order::Any))
            {
                self.setting = Some(setting.names());
                return self.with_setting(helm, &setting, files);
            }
        }
        None
    }

    /// Finds a place for the chart's value.
    fn with_setting(
        &mut self,
        helm: &Helm,
        setting: &Setting,
        [own, definers]: [&Files; 2],
    ) -> Option<Outcome> {
        let in_values_files = |files| {
            let homes = source_documents(files)
                .into_iter()
                .filter(SourceDocument::may_hold_values);
            let proposals = homes.flat_map(|home| {
                [false, true]
                    .map(|keeps_null| home.propose(|values| setting.apply_to(values, keeps_null)))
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
                    self.in_the_manager(helm, setting, definers)?,
                    Order::Any,
                )
            })
    }

    /// For the charts that the overlay inflates. Only a whole build shows what their values yield.
    fn in_inflated_charts(&mut self, goal: &Goal<'_>, own: &Files) -> Option<Outcome> {
        let (target, documents) = (self.target, source_documents(own));
        let (file, tree) = (target.overlay(Side::Manager)?, &target.outcome.setup.tree);
        let overlay = documents
            .iter()
            .find(|source| source.file == file && !source.is_embedded())?;
        let is_written_out = documents.iter().any(|source| {
            source.value["kind"] == *goal.object.kind
                && source.value["metadata"]["name"] == *goal.object.name
                && !source.is_embedded()
        });
        let charts = inflated_charts(tree, &overlay.value, paths::split(&file).0)
            .ok()
            .filter(|_| !is_written_out)?;
        for InflatedChart { helm, .. } in &charts {
            let homes: Vec<_> = helm
                .values_files()
                .rev()
                .filter_map(|file| {
                    documents
                        .iter()
                        .find(|source| source.file == file && !source.is_embedded())
                })
                .collect();
            for setting in target
                .context
                .renderer
                .chart_values(tree, helm)
                .ok()?
                .guesses(goal)
            {
                let mut inline = helm.inline.get(&overlay.value).cloned().unwrap_or_default();
                let proposal = if let Some(home) = homes
                    .iter()
                    .find(|home| setting.is_within(&home.value))
                    .or(homes.first())
                    .filter(|_| !setting.is_within(&inline))
                {
                    home.propose(|values| setting.apply_to(values, false))
                } else {
                    setting.apply_to(&mut inline, false);
                    overlay.propose(|kustomization| {
                        helm.inline.set(kustomization, Some(inline), &Value::Null);
                    })
                };
                if let Some(outcome) =
                    self.first_proven(Side::Manager, Vec::from_iter(proposal), Order::Any)
                {
                    return Some(outcome);
                }
            }
        }
        self.is_a_patch = !charts.is_empty();
        None
    }

    /// Flux runs kustomize over what a chart renders. Argo CD has no such thing.
    fn by_post_renderer(&mut self, goal: &Goal<'_>, definers: &Files) -> Option<Outcome> {
        let target = self.target;
        let rendered = target
            .outcome
            .definitions
            .as_ref()?
            .get(target.manager)
            .filter(|_| target.manager.is(HELM_RELEASE) && !self.wanted.is_deletion())?;
        let field = Field::named(["spec", "postRenderers"]);
        let proposals = |entry| {
            let mut renderers = items_of(&rendered["spec"]["postRenderers"]).to_vec();
            let mut last = renderers.pop().unwrap_or_default();
            kustomization::push(&mut last["kustomize"], "patches", entry);
            let mut wanted = rendered.clone();
            field.set(
                &mut wanted,
                Some(renderers.into_iter().chain([last]).collect()),
                &Value::Null,
            );
            let goal = Goal {
                object: target.manager,
                fields: std::slice::from_ref(&field),
                wanted: &wanted,
                rendered,
            };
            place::proposals(definers, target.overlay(Side::Definer).as_deref(), &goal)
        };
        self.is_a_patch = true;
        self.first_proven(
            Side::Definer,
            kustomization::patch_entries(&goal.object.name, goal)
                .into_iter()
                .flat_map(proposals)
                .collect(),
            Order::Any,
        )
    }

    /// The manager's own values are one more field of a manifest, which its definer renders.
    fn in_the_manager(&self, helm: &Helm, setting: &Setting, files: &Files) -> Option<Vec<Edits>> {
        let target = self.target;
        let rendered = target.outcome.definitions.as_ref()?.get(target.manager)?;
        let mut values = helm.inline.get(rendered).cloned().unwrap_or_default();
        setting.apply_to(&mut values, false);
        let fields: Vec<_> = setting
            .fields
            .iter()
            .map(|field| helm.inline.join(field))
            .collect();
        // The definer may substitute variables in it.
        let mut escaped = values.clone();
        double_dollars(&mut escaped);
        let mut forms = vec![values, escaped];
        forms.dedup();
        let proposals = |values| {
            let mut wanted = rendered.clone();
            helm.inline.set(&mut wanted, Some(values), &Value::Null);
            let goal = Goal {
                object: target.manager,
                fields: &fields,
                wanted: &wanted,
                rendered,
            };
            place::proposals(files, target.overlay(Side::Definer).as_deref(), &goal)
        };
        Some(forms.into_iter().flat_map(proposals).collect())
    }
}
