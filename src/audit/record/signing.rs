//! Ed25519 keys for checkpoints, in the PEM forms that OpenSSL writes.

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};

use crate::k8s::json::hash::sha256;

/// The DER that precedes an Ed25519 key in a `SubjectPublicKeyInfo` (RFC 8410).
const PUBLIC_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("it holds no Ed25519 private key in PEM; `handsoff audit keygen` makes one")]
    NotPrivate,
    #[error("it holds no Ed25519 public key in PEM; that is the file which ends in .pub")]
    NotPublic,
    #[error("a key could not be generated")]
    Generation,
}

pub struct SigningKey(Ed25519KeyPair);

#[derive(Debug, Clone)]
pub struct PublicKey(Vec<u8>);

fn pem(label: &str, der: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\n{}\n-----END {label}-----\n",
        BASE64_STANDARD.encode(der)
    )
}

impl SigningKey {
    pub fn generate_pem() -> Result<String, KeyError> {
        let der = Ed25519KeyPair::generate()
            .and_then(|pair| pair.to_pkcs8v1())
            .map_err(|_| KeyError::Generation)?;
        Ok(pem("PRIVATE KEY", der.as_ref()))
    }

    pub fn parse(text: &str) -> Result<Self, KeyError> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(text.as_bytes())
            .map_err(|_| KeyError::NotPrivate)?;
        let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der())
            .map_err(|_| KeyError::NotPrivate)?;
        Ok(Self(pair))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.public_key().as_ref().into())
    }

    pub fn sign(&self, message: &[u8]) -> String {
        BASE64_STANDARD.encode(self.0.sign(message))
    }
}

impl PublicKey {
    /// Parses every key in the text, so that one file can hold all the keys that were ever in use.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, KeyError> {
        // Files that were joined may have anything before a key's first line, and no line end after its last.
        let text = text.replace("-----BEGIN", "\n-----BEGIN");
        let mut keys = Vec::new();
        for der in SubjectPublicKeyInfoDer::pem_slice_iter(text.as_bytes()) {
            let der = der.map_err(|_| KeyError::NotPublic)?;
            let key = der.strip_prefix(PUBLIC_PREFIX).ok_or(KeyError::NotPublic)?;
            keys.push(Self(key.into()));
        }
        if keys.is_empty() {
            return Err(KeyError::NotPublic);
        }
        Ok(keys)
    }

    pub fn to_pem(&self) -> String {
        pem("PUBLIC KEY", &[PUBLIC_PREFIX, &self.0].concat())
    }

    pub fn id(&self) -> String {
        sha256(&self.0)[..16].into()
    }

    pub fn has_signed(&self, message: &[u8], signature: &str) -> bool {
        let key = UnparsedPublicKey::new(&ED25519, &self.0);
        BASE64_STANDARD
            .decode(signature)
            .is_ok_and(|signature| key.verify(message, &signature).is_ok())
    }
}
