//! `backport -f`: the change that a server-side dry run shows.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::decision::TEMPLATE_GENERATION;
use crate::fields::diff::{Change, Changes, Extent};
use crate::fields::field::Field;
use crate::fields::same::is_default;
use crate::fields::sensitive::label;
use crate::git::cluster_reader::ClusterReader;
use crate::git::compare;
use crate::k8s::json::Document;
use crate::k8s::manifest::{self, text_of};
use crate::k8s::object::is_built_in;
use crate::text::files;

const MAX_FILE_MIB: u64 = 16;

pub(super) fn read(path: &Path) -> anyhow::Result<Vec<Value>> {
    let text = files::read_text(path, MAX_FILE_MIB)?;
    ensure!(
        !text.lines().any(|line| line.starts_with("Warning:")),
        "it has a `Warning:` line from kubectl's stderr; leave out 2>&1"
    );
    let objects = manifest::objects(&text)?;
    ensure!(
        !objects.is_empty(),
        "it holds no object; kubectl needs --dry-run=server -o yaml, and prints nothing if nothing changes"
    );
    Ok(objects)
}

/// An older copy would also take back whatever has changed since. A dry run that changes the spec is one generation ahead
/// of the object that it was made from, and a change of the status alone does no harm.
fn is_current(copy: &Value, live: &Value) -> bool {
    let is_same = |name: &str| copy["metadata"][name] == live["metadata"][name];
    let generations = [copy, live].map(|object| object["metadata"]["generation"].as_u64());
    let is_one_ahead =
        matches!(generations, [Some(copy), Some(live)] if copy.checked_sub(live) == Some(1));
    is_same("uid")
        && is_same("creationTimestamp")
        && (is_same("resourceVersion")
            || (is_one_ahead && is_same("labels") && is_same("annotations")))
}

pub(super) struct Differences {
    pub live: Value,
    /// Those in which the wanted object differs from it, each with its label.
    pub fields: Vec<(Field, String)>,
    /// The labels of the further ones, which are no matter for Git.
    pub left_out: Vec<String>,
}

pub(super) fn differences(reader: &ClusterReader, wanted: &Value) -> anyhow::Result<Differences> {
    let object = manifest::reference(wanted);
    ensure!(
        wanted["metadata"]["uid"].is_string(),
        "{object} is not as the API server returns it; use kubectl's --dry-run=server -o yaml"
    );
    let live = reader
        .get(&object)?
        .with_context(|| format!("{object} not found"))?;
    ensure!(
        live["apiVersion"] == wanted["apiVersion"],
        "{object} must be given as {}",
        text_of(&live["apiVersion"])
    );
    ensure!(
        is_current(wanted, &live),
        "{object} has changed since this was made from it; repeat the dry run"
    );
    let fields = reader.evaluate(|evaluator| {
        let mut fields = Vec::new();
        let is_cut = compare::each_edit(
            evaluator,
            &object,
            [&live, wanted],
            |field, label, change| {
                fields.extend(
                    (!change.is_between_empties() || field.last_name() == "emptyDir")
                        .then_some((field, label)),
                );
            },
        );
        (!is_cut).then_some(fields)
    });
    let mut fields =
        fields.with_context(|| format!("{object} has more changes than can be compared"))?;
    for (field, _) in &mut fields {
        // What was removed as a whole goes as a whole, so that no empty shell of it stays.
        *field = field.start((field.depth_in(wanted) + 1).min(field.0.len()));
    }
    fields.dedup_by(|one, other| one.0 == other.0);
    let documents = [&live, wanted].map(Document::from_value);
    let all = Changes::between(documents[0].root(), documents[1].root(), Extent::Object).leaves();
    let is_left_out = |change: &&Change<'_>| {
        let changed = Field::of(&change.path);
        !change.is_between_empties()
            && change.metadata_key() != Some(TEMPLATE_GENERATION)
            && !fields
                .iter()
                .any(|(field, _)| changed.0.starts_with(&field.0))
    };
    let left_out = all
        .list
        .iter()
        .filter(is_left_out)
        .map(|change| label(&object, change))
        .collect();
    // The dry run has filled a new probe with defaults, which nobody would write.
    fields.retain(|(field, _)| {
        let is_in_a_new_probe = field.depth_in(&live) + 1 < field.0.len()
            && field.names().any(|name| name.ends_with("Probe"));
        !(is_built_in(&object.group)
            && is_in_a_new_probe
            && field
                .get(wanted)
                .is_some_and(|value| is_default(field.last_name(), value)))
    });
    Ok(Differences {
        live,
        fields,
        left_out,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_dry_run_from_before_one_more_release_is_not_current() {
        let object = |version: &str, generation: u64| json!({"metadata": {"uid": "u", "resourceVersion": version, "generation": generation}});
        assert!(is_current(&object("5", 3), &object("5", 2)));
        assert!(is_current(&object("5", 3), &object("6", 2)));
        assert!(!is_current(&object("5", 3), &object("7", 3)));
    }
}
