//! `handsoff why`

use super::Exit;
use super::flags::{EvidenceFlags, Format};
use super::object_name::ObjectName;
use crate::cluster::Connector;
use crate::inspect::dump;
use crate::inspect::why::Explanation;

/// Show who manages an object, and what handsoff would do with an edit of it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  handsoff why deploy/web -n shop
  kubectl get deploy,applications -A -o yaml | handsoff why deploy/web --from - -o json")]
pub(crate) struct Flags {
    #[command(flatten)]
    object: ObjectName,
    #[command(flatten)]
    evidence: EvidenceFlags,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

pub(crate) async fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    // Report a malformed name before connecting.
    let (kind, name) = flags.object.split()?;
    let explanation = if flags.evidence.from.is_empty() {
        let cluster = connector.connect().await?;
        let policy = flags.evidence.policy.load(Some(&cluster)).await?;
        let catalog = cluster.discover().await?;
        let object = flags
            .object
            .resolve(&catalog, connector.namespace_in(&cluster))?;
        Explanation::in_cluster(cluster, catalog, policy, &object).await?
    } else {
        let policy = flags.evidence.policy.load(None).await?;
        let settings = policy.as_ref().map(|loaded| loaded.settings.clone());
        let dump = dump::read_dump(&flags.evidence.from, settings.unwrap_or_default())?;
        let object = dump::find_object(&dump, kind, name, connector.namespace.as_deref())?;
        Explanation::in_dump(&dump, policy, &object)?
    };
    flags.output.print(&explanation, || explanation.text())?;
    Ok(Exit::Success)
}
