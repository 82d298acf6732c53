//! The settings of a manager that the caller may not read. They come from the checkout or from `--path`, and count only if
//! their rendering is borne out by every member that can be read.

use serde_json::Value;

use super::Release;
use super::definer::Redefined;
use super::definitions::{self, Definition};
use super::git_side::{GitSide, live_members};
use super::repositories::{Context, Definer, Unrendered};
use crate::git::checkout::Tree;
use crate::git::render::Rendered;
use crate::gitops::source_settings::{self, Build, Chart, Revision};
use crate::gitops::{APPLICATION, helm, paths};
use crate::k8s::json::Document;
use crate::k8s::manifest::{reference, text_of};

pub(super) fn git_side(
    context: Context<'_>,
    release: &Release,
    member: Option<&Value>,
) -> Result<GitSide, Unrendered> {
    let no_checkout = || {
        Unrendered::Failed(
            "you may not read it, so its repository is not known; give --repo".into(),
        )
    };
    let checkout = context
        .repositories
        .checkout
        .as_ref()
        .ok_or_else(no_checkout)?;
    let head = Tree::of(checkout, checkout.head(), "").map_err(Unrendered::Failed)?;
    let member = member.unwrap_or(&Value::Null);
    let mut defined = definitions::of_manager(context, &head, &release.manager);
    let path = context.repositories.path.as_deref();
    defined.retain(|(_, manifest)| {
        path.is_none_or(|path| reads_folder(context, manifest, &head, path))
    });
    let mut guesses: Vec<_> = defined
        .into_iter()
        .map(|(definition, manifest)| {
            of_definition(context, release, &head, &definition, manifest, member)
        })
        .collect();
    if let (Some(path), true) = (path, guesses.is_empty()) {
        guesses.push(of_path(context, release, path, member));
    }
    let (mut believed, mut cause) = (Vec::new(), None);
    for guess in guesses {
        match guess.and_then(|side| {
            keep_what_is_borne_out(context, release, side, member).map_err(Unrendered::Failed)
        }) {
            Ok(side) => believed.push(side),
            Err(unrendered) => cause = cause.or(Some(unrendered)),
        }
    }
    let undefined = || {
        Unrendered::Elsewhere(
            "you may not read it, and the checkout does not define it; give --path with its folder"
                .into(),
        )
    };
    let first = believed
        .pop()
        .ok_or_else(|| cause.unwrap_or_else(undefined))?;
    if believed.iter().any(|other| {
        other.applied_in_full(context) != first.applied_in_full(context)
            || other.next(context) != first.next(context)
    }) {
        return Err(Unrendered::Failed("you may not read it, and several definitions in the checkout fit it; give --path with its folder".into()));
    }
    Ok(first)
}

fn reads_folder(context: Context<'_>, manager: &Value, tree: &Tree, path: &str) -> bool {
    let is_there = |build: &Build| match build {
        Build::Plain(plain) => plain.folder == path,
        Build::Kustomize(kustomize) => kustomize.folder == path,
        Build::Helm(helm) => {
            helm.chart == Chart::Folder(path.into())
                || helm.values_files().any(|file| paths::split(file).0 == path)
        }
    };
    source_settings::read(manager, context.reader, tree)
        .is_ok_and(|settings| settings.builds.iter().any(is_there))
}

/// A generator's parameter that is not known may well be the namespace, which the member shows.
fn with_namespace(mut manifest: Value, member: &Value) -> Value {
    if text_of(&manifest["spec"]["destination"]["namespace"]).contains("{{") {
        manifest["spec"]["destination"]["namespace"] = member["metadata"]["namespace"].clone();
    }
    manifest
}

fn of_definition(
    context: Context<'_>,
    release: &Release,
    head: &Tree,
    definition: &Definition,
    manifest: Value,
    member: &Value,
) -> Result<GitSide, Unrendered> {
    let setup_at = |tree: &Tree| {
        // A release of a packaged chart has no commit of its own.
        let commit = if tree.commit().is_empty() {
            head.clone()
        } else {
            tree.clone()
        };
        let mut earlier = definitions::of_manager(context, &commit, &release.manager).into_iter();
        let (then, manifest) = earlier
            .find(|(other, _)| other.anchor == definition.anchor)
            .ok_or("an earlier commit does not define it")?;
        let definer = then.definer(&commit, &commit);
        Definer::redefined(definer.as_deref(), context)
            .setup(&with_namespace(manifest, member), tree)
    };
    GitSide::open(
        context,
        release,
        with_namespace(manifest, member),
        definition.definer(head, head),
        setup_at,
    )
}

fn of_path(
    context: Context<'_>,
    release: &Release,
    path: &str,
    member: &Value,
) -> Result<GitSide, Unrendered> {
    let namespace = text_of(&member["metadata"]["namespace"]);
    let mut manager = source_settings::assumed_manager(&release.manager, path, namespace);
    if !release.manager.is(APPLICATION) {
        manager["spec"]["targetNamespace"] = namespace.into();
    }
    if let Some((_, name)) = helm::release_of(Document::from_value(&member["metadata"]).root())
        .filter(|_| release.record.is_some())
    {
        manager["spec"]["releaseName"] = name.into();
    }
    let as_it_is = Redefined {
        reader: context.reader,
        renderings: None,
    };
    GitSide::open(context, release, manager.clone(), None, |tree| {
        as_it_is.setup(&manager, tree)
    })
}

/// Keeps the first commit whose rendering has `member`, and passes the check for every object that it yields.
fn keep_what_is_borne_out(
    context: Context<'_>,
    release: &Release,
    mut side: GitSide,
    member: &Value,
) -> Result<GitSide, String> {
    let check = |rendered: Rendered| {
        let rendering = rendered?;
        let members = live_members(context, &rendering);
        let mut all = members
            .iter()
            .chain(Some(member).filter(|member| !member.is_null()));
        all.try_for_each(|live| {
            release.check(
                context,
                &rendering,
                live,
                release.recorded(context, &reference(live), live).as_ref(),
            )
        })
    };
    let mut cause = None;
    let mut passes = |rendered| {
        check(rendered)
            .map_err(|why| cause = cause.take().or(Some(why)))
            .is_ok()
    };
    if let Some(position) = side
        .applied
        .iter()
        .position(|stage| passes(stage.render(context)))
    {
        side.applied = vec![side.applied.swap_remove(position)];
        return Ok(side);
    }
    // Beside a record of the apply, the rendering of any commit shows that the settings are right.
    side.applied.clear();
    if release
        .recorded(context, &reference(member), member)
        .is_some()
        && passes(side.next(context))
    {
        return Ok(side);
    }
    Err(cause.unwrap_or_else(|| "no commit is old enough to be the one that it applied".into()))
}
