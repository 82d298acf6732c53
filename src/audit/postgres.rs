//! PostgreSQL as the shared store of many replicas and clusters. The client blocks, so it runs outside the runtime.
//!
//! Every statement goes through a `_typed` call, which prepares and runs it in one exchange. A statement that is
//! prepared first fails behind a pooler such as pgbouncer, where the next exchange may reach another connection.

mod reader;
mod tls;

use std::error::Error;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use postgres::config::Host;
use postgres::types::{ToSql, Type};
use postgres::{Client, Config, Row, Transaction};
use serde::Deserialize;

pub(crate) use self::reader::{Reader, WantedRecords};
use self::tls::TlsOptions;
use super::url::{SinkUrl, UrlError};
use crate::runtime::tls::TlsError;
use crate::text::printable;

/// These are applied in order, each once. A migration must never change after its release.
const MIGRATIONS: [&str; 1] = [include_str!("postgres/migrations/001_records.sql")];
/// Takes a lock that is held while migrating or inserting. It makes `arrival` rise in the order of
/// commits, so that a reader who pages by `arrival` skips no row.
const LOCK_RECORDS: &str =
    "SET LOCAL statement_timeout = '30s'; SET LOCAL idle_in_transaction_session_timeout = '30s';
    SELECT pg_advisory_xact_lock(hashtext('handsoff_records'))";
const INSERT: &str = "INSERT INTO handsoff_records (id, time, cluster, stream, seq, type, record)
    SELECT id, time, cluster, stream, seq, type, record::json
    FROM unnest($1::text[], $2::timestamptz[], $3::text[], $4::text[], $5::bigint[], $6::text[], $7::text[])
      AS batch (id, time, cluster, stream, seq, type, record)
    ON CONFLICT DO NOTHING";
const PAGE: &str = "SELECT arrival, record::text FROM handsoff_records
    WHERE arrival > $1 AND ($2::timestamptz IS NULL OR time >= $2) ORDER BY arrival LIMIT 1000";
/// Makes reading a period cheap. It is no migration, because a role that may only insert must go on working without it.
const TROUBLE_INDEX: &str = "DO $$ BEGIN
      IF to_regclass('handsoff_records_trouble') IS NULL THEN
        CREATE INDEX handsoff_records_trouble ON handsoff_records (time) 
          WHERE (type IN ('blind', 'gap') OR type = 'checkpoint' AND record::text LIKE '%\"skipped\":%');
      END IF;
    END $$";
/// The SQLSTATE classes that a row's content can cause: bad data, a constraint, a limit, and a trigger's exception.
const REFUSAL_CLASSES: [&str; 4] = ["22", "23", "54", "P0"];
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum StoreError {
    #[error("{0}")]
    Server(String),
    /// The server will not store one of the rows.
    #[error("it refused a row with SQLSTATE {0}")]
    Refused(String),
    #[error("sslrootcert: {0}")]
    Tls(#[from] TlsError),
    #[error("sslcert and sslkey: {0}")]
    ClientCertificate(TlsError),
    #[error(
        "the database has no table handsoff_records; a sidecar makes it when it first delivers"
    )]
    NoTable,
}

impl From<postgres::Error> for StoreError {
    fn from(error: postgres::Error) -> Self {
        match error.as_db_error() {
            Some(db_error) if *db_error.code() == postgres::error::SqlState::UNDEFINED_TABLE => {
                Self::NoTable
            }
            // The error's detail is left out, because it quotes rows.
            Some(db_error) => Self::Server(db_error.message().into()),
            None => Self::Server(
                error
                    .source()
                    .map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}")),
            ),
        }
    }
}

impl StoreError {
    /// A refusal is named by its code alone, because a trigger's message can quote the row.
    fn of_insert(error: postgres::Error) -> Self {
        match error.code().map(postgres::error::SqlState::code) {
            Some(code) if REFUSAL_CLASSES.iter().any(|class| code.starts_with(class)) => {
                Self::Refused(code.into())
            }
            _ => error.into(),
        }
    }
}

pub(super) struct PostgresStore {
    config: Config,
    tls: TlsOptions,
    client: Option<Client>,
}

/// The fields of a record that also have a column of their own.
#[derive(Deserialize)]
struct Columns {
    id: String,
    time: Timestamp,
    #[serde(default)]
    cluster: String,
    stream: String,
    seq: i64,
    #[serde(rename = "type")]
    kind: String,
}

/// The parameters of `INSERT`: one array for each column.
#[derive(Default)]
struct InsertBatch<'a> {
    ids: Vec<String>,
    times: Vec<SystemTime>,
    clusters: Vec<String>,
    streams: Vec<String>,
    seqs: Vec<i64>,
    kinds: Vec<String>,
    records: Vec<&'a str>,
}

impl<'a> InsertBatch<'a> {
    /// Lines that are not records are skipped.
    fn from_lines(lines: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut batch = Self::default();
        for line in lines {
            let Ok(record) = std::str::from_utf8(line) else {
                continue;
            };
            let Ok(columns) = serde_json::from_str::<Columns>(record) else {
                continue;
            };
            batch.ids.push(printable(&columns.id));
            batch.times.push(columns.time.into());
            batch.clusters.push(printable(&columns.cluster));
            batch.streams.push(printable(&columns.stream));
            batch.seqs.push(columns.seq);
            batch.kinds.push(printable(&columns.kind));
            batch.records.push(record);
        }
        batch
    }
}

impl PostgresStore {
    /// Takes libpq's URL.
    pub(super) fn new(sink_url: &SinkUrl) -> Result<Self, UrlError> {
        let (base, query) = sink_url.url.split_once('?').unwrap_or((&sink_url.url, ""));
        let (tls, others) = TlsOptions::take_from(query);
        let url = format!("{base}?{others}");
        let mut config: Config = url.parse().map_err(|_| UrlError::Malformed)?;
        config.ssl_mode(tls.ssl_mode());
        if config.get_password().is_none_or(<[u8]>::is_empty)
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }
        config
            .application_name("handsoff")
            .connect_timeout(CONNECTION_TIMEOUT)
            .tcp_user_timeout(CONNECTION_TIMEOUT)
            .keepalives_idle(CONNECTION_TIMEOUT);
        Ok(Self {
            config,
            tls,
            client: None,
        })
    }

    /// Returns `HOST:PORT` and the database's name. They hold no secret, so they may be shown.
    pub(super) fn location(&self) -> (String, String) {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => host,
            _ => "local",
        };
        let port = self.config.get_ports().first().unwrap_or(&5432);
        (
            format!("{host}:{port}"),
            self.config.get_dbname().unwrap_or_default().into(),
        )
    }

    fn connect(&self) -> Result<Client, StoreError> {
        let connector = tokio_postgres_rustls::MakeRustlsConnect::new(self.tls.client_config()?);
        Ok(self.config.connect(connector)?)
    }

    /// Inserts all the records or none. A record that is already stored is left as it is.
    pub(super) fn insert<'a>(
        &mut self,
        lines: impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), StoreError> {
        // The client is not put back after a failure, so the next call reconnects.
        let mut client = if let Some(client) = self.client.take() {
            client
        } else {
            let mut client = self.connect()?;
            migrate(&mut client)?;
            if let Err(error) = add_trouble_index(&mut client) {
                tracing::info!(
                    "the index handsoff_records_trouble was not made: {}",
                    StoreError::from(error)
                );
            }
            client
        };
        let batch = InsertBatch::from_lines(lines);

        let mut transaction = client.transaction()?;
        transaction.batch_execute(LOCK_RECORDS)?;
        let inserted = transaction.execute_typed(
            INSERT,
            &[
                (&batch.ids, Type::TEXT_ARRAY),
                (&batch.times, Type::TIMESTAMPTZ_ARRAY),
                (&batch.clusters, Type::TEXT_ARRAY),
                (&batch.streams, Type::TEXT_ARRAY),
                (&batch.seqs, Type::INT8_ARRAY),
                (&batch.kinds, Type::TEXT_ARRAY),
                (&batch.records, Type::TEXT_ARRAY),
            ],
        );
        let result = inserted
            .and_then(|_| transaction.commit())
            .map_err(StoreError::of_insert);
        if matches!(result, Ok(()) | Err(StoreError::Refused(_))) {
            self.client = Some(client);
        }
        result
    }

    fn query(
        &mut self,
        statement: &str,
        parameters: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, StoreError> {
        let mut client = match self.client.take() {
            Some(client) => client,
            None => self.connect()?,
        };
        let rows = client.query_typed(statement, parameters)?;
        self.client = Some(client);
        Ok(rows)
    }

    /// Returns the next records after `arrival`, and advances `arrival` past them. At the end, the
    /// page is empty.
    pub(super) fn page(
        &mut self,
        arrival: &mut i64,
        since: Option<Timestamp>,
    ) -> Result<Vec<String>, StoreError> {
        let since = since.map(SystemTime::from);
        let rows = self.query(
            PAGE,
            &[(&*arrival, Type::INT8), (&since, Type::TIMESTAMPTZ)],
        )?;
        let mut records = Vec::with_capacity(rows.len());
        for row in &rows {
            *arrival = row.try_get(0)?;
            records.push(row.try_get(1)?);
        }
        Ok(records)
    }
}

/// The number of the last migration that was applied, or 0 for a new database.
fn schema_version(client: &mut Transaction<'_>) -> Result<i32, postgres::Error> {
    let is_new: bool = client
        .query_typed_one("SELECT to_regclass('handsoff_migrations') IS NULL", &[])?
        .try_get(0)?;
    if is_new {
        return Ok(0);
    }
    client
        .query_typed_one(
            "SELECT coalesce(max(version), 0) FROM handsoff_migrations",
            &[],
        )?
        .try_get(0)
}

/// Applies the missing migrations. If there are none it only reads, so from then on the role needs
/// no right to change the schema.
fn migrate(client: &mut Client) -> Result<(), postgres::Error> {
    let mut transaction = client.transaction()?;
    transaction.batch_execute(LOCK_RECORDS)?;
    let applied = schema_version(&mut transaction)?;
    for (version, migration) in (1..).zip(MIGRATIONS) {
        if version <= applied {
            continue;
        }
        transaction.batch_execute(
            "CREATE TABLE IF NOT EXISTS handsoff_migrations
               (version integer PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now())",
        )?;
        transaction.batch_execute(migration)?;
        transaction.execute_typed(
            "INSERT INTO handsoff_migrations (version) VALUES ($1)",
            &[(&version, Type::INT4)],
        )?;
    }
    transaction.commit()
}

fn add_trouble_index(client: &mut Client) -> Result<(), postgres::Error> {
    let mut transaction = client.transaction()?;
    transaction.batch_execute(LOCK_RECORDS)?;
    transaction.batch_execute(TROUBLE_INDEX)?;
    transaction.commit()
}
