//! The patches that turn a pause field on and off.
//!
//! Each patch also writes the mark, an annotation that says who holds the pause and what was there before. So one write
//! does both or neither, and a pause without a mark is somebody else's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pause_field::{PauseField, nested};
use crate::fields::managed::{self, MANAGED_FIELDS, field_key};
use crate::fields::writers::HANDSOFF;
use crate::gitops::flux::FORCES_AN_APPLY;
use crate::gitops::{PAUSE_MARK, window};
use crate::k8s::json::{Document, Node};
use crate::k8s::manifest::{items_of, text_of};
use crate::k8s::object::{LAST_APPLIED, ObjectRef};

/// One pause's share in a pause field.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Holder {
    /// The UID of the `Pause`.
    pub pause: String,
    /// The manager of the unlocked objects. The pause field may be on a parent of it.
    pub manager: ObjectRef,
    /// For a window, the Application that it pauses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub application: Option<String>,
}

/// Whom a pause is for.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Purpose {
    pub user: String,
    pub ticket: String,
}

/// An entry of managedFields, without its fields.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Owner {
    manager: String,
    operation: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Mark {
    /// With none, the field is back, and has yet to be handed back to its owners.
    pub holders: BTreeSet<Holder>,
    /// By the UID of the `Pause`.
    purposes: BTreeMap<String, Purpose>,
    /// The field's value before the first pause, or null.
    pub was: Value,
    /// Those who lost the field to the pause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    owners: Vec<Owner>,
    /// Whether a parent declares the field. That no longer shows once the controller has written it.
    pub is_declared: bool,
    /// When the parent was asked to apply the object, before the last holder lets go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_asked: Option<Timestamp>,
}

impl Mark {
    pub(crate) fn of(object: &Value) -> Option<Self> {
        let text = object["metadata"]["annotations"][PAUSE_MARK].as_str()?;
        Some(serde_json::from_str(text).unwrap_or_default())
    }

    pub(crate) fn in_metadata(metadata: Node<'_>) -> Option<Box<Self>> {
        let text = metadata.get("annotations").get(PAUSE_MARK).string()?;
        Some(serde_json::from_str(&text).unwrap_or_default())
    }

    pub(crate) fn applications(&self) -> BTreeSet<&str> {
        self.holders
            .iter()
            .filter_map(|holder| holder.application.as_deref())
            .collect()
    }

    /// For the holders of the window of `application`, or of the object's own field.
    pub(crate) fn purposes_for(&self, application: Option<&str>) -> Vec<&Purpose> {
        let holders = self
            .holders
            .iter()
            .filter(|holder| holder.application.as_deref() == application);
        holders
            .filter_map(|holder| self.purposes.get(&holder.pause))
            .collect()
    }

    /// It applies only to the version of the object that it was worked out from.
    fn as_patch(&self, object: &Value) -> Value {
        let version = &object["metadata"]["resourceVersion"];
        json!({"metadata": {"resourceVersion": version, "annotations": {PAUSE_MARK: json!(self).to_string()}}})
    }

    /// The patch after which a parent Kustomization applies the object even if nothing differs.
    pub(crate) fn asking_the_parent(mut self, object: &Value, now: Timestamp) -> Value {
        self.parent_asked = Some(now);
        let mut patch = self.as_patch(object);
        patch["metadata"]["annotations"][FORCES_AN_APPLY] = HANDSOFF.into();
        patch
    }
}

impl PauseField {
    fn owners(self, object: &Value) -> Vec<Owner> {
        let metadata = Document::from_value(&object["metadata"]);
        let owners = managed::entries(metadata.root()).filter(|entry| entry.owns(self.path()));
        let owner = |entry: managed::Ownership<'_>| Owner {
            manager: entry.manager().into(),
            operation: if entry.is_server_side_apply() {
                "Apply"
            } else {
                "Update"
            }
            .into(),
        };
        owners.map(owner).collect()
    }

    pub(crate) fn is_owned_by(self, object: &Value, field_managers: &[&str]) -> bool {
        self.owners(object)
            .iter()
            .any(|owner| field_managers.contains(&&*owner.manager))
    }

    /// Whether somebody else, such as a parent that has it from Git, has come to want the field on too.
    fn is_wanted_by_another(self, object: &Value) -> bool {
        let applied =
            serde_json::from_str(text_of(&object["metadata"]["annotations"][LAST_APPLIED]));
        self.owners(object)
            .iter()
            .any(|owner| owner.manager != HANDSOFF)
            || applied.is_ok_and(|applied| self.is_on(&applied, None))
    }

    fn patch(self, object: &Value, mark: &Mark, value: Option<Value>) -> Value {
        let mut patch = mark.as_patch(object);
        if let Some(value) = value {
            *self
                .path()
                .iter()
                .fold(&mut patch, |inner, name| &mut inner[name]) = value;
        }
        patch
    }

    /// The patch that adds `holder`, or `None` if there is nothing to do.
    pub(crate) fn hold(
        self,
        object: &Value,
        holder: &Holder,
        purpose: &Purpose,
        is_declared: bool,
    ) -> Option<Value> {
        let application = holder.application.as_deref();
        let is_on = self.is_on(object, application);
        let known = Mark::of(object);
        let mut mark = known.clone().unwrap_or_default();
        // A parent that has put its own value back has given the value to return to.
        if mark.holders.is_empty() || (!is_on && self != Self::Windows) {
            mark.was = match self.value(object) {
                Value::Array(_) => json!([]),
                value => value.clone(),
            };
        }
        if !is_on && !self.is_owned_by(object, &[HANDSOFF]) {
            mark.owners = self.owners(object);
        }
        mark.is_declared = is_declared;
        mark.holders.insert(holder.clone());
        mark.purposes.insert(holder.pause.clone(), purpose.clone());
        let value = (!is_on).then(|| self.switched_on(object, application));
        (!is_on || known.as_ref() != Some(&mark)).then(|| self.patch(object, &mark, value))
    }

    /// The patch that writes `holder` into the mark again, where the field is still on.
    pub(crate) fn mark_again(
        self,
        object: &Value,
        holder: &Holder,
        was: &Value,
        is_declared: bool,
    ) -> Value {
        let mut mark = Mark::of(object).unwrap_or_else(|| Mark {
            was: was.clone(),
            is_declared,
            ..Mark::default()
        });
        mark.holders.insert(holder.clone());
        self.patch(object, &mark, None)
    }

    /// The next patch that drops the holders that have `ended`. After the last of them, one puts the field back, and
    /// another hands it back to its owners, because the API server gives a changed field to its writer.
    pub(crate) fn release(
        self,
        object: &Value,
        has_ended: impl Fn(&Holder) -> bool,
    ) -> Option<Value> {
        let known = Mark::of(object)?;
        if known.holders.is_empty() {
            return Some(self.handing_back(object, &known));
        }
        let mut mark = known.clone();
        mark.holders.retain(|holder| !has_ended(holder));
        if mark == known {
            return None;
        }
        let Mark {
            holders, purposes, ..
        } = &mut mark;
        purposes.retain(|pause, _| holders.iter().any(|holder| holder.pause == *pause));
        let value = if self == Self::Windows {
            let resumed = &known.applications() - &mark.applications();
            let windows = items_of(self.value(object));
            let stays = |it: &&Value| {
                window::paused_application(it).is_none_or(|name| !resumed.contains(name))
            };
            let left: Vec<_> = windows.iter().filter(stays).cloned().collect();
            match left.len() {
                length if length == windows.len() => None,
                0 => Some(mark.was.clone()),
                _ => Some(left.into()),
            }
        } else {
            let is_ours_alone = self.is_on(object, None) && !self.is_wanted_by_another(object);
            (mark.holders.is_empty() && is_ours_alone).then(|| mark.was.clone())
        };
        Some(self.patch(object, &mark, value))
    }

    fn handing_back(self, object: &Value, mark: &Mark) -> Value {
        let mut patch = mark.as_patch(object);
        patch["metadata"]["annotations"] = json!({PAUSE_MARK: null, FORCES_AN_APPLY: null});
        let mut entries = items_of(&object["metadata"][MANAGED_FIELDS]).to_vec();
        if !entries.iter().any(|entry| entry["manager"] == HANDSOFF) {
            return patch;
        }
        entries.retain(|entry| entry["manager"] != HANDSOFF);
        let keys: Vec<_> = self.path().iter().map(|name| field_key(name)).collect();
        let field = nested(
            &keys.iter().map(String::as_str).collect::<Vec<_>>(),
            json!({}),
        );
        let is_ours_alone = matches!(&self.owners(object)[..], [only] if only.manager == HANDSOFF);
        for Owner { manager, operation } in mark.owners.iter().filter(|_| is_ours_alone) {
            let is_theirs = |entry: &&mut Value| {
                entry["manager"] == *manager
                    && entry["operation"] == *operation
                    && entry["subresource"].is_null()
            };
            match entries.iter_mut().find(is_theirs) {
                Some(entry) => json_patch::merge(&mut entry["fieldsV1"], &field),
                None => entries.push(json!({
                    "manager": manager, "operation": operation, "apiVersion": object["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": field,
                })),
            }
        }
        // The API server takes an empty list for no change.
        if entries.is_empty() {
            entries.push(json!({}));
        }
        patch["metadata"][MANAGED_FIELDS] = entries.into();
        patch
    }
}
