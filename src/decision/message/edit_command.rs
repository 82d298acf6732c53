//! The command that takes a denied edit to Git.

use serde_json::{Value, json};

use crate::decision::Edit;
use crate::fields::diff::Change;
use crate::fields::sensitive::safe::safe_copy;
use crate::k8s::object::{ObjectRef, shell_word};

/// With a longer one, the line would be cut.
const MAX_PATCH_BYTES: usize = 300;
/// More could never fit, and each costs a search of the maps on its path, which may be huge.
const MAX_PATCH_CHANGES: usize = MAX_PATCH_BYTES / r#""a":1,"#.len();

/// The API server sets such an annotation when a workload's template changes.
fn is_the_servers(change: &Change<'_>) -> bool {
    change.is_annotation() && change.metadata_key() == Some(crate::decision::TEMPLATE_GENERATION)
}

/// A message ends up in logs and chats, so it has only values that a record would keep too.
fn patch_of(edit: &Edit<'_>, object: &ObjectRef) -> Option<Value> {
    // A custom resource says for itself which field a scale changes.
    if edit.is_scale() && !["", "apps"].contains(&&*object.group) {
        return None;
    }
    if edit.changes.list.len() > MAX_PATCH_CHANGES {
        return None;
    }
    let (mut merge, mut operations) = (Some(json!({})), Vec::new());
    for change in edit
        .changes
        .list
        .iter()
        .filter(|change| !is_the_servers(change))
    {
        let (path, value) = (change.path.pointer(), safe_copy(object, change)?);
        let names: Option<Vec<_>> = change.path.iter().map(|step| step.field()).collect();
        let nested = names.map(|names| {
            names
                .into_iter()
                .rfold(value.clone(), |inner, name| json!({name: inner}))
        });
        merge = merge
            .zip(nested)
            .filter(|_| !value.is_null())
            .map(|(mut all, one)| {
                json_patch::merge(&mut all, &one);
                all
            });
        // An item that comes or goes moves the others.
        change.path.last()?.field()?;
        operations.push(if value.is_null() {
            json!({"op": "remove", "path": path})
        } else {
            json!({"op": "add", "path": path, "value": value})
        });
    }
    (!edit.changes.cut && !operations.is_empty()).then(|| merge.unwrap_or(operations.into()))
}

pub(super) fn edit_command(edit: &Edit<'_>, object: &ObjectRef) -> String {
    let is_plain = |patch: &String| {
        patch.len() <= MAX_PATCH_BYTES && patch.bytes().all(|byte| byte.is_ascii_graphic())
    };
    let patch = patch_of(edit, object)
        .map(|patch| patch.to_string())
        .filter(is_plain);
    let flag = patch
        .map(|patch| format!(" -p {}", shell_word(&patch)))
        .unwrap_or_default();
    format!("handsoff edit {}{flag} --pr", object.for_kubectl())
}
