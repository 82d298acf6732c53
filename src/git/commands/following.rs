//! Finds the repository and the branch in which a manager's changes belong, and has a survey read those.

use std::path::Path;
use std::rc::Rc;

use anyhow::Context as _;
use serde_json::Value;

use super::survey::Survey;
use crate::git::checkout::{self, Checkout};
use crate::git::release::{Release, Repositories};
use crate::gitops::HELM_RELEASE;
use crate::gitops::source_settings::{self, Origin, Surroundings};
use crate::k8s::object::ObjectRef;

impl Survey<'_> {
    pub(crate) fn checkout(&self) -> anyhow::Result<Rc<Checkout>> {
        self.repositories
            .checkout
            .clone()
            .context("--repo is needed")
    }

    fn read_from(&mut self, checkout: Checkout) {
        let Repositories { path, values, .. } = std::mem::take(&mut self.repositories);
        self.repositories = Repositories::new(Some(checkout), false, path, values);
    }

    /// The repositories of a manager, or else of its parent, as far as those can be read. The likeliest for a change comes first.
    fn origins_of(&self, manager: &ObjectRef) -> Vec<Origin> {
        let of = |manager: &ObjectRef| {
            source_settings::origins(&self.reader.related(manager).or_null(), &self.reader)
                .into_iter()
                .rev()
        };
        let parents = self
            .reader
            .cache()
            .parent_of(manager)
            .into_iter()
            .flat_map(of);
        // A HelmRelease's own repository has only the chart.
        let (first, second): (Vec<_>, Vec<_>) = if manager.is(HELM_RELEASE) {
            (parents.chain(of(manager)).collect(), Vec::new())
        } else {
            (of(manager).collect(), parents.collect())
        };
        let named = |origins: Vec<Origin>| -> Vec<_> {
            origins
                .into_iter()
                .filter(|origin| !origin.url.is_empty())
                .collect()
        };
        Some(named(first))
            .filter(|origins| !origins.is_empty())
            .unwrap_or_else(|| named(second))
    }

    /// Takes the checkout around the current folder if it can be the manager's, and otherwise a copy of our own. Returns
    /// whether it is the user's.
    pub(crate) fn find_repository(&mut self, manager: &ObjectRef) -> anyhow::Result<bool> {
        let origins = self.origins_of(manager);
        let here = Checkout::around(Path::new(".")).filter(|checkout| {
            origins.is_empty() || origins.iter().any(|origin| checkout.is_of(origin))
        });
        let is_users = here.is_some();
        let copy = || {
            let origin = origins.first().with_context(|| format!("the repository of {manager} is not known with your rights; run this in a checkout of it, or give --repo"))?;
            checkout::fetch(&origin.url)
        };
        self.read_from(here.map_or_else(copy, Ok)?);
        Ok(is_users)
    }

    /// Without a branch, it takes the server's default one.
    pub(crate) fn move_to_upstream(&mut self, url: &str, branch: &str) -> anyhow::Result<()> {
        let checkout = self.checkout()?;
        if !checkout.upstream().is_ok_and(|known| {
            known.branch == branch && checkout::is_same_repository(&known.url, url)
        }) {
            self.read_from(checkout.at_upstream(url, branch)?);
        }
        Ok(())
    }

    /// Moves to the head of the branch that the manager follows. `member` tells about a manager that cannot be read.
    pub(crate) fn follow(
        &mut self,
        manager: &ObjectRef,
        member: Option<&Value>,
    ) -> anyhow::Result<()> {
        let checkout = self.checkout()?;
        if let Some(origin) = self
            .origins_of(manager)
            .into_iter()
            .find(|origin| checkout.is_of(origin))
        {
            return self.move_to_upstream(&origin.url, &origin.follows);
        }
        if checkout.upstream().is_err() {
            self.move_to_upstream("", "")?;
        }
        match Release::open(self.context(), manager, member).origin() {
            Some(origin) => self.move_to_upstream(&origin.url, &origin.follows),
            None => Ok(()),
        }
    }
}
