//! A Helm release that no GitOps manager makes. Its record says what was applied, and the user names its values file.

use serde_json::Value;

use super::Release;
use super::definer::Redefined;
use super::git_side::GitSide;
use super::repositories::{Context, Unrendered};
use crate::fields::unknown::Unknown;
use crate::git::checkout::Tree;
use crate::git::rendering::Rendering;
use crate::gitops::helm::release_record::ReleaseRecord;
use crate::gitops::helm::source_settings::{ValuesFile, definition};
use crate::gitops::source_settings::Revision;
use crate::k8s::manifest::documents;
use crate::k8s::object::ObjectRef;

/// How many changes to the values file may be waiting for an upgrade.
const MAX_COMMITS_TRIED: usize = 24;

impl Release {
    pub(super) fn open_plain(context: Context<'_>, manager: &ObjectRef) -> Self {
        let rendering = |record: &ReleaseRecord| {
            Rendering::new(
                record.objects.clone(),
                &record.namespace,
                &context.reader.cache().catalog,
            )
        };
        let records = context
            .reader
            .release_records(&manager.namespace, &manager.name);
        let deployed = records
            .as_ref()
            .map(|records| records.earlier.as_ref().unwrap_or(&records.latest))
            .map_err(Clone::clone);
        let attempt = records
            .as_ref()
            .ok()
            .filter(|records| records.earlier.is_some());
        let mut release = Self {
            manager: manager.clone(),
            sync_status: None,
            is_readable: false,
            has_secret_inputs: false,
            record: Some(
                deployed
                    .clone()
                    .map(|record| (rendering(record), record.is_deployed)),
            ),
            attempt: attempt.map(|records| rendering(&records.latest)),
            helm_method: records.as_ref().ok().map(|records| records.latest.method),
            git: None,
        };
        if let Some(file) = &context.repositories.values {
            let record = deployed.map_err(|error| Unrendered::Failed(error.to_string()));
            release.git =
                Some(record.and_then(|record| release.with_values_file(context, record, file)));
        }
        release
    }

    fn with_values_file(
        &self,
        context: Context<'_>,
        record: &ReleaseRecord,
        path: &str,
    ) -> Result<GitSide, Unrendered> {
        let checkout = context
            .repositories
            .checkout
            .as_ref()
            .ok_or_else(|| Unrendered::Failed("--values needs --repo".into()))?;
        let commits = checkout.history(checkout.head(), None, &[path], MAX_COMMITS_TRIED);
        if commits.is_empty() {
            return Err(Unrendered::Failed(format!(
                "no commit has {path}; give --values a path from the top of the repository"
            )));
        }
        let as_released = |(commit, _): &(String, i64)| {
            let text = Tree::of(checkout, commit, "").ok()?.text(path)?;
            let file = ValuesFile {
                path,
                commit,
                values: documents(&text).ok()?.pop().unwrap_or_default(),
            };
            definition(
                &self.manager,
                record,
                &file,
                context.repositories.path.as_deref(),
            )
        };
        let definition = commits.iter().find_map(as_released).ok_or_else(|| {
            Unrendered::Elsewhere(format!("{path} has values that the release has not, so it is another's, or --set overrides it"))
        })?;
        let as_it_is = Redefined {
            reader: context.reader,
            renderings: None,
        };
        GitSide::open(context, self, definition.clone(), None, |tree| {
            as_it_is.setup(&definition, tree)
        })
    }

    /// Whether a plain release has dropped the object: one that it has kept, or that an unfinished upgrade has deleted.
    pub(in crate::git) fn disowns(&self, object: &ObjectRef, exists: bool) -> bool {
        let lacks = |rendering: &Rendering| rendering.as_applied(object).is_none();
        match (self.helm_method.and(self.deployed_record()), &self.attempt) {
            (Some(deployed), Some(attempt)) => lacks(attempt) && (lacks(deployed) || !exists),
            (Some(deployed), None) => lacks(deployed),
            (None, _) => false,
        }
    }

    /// An upgrade that has failed has reached some members. The fields that Helm still owns tell which.
    pub(super) fn applied_after_an_attempt(
        &self,
        context: Context<'_>,
        object: &ObjectRef,
        live: &Value,
    ) -> Option<Value> {
        let (attempt, deployed) = (self.attempt.as_ref()?, self.deployed_record()?);
        let fits = |record| self.check(context, record, live, None).is_ok();
        if live.is_null() || !fits(attempt) {
            None
        } else if fits(deployed) {
            let mut manifest = deployed.as_applied(object)?.clone();
            Unknown::Revision.mark_differences(&mut manifest, attempt.as_applied(object)?);
            Some(manifest)
        } else {
            attempt.as_applied(object).cloned()
        }
    }
}
