//! Messages for Slack, Teams and other webhooks. They name changed fields, and never hold a value.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Event, NoticeDigest, namespace_of};
use crate::api::unlock::approve_command;
use crate::audit::record::attribution::by_argos_word;
use crate::audit::record::{
    Body, ChangeRecord, DecisionRecord, Record, UnlockEvent, UnlockFacts, UnlockRecord,
};
use crate::gitops::manager_title;
use crate::text::{printable, shortened, word};

/// A digest then stays below Slack's 3,000 characters for a block, and Teams' 28 KB for a message.
const MAX_LINE_BYTES: usize = 400;
const MAX_FIELDS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ChatFormat {
    Slack,
    Teams,
    Json,
}

#[derive(Serialize)]
pub(crate) struct Notice {
    pub event: Event,
    #[serde(with = "crate::audit::record::milliseconds")]
    pub time: jiff::Timestamp,
    /// The record's id. The monitor's notices have none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    pub cluster: String,
    pub namespace: String,
    #[serde(flatten)]
    pub story: Story,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Story {
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub argo_user: Option<String>,
    pub what: String,
    pub ticket: Option<String>,
    pub next: String,
}

fn in_namespace(namespace: &str) -> String {
    if namespace.is_empty() {
        "-A".into()
    } else {
        format!("-n {namespace}")
    }
}

fn of_decision(event: Event, decision: &DecisionRecord) -> Story {
    let user = &decision.actor.username;
    let object = &decision.object.reference;
    let verb = word(decision.request.operation).to_lowercase();
    let mut what = match event {
        Event::Denied => format!("{user} was not allowed to {verb} {object}"),
        _ => format!("{user} {verb}d {object} by hand"),
    };
    if let Some(manager) = &decision.manager {
        what.extend([", which ", &manager_title(manager), " manages"]);
    }
    let mut fields: Vec<_> = decision
        .changes
        .iter()
        .take(MAX_FIELDS)
        .map(ChangeRecord::field_name)
        .collect();
    if decision.changes.len() > MAX_FIELDS {
        fields.push("and more".into());
    }
    if !fields.is_empty() {
        what.extend([": ", &fields.join(", ")]);
    }
    let next = match event {
        Event::Warned if !fields.is_empty() && decision.manager.is_some() => {
            format!(
                "put it in Git with: handsoff backport {} --repo .",
                object.for_kubectl()
            )
        }
        _ => format!(
            "make the change in Git; for details: handsoff why {}",
            object.for_kubectl()
        ),
    };
    Story {
        user: Some(user.clone()),
        argo_user: None,
        what,
        ticket: decision
            .unlock
            .as_ref()
            .map(|unlock| unlock.ticket().into()),
        next,
    }
}

fn of_unlock(record: &UnlockRecord) -> Story {
    let facts = &record.unlock;
    let UnlockFacts {
        user,
        covers,
        namespace,
        ..
    } = facts;
    let drift = format!(
        "see what is not in Git with: handsoff drift {}",
        in_namespace(namespace)
    );
    let (what, next) = match record.event {
        UnlockEvent::Requested => (
            format!("{user} asks to unlock {covers}"),
            format!(
                "a second person approves with: {}",
                approve_command(namespace, &facts.name)
            ),
        ),
        UnlockEvent::Outlasted => (
            format!(
                "The unlock of {covers} for {user} is over, but its manager is still paused and deploys nothing"
            ),
            format!(
                "put the fix in Git, then: handsoff lock --all {} --repo .",
                in_namespace(namespace)
            ),
        ),
        UnlockEvent::Paused => (
            format!(
                "The pause for {user}'s fix of {covers} also stops deployments to {}",
                record.frozen.join(", ")
            ),
            format!("ask {user} when it will end"),
        ),
        UnlockEvent::Undone => (
            format!(
                "The fix of {covers} by {user} was not safe: {}",
                record.cause.as_deref().unwrap_or_default()
            ),
            drift,
        ),
        UnlockEvent::Resumed => (
            format!(
                "{} resumed the manager of {covers} without waiting for Git",
                record.by.as_ref().unwrap_or(user)
            ),
            drift,
        ),
        _ => {
            let approver = facts.approved_by.as_ref().or(facts.granted_by.as_ref());
            let approval = approver
                .map(|name| format!(", approved by {name}"))
                .unwrap_or_default();
            (
                format!(
                    "{user} may edit {covers} until {:.0}{approval}",
                    facts.until
                ),
                drift,
            )
        }
    };
    Story {
        user: Some(user.clone()),
        argo_user: None,
        what,
        ticket: Some(facts.ticket().into()),
        next,
    }
}

impl Notice {
    pub(crate) fn of(event: Event, record: &Record) -> Self {
        let trouble = |what| Story {
            what,
            next: "handsoff status".into(),
            ..Story::default()
        };
        let story = match &record.body {
            Body::Decision(decision) => of_decision(event, decision),
            Body::Unlock(unlock) => of_unlock(unlock),
            Body::Blind { subject, cause, .. } => {
                trouble(format!("handsoff may miss edits: {subject}: {cause}"))
            }
            Body::Gap { lost, cause, .. } => {
                trouble(format!("handsoff lost {lost} records: {cause}"))
            }
            Body::Policy { mode, by, .. } => Story {
                user: by.clone(),
                ..trouble(format!(
                    "{} changed the policy, whose mode is now {}",
                    by.as_deref().unwrap_or("Somebody"),
                    word(mode)
                ))
            },
            _ => Story::default(),
        };
        Self {
            event,
            time: record.time,
            id: record.id.clone(),
            cluster: record.cluster.clone(),
            namespace: namespace_of(record).into(),
            story,
        }
    }

    fn text(&self) -> String {
        let Story {
            argo_user,
            what,
            ticket,
            next,
            ..
        } = &self.story;
        let person = argo_user
            .as_ref()
            .map(|user| format!("By: {}", by_argos_word(user)));
        let ticket = ticket.as_ref().map(|ticket| format!("Ticket: {ticket}"));
        let lines = [
            Some(what.clone()),
            person,
            ticket,
            Some(format!("Next: {next}")),
        ];
        let lines: Vec<_> = lines.iter().flatten().map(|line| inert(line)).collect();
        lines.join("\n")
    }
}

/// Breaks up what a chat service would turn into a mention or a link. The messages also ask for plain text, but
/// services that copy Slack's webhooks ignore that.
fn inert(text: &str) -> String {
    let text = shortened(&printable(text), MAX_LINE_BYTES);
    let mut inert = String::with_capacity(text.len());
    for character in text.chars() {
        let begins_word = !inert.ends_with(char::is_alphanumeric);
        match character {
            '<' => inert.push('‹'),
            '>' => inert.push('›'),
            '@' if begins_word => inert.push_str("(at)"),
            '(' if inert.ends_with(']') => inert.push_str(" ("),
            '/' if inert.ends_with(":/") => inert.push_str(" /"),
            '.' if inert
                .get(inert.len().saturating_sub(3)..)
                .is_some_and(|end| end.eq_ignore_ascii_case("www")) =>
            {
                inert.push_str(" .");
            }
            '#' if inert.ends_with('&') => inert.push_str(" #"),
            _ => inert.push(character),
        }
    }
    inert
}

fn heading(digest: &NoticeDigest, notices: &[Notice]) -> String {
    let cluster = notices
        .iter()
        .map(|notice| &notice.cluster)
        .find(|name| !name.is_empty());
    let place = cluster
        .map(|name| format!(" in {name}"))
        .unwrap_or_default();
    let counts = digest
        .counts
        .iter()
        .map(|(event, count)| match digest.total() {
            1 => word(event),
            _ => format!("{count} {}", word(event)),
        });
    inert(&format!(
        "handsoff{place}: {}",
        counts.collect::<Vec<_>>().join(", ")
    ))
}

/// The body to post.
pub(crate) fn message(format: ChatFormat, digest: &NoticeDigest) -> Value {
    let notices = &digest.shown;
    let mut paragraphs = vec![heading(digest, notices)];
    paragraphs.extend(notices.iter().map(Notice::text));
    let hidden = digest.total() - notices.len() as u64;
    if hidden > 0 {
        let is_the_monitors = notices.iter().all(|notice| notice.id.is_empty());
        let command = if is_the_monitors {
            "drift -A --table"
        } else {
            "audit log --all-types --since 1h"
        };
        paragraphs.push(format!("And {hidden} more: handsoff {command}"));
    }
    let each = |block: fn(&String) -> Value| paragraphs.iter().map(block).collect::<Value>();
    let text = paragraphs.join("\n\n");
    match format {
        ChatFormat::Slack => json!({
            "text": text,
            "mrkdwn": false,
            "unfurl_links": false,
            "blocks": each(|text| json!({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}})),
        }),
        // Unlike a TextBlock, a TextRun reads no Markdown.
        ChatFormat::Teams => json!({
            "type": "message",
            "attachments": [{
                "contentType": "application/vnd.microsoft.card.adaptive",
                "content": {
                    "type": "AdaptiveCard",
                    "version": "1.2",
                    "body": paragraphs.iter().flat_map(|text| teams_blocks(text)).collect::<Value>(),
                },
            }],
        }),
        ChatFormat::Json => json!({"text": text, "counts": digest.counts, "events": notices}),
    }
}

fn teams_blocks(paragraph: &str) -> impl Iterator<Item = Value> {
    paragraph.lines().enumerate().map(|(position, line)| {
        let spacing = if position == 0 { "Medium" } else { "None" };
        json!({"type": "RichTextBlock", "spacing": spacing, "inlines": [{"type": "TextRun", "text": line}]})
    })
}

#[cfg(test)]
mod tests;
