//! The repositories that a command may read: the user's checkout, or those that `--fetch` gets.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use crate::git::checkout::{self, Checkout, Tree};
use crate::git::cluster_reader::ClusterReader;
use crate::git::render::{Rendered, Renderer};
use crate::gitops::Repository;
use crate::gitops::source_settings::{Origin, SourceSettings};
use crate::k8s::object::ObjectRef;

/// Why a manager has no rendering.
#[derive(Debug, Clone)]
pub(crate) enum Unrendered {
    /// Its manifests are not in this repository. Of several managers, some may rightly be elsewhere.
    Elsewhere(String),
    Failed(String),
}

impl Unrendered {
    pub(crate) fn cause(&self) -> &str {
        let (Self::Elsewhere(cause) | Self::Failed(cause)) = self;
        cause
    }
}

/// A commit, and the settings with which a manager renders it.
#[derive(Clone)]
pub(super) struct Setup {
    pub tree: Tree,
    pub settings: SourceSettings,
}

impl Setup {
    pub(super) fn render(&self, context: Context<'_>) -> Rendered {
        context.renderer.render(&self.tree, &self.settings)
    }
}

/// What renders a manager's own manifest.
pub(super) struct Definer {
    /// `None` if it is known only where the manifest lies, and not who applies it.
    pub manager: Option<(ObjectRef, Origin)>,
    /// What the live manager was made from.
    pub applied: Setup,
    pub next: Setup,
}

#[derive(Default)]
pub(crate) struct Repositories {
    pub checkout: Option<Rc<Checkout>>,
    pub may_fetch: bool,
    /// The folder to render for a manager that cannot be read.
    pub path: Option<String>,
    /// The values file of a plain Helm release.
    pub values: Option<String>,
    fetched: RefCell<HashMap<String, Result<Rc<Checkout>, String>>>,
    /// By the parent, which may define thousands of managers.
    pub(super) definers: RefCell<HashMap<ObjectRef, Option<Rc<Definer>>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub reader: &'a ClusterReader,
    pub renderer: &'a Renderer,
    pub repositories: &'a Repositories,
}

impl Repositories {
    pub(crate) fn new(
        checkout: Option<Checkout>,
        may_fetch: bool,
        path: Option<String>,
        values: Option<String>,
    ) -> Self {
        Self {
            checkout: checkout.map(Rc::new),
            may_fetch,
            path,
            values,
            ..Self::default()
        }
    }

    pub(crate) fn are_given(&self) -> bool {
        self.checkout.is_some() || self.may_fetch
    }

    /// The last of a manager's repositories that is at hand, since a later source wins over an earlier one.
    pub(super) fn find(
        &self,
        mut origins: Vec<Origin>,
    ) -> Result<(Rc<Checkout>, Origin), Unrendered> {
        if let Some(checkout) = &self.checkout
            && let Some(origin) = origins.iter().rfind(|origin| checkout.is_of(origin))
        {
            return Ok((Rc::clone(checkout), origin.clone()));
        }
        let origin = origins.pop().unwrap_or_default();
        if !self.may_fetch {
            let shown = Repository::new(&origin.url, "", "");
            return Err(Unrendered::Elsewhere(format!(
                "it comes from {}, and this is not a checkout of that",
                shown.url()
            )));
        }
        if origin.url.is_empty() {
            return Err(Unrendered::Failed(
                "you may not read its source, so its repository is not known; give --repo".into(),
            ));
        }
        let fetch = || {
            checkout::fetch(&origin.url)
                .map(Rc::new)
                .map_err(|error| format!("{error:#}"))
        };
        let fetched = self
            .fetched
            .borrow_mut()
            .entry(origin.url.clone())
            .or_insert_with(fetch)
            .clone();
        Ok((fetched.map_err(Unrendered::Failed)?, origin))
    }
}
