//! Loads the policy from its file.

use std::path::{Path, PathBuf};

use super::{Hub, MAX_FILE_BYTES, Policy, PolicyError};
use crate::gitops::Settings;
use crate::k8s::json::hash::sha256;
use crate::text::files;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("{0}")]
    Unreadable(String),
    #[error(transparent)]
    Invalid(#[from] PolicyError),
}

#[derive(Debug, Default)]
pub(crate) struct LoadedPolicy {
    pub policy: Policy,
    pub settings: Settings,
    pub digest: String,
    /// The first entry that can never match. The rest of the policy works.
    pub diagnostic: Option<PolicyError>,
    /// The folder of the policy's file, if it came from a file.
    pub folder: Option<PathBuf>,
}

impl LoadedPolicy {
    pub(crate) fn parse(text: &str) -> Result<Self, LoadError> {
        let policy = Policy::parse(text)?;
        Ok(Self {
            settings: policy.settings(),
            diagnostic: policy.check_entries(text).err(),
            policy,
            digest: sha256(text.as_bytes()),
            folder: None,
        })
    }

    pub(crate) fn read(path: &Path) -> Result<Self, LoadError> {
        Ok(Self::parse(&read_text(path)?)?.read_from(path))
    }

    /// Like [`Self::read`], but also refuses an entry that can never match.
    pub(crate) fn read_strictly(path: &Path) -> Result<Self, LoadError> {
        let mut loaded = Self::read(path)?;
        match loaded.diagnostic.take() {
            Some(diagnostic) => Err(diagnostic.into()),
            None => Ok(loaded),
        }
    }

    fn read_from(self, path: &Path) -> Self {
        Self {
            folder: path.parent().map(Into::into),
            ..self
        }
    }

    /// Returns `None` for a policy that came from a cluster, which must not pick files on the reader's machine.
    pub(crate) fn kubeconfig_of(&self, hub: &Hub) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(&hub.kubeconfig))
    }

    /// Returns the defaults if there is no file or it is empty. A reload refuses an empty file instead, because it
    /// may be in the middle of being written.
    pub(crate) fn initial(path: Option<&Path>) -> Result<Self, LoadError> {
        match path.map(Self::read) {
            None | Some(Err(LoadError::Invalid(PolicyError::Empty))) => Ok(Self {
                folder: path.and_then(Path::parent).map(Into::into),
                ..Self::parse("{}")?
            }),
            Some(result) => result,
        }
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    let text = files::read_text(path, MAX_FILE_BYTES as u64 >> 20);
    text.map_err(|error| LoadError::Unreadable(error.to_string()))
}
