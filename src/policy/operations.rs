//! The table of operations: the built-in rows in `operations.yaml`, and those that a policy adds.

use std::sync::LazyLock;

use serde::Deserialize;

use super::{Ignore, Policy};
use crate::k8s::yaml;

const TABLE: &str = include_str!("operations.yaml");

/// A test checks that the table is valid.
static BUILT_IN: LazyLock<Vec<Ignore>> = LazyLock::new(|| {
    #[derive(Deserialize)]
    struct OperationRow {
        #[serde(default)]
        kinds: Vec<super::KindPattern>,
        paths: Vec<super::FieldPath>,
    }
    let rows = yaml::documents::<Vec<OperationRow>>(TABLE).unwrap_or_default();
    let rule = |OperationRow { kinds, paths }| Ignore {
        kinds,
        namespaces: Vec::new(),
        paths,
    };
    rows.into_iter().flatten().map(rule).collect()
});

/// The built-in table as YAML, from which the manual's is generated.
pub fn built_in_operations() -> &'static str {
    TABLE
}

impl Policy {
    pub(crate) fn all_operations(&self) -> impl Iterator<Item = &Ignore> {
        BUILT_IN.iter().chain(&self.operations)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_built_in_row_is_read() {
        assert_eq!(BUILT_IN.len(), TABLE.matches("\n- what: ").count());
        assert!(BUILT_IN.iter().all(|row| !row.paths.is_empty()));
    }
}
