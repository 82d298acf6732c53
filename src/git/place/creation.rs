//! The changes that add an object to what a manager renders.

use serde_json::Value;

use super::document::source_documents;
use super::{Edits, Files, Goal, edit_of, emit, kustomization};
use crate::gitops::paths;
use crate::k8s::object::ObjectRef;

/// The file for the object's manifest.
pub(crate) fn file_in(folder: &str, object: &ObjectRef) -> Option<String> {
    let name = object.name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c),
        "-",
    );
    paths::join(
        folder,
        &format!("{}-{name}.yaml", object.kind.to_lowercase()),
    )
}

/// Writes the manifest to `file`, and lists that in the manager's kustomization `overlay` if it has one.
pub(crate) fn proposals(
    files: &Files,
    overlay: Option<&str>,
    file: &str,
    goal: &Goal<'_>,
) -> Vec<Edits> {
    let new_file = |manifest: &Value| edit_of(file, emit::block(manifest, 0) + "\n");
    let Some(overlay) = overlay else {
        return vec![new_file(goal.wanted)];
    };
    let documents = source_documents(files);
    let Some(source) = documents
        .iter()
        .find(|source| source.file == overlay && !source.is_embedded())
    else {
        return Vec::new();
    };
    // The overlay may add a prefix or a suffix to the name.
    let names = kustomization::names(
        &source.value,
        &Goal {
            rendered: goal.wanted,
            ..*goal
        },
    );
    let with_name = |name: String| {
        let mut manifest = goal.wanted.clone();
        manifest["metadata"]["name"] = name.into();
        let mut edits = source.propose(|value| {
            kustomization::push(value, "resources", paths::split(file).1.into());
        })?;
        edits.extend(new_file(&manifest));
        Some(edits)
    };
    names.into_iter().filter_map(with_name).collect()
}
