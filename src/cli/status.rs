//! `handsoff status`

use super::Exit;
use super::flags::Format;
use crate::cluster::Connector;
use crate::inspect::status;
use crate::runtime::health::Condition;

/// Show the health of an installation, and what to fix
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  handsoff status\n  handsoff status --url http://127.0.0.1:8080 -o json"
)]
pub(crate) struct Flags {
    /// Ask one replica's admin port instead of the cluster
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

pub(crate) async fn run(flags: Flags, connector: &Connector) -> anyhow::Result<Exit> {
    let report = match &flags.url {
        Some(url) => status::from_admin_port(url)?,
        None => status::from_cluster(connector).await?,
    };
    flags.output.print(&report, || report.text())?;
    Ok(if report.state == Condition::Up {
        Exit::Success
    } else {
        Exit::Finding
    })
}
