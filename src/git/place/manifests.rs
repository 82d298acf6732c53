//! Changes to the manifests and patches in which an object is written out.

use serde_json::Value;

use super::document::SourceDocument;
use super::{Edits, Goal};
use crate::fields::field::{Field, Part};
use crate::k8s::manifest::text_of;

/// Where the object lies in each source that may be its manifest, or a patch for it. The one that has most of the
/// field comes first.
pub(super) fn homes<'p, 'a>(
    all: &'p [SourceDocument<'a>],
    goal: &Goal<'_>,
) -> Vec<(&'p SourceDocument<'a>, Field, usize)> {
    let mut homes = Vec::new();
    for source in all {
        let items = source.value["items"].as_array().map_or(0, Vec::len);
        let in_list = (0..items).map(|at| Field::named(["items"]).child(Part::Position(at)));
        for place in [Field::default()].into_iter().chain(in_list) {
            let object = place.get(&source.value).unwrap_or(&Value::Null);
            // A prefix or a suffix may yet be added to the name, and an inline patch may have any.
            let name = text_of(&object["metadata"]["name"]);
            let may_be_named = source.is_embedded()
                || name.contains("${")
                || (!name.is_empty() && goal.object.name.contains(name));
            if object["kind"] == *goal.object.kind && may_be_named {
                homes.push((
                    source,
                    place.clone(),
                    goal.fields.iter().map(|field| field.depth_in(object)).sum(),
                ));
            }
        }
    }
    homes.sort_by_key(|(.., depth)| std::cmp::Reverse(*depth));
    homes
}

fn propose(source: &SourceDocument<'_>, place: &Field, goal: &Goal<'_>) -> Option<Edits> {
    let mut object = place.get(&source.value)?.clone();
    goal.apply_to(&mut object);
    source.propose(|value| place.set(value, Some(object), &Value::Null))
}

/// Changes the field where it stands already.
pub(crate) fn in_place(all: &[SourceDocument<'_>], goal: &Goal<'_>) -> Vec<Edits> {
    let whole_depth = goal.fields.iter().map(|field| field.0.len()).sum::<usize>();
    let homes = homes(all, goal)
        .into_iter()
        .filter(|(.., depth)| *depth == whole_depth);
    homes
        .filter_map(|(source, place, _)| propose(source, &place, goal))
        .collect()
}

/// Adds the field to a manifest or a patch that lacks it.
pub(crate) fn additions(all: &[SourceDocument<'_>], goal: &Goal<'_>) -> Vec<Edits> {
    let whole_depth = goal.fields.iter().map(|field| field.0.len()).sum::<usize>();
    let homes = homes(all, goal)
        .into_iter()
        .filter(|(.., depth)| *depth < whole_depth);
    homes
        .filter_map(|(source, place, _)| propose(source, &place, goal))
        .collect()
}

/// The file in which the field is given by one of Flux's variables. A literal there would cut it off from the variable.
pub(crate) fn variable_in<'a>(all: &[SourceDocument<'a>], goal: &Goal<'_>) -> Option<&'a str> {
    let has_variable = |object: &Value| {
        let mut fields = goal.fields.iter();
        fields.any(|field| {
            // A script may have variables of its own, which the wanted value then has too.
            let is_variable = |holder| {
                field
                    .get(holder)
                    .is_some_and(|value| text_of(value).contains("${"))
            };
            is_variable(object) && !is_variable(goal.wanted)
        })
    };
    let mut homes = homes(all, goal).into_iter();
    homes
        .find(|(source, place, _)| place.get(&source.value).is_some_and(has_variable))
        .map(|(source, ..)| source.file)
}
