//! The output of `policy suggest`: a policy in YAML, with the evidence in comments.

use std::fmt::Write;

use super::{ActorSuggestion, DenialSamples, Examples, Ground, Suggestions, TriggerSuggestion};

pub(crate) fn suggestions(found: &Suggestions) -> String {
    let mut lines = vec![format!(
        "# Deny mode would deny {} of the {} recorded decisions.",
        found.denials, found.decisions
    )];
    if found.is_cut {
        lines.push(
            "# There are too many users or annotations to cover all. Narrow the input with filters.".into(),
        );
    }
    let entries = [actors(&found.actors), operations(&found.triggers)].concat();
    if entries.is_empty() {
        lines.push("# There is nothing to suggest.".into());
        lines.push("{}".into());
    } else {
        lines.push(
            "# Nothing was applied. Check each entry, and add those that are right to the lists of your policy.".into(),
        );
        lines.extend(entries);
    }
    lines.extend(found.actors.iter().flat_map(left_out));
    lines.join("\n") + "\n"
}

fn actors(suggestions: &[ActorSuggestion]) -> Vec<String> {
    let mut managers = Vec::new();
    let mut automation = Vec::new();
    for actor in suggestions {
        match actor.ground {
            Ground::GitOpsFieldManager => managers.extend(actor_entry(actor)),
            Ground::OtherFieldManager | Ground::Name | Ground::RoundTheClock => {
                automation.extend(actor_entry(actor));
            }
            Ground::Inconclusive | Ground::TooFewWrites => {}
        }
    }
    let lists = [under("managers", managers), under("automation", automation)];
    under("actors", lists.concat())
}

/// Indents the lines under a key. With no lines, the key is left out too.
fn under(key: &str, lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() {
        return lines;
    }
    let indented = lines.into_iter().map(|line| format!("  {line}"));
    std::iter::once(format!("{key}:")).chain(indented).collect()
}

fn actor_entry(actor: &ActorSuggestion) -> Vec<String> {
    let Some(glob) = actor.name.glob() else {
        return Vec::new();
    };
    let mut lines = evidence(&actor.evidence);
    lines.push(format!("# {}", ground(actor)));
    lines.push(
        "# A field manager is only the client's word, so make sure that no person has this identity.".into(),
    );
    if glob != actor.name.text() {
        lines.push(
            "# The session's name varies, so this covers everybody who may assume the role.".into(),
        );
    }
    if actor.ground == Ground::GitOpsFieldManager {
        lines.push("# A manager's writes pass without a record.".into());
    }
    lines.push(format!("- {}", quoted(&glob)));
    lines
}

fn ground(actor: &ActorSuggestion) -> String {
    let field_managers = listed(&actor.field_managers);
    match actor.ground {
        Ground::GitOpsFieldManager => {
            format!("It writes as a GitOps controller: {field_managers}.")
        }
        Ground::OtherFieldManager => {
            format!("It writes as {field_managers}, and never with a tool that people use.")
        }
        Ground::Name => "Its name is a machine's, and it names no tool that people use.".into(),
        Ground::RoundTheClock => {
            "It writes round the clock, and names no tool that people use.".into()
        }
        Ground::TooFewWrites => format!("It writes as {field_managers}, but too seldom to tell."),
        Ground::Inconclusive => {
            "It names no tool, so it may be a controller or a person with a dashboard.".into()
        }
    }
}

/// A comment on an actor that gets no entry.
fn left_out(actor: &ActorSuggestion) -> Vec<String> {
    let advice = if actor.name.glob().is_none() {
        "# No glob matches this name alone. If it is a machine, list a group that only it is in."
    } else if !actor.ground.is_enough() {
        "# If it is a machine, add it to actors.automation, or to actors.managers if it is Argo CD or Flux."
    } else {
        return Vec::new();
    };
    let mut lines = vec![
        String::new(),
        format!("# Not suggested: {}", quoted(actor.name.text())),
    ];
    lines.extend(evidence(&actor.evidence));
    lines.extend([format!("# {}", ground(actor)), advice.into()]);
    lines
}

fn operations(suggestions: &[TriggerSuggestion]) -> Vec<String> {
    under(
        "operations",
        suggestions.iter().flat_map(operation_entry).collect(),
    )
}

fn operation_entry(trigger: &TriggerSuggestion) -> Vec<String> {
    let mut lines = evidence(&trigger.evidence);
    lines.extend([
        format!(
            "# Set alone, up to {} times on one object, by {}.",
            trigger.repeats,
            listed(&trigger.users)
        ),
        "# Make sure that it is a trigger, and not a setting that belongs in Git.".into(),
        format!("- kinds: [{}]", quoted(&trigger.kind)),
        format!("  paths: [{}]", quoted(&trigger.path)),
    ]);
    lines
}

fn evidence(evidence: &DenialSamples) -> Vec<String> {
    let DenialSamples {
        denials,
        first,
        last,
        record,
        objects,
    } = evidence;
    vec![
        format!(
            "# Denials: {denials}, from {first:.0} to {last:.0}. The last is record {}.",
            quoted(record)
        ),
        format!("# Objects: {}.", listed(objects)),
    ]
}

fn listed(examples: &Examples) -> String {
    let texts: Vec<_> = examples.kept.iter().map(|text| quoted(text)).collect();
    texts.join(", ") + if examples.is_cut { " and more" } else { "" }
}

/// A YAML string in double quotes. It holds nothing that could end a line or steer a terminal, so it is as safe in a
/// comment.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            ' '..='~' => quoted.push(character),
            _ if character.is_alphanumeric() => quoted.push(character),
            _ => {
                let _ = write!(quoted, "\\U{:08x}", u32::from(character));
            }
        }
    }
    quoted + "\""
}
