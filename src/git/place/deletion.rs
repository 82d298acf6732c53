//! The changes that take an object out of what a manager renders.

use serde_json::{Value, json};

use super::document::{SourceDocument, source_documents};
use super::{Edits, Files, Goal, emit, kustomization, manifests};
use crate::gitops::paths;
use crate::k8s::manifest::{items_of, text_of};

/// Takes `file` out of the kustomizations that list it.
fn unlisted(documents: &[SourceDocument<'_>], file: &str) -> Edits {
    let unlist = |source: &SourceDocument<'_>| {
        let names_it = |entry: &Value| {
            paths::join(paths::split(source.file).0, text_of(entry)).as_deref() == Some(file)
        };
        let others: Vec<_> = items_of(&source.value["resources"])
            .iter()
            .filter(|entry| !names_it(entry))
            .cloned()
            .collect();
        source.value["resources"]
            .is_array()
            .then(|| source.propose(|value| value["resources"] = others.into()))?
    };
    documents.iter().filter_map(unlist).flatten().collect()
}

/// Removes the object's own manifest, or else deletes the object with a patch. `overlay` is the manager's kustomization.
pub(crate) fn proposals(files: &Files, overlay: Option<&str>, goal: &Goal<'_>) -> Vec<Edits> {
    let documents = source_documents(files);
    let mut all = Vec::new();
    for (source, place, _) in manifests::homes(&documents, goal) {
        if !source.is_embedded() && place.0.is_empty() {
            let rest = source.file_without();
            let mut edits = if rest.is_none() {
                unlisted(&documents, source.file)
            } else {
                Edits::new()
            };
            edits.insert(source.file.into(), rest);
            all.push(edits);
        }
    }
    for overlay in documents
        .iter()
        .filter(|source| Some(source.file) == overlay && !source.is_embedded())
    {
        for name in kustomization::names(&overlay.value, goal) {
            let patch = json!({"apiVersion": goal.rendered["apiVersion"], "kind": goal.object.kind, "metadata": {"name": name}, "$patch": "delete"});
            let entry = json!({"target": {"kind": goal.object.kind, "name": name}, "patch": emit::block(&patch, 0) + "\n"});
            all.extend(overlay.propose(|value| kustomization::push(value, "patches", entry)));
        }
    }
    all
}
