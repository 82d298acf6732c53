//! Reads the files of the API server's own audit log.

use std::path::{Path, PathBuf};

use anstream::eprintln;
use anyhow::Context;

use super::export::Unwrapper;
use super::lines;
use crate::audit::review::apiserver_log::{ApiAudit, EVENTS};
use crate::text::files::{self, Extensions};

const EXTENSIONS: Extensions = Extensions::Rotated(&["log", "jsonl", "ndjson", "json", "gz"]);

pub(crate) fn read(paths: &[PathBuf]) -> anyhow::Result<ApiAudit> {
    let mut audit = ApiAudit::default();
    for path in paths {
        let events_before = audit.events;
        for file in files::under(path, EXTENSIONS)? {
            read_file(&file, &mut audit)
                .with_context(|| format!("--api-audit {}", file.display()))?;
        }
        anyhow::ensure!(
            audit.events > events_before,
            "--api-audit {}: it holds no audit.k8s.io event in JSON; export whole entries as JSON in UTF-8, not as CSV or a table",
            path.display()
        );
    }
    if audit.damaged > 0 {
        eprintln!(
            "warning: events of --api-audit that are cut short, and may have failed open: {}",
            audit.damaged
        );
    }
    Ok(audit)
}

fn read_file(file: &Path, audit: &mut ApiAudit) -> anyhow::Result<()> {
    let mut unwrapper = Unwrapper::new(&EVENTS);
    lines::read_file(file, |line| {
        Ok(unwrapper.add_line(line, &mut |found| audit.add_found(&found))?)
    })?;
    unwrapper.finish(&mut |found| audit.add_found(&found));
    Ok(())
}
