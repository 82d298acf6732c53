//! Finds and opens the files that a path on the command line stands for.

use std::io::Read;
use std::io::{Error, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::bail;
use encoding_rs_io::DecodeReaderBytesBuilder;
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

/// Turns a user's bytes into UTF-8. A byte-order mark may say that they are UTF-16, and is dropped.
pub(crate) fn decoded(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// Reads a user's text from a file, or from stdin for `-`.
pub(crate) fn read_text(path: impl AsRef<Path>, max_mib: u64) -> std::io::Result<String> {
    let max_bytes = max_mib << 20;
    let mut text = Vec::new();
    decoded(open(path.as_ref())?)
        .take(max_bytes + 1)
        .read_to_end(&mut text)?;
    if text.len() as u64 > max_bytes {
        return Err(Error::new(
            ErrorKind::FileTooLarge,
            format!("it is larger than {max_mib} MiB"),
        ));
    }
    text_of(&text)
}

/// A user's text that did not come from a file, such as a key in a Secret.
pub(crate) fn text_of(bytes: &[u8]) -> std::io::Result<String> {
    std::io::read_to_string(decoded(bytes))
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
    let files = walk(path, |file| extensions.matches(file))?;
    if files.is_empty() {
        bail!(
            "{}: no file in it ends in .{}",
            path.display(),
            extensions.list().join(", .")
        );
    }
    Ok(files)
}

/// The files that [`under`] leaves out for their names.
pub(crate) fn others_under(path: &Path, extensions: Extensions) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(Vec::new());
    }
    walk(path, |file| !extensions.matches(file))
}

fn walk(path: &Path, is_wanted: impl Fn(&Path) -> bool) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.depth() == 0 || !is_hidden(entry))
        .map(|entry| entry.map(DirEntry::into_path))
        .collect::<Result<Vec<_>, _>>()?;
    files.retain(|file| is_wanted(file) && file.is_file());
    Ok(files)
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_with_a_byte_order_mark_reads_as_the_same_text() {
        let marked = "\u{feff}mode: dény\r\n";
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [marked.as_bytes(), &marked.as_bytes()[3..], &little, &big] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read_text(&file, 1).unwrap(), "mode: dény\r\n");
        }
        std::fs::write(&file, b"d\xe9ny").unwrap();
        assert!(
            read_text(&file, 1)
                .unwrap_err()
                .to_string()
                .contains("UTF-8")
        );
        std::fs::write(&file, "é".repeat(1 << 20)).unwrap();
        assert_eq!(
            read_text(&file, 1).unwrap_err().to_string(),
            "it is larger than 1 MiB"
        );
    }
}
