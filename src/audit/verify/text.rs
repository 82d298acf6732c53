//! The output of `audit verify`.

use std::fmt::Write;

use super::{Finding, Integrity, IntegrityVerdict};
use crate::policy::Span;
use crate::text::table::table;
use crate::text::{count, word};

/// Explains the verdict in one sentence.
pub(crate) fn standing(integrity: &Integrity) -> &'static str {
    match integrity.verdict {
        IntegrityVerdict::Complete => {
            "Complete: no tampering, signed to the end, and nothing is missing."
        }
        IntegrityVerdict::Intact if integrity.is_covered == Some(true) => {
            "Incomplete: the records are signed and unchanged, but edits may have gone unrecorded."
        }
        IntegrityVerdict::Intact => {
            "Not proven: records could have been changed or removed without a trace."
        }
        IntegrityVerdict::Tampered => "Tampered: this is not the stream as it was written.",
    }
}

/// Says how much was verified.
pub(crate) fn extent(integrity: &Integrity) -> String {
    let Integrity {
        records,
        streams,
        checkpoints,
        signatures,
        repeats,
        ..
    } = integrity;
    let key = if integrity.is_key_from_installation {
        " The key is the installation's own; against whoever controls its Pods, give a copy from outside with --key."
    } else {
        ""
    };
    let period = integrity
        .from
        .zip(integrity.to)
        .map(|(from, to)| format!(", from {from:.0} to {to:.0}"));
    format!(
        "{records} records in {}{}. Checkpoints: {checkpoints}, with {signatures} signatures checked. Repeated lines: {repeats}.{key}",
        count(*streams, "stream"),
        period.unwrap_or_default()
    )
}

pub(crate) fn when(finding: &Finding) -> String {
    match (finding.from, finding.to) {
        (Some(from), Some(to)) => {
            let length = jiff::SignedDuration::from_secs(to.duration_since(from).as_secs().max(1));
            format!("{from:.0} for {}", Span(length))
        }
        (Some(from), None) => format!("{from:.0}"),
        _ => String::new(),
    }
}

pub(crate) fn integrity(integrity: &Integrity) -> String {
    let mut text = format!("{}\n{}\n", standing(integrity), extent(integrity));
    if !integrity.findings.is_empty() {
        let row = |finding: &Finding| {
            [
                word(finding.sort),
                finding.stream.clone(),
                when(finding),
                finding.message.clone(),
            ]
        };
        let header = ["FINDING", "STREAM", "WHEN", "WHAT"];
        text.push('\n');
        text += &table(header, integrity.findings.iter().map(row));
    }
    let unlisted = integrity.unlisted();
    if unlisted > 0 {
        let _ = writeln!(text, "... and {unlisted} more");
    }
    text
}
