//! Turns the hand edits that went through on an object into a patch for Git.

mod collect;
mod omissions;
pub(crate) mod text;

use std::collections::BTreeSet;

use json_patch::jsonptr::PointerBuf;
use serde_json::{Value, json};

pub(crate) use self::collect::{Collector, PatchError};
use self::omissions::Omission;
use crate::audit::record::{ChangeRecord, Op};
use crate::k8s::object::ObjectRef;

pub(crate) struct Patch {
    pub object: ObjectRef,
    pub api_version: String,
    pub place: Option<String>,
    /// The reasons of the unlocks under which the edits were made.
    pub reasons: BTreeSet<String>,
    pub edits: Vec<Vec<ChangeRecord>>,
    /// The changes that `edits` lacks.
    pub(crate) omissions: Vec<Omission>,
}

/// One entry of a kustomization's `patches`.
pub(crate) enum PatchPart {
    Merge(Value),
    Operations(Vec<Value>),
}

impl Patch {
    /// Returns the edits as JSON Patch operations (RFC 6902).
    pub(crate) fn operations(&self) -> Vec<Value> {
        let mut operations = Vec::new();
        for changes in &self.edits {
            let mut added_parents = BTreeSet::new();
            for change in changes {
                operations.extend(change_operations(change, &mut added_parents));
            }
        }
        operations
    }

    /// Returns the edits as kustomize patches. A merge patch works even if the field's parent is missing in Git, but
    /// kustomize reorders every list that a merge patch touches. So fields outside of lists are merged, and all other
    /// changes become JSON Patch operations.
    pub(crate) fn parts(&self) -> Vec<PatchPart> {
        let ObjectRef { kind, name, .. } = &self.object;
        let header =
            json!({"apiVersion": self.api_version, "kind": kind, "metadata": {"name": name}});
        let mut parts = Vec::new();
        for changes in &self.edits {
            let mut added_parents = BTreeSet::new();
            let mut operations = Vec::new();
            let mut merge = header.clone();
            for change in changes {
                let tokens = change.tokens();
                if replaces_map_or_list(change) || !change.list_steps(&tokens).is_empty() {
                    operations.extend(change_operations(change, &mut added_parents));
                } else {
                    set_field(&mut merge, &tokens, change.new.clone().unwrap_or_default());
                }
            }
            // The operations go first, because one that adds an empty parent would wipe what was merged into it.
            if !operations.is_empty() {
                parts.push(PatchPart::Operations(operations));
            }
            if merge != header {
                parts.push(PatchPart::Merge(merge));
            }
        }
        parts
    }
}

fn replaces_map_or_list(change: &ChangeRecord) -> bool {
    change.op == Op::Replace && matches!(change.new, Some(Value::Array(_) | Value::Object(_)))
}

/// Sets the field at `path`, and creates the maps above it as needed.
fn set_field(root: &mut Value, path: &[String], value: Value) {
    let mut field = root;
    for name in path {
        if !field.is_object() {
            *field = json!({});
        }
        field = &mut field[name];
    }
    *field = value;
}

fn pointer(tokens: &[String]) -> String {
    PointerBuf::from_tokens(tokens).to_string()
}

/// `added_parents` holds the pointers of the maps and lists that earlier changes of the same edit have added.
fn change_operations(change: &ChangeRecord, added_parents: &mut BTreeSet<String>) -> Vec<Value> {
    let tokens = change.tokens();
    let lists = change.list_steps(&tokens);
    let is_item = change.is_of_item();

    // List positions are those of the live object. The `test` operations make the patch fail if Git's differ.
    let mut operations = key_tests(change, &tokens, &lists);
    if change.op == Op::Remove
        && is_item
        && !change.masked
        && let Some(old) = &change.old
        && !old.is_object()
    {
        operations.push(json!({"op": "test", "path": change.path, "value": old}));
    }

    if let Some(outermost) = &change.creates {
        for depth in outermost.matches('/').count()..tokens.len() {
            let parent = pointer(&tokens[..depth]);
            if added_parents.insert(parent.clone()) {
                let empty = if lists.contains(&depth) {
                    json!([])
                } else {
                    json!({})
                };
                operations.push(json!({"op": "add", "path": parent, "value": empty}));
            }
        }
    }

    operations.push(match change.op {
        Op::Remove => json!({"op": "remove", "path": change.path}),
        Op::Replace if is_item => {
            json!({"op": "replace", "path": change.path, "value": change.new})
        }
        // `replace` would fail on a field that the server fills in and Git leaves out. `add` works in both cases.
        Op::Add | Op::Replace => json!({"op": "add", "path": change.path, "value": change.new}),
    });
    operations
}

/// Returns a `test` of the merge key of each existing list item on the change's path.
fn key_tests(change: &ChangeRecord, tokens: &[String], lists: &[usize]) -> Vec<Value> {
    let mut tests = Vec::new();
    for (&at, key) in lists.iter().zip(&change.keys) {
        let is_added_item = change.op == Op::Add && at + 1 == tokens.len();
        if is_added_item {
            continue;
        }
        let Some(key) = key.as_object() else {
            continue;
        };
        // These two fields are only the second part of a key, and Git may leave `protocol` to its default.
        let tested = key
            .iter()
            .find(|(name, _)| !matches!(name.as_str(), "protocol" | "whenUnsatisfiable"));
        if let Some((name, value)) = tested {
            let path = format!("{}/{name}", pointer(&tokens[..=at]));
            tests.push(json!({"op": "test", "path": path, "value": value}));
        }
    }
    tests
}

#[cfg(test)]
mod tests;
