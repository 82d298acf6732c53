//! The filter flags that the `audit` commands share.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::de::{DeserializeOwned, IntoDeserializer};

use crate::audit::input::RecordSources;
use crate::audit::input::filtered_records::FilteredRecords;
use crate::audit::record::seal::KeyRing;
use crate::audit::review::filter::RecordFilter;
use crate::audit::verify::Period;
use crate::cluster::Connector;
use crate::decision::Reason;
use crate::k8s::api_resources::Catalog;
use crate::policy::{KindPattern, ManagerPattern, Notation, Verdict};
use crate::text::Usage;

#[derive(clap::Args)]
pub(crate) struct PeriodFlags {
    /// From this time: 2027-01-05, 2027-01-05T09:30:00Z, or an age such as 90d or 2h
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<Timestamp>,
}

impl PeriodFlags {
    pub(crate) fn period(&self) -> Result<Period, Usage> {
        match (self.since, self.until) {
            (Some(since), Some(until)) if until < since => {
                Err(Usage("--until is before --since".into()))
            }
            (since, until) => Ok(Period { since, until }),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (globs; repeat one for alternatives; also -n)")]
pub(crate) struct FilterFlags {
    #[command(flatten)]
    period: PeriodFlags,
    #[arg(long, value_name = "NAME")]
    cluster: Vec<String>,
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// KIND or GROUP/KIND
    #[arg(long, value_parser = parse_kind, value_name = "KIND")]
    kind: Vec<KindPattern>,
    /// The object's name
    #[arg(long, value_name = "NAME")]
    name: Vec<String>,
    /// Short for --kind and --name
    #[arg(long, conflicts_with_all = ["kind", "name"], value_name = "KIND/NAME")]
    object: Option<String>,
    /// The Argo CD or Flux resource: NAME, NAMESPACE/NAME or KIND/NAMESPACE/NAME
    #[arg(long, value_parser = ManagerPattern::read_leniently, value_name = "MANAGER")]
    manager: Vec<ManagerPattern>,
    /// What handsoff did with the request: audit (allowed it without a warning), warn or deny
    #[arg(long, value_parser = parse_word::<Verdict>, value_delimiter = ',')]
    action: Vec<Verdict>,
    /// What deny mode would have done with the request
    #[arg(long, value_parser = parse_word::<Verdict>, value_delimiter = ',')]
    verdict: Vec<Verdict>,
    /// The decision's reason code (not the text of an unlock), such as managed, unlocked or operation
    #[arg(long, value_parser = parse_word::<Reason>, value_delimiter = ',')]
    reason: Vec<Reason>,
    /// The ticket of an unlock
    #[arg(long)]
    ticket: Vec<String>,
    /// A record's id, as a denial shows it
    #[arg(long)]
    id: Vec<String>,
    /// Only the edits that were let through, in any mode: no denials, operations, ignored fields or reverts
    #[arg(long, alias = "went-around-git")]
    went_round_git: bool,
}

fn parse_word<T: DeserializeOwned>(text: &str) -> Result<T, serde::de::value::Error> {
    T::deserialize(text.to_ascii_lowercase().into_deserializer())
}

/// Accepts a timestamp, a date or time without an offset, or an age.
fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse()
        .ok()
        .or_else(|| parse_civil_time(text))
        .or_else(|| parse_age(text))
        .ok_or("a time is 2027-01-05, 2027-01-05T09:30:00Z, or an age such as 90d")
}

/// A time without an offset is in UTC, like the records.
fn parse_civil_time(text: &str) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(text.parse().ok()?).ok()
}

fn parse_age(text: &str) -> Option<Timestamp> {
    let age: jiff::Span = text.parse().ok()?;
    let now = Timestamp::now().to_zoned(TimeZone::UTC);
    Some(now.checked_sub(age).ok()?.timestamp())
}

/// A short name means a well-known kind here even if it is spelled like a kind, as `App` is.
fn parse_kind(text: &str) -> Result<KindPattern, String> {
    match Catalog::well_known().resolve(text) {
        Some(api) if !text.contains('.') => KindPattern::read(&api.kind),
        _ => KindPattern::read_leniently(text),
    }
}

fn parse_object(text: &str) -> Option<(KindPattern, &str)> {
    let (kind, name) = text.split_once('/')?;
    Some((parse_kind(kind).ok()?, name))
}

impl FilterFlags {
    pub(crate) fn records(
        mut self,
        ring: Option<KeyRing>,
        connector: &Connector,
    ) -> Result<FilteredRecords, Usage> {
        if let Some(object) = &self.object {
            let (kind, name) = parse_object(object)
                .ok_or_else(|| Usage("--object is KIND/NAME, such as deploy/web".into()))?;
            self.kind = vec![kind];
            self.name = vec![name.into()];
        }
        let Period { since, until } = self.period.period()?;
        let filter = RecordFilter {
            since,
            until,
            tickets: self.ticket,
            ids: self.id,
            went_round_git: self.went_round_git,
            clusters: self.cluster,
            users: self.user,
            namespaces: connector.namespace.iter().cloned().collect(),
            kinds: self.kind,
            names: self.name,
            managers: self.manager,
            actions: self.action,
            verdicts: self.verdict,
            reasons: self.reason,
        };
        Ok(FilteredRecords::new(filter, ring))
    }
}

#[derive(clap::Args)]
pub(crate) struct SourceFlags {
    /// A file (plain or gzip), a folder, - for stdin, a postgres:// URL, or @FILE that holds one [default: the journals of the installation in the current context]
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,
    /// Without a SOURCE, the namespace of handsoff [default: the one that its webhook configuration names, or handsoff]
    #[arg(long, conflicts_with = "sources", value_name = "NAMESPACE")]
    installation: Option<String>,
}

impl From<SourceFlags> for RecordSources {
    fn from(
        SourceFlags {
            sources,
            installation,
        }: SourceFlags,
    ) -> Self {
        Self {
            sources,
            installation,
        }
    }
}
