//! The branch that a manager follows, as its server has it, and new branches that start there.
//!
//! Nothing here touches the working tree, the index or a local branch.

use anyhow::{Context, bail, ensure};

use super::scratch::Scratch;
use super::tools::run_with;
use super::writing::encoded_like;
use super::{Checkout, FileChange, git, is_same_repository};

/// How many earlier branches of one name are passed over because they were merged.
const MAX_NAMESAKES: usize = 100;

#[derive(Clone)]
pub(crate) struct Upstream {
    /// A remote's name, or a URL.
    remote: String,
    pub url: String,
    pub branch: String,
}

pub(crate) struct Branch {
    pub name: String,
    /// Whether the server has it already, and it is not merged.
    pub exists: bool,
}

impl Checkout {
    /// The remote that has `url`, or else `origin`, or else the first. Our own copy of a repository has only its URL.
    fn remote_for(&self, url: &str) -> anyhow::Result<(String, String)> {
        let listed = git(
            &self.root,
            &["config", "--get-regexp", r"^remote\..*\.url$"],
        )
        .unwrap_or_default();
        let named: Vec<_> = listed
            .lines()
            .filter_map(|line| line.strip_prefix("remote.")?.split_once(".url "))
            .collect();
        let found = named.iter().find(|(_, own)| is_same_repository(own, url));
        match (
            found
                .or(named.iter().find(|(name, _)| *name == "origin"))
                .or(named.first()),
            &self.copy_of,
        ) {
            (Some((name, url)), _) => Ok(((*name).into(), (*url).into())),
            (None, Some(url)) => Ok((url.clone(), url.clone())),
            (None, None) => bail!("the checkout has no remote"),
        }
    }

    /// The same repository at the head of `branch` on the server, or of its default branch if it has no such branch.
    pub(crate) fn at_upstream(&self, url: &str, branch: &str) -> anyhow::Result<Self> {
        let (remote, url) = self.remote_for(url)?;
        if self
            .upstream
            .as_ref()
            .is_none_or(|known| known.remote != remote)
            && self.copy_of.is_none()
        {
            git(
                &self.root,
                &[
                    "fetch",
                    "--quiet",
                    "--no-prune",
                    "--no-prune-tags",
                    "--",
                    &remote,
                ],
            )
            .with_context(|| format!("{remote} could not be fetched"))?;
        }
        // The name comes from the cluster, so it is only compared with what the server lists.
        let listed = git(
            &self.root,
            &[
                "ls-remote",
                "--symref",
                "--",
                &remote,
                "HEAD",
                "refs/heads/*",
            ],
        )?;
        let entries = || listed.lines().filter_map(|line| line.split_once('\t'));
        let tip = |name: &str| {
            entries()
                .find(|(_, reference)| reference.strip_prefix("refs/heads/") == Some(name))
                .map(|(commit, _)| (name.to_owned(), commit))
        };
        let default = || entries().find_map(|(target, _)| target.strip_prefix("ref: refs/heads/"));
        let (branch, commit) = tip(branch.trim_start_matches("refs/heads/"))
            .or_else(|| tip(default()?))
            .with_context(|| format!("{remote} has no default branch"))?;
        self.fetch_commit(&remote, commit)?;
        Ok(Self {
            copy_of: self.copy_of.clone(),
            upstream: Some(Upstream {
                remote,
                url,
                branch: branch.clone(),
            }),
            ..Self::at(&self.root, self.remotes.clone(), commit, &branch)?
        })
    }

    fn fetch_commit(&self, remote: &str, commit: &str) -> anyhow::Result<()> {
        ensure!(
            commit.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "the server has listed no commit"
        );
        if git(&self.root, &["cat-file", "-e", commit]).is_err() {
            git(
                &self.root,
                &["fetch", "--quiet", "--no-tags", "--", remote, commit],
            )?;
        }
        Ok(())
    }

    pub(crate) fn upstream(&self) -> anyhow::Result<&Upstream> {
        self.upstream
            .as_ref()
            .context("the branch that the manager follows is not known")
    }

    /// The first of `stem`, `stem-2` and so on that is free, or that is still waiting for its review.
    pub(crate) fn branch_named(&self, stem: &str) -> anyhow::Result<Branch> {
        let remote = &self.upstream()?.remote;
        let listed = git(
            &self.root,
            &["ls-remote", "--", remote, &format!("refs/heads/{stem}*")],
        )?;
        for number in 1..=MAX_NAMESAKES {
            let name = if number == 1 {
                stem.into()
            } else {
                format!("{stem}-{number}")
            };
            let Some(commit) = listed
                .lines()
                .find_map(|line| line.strip_suffix(&format!("\trefs/heads/{name}")))
            else {
                return Ok(Branch {
                    name,
                    exists: false,
                });
            };
            self.fetch_commit(remote, commit)?;
            if self.is_waiting(commit)? {
                return Ok(Branch { name, exists: true });
            }
        }
        bail!("too many merged branches are named {stem}; delete them")
    }

    /// Whether a branch can still be merged, and has not been: by a merge, a rebase, or a squash.
    fn is_waiting(&self, tip: &str) -> anyhow::Result<bool> {
        let git = |arguments: &[&str]| git(&self.root, arguments);
        if !git(&["cherry", &self.head, tip])?
            .lines()
            .any(|line| line.starts_with('+'))
        {
            return Ok(false);
        }
        let files = git(&[
            "diff",
            "--name-only",
            "-z",
            &format!("{}...{tip}", self.head),
        ])?;
        let range = format!("{tip}..{}", self.head);
        let listing = [
            "--literal-pathspecs",
            "log",
            "--first-parent",
            "--format=%H %T",
            &range,
            "--",
        ];
        let later = git(&[
            &listing[..],
            &files.split_terminator('\0').collect::<Vec<_>>(),
        ]
        .concat())?;
        // A commit that has the change already is not altered by merging the branch into it.
        Ok(later
            .lines()
            .filter_map(|line| line.split_once(' '))
            .all(|(commit, tree)| {
                git(&["merge-tree", "--write-tree", commit, tip])
                    .is_ok_and(|merged| merged.trim() != tree)
            }))
    }

    /// Makes a commit on top of the head that no branch points to.
    pub(crate) fn commit_apart(
        &self,
        changes: &[FileChange],
        message: &str,
    ) -> anyhow::Result<String> {
        let scratch = Scratch::new()?;
        let index = scratch.path().join("index");
        let git = |arguments: &[&str]| {
            anyhow::Ok(
                run_with("git", arguments, &self.root, &[("GIT_INDEX_FILE", &index)])?
                    .stdout
                    .trim_end()
                    .to_owned(),
            )
        };
        git(&["read-tree", &self.head])?;
        for FileChange { file, new, .. } in changes {
            let Some(text) = new else {
                // It asks for a working tree, and does not look at it.
                git(&[
                    "--work-tree=.",
                    "update-index",
                    "--force-remove",
                    "--",
                    file,
                ])?;
                continue;
            };
            let saved = self
                .store
                .read(&format!("{}:{file}", self.head))
                .unwrap_or_default();
            scratch.write("content", &encoded_like(&saved, text))?;
            let blob = git(&[
                "hash-object",
                "-w",
                "--no-filters",
                &scratch.path().join("content").to_string_lossy(),
            ])?;
            let entry = git(&["--literal-pathspecs", "ls-tree", &self.head, "--", file])?;
            let mode = entry.split_once(' ').map_or("100644", |(mode, _)| mode);
            git(&["update-index", "--add", "--cacheinfo", mode, &blob, file])?;
        }
        // Unlike `git commit`, this does not go by that setting.
        let signing = if git(&["config", "--type=bool", "commit.gpgSign"])
            .is_ok_and(|value| value == "true")
        {
            "--gpg-sign"
        } else {
            "--no-gpg-sign"
        };
        git(&[
            "commit-tree",
            signing,
            "-p",
            &self.head,
            "-m",
            message,
            &git(&["write-tree"])?,
        ])
    }

    /// Returns what the server has answered. `options` are left out for a server that takes none.
    pub(crate) fn push(
        &self,
        commit: &str,
        branch: &str,
        options: &[String],
    ) -> anyhow::Result<String> {
        let Upstream {
            remote,
            url,
            branch: followed,
        } = self.upstream()?;
        ensure!(
            branch != followed,
            "{branch} is the branch that the manager follows"
        );
        let is_local =
            url.starts_with("file:") || !url.contains(':') || url.starts_with(['/', '.']);
        ensure!(
            self.copy_of.is_none() || !is_local,
            "the cluster names a folder on this machine as its repository, and a push would run that folder's hooks; run this in a checkout"
        );
        let refspec = format!("{commit}:refs/heads/{branch}");
        let push = |options: &[String]| {
            let options = options.iter().flat_map(|option| ["--push-option", option]);
            let arguments: Vec<_> = ["push", "--no-follow-tags", "--recurse-submodules=no"]
                .into_iter()
                .chain(options)
                .chain(["--", remote, &refspec])
                .collect();
            run_with("git", &arguments, &self.root, &[("LC_ALL", "C".as_ref())])
        };
        let pushed = match push(options) {
            Err(error) if error.to_string().contains("does not support push options") => push(&[]),
            pushed => pushed,
        }?;
        let answer = pushed
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("remote:"))
            .map(str::trim);
        Ok(answer
            .filter(|line| !line.is_empty())
            .collect::<Vec<_>>()
            .join("\n"))
    }
}
