//! Reads the files of `--from`, which stand in for a cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

use crate::decision::Evaluator;
use crate::gitops::Settings;
use crate::gitops::cache::dump::Dump;
use crate::k8s::object::ObjectRef;
use crate::policy::file::LoadedPolicy;
use crate::text::Usage;
use crate::text::files::{self, Extensions};

const DUMP_EXTENSIONS: Extensions = Extensions::Plain(&["yaml", "yml", "json"]);
const MAX_DUMP_FILE_MIB: u64 = 512;

/// Reads the files and folders of `--from` into one dump.
pub(crate) fn read_dump(paths: &[PathBuf], settings: Settings) -> anyhow::Result<Dump> {
    let mut dump = Dump::new(settings);
    for path in paths {
        for file in files::under(path, DUMP_EXTENSIONS)? {
            add_file(&mut dump, &file).with_context(|| file.display().to_string())?;
        }
    }
    anyhow::ensure!(dump.objects().next().is_some(), "the dump holds no object");
    Ok(dump)
}

fn add_file(dump: &mut Dump, file: &Path) -> anyhow::Result<()> {
    let text = files::read_text(file, MAX_DUMP_FILE_MIB).map_err(|error| match error.kind() {
        std::io::ErrorKind::FileTooLarge => {
            anyhow::anyhow!("{error}; split it and name the folder")
        }
        _ => error.into(),
    })?;
    dump.add(&text)?;
    Ok(())
}

/// An evaluator that looks up everything in the dump.
pub(crate) fn dump_evaluator<'a>(dump: &'a Dump, loaded: &'a LoadedPolicy) -> Evaluator<'a> {
    Evaluator {
        cache: &dump.cache,
        policy: &loaded.policy,
        settings: &loaded.settings,
        lookups: dump,
        now: jiff::Timestamp::now(),
    }
}

const MAX_NAMESPACES_SHOWN: usize = 8;

/// Finds the object in a dump. A dump has no current namespace, so without `-n` all are searched.
/// If several hold the name, `default` is preferred, and otherwise the user must choose.
pub(crate) fn find_object(
    dump: &Dump,
    kind: &str,
    name: &str,
    namespace: Option<&str>,
) -> anyhow::Result<ObjectRef> {
    let is_in_scope = |object: &ObjectRef| {
        object.namespace.is_empty() || namespace.is_none_or(|wanted| object.namespace == wanted)
    };
    for api in dump.cache.catalog.matching(kind) {
        let found: Vec<_> = dump
            .objects()
            .map(|(object, _)| object)
            .filter(|object| object.group == api.group && object.kind == api.kind)
            .filter(|object| object.name == name && is_in_scope(object))
            .collect();
        if found.is_empty() {
            continue;
        }
        if let [only] = found[..] {
            return Ok(only.clone());
        }
        if let Some(&object) = found.iter().find(|object| object.namespace == "default") {
            return Ok(object.clone());
        }
        let namespaces: Vec<_> = found
            .iter()
            .take(MAX_NAMESPACES_SHOWN)
            .map(|object| object.namespace.as_str())
            .collect();
        bail!(Usage(format!(
            "{kind}/{name} is in several namespaces ({}); choose one with -n",
            namespaces.join(", ")
        )));
    }
    match namespace {
        Some(namespace) => {
            bail!("{kind}/{name} not found in the dump in namespace {namespace}")
        }
        None => bail!("{kind}/{name} not found in the dump"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_several_namespaces_means_the_default_one_or_needs_a_choice() {
        let find = |namespaces: &[&str], wanted| {
            let mut dump = Dump::new(Settings::default());
            for namespace in namespaces {
                dump.add(&format!("{{apiVersion: v1, kind: Secret, metadata: {{name: a, namespace: {namespace}}}}}")).unwrap();
            }
            find_object(&dump, "secret", "a", wanted)
                .map_or_else(|error| error.to_string(), |object| object.namespace)
        };
        assert_eq!(find(&["shop"], None), "shop");
        assert_eq!(find(&["shop", "default"], None), "default");
        assert_eq!(find(&["shop", "blog"], Some("blog")), "blog");
        assert!(find(&["shop", "blog"], None).contains("choose one with -n"));
        assert!(find(&["shop"], Some("blog")).contains("not found in the dump in namespace blog"));
    }
}
