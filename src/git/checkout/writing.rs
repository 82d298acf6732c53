//! Writes checked changes into the working tree, and commits them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::scratch::Scratch;
use super::{Checkout, Tree, git};
use crate::gitops::source_settings::Revision;
use crate::text::files::text_of;

/// A file as it is committed, and as it should become. `None` stands for no file.
pub(crate) struct FileChange {
    pub file: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl FileChange {
    pub(crate) fn all_in(tree: &Tree) -> Result<Vec<Self>, String> {
        let committed = tree.at(tree.commit())?;
        let change = |(file, new): (&String, &Option<String>)| Self {
            file: file.clone(),
            old: committed.text(file),
            new: new.clone(),
        };
        Ok(tree
            .edits()
            .iter()
            .map(change)
            .filter(|change| change.old != change.new)
            .collect())
    }
}

/// A file keeps the encoding that its byte-order mark gives.
pub(super) fn encoded_like(saved: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match saved {
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => marked.into(),
        _ => text.into(),
    }
}

/// Returns `None` if the user's changes and ours touch the same lines.
fn merge(saved: &str, old: &str, new: &str) -> anyhow::Result<Option<String>> {
    let scratch = Scratch::new()?;
    for (name, text) in [("saved", saved), ("old", old), ("new", new)] {
        scratch.write(name, text.as_bytes())?;
    }
    Ok(git(
        scratch.path(),
        &["merge-file", "--stdout", "saved", "old", "new"],
    )
    .ok())
}

/// The files of some changes as they are in the working tree. `None` stands for no file.
struct Backup(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Backup {
    fn of(checkout: &Checkout, changes: &[FileChange]) -> Self {
        let paths = changes
            .iter()
            .map(|change| checkout.root.join(&change.file));
        Self(
            paths
                .map(|path| (path.clone(), std::fs::read(path).ok()))
                .collect(),
        )
    }

    /// One file's error does not keep the others from being put back.
    fn put_back(&self) -> std::io::Result<()> {
        let results: Vec<_> = self
            .0
            .iter()
            .map(|(path, bytes)| save(path, bytes.as_deref()))
            .collect();
        results.into_iter().collect()
    }
}

impl Checkout {
    /// The bytes to save, and whether they hold work of the user's that is not committed.
    fn prepare(
        &self,
        FileChange { file, old, new }: &FileChange,
    ) -> anyhow::Result<(Option<Vec<u8>>, bool)> {
        let path = self.root.join(file);
        let real = path
            .ancestors()
            .find_map(|folder| Some((folder, folder.canonicalize().ok()?)));
        ensure!(
            real.is_some_and(|(named, real)| named == real) && !path.is_symlink(),
            "it is reached through a link"
        );
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            bytes => Some(bytes?),
        };
        let mut saved = bytes.as_deref().map(text_of).transpose()?;
        // Git may have changed the line ends when it checked the file out.
        let has_crlf =
            |text: &Option<String>| text.as_ref().is_some_and(|text| text.contains("\r\n"));
        let is_converted = has_crlf(&saved) && !has_crlf(old);
        if is_converted {
            saved = saved.map(|text| text.replace("\r\n", "\n"));
        }
        let result = match (&saved, old, new) {
            _ if saved == *old || saved == *new => Some(new.clone()),
            (Some(saved), Some(old), Some(new)) => merge(saved, old, new)?.map(Some),
            _ => None,
        };
        let result = result
            .context("it has changes that are not committed, and that this would overwrite")?;
        let is_mixed = result != *new;
        let encode = |text: String| {
            encoded_like(
                bytes.as_deref().unwrap_or_default(),
                &if is_converted {
                    text.replace('\n', "\r\n")
                } else {
                    text
                },
            )
        };
        Ok((result.map(encode), is_mixed))
    }

    /// Writes all of the files or none. Returns those that also hold changes of the user's.
    pub(crate) fn write<'a>(
        &self,
        changes: &'a [FileChange],
        is_for_a_commit: bool,
    ) -> anyhow::Result<Vec<&'a str>> {
        ensure!(
            git(&self.root, &["rev-parse", "HEAD"])?.trim_end() == self.head,
            "the checkout has moved to another commit meanwhile; run it again"
        );
        let (mut prepared, mut mixed) = (Vec::new(), Vec::new());
        for change in changes {
            let (bytes, is_mixed) = self.prepare(change).with_context(|| change.file.clone())?;
            prepared.push((self.root.join(&change.file), bytes));
            mixed.extend(is_mixed.then_some(&*change.file));
        }
        if is_for_a_commit && !mixed.is_empty() {
            bail!(
                "--commit would take along changes that you have not committed: {}",
                mixed.join(", ")
            );
        }
        let backup = Backup::of(self, changes);
        for (path, bytes) in &prepared {
            if let Err(error) = save(path, bytes.as_deref()) {
                // The file that failed may fail again, and the first error says more.
                let _ = backup.put_back();
                return Err(error).with_context(|| path.display().to_string());
            }
        }
        Ok(mixed)
    }

    /// Writes and commits these files alone. If Git refuses the commit, they are put back.
    pub(crate) fn commit(&self, changes: &[FileChange], message: &str) -> anyhow::Result<String> {
        let on_files = |command: &[&str], files: &[&str]| {
            git(
                &self.root,
                &[&["--literal-pathspecs"], command, &["--"], files].concat(),
            )
        };
        let files: Vec<_> = changes.iter().map(|change| change.file.as_str()).collect();
        let added: Vec<_> = changes
            .iter()
            .filter(|change| change.old.is_none())
            .map(|change| change.file.as_str())
            .collect();
        let backup = Backup::of(self, changes);
        self.write(changes, true)?;
        let committed = on_files(&["add", "--intent-to-add"], &added)
            .and_then(|_| on_files(&["commit", "--quiet", "--message", message], &files));
        if let Err(error) = committed {
            backup.put_back()?;
            if !added.is_empty() {
                on_files(&["reset", "--quiet"], &added)?;
            }
            return Err(error.context("the commit failed, so the checkout is unchanged"));
        }
        Ok(git(&self.root, &["rev-parse", "--short", "HEAD"])?
            .trim_end()
            .into())
    }
}

fn save(path: &Path, bytes: Option<&[u8]>) -> std::io::Result<()> {
    match bytes {
        Some(bytes) => std::fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| std::fs::write(path, bytes)),
        None if path.exists() => std::fs::remove_file(path),
        None => Ok(()),
    }
}
