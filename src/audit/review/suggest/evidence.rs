//! The little that is kept of the denials behind a suggestion.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::audit::record::{DecisionRecord, Record, bounded};

const MAX_EXAMPLES: usize = 3;
const MAX_EXAMPLE_BYTES: usize = 160;

/// The first few of some texts, in alphabetical order.
#[derive(Default)]
pub(crate) struct Examples {
    pub kept: BTreeSet<String>,
    pub is_cut: bool,
}

impl Examples {
    pub(super) fn add(&mut self, text: &str) {
        self.kept.insert(bounded(text, MAX_EXAMPLE_BYTES));
        if self.kept.len() > MAX_EXAMPLES {
            self.kept.pop_last();
            self.is_cut = true;
        }
    }
}

#[derive(Default)]
pub(crate) struct DenialSamples {
    pub denials: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    /// The id of the last record.
    pub record: String,
    pub objects: Examples,
}

impl DenialSamples {
    pub(super) fn add(&mut self, record: &Record, decision: &DecisionRecord) {
        if self.denials == 0 || record.time < self.first {
            self.first = record.time;
        }
        if self.denials == 0 || record.time > self.last {
            self.last = record.time;
            self.record = bounded(&record.id, MAX_EXAMPLE_BYTES);
        }
        self.denials += decision.writes();
        self.objects.add(&decision.object.reference.to_string());
    }
}

/// Whether a record holds only the start of this text.
pub(super) fn is_truncated(text: &str) -> bool {
    text.ends_with('…')
}
