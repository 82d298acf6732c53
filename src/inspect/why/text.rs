//! The output of `why`: the evidence of who owns an object, as a tree.

use crate::decision::WhatIf;
use crate::decision::message::advice::place_text;
use crate::gitops::cache::Cache;
use crate::gitops::ownership::{
    Answer, ChainEnd, Check, CheckedClaim, Evidence, Manager, OwnerState, OwnershipState, Role,
};
use crate::gitops::{Profile, manager_title};
use crate::policy::Verdict;
use crate::text::{count, printable, word};

#[derive(Debug, Default)]
pub(super) struct Tree {
    pub text: String,
    pub children: Vec<Tree>,
}

impl Tree {
    pub(super) fn leaf(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            children: Vec::new(),
        }
    }

    pub(super) fn draw(&self) -> String {
        let mut drawing = String::new();
        self.draw_into(&mut drawing, "");
        drawing
    }

    fn draw_into(&self, drawing: &mut String, indent: &str) {
        drawing.extend([&printable(&self.text), "\n"]);
        for (position, child) in self.children.iter().enumerate() {
            let (branch, trunk) = if position + 1 == self.children.len() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            drawing.extend([indent, branch]);
            child.draw_into(drawing, &format!("{indent}{trunk}"));
        }
    }
}

pub(super) fn tree(answer: &Answer, edit: &WhatIf, cache: &Cache) -> Tree {
    let is_unlisted = answer.deciding().recorders.is_empty();
    let mut children = evidence(&answer.direct, cache);
    children.extend(controller_chain(answer, cache));
    if is_unlisted {
        children.extend(doubts(&answer.direct));
    }
    if answer.narrowed {
        children.push(Tree::leaf(
            "limited to your rights: this shows only what you may read",
        ));
    }
    if let Some(place) = place_text(&edit.locations) {
        children.push(Tree::leaf(format!("change it in {place}")));
    }
    let mut outcome = what_if(edit);
    if is_unlisted && !answer.direct.gaps.is_empty() && !edit.unguardable && edit.answered.is_none()
    {
        outcome +=
            " by this evidence, but the webhook may know a manager that lists it, and deny it";
    }
    children.push(Tree::leaf(outcome));
    let text = format!(
        "{}: {} ({})",
        answer.subject,
        word(answer.state),
        summary(answer)
    );
    Tree { text, children }
}

/// Nests each controller under the object that it controls, so the tree is built from the last controller backwards.
fn controller_chain(answer: &Answer, cache: &Cache) -> Option<Tree> {
    let mut chain = chain_end(answer);
    for ancestor in answer.ancestors.iter().rev() {
        let found = answer
            .via
            .iter()
            .chain(&answer.between)
            .find(|evidence| evidence.object == *ancestor);
        let mut children = found
            .map(|found| evidence(found, cache))
            .unwrap_or_default();
        children.extend(chain);
        chain = Some(Tree {
            text: format!("controlled by {ancestor}"),
            children,
        });
    }
    chain
}

fn outcome_text(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Allow => "allowed",
        Verdict::Audit => "allowed and recorded",
        Verdict::Warn => "allowed with a warning",
        Verdict::Deny => "denied",
    }
}

fn what_if(edit: &WhatIf) -> String {
    if edit.unguardable {
        return "unguardable: the API server never asks a webhook about this kind".into();
    }
    let outcome = if let Some(action) = edit.answered {
        format!(
            "{}, as the webhook has answered to a dry run",
            outcome_text(action)
        )
    } else if let Some(action) = edit.action
        && let Some(mode) = edit.mode
    {
        format!("{} in {} mode", outcome_text(action), word(mode))
    } else if edit.verdict == Verdict::Deny {
        "denied in deny mode, and warned about in warn mode".into()
    } else {
        outcome_text(edit.verdict).into()
    };
    let reason = edit
        .reason
        .map(|reason| format!(" (reason: {})", word(reason)))
        .unwrap_or_default();
    format!(
        "an edit by you ({}) would be {outcome}{reason}",
        word(edit.class)
    )
}

fn summary(answer: &Answer) -> String {
    let lead = answer.lead.as_ref().map(manager_title);
    let summary = match (answer.state, lead) {
        (OwnershipState::Agree | OwnershipState::Listed, Some(lead)) => {
            format!("managed by {lead}")
        }
        (OwnershipState::Claimed, Some(lead)) => format!("claims {lead}, but no list confirms it"),
        (OwnershipState::Claimed, None) => {
            "claims several managers, and no list confirms any".into()
        }
        (OwnershipState::Shared, Some(lead)) => {
            format!("several managers list it, and it claims {lead}")
        }
        (OwnershipState::Shared, None) => "several managers list it".into(),
        (OwnershipState::Disagree, _) => "one manager lists it, and it claims another".into(),
        (OwnershipState::None, _) => "no GitOps manager owns it".into(),
        _ => "no manager was found, but the search was not complete".into(),
    };
    match &answer.via {
        Some(via) => format!("{summary}, via {}", via.object),
        None => summary,
    }
}

fn evidence(evidence: &Evidence, cache: &Cache) -> Vec<Tree> {
    let listings = cache
        .index
        .recorders(&evidence.object)
        .filter(|(manager, _)| evidence.recorders.contains(&manager.reference))
        .map(|(manager, role)| listing(manager, role, cache));
    let claims = evidence.claims.iter().map(|checked| claim(checked, cache));
    listings.chain(claims).collect()
}

fn listing(manager: &Manager<Profile>, role: Role, cache: &Cache) -> Tree {
    let role = match role {
        Role::InGit | Role::Uncompared => "",
        Role::Hook => ", as a hook",
        Role::PruneCandidate => ", to be pruned",
    };
    let paused = if manager.profile.paused {
        " (suspended)"
    } else {
        ""
    };
    let mut children: Vec<_> = cache
        .ignores(manager)
        .flat_map(|ignores| &ignores.unsupported)
        .map(|rule| format!("unsupported ignore rule, which ignores nothing: {rule}"))
        .map(Tree::leaf)
        .collect();
    children.extend(managers_above(manager, cache));
    let title = manager_title(&manager.reference);
    Tree {
        text: format!("listed by {title}{role}{paused}"),
        children,
    }
}

/// Nests each higher manager under the one that it manages.
fn managers_above(manager: &Manager<Profile>, cache: &Cache) -> Option<Tree> {
    let mut chain = None;
    for higher in cache.managers_above(&manager.reference).into_iter().rev() {
        chain = Some(Tree {
            text: format!("itself managed by {}", manager_title(&higher)),
            children: chain.into_iter().collect(),
        });
    }
    chain
}

fn claim(CheckedClaim { claim, check, weak }: &CheckedClaim, cache: &Cache) -> Tree {
    let meaning = match check {
        Check::Recorded => "its list agrees",
        Check::NotRecording => "it keeps no list",
        Check::Unresolved => "no manager of that name was seen to list it",
        Check::Withheld => "you may not read it",
        Check::Unreadable => cache
            .index
            .claimed(&claim.manager)
            .map_or("", |manager| manager.list.state.cause()),
        Check::Remote => "it applies to another cluster",
        Check::Missing => "it does not exist",
        Check::Omitted => "its list leaves the object out",
        Check::Unchecked => "its list could not be read",
    };
    let weakness = match (claim.copied, weak) {
        (true, _) => "; copied from another object",
        (false, true) => "; weak, may be inherited from the controller",
        (false, false) => "",
    };
    Tree::leaf(format!(
        "claims {} by {}: {} ({meaning}{weakness})",
        manager_title(&claim.manager),
        claim.source,
        word(check)
    ))
}

/// Says why the chain of controllers could not be followed further, if it ended early.
fn chain_end(answer: &Answer) -> Option<Tree> {
    let end = answer.chain_end?;
    if end == ChainEnd::Cycle {
        return Some(Tree::leaf(
            "cycle: the controller references lead in a circle",
        ));
    }
    let Some(stop) = &answer.stop else {
        return Some(Tree::leaf("truncated: the chain is longer than 16 objects"));
    };
    let meaning = match stop.owner {
        OwnerState::Gone => "it no longer exists",
        OwnerState::Replaced => "another object has its name now",
        OwnerState::Excluded => "events are not followed",
        OwnerState::Unresolvable => "the reference can name no object",
        OwnerState::Withheld => "you may not read it",
        OwnerState::Unknown => "it could not be read",
    };
    Some(Tree::leaf(format!(
        "controlled by {} {}: {} ({meaning})",
        stop.reference.kind,
        stop.reference.name,
        word(stop.owner)
    )))
}

/// Lists the reasons why a manager that lists the object might have been missed.
fn doubts(evidence: &Evidence) -> Vec<Tree> {
    let mut doubts = Vec::new();
    if evidence.unreadable > 0 {
        let managers = count(evidence.unreadable, "manager");
        doubts.push(format!("{managers} with an unreadable list might hold it"));
    }
    if evidence.remote > 0 {
        let managers = count(evidence.remote, "manager");
        doubts.push(format!(
            "{managers} of other clusters: the same name is listed there"
        ));
    }
    for gap in &evidence.gaps {
        let on_hub = if gap.hub.is_empty() {
            String::new()
        } else {
            format!(" on hub {}", gap.hub)
        };
        doubts.push(format!(
            "gap: {}{on_hub} could not be searched ({})",
            gap.kind,
            word(gap.reason)
        ));
    }
    doubts.into_iter().map(Tree::leaf).collect()
}
