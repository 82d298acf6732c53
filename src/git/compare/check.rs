//! Checks a rendering against what the cluster shows that the manager applied, before anything believes it.

use serde_json::Value;

use super::differences::{self, Sort, children, is_declarable};
use super::writers::{FieldWriters, WriterRole};
use crate::fields::field::Field;
use crate::fields::managed::field_set::Holding;
use crate::fields::same::is_zero;
use crate::fields::unknown::Unknown;
use crate::gitops::{self, Settings, stamps};
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

pub(crate) struct RenderingCheck<'a> {
    pub rendered: &'a Value,
    pub live: &'a Value,
    pub manager: &'a ObjectRef,
    pub settings: &'a Settings,
}

impl RenderingCheck<'_> {
    fn counts(&self, field: &Field, shown: &Value) -> bool {
        let is_unknown = field
            .get(self.rendered)
            .is_some_and(|value| Unknown::in_value(value).is_some());
        is_declarable(field)
            && !is_unknown
            && !stamps::is_stamp(field, field.get(shown), self.manager, self.settings)
    }

    /// The fields in which the rendering is not as a record of the apply. The record can be older than the commit in a field
    /// that needed no apply, because a hand edit had brought the same value.
    pub(crate) fn against_record(&self, record: &Value) -> Vec<Field> {
        let mut found = Vec::new();
        for (field, sort) in differences::between(self.rendered, record) {
            if sort == Sort::Added {
                leaves(&field, record, &mut found);
            } else if sort == Sort::Changed || !field.get(self.rendered).is_some_and(is_zero) {
                found.push(field);
            }
        }
        found.retain(|field| {
            self.counts(field, record) && !field.is_same_in(self.rendered, self.live)
        });
        found
    }

    /// The fields that the manager still owns, and that the rendering has otherwise. Nothing can be said of the others.
    pub(crate) fn against_ownership(&self) -> Vec<Field> {
        let metadata = Document::from_value(&self.live["metadata"]);
        let field_manager = &gitops::field_manager_on(self.manager, metadata.root());
        let writers = FieldWriters::of(metadata.root(), field_manager, &[]);
        let managers_holding = |field: &Field| {
            let holders = writers.of_field(field, self.live);
            let own = holders
                .into_iter()
                .find(|(writer, _)| writer.role == WriterRole::Manager);
            own.map(|(writer, holding)| (writer.is_server_side, holding))
        };
        let mut found = Vec::new();
        for (field, sort) in differences::between(self.rendered, self.live) {
            if sort == Sort::Changed {
                let is_managers = managers_holding(&field).is_some_and(
                    |(_, holding)| !matches!(holding, Holding::Named(set) if !set.is_leaf()),
                );
                found.extend(is_managers.then_some(field));
            } else if sort == Sort::Added {
                // Only a server-side apply owns nothing but what its manifest has.
                let mut added = Vec::new();
                leaves(&field, self.live, &mut added);
                found.extend(added.into_iter().filter(|leaf| {
                    matches!(managers_holding(leaf), Some((true, Holding::Named(_))))
                }));
            }
        }
        found.retain(|field| self.counts(field, self.live));
        found
    }
}

/// The values at or below `field` that are not zero.
pub(crate) fn leaves(field: &Field, object: &Value, found: &mut Vec<Field>) {
    let Some(value) = field.get(object).filter(|value| !is_zero(value)) else {
        return;
    };
    match children(value, field) {
        Some(parts) => parts
            .into_iter()
            .for_each(|(part, _)| leaves(&field.child(part), object, found)),
        None => found.push(field.clone()),
    }
}
