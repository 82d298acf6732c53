//! Finds the records in lines of text, counts them, and says why if there are none.

use indicatif::ProgressBar;

use super::export::{FoundJson, Unwrapper};
use crate::audit::record::parse::RECORDS;
use crate::k8s::json::Node;
use crate::text::output;

const RECORDS_PER_PROGRESS_UPDATE: u64 = 4096;

pub(super) type OnRecord<'a> = dyn FnMut(Node<'_>) -> anyhow::Result<()> + 'a;

pub(super) struct LineParser {
    pub counts: LineCounts,
    pub progress: ProgressBar,
    unwrapper: Unwrapper,
    /// What the lines before the first record looked like.
    likely_cause: Option<&'static str>,
}

#[derive(Default)]
pub(super) struct LineCounts {
    pub records: u64,
    pub damaged_lines: u64,
}

impl LineCounts {
    /// Calls `each` with a record, unless an earlier call has failed.
    fn add(
        &mut self,
        found: &FoundJson<'_>,
        each: &mut OnRecord<'_>,
        result: &mut anyhow::Result<()>,
    ) {
        match found {
            FoundJson::Damaged => self.damaged_lines += 1,
            FoundJson::Object(record) if result.is_ok() => {
                self.records += 1;
                *result = each(*record);
            }
            FoundJson::Object(_) => {}
        }
    }
}

impl LineParser {
    pub(super) fn new() -> Self {
        Self {
            counts: LineCounts::default(),
            progress: output::progress("{spinner} {human_pos} records read"),
            unwrapper: Unwrapper::new(&RECORDS),
            likely_cause: None,
        }
    }

    pub(super) fn parse(&mut self, line: &str, each: &mut OnRecord<'_>) -> anyhow::Result<()> {
        let mut result = Ok(());
        self.unwrapper.add_line(line, &mut |found| {
            self.counts.add(&found, each, &mut result);
        })?;
        match self.counts.records {
            0 => self.likely_cause = self.likely_cause.or_else(|| likely_cause(line)),
            records if records.is_multiple_of(RECORDS_PER_PROGRESS_UPDATE) => {
                self.progress.set_position(records);
            }
            _ => {}
        }
        result
    }

    pub(super) fn finish(&mut self, each: &mut OnRecord<'_>) -> anyhow::Result<()> {
        let mut result = Ok(());
        self.unwrapper
            .finish(&mut |found| self.counts.add(&found, each, &mut result));
        result
    }

    pub(super) fn why_there_is_no_record(&self) -> &'static str {
        match self.likely_cause {
            _ if self.counts.damaged_lines > 0 => {
                "what it has is cut short; raise the log pipeline's limit on the length of a line"
            }
            Some(cause) => cause,
            None => {
                "it must be UTF-8, or UTF-16 with a byte-order mark, and hold the sidecar's lines, alone or inside JSON"
            }
        }
    }
}

fn likely_cause(line: &str) -> Option<&'static str> {
    if line.contains(r#"""schema"""#) {
        Some("it is CSV; export it as JSON")
    } else if line.contains("audit.k8s.io") {
        Some("it is the API server's audit log, which goes after --api-audit")
    } else {
        None
    }
}
