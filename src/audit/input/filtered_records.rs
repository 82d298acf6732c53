//! Picks the records that a command works on: filters them, drops duplicates and opens sealed values.

use anstream::eprintln;

use super::{Input, RecordSources};
use crate::audit::record::parse::{self, Deduplicator, Reading};
use crate::audit::record::seal::KeyRing;
use crate::audit::record::{Body, Record};
use crate::audit::review::filter::RecordFilter;
use crate::cluster::Connector;
use crate::k8s::json::Node;

pub(crate) struct FilteredRecords {
    pub filter: RecordFilter,
    /// Whether `read` fails on a picked record that does not match its own hash.
    pub checks_hashes: bool,
    ring: Option<KeyRing>,
    duplicates: Deduplicator,
    /// How many sealed values none of the keys could open.
    unopened: usize,
    /// How many records were damaged or from a later version.
    unreadable: u64,
}

impl FilteredRecords {
    pub(crate) fn new(filter: RecordFilter, ring: Option<KeyRing>) -> Self {
        Self {
            filter,
            checks_hashes: false,
            ring,
            duplicates: Deduplicator::default(),
            unopened: 0,
            unreadable: 0,
        }
    }

    /// Returns the record, unsealed, if it passes the filter and has not been seen before.
    pub(crate) fn pick(&mut self, node: Node<'_>) -> Option<Reading> {
        if !self.filter.may_pick(node) {
            return None;
        }
        let Some(mut reading) = parse::read(node) else {
            self.unreadable += 1;
            return None;
        };
        let record = &mut reading.record;
        if !self.filter.picks(record) || !self.duplicates.is_new(record) {
            return None;
        }
        if let (Body::Decision(decision), Some(ring)) = (&mut record.body, &self.ring) {
            self.unopened += ring.unseal(decision);
        }
        Some(reading)
    }

    /// Calls `each` with every picked record of the sources, and then prints the warnings.
    pub(crate) fn read(
        mut self,
        sources: &RecordSources,
        connector: &Connector,
        mut each: impl FnMut(&Record),
    ) -> anyhow::Result<()> {
        Input::open(sources, self.filter.period(), connector)?.read_all(&mut |node| {
            if let Some(Reading { record, .. }) = self.pick(node) {
                anyhow::ensure!(
                    !self.checks_hashes || parse::fits_its_hash(parse::untyped(node)),
                    "record {} was altered; run `handsoff audit verify`",
                    record.id
                );
                each(&record);
            }
            Ok(())
        })?;
        self.print_warnings();
        Ok(())
    }

    pub(crate) fn print_warnings(&self) {
        if self.unopened > 0 {
            eprintln!(
                "warning: sealed values that none of the keys opens: {}",
                self.unopened
            );
        }
        if self.unreadable > 0 {
            eprintln!(
                "warning: records left out because they are damaged or from a later version: {}",
                self.unreadable
            );
        }
    }
}
