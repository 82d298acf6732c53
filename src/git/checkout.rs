//! A person's Git checkout. Changes are tried in a copy, and only proven ones are written back.

mod placing;
mod release;
mod rendering;
mod tools;
mod workspace;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

pub(crate) use self::placing::Unplaced;
pub(crate) use self::release::{GitSide, Objects, Release};
use self::tools::run;
use self::workspace::Workspace;
use crate::gitops::Repository;

pub(crate) struct Checkout {
    root: PathBuf,
    remotes: Vec<String>,
    workspace: Workspace,
}

/// A file as it is in the checkout, and as it should become.
pub(crate) struct FileChange {
    pub file: String,
    pub old: String,
    pub new: String,
}

fn git(folder: &Path, arguments: &[&str]) -> anyhow::Result<String> {
    run("git", arguments, folder)
}

/// One spelling for the HTTPS, SSH and local addresses of a repository.
fn address(url: &str) -> String {
    let url = Repository::new(url, "", "").url().to_lowercase();
    let rest = url
        .split_once("://")
        .map_or(&*url, |(_, rest)| rest)
        .trim_start_matches("git@");
    let (host, path) = rest.split_once([':', '/']).unwrap_or((rest, ""));
    let path = match path.split_once('/') {
        Some((port, path)) if port.parse::<u16>().is_ok() => path,
        _ => path,
    };
    format!(
        "{host}/{}",
        path.trim_end_matches('/').trim_end_matches(".git")
    )
}

pub(crate) fn is_same_repository(one: &str, other: &str) -> bool {
    address(one) == address(other)
}

impl Checkout {
    pub(crate) fn open(folder: &Path) -> anyhow::Result<Self> {
        let given = folder.canonicalize()?;
        let top =
            git(&given, &["rev-parse", "--show-toplevel"]).context("it is not a Git checkout")?;
        let root = Path::new(top.trim_end()).canonicalize()?;
        if root != given {
            bail!(
                "it is not the top of its checkout; give --repo {}",
                root.display()
            );
        }
        let remotes = git(&root, &["remote", "-v"])?;
        let remotes = remotes
            .lines()
            .filter_map(|line| line.split_whitespace().nth(1))
            .map(str::to_owned);
        let mut listing = git(
            &root,
            &[
                "ls-files",
                "-z",
                "--cached",
                "--others",
                "--exclude-standard",
            ],
        )?;
        // A chart's dependencies are usually ignored by Git.
        listing += &git(
            &root,
            &[
                "ls-files",
                "-z",
                "--others",
                "--ignored",
                "--exclude-standard",
                "--",
                "*/charts/*.tgz",
            ],
        )?;
        Ok(Self {
            workspace: Workspace::copy(&root, listing.split_terminator('\0'))?,
            remotes: remotes.chain([root.display().to_string()]).collect(),
            root,
        })
    }

    fn has_remote(&self, url: &str) -> bool {
        self.remotes
            .iter()
            .any(|remote| is_same_repository(remote, url))
    }

    /// A fork or a mirror has another URL, and is known by the commit.
    fn check_repository(&self, url: &str, commit: &str) -> Result<(), String> {
        let shown = Repository::new(url, "", "");
        let shown = shown.url();
        if !commit.is_empty()
            && git(&self.root, &["merge-base", "--is-ancestor", commit, "HEAD"]).is_ok()
        {
            Ok(())
        } else if !url.is_empty() && !self.has_remote(url) {
            Err(format!(
                "it comes from {shown}, and this is not a checkout of that"
            ))
        } else if commit.is_empty() {
            Ok(())
        } else {
            Err(format!(
                "it is at the commit {commit:.12}, which this checkout's branch lacks; pull, or switch to the branch that it follows"
            ))
        }
    }

    /// Whether the checkout is exactly one of these commits.
    pub(crate) fn is_at(&self, commits: &[&str]) -> bool {
        self.clean_head()
            .is_ok_and(|head| commits.contains(&&*head))
    }

    /// The commit that the checkout is, with no change on top.
    pub(crate) fn clean_head(&self) -> anyhow::Result<String> {
        if !git(&self.root, &["status", "--porcelain"])?.is_empty() {
            bail!("it has changes that are not committed");
        }
        Ok(git(&self.root, &["rev-parse", "HEAD"])?.trim_end().into())
    }

    /// What has been proven so far.
    pub(crate) fn changes(&self) -> anyhow::Result<Vec<FileChange>> {
        let change = |(file, new): (String, String)| {
            let old =
                std::fs::read_to_string(self.root.join(&file)).with_context(|| file.clone())?;
            Ok(FileChange { file, old, new })
        };
        self.workspace.kept().into_iter().map(change).collect()
    }

    pub(crate) fn write(&self, changes: &[FileChange]) -> anyhow::Result<()> {
        for FileChange { file, new, .. } in changes {
            std::fs::write(self.root.join(file), new).with_context(|| file.clone())?;
        }
        Ok(())
    }

    /// Writes and commits these files alone. One that has other changes is refused before anything is written.
    pub(crate) fn commit(&self, changes: &[FileChange], message: &str) -> anyhow::Result<String> {
        let files: Vec<_> = changes.iter().map(|change| change.file.as_str()).collect();
        let on_files = |command: &[&str]| {
            git(
                &self.root,
                &[&["--literal-pathspecs"], command, &["--"], &files].concat(),
            )
        };
        let pending = on_files(&["status", "--porcelain"])?;
        if !pending.is_empty() {
            bail!("--commit would take along changes that you have not committed:\n{pending}");
        }
        self.write(changes)?;
        on_files(&["commit", "--quiet", "--message", message])
            .context("the files are changed, but could not be committed")?;
        Ok(git(&self.root, &["rev-parse", "--short", "HEAD"])?
            .trim_end()
            .into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_addresses_of_one_repository_are_the_same() {
        for (url, is_same) in [
            ("git@git.example.com:Team/fleet.git", true),
            ("ssh://git@git.example.com:2222/team/fleet", true),
            ("https://bot:secret@git.example.com/team/fleet/", true),
            ("https://git.example.com/team/other.git", false),
        ] {
            assert_eq!(
                is_same_repository("https://git.example.com/team/fleet.git", url),
                is_same,
                "{url}"
            );
        }
        assert!(is_same_repository(
            "file:///srv/fleet.git",
            "/srv/fleet.git"
        ));
    }
}
