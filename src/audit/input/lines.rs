//! Reads a plain or gzipped file line by line, either once or as it grows.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use super::export::{MAX_DOCUMENT_BYTES, TooLarge};
use crate::text::files;

/// This is far more than any record takes. A longer line that is not JSON comes from another program, and is skipped.
const MAX_LINE_BYTES: u64 = 4 << 20;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";

/// What to do with a last line that has no line end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PartialLine {
    Read,
    /// Leave it for the next read, because the writer may still finish it.
    Leave,
}

/// Calls `each` with every line of a file, or of stdin for `-`.
pub(super) fn read_file(
    path: &Path,
    each: impl FnMut(&str) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    read(files::open(path)?, PartialLine::Read, each)?;
    Ok(())
}

/// Remembers how far each file has been read.
#[derive(Default)]
pub(super) struct Follower {
    /// The key is the device and inode, so that a file is not read again after rotation renames it.
    offsets: HashMap<(u64, u64), u64>,
}

impl Follower {
    /// Calls `each` with the lines that were added to the file since the last call.
    pub(super) fn read_new(
        &mut self,
        path: &Path,
        each: impl FnMut(&str) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        // Stdin and pipes have no offset to resume from.
        if !path.is_file() {
            return read_file(path, each);
        }
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        let offset = self
            .offsets
            .entry((metadata.dev(), metadata.ino()))
            .or_default();
        // If no line ends just before the offset, the file was truncated or its inode was reused.
        if *offset != metadata.len() && !line_ends_before(&file, *offset) {
            *offset = 0;
        }
        file.seek(SeekFrom::Start(*offset))?;
        let left = read(&file, PartialLine::Leave, each)?;
        *offset = file.stream_position()?.saturating_sub(left);
        Ok(())
    }
}

fn line_ends_before(file: &File, offset: u64) -> bool {
    let mut byte = [0];
    offset > 0 && file.read_exact_at(&mut byte, offset - 1).is_ok() && byte == *b"\n"
}

/// Reads the input to its end, and returns the length of the partial line that was left.
fn read(
    input: impl Read,
    partial_line: PartialLine,
    each: impl FnMut(&str) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let mut input = BufReader::new(input);
    if input.fill_buf()?.starts_with(GZIP_MAGIC) {
        return read_plain(
            flate2::bufread::MultiGzDecoder::new(input),
            PartialLine::Read,
            each,
        );
    }
    read_plain(input, partial_line, each)
}

fn read_plain(
    input: impl Read,
    partial_line: PartialLine,
    mut each: impl FnMut(&str) -> anyhow::Result<()>,
) -> anyhow::Result<u64> {
    let mut line = Vec::new();
    let mut input = BufReader::with_capacity(64 << 10, files::decoded(input));
    loop {
        line.clear();
        (&mut input)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)?;
        if line.len() as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            // An export may be one JSON document on one line.
            if !matches!(line.first(), Some(b'{' | b'[')) {
                input.skip_until(b'\n')?;
                continue;
            }
            (&mut input)
                .take(MAX_DOCUMENT_BYTES as u64)
                .read_until(b'\n', &mut line)?;
            anyhow::ensure!(line.len() <= MAX_DOCUMENT_BYTES, TooLarge);
        }
        if line.is_empty() || (partial_line == PartialLine::Leave && !line.ends_with(b"\n")) {
            return Ok(line.len() as u64);
        }
        each(&escape_damage(&line))?;
    }
}

/// Writes the JSON escape of a lone surrogate for bytes that are not UTF-8. A record that has one never verifies,
/// whereas U+FFFD may be what the record held before it was altered.
fn escape_damage(line: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(line) {
        return text.into();
    }
    let mut text = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        text.push_str(chunk.valid());
        if !chunk.invalid().is_empty() {
            text.push_str(r"\udc80");
        }
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_followed_file_gives_each_line_once_it_is_whole_also_after_a_byte_order_mark() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let mut follower = Follower::default();
        for (appended, expected) in [
            ("\u{feff}one\ntw", "one\n"),
            ("", ""),
            ("o\nthree\n", "two\nthree\n"),
            ("", ""),
        ] {
            file.write_all(appended.as_bytes()).unwrap();
            let mut read = String::new();
            follower
                .read_new(file.path(), |line| {
                    read += line;
                    Ok(())
                })
                .unwrap();
            assert_eq!(read, expected);
        }
    }

    #[test]
    fn gzipped_utf_16_is_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut packed = flate2::write::GzEncoder::new(&file, flate2::Compression::fast());
        packed.write_all(b"\xff\xfea\0\n\0").unwrap();
        packed.finish().unwrap();
        let mut read = String::new();
        read_file(file.path(), |line| {
            read += line;
            Ok(())
        })
        .unwrap();
        assert_eq!(read, "a\n");
    }
}
