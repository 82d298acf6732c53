//! The warning or denial that appears in somebody's terminal.

pub(crate) mod advice;
mod edit_command;

use self::advice::{forecast_text, place_text};
use self::edit_command::edit_command;
use super::unlocking::unlock_command;
use super::{Advice, Decision, Edit, Fate, Reason};
use crate::fields::sensitive::label;
use crate::gitops::ownership::{Check, Evidence, OwnershipState};
use crate::gitops::{self, manager_title};
use crate::k8s::admission::Operation;
use crate::k8s::object::{NAMESPACE, ObjectRef, SECRET};
use crate::policy::Verdict;
use crate::text::{count, printable, shortened};

/// The API server may cut a longer warning, and drops one with a line break.
const MAX_WARNING_BYTES: usize = 256;
const MAX_DENIAL_LINE_BYTES: usize = 512;
/// Short enough that the object, its manager and the forecast fit into one warning.
const MAX_NAME_BYTES: usize = 84;
const MAX_FIELDS_SHOWN: usize = 5;
pub(crate) const MANAGER_NOT_READABLE: &str = "Its manager may undo your edit at once. If you may not read the manager, ask its owner to pause it, or unlock with --pause.";

const UNNAMED: &str = "a GitOps manager that is not visible to you";

const DRY_RUN: &str = "This is a dry run. The real write would";
const DENIED: &str = "be denied";

/// What the real write would get, by the warnings of its dry run.
pub(crate) fn action_in(warnings: &[String]) -> Option<Verdict> {
    let outcome = warnings
        .iter()
        .find_map(|warning| Some(warning.split_once(DRY_RUN)?.1))?;
    Some(if outcome.contains(DENIED) {
        Verdict::Deny
    } else {
        Verdict::Warn
    })
}

pub(crate) struct Message<'a> {
    pub edit: &'a Edit<'a>,
    pub decision: &'a Decision,
    pub advice: &'a Advice,
    /// The policy's `message.note`.
    pub note: &'a str,
}

impl Message<'_> {
    pub(crate) fn warnings(&self) -> Vec<String> {
        let headline = match &self.advice.forecast {
            Some(forecast) => format!(
                "{}; {}.",
                self.headline(),
                forecast_text(forecast, self.edit.request.operation)
            ),
            None => format!("{}.", self.headline()),
        };
        let place =
            place_text(&self.advice.locations).map(|place| format!("Change it in {place}."));
        let lines = [Some(headline), place.or_else(|| self.next_step())]
            .into_iter()
            .flatten()
            .chain(self.unlock_lines())
            .chain(self.note());
        lines
            .map(|line| shortened(&printable(&line), MAX_WARNING_BYTES))
            .collect()
    }

    /// The warnings for a dry run that passes. The last says what the real write would get.
    pub(crate) fn dry_run_warnings(&self) -> Vec<String> {
        let outcome = match self.decision.action() {
            Verdict::Deny => DENIED,
            _ => "be allowed with this warning",
        };
        let mut warnings = self.warnings();
        warnings.push(format!("{DRY_RUN} {outcome}."));
        warnings
    }

    /// A dry run has no `record`.
    pub(crate) fn denial(&self, record: Option<&str>) -> String {
        let forecast = self
            .advice
            .forecast
            .as_ref()
            .map(|forecast| forecast_text(forecast, self.edit.request.operation));
        let details = [
            ("you changed:", self.changed_fields()),
            ("too large:", self.budget_hint()),
            ("if allowed:", forecast),
            ("change it in:", place_text(&self.advice.locations)),
            (
                "to commit it:",
                self.can_go_to_git()
                    .then(|| edit_command(self.edit, &self.decision.object)),
            ),
            ("in emergency:", Some(self.emergency_command())),
            ("if routine:", self.operations_hint()),
            ("note:", self.note()),
            ("record:", record.map(str::to_owned)),
        ];
        let details = details
            .into_iter()
            .filter_map(|(name, text)| Some(format!("  {name:<15}{}", text?)));
        let lines = [String::new(), format!("{}.", self.headline())]
            .into_iter()
            .chain(details);
        defuse(
            &lines
                .map(|line| shortened(&printable(&line), MAX_DENIAL_LINE_BYTES))
                .collect::<Vec<_>>()
                .join("\n"),
        )
    }

    pub(crate) fn is_of_an_uninstall(&self) -> bool {
        self.decision.situation == Reason::ContainsManaged && self.decision.object.is(SECRET)
    }

    /// For those who are not told the place.
    fn next_step(&self) -> Option<String> {
        let command = format!(
            "handsoff backport {} --repo .",
            self.decision.object.for_kubectl()
        );
        (self.can_go_to_git() && self.decision.unlock.is_none())
            .then(|| format!("Put it in Git, in a checkout: {command}"))
    }

    fn can_go_to_git(&self) -> bool {
        self.edit.is(Operation::Update)
            && matches!(self.decision.situation, Reason::Managed | Reason::Suspended)
            && !self.decision.object.is(SECRET)
    }

    fn budget_hint(&self) -> Option<String> {
        let hint = "it could not all be checked in time, so it gets the stricter answer; try it in smaller steps";
        self.decision.over_budget.then(|| hint.into())
    }

    fn operations_hint(&self) -> Option<String> {
        let paths = &self.advice.possible_operations;
        if paths.is_empty() || paths.len() > MAX_FIELDS_SHOWN {
            return None;
        }
        let ObjectRef { group, kind, .. } = &self.decision.object;
        let group = if group.is_empty() { "core" } else { group };
        Some(format!(
            "an administrator can allow it in the policy: operations: [{{kinds: [{group}/{kind}], paths: [{}]}}]",
            paths.join(", ")
        ))
    }

    fn note(&self) -> Option<String> {
        Some(self.note.trim().to_owned()).filter(|note| !note.is_empty())
    }

    pub(crate) fn headline(&self) -> String {
        let object = name(&self.decision.object.to_string());
        let evidence = self.advice.answer.deciding();
        let manager = match (&self.advice.answer.lead, &self.advice.manager) {
            (Some(lead), _) | (None, Some(lead)) => title(lead),
            (None, None) => managers(evidence),
        };
        match self.decision.situation {
            Reason::MemberList if self.edit.is(Operation::Create) => {
                format!(
                    "{object} brings a list of objects that another manager has; leave out its status"
                )
            }
            Reason::MemberList => {
                format!(
                    "{object} keeps a list of what it manages and has deployed, which only its controller may write"
                )
            }
            Reason::ContainsManaged if self.decision.over_budget => {
                format!(
                    "Deleting {object} reaches more objects managed by GitOps than could be counted in time"
                )
            }
            Reason::ContainsManaged if self.is_of_an_uninstall() => {
                format!("Uninstalling this release deletes {}", self.contents())
            }
            Reason::LikelyOperation => {
                format!("This looks like a trigger, but {object} is managed by {manager}")
            }
            Reason::ContainsManaged => {
                format!("Deleting {object} also deletes {}", self.contents())
            }
            Reason::LowersMode => format!(
                "This label change lowers the protection of what GitOps manages in {object}"
            ),
            Reason::ForeignSync => {
                format!(
                    "This sync of {object} brings its own manifests or source, not those in Git"
                )
            }
            Reason::PausedSync => self.paused_headline(&object),
            Reason::OtherRevision => {
                format!(
                    "This sync of {object} deploys a revision that Argo CD has neither compared nor deployed before"
                )
            }
            Reason::Operation if self.decision.manager.as_ref() == Some(&self.decision.object) => {
                format!("This is a sync of {object}")
            }
            Reason::ForgedClaim => {
                let claimed = self
                    .decision
                    .manager
                    .as_ref()
                    .map_or_else(String::new, title);
                format!(
                    "{object} now claims to belong to {claimed}, which does not list it and may prune it"
                )
            }
            Reason::Unknown => {
                format!("It could not be established whether GitOps manages {object}")
            }
            Reason::Unmanaged => {
                let namespace = name(&self.decision.object.namespace);
                let doubt = if self.decision.answer.state == OwnershipState::Unknown {
                    "known to be "
                } else {
                    ""
                };
                format!(
                    "{object} is not {doubt}in Git, and everything in {namespace} should be; add it there"
                )
            }
            Reason::Inherited => match &self.advice.answer.via {
                Some(via) => {
                    format!(
                        "{object} belongs to {}, which is managed by {manager}",
                        name(&via.object.to_string())
                    )
                }
                None => format!("{object} belongs to an object that is managed by {manager}"),
            },
            Reason::Shared if evidence.recorders.len() > 1 => {
                format!("{object} is managed by both {}", managers(evidence))
            }
            Reason::Shared => format!("{object} has several managers, among them {manager}"),
            Reason::Disagree => disagreement(&object, evidence),
            Reason::Claimed => format!(
                "{object} says that it belongs to {manager}{}",
                doubt(evidence)
            ),
            Reason::OptedOut => format!(
                "{object} is managed by {manager}, but opted out of its reconciling; Git will not show this edit"
            ),
            _ if evidence.is_stale() => {
                format!("{object} is managed by {manager} (stale: as last seen)")
            }
            _ => format!("{object} is managed by {manager}"),
        }
    }

    fn paused_headline(&self, object: &str) -> String {
        let holders = self
            .advice
            .paused_for
            .iter()
            .map(|purpose| format!("{} for {}", name(&purpose.user), name(&purpose.ticket)));
        let holders =
            Some(holders.collect::<Vec<_>>().join(" and ")).filter(|text| !text.is_empty());
        format!(
            "{object} is paused by {}; a sync would undo that fix",
            holders.as_deref().unwrap_or("handsoff for an incident")
        )
    }

    fn contents(&self) -> String {
        let total = self
            .decision
            .contents
            .as_ref()
            .map_or(0, crate::decision::Contents::total);
        let named = &self.advice.contents;
        let whose = match named.0.keys().next() {
            None => "GitOps".into(),
            Some(only) if named.0.len() == 1 && named.total() == total => title(only),
            Some(_) => {
                let shares = named
                    .0
                    .iter()
                    .map(|(manager, share)| format!("{} ({share})", title(manager)));
                let others =
                    (total > named.total()).then(|| format!("others ({})", total - named.total()));
                shares.chain(others).collect::<Vec<_>>().join(", ")
            }
        };
        let bound = if self.decision.may_keep_contents {
            "up to "
        } else {
            ""
        };
        format!("{bound}{} managed by {whose}", count(total, "object"))
    }

    fn changed_fields(&self) -> Option<String> {
        let changes = &self.edit.changes;
        let shown = changes.list.iter().take(MAX_FIELDS_SHOWN);
        let mut fields: Vec<_> = shown
            .map(|change| shortened(&label(&self.decision.object, change), 120))
            .collect();
        if changes.list.len() > fields.len() {
            let at_least = if changes.cut { "at least " } else { "" };
            fields.push(format!(
                "and {at_least}{} more",
                changes.list.len() - fields.len()
            ));
        }
        if let Some(change) = self.edit.rewritten_declaration() {
            let field = label(&self.decision.object, &change);
            if !fields.contains(&field) {
                fields.push(field);
            }
        }
        (!fields.is_empty()).then(|| fields.join(", "))
    }

    fn emergency_command(&self) -> String {
        let Decision {
            object,
            reaches_beyond,
            ..
        } = self.decision;
        // Without the flag, unlocking a Namespace covers only what is in it.
        let mut command = unlock_command(object, *reaches_beyond || object.is(NAMESPACE));
        // `unlock` takes the name of an object that neither exists nor is listed for a typo.
        if self.decision.situation == Reason::Unmanaged && self.edit.is(Operation::Create) {
            command = unlock_command(&NAMESPACE.named("", &object.namespace), false);
        }
        // Without a pause, the manager would undo the fix.
        if matches!(
            self.decision.situation,
            Reason::Managed | Reason::Suspended | Reason::Shared | Reason::Disagree
        ) {
            command += " --pause";
        }
        // An unlock is for a person, and Argo CD's UI writes under its own name.
        let is_through_ui = gitops::is_argo_api_server(&self.edit.request.user_info.username);
        if is_through_ui {
            format!("{command}, and then use kubectl")
        } else {
            command
        }
    }

    fn unlock_lines(&self) -> Vec<String> {
        let Some(unlocked) = &self.decision.unlock else {
            return Vec::new();
        };
        let mut lines = vec![format!(
            "Unlocked until {:.0}: {}",
            unlocked.until, unlocked.unlock.reason
        )];
        for (position, step) in self.advice.pause.iter().enumerate() {
            let opening = if position == 0 {
                "To keep your edit, pause it"
            } else {
                "Then"
            };
            lines.push(format!("{opening}: {}", step.command()));
        }
        if !self.advice.pause.is_empty()
            && self
                .advice
                .manager
                .as_ref()
                .is_some_and(|manager| manager.hub.is_empty())
        {
            lines.push(format!(
                "Or in one step: {} --pause",
                unlock_command(&self.decision.object, false)
            ));
        }
        let will_stay = self
            .advice
            .forecast
            .as_ref()
            .is_some_and(|forecast| matches!(forecast.fate, Fate::Unnoticed | Fate::Waits));
        if self.advice.manager.is_none()
            && !will_stay
            && self.decision.situation == Reason::Managed
            && self.decision.is_unlocked_without_a_pause()
        {
            lines.push(MANAGER_NOT_READABLE.into());
        }
        lines
    }
}

fn name(text: &str) -> String {
    shortened(text, MAX_NAME_BYTES)
}

fn title(manager: &ObjectRef) -> String {
    name(&manager_title(manager))
}

fn managers(evidence: &Evidence) -> String {
    let claimed = evidence
        .counting_claims()
        .map(|claim| &claim.manager)
        .filter(|_| evidence.recorders.is_empty());
    let mut titles: Vec<_> = evidence
        .recorders
        .iter()
        .chain(claimed)
        .take(3)
        .map(title)
        .collect();
    titles.dedup();
    if titles.is_empty() {
        UNNAMED.into()
    } else {
        titles.join(" and ")
    }
}

fn doubt(evidence: &Evidence) -> &'static str {
    let first = evidence.counting_claims().next();
    match evidence
        .claims
        .iter()
        .find(|checked| Some(&checked.claim) == first)
        .map(|checked| checked.check)
    {
        Some(Check::Missing) => ", which does not exist here",
        Some(Check::Omitted) => ", which does not list it",
        Some(Check::Remote) => ", which applies to another cluster",
        Some(Check::Unreadable) => ", whose member list cannot be read",
        _ => ", which could not be confirmed",
    }
}

/// With `force` on, Flux deletes an object when a denial holds "is immutable" or "immutable field", and any echoed
/// name or key might. A hyphen in place of the space keeps the text readable.
fn defuse(text: &str) -> String {
    const WORD: &str = "immutable";
    let lower = text.to_ascii_lowercase();
    let is_beside_word = |at: usize, space: char| {
        lower[..at].ends_with(WORD) && lower[at + space.len_utf8()..].starts_with("field")
            || lower[..at].ends_with("is") && lower[at + space.len_utf8()..].starts_with(WORD)
    };
    text.char_indices()
        .map(|(at, c)| {
            if c.is_whitespace() && is_beside_word(at, c) {
                '-'
            } else {
                c
            }
        })
        .collect()
}

fn disagreement(object: &str, evidence: &Evidence) -> String {
    let lister = evidence.recorders.first();
    let other = evidence
        .counting_claims()
        .find(|claim| !lister.is_some_and(|lister| claim.names(lister)));
    let lister = lister.map_or(UNNAMED.into(), title);
    let other = other.map_or(UNNAMED.into(), |claim| title(&claim.manager));
    format!("{object} is managed by {lister}, but says that it belongs to {other}")
}

#[cfg(test)]
mod tests;
