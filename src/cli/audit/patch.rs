//! `handsoff audit patch`

use anstream::eprintln;

use super::keys::SealFlags;
use super::selection::{FilterFlags, SourceFlags};
use crate::audit::record::Body;
use crate::audit::review::patch::{self, Collector};
use crate::cluster::Connector;
use crate::text::{self, output};

#[derive(clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    sources: SourceFlags,
    #[command(flatten)]
    seal: SealFlags,
    #[arg(short, long, default_value = "json", value_name = "FORMAT")]
    output: PatchFormat,
    #[command(flatten)]
    selection: FilterFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PatchFormat {
    /// RFC 6902
    Json,
    /// The `patches` of a kustomization.yaml
    Kustomize,
}

pub(crate) fn run(flags: Flags, connector: &Connector) -> anyhow::Result<()> {
    let mut records = flags
        .selection
        .records(flags.seal.ring(connector)?, connector)?;
    // The patch is meant for Git, so an altered record must not get into it.
    records.checks_hashes = true;
    let mut collector = Collector::default();
    // Edits by automation are included only if `--user` asks for them.
    collector.takes_automation = !records.filter.users.is_empty();
    records.read(&flags.sources.into(), connector, |record| {
        match &record.body {
            Body::Decision(decision) => {
                collector.add(record.time, &record.id, &record.cluster, decision);
            }
            Body::Gap { lost, .. } => eprintln!(
                "warning: {lost} records were lost before {:.0}, so the patch may lack edits",
                record.time
            ),
            _ => {}
        }
    })?;

    let patch = collector.finish_in_part()?;
    eprintln!("warning: {}", patch::text::UNSEEN_REPOSITORY);
    let text = match flags.output {
        PatchFormat::Kustomize => patch::text::kustomize_patch(&patch)?,
        PatchFormat::Json => {
            // JSON has no comments, so the notes go to stderr.
            eprintln!("{}", patch::text::patch_notes(&patch).join("\n"));
            text::data::pretty_json(&patch.operations())? + "\n"
        }
    };
    output::print(&text)?;
    // A script must not take a part for the whole.
    match patch.omissions.first() {
        Some(first) => anyhow::bail!("the patch is incomplete: {}", first.to_error()),
        None => Ok(()),
    }
}
