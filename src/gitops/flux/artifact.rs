//! Flux's `ArtifactGenerator`, which copies files from sources into `ExternalArtifact`s, and the way back from a path
//! in such an artifact to the source.

use std::collections::BTreeMap;

use super::source;
use crate::gitops::{Fact, FactKind, paths};
use crate::k8s::json::Node;
use crate::k8s::object::{Kind, ObjectRef};

/// An artifact with more copy operations than this is not traced.
const MAX_COPIES: usize = 64;
const GLOB_CHARACTERS: [char; 4] = ['*', '?', '[', ']'];

pub(crate) const EXTERNAL_ARTIFACTS: FactKind = FactKind {
    kind: Kind {
        group: source::GROUP,
        kind: "ExternalArtifact",
    },
    name: None,
    read: |object| Fact::Artifact(Box::new(Artifact::read(object))),
};
pub(crate) const ARTIFACT_GENERATORS: FactKind = FactKind {
    kind: Kind {
        group: "source.extensions.fluxcd.io",
        kind: "ArtifactGenerator",
    },
    name: None,
    read: |object| Fact::Generator(Box::new(Generator::read(object))),
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Artifact {
    /// The name of its generator, which is in the same namespace. `None` if some other controller made it.
    pub(crate) generator: Option<String>,
    /// Its labels hold what the generator's `pathPattern` captured for it, in lower case.
    captures: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Generator {
    /// The sources by their aliases.
    sources: BTreeMap<String, ObjectRef>,
    outputs: Vec<ArtifactOutput>,
}

/// One of `spec.artifacts`. Its name and paths may hold placeholders such as `{app}`.
#[derive(Debug, Clone, PartialEq, Eq)]
struct ArtifactOutput {
    name: String,
    copies: Vec<CopyOperation>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct CopyOperation {
    from: String,
    to: String,
    extracts: bool,
}

/// What one copy operation puts where.
struct Copied<'a> {
    source: &'a ObjectRef,
    from: String,
    to: String,
    /// Whether a path under `to` is the same path under `from`.
    keeps_layout: bool,
}

impl Artifact {
    fn read(object: Node<'_>) -> Self {
        let maker = object.at("spec.sourceRef");
        let is_generated = maker.get("kind").text() == ARTIFACT_GENERATORS.kind.kind;
        let labels = object.at("metadata.labels").fields();
        Self {
            generator: is_generated.then(|| maker.get("name").to_text()),
            captures: labels
                .filter(|(key, _)| !key.contains('/'))
                .map(|(key, value)| (key.into_owned(), value.to_text()))
                .collect(),
        }
    }

    /// Fills in the placeholders of `template`, or returns `None` if one has no value.
    fn fill(&self, template: &str) -> Option<String> {
        let mut pieces = template.split('{');
        let mut filled = pieces.next()?.to_owned();
        for piece in pieces {
            let (name, rest) = piece.split_once('}')?;
            filled += self.captures.get(name)?;
            filled += rest;
        }
        Some(filled)
    }
}

impl Generator {
    fn read(object: Node<'_>) -> Self {
        let aliased = |entry: Node<'_>| {
            let source = source::reference(entry, object)?;
            Some((entry.get("alias").to_text(), source))
        };
        let sources = object.at("spec.sources").items().filter_map(aliased);
        let outputs = object
            .at("spec.artifacts")
            .items()
            .map(ArtifactOutput::read);
        Self {
            sources: sources.collect(),
            outputs: outputs.collect(),
        }
    }

    pub(crate) fn makes(&self, name: &str) -> bool {
        self.outputs.iter().any(|output| output.name == name)
    }

    /// The sources and paths that `path` in the artifact `name` may come from. A later copy overwrites an earlier one,
    /// so it is listed first. The list is empty if that is not known.
    pub(crate) fn trace(
        &self,
        name: &str,
        artifact: &Artifact,
        path: &str,
    ) -> Vec<(&ObjectRef, String)> {
        let mut copies = self.copies_into(name, artifact).unwrap_or_default();
        copies.retain(|copied| paths::overlap(&copied.to, path));
        if let [only] = &copies[..]
            && only.keeps_layout
            && let Some(rest) = paths::below(&only.to, path)
            && let Some(exact) = paths::join(&only.from, rest)
        {
            return vec![(only.source, exact)];
        }
        // Only the files can tell which of several copies holds the path, so each is named as a whole.
        let mut found = Vec::new();
        for Copied { source, from, .. } in copies.into_iter().rev() {
            let place = (source, from);
            if !found.contains(&place) {
                found.push(place);
            }
        }
        found
    }

    /// The source and the folder that the artifact `name` is a part of, if every file keeps its place in that folder.
    pub(crate) fn mirrored(&self, name: &str, artifact: &Artifact) -> Option<(&ObjectRef, String)> {
        let copies = self.copies_into(name, artifact)?;
        let mut origins = copies.iter().map(|copied| {
            let folder = copied.from.strip_suffix(&copied.to)?.trim_end_matches('/');
            let is_whole_path = paths::join(folder, &copied.to)? == copied.from;
            (copied.keeps_layout && is_whole_path).then(|| (copied.source, folder.to_owned()))
        });
        let first = origins.next()??;
        origins
            .all(|other| other.as_ref() == Some(&first))
            .then_some(first)
    }

    /// Returns `None` if any copy is not understood, because that one might overwrite the others.
    fn copies_into(&self, name: &str, artifact: &Artifact) -> Option<Vec<Copied<'_>>> {
        let has_name =
            |output: &&ArtifactOutput| artifact.fill(&output.name).as_deref() == Some(name);
        let copies = self.outputs.iter().find(has_name)?.copies.iter();
        copies.map(|copy| self.copied(copy, artifact)).collect()
    }

    fn copied(&self, copy: &CopyOperation, artifact: &Artifact) -> Option<Copied<'_>> {
        let (from, to) = (artifact.fill(&copy.from)?, artifact.fill(&copy.to)?);
        let (alias, pattern) = from.strip_prefix('@')?.split_once('/')?;
        let destination = paths::join("", to.strip_prefix("@artifact/")?)?;
        let (literal, glob) = split_at_glob(pattern);
        let root = paths::join("", literal)?;
        // Where `root` lands, relative to the destination. The rules are those of `cp -r`, except that a glob other
        // than `FOLDER/**` keeps the whole path of what it matches.
        let landing = match glob {
            _ if copy.extracts => None,
            "**" => Some(""),
            "" if to.ends_with('/') || pattern.ends_with('/') => root.rsplit('/').next(),
            // A file would be renamed, and a folder would go inside. The name does not tell which it is.
            "" => None,
            _ => Some(root.as_str()),
        };
        Some(Copied {
            source: self.sources.get(alias)?,
            to: paths::join(&destination, landing.unwrap_or_default())?,
            keeps_layout: landing.is_some(),
            from: root,
        })
    }
}

impl ArtifactOutput {
    fn read(entry: Node<'_>) -> Self {
        let copies = entry.get("copy").items();
        let read = |copy: Node<'_>| CopyOperation {
            from: copy.get("from").to_text(),
            to: copy.get("to").to_text(),
            extracts: copy.get("strategy").text() == "Extract",
        };
        Self {
            name: entry.get("name").to_text(),
            copies: if copies.clone().count() > MAX_COPIES {
                Vec::new()
            } else {
                copies.map(read).collect()
            },
        }
    }
}

/// Splits a pattern before its first segment that holds a wildcard.
fn split_at_glob(pattern: &str) -> (&str, &str) {
    let Some((before, _)) = pattern.split_once(GLOB_CHARACTERS) else {
        return (pattern, "");
    };
    pattern.split_at(before.rfind('/').map_or(0, |slash| slash + 1))
}
