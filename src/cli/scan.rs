//! `handsoff scan`

use anstream::eprintln;

use super::Exit;
use super::flags::EvidenceFlags;
use crate::cluster::Connector;
use crate::gitops::ownership::OwnershipState;
use crate::inspect::dump;
use crate::inspect::scan::printer::{ScanFormat, ScanPrinter};
use crate::inspect::scan::{Problem, ScanSummary, walk};

/// Show what would be guarded, and what is wrong with the ownership
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff scan -n shop
  handsoff scan -A --fail-on shared,disagree,orphan
  handsoff scan --from dump/ -o csv > ownership.csv")]
pub(crate) struct Flags {
    /// Every namespace, and cluster-scoped objects
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    evidence: EvidenceFlags,
    /// Exit 1 if any object is in one of these states, or there is such a problem. Here `gap` means managers or other objects that could not be read
    #[arg(long, value_delimiter = ',', ignore_case = true, value_name = "STATE")]
    fail_on: Vec<ScanCondition>,
    /// JSON, YAML and CSV have a row for every object
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: ScanFormat,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum ScanCondition {
    Shared,
    Disagree,
    Agree,
    Listed,
    Claimed,
    Unknown,
    None,
    Orphan,
    Edited,
    Unmanaged,
    Unreadable,
    Suspended,
    Gap,
}

impl ScanCondition {
    fn is_met(self, summary: &ScanSummary) -> bool {
        let has = |state| summary.states.contains_key(&state);
        match self {
            Self::Shared => has(OwnershipState::Shared),
            Self::Disagree => has(OwnershipState::Disagree),
            Self::Agree => has(OwnershipState::Agree),
            Self::Listed => has(OwnershipState::Listed),
            Self::Claimed => has(OwnershipState::Claimed),
            Self::Unknown => has(OwnershipState::Unknown),
            Self::None => has(OwnershipState::None),
            Self::Orphan => summary.problems.contains_key(&Problem::Orphan),
            Self::Edited => {
                summary.problems.contains_key(&Problem::Edited)
                    || summary.gaps.contains_key(walk::MANAGED_FIELDS)
            }
            Self::Unmanaged => summary.problems.contains_key(&Problem::Unmanaged),
            Self::Unreadable => !summary.unreadable.is_empty(),
            Self::Suspended => !summary.suspended.is_empty(),
            Self::Gap => !summary.gaps.is_empty(),
        }
    }
}

pub(crate) async fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let mut printer = ScanPrinter::new(flags.output, !flags.fail_on.is_empty());
    if flags.evidence.from.is_empty() {
        let cluster = connector.connect().await?;
        let namespace = flags.namespace_or_all(Some(connector.namespace_in(&cluster)));
        let loaded = flags
            .evidence
            .policy
            .load(Some(&cluster))
            .await?
            .unwrap_or_default();
        walk::cluster(&cluster, namespace, &loaded, &mut printer).await?;
    } else {
        let namespace = flags.namespace_or_all(connector.namespace.as_deref());
        let loaded = flags.evidence.policy.load(None).await?.unwrap_or_default();
        let mut dump = dump::read_dump(&flags.evidence.from, loaded.settings.clone())?;
        dump.note_missing_managers();
        walk::dump(&dump, namespace, &loaded, &mut printer)?;
    }
    let summary = printer.finish()?;
    Ok(check_fail_on(&flags.fail_on, &summary))
}

impl Flags {
    /// The namespace to scan, or `None` for all. As in Kubernetes, an empty name also means all.
    fn namespace_or_all<'a>(&self, namespace: Option<&'a str>) -> Option<&'a str> {
        if self.all_namespaces {
            return None;
        }
        namespace.filter(|name| !name.is_empty())
    }
}

fn check_fail_on(conditions: &[ScanCondition], summary: &ScanSummary) -> Exit {
    let met: Vec<_> = conditions
        .iter()
        .filter(|condition| condition.is_met(summary))
        .collect();
    if !met.is_empty() {
        let names = format!("{met:?}").to_lowercase();
        eprintln!("found what --fail-on names: {names}");
        return Exit::Finding;
    }
    if !conditions.is_empty() && !summary.gaps.is_empty() {
        eprintln!(
            "warning: what could not be read may hide what --fail-on looks for; add `gap` to fail on that"
        );
    }
    Exit::Success
}
