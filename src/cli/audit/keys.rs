//! The flags that name keys: public keys to check signatures, and keys to open sealed values.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::audit::record::seal::KeyRing;
use crate::audit::record::signing::PublicKey;
use crate::audit::verify::Verifier;
use crate::cluster::Connector;
use crate::text::files;
use crate::watches::seal_keys;

#[derive(clap::Args)]
pub(crate) struct KeyFlags {
    /// A public key of the sidecar. Repeat it for every key that was in use [default: the installation's, if that is read]
    #[arg(long, value_name = "FILE")]
    key: Vec<PathBuf>,
    /// Accept records and times that no signature covers
    #[arg(long)]
    pub allow_unsigned: bool,
}

impl KeyFlags {
    pub(crate) fn verifier(&self) -> anyhow::Result<Verifier> {
        let mut keys = Vec::new();
        for path in &self.key {
            keys.extend(
                read_public_keys(path).with_context(|| format!("--key {}", path.display()))?,
            );
        }
        Ok(Verifier::new(keys, self.allow_unsigned).at(jiff::Timestamp::now()))
    }
}

fn read_public_keys(path: &Path) -> anyhow::Result<Vec<PublicKey>> {
    Ok(PublicKey::parse_all(&files::read_text(path, 1)?)?)
}

#[derive(clap::Args)]
pub(crate) struct SealFlags {
    /// Keys that open sealed values: a file, or `secret://NAMESPACE/NAME/KEY`
    #[arg(long, env = "HANDSOFF_SEAL_KEYS", value_name = "PLACE")]
    seal_keys: Option<String>,
}

impl SealFlags {
    pub(crate) fn is_given(&self) -> bool {
        self.seal_keys.is_some()
    }

    pub(crate) fn ring(&self, connector: &Connector) -> anyhow::Result<Option<KeyRing>> {
        let Some(place) = &self.seal_keys else {
            return Ok(None);
        };
        let ring = connector
            .runtime
            .block_on(seal_keys::load(place, connector.connect()))?;
        Ok(Some(ring))
    }
}
