//! A scratch copy of the checkout.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::git::place::{Files, Proposal};
use crate::gitops::paths;

const MAX_COPIED_BYTES: u64 = 2 << 30;
/// No larger file is searched or changed.
const MAX_TEXT_BYTES: u64 = 1 << 20;

pub(super) struct Workspace {
    scratch: tempfile::TempDir,
    /// The regular files. Only these are ever changed, so that no link can lead a write out of the checkout.
    files: BTreeSet<String>,
    kept: RefCell<Files>,
}

impl Workspace {
    pub(super) fn copy<'a>(
        root: &Path,
        listed: impl Iterator<Item = &'a str>,
    ) -> anyhow::Result<Self> {
        let mut workspace = Self {
            scratch: tempfile::tempdir()?,
            files: BTreeSet::new(),
            kept: RefCell::default(),
        };
        let mut bytes = 0;
        for file in listed {
            let (source, copy) = (root.join(file), workspace.path(file));
            let Some(real) = source
                .canonicalize()
                .ok()
                .filter(|real| real.starts_with(root))
            else {
                continue;
            };
            std::fs::create_dir_all(copy.parent().unwrap_or(&copy))?;
            if real != source {
                let inside = real.strip_prefix(root)?.to_string_lossy();
                std::os::unix::fs::symlink(workspace.path(&inside), copy)
                    .with_context(|| file.to_owned())?;
            } else if real.is_file() {
                bytes += real.metadata()?.len();
                ensure!(
                    bytes <= MAX_COPIED_BYTES,
                    "it holds more than 2 GiB, and must be copied to be rendered"
                );
                std::fs::write(copy, std::fs::read(real)?).with_context(|| file.to_owned())?;
                workspace.files.insert(file.into());
            }
        }
        Ok(workspace)
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.scratch.path().join("checkout").join(file)
    }

    /// An empty folder beside the copy.
    pub(super) fn new_folder(&self) -> std::io::Result<PathBuf> {
        Ok(tempfile::tempdir_in(self.scratch.path())?.keep())
    }

    pub(super) fn files_below<'a>(&'a self, folder: &'a str) -> impl Iterator<Item = &'a str> {
        self.files
            .iter()
            .map(String::as_str)
            .filter(move |file| paths::below(folder, file).is_some())
    }

    /// Leaves out what is large, or is not text.
    pub(super) fn texts<'a>(&self, files: impl Iterator<Item = &'a str>) -> Files {
        let read = |file: &str| {
            let path = self.path(file);
            let is_editable =
                self.files.contains(file) && path.metadata().ok()?.len() <= MAX_TEXT_BYTES;
            Some((
                file.to_owned(),
                is_editable.then(|| std::fs::read_to_string(path).ok())??,
            ))
        };
        files.filter_map(read).collect()
    }

    /// Runs `work` while the file has this text, and then puts it back as it was.
    pub(super) fn with_text<T>(
        &self,
        file: &str,
        text: &str,
        work: impl FnOnce() -> T,
    ) -> std::io::Result<T> {
        let path = self.path(file);
        let before = std::fs::read(&path).ok();
        std::fs::write(&path, text)?;
        let result = work();
        match before {
            Some(before) => std::fs::write(path, before)?,
            None => std::fs::remove_file(path)?,
        }
        Ok(result)
    }

    pub(super) fn keep(&self, Proposal { file, text }: Proposal) -> std::io::Result<()> {
        std::fs::write(self.path(&file), &text)?;
        self.kept.borrow_mut().insert(file, text);
        Ok(())
    }

    pub(super) fn kept(&self) -> Files {
        self.kept.borrow().clone()
    }
}
