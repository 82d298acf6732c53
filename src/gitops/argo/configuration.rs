//! What AppProjects and `argocd-cm` say about how Applications behave.

use super::window;
use crate::gitops::ignore::MAX_SHARED_BYTES;
use crate::gitops::pause::mark::Mark;
use crate::gitops::{Fact, FactKind, IgnoreTarget, Ignores, Project};
use crate::k8s::json::transcode::JsonText;
use crate::k8s::json::{Document, Node};
use crate::k8s::object::{Kind, ObjectRef};

pub(crate) const PROJECTS: FactKind = FactKind {
    kind: Kind {
        group: "argoproj.io",
        kind: "AppProject",
    },
    name: None,
    read: project,
};

pub(crate) const SETTINGS: FactKind = FactKind {
    kind: Kind {
        group: "",
        kind: "ConfigMap",
    },
    name: Some("argocd-cm"),
    read: shared_ignores,
};

fn project(object: Node<'_>) -> Fact {
    let accounts = object
        .at("spec.destinationServiceAccounts")
        .items()
        .map(|account| {
            ["server", "namespace", "defaultServiceAccount"]
                .map(|field| account.get(field).text().trim().to_owned())
        });
    let windows = object.at("spec.syncWindows");
    let paused: Vec<_> = windows
        .items()
        .filter_map(|item| Some(window::paused_application(&item.to_value()?)?.to_owned()))
        .collect();
    Fact::Project(Project {
        accounts: accounts.collect(),
        has_sync_windows: windows.items().count() > paused.len(),
        paused,
        pause_mark: Mark::in_metadata(object.get("metadata")),
    })
}

pub(crate) fn add_rule(ignores: &mut Ignores, target: IgnoreTarget, rule: Node<'_>) {
    ignores.add(
        target,
        rule.get("jsonPointers"),
        rule.get("jqPathExpressions"),
        rule.get("managedFieldsManagers"),
    );
}

fn shared_ignores(object: Node<'_>) -> Fact {
    let mut ignores = Ignores::default();
    for (key, value) in object.get("data").fields() {
        if let Some(kinds) = key.strip_prefix("resource.customizations.ignoreDifferences.") {
            // The key ends in `all`, `GROUP_KIND` or, for the core group, `KIND`.
            let group_and_kind = match kinds {
                "all" => ("*", "*"),
                _ => kinds.rsplit_once('_').unwrap_or(("", kinds)),
            };
            add_yaml_rule(&mut ignores, &key, group_and_kind, value);
        } else if key == "resource.customizations" {
            add_rules_by_kind(&mut ignores, &key, value);
        }
    }
    Fact::Ignores(ignores)
}

/// Reads the form that has all kinds in one YAML map, whose keys are `GROUP/KIND` or `KIND`.
fn add_rules_by_kind(ignores: &mut Ignores, key: &str, text: Node<'_>) {
    let Some(by_kind) = yaml(text) else {
        ignores.report(key);
        return;
    };
    for (kinds, entry) in by_kind.root().fields() {
        let rule = in_any_case(entry, "ignoreDifferences");
        if rule.is_present() {
            let group_and_kind = kinds.split_once('/').unwrap_or(("", &kinds));
            add_yaml_rule(ignores, key, group_and_kind, rule);
        }
    }
}

fn add_yaml_rule(ignores: &mut Ignores, key: &str, (group, kind): (&str, &str), text: Node<'_>) {
    let Some(rule) = yaml(text) else {
        ignores.report(key);
        return;
    };
    let lists = ["jsonPointers", "jqPathExpressions", "managedFieldsManagers"]
        .map(|name| in_any_case(rule.root(), name));
    let target = IgnoreTarget::Globs(ObjectRef::new(group, kind, "", ""));
    ignores.add_within(MAX_SHARED_BYTES, target, lists);
}

/// Argo CD reads this YAML through Go's JSON decoder, which takes a key in any letter case. The keys reach it sorted,
/// and of several spellings the last one wins.
fn in_any_case<'a>(map: Node<'a>, name: &str) -> Node<'a> {
    map.fields()
        .filter(|(key, _)| key.eq_ignore_ascii_case(name))
        .max_by(|(left, _), (right, _)| left.cmp(right))
        .map_or(Node::ABSENT, |(_, value)| value)
}

fn yaml(text: Node<'_>) -> Option<Document<'static>> {
    let json: JsonText = serde_saphyr::from_str(&text.string()?).ok()?;
    Some(json.into_document())
}
