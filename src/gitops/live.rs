//! Objects that must be read afresh, where the cache may lag behind.

use std::collections::HashMap;

use serde_json::Value;

use crate::k8s::object::ObjectRef;

/// Managers, projects and sources as they have just been read. One that does not exist is null.
#[derive(Default)]
pub(crate) struct Live(pub HashMap<ObjectRef, Value>);

/// The core needs this object. The caller reads it, and runs the core again.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Unread(pub Box<ObjectRef>);

impl Live {
    pub(crate) fn get(&self, object: &ObjectRef) -> Result<&Value, Unread> {
        self.0
            .get(object)
            .ok_or_else(|| Unread(Box::new(object.clone())))
    }
}
