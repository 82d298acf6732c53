//! Reads the records of a period, at a cost that follows the period and not the store.

use std::time::SystemTime;

use postgres::types::Type;

use super::{PostgresStore, StoreError};
use crate::audit::verify::Period;

const PAGE_ROWS: usize = 1000;
/// Paging through `arrival` with a condition on `time` would pass every row. So the rows are first found by time. The
/// last arrival is taken in the same snapshot.
const ARRIVALS: &str = "SELECT (SELECT coalesce(max(arrival), 0) FROM handsoff_records), array(
    SELECT arrival FROM handsoff_records WHERE time >= coalesce($1, '-infinity') AND time < coalesce($2, 'infinity')
    UNION SELECT arrival FROM handsoff_records 
    WHERE $3 AND (type IN ('blind', 'gap') OR type = 'checkpoint' AND record::text LIKE '%\"skipped\":%'))";
const ROWS: &str = "SELECT (SELECT record::text FROM handsoff_records WHERE arrival = wanted) FROM unnest($1) AS wanted";

#[derive(Clone, Copy)]
pub(crate) enum WantedRecords {
    Records(Period),
    /// Also the records of any time that report blindness or a loss, since that may reach into the period.
    Proof(Period),
}

impl WantedRecords {
    pub(crate) fn period(self) -> Period {
        match self {
            Self::Records(period) | Self::Proof(period) => period,
        }
    }
}

enum RowPosition {
    Start,
    /// The rows of the period that are still to be read, latest first, and the last arrival when they were found.
    Listed(Vec<i64>, i64),
    /// Everything up to this arrival has been read.
    After(i64),
}

pub(crate) struct Reader {
    pub store: PostgresStore,
    position: RowPosition,
}

impl Reader {
    pub(crate) fn new(store: PostgresStore) -> Self {
        Self {
            store,
            position: RowPosition::Start,
        }
    }

    /// The next records, in the order of their arrival. After an empty page, a call returns those that came since.
    pub(crate) fn page(&mut self, wanted: WantedRecords) -> Result<Vec<String>, StoreError> {
        let period = wanted.period();
        loop {
            self.position = match &mut self.position {
                RowPosition::Start if period.is_all_time() => RowPosition::After(0),
                RowPosition::Start => self.list(wanted)?,
                RowPosition::After(arrival) => return self.store.page(arrival, period.since),
                RowPosition::Listed(arrivals, last) if arrivals.is_empty() => {
                    self.position = RowPosition::After(*last);
                    return Ok(Vec::new());
                }
                RowPosition::Listed(arrivals, _) => {
                    let next: Vec<_> = arrivals
                        .drain(arrivals.len().saturating_sub(PAGE_ROWS)..)
                        .rev()
                        .collect();
                    let rows = self.store.query(ROWS, &[(&next, Type::INT8_ARRAY)])?;
                    // A row that has been pruned since is null.
                    let records = rows
                        .iter()
                        .map(|row| Ok(row.try_get::<_, Option<String>>(0)?.unwrap_or_default()));
                    return records.collect();
                }
            };
        }
    }

    fn list(&mut self, wanted: WantedRecords) -> Result<RowPosition, StoreError> {
        let Period { since, until } = wanted.period();
        let [since, until] = [since, until].map(|time| time.map(SystemTime::from));
        let is_proof = matches!(wanted, WantedRecords::Proof(_));
        let parameters = [
            (&since as _, Type::TIMESTAMPTZ),
            (&until as _, Type::TIMESTAMPTZ),
            (&is_proof as _, Type::BOOL),
        ];
        let Some(row) = self.store.query(ARRIVALS, &parameters)?.pop() else {
            return Ok(RowPosition::After(0));
        };
        let mut arrivals: Vec<i64> = row.try_get(1)?;
        arrivals.sort_unstable_by(|left, right| right.cmp(left));
        Ok(RowPosition::Listed(arrivals, row.try_get(0)?))
    }
}
