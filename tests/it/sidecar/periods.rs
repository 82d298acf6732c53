//! A period of a PostgreSQL store that is still being written.

use jiff::Timestamp;

use super::journal::filler;
use super::losses::begin;
use crate::fixtures::handsoff;
use crate::testbed::https::Authority;
use crate::testbed::sandbox::{Sandbox, eventually, until};
use crate::testbed::sinks::Postgres;

const ROWS_READ: &str = "select seq_tup_read + idx_tup_fetch from pg_stat_user_tables where relname = 'handsoff_records'";
const OTHERS_CONNECTED: &str = "select count(*) from pg_stat_activity where backend_type = 'client backend' and pid <> pg_backend_pid()";

#[test]
#[ignore = "needs PostgreSQL: run ./dev test"]
fn a_closed_period_is_complete_and_costs_what_it_holds() {
    let sandbox = Sandbox::new();
    let postgres = Postgres::start(&sandbox, &Authority::new());
    sandbox.write("database", &postgres.url());
    handsoff(&sandbox, "handsoff audit keygen --out audit.key").ok();
    let journal = begin(&sandbox, 8 << 20);
    let line = "handsoff sidecar --audit-dir audit --signing-key audit.key --checkpoint-interval 1s --sink @database";
    let mut sidecar = sandbox.start("sidecar", line, &[]);
    let policy =
        || serde_json::from_str(r#"{"type":"policy","digest":"d","mode":"deny"}"#).unwrap();
    let pause = || std::thread::sleep(std::time::Duration::from_millis(20));
    assert!(journal.append(filler(0)));
    pause();
    let since = Timestamp::now();
    pause();
    assert!((0..5).all(|_| journal.append(policy())));
    let until_time = Timestamp::now();
    let verify = || {
        let command = format!(
            "handsoff audit verify @database --key audit.key.pub --since {since} --until {until_time}"
        );
        handsoff(&sandbox, &command).stdout
    };
    until("the period is complete", || {
        verify().starts_with("Complete")
    });
    let whole = handsoff(
        &sandbox,
        "handsoff audit verify @database --key audit.key.pub",
    )
    .ok();
    assert!(
        whole.starts_with("Incomplete") && whole.contains("blind") && !whole.contains("unstopped"),
        "{whole}"
    );
    assert!(sidecar.terminate().success());

    postgres.sql(
        "insert into handsoff_records (id, time, cluster, stream, seq, type, record) \
         select n::text, now() - n * interval '1 minute' - interval '1 day', '', 'old', n, 'decision', '{}' \
         from generate_series(1, 50000) n; analyze handsoff_records",
    );
    // A connection reports what it has read when it ends.
    let rows_read = || {
        eventually("no reader is left", || {
            (postgres.sql(OTHERS_CONNECTED) == "0")
                .then(|| postgres.sql(ROWS_READ).parse::<u64>().unwrap())
        })
    };
    let before = rows_read();
    assert!(verify().starts_with("Complete"));
    let listed = handsoff(
        &sandbox,
        &format!("handsoff audit log @database --all-types --since {since} --until {until_time}"),
    )
    .ok();
    assert_eq!(listed.matches("mode deny").count(), 5, "{listed}");
    let cost = rows_read() - before;
    assert!((5..1000).contains(&cost), "{cost}");

    postgres.sql("delete from handsoff_records where type = 'policy' and seq = 4");
    assert!(verify().starts_with("Tampered"));
}
