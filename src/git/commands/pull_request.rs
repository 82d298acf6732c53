//! Offers checked changes for review, with the user's own Git and `gh`. It holds no token, and calls no forge's API.

use std::fmt::Write;
use std::rc::Rc;

use anyhow::Context;
use serde::Serialize;

use super::backport::Backport;
use crate::git::checkout::scratch::Scratch;
use crate::git::checkout::tools::run;
use crate::git::checkout::upstream::{Branch, Upstream};
use crate::git::checkout::{Checkout, FileChange, address};
use crate::text::{credentials, printable, shortened};

/// A push option must fit one packet of Git's protocol.
const MAX_DESCRIPTION_BYTES: usize = 16 << 10;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PullRequest {
    pub branch: String,
    pub base: String,
    /// It is absent if the branch was there already.
    pub commit: Option<String>,
    /// The pull request's own, or the server's link for opening it.
    pub url: Option<String>,
    /// What the server or `gh` has said.
    pub answer: String,
}

/// A pull request that is about to be made.
pub(crate) struct Proposal<'a> {
    checkout: Rc<Checkout>,
    backport: &'a Backport,
    ticket: Option<&'a str>,
    pub branch: Branch,
}

/// Inside a fence, a forge takes no text for a mention, a link or a command.
fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{language}\n{text}\n{fence}\n")
}

fn link_in(text: &str) -> Option<String> {
    text.split_whitespace()
        .rfind(|word| word.starts_with("https://") || word.starts_with("http://"))
        .map(str::to_owned)
}

impl<'a> Proposal<'a> {
    pub(crate) fn new(
        checkout: Rc<Checkout>,
        backport: &'a Backport,
        ticket: Option<&'a str>,
    ) -> anyhow::Result<Self> {
        let branch = checkout.branch_named(&backport.branch_name(&checkout.upstream()?.branch))?;
        Ok(Self {
            checkout,
            backport,
            ticket,
            branch,
        })
    }

    fn description(&self) -> String {
        let lines = |lines: &[String]| {
            lines
                .iter()
                .map(|line| printable(&credentials::hide(line)).clone())
                .collect::<Vec<_>>()
                .join("\n")
        };
        let mut text = String::new();
        if let Some(tickets) = self.backport.tickets(self.ticket) {
            let _ = writeln!(text, "Ticket:\n{}", fenced("", &lines(&[tickets])));
        }
        let rendered = shortened(&lines(&self.backport.rendered), MAX_DESCRIPTION_BYTES);
        let _ = write!(
            text,
            "With this commit, the manager renders:\n{}",
            fenced("diff", &rendered)
        );
        let notes = self.backport.notes.clone();
        if !notes.is_empty() {
            text += &fenced("", &shortened(&lines(&notes), MAX_DESCRIPTION_BYTES));
        }
        text
    }

    pub(crate) fn open(self, changes: &[FileChange]) -> anyhow::Result<PullRequest> {
        let (upstream, branch) = (self.checkout.upstream()?, &self.branch.name);
        let message = self.backport.commit_message(self.ticket);
        let (title, description) = (
            message.lines().next().unwrap_or_default(),
            self.description(),
        );
        let (mut commit, mut answer) = (None, String::new());
        if !self.branch.exists {
            // These are GitLab's. Other servers pass over them.
            let options = [
                "merge_request.create".into(),
                format!("merge_request.target={}", upstream.branch),
                format!("merge_request.title={title}"),
                format!(
                    "merge_request.description={}",
                    description.replace("\\n", "\\ n").replace('\n', "\\n")
                ),
            ];
            let made = self.checkout.commit_apart(changes, &message)?;
            answer = self
                .checkout
                .push(&made, branch, &options)
                .with_context(|| format!("the branch {branch} could not be pushed"))?;
            commit = Some(made);
        }
        if address(&upstream.url)
            .split('/')
            .next()
            .is_some_and(|host| host.contains("github"))
            || answer.contains("/pull/new/")
        {
            let earlier = self
                .branch
                .exists
                .then(|| earlier_on_github(upstream, branch))
                .transpose();
            let asked = earlier.and_then(|url| match url.filter(|url| !url.is_empty()) {
                Some(url) => Ok(url),
                None => with_gh(upstream, branch, title, &description),
            });
            answer = match asked {
                Ok(said) => said,

                Err(error) => format!("{answer}\n{error:#}").trim().into(),
            };
        }
        let answer = credentials::hide(&answer);
        Ok(PullRequest {
            branch: branch.clone(),
            base: upstream.branch.clone(),
            commit,
            url: link_in(&answer),
            answer,
        })
    }
}

/// The URL of the branch's pull request, or an empty text. `gh` itself would open another for one that was closed.
fn earlier_on_github(upstream: &Upstream, branch: &str) -> anyhow::Result<String> {
    let (repository, head) = (
        format!("--repo={}", address(&upstream.url)),
        format!("--head={branch}"),
    );
    let arguments = [
        "pr",
        "list",
        &repository,
        &head,
        "--state=all",
        "--json=url",
        "--jq=.[].url",
    ];
    Ok(run("gh", &arguments, Scratch::new()?.path())?.trim().into())
}

fn with_gh(
    upstream: &Upstream,
    branch: &str,
    title: &str,
    description: &str,
) -> anyhow::Result<String> {
    let scratch = Scratch::new()?;
    scratch.write("description", description.as_bytes())?;
    let flags = [
        ("repo", &*address(&upstream.url)),
        ("head", branch),
        ("base", &upstream.branch),
        ("title", title),
        ("body-file", "description"),
    ];
    let flags = flags.map(|(name, value)| format!("--{name}={value}"));
    let arguments: Vec<_> = ["pr", "create"]
        .into_iter()
        .chain(flags.iter().map(String::as_str))
        .collect();
    Ok(run("gh", &arguments, scratch.path())?.trim().into())
}
