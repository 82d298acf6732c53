//! handsoff's own resources, and their CRDs.

pub(crate) mod crd;
pub(crate) mod pause;
pub(crate) mod unlock;
pub(crate) mod writes;
