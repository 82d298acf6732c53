//! The questions that the cache cannot answer, because only the API server knows.

use std::sync::Arc;

use crate::api::unlock::Unlock;
use crate::gitops::ownership::Access;
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

/// The result of reading one object's metadata.
#[derive(Debug, Clone)]
pub(crate) enum Found {
    Object(Arc<Document<'static>>),
    Absent,
    Forbidden,
    /// The object has not been requested yet, or the request timed out or failed.
    Unknown,
}

/// Answers from the API server. The core never waits: it asks, and continues with whatever it gets. The caller notes the
/// questions that it could not answer from memory, fetches the answers, and runs the core again.
pub(crate) trait Lookups {
    /// Reads an object's metadata. `version` is a UID or a resourceVersion, and an answer that was cached for another
    /// version is not used.
    fn object(&self, object: &ObjectRef, version: &str) -> Found;

    /// Whether the caller may read `object`.
    fn access(&self, object: &ObjectRef) -> Access;

    /// The unlocks that exist in a namespace at this moment, or every ClusterUnlock if the namespace is empty.
    fn unlocks(&self, _namespace: &str) -> Option<Vec<Unlock>> {
        None
    }

    /// Whether this run of the core has used up its time. Only a long run asks.
    fn is_out_of_time(&self) -> bool {
        false
    }
}
