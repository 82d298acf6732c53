//! What `backport` and `edit` do with their changes: place them, show them, and write, commit or push them.

use anstream::eprintln;
use anyhow::{Context, bail};
use serde::Serialize;
use serde_json::{Value, json};

use super::Exit;
use super::flags::Format;
use crate::git::checkout::FileChange;
use crate::git::commands::backport::Backport;
use crate::git::commands::pull_request::{Proposal, PullRequest};
use crate::git::commands::selection::RefusedEdit;
use crate::git::commands::survey::Survey;
use crate::git::compare::text;
use crate::k8s::object::shell_word;
use crate::text::{count, credentials, output, printable};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Destination {
    Nowhere,
    WorkingTree,
    Commit,
    PullRequest,
}

pub(super) struct Delivery<'a> {
    pub destination: Destination,
    pub must_ask: bool,
    pub ticket: Option<&'a str>,
    pub format: Format,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Delivered {
    files: Vec<Value>,
    commit: Option<String>,
    pull_requests: Vec<PullRequest>,
    notes: Vec<String>,
    /// How often kustomize or Helm was run, or plain files were read.
    renderings: u64,
    pub refused: Vec<RefusedEdit>,
    #[serde(skip)]
    pub was_declined: bool,
}

impl Delivered {
    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty() && self.refused.is_empty()
    }

    pub(super) fn refuse(&mut self, refused: RefusedEdit) {
        say(&format!(
            "cannot place {}: {}",
            refused.field, refused.cause
        ));
        self.refused.push(refused);
    }

    pub(super) fn finish(&self, format: Format) -> anyhow::Result<Exit> {
        format.print(self, String::new)?;
        Ok(if self.refused.is_empty() && !self.was_declined {
            Exit::Success
        } else {
            Exit::Finding
        })
    }
}

fn say(line: &str) {
    eprintln!("{}", printable(&credentials::hide(line)));
}

impl Delivery<'_> {
    /// Delivers all of the changes or, if one cannot be placed, none.
    pub(super) fn deliver(
        &self,
        survey: &Survey<'_>,
        backport: &mut Backport,
        delivered: &mut Delivered,
    ) -> anyhow::Result<()> {
        let changes = survey.with_progress(|| backport.place(survey))?;
        delivered.renderings = survey.renderings();
        if !backport.refused.is_empty() {
            for refused in &backport.refused {
                delivered.refuse(refused.clone());
            }
            if let Some(rest) = backport.placeable_rest() {
                let flags: Vec<_> = rest
                    .iter()
                    .map(|label| format!("--field {}", shell_word(label)))
                    .collect();
                say(&format!("To place the rest, give {}", flags.join(" ")));
            }

            return Ok(());
        }
        for change in &changes {
            let diff = text::diff(&change.file, change.old.as_deref(), change.new.as_deref());
            if self.format == Format::Text {
                output::print(&diff)?;
            }
            delivered
                .files
                .push(json!({"file": change.file, "diff": diff}));
        }
        for note in &backport.notes {
            say(note);
            delivered.notes.push(note.clone());
        }
        if changes.is_empty() {
            return Ok(());
        }
        self.write(survey, backport, &changes, delivered)
    }

    fn is_agreed(&self, question: &str, delivered: &mut Delivered) -> anyhow::Result<bool> {
        let is_agreed = !self.must_ask
            || output::confirm(question)?.context("there is no terminal to ask on; give --yes")?;
        delivered.was_declined |= !is_agreed;
        Ok(is_agreed)
    }

    fn write(
        &self,
        survey: &Survey<'_>,
        backport: &Backport,
        changes: &[FileChange],
        delivered: &mut Delivered,
    ) -> anyhow::Result<()> {
        let (checkout, files) = (survey.checkout()?, count(changes.len(), "file"));
        match self.destination {
            Destination::Nowhere => eprintln!("Rendered and proven. {files} would change."),
            Destination::Commit => {
                let commit = checkout.commit(changes, &backport.commit_message(self.ticket))?;
                eprintln!(
                    "Rendered and proven. Committed {files} as {commit}; push it for review."
                );
                delivered.commit = Some(commit);
            }
            Destination::WorkingTree
                if self.is_agreed("Write this into the checkout?", delivered)? =>
            {
                for file in checkout.write(changes, false)? {
                    output::warn(&format!(
                        "{file} also has changes of yours that are not committed, and those were not rendered"
                    ));
                }
                eprintln!("Rendered and proven. Changed {files}; commit and push it for review.");
            }
            Destination::WorkingTree => {}
            Destination::PullRequest => {
                let proposal = Proposal::new(checkout, backport, self.ticket)?;
                let question = format!(
                    "Push this as {}, and open a pull request?",
                    proposal.branch.name
                );
                if proposal.branch.exists || self.is_agreed(&question, delivered)? {
                    let opened = proposal.open(changes)?;
                    say(&match opened.commit {
                        Some(_) => format!(
                            "Rendered and proven. Pushed the branch {}, to be merged into {}.",
                            opened.branch, opened.base
                        ),
                        None => format!(
                            "The branch {} has this already, and waits to be merged into {}.",
                            opened.branch, opened.base
                        ),
                    });
                    opened.answer.lines().for_each(say);
                    delivered.commit.clone_from(&opened.commit);
                    delivered.pull_requests.push(opened);
                }
            }
        }
        Ok(())
    }

    /// Fails before the user has put work into what could not be delivered.
    pub(super) fn check_can_ask(&self) -> anyhow::Result<()> {
        if self.must_ask
            && self.destination != Destination::Nowhere
            && !std::io::IsTerminal::is_terminal(&std::io::stdin())
        {
            bail!("there is no terminal to ask on; give --yes, or --dry-run");
        }
        Ok(())
    }
}
