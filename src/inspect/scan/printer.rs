//! Prints the rows of a scan as they arrive, so that only the counts are kept in memory.

use anstream::eprintln;
use serde_json::json;

use super::{ScanRow, ScanSummary};
use crate::inspect::scan;
use crate::text::table::csv_row;
use crate::text::{data, output, printable};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum ScanFormat {
    #[value(alias = "text")]
    Table,
    Json,
    Yaml,
    Csv,
}

pub(crate) struct ScanPrinter {
    format: ScanFormat,
    /// Whether the exit status depends on the summary, so that the scan must go on after stdout is closed.
    needs_summary: bool,
    pub summary: ScanSummary,
}

impl ScanPrinter {
    pub(crate) fn new(format: ScanFormat, needs_summary: bool) -> Self {
        Self {
            format,
            needs_summary,
            summary: ScanSummary::default(),
        }
    }

    pub(super) fn add(&mut self, rows: impl IntoIterator<Item = ScanRow>) -> anyhow::Result<()> {
        let mut text = String::new();
        for row in rows {
            if !self.has_rows() {
                text += &self.header();
            }
            text += &self.row(&row)?;
            self.summary.add(&row);
        }
        output::print(&text)?;
        if !self.needs_summary {
            output::stop_if_closed()?;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> anyhow::Result<ScanSummary> {
        let mut text = String::new();
        if !self.has_rows() {
            text += &self.header();
        }
        text += &self.footer()?;
        output::print(&text)?;
        // CSV has no summary in which to list what could not be read.
        if self.format == ScanFormat::Csv {
            for (what, cause) in &self.summary.gaps {
                let warning = format!("warning: {what} could not be read: {cause}");
                eprintln!("{}", printable(&warning));
            }
        }
        Ok(self.summary)
    }

    fn has_rows(&self) -> bool {
        self.summary.total.objects > 0
    }

    fn header(&self) -> String {
        match self.format {
            ScanFormat::Table => String::new(),
            ScanFormat::Json => "{\"objects\": [".into(),
            ScanFormat::Yaml => "objects:\n".into(),
            ScanFormat::Csv => csv_row(&scan::text::CSV_HEADER),
        }
    }

    fn row(&self, row: &ScanRow) -> anyhow::Result<String> {
        Ok(match self.format {
            // The table shows only the summary.
            ScanFormat::Table => String::new(),
            ScanFormat::Json => {
                let separator = if self.has_rows() { "," } else { "" };
                format!("{separator}\n{}", data::json(row)?)
            }
            ScanFormat::Yaml => data::yaml(&[row])?,
            ScanFormat::Csv => csv_row(&scan::text::csv_row(row)),
        })
    }

    fn footer(&self) -> anyhow::Result<String> {
        let summary = &self.summary;
        Ok(match self.format {
            ScanFormat::Table => scan::text::text(summary),
            ScanFormat::Json => format!("\n], \"summary\": {}}}\n", data::pretty_json(summary)?),
            ScanFormat::Yaml => data::yaml(&json!({"summary": summary}))?,
            ScanFormat::Csv => String::new(),
        })
    }
}
