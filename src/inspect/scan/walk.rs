//! Visits every object of a cluster or a dump, and hands a row for each to the printer.
//!
//! Throughout, a `namespace` of `None` means all namespaces and the cluster-scoped objects.

use super::printer::ScanPrinter;
use super::{Problem, ScanRow};
use crate::cluster::Cluster;
use crate::cluster::snapshot::Snapshot;
use crate::cluster::walk::{ClusterWalk, Page};
use crate::decision::Evaluator;
use crate::git::commands::open_edits::OpenEdits;
use crate::git::compare;
use crate::gitops;
use crate::gitops::cache::dump::Dump;
use crate::gitops::ownership::Viewer;
use crate::inspect::dump;
use crate::policy::file::LoadedPolicy;
use crate::text::output;

/// The gap of a dump in which no hand edit can show.
pub(crate) const MANAGED_FIELDS: &str = "managedFields";

pub(crate) fn dump(
    dump: &Dump,
    namespace: Option<&str>,
    loaded: &LoadedPolicy,
    printer: &mut ScanPrinter,
) -> anyhow::Result<()> {
    let settings = &loaded.settings;
    let evaluator = dump::dump_evaluator(dump, loaded);
    for (object, metadata) in dump.objects() {
        if namespace.is_some_and(|wanted| object.namespace != wanted) {
            continue;
        }
        let subject = gitops::subject(object.clone(), metadata, settings);
        let answer = dump
            .cache
            .answer(&subject, settings, dump, Viewer::Unrestricted);
        printer.add([ScanRow::evaluate(evaluator, &answer, metadata)])?;
    }
    if !dump
        .objects()
        .any(|(_, metadata)| metadata.get("managedFields").is_present())
    {
        printer.summary.gaps.insert(
            MANAGED_FIELDS.into(),
            "not in the dump, so no hand edit shows; kubectl needs --show-managed-fields".into(),
        );
    }
    printer
        .summary
        .add_managers(&dump.cache, namespace.unwrap_or_default());
    Ok(())
}

pub(crate) async fn cluster(
    cluster: &Cluster,
    namespace: Option<&str>,
    loaded: &LoadedPolicy,
    printer: &mut ScanPrinter,
) -> anyhow::Result<()> {
    let catalog = cluster.discover().await?;
    let mut walk = ClusterWalk::begin(cluster, &catalog, namespace).await?;
    let kinds = walk.kinds_left();
    let progress = output::progress("{bar:30} {pos}/{len} kinds, {msg}");
    progress.set_length(kinds as u64);
    let namespace = namespace.unwrap_or_default();
    let mut scan = ClusterScan {
        loaded,
        snapshot: Snapshot::take_and_warn(cluster.clone(), catalog, loaded, namespace).await?,
        open_edits: OpenEdits::new(cluster.clone()),
    };
    while let Some(page) = walk.next().await? {
        let rows = scan.rows_of(&page).await;
        progress.suspend(|| printer.add(rows))?;
        progress.set_position((kinds - walk.kinds_left()) as u64);
        let objects = printer.summary.total.objects;
        progress.set_message(format!("{objects} objects, at {}", page.api.plural));
    }
    printer.summary.gaps.extend(walk.gaps);
    printer
        .summary
        .add_managers(&scan.snapshot.cache, namespace);
    Ok(())
}

struct ClusterScan<'a> {
    loaded: &'a LoadedPolicy,
    snapshot: Snapshot,
    open_edits: OpenEdits,
}

impl ClusterScan<'_> {
    async fn rows_of(&mut self, page: &Page) -> Vec<ScanRow> {
        let (subjects, items): (Vec<_>, Vec<_>) = page
            .objects()
            .map(|(object, metadata)| {
                (
                    gitops::subject(object, metadata, &self.loaded.settings),
                    metadata,
                )
            })
            .unzip();
        let answers = self.snapshot.answers(&subjects).await;
        let rows = |evaluator: Evaluator<'_>| {
            answers
                .iter()
                .zip(&items)
                .map(|(answer, &metadata)| ScanRow::evaluate(evaluator, answer, metadata))
                .collect()
        };
        let mut rows: Vec<ScanRow> = self.snapshot.evaluate(self.loaded, rows).await;
        // A tool's entry in managedFields can outlive its edit, which only the whole object shows.
        for (row, answer) in rows.iter_mut().zip(&answers) {
            if row.problems.contains_key(&Problem::Edited)
                && let Some(manager) = compare::manager_of(answer)
                && self
                    .open_edits
                    .open_fields(&self.snapshot, self.loaded, &row.object, manager)
                    .await
                    .is_some_and(|fields| fields.is_empty())
            {
                row.problems.remove(&Problem::Edited);
            }
        }
        rows
    }
}
