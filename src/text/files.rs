//! Finds and opens the files that a path on the command line stands for.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::bail;
use walkdir::{DirEntry, WalkDir};

/// Whether the path is `-`, which stands for stdin or stdout.
pub(crate) fn is_stdio(path: &Path) -> bool {
    path == Path::new("-")
}

/// Opens a file, or stdin for `-`.
pub(crate) fn open(path: &Path) -> std::io::Result<Box<dyn Read + Send>> {
    if is_stdio(path) {
        return Ok(Box::new(std::io::stdin()));
    }
    Ok(Box::new(std::fs::File::open(path)?))
}

/// Which files in a folder are read. Case is ignored.
#[derive(Clone, Copy)]
pub(crate) enum Extensions {
    /// The name must end in one of these extensions.
    Plain(&'static [&'static str]),
    /// A number or a date may follow the extension, as in `audit.log.1` or `audit.log-20270105`.
    Rotated(&'static [&'static str]),
}

impl Extensions {
    fn list(self) -> &'static [&'static str] {
        match self {
            Self::Plain(list) | Self::Rotated(list) => list,
        }
    }

    fn matches(self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_ascii_lowercase();
        name.match_indices('.').any(|(dot, _)| {
            self.list()
                .iter()
                .filter_map(|extension| name[dot + 1..].strip_prefix(extension))
                .any(|suffix| self.allows_suffix(suffix))
        })
    }

    /// Whether `suffix` may follow the extension.
    fn allows_suffix(self, suffix: &str) -> bool {
        match (self, suffix.as_bytes()) {
            (Self::Rotated(_), [b'.' | b'-', b'0'..=b'9', rest @ ..]) => !rest.contains(&b'.'),
            _ => suffix.is_empty(),
        }
    }
}

/// For a folder, returns the files below it that have one of the `extensions`, sorted by name and
/// without hidden ones. Any other path is returned as it is.
pub(crate) fn under(path: &Path, extensions: Extensions) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry))
        .map(|entry| entry.map(DirEntry::into_path))
        .collect::<Result<Vec<_>, _>>()?;
    files.retain(|file| extensions.matches(file) && file.is_file());
    if files.is_empty() {
        bail!(
            "{}: no file in it ends in .{}",
            path.display(),
            extensions.list().join(", .")
        );
    }
    Ok(files)
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}
