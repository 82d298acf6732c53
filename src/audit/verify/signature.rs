//! Checks a checkpoint's signature.

use serde_json::{Map, Value};

use super::Verifier;
use crate::audit::record::checkpoint::Checkpoint;
use crate::k8s::json::hash::canonical;

/// The outcome of checking a checkpoint's signature.
pub(super) enum Signature {
    Valid,
    /// No key was given, or the checkpoint is unsigned and that is allowed.
    Unchecked,
    /// The checkpoint says that its sidecar could not read the key. Anybody could have written that, so it proves
    /// nothing, but an honest sidecar writes it too.
    KeyMissing,
    /// Holds the reason, as the rest of a sentence that begins with "checkpoint N".
    Rejected(String),
}

impl Verifier {
    pub(super) fn check_signature(
        &self,
        checkpoint: &Checkpoint,
        record: &Map<String, Value>,
    ) -> Signature {
        if self.keys.is_empty() {
            return Signature::Unchecked;
        }
        if checkpoint.signature.is_empty() {
            if self.allows_unsigned {
                return Signature::Unchecked;
            }
            if checkpoint.key_missing {
                return Signature::KeyMissing;
            }
            let error = "is not signed; if that sidecar had no key, give --allow-unsigned";
            return Signature::Rejected(error.into());
        }
        let Some(key) = self.keys.iter().find(|key| key.id() == checkpoint.key) else {
            return Signature::Rejected(format!(
                "is signed by {:.16}, which is none of the keys given",
                checkpoint.key
            ));
        };
        let mut unsigned = record.clone();
        unsigned.remove("signature");
        if key.has_signed(&canonical(&unsigned), &checkpoint.signature) {
            Signature::Valid
        } else {
            Signature::Rejected("has a signature that does not fit".into())
        }
    }
}
