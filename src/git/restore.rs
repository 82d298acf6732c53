//! What `revert` writes: only values that the manager is known to have applied.

use serde_json::Value;

use super::compare::{Drift, HandEdit, Version, scaling};
use crate::fields::declared::Declared;
use crate::fields::field::Field;
use crate::fields::managed::transfer::{Handback, handed_back};
use crate::fields::managed::{self, Ownership};
use crate::fields::unknown::Unknown;
use crate::fields::writers::{HANDSOFF, Writer};
use crate::gitops::{self, APPLICATION, Settings, field_manager_on, stamps};
use crate::k8s::json::Document;
use crate::k8s::object::LAST_APPLIED;

pub(crate) struct Restoration<'a> {
    pub drift: &'a Drift,
    pub edits: &'a [&'a HandEdit],
    /// Whether the user has named the fields, and so vouches that they are a person's.
    pub are_named: bool,
    /// `None` if the autoscalers cannot be read.
    pub is_autoscaled: Option<bool>,
    pub settings: &'a Settings,
}

impl Restoration<'_> {
    /// Why this edit cannot be taken out.
    pub(crate) fn obstacle(&self, edit: &HandEdit) -> Option<String> {
        let version = if edit.field.0.is_empty() {
            &self.drift.applied
        } else {
            &edit.applied
        };
        if let Some(cause) = edit.cause.as_deref().or(version.cause()).or(version
            .value()
            .and_then(Unknown::in_value)
            .map(Unknown::cause))
        {
            return Some(cause.into());
        }
        if edit.field == scaling::replicas()
            && edit.applied == Version::Absent
            && self.is_autoscaled != Some(false)
        {
            return Some(
                "Git sets no replicas, and the count before the edit may have been an autoscaler's"
                    .into(),
            );
        }
        self.drift.doubt_of_author(edit).filter(|_| !self.are_named)
    }

    /// The live object without the edits.
    pub(crate) fn target(&self) -> Result<Value, &'static str> {
        let Drift {
            live,
            before,
            manager,
            ..
        } = self.drift;
        let metadata = Document::from_value(&live["metadata"]);
        if managed::entries_of(
            metadata.root(),
            &[&field_manager_on(manager, metadata.root())],
        )
        .next()
        .is_none()
        {
            return Err(
                "its manager has not applied it since somebody else created it, so its fields cannot be handed back",
            );
        }
        let mut target = live.clone();
        for edit in self.edits {
            if self.drift.is_unit_among(edit, self.edits) {
                &edit.unit
            } else {
                &edit.field
            }
            .copy(before, &mut target);
        }
        if Unknown::in_value(&target).is_some() && Unknown::in_value(live).is_none() {
            return Err("a part of what was removed cannot be reproduced");
        }
        if self
            .drift
            .edits
            .iter()
            .all(|edit| self.edits.iter().any(|chosen| chosen.field == edit.field))
        {
            self.restore_last_applied(&mut target, &metadata)?;
        }
        Ok(target)
    }

    /// A person's `kubectl apply` also writes the annotation by which the next client-side apply removes fields.
    fn restore_last_applied(
        &self,
        target: &mut Value,
        metadata: &Document<'_>,
    ) -> Result<(), &'static str> {
        let Drift {
            live,
            manager,
            applied,
            ..
        } = self.drift;
        let own = [&*field_manager_on(manager, metadata.root())];
        let is_by_hand = |entry: Ownership<'_>| {
            entry.is_client_side_apply()
                && entry.is_by_hand()
                && !entry.is_creation(metadata.root())
        };
        if !managed::entries(metadata.root()).any(is_by_hand)
            || Declared::of_manager(metadata.root(), &own, &[]).is_some()
        {
            return Ok(());
        }
        let annotation = Field::named(["metadata", "annotations", LAST_APPLIED]);
        let applies_client_side = manager.is(APPLICATION)
            && !managed::entries_of(metadata.root(), &own).any(Ownership::is_server_side_apply);
        let manifest = applied
            .value()
            .filter(|manifest| Unknown::in_value(manifest).is_none());
        match manifest.and_then(|manifest| stamps::stamped(manifest, live, manager, self.settings))
        {
            _ if !applies_client_side => annotation.set(target, None, &Value::Null),
            Some(manifest) => annotation.set(target, Some(format!("{manifest}\n").into()), live),
            None => return Err("a kubectl apply has replaced what its manager had noted on it"),
        }
        Ok(())
    }
}

/// The managedFields that `stored` would have if the edits, and taking them out, had never been.
pub(crate) fn ownership(stored: &Value, drift: &Drift, tools: &[String]) -> Option<Value> {
    let handback = |entry: Ownership<'_>| match &*entry.manager() {
        HANDSOFF => Handback::Everything,
        name if Writer::with_tools(name, tools) == Writer::Tool
            && entry.subresource() != "status" =>
        {
            Handback::WhatWasApplied
        }
        _ => Handback::Nothing,
    };
    handed_back(
        stored,
        drift.applied.value()?,
        &field_manager_on(
            &drift.manager,
            Document::from_value(&stored["metadata"]).root(),
        ),
        handback,
    )
}

/// A deleted object as its manager would create it.
pub(crate) struct Recreation {
    pub manifest: Value,
    pub field_manager: String,
    pub is_server_side: bool,
}

/// `model` is another member, which shows how the manager applies.
pub(crate) fn recreation(drift: &Drift, model: &Value, settings: &Settings) -> Option<Recreation> {
    let metadata = Document::from_value(&model["metadata"]);
    let field_manager = field_manager_on(&drift.manager, metadata.root());
    let own = [&*field_manager];
    let mut manifest = stamps::stamped(drift.applied.value()?, model, &drift.manager, settings)?;
    managed::entries_of(metadata.root(), &own).next()?;
    if let Some(kind) = gitops::kind_of(&drift.manager) {
        kind.fill_in(&mut manifest);
    }
    if Declared::of_manager(metadata.root(), &own, &[]).is_some() {
        let text = format!("{manifest}\n");
        json_patch::merge(
            &mut manifest,
            &serde_json::json!({"metadata": {"annotations": {LAST_APPLIED: text}}}),
        );
    }
    let is_server_side =
        managed::entries_of(metadata.root(), &own).any(Ownership::is_server_side_apply);
    Some(Recreation {
        manifest,
        field_manager,
        is_server_side,
    })
}
