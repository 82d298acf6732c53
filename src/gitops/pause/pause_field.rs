//! The fields that pause a manager, and the patches that turn them on and off.
//!
//! Each patch also writes the mark, which says who holds the pause and what was there before. So one write does both
//! or neither, and a pause without a mark is somebody else's.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fields::diff::Change;
use crate::fields::writers::HANDSOFF;
use crate::gitops::{
    self, APPLICATION, OPERATOR_RECONCILE, PAUSE_MARK, PROJECTS, SKIP_RECONCILE, window,
};
use crate::k8s::object::ObjectRef;
use crate::k8s::object::shell_word;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PauseField {
    /// An Application's automated sync. Argo CD goes on comparing.
    AutoSync,
    /// A project's sync windows, with one for each paused Application. Argo CD goes on comparing.
    Windows,
    Suspend,
    /// The Flux Operator's annotation.
    Annotation,
    /// The annotation with which Argo CD leaves an Application alone. Every version has it, but it also stops comparing.
    SkipReconcile,
    /// An ApplicationSet's `applicationsSync`.
    CreateOnly,
}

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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Mark {
    pub holders: BTreeSet<Holder>,
    /// The field's value before the first pause, or null.
    was: Value,
    /// Whether a parent declares the field. That no longer shows once the controller has written it.
    pub is_declared: bool,
}

impl Mark {
    pub(crate) fn of(object: &Value) -> Option<Self> {
        let text = object["metadata"]["annotations"][PAUSE_MARK].as_str()?;
        Some(serde_json::from_str(text).unwrap_or_default())
    }

    fn applications(&self) -> BTreeSet<&str> {
        self.holders
            .iter()
            .filter_map(|holder| holder.application.as_deref())
            .collect()
    }
}

/// A merge patch that sets the field at `path`.
fn nested(path: &[&str], value: Value) -> Value {
    path.iter()
        .rev()
        .fold(value, |inner, name| json!({ *name: inner }))
}

impl PauseField {
    /// The field that the controller writes. An ApplicationSet has none that holds: its controller's `--policy` can overrule `applicationsSync` unseen.
    pub(crate) fn of(object: &ObjectRef) -> Option<Self> {
        if object.is(APPLICATION) {
            Some(Self::AutoSync)
        } else if object.is(PROJECTS.kind) {
            Some(Self::Windows)
        } else {
            Some(gitops::kind_of(object)?.pause_field()).filter(|field| *field != Self::CreateOnly)
        }
    }

    pub(crate) fn path(self) -> &'static [&'static str] {
        match self {
            Self::AutoSync => &["spec", "syncPolicy", "automated", "enabled"],
            Self::Windows => &["spec", "syncWindows"],
            Self::Suspend => &["spec", "suspend"],
            Self::Annotation => &["metadata", "annotations", OPERATOR_RECONCILE],
            Self::SkipReconcile => &["metadata", "annotations", SKIP_RECONCILE],
            Self::CreateOnly => &["spec", "syncPolicy", "applicationsSync"],
        }
    }

    pub(crate) fn value(self, object: &Value) -> &Value {
        self.path().iter().fold(object, |value, name| &value[name])
    }

    /// `application` says which window is meant.
    pub(crate) fn is_on(self, object: &Value, application: Option<&str>) -> bool {
        let value = self.value(object);
        match self {
            Self::AutoSync => *value == false,
            Self::Suspend | Self::SkipReconcile | Self::CreateOnly => {
                *value == self.switched_on(object, None)
            }
            Self::Annotation => value
                .as_str()
                .is_some_and(|text| text.eq_ignore_ascii_case("disabled")),
            Self::Windows => {
                let mut windows = value.as_array().into_iter().flatten();
                windows.any(|it| window::paused_application(it) == application)
            }
        }
    }

    /// The commands with which a person pauses and resumes `object`.
    pub(crate) fn commands(self, object: &ObjectRef) -> [String; 2] {
        let (target, on) = (object.for_kubectl(), self.switched_on(&Value::Null, None));
        match (self, self.path()) {
            (Self::Suspend, _) => ["suspend", "resume"].map(|verb| {
                format!(
                    "flux {verb} {} {} -n {}",
                    object.kind.to_lowercase(),
                    object.name,
                    object.namespace
                )
            }),
            (_, ["metadata", "annotations", key]) => [
                format!(
                    "kubectl annotate --overwrite {target} {key}={}",
                    on.as_str().unwrap_or_default()
                ),
                format!("kubectl annotate {target} {key}-"),
            ],
            (_, path) => [on, Value::Null].map(|value| {
                format!(
                    "kubectl patch {target} --type merge -p '{}'",
                    nested(path, value)
                )
            }),
        }
    }

    /// The commands that set the field as the controller would, and put back the value that `object` has now.
    pub(crate) fn patch_commands(
        self,
        reference: &ObjectRef,
        object: &Value,
        application: Option<&str>,
    ) -> [String; 2] {
        [
            self.switched_on(object, application),
            self.value(object).clone(),
        ]
        .map(|value| {
            let patch = shell_word(&nested(self.path(), value).to_string());
            // Flux removes the fields that have one of kubectl's own field managers.
            format!(
                "kubectl patch {} --field-manager {HANDSOFF} --type merge -p {patch}",
                reference.for_kubectl()
            )
        })
    }

    /// Whether setting it is an operation, and so is allowed even if the manager is itself guarded.
    pub(crate) fn is_operation(self) -> bool {
        matches!(self, Self::Suspend | Self::Annotation)
    }

    fn switched_on(self, object: &Value, application: Option<&str>) -> Value {
        match self {
            Self::AutoSync => false.into(),
            Self::Suspend => true.into(),
            Self::Annotation => "disabled".into(),
            Self::SkipReconcile => "true".into(),
            Self::CreateOnly => "create-only".into(),
            Self::Windows => {
                let others = self.value(object).as_array().into_iter().flatten().cloned();
                others.chain(application.map(window::denying)).collect()
            }
        }
    }

    /// Whether a change of these `fields` resumes an Application or an ApplicationSet.
    pub(crate) fn is_turned_off_by(
        object: &ObjectRef,
        fields: &[&str],
        change: &Change<'_>,
    ) -> bool {
        let is_own =
            gitops::kind_of(object).is_some_and(|kind| kind.pause_field().path() == fields);
        if object.is(APPLICATION) {
            (is_own && change.after().is_absent())
                || (fields == Self::AutoSync.path() && change.before().is_false())
        } else {
            is_own && change.after().is_absent() && change.before().text() == "create-only"
        }
    }

    /// The patch that adds `holder`, or `None` if there is nothing to do.
    pub(crate) fn hold(self, object: &Value, holder: &Holder, is_declared: bool) -> Option<Value> {
        let application = holder.application.as_deref();
        let is_on = self.is_on(object, application);
        let known = Mark::of(object);
        let mut mark = known.clone().unwrap_or_default();
        // A parent that has put its own value back has given the value to return to.
        if known.is_none() || (!is_on && self != Self::Windows) {
            mark.was = match self.value(object) {
                Value::Array(_) => json!([]),
                value => value.clone(),
            };
        }
        mark.is_declared = is_declared;
        mark.holders.insert(holder.clone());
        let value = (!is_on).then(|| self.switched_on(object, application));
        (!is_on || known.as_ref() != Some(&mark)).then(|| self.patch(object, &mark, value))
    }

    /// The patch that drops the holders that have `ended`, and puts the field back if no other is left.
    pub(crate) fn release(
        self,
        object: &Value,
        has_ended: impl Fn(&Holder) -> bool,
    ) -> Option<Value> {
        let known = Mark::of(object)?;
        let mut mark = known.clone();
        mark.holders.retain(|holder| !has_ended(holder));
        if mark == known && !mark.holders.is_empty() {
            return None;
        }
        let value = if self == Self::Windows {
            let resumed = &known.applications() - &mark.applications();
            let windows = self.value(object).as_array().map_or(&[][..], Vec::as_slice);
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
            (mark.holders.is_empty() && self.is_on(object, None)).then(|| mark.was.clone())
        };
        Some(self.patch(object, &mark, value))
    }

    /// It applies only to the version of the object that it was worked out from.
    fn patch(self, object: &Value, mark: &Mark, value: Option<Value>) -> Value {
        let text = (!mark.holders.is_empty()).then(|| json!(mark).to_string());
        let version = &object["metadata"]["resourceVersion"];
        let mut patch =
            json!({"metadata": {"resourceVersion": version, "annotations": {PAUSE_MARK: text}}});
        if let Some(value) = value {
            *self
                .path()
                .iter()
                .fold(&mut patch, |inner, name| &mut inner[name]) = value;
        }
        patch
    }
}
