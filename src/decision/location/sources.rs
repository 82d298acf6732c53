//! From a path in one of Flux's sources to the repository behind it.

use super::SourceLocation;
use crate::gitops::cache::Cache;
use crate::gitops::ownership::Viewer;
use crate::gitops::{ARTIFACT_GENERATORS, Artifact, EXTERNAL_ARTIFACTS, Fact, paths};
use crate::k8s::object::ObjectRef;

/// An artifact may be made from another artifact. This many generators are followed.
const MAX_GENERATORS: usize = 3;
/// How many places are named for one path in an artifact. Each may cost an access check.
const MAX_PLACES: usize = 3;

/// The sources that a viewer may read.
#[derive(Clone, Copy)]
pub(super) struct FluxSources<'a> {
    pub cache: &'a Cache,
    pub viewer: Viewer<'a>,
}

impl FluxSources<'_> {
    /// Where `path` in `source` is kept. The way back ends at the first object that is unknown or may not be read.
    pub(super) fn locate(self, source: &ObjectRef, path: &str) -> Vec<SourceLocation> {
        let mut places = vec![(source.clone(), path.to_owned())];
        for _ in 0..MAX_GENERATORS {
            let [(artifact, path)] = &places[..] else {
                break;
            };
            let Some(earlier) = self.trace(artifact, path) else {
                break;
            };
            places = earlier;
        }
        places
            .into_iter()
            .map(|(source, path)| match self.cache.fact(&source) {
                Some(Fact::Source(repository)) if self.viewer.may_read(&source) => {
                    SourceLocation::Repository(repository.under(&path))
                }
                _ => SourceLocation::Source(source, path),
            })
            .collect()
    }

    /// One step back, from an `ExternalArtifact` to the sources that its generator copies from.
    fn trace(self, source: &ObjectRef, path: &str) -> Option<Vec<(ObjectRef, String)>> {
        if !source.is(EXTERNAL_ARTIFACTS.kind) {
            return None;
        }
        let unseen = Artifact::default();
        let (artifact, generator_name) = match self.cache.fact(source) {
            Some(Fact::Artifact(artifact)) => (&**artifact, artifact.generator.as_deref()?),
            _ => (&unseen, self.only_generator_of(source)?),
        };
        let on_same_hub = |object: ObjectRef| ObjectRef {
            hub: source.hub.clone(),
            ..object
        };
        let kind = ARTIFACT_GENERATORS.kind;
        let reference = on_same_hub(kind.named(&source.namespace, generator_name));
        let Fact::Generator(generator) = self.cache.fact(&reference)? else {
            return None;
        };
        // Both are asked about at once, so that the checks run side by side.
        if [source, &reference].map(|object| self.viewer.may_read(object)) != [true; 2] {
            return None;
        }
        let mut places = generator.trace(&source.name, artifact, &paths::join("", path)?);
        if places.len() > MAX_PLACES {
            places = one_folder_for_each_source(places);
        }
        (1..=MAX_PLACES).contains(&places.len()).then(|| {
            let places = places.into_iter();
            places
                .map(|(source, path)| (on_same_hub(source.clone()), path))
                .collect()
        })
    }

    /// The name of the generator that makes `artifact`, for a dump that has generators but not their artifacts.
    fn only_generator_of(&self, artifact: &ObjectRef) -> Option<&str> {
        let mut makers = self.cache.facts().filter(|(object, fact)| {
            matches!(fact, Fact::Generator(generator)
                if object.hub == artifact.hub
                    && object.namespace == artifact.namespace
                    && generator.makes(&artifact.name))
        });
        let (first, _) = makers.next()?;
        makers.next().is_none().then_some(&first.name)
    }
}

fn one_folder_for_each_source(places: Vec<(&ObjectRef, String)>) -> Vec<(&ObjectRef, String)> {
    let mut folders: Vec<(&ObjectRef, String)> = Vec::new();
    for (source, path) in places {
        match folders.iter_mut().find(|(known, _)| *known == source) {
            Some((_, folder)) => *folder = paths::common_folder(folder, &path),
            None => folders.push((source, path)),
        }
    }
    folders
}
