//! References to container images.

/// An image reference in its parts. Those that it lacks are empty.
pub(crate) struct Image<'a> {
    pub repository: &'a str,
    pub tag: &'a str,
    pub digest: &'a str,
}

impl<'a> Image<'a> {
    pub(crate) fn parse(text: &'a str) -> Self {
        let (name, digest) = text.split_once('@').unwrap_or((text, ""));
        let (repository, tag) = name
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((name, ""));
        Self {
            repository,
            tag,
            digest,
        }
    }
}
