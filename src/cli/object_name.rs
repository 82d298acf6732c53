//! The `KIND/NAME` argument.

use crate::k8s::api_resources::{Catalog, split_kind_and_name};
use crate::k8s::object::ObjectRef;
use crate::text::Usage;

/// `deploy/web`, or `deploy web`.
#[derive(clap::Args)]
pub(crate) struct ObjectName {
    /// The object, as kubectl names it
    #[arg(index = 1, value_name = "KIND/NAME")]
    kind_and_name: String,
    #[arg(index = 2, hide = true)]
    name: Option<String>,
}

impl ObjectName {
    pub(crate) fn is_empty(&self) -> bool {
        self.kind_and_name.is_empty()
    }

    /// Returns the kind and the name.
    pub(crate) fn split(&self) -> Result<(&str, &str), Usage> {
        match &self.name {
            None => split_kind_and_name(&self.kind_and_name),
            Some(name)
                if !name.is_empty() && !self.is_empty() && !self.kind_and_name.contains('/') =>
            {
                Ok((&self.kind_and_name, name))
            }
            Some(_) => Err(Usage(
                "name one object as KIND/NAME, such as deploy/web".into(),
            )),
        }
    }

    pub(crate) fn resolve(&self, catalog: &Catalog, namespace: &str) -> anyhow::Result<ObjectRef> {
        let (kind, name) = self.split()?;
        Ok(catalog.object_named(kind, name, namespace)?)
    }
}
