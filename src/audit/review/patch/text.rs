//! The output of `audit patch`.

use std::collections::BTreeSet;

use serde_json::json;

use super::omissions::{Cause, Omission};
use super::{Patch, PatchPart};
use crate::text::data::{escaped_json, yaml};
use crate::text::{count, printable};

pub(crate) const UNSEEN_REPOSITORY: &str = "handsoff has not seen the repository, so the patch has the live object's \
    names and list positions. Render the result before you commit it";
/// kustomize takes this annotation off again at the end of a build.
const MARK: &str = "config.kubernetes.io/path";

fn omission_note(omission: &Omission) -> String {
    let why = match omission.cause {
        Cause::Masked => "its value is masked",
        Cause::Sealed => "its value is sealed",
        Cause::UnclearPath => "its record does not tell list positions from map keys",
        Cause::Dependent => "it builds on a change that is left out",
    };
    format!("Left out: {}, because {why}", omission.field)
}

/// Returns lines that say where a patch belongs, why the edits were made, and what it lacks.
pub(crate) fn patch_notes(patch: &Patch) -> Vec<String> {
    let place = patch
        .place
        .as_ref()
        .map_or("its manifest in Git", String::as_str);
    let heading = format!(
        "{} of {}, for {place}",
        count(patch.edits.len(), "hand edit"),
        patch.object
    );
    let reasons = patch
        .reasons
        .iter()
        .map(|reason| format!("Unlocked for: {reason}"));
    let omissions: BTreeSet<_> = patch.omissions.iter().map(omission_note).collect();
    std::iter::once(heading)
        .chain(reasons)
        .chain(omissions)
        .map(|line| printable(&line))
        .collect()
}

/// Returns sections to add to a `kustomization.yaml`. kustomize skips a patch whose target it does not find, so the last patch
/// leaves a mark, and a replacement fails without that.
pub(crate) fn kustomize_patch(patch: &Patch) -> Result<String, serde_saphyr::ser::Error> {
    let object = &patch.object;
    let target = json!({"group": object.group, "kind": object.kind, "name": object.name});
    let mark = format!("metadata.annotations.[{MARK}]");
    let mut source = target.clone();
    source["fieldPath"] = mark.clone().into();
    let check = json!({"source": source, "targets": [{"select": target, "fieldPaths": [mark]}]});
    let marking = json!({"kind": object.kind, "metadata": {"name": object.name, "annotations": {MARK: "patched"}}});
    let target = escaped_json(target.to_string());
    let mut text: String = patch_notes(patch)
        .iter()
        .flat_map(|note| ["# ", note, "\n"])
        .collect();
    text += "patches:\n";
    for part in patch.parts() {
        let body = match part {
            PatchPart::Merge(merge) => yaml(&merge)?,
            PatchPart::Operations(operations) => yaml(&operations)?,
        };
        text.extend(["  - target: ", &target, "\n    patch: |\n"]);
        text.extend(body.lines().flat_map(|line| ["      ", line, "\n"]));
    }
    text += "# These two make kustomize fail if Git has another name for the object, as under namePrefix. They change nothing.\n";
    text.extend([
        "  - target: ",
        &target,
        "\n    patch: |\n      ",
        &escaped_json(marking.to_string()),
        "\n",
    ]);
    text.extend([
        "replacements:\n  - ",
        &escaped_json(check.to_string()),
        "\n",
    ]);
    Ok(text)
}
