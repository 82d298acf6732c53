//! Encrypts the values that a record would otherwise mask, with `NaCl`'s secretbox.

use base64::prelude::{BASE64_STANDARD, Engine};
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ChangeRecord, DecisionRecord};
use crate::k8s::json::hash::sha256;
use crate::k8s::json::transcode;

const NONCE_LENGTH: usize = 24;
/// The text is padded to a multiple of this, so that its length says little.
const PADDING: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RingError {
    #[error(
        "line {0} is not a key of 32 bytes in base64; `handsoff audit keygen --seal` makes one"
    )]
    BadKey(usize),
    #[error("it holds no key")]
    Empty,
}

/// The first key encrypts new values. Every key can decrypt, so that keys can be rotated.
pub struct KeyRing(Vec<SealKey>);

struct SealKey {
    fingerprint: String,
    cipher: XSalsa20Poly1305,
}

impl SealKey {
    fn from_base64(text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        Some(Self {
            fingerprint: sha256(&bytes)[..8].to_owned(),
            cipher: XSalsa20Poly1305::new_from_slice(&bytes).ok()?,
        })
    }
}

/// What a sealed change holds.
#[derive(Serialize, Deserialize)]
struct SealedValues {
    #[serde(deserialize_with = "transcode::optional_value")]
    old: Option<Value>,
    #[serde(deserialize_with = "transcode::optional_value")]
    new: Option<Value>,
    masked: bool,
}

fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).ok()?;
    Some(bytes)
}

impl KeyRing {
    pub fn generate_key() -> Option<String> {
        random::<32>().map(|key| BASE64_STANDARD.encode(key) + "\n")
    }

    /// Parses one key from each line. `#` begins a comment.
    pub fn parse(text: &str) -> Result<Self, RingError> {
        let mut keys = Vec::new();
        for (index, line) in text.lines().enumerate() {
            let encoded = line.split('#').next().unwrap_or_default().trim();
            if !encoded.is_empty() {
                keys.push(SealKey::from_base64(encoded).ok_or(RingError::BadKey(index + 1))?);
            }
        }
        if keys.is_empty() {
            return Err(RingError::Empty);
        }
        Ok(Self(keys))
    }

    /// The fingerprint of the key that encrypts new values.
    pub fn sealing_key(&self) -> &str {
        self.0.first().map_or("", |key| &key.fingerprint)
    }

    /// Encrypts the change's values as `FINGERPRINT:BASE64`, where the base64 holds the nonce and then the secretbox.
    pub(super) fn seal(&self, change: ChangeRecord) -> Option<String> {
        let key = self.0.first()?;
        let nonce = random::<NONCE_LENGTH>()?;
        let contents = SealedValues {
            old: change.old,
            new: change.new,
            masked: change.masked,
        };
        let mut plaintext = serde_json::to_vec(&contents).ok()?;
        plaintext.resize(plaintext.len().next_multiple_of(PADDING), b' ');
        let ciphertext = key.cipher.encrypt(&nonce.into(), &*plaintext).ok()?;
        let encoded = BASE64_STANDARD.encode([&nonce, &*ciphertext].concat());
        Some(format!("{}:{encoded}", key.fingerprint))
    }

    fn open(&self, sealed: &str) -> Option<SealedValues> {
        let (fingerprint, encoded) = sealed.split_once(':')?;
        let bytes = BASE64_STANDARD.decode(encoded).ok()?;
        let (nonce, ciphertext) = bytes.split_first_chunk::<NONCE_LENGTH>()?;
        let plaintext = self
            .0
            .iter()
            .filter(|key| key.fingerprint == fingerprint)
            .find_map(|key| key.cipher.decrypt(nonce.into(), ciphertext).ok())?;
        serde_json::from_slice(&plaintext).ok()
    }

    /// Replaces masks with the decrypted values. Returns how many sealed changes no key could decrypt.
    pub fn unseal(&self, record: &mut DecisionRecord) -> usize {
        let mut unopened = 0;
        for change in &mut record.changes {
            let Some(sealed) = &change.sealed else {
                continue;
            };
            let Some(contents) = self.open(sealed) else {
                unopened += 1;
                continue;
            };
            change.old = contents.old;
            change.new = contents.new;
            change.masked = contents.masked;
            change.sealed = None;
        }
        unopened
    }
}
