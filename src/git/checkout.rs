//! A Git repository on the user's machine. Only what is committed is read.

mod fetch;
pub(super) mod scratch;
pub(super) mod tools;
mod tree;
pub(crate) mod upstream;
mod writing;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use jiff::Timestamp;

pub(super) use self::fetch::fetch;
use self::tools::run;
use self::tree::Store;
pub(super) use self::tree::Tree;
use self::upstream::Upstream;
pub(crate) use self::writing::FileChange;
use crate::gitops::Repository;
use crate::gitops::source_settings::Origin;

pub(crate) struct Checkout {
    root: PathBuf,
    remotes: Vec<String>,
    /// The commit that was checked out when this was opened.
    head: String,
    /// Empty if no branch is checked out.
    branch: String,
    /// Whether `head` also stands for the tip of the branch that a manager follows.
    is_fixed: bool,
    /// The URL of a repository that is our own copy, and no checkout of the user's.
    copy_of: Option<String>,
    /// Where `head` is the tip of a branch, if it was asked of the server.
    upstream: Option<Upstream>,
    store: Store,
    /// Git's answers, since many managers ask the same.
    answers: RefCell<HashMap<String, Option<String>>>,
}

fn git(folder: &Path, arguments: &[&str]) -> anyhow::Result<String> {
    run("git", arguments, folder)
}

/// One spelling for the HTTPS, SSH and local addresses of a repository.
pub(super) fn address(url: &str) -> String {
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
        let branch = git(&root, &["branch", "--show-current"])?;
        Self::at(
            &root,
            remotes.chain([root.display().to_string()]).collect(),
            "HEAD",
            branch.trim_end(),
        )
    }

    /// The checkout that `folder` lies in, at any depth.
    pub(crate) fn around(folder: &Path) -> Option<Self> {
        Self::open(
            git(folder, &["rev-parse", "--show-toplevel"])
                .ok()?
                .trim_end()
                .as_ref(),
        )
        .ok()
    }

    fn at(root: &Path, remotes: Vec<String>, head: &str, branch: &str) -> anyhow::Result<Self> {
        Ok(Self {
            // A repository without any commit renders nothing.
            head: git(root, &["rev-parse", "--verify", head])
                .unwrap_or_default()
                .trim_end()
                .into(),
            store: Store::open(root)?,
            root: root.into(),
            remotes,
            branch: branch.into(),
            is_fixed: false,
            copy_of: None,
            upstream: None,
            answers: RefCell::default(),
        })
    }

    /// With a commit, it is read as if that were the last one of its branch.
    pub(crate) fn fixed_at(self, commit: Option<&str>) -> Self {
        match commit {
            Some(commit) => Self {
                head: commit.into(),
                is_fixed: true,
                ..self
            },
            None => self,
        }
    }

    /// Whether it has the commit, after fetching from its remotes if need be. No branch and no file changes.
    pub(crate) fn obtain(&self, commit: &str) -> bool {
        if !self.has_commit(commit) {
            // A remote that cannot be reached leaves the commit missing, which the caller reports.
            let _ = git(&self.root, &["fetch", "--quiet", "--all"]);
            self.answers.borrow_mut().clear();
        }
        self.has_commit(commit)
    }

    pub(crate) fn head(&self) -> &str {
        &self.head
    }

    /// What Git prints, or `None` if it fails.
    fn ask(&self, arguments: &[&str]) -> Option<String> {
        let mut answers = self.answers.borrow_mut();
        let answer = answers.entry(arguments.join(" "));
        answer
            .or_insert_with(|| {
                git(&self.root, arguments)
                    .ok()
                    .map(|text| text.trim_end().into())
            })
            .clone()
    }

    /// The name comes from the cluster, so it must not pass for a flag.
    fn resolve(&self, name: &str) -> Option<String> {
        self.ask(&[
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            &format!("{name}^{{commit}}"),
        ])
    }

    pub(super) fn has_commit(&self, commit: &str) -> bool {
        !commit.is_empty() && self.resolve(commit).is_some()
    }

    pub(crate) fn contains(&self, later: &str, earlier: &str) -> bool {
        later == earlier
            || self
                .ask(&["merge-base", "--is-ancestor", earlier, later])
                .is_some()
    }

    pub(super) fn has_remote(&self, url: &str) -> bool {
        self.remotes
            .iter()
            .any(|remote| is_same_repository(remote, url))
    }

    /// A fork or a mirror has another URL, and is known by its commits.
    pub(super) fn is_of(&self, origin: &Origin) -> bool {
        let mut commits = origin
            .applied
            .iter()
            .map(|applied| &applied.commit)
            .chain([&origin.fetched]);
        origin.url.is_empty()
            || self.has_remote(&origin.url)
            || commits.any(|commit| self.has_commit(commit))
    }

    /// Whether the manager follows a tag, a commit or a range of versions, which no new commit moves.
    fn is_pinned(&self, origin: &Origin) -> bool {
        let name = origin.follows.trim_start_matches("refs/tags/");
        let is_commit = name.len() >= 7 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_range = name.contains(['*', '>', '<', '^', '~', '=', ' '])
            || name.to_lowercase().ends_with(".x");
        is_commit
            || is_range
            || name != origin.follows
            || self.resolve(&format!("refs/tags/{name}")).is_some()
    }

    /// The name of the branch that the manager follows, if that is known.
    fn followed_branch(&self, origin: &Origin) -> Option<String> {
        match origin.follows.trim_start_matches("refs/heads/") {
            "" => None,
            "HEAD" => Some(
                self.ask(&["symbolic-ref", "--short", "refs/remotes/origin/HEAD"])?
                    .strip_prefix("origin/")?
                    .into(),
            ),
            name => Some(name.into()),
        }
    }

    fn tip_of(&self, origin: &Origin) -> String {
        let other = self
            .followed_branch(origin)
            .filter(|name| *name != self.branch);
        let found = other.and_then(|name| {
            ["refs/remotes/origin", "refs/heads"]
                .iter()
                .find_map(|place| self.resolve(&format!("{place}/{name}")))
        });
        found.unwrap_or_else(|| self.head.clone())
    }

    /// The commit that the manager would apply if it ran now, once the commits on its branch here are pushed.
    pub(super) fn next_commit(&self, origin: &Origin) -> Result<String, String> {
        let fetched = &origin.fetched;
        let is_of_its_branch = || {
            !self.has_commit(fetched)
                || self.contains(fetched, &self.head)
                || self.contains(&self.head, fetched)
        };
        if self.is_fixed && !self.is_pinned(origin) && is_of_its_branch() {
            return Ok(self.head.clone());
        }
        if !fetched.is_empty() && !self.has_commit(fetched) {
            return Err(lacks(fetched));
        }
        if self.is_pinned(origin) {
            let known = Some(fetched.clone()).filter(|commit| !commit.is_empty());
            return known
                .or_else(|| self.resolve(&origin.follows))
                .ok_or_else(|| format!("this checkout lacks {}; fetch it", origin.follows));
        }
        let tip = self.tip_of(origin);
        Ok(if fetched.is_empty() || self.contains(&tip, fetched) {
            tip
        } else {
            fetched.clone()
        })
    }

    /// Fails with the cause unless a commit on the checked-out branch can reach the manager.
    pub(super) fn check_is_followed(&self, origin: &Origin) -> Result<(), String> {
        let follows = &origin.follows;
        if self.is_pinned(origin) {
            return Err(format!("it follows {follows}, which no new commit changes"));
        }
        let next = self.next_commit(origin)?;
        let default = self.followed_branch(&Origin {
            follows: "HEAD".into(),
            ..Origin::default()
        });
        let is_main_line =
            ["main", "master"].contains(&&*self.branch) || default.as_ref() == Some(&self.branch);
        // Any other local branch may be on its way into the one that the manager follows.
        if (is_main_line || self.upstream.is_some())
            && self
                .followed_branch(origin)
                .is_some_and(|name| name != self.branch)
        {
            Err(format!(
                "it follows the branch {follows}, and {} is checked out",
                self.branch
            ))
        } else if self.contains(&self.head, &next) {
            Ok(())
        } else {
            Err(format!(
                "it is at the commit {next:.12}, which this checkout's branch lacks; pull, or switch to the branch that it follows"
            ))
        }
    }

    /// The commits that led to `tip` and change one of `paths`, or anything if there are none. The latest comes first.
    pub(super) fn history(
        &self,
        tip: &str,
        until: Option<Timestamp>,
        paths: &[&str],
        most: usize,
    ) -> Vec<(String, i64)> {
        let limits = [
            format!("--max-count={most}"),
            format!("--min-age={}", until.unwrap_or(Timestamp::MAX).as_second()),
        ];
        let listed = self.ask(
            &[
                &[
                    "--literal-pathspecs",
                    "rev-list",
                    "--first-parent",
                    "--timestamp",
                    &limits[0],
                    &limits[1],
                    tip,
                    "--",
                ],
                paths,
            ]
            .concat(),
        );
        let entry = |line: &str| {
            line.split_once(' ')
                .and_then(|(time, commit)| Some((commit.into(), time.parse().ok()?)))
        };
        listed
            .unwrap_or_default()
            .lines()
            .filter_map(entry)
            .collect()
    }

    /// The files of a commit that hold any of these words.
    pub(super) fn files_with(&self, commit: &str, words: &[&str]) -> Vec<String> {
        let patterns = words.iter().flat_map(|word| ["-e", word]);
        let arguments: Vec<_> = ["grep", "-l", "-z", "-F"]
            .into_iter()
            .chain(patterns)
            .chain([commit])
            .collect();
        let found = self.ask(&arguments).unwrap_or_default();
        found
            .split_terminator('\0')
            .filter_map(|entry| Some(entry.split_once(':')?.1.into()))
            .collect()
    }
}

pub(super) fn lacks(commit: &str) -> String {
    format!("it is at the commit {commit:.12}, which this checkout lacks; pull")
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
