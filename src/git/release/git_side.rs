//! Which commits a manager has applied and would apply next, and their renderings.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use jiff::Timestamp;
use serde_json::Value;

use super::Release;
use super::definer::Redefined;
use super::definitions;
use super::repositories::{Context, Definer, Setup, Unrendered};
use crate::fields::managed::{self, Ownership};
use crate::fields::unknown::Unknown;
use crate::git::checkout::{Checkout, Tree};
use crate::git::render::Rendered;
use crate::git::rendering::Rendering;
use crate::gitops::source_settings::{self, Build, Chart, Origin, Revision};
use crate::gitops::{self, APPLICATION, HELM_RELEASE, KUSTOMIZATION, helm, paths};
use crate::k8s::json::Document;
use crate::k8s::manifest::{documents, reference};
use crate::k8s::object::ObjectRef;

/// How far back a commit is looked for, where no status names it.
const MAX_COMMITS_TRIED: usize = 6;

/// A setup that is rendered when it is first needed.
pub(super) struct Stage {
    setup: Result<Setup, String>,
    /// Another that may as well be the one that was applied.
    rival: Option<Setup>,
    /// For a partial apply, the objects that it reached.
    only: Option<BTreeSet<ObjectRef>>,
    rendered: OnceCell<Rendered>,
}

impl Stage {
    fn of(setup: Result<Setup, String>) -> Self {
        Self {
            setup,
            rival: None,
            only: None,
            rendered: OnceCell::new(),
        }
    }

    pub(super) fn render(&self, context: Context<'_>) -> Rendered {
        let render = || {
            let own = self.setup.as_ref()?.render(context)?;
            let rival = self
                .rival
                .as_ref()
                .and_then(|rival| rival.render(context).ok());
            Ok(rival.map_or(Rc::clone(&own), |rival| {
                Rc::new(own.marked_where_both_have(&rival, Unknown::Revision))
            }))
        };
        self.rendered.get_or_init(render).clone()
    }
}

pub(crate) struct GitSide {
    /// The manager, live or as the repository defines it.
    pub(super) manager: Value,
    /// `None` for a release of a packaged chart, which reads no repository itself.
    pub(super) origin: Option<Origin>,
    pub(super) definer: Option<Rc<Definer>>,
    /// The commit at which a chart in Git was last packaged.
    packaged_at: Option<String>,
    next: Stage,
    /// The likeliest first.
    pub(super) applied: Vec<Stage>,
    /// Whether `next` is of the very commit and settings that the manager has compared with.
    pub is_next_compared: bool,
}

impl GitSide {
    pub(super) fn of_live(
        context: Context<'_>,
        release: &Release,
        live: &Value,
    ) -> Result<Self, Unrendered> {
        let mut definer = Definer::of_parent(context, &release.manager);
        let is_parent_hidden = context.reader.cache().parent_of(&release.manager).is_none()
            && context.reader.cache().index.gaps().next().is_some();
        let claims = gitops::subject(
            release.manager.clone(),
            Document::from_value(&live["metadata"]).root(),
            &context.reader.loaded.settings,
        )
        .claims;
        if is_parent_hidden && claims.iter().any(|claim| claim.recording) {
            definer = definitions::only_definer(context, live);
        }
        let as_it_is = Redefined {
            reader: context.reader,
            renderings: None,
        };
        Self::open(context, release, live.clone(), definer, |tree| {
            as_it_is.setup(live, tree)
        })
    }

    /// `setup_at` gives the manager's settings for an earlier commit that no status names.
    pub(super) fn open(
        context: Context<'_>,
        release: &Release,
        manager: Value,
        definer: Option<Rc<Definer>>,
        setup_at: impl Fn(&Tree) -> Result<Setup, String>,
    ) -> Result<Self, Unrendered> {
        if ![APPLICATION, KUSTOMIZATION, HELM_RELEASE, helm::RELEASE]
            .iter()
            .any(|kind| release.manager.is(*kind))
        {
            return Err(Unrendered::Elsewhere(format!(
                "a {}'s templates cannot be rendered; change them where it is defined",
                release.manager.kind
            )));
        }
        let redefined = Definer::redefined(definer.as_deref(), context);
        let mut origins = source_settings::origins(&manager, &redefined);
        // The values of a release whose chart is in another repository can still be changed here.
        if let (Some(checkout), true) = (
            &context.repositories.checkout,
            release.manager.is(HELM_RELEASE) && definer.is_some(),
        ) {
            origins.retain(|origin| checkout.is_of(origin));
        }
        let (checkout, origin) = if origins.is_empty() {
            (None, None)
        } else {
            Some(context.repositories.find(origins)?).unzip()
        };
        let tree_at = |commit: &str| {
            checkout
                .as_ref()
                .zip(origin.as_ref())
                .map_or(Ok(Tree::default()), |(checkout, origin)| {
                    Tree::of(checkout, commit, &origin.url)
                })
        };
        let next_commit = checkout
            .as_ref()
            .zip(origin.as_ref())
            .map_or(Ok(String::new()), |(checkout, origin)| {
                checkout.next_commit(origin)
            });
        let next = next_commit.and_then(|commit| redefined.setup(&manager, &tree_at(&commit)?));
        if let (Err(cause), None) = (&next, &origin) {
            return Err(if release.manager.is(KUSTOMIZATION) {
                Unrendered::Elsewhere
            } else {
                Unrendered::Failed
            }(cause.clone()));
        }
        let is_fetched = next.as_ref().is_ok_and(|next| {
            origin
                .as_ref()
                .is_some_and(|origin| origin.fetched == next.tree.commit())
        });
        let mut side = Self {
            is_next_compared: is_fetched && redefined.changed(manager.clone()) == manager,
            manager,
            origin: origin.clone(),
            definer,
            packaged_at: None,
            next: Stage::of(next),
            applied: Vec::new(),
        };
        let named = origin.iter().flat_map(|origin| &origin.applied);
        let as_it_is = Redefined {
            reader: context.reader,
            renderings: None,
        };
        side.applied = named
            .map(|applied| Stage {
                only: applied.only.clone(),
                ..Stage::of(
                    tree_at(&applied.commit)
                        .and_then(|tree| as_it_is.setup(&applied.manager, &tree)),
                )
            })
            .collect();
        match (checkout, side.next.setup.clone()) {
            (None, _) => side.applied.push(Stage::of(setup_at(&Tree::default()))),
            (Some(_), _) if !side.applied.is_empty() => {}
            (Some(_), Err(cause)) => return Err(Unrendered::Failed(cause)),
            (Some(checkout), Ok(next)) if is_packaged_by_version(&next) => side
                .find_packaging(context, release, &checkout, &next, setup_at)
                .map_err(Unrendered::Failed)?,
            (Some(checkout), Ok(next)) => {
                side.applied = stages_by_time(context, release, &checkout, &next, setup_at)
                    .map_err(Unrendered::Failed)?;
            }
        }
        Ok(side)
    }

    pub(super) fn next(&self, context: Context<'_>) -> Rendered {
        self.next.render(context)
    }

    /// Why it is not known what the manager would apply next, as far as that shows without rendering.
    pub(crate) fn next_obstacle(&self) -> Option<&String> {
        self.next.setup.as_ref().err()
    }

    pub(super) fn applied(
        &self,
        context: Context<'_>,
        object: &ObjectRef,
    ) -> impl Iterator<Item = Rendered> {
        let covering = self
            .applied
            .iter()
            .filter(|stage| stage.only.as_ref().is_none_or(|only| only.contains(object)));
        covering.map(move |stage| stage.render(context))
    }

    pub(super) fn applied_in_full(&self, context: Context<'_>) -> Option<Rc<Rendering>> {
        self.applied
            .iter()
            .find(|stage| stage.only.is_none())?
            .render(context)
            .ok()
    }

    /// The settings, with a chart in Git as it was last packaged.
    pub(super) fn packaged(&self, mut setup: Setup) -> Setup {
        if let [Build::Helm(helm)] = &mut setup.settings.builds[..] {
            helm.packaged_at.clone_from(&self.packaged_at);
        }
        setup
    }

    /// Flux packages a chart when the release is created and when the chart's version changes, and does not say at which
    /// commit. If the chart has changed since its version did, only Helm's record tells.
    fn find_packaging(
        &mut self,
        context: Context<'_>,
        release: &Release,
        checkout: &Checkout,
        next: &Setup,
        setup_at: impl Fn(&Tree) -> Result<Setup, String>,
    ) -> Result<(), String> {
        let [Build::Helm(helm)] = &next.settings.builds[..] else {
            return Ok(());
        };
        let Chart::Folder(folder) = &helm.chart else {
            return Ok(());
        };
        let version_in = |tree: &Tree| {
            Some(
                documents(&tree.text(&paths::join(folder, "Chart.yaml")?)?)
                    .ok()?
                    .pop()?["version"]
                    .as_str()?
                    .to_owned(),
            )
        };
        let released = self.manager["status"]["history"][0]["chartVersion"]
            .as_str()
            .and_then(|version| version.split('+').next());
        let version = released
            .map(str::to_owned)
            .or_else(|| version_in(&next.tree));
        let inputs: Vec<_> = [if folder.is_empty() { "." } else { folder }]
            .into_iter()
            .chain(helm.values_files())
            .collect();
        let history = checkout.history(next.tree.commit(), None, &inputs, 4 * MAX_COMMITS_TRIED);
        let trees = history
            .iter()
            .filter_map(|(commit, _)| next.tree.at(commit).ok());
        let candidates: Vec<_> = trees.filter(|tree| version_in(tree) == version).collect();
        let at = |tree: &Tree| {
            self.packaged_at = Some(tree.commit().into());
            Ok::<_, String>(self.packaged(setup_at(&next.tree)?))
        };
        let mut setups = candidates.iter().map(at).collect::<Result<Vec<_>, _>>()?;
        let record = release.deployed_record();
        let is_recorded = |setup: &Setup| {
            record
                .zip(setup.render(context).ok())
                .is_some_and(|(record, rendering)| release.agrees_with(context, &rendering, record))
        };
        let found = match setups.len() {
            0 => return Err(format!("this checkout lacks the version {} of its chart; pull", version.unwrap_or_default())),
            1 => 0,
            _ => setups.iter().position(is_recorded).ok_or("its chart has changed without a new version, and it is not known which of those changes it has")?,
        };
        let applied = setups.swap_remove(found);
        self.packaged_at = Some(candidates[found].commit().into());
        self.applied = if self.manager["status"].is_null() {
            // The values come from its definition in Git, which may have changed since the release.
            stages_by_time(
                context,
                release,
                checkout,
                &self.packaged(next.clone()),
                |tree| Ok(self.packaged(setup_at(tree)?)),
            )?
        } else {
            vec![Stage::of(Ok(applied))]
        };
        self.packaged_at =
            (version_in(&next.tree) == version).then(|| candidates[found].commit().into());
        self.next = Stage::of(Ok(self.packaged(next.clone())));
        Ok(())
    }
}

fn is_packaged_by_version(setup: &Setup) -> bool {
    matches!(&setup.settings.builds[..], [Build::Helm(helm)] if helm.is_packaged_by_version)
}

/// The live objects of a rendering that the caller may read.
pub(super) fn live_members(context: Context<'_>, rendering: &Rendering) -> Vec<Value> {
    let members: Vec<_> = rendering.manifests().map(reference).collect();
    context
        .reader
        .get_many(&members)
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

/// The applied commit is no younger than the manager's last write to any member.
fn stages_by_time(
    context: Context<'_>,
    release: &Release,
    checkout: &Checkout,
    next: &Setup,
    setup_at: impl Fn(&Tree) -> Result<Setup, String>,
) -> Result<Vec<Stage>, String> {
    let field_manager = gitops::field_manager_of(&release.manager);
    let last_write = |member: &Value| {
        let metadata = Document::from_value(&member["metadata"]);
        managed::entries_of(metadata.root(), &[field_manager])
            .map(Ownership::time)
            .max()?
            .parse::<Timestamp>()
            .ok()
    };
    let time = live_members(context, &*next.render(context)?)
        .iter()
        .filter_map(last_write)
        .max();
    let commits = checkout.history(next.tree.commit(), time, &[], MAX_COMMITS_TRIED);
    let setup = |commit: &str| setup_at(&next.tree.at(commit)?);
    let stage = |(position, (commit, second)): (usize, &(String, i64))| {
        // Times have whole seconds, so a commit of that very second may have come after the write.
        let earlier = commits
            .get(position + 1)
            .filter(|_| time.is_some_and(|time| time.as_second() == *second));
        Stage {
            rival: earlier.and_then(|(commit, _)| setup(commit).ok()),
            ..Stage::of(setup(commit))
        }
    };
    Ok(commits.iter().enumerate().map(stage).collect())
}
