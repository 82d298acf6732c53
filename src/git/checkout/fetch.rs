//! Keeps a bare copy of a manager's repository in the user's cache folder.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::Context;

use super::{Checkout, git};
use crate::gitops::Repository;
use crate::k8s::json::hash::sha256;

/// Where the remote's default branch is kept.
const HEAD: &str = "refs/handsoff/HEAD";

fn cache_folder() -> Option<PathBuf> {
    let named = |variable| {
        std::env::var_os(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    Some(
        named("XDG_CACHE_HOME")
            .or_else(|| Some(named("HOME")?.join(".cache")))?
            .join("handsoff/repositories"),
    )
}

/// It uses the user's own credentials, and not any that the URL holds.
pub(crate) fn fetch(url: &str) -> anyhow::Result<Checkout> {
    let repository = Repository::new(url, "", "");
    let url = repository.url();
    let folder = cache_folder()
        .context("neither XDG_CACHE_HOME nor HOME is set")?
        .join(&sha256(url.as_bytes())[..32]);
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| folder.display().to_string())?;
    git(&folder, &["init", "--quiet", "--bare"])?;
    let fetch = |references: &[&str]| {
        git(
            &folder,
            &[&["fetch", "--quiet", "--prune", "--", url], references].concat(),
        )
    };
    fetch(&["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"])
        .with_context(|| format!("{url} could not be fetched"))?;
    // A repository need not have a default branch.
    let _ = fetch(&[&format!("+HEAD:{HEAD}")]);
    Ok(Checkout {
        copy_of: Some(url.into()),
        ..Checkout::at(&folder, vec![url.into()], HEAD, "")?
    })
}
