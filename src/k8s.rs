//! Kubernetes' own formats: JSON and YAML, object names, API resources, selectors and admission reviews.

pub(crate) mod admission;
pub(crate) mod api_resources;
pub(crate) mod image;
pub(crate) mod json;
pub(crate) mod manifest;
pub(crate) mod object;
pub(crate) mod selector;
pub(crate) mod yaml;
