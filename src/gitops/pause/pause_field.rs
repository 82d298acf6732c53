//! The fields that pause a manager.

use serde_json::{Value, json};

use crate::fields::diff::Change;
use crate::fields::writers::HANDSOFF;
use crate::gitops::{self, APPLICATION, OPERATOR_RECONCILE, PROJECTS, SKIP_RECONCILE, window};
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

/// A merge patch that sets the field at `path`.
pub(super) fn nested(path: &[&str], value: Value) -> Value {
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

    pub(super) fn switched_on(self, object: &Value, application: Option<&str>) -> Value {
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
}
