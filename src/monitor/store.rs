//! Keeps the ledger in a ConfigMap, so that a restart repeats nothing.

use std::io::Read;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde_json::json;

use super::ledger::Ledger;
use crate::cluster::{ApiError, Patch, built_in};
use crate::git::commands::survey::Survey;
use crate::k8s::api_resources::{ApiKind, Scope};

const KEY: &str = "ledger.v1.json.gz";
/// A ConfigMap holds one MiB.
const MAX_PACKED_BYTES: usize = 1000 << 10;
const MAX_UNPACKED_BYTES: u64 = 64 << 20;

pub(super) struct Store {
    name: String,
    /// What was last written, in base64.
    stored: String,
}

fn config_maps() -> ApiKind {
    built_in("", "ConfigMap", Scope::Namespaced)
}

fn unpacked(stored: &str) -> anyhow::Result<Ledger> {
    let packed = BASE64_STANDARD.decode(stored)?;
    Ok(serde_json::from_str(&std::io::read_to_string(
        GzDecoder::new(&packed[..]).take(MAX_UNPACKED_BYTES),
    )?)?)
}

impl Store {
    pub(super) fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            stored: String::new(),
        }
    }

    /// It fails only with an error that may pass. One that lasts would otherwise keep the monitor from ever reporting.
    pub(super) fn load(&self, survey: &Survey<'_>) -> anyhow::Result<Ledger> {
        let reader = &survey.reader;
        let read = match reader.runtime.block_on(reader.cluster.get(
            &config_maps(),
            survey.namespace(),
            &self.name,
        )) {
            Ok(map) => match &*map.root().get("binaryData").get(KEY).text() {
                "" => Ok(Ledger::default()),
                stored => unpacked(stored),
            },
            Err(ApiError::NotFound(_)) => Ok(Ledger::default()),
            Err(error) if error.will_pass() => return Err(error).context("--state"),
            Err(error) => Err(error.into()),
        };
        Ok(read.unwrap_or_else(|error| {
            tracing::warn!(
                "the ConfigMap {} cannot be read, so hooks may hear of an edit again: {error:#}",
                self.name
            );
            Ledger::default()
        }))
    }

    pub(super) fn save(&mut self, survey: &Survey<'_>, ledger: &Ledger) -> anyhow::Result<()> {
        let mut packed = Vec::new();
        GzEncoder::new(&serde_json::to_vec(ledger)?[..], Compression::default())
            .read_to_end(&mut packed)?;
        ensure!(
            packed.len() <= MAX_PACKED_BYTES,
            "more edits stand than a ConfigMap holds, so a restart would repeat some"
        );
        let text = BASE64_STANDARD.encode(packed);
        if text != self.stored {
            let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}, "binaryData": {KEY: text}});
            let reader = &survey.reader;
            reader.runtime.block_on(reader.cluster.patch(
                &config_maps(),
                survey.namespace(),
                &self.name,
                &Patch::Apply(map),
            ))?;
            self.stored = text;
        }
        Ok(())
    }
}
