//! Paths inside a repository or an artifact. The root is the empty path.

/// Joins two paths, and resolves `.` and `..`. Returns `None` if the result lies above the root.
pub(crate) fn join(folder: &str, file: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(file.split('/')) {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop()?;
            }
            part => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

/// The rest of `path`, if it is `folder` or lies in it. Both must be results of [`join`].
pub(crate) fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    let rest = path.strip_prefix(folder)?;
    if folder.is_empty() || rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('/')
    }
}

/// The folder that holds `path`, and its name in there.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Whether one of the paths holds the other.
pub(crate) fn overlap(one: &str, other: &str) -> bool {
    below(one, other).is_some() || below(other, one).is_some()
}

/// The deepest folder that holds both paths.
pub(crate) fn common_folder(one: &str, other: &str) -> String {
    let pairs = one.split('/').zip(other.split('/'));
    let shared = pairs.map_while(|(one, other)| (one == other).then_some(one));
    shared.collect::<Vec<_>>().join("/")
}
