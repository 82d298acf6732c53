//! From a field's wanted value to the change in Git that yields it.
//!
//! Nothing here understands kustomize or a chart. Likely changes are proposed in the order in which a maintainer would
//! prefer them, the caller renders each with the real tools, and the first that passes the [`proof`] is kept.

pub(crate) mod chart;
pub(crate) mod creation;
pub(crate) mod deletion;
pub(crate) mod document;
pub(crate) mod emit;
pub(crate) mod kustomization;
pub(crate) mod manifests;
pub(crate) mod proof;
pub(crate) mod text;
pub(crate) mod tracing;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::fields::field::Field;
use crate::k8s::image::Image;
use crate::k8s::object::ObjectRef;

/// Texts, by their paths from the root of the repository.
pub(crate) type Files = BTreeMap<String, String>;

/// Files' new texts. `None` removes a file.
pub(crate) type Edits = BTreeMap<String, Option<String>>;

pub(crate) fn edit_of(file: &str, text: String) -> Edits {
    Edits::from([(file.into(), Some(text))])
}

/// Fields of one object that must become what they are in `wanted`.
#[derive(Clone, Copy)]
pub(crate) struct Goal<'a> {
    pub object: &'a ObjectRef,
    pub fields: &'a [Field],
    pub wanted: &'a Value,
    /// What Git yields for the object now.
    pub rendered: &'a Value,
}

impl<'a> Goal<'a> {
    fn apply_to(&self, object: &mut Value) {
        for field in self.fields {
            field.copy(self.wanted, object);
        }
    }

    /// The field and its old and new value, if the goal is to change one value.
    fn replacement(&self) -> Option<(&'a Field, &'a Value, &'a Value)> {
        let [field] = self.fields else {
            return None;
        };
        Some((field, field.get(self.rendered)?, field.get(self.wanted)?))
    }

    /// The old and the new image, if the goal is to change one.
    fn changed_image(&self) -> Option<[Image<'a>; 2]> {
        let (_, old, new) = self
            .replacement()
            .filter(|(field, ..)| field.names().next_back() == Some("image"))?;
        Some([old.as_str()?, new.as_str()?].map(Image::parse))
    }

    /// How many of `names` also occur in the object's name or on the way to its fields. It ranks guesses.
    fn affinity<'n>(&self, names: impl Iterator<Item = &'n str>) -> usize {
        let context = format!("{} {:?}", self.object.name, self.fields).to_lowercase();
        let stem = |name: &str| name.to_lowercase().chars().take(6).collect::<String>();
        names
            .filter(|name| name.len() > 2 && context.contains(&stem(name)))
            .count()
    }
}

/// The changes to a manager's own files that may reach the goal, the most fitting first. `kustomization` is the file of
/// its overlay, if it has one.
pub(crate) fn proposals(files: &Files, kustomization: Option<&str>, goal: &Goal<'_>) -> Vec<Edits> {
    let documents = document::source_documents(files);
    let traced = tracing::proposals(files, &documents, goal);
    if manifests::variable_in(&documents, goal).is_some() {
        return traced;
    }
    let overlay = documents
        .iter()
        .find(|source| Some(source.file) == kustomization && !source.is_embedded());
    let mut all = manifests::in_place(&documents, goal);
    all.extend(traced);
    all.extend(
        overlay
            .iter()
            .flat_map(|overlay| kustomization::idioms(overlay, goal)),
    );
    all.extend(manifests::additions(&documents, goal));
    all.extend(
        overlay
            .iter()
            .flat_map(|overlay| kustomization::new_patches(overlay, goal)),
    );
    all
}
