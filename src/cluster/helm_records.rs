//! Reads Helm's records of a release.

use super::{ApiError, Cluster, Query, built_in};
use crate::gitops::helm::release_record::{self, ReleaseRecord};
use crate::k8s::api_resources::Scope;
use crate::k8s::json::Node;

pub(crate) struct ReleaseRecords {
    pub latest: ReleaseRecord,
    /// The one that was deployed, if the latest has failed or is under way.
    pub earlier: Option<ReleaseRecord>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RecordError {
    #[error("Helm has no record of the release")]
    Absent,
    #[error("Helm's record of the release could not be read now: {0}")]
    Passing(String),
    #[error("{0}")]
    Lasting(String),
}

impl From<ApiError> for RecordError {
    fn from(error: ApiError) -> Self {
        if error.will_pass() {
            Self::Passing(error.to_string())
        } else {
            Self::Lasting("Helm's record of the release may not be read".into())
        }
    }
}

impl Cluster {
    pub(crate) async fn release_records(
        &self,
        namespace: &str,
        release: &str,
    ) -> Result<ReleaseRecords, RecordError> {
        let (api, selector) = (
            built_in("", "Secret", Scope::Namespaced),
            release_record::selector(release),
        );
        let query = Query {
            namespace,
            labels: Some(&selector),
            metadata_only: true,
            ..Query::default()
        };
        let mut versions = Vec::new();
        let add = |secret: Node<'_>| {
            let metadata = secret.get("metadata");
            let is_deployed = release_record::deployed_release(metadata).is_some();
            versions.push((
                release_record::version(metadata),
                metadata.get("name").to_text(),
                is_deployed,
            ));
        };
        self.list(&api, query, add).await?;
        versions.sort();
        let read = async |name: &str| {
            ReleaseRecord::read(self.get(&api, namespace, name).await?.root())
                .map_err(RecordError::Lasting)
        };
        let (_, name, is_deployed) = versions.pop().ok_or(RecordError::Absent)?;
        let earlier = match versions
            .iter()
            .rfind(|(.., was_deployed)| *was_deployed && !is_deployed)
        {
            Some((_, name, _)) => Some(read(name).await?),
            None => None,
        };
        Ok(ReleaseRecords {
            latest: read(&name).await?,
            earlier,
        })
    }
}
