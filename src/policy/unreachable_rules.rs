//! Finds the entries of a policy that are well formed but could never match.

use super::notation::is_made_of;
use super::{FieldPath, Ignore, KindPattern, Policy, Rule, is_guarded_input};
use crate::gitops::Settings;
use crate::k8s::selector::{Operator, Selector};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Section {
    Rules,
    Ignore,
    Operations,
}

pub(super) struct Futile {
    pub section: Section,
    pub entry: usize,
    /// The position among the entry's `paths`, if one of those is at fault.
    pub path: Option<usize>,
    pub cause: &'static str,
}

const OUTSIDE_NAMESPACES: &str =
    "these kinds lie in no namespace; leave out `namespaces` and `namespaceSelector`";

const HIDDEN: &str =
    "an earlier rule has no conditions, and the first match wins; move that rule to the end";

pub(super) fn first_in(policy: &Policy) -> Option<Futile> {
    let settings = policy.settings();
    let catch_all = policy.rules.iter().position(matches_everything);
    let in_rules = policy.rules.iter().enumerate().find_map(|(entry, rule)| {
        let is_hidden = catch_all.is_some_and(|position| position < entry);
        Some(Futile {
            section: Section::Rules,
            entry,
            path: None,
            cause: rule_fault(rule).or(is_hidden.then_some(HIDDEN))?,
        })
    });
    in_rules
        .or_else(|| first_among(&policy.ignore, Section::Ignore, &settings))
        .or_else(|| first_among(&policy.operations, Section::Operations, &settings))
}

fn first_among(entries: &[Ignore], section: Section, settings: &Settings) -> Option<Futile> {
    entries.iter().enumerate().find_map(|(entry, fields)| {
        let in_paths = fields
            .paths
            .iter()
            .enumerate()
            .find_map(|(position, path)| {
                Some((Some(position), path_fault(path, section, settings)?))
            });
        let (path, cause) = in_paths.or_else(|| Some((None, entry_fault(fields)?)))?;
        Some(Futile {
            section,
            entry,
            path,
            cause,
        })
    })
}

fn are_outside_namespaces(kinds: &[KindPattern]) -> bool {
    !kinds.is_empty() && kinds.iter().all(KindPattern::is_outside_namespaces)
}

fn matches_everything(rule: &Rule) -> bool {
    rule.namespaces.is_empty()
        && rule.namespace_selector.is_none()
        && rule.kinds.is_empty()
        && rule.managers.is_empty()
}

fn rule_fault(rule: &Rule) -> Option<&'static str> {
    let names_namespaces = !rule.namespaces.is_empty();
    if names_namespaces && rule.namespaces.iter().all(String::is_empty) {
        return Some("no namespace has an empty name; pick cluster-scoped objects with `kinds`");
    }
    let needs_namespace = names_namespaces || rule.namespace_selector.is_some();
    if needs_namespace && are_outside_namespaces(&rule.kinds) {
        return Some(OUTSIDE_NAMESPACES);
    }
    selector_fault(rule.namespace_selector.as_ref()?)
}

fn selector_fault(selector: &Selector) -> Option<&'static str> {
    const LABEL: &str = "a label's key and value are written in full, in letters, digits, `-`, `_` and `.`, with no \
                         globs; for several values, use matchExpressions with `In`";
    let is_key = |key: &String| !key.is_empty() && is_made_of(key, "-_./");
    let is_value = |value: &String| is_made_of(value, "-_.");
    let mut labels = selector.match_labels.iter();
    if !labels.all(|(key, value)| is_key(key) && is_value(value)) {
        return Some(LABEL);
    }
    selector.match_expressions.iter().find_map(|requirement| {
        let values = &requirement.values;
        match requirement.operator {
            Operator::In if values.is_empty() => {
                Some("`In` needs `values`; for any value, write `operator: Exists`")
            }
            Operator::In if !values.iter().any(is_value) => Some(LABEL),
            Operator::In | Operator::Exists if !is_key(&requirement.key) => Some(LABEL),
            _ => None,
        }
    })
}

fn entry_fault(entry: &Ignore) -> Option<&'static str> {
    if entry.paths.is_empty() {
        return Some("`paths` needs at least one path, such as /spec/replicas");
    }
    // Here a cluster-scoped object counts as lying in the namespace with the empty name.
    let needs_a_name = |glob: &String| glob.contains(|c| c != '*');
    let needs_namespace = !entry.namespaces.is_empty() && entry.namespaces.iter().all(needs_a_name);
    (needs_namespace && are_outside_namespaces(&entry.kinds)).then_some(OUTSIDE_NAMESPACES)
}

/// A path is futile if each of its alternatives is.
fn path_fault(path: &FieldPath, section: Section, settings: &Settings) -> Option<&'static str> {
    let faults = path
        .0
        .iter()
        .map(|pattern| fields_fault(&pattern.leading_names(), section, settings));
    faults.collect::<Option<Vec<_>>>()?.pop()
}

fn fields_fault(fields: &[&str], section: Section, settings: &Settings) -> Option<&'static str> {
    const GUARDED: &str =
        "that field says who manages the object, so no rule can free it; remove the path";
    match fields {
        _ if is_guarded_input(fields, settings) => Some(GUARDED),
        ["status", "resources" | "inventory", ..] => Some(GUARDED),
        // To ignore the status asks for what holds anyway, and lists copied from Argo CD often do.
        ["status", ..] if section == Section::Operations => {
            Some("a change of the status is never an edit; remove the path")
        }
        ["metadata", "labels" | "annotations", _, _, ..] => Some(
            "a label or annotation is written /metadata/annotations/example.com~1name, \
             or .metadata.annotations[\"example.com/name\"]",
        ),
        [
            "metadata",
            "label" | "annotation" | "Labels" | "Annotations",
            ..,
        ] => Some("write /metadata/labels or /metadata/annotations"),
        ["Spec" | "Metadata" | "Data", ..] => {
            Some("fields are spelled as in the manifest, such as /spec/replicas")
        }
        _ => None,
    }
}
