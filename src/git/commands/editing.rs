//! `edit`: the object as the user wants it, from a patch or from their editor. Nothing is stored in the cluster.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use crate::cluster::{ApiError, Patch};
use crate::git::cluster_reader::{ClusterReader, is_our_denial};
use crate::git::place::emit;
use crate::k8s::manifest::{documents, objects, reference};
use crate::text::{files, printable};

const HEADER: &str =
    "# Your changes go to Git, and not to the cluster. An empty or unchanged file cancels.\n";
const COMPLAINT: &str = "# ! ";
const MAX_FILE_MIB: u64 = 16;

/// A list is a JSON patch. A map is a strategic merge patch or, for a kind that has none, a merge patch.
pub(crate) fn patched(reader: &ClusterReader, live: &Value, text: &str) -> anyhow::Result<Value> {
    let patch = documents(text)
        .ok()
        .and_then(|mut read| read.pop())
        .filter(|patch| patch.is_array() || patch.is_object())
        .context("-p takes a patch in JSON or YAML")?;
    let mut wanted = live.clone();
    if patch.is_array() {
        json_patch::patch(
            &mut wanted,
            &serde_json::from_value::<json_patch::Patch>(patch).context("-p")?,
        )
        .context("-p")?;
        return checked(reader, live, wanted);
    }
    match reader.try_out(live, &Patch::Strategic(patch.clone())) {
        Err(ApiError::Refused(415, _)) => {}
        // Only lists and directives are merged in another way.
        Err(error) if is_our_denial(&error) && !patch.to_string().contains(['[', '$']) => {}
        Err(error) if is_our_denial(&error) => bail!(
            "this cluster's policy denies dry runs too, so lists cannot be merged; give a JSON patch, or leave out -p"
        ),
        stored => return Ok(stored?),
    }
    json_patch::merge(&mut wanted, &patch);
    checked(reader, live, wanted)
}

/// Returns `wanted` as the API server would store it.
fn checked(reader: &ClusterReader, live: &Value, wanted: Value) -> anyhow::Result<Value> {
    ensure!(
        reference(&wanted) == reference(live) && wanted["apiVersion"] == live["apiVersion"],
        "the apiVersion, kind, namespace and name cannot be changed"
    );
    match reader.try_out(live, &Patch::Json(json_patch::diff(live, &wanted))) {
        // The guard is asked last, after the object has passed validation.
        Err(error) if is_our_denial(&error) => Ok(wanted),
        stored => Ok(stored?),
    }
}

/// What the user is shown. The rest changes by itself, or is of no use to them.
fn editable(live: &Value) -> Value {
    let mut shown = live.clone();
    json_patch::merge(
        &mut shown,
        &serde_json::json!({"status": null, "metadata": {"managedFields": null, "resourceVersion": null, "generation": null}}),
    );
    shown
}

fn run_editor(file: &Path) -> anyhow::Result<()> {
    let named = ["KUBE_EDITOR", "EDITOR"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|editor| !editor.is_empty()));
    let editor = named.unwrap_or_else(|| "vi".into());
    // As for kubectl, the variable may hold flags too.
    let status = Command::new("sh")
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(file)
        .status()?;
    ensure!(status.success(), "the editor {editor} failed with {status}");
    Ok(())
}

/// Opens the editor on `file` until what is saved is valid, or is left as it was. Returns `None` if the user cancels.
pub(crate) fn edited(
    reader: &ClusterReader,
    live: &Value,
    file: &Path,
) -> anyhow::Result<Option<Value>> {
    let shown = editable(live);
    let (mut text, mut failure) = (format!("{HEADER}{}\n", emit::block(&shown, 0)), None);
    loop {
        let complaint = failure
            .as_ref()
            .map(|error| format!("{COMPLAINT}{}\n", printable(&format!("{error:#}"))))
            .unwrap_or_default();
        std::fs::write(file, complaint + &text)?;
        run_editor(file)?;
        let saved = files::read_text(file, MAX_FILE_MIB)?;
        let saved: String = saved
            .split_inclusive('\n')
            .skip_while(|line| line.starts_with(COMPLAINT))
            .collect();
        if saved == text {
            return failure.map_or(Ok(None), Err);
        }
        text = saved;
        let wanted = match objects(&text).as_deref() {
            Ok([]) => return Ok(None),
            Ok([typed]) => on_top_of_what_is_live(reader, &shown, typed)?,
            Ok(_) => Err(anyhow::anyhow!("the file must hold one object")),
            Err(error) => Err(anyhow::anyhow!("{error}")),
        };
        match wanted {
            Ok(wanted) => return Ok(Some(wanted)),
            Err(error) => failure = Some(error),
        }
    }
}

/// The inner error is one that the user can mend in the editor.
fn on_top_of_what_is_live(
    reader: &ClusterReader,
    shown: &Value,
    typed: &Value,
) -> anyhow::Result<anyhow::Result<Value>> {
    let object = reference(shown);
    let live = reader
        .get(&object)?
        .with_context(|| format!("{object} was deleted meanwhile"))?;
    // Somebody else's change would otherwise be taken back along with this one.
    ensure!(editable(&live) == *shown, "{object} has changed meanwhile");
    let mut wanted = live.clone();
    json_patch::patch(&mut wanted, &json_patch::diff(shown, typed))?;
    Ok(checked(reader, &live, wanted))
}
