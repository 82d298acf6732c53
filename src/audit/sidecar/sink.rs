//! The destinations of records: stdout, an HTTP endpoint or PostgreSQL.

use std::io::Write;
use std::time::Duration;

use anyhow::bail;

use super::endpoint::Endpoint;
use super::formats::{self, Purpose, Receipt, WireFormat};
use crate::audit::postgres::{PostgresStore, StoreError};
use crate::audit::url::{self, SinkUrl, UrlError};
use crate::k8s::json::hash::sha256;

/// Why a sink did not take a batch. No text holds any part of the URL or of a record.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SinkFailure {
    /// It objects to the batch's size or content, and may take a part of it.
    #[error("{0}")]
    Refused(String),
    /// It kept all but this many records, and must not be sent the batch again.
    #[error("it rejected {0} records of a batch")]
    Dropped(u64),
    /// It asked to be left alone for this long.
    #[error("{0}")]
    Throttled(String, Duration),
    #[error("{0}")]
    Unavailable(String),
}

impl SinkFailure {
    pub(crate) fn unavailable(error: impl Into<anyhow::Error>) -> Self {
        Self::Unavailable(format!("{:#}", error.into()))
    }
}

pub(crate) struct Sink {
    /// For logs, metrics and checkpoints.
    pub name: String,
    /// The name of the sink's cursor. It stays the same from run to run, even if the credentials change.
    pub cursor: String,
    target: SinkTarget,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum StdoutFormat {
    /// Each record as it is
    Ndjson,
    /// Each record as a string in another object, for log agents that overwrite `time` or `stream`
    Envelope,
}

enum SinkTarget {
    Stdout(StdoutFormat),
    Http(Box<Endpoint>, WireFormat),
    Postgres(Box<PostgresStore>),
    /// The argument could not be read. It is read again at each delivery, since it may name a file that gets repaired.
    Unreadable(String),
    /// It would share its cursor with an earlier sink.
    Ambiguous,
}

impl Sink {
    pub(crate) fn stdout() -> Self {
        Self {
            name: "stdout".into(),
            cursor: "stdout".into(),
            target: SinkTarget::Stdout(StdoutFormat::Ndjson),
        }
    }

    /// Returns stdout, and a sink for each argument. A bad argument gives a sink that fails and says why, because a
    /// sidecar that exits makes its Pod unready, which stops admission.
    pub(crate) fn all(stdout: StdoutFormat, arguments: &[String]) -> Vec<Self> {
        let mut sinks = vec![Self {
            target: SinkTarget::Stdout(stdout),
            ..Self::stdout()
        }];
        for (argument, number) in arguments.iter().zip(1..) {
            let failing = |target| Self {
                name: format!("sink-{number}"),
                cursor: format!("sink_{number}"),
                target,
            };
            let mut sink = Self::parse(argument)
                .unwrap_or_else(|_| failing(SinkTarget::Unreadable(argument.clone())));
            if sinks.iter().any(|earlier| earlier.cursor == sink.cursor) {
                sink = failing(SinkTarget::Ambiguous);
            }
            if sinks.iter().any(|earlier| earlier.name == sink.name) {
                sink.name = format!("{}-{number}", sink.name);
            }
            sinks.push(sink);
        }
        sinks
    }

    pub(crate) fn parse(text: &str) -> anyhow::Result<Self> {
        let text = url::expand(text)?;
        if url::is_postgres(&text) {
            Self::postgres(&text)
        } else if text.starts_with("http://") || text.starts_with("https://") {
            Self::http(&text)
        } else {
            bail!(UrlError::Scheme)
        }
    }

    fn postgres(text: &str) -> anyhow::Result<Self> {
        let address = SinkUrl::parse(text, "name")?;
        let store = PostgresStore::new(&address)?;
        let (host, database) = store.location();
        let target = SinkTarget::Postgres(Box::new(store));
        Self::named(&address, format!("postgres-{host}"), &database, target)
    }

    fn http(text: &str) -> anyhow::Result<Self> {
        let address = SinkUrl::parse(text, "format, name, headers, ca")?;
        let format = address
            .words("format", "ndjson, otlp, loki, elasticsearch, splunk")?
            .pop();
        let format = format.unwrap_or(WireFormat::Ndjson);
        let mut endpoint = Endpoint::new(&address)?;
        let (host, given_path) = endpoint.location();
        let path = format.path(&given_path);
        endpoint.set_path(path)?;
        Self::named(
            &address,
            format!("http-{host}"),
            path,
            SinkTarget::Http(Box::new(endpoint), format),
        )
    }

    /// Uses the URL's `name` option if it has one. Otherwise `path` tells apart the cursors of sinks on the same host.
    fn named(
        address: &SinkUrl,
        default_name: String,
        path: &str,
        target: SinkTarget,
    ) -> anyhow::Result<Self> {
        let Some(name) = address.name()? else {
            return Ok(Self {
                cursor: sha256(format!("{default_name}/{path}").as_bytes())[..16].into(),
                name: default_name,
                target,
            });
        };
        Ok(Self {
            name: name.into(),
            cursor: name.into(),
            target,
        })
    }

    /// Delivers whole lines of the journal. After a failure, the sink may have none, some or all of them.
    pub(crate) fn send(&mut self, lines: &[u8], purpose: Purpose) -> Result<(), SinkFailure> {
        if lines.is_empty() {
            return Ok(());
        }
        match &mut self.target {
            SinkTarget::Stdout(StdoutFormat::Ndjson) => print(lines),
            SinkTarget::Stdout(StdoutFormat::Envelope) => print(&formats::in_envelopes(lines)),
            SinkTarget::Http(endpoint, format) => post(endpoint, *format, lines, purpose),
            SinkTarget::Postgres(store) => store
                .insert(lines.split(|&byte| byte == b'\n'))
                .map_err(|error| match error {
                    StoreError::Refused(_) => SinkFailure::Refused(error.to_string()),
                    _ => SinkFailure::Unavailable(error.to_string()),
                }),
            SinkTarget::Unreadable(argument) => {
                self.target = Self::parse(argument)
                    .map_err(SinkFailure::unavailable)?
                    .target;
                self.send(lines, purpose)
            }
            SinkTarget::Ambiguous => Err(SinkFailure::Unavailable(
                "it cannot be told apart from an earlier sink; give each a #name=NAME".into(),
            )),
        }
    }
}

fn print(lines: &[u8]) -> Result<(), SinkFailure> {
    let mut stdout = std::io::stdout().lock();
    let written = stdout.write_all(lines).and_then(|()| stdout.flush());
    written.map_err(SinkFailure::unavailable)
}

fn post(
    endpoint: &mut Endpoint,
    format: WireFormat,
    lines: &[u8],
    purpose: Purpose,
) -> Result<(), SinkFailure> {
    let reply = endpoint
        .post(format.content_type(), &format.encode(lines, purpose))
        .map_err(SinkFailure::unavailable)?;
    let records = memchr::memchr_iter(b'\n', lines).count() as u64;
    Err(
        match (format.receipt(reply.status, &reply.body), reply.retry_after) {
            (Receipt::Taken, _) => return Ok(()),
            (Receipt::Dropped(count), _) if count < records => SinkFailure::Dropped(count),
            // It kept nothing, so another try repeats nothing, and the fault may be in the setup.
            (Receipt::Dropped(_), _) => {
                SinkFailure::Refused("it rejected every record of a batch".into())
            }
            (Receipt::Refused(cause) | Receipt::Unavailable(cause), Some(pause)) => {
                SinkFailure::Throttled(cause, pause)
            }
            (Receipt::Refused(cause), None) => SinkFailure::Refused(cause),
            (Receipt::Unavailable(cause), None) => SinkFailure::Unavailable(cause),
        },
    )
}
