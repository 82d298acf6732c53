//! Changes that come with a request although nobody asked for them. Beside an operation or an ignored field, they
//! are overlooked.

use crate::fields::declared::Owners;
use crate::fields::diff::Change;
use crate::fields::path::Step;
use crate::gitops::APPLICATION;
use crate::k8s::object::ObjectRef;

pub(crate) const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

/// Structs that a Go client writes as `{}` where the stored object has nothing. Any other `{}`, such as
/// `automated` or `podSelector`, means something.
const ALWAYS_WRITTEN_STRUCTS: [&str; 12] = [
    "affinity",
    "destination",
    "initiatedBy",
    "jsonnet",
    "metadata",
    "resources",
    "retry",
    "securityContext",
    "spec",
    "status",
    "strategy",
    "template",
];

/// Maps that a Go client leaves out when they are empty. It never leaves out a struct.
const OMITTED_MAPS: [&str; 10] = [
    "annotations",
    "commonAnnotations",
    "commonLabels",
    "data",
    "labels",
    "limits",
    "matchLabels",
    "nodeSelector",
    "requests",
    "substitute",
];

/// Fields whose zero value differs from no value, so that Go clients keep it.
const MEANINGFUL_ZEROES: [&str; 6] = [
    "enabled",
    "count",
    "factor",
    "revisionHistoryLimit",
    "storageClassName",
    "warn",
];

/// Fields that hold free-form data, which a Go client passes on as it is.
const FREE_FORM: [&str; 3] = ["elements", "values", "valuesObject"];

/// `owners` are those of the object in the request.
pub(super) fn is_side_effect(object: &ObjectRef, owners: &Owners<'_>, change: &Change<'_>) -> bool {
    let is_template_generation = object.kind == "DaemonSet"
        && change.is_annotation()
        && change.metadata_key() == Some(TEMPLATE_GENERATION);
    is_from_a_typed_client(object, change)
        || is_template_generation
        || is_from_a_mutating_webhook(owners, change)
}

/// Whether a client that reads the object into Go types and writes it back would make this change.
pub(super) fn is_from_a_typed_client(object: &ObjectRef, change: &Change<'_>) -> bool {
    let Some((last, ancestors)) = change.path.split_last() else {
        return false;
    };
    // No client adds or drops an item of a list.
    let Some(name) = last.field() else {
        return false;
    };
    let is_untouched = |step: &Step<'_>| {
        let name = step.field().unwrap_or_default();
        !FREE_FORM.contains(&name)
            && step.new.is_present()
            && (step.old.is_present() || ALWAYS_WRITTEN_STRUCTS.contains(&name))
    };
    if !ancestors.iter().all(is_untouched) || MEANINGFUL_ZEROES.contains(&name) {
        return false;
    }
    match (last.old.raw(), last.new.raw()) {
        ("null", "{}") => ALWAYS_WRITTEN_STRUCTS.contains(&name),
        ("{}", "null") => OMITTED_MAPS.contains(&name),
        ("null", "[]" | r#""""#) | ("[]" | r#""""#, "null") => true,
        // Which numbers and switches may be dropped is known only of Argo CD's types.
        ("false" | "0", "null") => {
            object.group == APPLICATION.group
                && ["Application", "ApplicationSet", "AppProject"].contains(&&*object.kind)
        }
        _ => false,
    }
}

/// A mutating webhook's annotation has no field manager. A client can clear managedFields altogether, and then every
/// annotation would look like that.
fn is_from_a_mutating_webhook(owners: &Owners<'_>, change: &Change<'_>) -> bool {
    change.is_annotation()
        && change.after().is_present()
        && !owners.is_empty()
        && !owners.any(change, |_| true)
}
