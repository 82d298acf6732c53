//! A manager's own settings lie in Git too, where a commit can change them.

use std::rc::Rc;

use serde_json::Value;

use super::repositories::{Context, Definer, Setup};
use crate::git::checkout::Tree;
use crate::git::cluster_reader::ClusterReader;
use crate::git::rendering::Rendering;
use crate::gitops::source_settings::{self, Related, Revision, Surroundings};
use crate::k8s::manifest::reference;
use crate::k8s::object::ObjectRef;

/// The cluster as it will be once the definer has applied `next` in the place of `applied`.
///
/// Only what differs between the two is taken over, so that what others have set on the live manager stays.
pub(super) struct Redefined<'a> {
    pub reader: &'a ClusterReader,
    pub renderings: Option<[Rc<Rendering>; 2]>,
}

fn apply_change(live: &mut Value, old: &Value, new: &Value) {
    match (live, old, new) {
        _ if old == new => {}
        (Value::Object(fields), Value::Object(before), Value::Object(after)) => {
            for name in before.keys().chain(after.keys()) {
                apply_change(
                    fields.entry(name).or_insert(Value::Null),
                    &old[name],
                    &new[name],
                );
            }
            fields.retain(|_, field| !field.is_null());
        }
        (live, ..) => live.clone_from(new),
    }
}

impl Redefined<'_> {
    pub(super) fn changed(&self, mut live: Value) -> Value {
        let object = reference(&live);
        if let Some([Some(old), Some(new)]) = self
            .renderings
            .as_ref()
            .map(|both| both.each_ref().map(|rendering| rendering.get(&object)))
        {
            apply_change(&mut live, old, new);
        }
        live
    }

    pub(super) fn setup(&self, manager: &Value, tree: &Tree) -> Result<Setup, String> {
        Ok(Setup {
            settings: source_settings::read(&self.changed(manager.clone()), self, tree)?,
            tree: tree.clone(),
        })
    }
}

impl Surroundings for Redefined<'_> {
    fn related(&self, object: &ObjectRef) -> Related {
        let defined = || self.renderings.as_ref()?[1].get(object).cloned();
        match self.reader.related(object) {
            Related::Found(live) => Related::Found(self.changed(live)),
            other => defined().map_or(other, Related::Found),
        }
    }

    fn origin_of(&self, source: &ObjectRef) -> (ObjectRef, String) {
        self.reader.origin_of(source)
    }
}

impl Definer {
    /// The manager that applies this one, if it can be read and its repository is at hand.
    pub(super) fn of_parent(context: Context<'_>, manager: &ObjectRef) -> Option<Rc<Self>> {
        let parent = context.reader.cache().parent_of(manager)?;
        let open = || {
            let live = context.reader.related(parent).or_null();
            let origins = Some(source_settings::origins(&live, context.reader))
                .filter(|origins| !origins.is_empty())?;
            let (checkout, origin) = context.repositories.find(origins).ok()?;
            let around = Redefined {
                reader: context.reader,
                renderings: None,
            };
            let setup = |manager, commit: &str| {
                around
                    .setup(manager, &Tree::of(&checkout, commit, &origin.url).ok()?)
                    .ok()
            };
            let next = setup(&live, &checkout.next_commit(&origin).ok()?)?;
            let whole = origin.applied.iter().find(|applied| applied.only.is_none());
            let applied = whole.map_or(Some(next.clone()), |applied| {
                setup(&applied.manager, &applied.commit)
            })?;
            Some(Rc::new(Self {
                manager: Some((parent.clone(), origin)),
                applied,
                next,
            }))
        };
        context
            .repositories
            .definers
            .borrow_mut()
            .entry(parent.clone())
            .or_insert_with(open)
            .clone()
    }

    /// A definer that cannot be rendered leaves the live manager to go by.
    pub(super) fn redefined<'a>(definer: Option<&Self>, context: Context<'a>) -> Redefined<'a> {
        // What a tenant may not read is taken from the definer's rendering, even if that has not changed.
        let is_needed = |definer: &&Self| {
            definer.manager.is_none() || definer.applied.tree.commit() != definer.next.tree.commit()
        };
        let render = |definer: &Self| {
            Some([
                definer.applied.render(context).ok()?,
                definer.next.render(context).ok()?,
            ])
        };
        Redefined {
            reader: context.reader,
            renderings: definer.filter(is_needed).and_then(render),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_only_the_live_manager_has_outlives_a_change_in_git() {
        let mut live = json!({"images": ["web:2"], "values": {"a": 1, "b": 1}});
        apply_change(
            &mut live,
            &json!({"images": ["web:1"], "values": {"a": 1, "b": 1}}),
            &json!({"images": ["web:1"], "values": {"a": 2, "c": 1}}),
        );
        assert_eq!(
            live,
            json!({"images": ["web:2"], "values": {"a": 2, "c": 1}})
        );
    }
}
