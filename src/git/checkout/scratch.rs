//! Folders for kustomize and Helm to work in. Only the user can read them, and they go when the command ends.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

/// Files are written under this lock, so that none appears after an interrupt has removed its folder.
static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub(crate) struct Scratch(tempfile::TempDir);

impl Scratch {
    pub(crate) fn new() -> std::io::Result<Self> {
        let mut folders = FOLDERS.lock();
        let folder = tempfile::Builder::new()
            .prefix("handsoff-render-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        folders.retain(|earlier| earlier.exists());
        folders.push(folder.path().into());
        Ok(Self(folder))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn write(&self, file: &str, bytes: &[u8]) -> std::io::Result<()> {
        let _no_interrupt = FOLDERS.lock();
        let path = self.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        std::fs::write(path, bytes)
    }
}

/// A signal would end the process without running any destructor.
pub(crate) fn remove_on_interrupt(runtime: &tokio::runtime::Handle) -> std::io::Result<()> {
    let _inside = runtime.enter();
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ] {
        let mut arrivals = signal(kind)?;
        runtime.spawn(async move {
            arrivals.recv().await;
            let folders = FOLDERS.lock();
            for folder in folders.iter() {
                // A tool that is still ending may add a file to a folder that was just emptied.
                let _ =
                    std::fs::remove_dir_all(folder).or_else(|_| std::fs::remove_dir_all(folder));
            }
            std::process::exit(128 + kind.as_raw_value());
        });
    }
    Ok(())
}
